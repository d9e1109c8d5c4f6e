"""The command that measures rankers."""

import warnings
from typing import Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import print_json, print_table, say
from daskmiml.cli.ranking import METHODS, searches

SHOWN_LABELS = 20  # the commonest; more would scroll the rest away
JSON_MATRIX_CLASSES = 100  # a larger matrix is nearly all zeros, and only its other cells are given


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
@click.option(
    "--folds", type=click.IntRange(2), show_default="10", help="Stratified folds of whole groups of labelled bags."
)
@click.option("--predictions", metavar="FILE", help="Also write the out-of-fold predictions, as .csv or .parquet.")
@click.option(
    "--top",
    type=click.IntRange(1),
    show_default="all",
    help="Labels a bag in the predictions, besides any others true or predicted.",
)
@click.option(
    "--baseline/--no-baseline", default=True, help="Also measure ridge regression on each bag's mean instance."
)
@click.option("--curve", is_flag=True, help="Also measure what each revision of a store's labels has gained.")
@options.seed
@options.as_json
@options.report
@options.overwrite("report or file of predictions")
@options.reads_data
@options.runs_on_dask
@options.uses_scratch
def evaluate(
    data: str,
    methods: list[str],
    search: dict[str, Any],
    folds: int | None,
    predictions: str | None,
    top: int | None,
    baseline: bool,
    curve: bool,
    seed: int,
    as_json: bool,
    report: str | None,
    overwrite: bool,
    reading: dict[str, Any],
) -> None:
    """Cross-validate on the labelled bags of DATA."""
    from daskmiml.workflows.comparison_report import comparison_sections
    from daskmiml.workflows.cross_validation import SplitGroupsWarning
    from daskmiml.workflows.learning import curve_section
    from daskmiml.workflows.page import check_report, write_report
    from daskmiml.workflows.prediction_file import predictions_output, write_predictions

    if top and not predictions:
        raise click.UsageError("--top needs --predictions")
    if curve and any(value is not None for value in reading.values()):
        raise click.UsageError("--curve takes a store's own labels, so no option for reading applies")
    if report:
        check_report(report, overwrite=overwrite)
    if predictions:
        predictions_output(predictions, overwrite=overwrite).check()
    bags = options.read_data(data, reading, aloud=not as_json)
    models = {name: METHODS[name](seed, **search) for name in methods}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SplitGroupsWarning)  # it is printed with the results
        # First, so that DATA that isn't a store wastes no work.
        curves = {name: dm.learning_curve(model, data, folds, seed) for name, model in models.items() if curve}
        results = dm.compare(models, bags, folds, seed, explain=bool(report), baseline=baseline)
    if as_json:
        print_json({name: _as_json(result, curves.get(name)) for name, result in results.items()})
    else:
        _tell(results, curves)
    if predictions:
        out_of_fold = {name: result.out_of_fold for name, result in results.items()}
        write_predictions(out_of_fold, predictions, top, overwrite=overwrite)
    if report:
        title = f"{click.format_filename(data, shorten=True)}: {bags.summary()}"
        sections = comparison_sections(results) + [curve_section(name, points) for name, points in curves.items()]
        write_report(report, title, sections, overwrite=overwrite)


def _tell(results: dict[str, Any], curves: dict[str, Any]) -> None:
    from daskmiml.workflows import evaluation_tables as tables
    from daskmiml.workflows import learning

    first = next(iter(results.values()))
    everything = tables.with_baseline(results)
    say("\n".join([str(first.grouping), *first.remarks]))
    if first.baseline is not None:
        say(tables.BASELINE_TEXT)
    say(f"\n{len(first.folds)} folds of {first.grouping.n_bags:,} labelled bags, mean ± s.d.\n")
    print_table(tables.folds_table(everything))
    say(f"\n{tables.OVERALL_TEXT}\n")
    print_table(tables.overall_table(everything))
    say(f"\n{tables.LABELS_TEXT}\n")
    print_table(tables.labels_table(everything, SHOWN_LABELS))
    if len(first.per_label) > SHOWN_LABELS:
        say(f"These are the commonest of {len(first.per_label):,} labels. --json and --report have them all.")
    for name, result in results.items():
        if result.confusion is not None:
            say(f"\nConfusion matrix of {name}\n")
            print_table(tables.confusion_table(result.confusion))
    for name, points in curves.items():
        say(f"\n{learning.TITLE} of {name}. {learning.TEXT}\n")
        print_table(learning.curve_table(points))
    say()


def _as_json(result: Any, curve: Any) -> dict[str, Any]:
    baseline = None if result.baseline is None else _measures_as_json(result.baseline)
    whole = {**_measures_as_json(result), "grouping": result.grouping._asdict(), "baseline": baseline}
    if result.sampling is not None:
        whole["sampling"] = result.sampling._asdict()
    if curve is not None:
        whole["curve"] = [_point_as_json(point) for point in curve]
    return whole


def _point_as_json(point: Any) -> dict[str, Any]:
    facts = {"revision": point.revision, "time": point.time, "n_labelled": point.n_labelled}
    return {**facts, "mean": point.result.mean, "micro_f1": point.result.micro_f1._asdict()}


def _measures_as_json(result: Any) -> dict[str, Any]:
    mean = result.mean
    std = result.std
    metrics = {name: {"mean": mean[name], "std": std[name], "folds": v.tolist()} for name, v in result.per_fold.items()}
    return {
        **metrics,
        "seconds": result.seconds,
        "per_label": {name: _record_as_json(measures) for name, measures in result.per_label.items()},
        "precision_at": {str(k): estimate._asdict() for k, estimate in result.precision_at.items()},
        "confusion": None if result.confusion is None else _confusion_as_json(result.confusion),
    }


def _record_as_json(record: Any) -> dict[str, Any]:
    return {name: value if isinstance(value, int) else value._asdict() for name, value in record._asdict().items()}


def _confusion_as_json(confusion: Any) -> dict[str, Any]:
    return {
        "classes": confusion.classes,
        "counts": confusion.counts.tolist() if len(confusion.classes) <= JSON_MATRIX_CLASSES else None,
        "cells": [cell._asdict() for cell in confusion.cells()],
        "accuracy": confusion.accuracy._asdict(),
    }
