"""Words out: results on stdout, progress on stderr."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from daskmiml.display import aligned
from daskmiml.runtime.progress import reporting_to


@contextmanager
def progress_bars() -> Iterator[None]:
    """A bar for each running stage, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
    stages: dict[str, Any] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            stages[stage] = bars.add_task(stage)
        bars.update(stages[stage], completed=done, total=total)
        if done == total:
            bars.remove_task(stages.pop(stage))

    with bars, reporting_to(show):
        yield


def say(text: str = "") -> None:
    """Names come from users' files, and must not steer the terminal."""
    print("".join(c if c.isprintable() or c == "\n" else "?" for c in text), flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    for line in aligned(rows):
        say(line)


def print_json(value: Any) -> None:
    click.echo(json.dumps(_without_nan(value), indent=2))


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
