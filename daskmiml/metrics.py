"""Measures of label rankings and of predicted label sets.

`truth` takes any form that labels do. Unlabelled bags and unknown cells are left out of everything. Bags
known to have no label are left out of the four ranking measures, and count in the others. Labels with equal
scores all take the worst of their ranks, so a tie never flatters.

The arrays may be NumPy, SciPy, Dask or lazy ones. They are loaded into memory to be measured.
"""

from typing import Any

import numpy as np

from daskmiml.data.labels import as_labels
from daskmiml.errors import InputError
from daskmiml.scoring.tallies import RANKING, Tally, bag_measures


def ranking_metrics(truth: Any, scores: Any) -> dict[str, float]:
    """Compute the four ranking measures of the Markov-MIML paper at once.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    scores : array-like of shape (n_bags, n_labels)
        Higher for likelier labels, as from `decision_function` or `scores_`.

    Returns
    -------
    dict of str to float
        `one_error`, `coverage`, `ranking_loss` and `average_precision`, by name.

    Examples
    --------
    >>> ranking_metrics([[1, 0, 1]], [[0.9, 0.5, 0.1]])
    {'one_error': 0.0, 'coverage': 2.0, 'ranking_loss': 0.5, 'average_precision': 0.8333333333333333}
    """
    metrics = _all_metrics(truth, scores)
    return {name: metrics[name] for name in RANKING}


def one_error(truth: Any, scores: Any) -> float:
    """Compute the share of bags whose top label is wrong.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    scores : array-like of shape (n_bags, n_labels)
        Higher for likelier labels, as from `decision_function` or `scores_`.

    Returns
    -------
    float
        From 0, the best, to 1. NaN if no bag has a label.

    Examples
    --------
    >>> one_error([[1, 0], [0, 1]], [[0.9, 0.1], [0.6, 0.4]])
    0.5
    """
    return _all_metrics(truth, scores)["one_error"]


def coverage(truth: Any, scores: Any) -> float:
    """Compute the mean rank of a bag's worst-ranked true label, less 1.

    scikit-learn's `coverage_error` is 1 more.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    scores : array-like of shape (n_bags, n_labels)
        Higher for likelier labels, as from `decision_function` or `scores_`.

    Returns
    -------
    float
        From 0 to `n_labels - 1`; lower is better. NaN if no bag has a label.

    Examples
    --------
    >>> coverage([[1, 0, 1]], [[0.9, 0.5, 0.1]])
    2.0
    """
    return _all_metrics(truth, scores)["coverage"]


def ranking_loss(truth: Any, scores: Any) -> float:
    """Compute the mean share of a bag's (true, false) label pairs that are out of order.

    A bag that has every label has no such pair, and counts as 0.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    scores : array-like of shape (n_bags, n_labels)
        Higher for likelier labels, as from `decision_function` or `scores_`.

    Returns
    -------
    float
        From 0, the best, to 1. NaN if no bag has a label.

    Examples
    --------
    >>> ranking_loss([[1, 0, 1]], [[0.9, 0.5, 0.1]])
    0.5
    """
    return _all_metrics(truth, scores)["ranking_loss"]


def average_precision(truth: Any, scores: Any) -> float:
    """Compute the share of true labels among those ranked at or above each true label.

    It is averaged over each bag's true labels, and then over the bags.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    scores : array-like of shape (n_bags, n_labels)
        Higher for likelier labels, as from `decision_function` or `scores_`.

    Returns
    -------
    float
        Above 0 and up to 1, the best. NaN if no bag has a label.

    Examples
    --------
    >>> average_precision([[1, 0], [0, 1]], [[0.9, 0.1], [0.6, 0.4]])
    0.75
    """
    return _all_metrics(truth, scores)["average_precision"]


def hamming_loss(truth: Any, predicted: Any) -> float:
    """Compute the share of (bag, label) cells that are predicted wrongly.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    predicted : array-like of shape (n_bags, n_labels)
        1 where a label is predicted and otherwise 0 or -1, as from `predict`. Scores and probabilities are refused.

    Returns
    -------
    float
        From 0, the best, to 1. NaN if no cell is known.

    Examples
    --------
    >>> hamming_loss([[1, 0], [1, 1]], [[1, 0], [1, 0]])
    0.25
    """
    return _prediction_metrics(truth, predicted)["hamming_loss"]


def micro_f1(truth: Any, predicted: Any) -> float:
    """Compute F1 over all (bag, label) cells together, so that common labels count most.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    predicted : array-like of shape (n_bags, n_labels)
        1 where a label is predicted and otherwise 0 or -1, as from `predict`. Scores and probabilities are refused.

    Returns
    -------
    float
        From 0 to 1, the best. NaN if no label is true or predicted.

    Examples
    --------
    >>> micro_f1([[1, 0], [1, 1]], [[1, 0], [1, 0]])
    0.8
    """
    return _prediction_metrics(truth, predicted)["micro_f1"]


def macro_f1(truth: Any, predicted: Any) -> float:
    """Compute the mean of the labels' own F1, so that every label counts alike.

    A label that is neither true of nor predicted for any bag is left out.

    Parameters
    ----------
    truth : array-like of shape (n_bags, n_labels)
        The true labels: 0 and 1, or -1 and +1, with NaN where unknown. Also `bags.labels`, or each bag's label names.
    predicted : array-like of shape (n_bags, n_labels)
        1 where a label is predicted and otherwise 0 or -1, as from `predict`. Scores and probabilities are refused.

    Returns
    -------
    float
        From 0 to 1, the best. NaN if no label is true or predicted.

    Examples
    --------
    >>> macro_f1([[1, 0], [1, 1]], [[1, 0], [1, 0]])
    0.5
    """
    return _prediction_metrics(truth, predicted)["macro_f1"]


def _prediction_metrics(truth: Any, predicted: Any) -> dict[str, float]:
    """No one threshold suits every model's scores or probabilities, so none is assumed."""
    predicted = _as_matrix(predicted)
    is_decided = np.isin(predicted, (-1, 0, 1))
    if not is_decided.all():
        row = np.argwhere(~is_decided)[0, 0]
        raise InputError(
            f"predicted labels must be 0/1 or -1/+1, but row {row} holds {predicted[~is_decided][0]:g}; "
            "give the result of predict, or apply a threshold, as in probabilities >= 0.5"
        )
    return _all_metrics(truth, predicted)


def _all_metrics(truth: Any, values: Any) -> dict[str, float]:
    """Every metric, taking `values` both as scores and as predictions."""
    values = _as_matrix(values)
    labels = as_labels(truth, len(values), empty="negative")
    if values.shape != labels.shape:
        raise InputError(f"the labels have the shape {labels.shape}, but the scores {values.shape}")
    has_nan = np.isnan(values).any(axis=1)
    if has_nan.any():
        raise InputError(f"the scores of row {has_nan.argmax()} hold NaN")
    cells = np.asarray(labels)
    tally = Tally.of(cells, bag_measures(cells, values), predicted=values)
    return tally.metrics()


def _as_matrix(values: Any) -> np.ndarray:
    """Dense floats in memory. A vector is the column of a single label."""
    if hasattr(values, "toarray"):
        values = values.toarray()
    matrix = np.asarray(values, float)
    return matrix[:, None] if matrix.ndim == 1 else matrix
