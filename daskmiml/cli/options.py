"""Options that several commands share."""

import functools
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import click

import daskmiml as dm
from daskmiml.cli.console import progress_bars, say
from daskmiml.runtime.progress import timing

Command = Callable[..., None]

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
top = click.option("--top", type=click.IntRange(1), default=5, help="Labels a bag, besides any others predicted.")
report = click.option("--report", metavar="FILE.html", help="Also write the results as one page with plots.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seeds every random choice.")


def overwrite(kind: str) -> Callable[[Command], Command]:
    return click.option("--overwrite", is_flag=True, help=f"Replace an earlier {kind}. Nothing else is ever replaced.")


def gathered(name: str, *options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Adds options that the command gets together, as one dictionary."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**given: Any) -> None:
            given[name] = {key: given.pop(key) for key in keys}
            command(**given)

        wrapper: Any = gather
        for option in reversed(options):
            option(wrapper)
        keys = [parameter.name for parameter in wrapper.__click_params__[-len(options) :]]
        return gather

    return decorate


def _names(name: str, help: str) -> Callable[[Command], Command]:
    def split(_context: Any, _parameter: Any, text: str | None) -> list[str] | None:
        return None if text is None else [part for part in text.split(",") if part]

    return click.option(name, metavar="A,B*", callback=split, help=help)


_OF_LABEL_FILES = (
    click.option("--empty", type=click.Choice(["unlabelled", "negative"]), help="What a bag with all labels 0 is."),
    click.option("--bag-column", metavar="NAME", help="The column of bag ids."),
    click.option("--group-column", metavar="NAME", help="The column of patients or other groups."),
    click.option("--labels-column", metavar="NAME", help="The column of label names."),
    _names("--label-columns", "The 0/1 columns that are labels."),
    _names("--ignore-columns", "Columns to leave out."),
    click.option("--label-separator", metavar="TEXT", help="Between label names, if not |."),
    click.option("--blank", type=click.Choice(["unknown", "negative"]), help="What a blank in a 0/1 column is."),
    click.option(
        "--minus-one", type=click.Choice(["unknown", "negative", "positive", "class"]), help="What a label of -1 is."
    ),
    click.option("--header/--no-header", default=None, help="Without one, the columns are called 0, 1, 2..."),
    click.option("--delimiter", metavar="CHARACTER", help="Between cells, if not a comma, semicolon or tab."),
    click.option("--encoding", metavar="NAME", help="If not UTF-8, such as cp1252 or utf-16."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
)
reads_labels = gathered("reading", *_OF_LABEL_FILES)
reads_data = gathered(
    "reading",
    click.option("--labels", metavar="FILE", help="Take the labels from this table, joined on the bag id."),
    *_OF_LABEL_FILES,
    click.option("--label-names", metavar="FILE", help="All labels' names, each perhaps with a description."),
    _names("--text-column", "The column of raw documents, or several."),
    click.option("--encoder", metavar="NAME", help="For documents: a model on huggingface.co, its folder, or words."),
    click.option("--skip-empty", is_flag=True, default=None, help="Leave out the documents that have no text."),
    _names("--feature-columns", "The columns that are features."),
    click.option("--instance-id-column", metavar="NAME", help="The column of instance ids."),
    _names("--carry-columns", "Columns to keep as text, for explanations."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--fill", type=float, help="The number to put for missing feature values."),
    click.option("--label-xml", metavar="FILE", help="An ARFF file's label list, if it isn't beside it."),
)


def read_data(path: str, reading: dict[str, Any], *, aloud: bool = True, model: Any = None) -> "dm.Bags":
    """`daskmiml.read`, with its notes printed. Data for a fitted `model` has its features, and needs no labels."""
    from daskmiml.formats.documents import embedded

    return embedded(read_without_embedding(path, reading, aloud=aloud, model=model))


def read_without_embedding(path: str, reading: dict[str, Any], *, aloud: bool, model: Any = None) -> "dm.Bags":
    from daskmiml.formats.options import LABEL_CELLS, ReadOptions, Request
    from daskmiml.formats.reading import read_source
    from daskmiml.text.choosing import check_same_encoder

    if model is None:
        bags = read_source(path, Request(ReadOptions.checked(reading)))
    else:
        from daskmiml.estimators.model import for_the_model  # which imports scikit-learn

        if reading["label_names"]:
            raise click.UsageError("a model's labels are settled; give --label-names to `fit` or `rank`")
        options = ReadOptions.checked({**reading, "empty": reading["empty"] or "unlabelled"})
        bags = read_source(path, for_the_model(Request(options, optional=LABEL_CELLS), model))
        check_same_encoder(model.encoder_, bags.encoder, "the model")
    for note in bags.notes if aloud else ():
        say(note)
    return bags


def _from_home(_context: Any, _parameter: Any, path: str | None) -> str | None:
    return path and os.path.expanduser(path)  # noqa: PTH111


def runs_on_dask(command: Command) -> Command:
    """Adds the options that say where the work runs, and runs the command there with progress bars."""

    @click.option("--workers", type=click.IntRange(1), help="Start this many local worker processes, not threads.")
    @click.option("--memory-limit", metavar="SIZE", help="For each of those workers, such as 750MB.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster that is already up.")
    @click.option(
        "--scheduler-file", metavar="FILE", callback=_from_home, help="The same, by the file that its scheduler wrote."
    )
    @functools.wraps(command)
    def run(
        workers: int | None, memory_limit: str | None, scheduler: str | None, scheduler_file: str | None, **others: Any
    ) -> None:
        if sum(map(bool, (workers, scheduler, scheduler_file))) > 1:
            raise click.UsageError("give only one of --workers, --scheduler and --scheduler-file")
        if memory_limit and not workers:
            raise click.UsageError("--memory-limit needs --workers")
        with timing() as clock, ExitStack() as stack:
            if workers or scheduler or scheduler_file:
                from daskmiml.runtime.cluster import connect, local_cluster

                logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it complains of waits cut short by Ctrl-C
                where = local_cluster(workers, memory_limit) if workers else connect(scheduler, scheduler_file)
                stack.enter_context(where)
            stack.enter_context(progress_bars())
            command(**others)
        if not others.get("as_json"):
            stages = ", ".join(f"{stage.lower()} {seconds:,.1f}" for stage, seconds in clock.seconds.items())
            say(f"Seconds: {sum(clock.seconds.values()):,.1f} ({stages})")

    return run


def uses_scratch(command: Command) -> Command:
    """Adds the options that say where large intermediate results go, and removes those on success."""

    @click.option("--scratch", metavar="DIR", show_default="beside the output", help="All workers must see it.")
    @click.option("--cache", metavar="DIR", help="Keep the neighbour graph there, for later runs with other labels.")
    @functools.wraps(command)
    def run(scratch: str | None, cache: str | None, **others: Any) -> None:
        from daskmiml.storage.digests import digest
        from daskmiml.storage.paths import locate
        from daskmiml.storage.scratch import Scratch, beside, using

        out = others.get("listing", others).get("out")
        output = locate(out or f"{locate(others['data']).name}.evaluation")
        place = locate(scratch) / f"daskmiml-{digest(str(output))}" if scratch else beside(output)
        with using(Scratch(place, cache, always=scratch is not None)):
            command(**others)

    return run
