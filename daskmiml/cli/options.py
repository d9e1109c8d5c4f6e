"""Options that several commands share."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import click

from daskmiml.cli.console import progress_bars

Command = Callable[..., None]

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
top = click.option("--top", type=click.IntRange(1), default=5, help="Labels a bag, besides any others predicted.")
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


reads_data = gathered(
    "reading",
    click.option(
        "--empty", type=click.Choice(["unlabelled", "negative"]), help="What a bag whose labels are all 0 is."
    ),
)


def runs_on_dask(command: Command) -> Command:
    """Adds the options that say where the work runs, and runs the command there with progress bars."""

    @click.option("--workers", type=click.IntRange(1), help="Start this many local worker processes, not threads.")
    @click.option("--memory-limit", metavar="SIZE", help="For each of those workers, such as 750MB.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster that is already up.")
    @functools.wraps(command)
    def run(workers: int | None, memory_limit: str | None, scheduler: str | None, **others: Any) -> None:
        if workers and scheduler:
            raise click.UsageError("give --workers or --scheduler, not both")
        if memory_limit and not workers:
            raise click.UsageError("--memory-limit needs --workers")
        with ExitStack() as stack:
            if workers or scheduler:
                from daskmiml.runtime.cluster import connect, local_cluster

                stack.enter_context(connect(scheduler) if scheduler else local_cluster(workers or 1, memory_limit))
            stack.enter_context(progress_bars())
            command(**others)

    return run
