"""The command line: options in, one library call, words out.

Commands import the library when they run, so that `--help` doesn't wait for it.
"""

import io
import sys
import warnings
from typing import Any, NoReturn

import click

from daskmiml import __version__
from daskmiml.cli import annotation, data, demo, evaluation, ranking, stream, suggesting
from daskmiml.errors import DaskMIMLError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="daskmiml")
def commands() -> None:
    """Multi-instance multi-label learning on Dask. Try `daskmiml demo`."""


for command in (
    demo.demo,
    data.ingest,
    suggesting.suggest,
    annotation.annotate,
    annotation.history,
    data.export,
    data.info,
    ranking.rank,
    ranking.fit,
    ranking.predict,
    evaluation.evaluate,
    stream.stream,
    stream.labels,
):
    commands.add_command(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal can't show is no reason to fail
    warnings.formatwarning = _one_line
    try:
        commands.main(arguments, "daskmiml", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)
    except (DaskMIMLError, OSError) as error:
        _fail(str(error), 1)
    except MemoryError as error:
        _fail(f"out of memory: {error}", 1)


def _one_line(message: Warning | str, *_place: Any, **_line: Any) -> str:
    return f"warning: {message}\n"


def _fail(message: str, status: int) -> NoReturn:
    line = " ".join(message.splitlines())
    click.echo("error: " + "".join(c if c.isprintable() else "?" for c in line), err=True)
    sys.exit(status)
