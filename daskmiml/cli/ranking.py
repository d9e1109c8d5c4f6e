"""Commands that rank labels and measure how well."""

from typing import Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import METRIC_TITLES, print_json, print_table, say
from daskmiml.errors import InputError

METHODS = {
    "markov": lambda seed: dm.MarkovMIML(random_state=seed),
    "paper": lambda seed: dm.MarkovMIML.paper(random_state=seed),
}
method = click.option("--method", type=click.Choice(list(METHODS)), default="markov", help="The ranker.")


@click.command()
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", help="A .csv or .parquet file for the ranking.")
@method
@click.option("--top", type=click.IntRange(1), default=5, help="Labels a bag, besides any others predicted.")
@options.seed
@options.overwrite("ranking")
@options.reads_data
@options.runs_on_dask
def rank(data: str, out: str, method: str, top: int, seed: int, overwrite: bool, reading: dict[str, Any]) -> None:
    """Rank the labels of every unlabelled bag in DATA."""
    from daskmiml.formats.output import check_ranking_file
    from daskmiml.ranking.listing import write_ranking
    from daskmiml.runtime.arrays import subset

    check_ranking_file(out, overwrite=overwrite)
    bags = dm.read(data, **reading)
    (rows,) = (~bags.labelled).nonzero()
    if len(rows) == 0:
        raise InputError(f"every bag in {data} is labelled, so there is none to rank; `evaluate` measures a model")
    model = METHODS[method](seed).fit(bags)
    write_ranking(model, bags[rows], subset(model.lazy_scores(), rows), out, top)
    say(f"Ranked the labels of {len(rows):,} bags into {out}")


@click.command()
@click.argument("data")
@method
@click.option("--folds", type=click.IntRange(2), show_default="10", help="Stratified folds of the labelled bags.")
@options.seed
@options.as_json
@options.reads_data
@options.runs_on_dask
def evaluate(data: str, method: str, folds: int | None, seed: int, as_json: bool, reading: dict[str, Any]) -> None:
    """Cross-validate on the labelled bags of DATA."""
    bags = dm.read(data, **reading)
    result = dm.evaluate(METHODS[method](seed), bags, folds, seed)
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
