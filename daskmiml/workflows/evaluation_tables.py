"""The tables of a comparison, as text that the console and the report both show. The first row is the header."""

from collections.abc import Mapping

import numpy as np

from daskmiml.baselines import bag_means
from daskmiml.scoring.tallies import TITLES
from daskmiml.workflows.evaluation import Evaluation
from daskmiml.workflows.out_of_fold import Confusion

BASELINE = "baseline"
BASELINE_TEXT = f"The baseline is {bag_means.DESCRIPTION}."
OVERALL_TEXT = "All folds together, with 95% intervals."
LABELS_TEXT = "For each label, guessing gives a ROC AUC of 0.5 and an average precision of about its share of the bags."
MATRIX_CLASSES = 12  # a wider matrix wouldn't fit a line
LISTED_CONFUSIONS = 15  # few enough to read through

Table = list[list[str]]


def with_baseline(results: Mapping[str, Evaluation]) -> dict[str, Evaluation]:
    baseline = next(iter(results.values())).baseline
    return dict(results) if baseline is None else {**results, BASELINE: baseline}


def folds_table(results: Mapping[str, Evaluation]) -> Table:
    """Each metric's mean ± s.d. over the folds."""
    metrics = next(iter(results.values())).metrics
    columns = [["", *(TITLES[name] for name in metrics), "seconds"]]
    for method, result in results.items():
        mean = result.mean
        std = result.std
        cells = ["-" if np.isnan(mean[name]) else f"{mean[name]:.3f} ± {std[name]:.3f}" for name in metrics]
        columns.append([method, *cells, f"{result.seconds:.1f}"])
    return _transposed(columns)


def overall_table(results: Mapping[str, Evaluation]) -> Table:
    """What is measured over all folds together."""
    cells = {method: _overall(result) for method, result in results.items()}
    titles = next(iter(cells.values()))
    return _transposed([["", *titles], *([method, *own.values()] for method, own in cells.items())])


def commonest_labels(results: Mapping[str, Evaluation]) -> list[str]:
    measures = next(iter(results.values())).per_label
    return sorted(measures, key=lambda name: -measures[name].n_positive)


def labels_table(results: Mapping[str, Evaluation], most_labels: int | None = None) -> Table:
    """A row for each label and method, the commonest labels first."""
    first = next(iter(results.values())).per_label
    rows = [["label", "bags", "method", "ROC AUC", "average precision", "k", "precision in the top k bags"]]
    for name in commonest_labels(results)[:most_labels]:
        n_positive = first[name].n_positive
        lead = [name, f"{n_positive:,} of {n_positive + first[name].n_negative:,}"]
        for method, result in results.items():
            own = result.per_label[name]
            rows.append([*lead, method, *map(str, (own.roc_auc, own.average_precision, own.k, own.precision_at_k))])
            lead = ["", ""]
    return rows


def confusion_table(confusion: Confusion) -> Table:
    """The matrix, or with many classes the commonest mistakes."""
    classes = confusion.classes
    if len(classes) <= MATRIX_CLASSES:
        counted_rows = zip(classes, confusion.counts, strict=True)
        return [["true \\ predicted", *classes], *([name, *(f"{n:,}" for n in row)] for name, row in counted_rows)]
    mistakes = [cell for cell in confusion.cells() if cell.true != cell.predicted]
    mistakes.sort(key=lambda cell: -cell.n_bags)
    rows = [[cell.true, cell.predicted, f"{cell.n_bags:,}"] for cell in mistakes[:LISTED_CONFUSIONS]]
    return [["true", "most often mistaken for", "bags"], *rows]


def _overall(result: Evaluation) -> dict[str, str]:
    cells = {}
    if result.sampling is not None:  # the folds' s.d. says little then
        cells[TITLES["micro_f1"]] = str(result.micro_f1)
    if result.confusion is not None:
        cells["accuracy"] = str(result.confusion.accuracy)
    for k, estimate in result.precision_at.items():
        cells[f"precision at {k}"] = str(estimate)
    return cells


def _transposed(columns: Table) -> Table:
    return [list(row) for row in zip(*columns, strict=True)]
