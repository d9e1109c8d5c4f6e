"""The command that measures rankers."""

from typing import Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import METRIC_TITLES, print_json, print_table, say
from daskmiml.cli.ranking import METHODS, method, searches


@click.command()
@click.argument("data")
@method
@searches
@click.option("--folds", type=click.IntRange(2), show_default="10", help="Stratified folds of the labelled bags.")
@options.seed
@options.as_json
@options.reads_data
@options.runs_on_dask
@options.uses_scratch
def evaluate(
    data: str, method: str, folds: int | None, seed: int, as_json: bool, search: dict[str, Any], reading: dict[str, Any]
) -> None:
    """Cross-validate on the labelled bags of DATA."""
    bags = dm.read(data, **reading)
    result = dm.evaluate(METHODS[method](seed, **search), bags, folds, seed)
    mean, std = result.mean, result.std
    if as_json:
        metrics = {
            name: {"mean": mean[name], "std": std[name], "folds": values.tolist()}
            for name, values in result.per_fold.items()
        }
        print_json({method: {**metrics, "seconds": result.seconds}})
        return
    say(f"{len(result.per_fold['coverage'])} folds of {bags.labelled.sum():,} labelled bags, mean ± s.d.\n")
    rows = [(title, f"{mean[name]:.3f} ± {std[name]:.3f}") for name, title in METRIC_TITLES.items()]
    print_table([("", method), *rows, ("seconds", f"{result.seconds:.1f}")])
