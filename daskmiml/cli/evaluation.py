"""The command that measures rankers."""

from typing import Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import print_json, print_table, say
from daskmiml.cli.ranking import METHODS, searches


def _methods(_context: Any, _parameter: Any, given: tuple[str, ...]) -> list[str]:
    names = [name.strip().lower() for text in given for name in text.split(",")]
    if strangers := set(names) - {*METHODS, "all"}:
        raise click.BadParameter(f"{min(strangers)!r} is not one of {', '.join(METHODS)} or all")
    return list(METHODS) if "all" in names else names


@click.command()
@click.argument("data")
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["automiml"],
    callback=_methods,
    metavar="A,B",
    help=f"One or several of {', '.join(METHODS)}; or all.",
)
@searches
@click.option("--folds", type=click.IntRange(2), show_default="10", help="Stratified folds of the labelled bags.")
@options.seed
@options.as_json
@options.report
@options.overwrite("report")
@options.reads_data
@options.runs_on_dask
@options.uses_scratch
def evaluate(
    data: str,
    methods: list[str],
    search: dict[str, Any],
    folds: int | None,
    seed: int,
    as_json: bool,
    report: str | None,
    overwrite: bool,
    reading: dict[str, Any],
) -> None:
    """Cross-validate on the labelled bags of DATA."""
    from daskmiml.scoring.tallies import TITLES
    from daskmiml.workflows.comparison_report import comparison_sections
    from daskmiml.workflows.page import check_report, write_report

    if report:
        check_report(report, overwrite=overwrite)
    bags = options.read_data(data, reading, aloud=not as_json)
    models = {name: METHODS[name](seed, **search) for name in methods}
    results = dm.compare(models, bags, folds, seed, explain=bool(report))
    if as_json:
        print_json({name: _as_json(result) for name, result in results.items()})
    else:
        say(f"{len(results[methods[0]].folds)} folds of {bags.labelled.sum():,} labelled bags, mean ± s.d.\n")
        rows = [
            (title, *(f"{r.mean[m]:.3f} ± {r.std[m]:.3f}" for r in results.values())) for m, title in TITLES.items()
        ]
        print_table([("", *results), *rows, ("seconds", *(f"{result.seconds:.1f}" for result in results.values()))])
    if report:
        title = f"{click.format_filename(data, shorten=True)}: {bags.summary()}"
        write_report(report, title, comparison_sections(results, bags.label_names), overwrite=overwrite)


def _as_json(result: Any) -> dict[str, Any]:
    mean = result.mean
    std = result.std
    metrics = {name: {"mean": mean[name], "std": std[name], "folds": v.tolist()} for name, v in result.per_fold.items()}
    return {**metrics, "seconds": result.seconds}
