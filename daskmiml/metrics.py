"""Measures of label rankings and of predicted label sets.

`truth` takes any form that labels do. Unlabelled bags and unknown cells are left out of everything. Bags
known to have no label are left out of the four ranking measures, and count in the others. Labels with equal
scores all take the worst of their ranks, so a tie never flatters.

>>> ranking_metrics([[1, 0, 1]], [[0.9, 0.5, 0.1]])
{'one_error': 0.0, 'coverage': 2.0, 'ranking_loss': 0.5, 'average_precision': 0.8333333333333333}
"""

from typing import Any

import numpy as np

from daskmiml.data.labels import as_labels
from daskmiml.errors import InputError
from daskmiml.scoring.tallies import RANKING, Tally, bag_measures


def ranking_metrics(truth: Any, scores: Any) -> dict[str, float]:
    """The paper's four measures."""
    return {name: value for name, value in _measure(truth, scores).items() if name in RANKING}


def one_error(truth: Any, scores: Any) -> float:
    """The share of bags whose top label is wrong."""
    return _measure(truth, scores)["one_error"]


def coverage(truth: Any, scores: Any) -> float:
    """The rank of a bag's worst-ranked true label, less 1. scikit-learn's `coverage_error` is 1 more."""
    return _measure(truth, scores)["coverage"]


def ranking_loss(truth: Any, scores: Any) -> float:
    """The share of a bag's (true, false) label pairs that are out of order; 0 if it has every label."""
    return _measure(truth, scores)["ranking_loss"]


def average_precision(truth: Any, scores: Any) -> float:
    """The share of true labels among those ranked at or above each true label."""
    return _measure(truth, scores)["average_precision"]


def hamming_loss(truth: Any, predicted: Any) -> float:
    """The share of cells that are wrong."""
    return _measure(truth, predicted)["hamming_loss"]


def micro_f1(truth: Any, predicted: Any) -> float:
    """F1 over all cells."""
    return _measure(truth, predicted)["micro_f1"]


def macro_f1(truth: Any, predicted: Any) -> float:
    """The mean F1 of the labels that are true of, or predicted for, at least one bag."""
    return _measure(truth, predicted)["macro_f1"]


def _measure(truth: Any, values: Any) -> dict[str, float]:
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values, float)
    values = values[:, None] if values.ndim == 1 else values
    labels = as_labels(truth, len(values), empty="negative")
    if values.shape != labels.shape:
        raise InputError(f"the labels have the shape {labels.shape}, but the scores {values.shape}")
    if np.isnan(values).any():
        raise InputError(f"the scores of row {np.isnan(values).any(axis=1).argmax()} hold NaN")
    cells = np.asarray(labels)
    return Tally.of(cells, bag_measures(cells, values), values).metrics()
