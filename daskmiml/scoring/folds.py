"""Seeded, shuffled, iteratively stratified folds (Sechidis, Tsoumakas and Vlahavas, 2011)."""

import math
from typing import Any

import numpy as np

from daskmiml.data.labels import Labels, as_labels
from daskmiml.errors import InputError, check_count
from daskmiml.kernels.ranks import stratify

HELD_OUT_FOLDS = 5  # a fit without one part still sees four fifths of the labels
# More held-out bags give steadier choices and probabilities, but every candidate must score them all.
HELD_OUT_BAGS = 1600
HELD_OUT_CELLS = 1_000_000  # (bag, label) cells: with many labels, fewer bags are held out
LEAST_HELD_OUT_BAGS = 200  # on top of those cells, so that some are left however many labels there are


def stratified_folds(labels: Any, n_folds: int = 10, random_state: Any = 0) -> list[tuple[np.ndarray, np.ndarray]]:
    """Split bags into folds for cross-validation, sharing out each label as evenly as it can be.

    Every labelled bag is in one test part. Unlabelled bags are in every training part.

    Parameters
    ----------
    labels : array-like of shape (n_bags, n_labels)
        `bags.labels`, or labels in any form that `Bags.from_arrays` takes. A row of zeros is a labelled bag.
    n_folds : int, default=10
        At least 2, and at most the number of labelled bags.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the shuffle of the bags.

    Returns
    -------
    list of (train, test)
        Each fold's row numbers, ascending. `evaluate` takes the list as `folds`, and scikit-learn as `cv`.

    Examples
    --------
    >>> labels = [[1, 0], [1, 0], [0, 1], [0, 1], [np.nan, np.nan]]
    >>> for train, test in stratified_folds(labels, n_folds=2):
    ...     print(len(train), len(test))
    3 2
    3 2
    """
    n_bags = labels.shape[0] if hasattr(labels, "shape") else len(labels)
    labels = as_labels(labels, n_bags, empty="negative")
    check_count("the number of folds", n_folds, 2)
    if n_folds > labels.labelled.sum():
        raise InputError(f"{n_folds} folds need as many labelled bags, but there are {labels.labelled.sum()}")
    everything = np.arange(len(labels))
    return [(np.delete(everything, test), test) for test in _test_parts(labels, n_folds, random_state)]


def held_out_size(labels: Labels) -> int:
    """How many held-out bags are enough to choose settings and to calibrate."""
    return min(HELD_OUT_BAGS, HELD_OUT_CELLS // labels.shape[1] + LEAST_HELD_OUT_BAGS)


def held_out_parts(labels: Labels, enough: int, random_state: Any) -> list[np.ndarray]:
    """As many fifths of the labelled bags as it takes to hold out `enough`. None, without two labelled bags."""
    n_labelled = int(labels.labelled.sum())
    if n_labelled < 2:
        return []
    # With very many bags, cut finer than fifths, so that a part is about twice `enough` and no more.
    n_folds = max(min(HELD_OUT_FOLDS, n_labelled), n_labelled // (2 * enough))
    n_needed = math.ceil(enough * n_folds / n_labelled)
    return _test_parts(labels, n_folds, random_state)[:n_needed]


def _test_parts(labels: Labels, n_folds: int, random_state: Any) -> list[np.ndarray]:
    rows = np.random.default_rng(random_state).permutation(np.flatnonzero(labels.labelled))
    by_row = labels.positive[rows]
    by_label = by_row.tocsc()
    folds = stratify(
        row_starts=by_row.indptr.astype(np.int64),
        row_labels=by_row.indices.astype(np.int64),
        label_starts=by_label.indptr.astype(np.int64),
        label_rows=by_label.indices.astype(np.int64),
        n_folds=n_folds,
    )
    return [np.sort(rows[folds == fold]) for fold in range(n_folds)]
