"""Seeded, shuffled, iteratively stratified folds (Sechidis, Tsoumakas and Vlahavas, 2011)."""

from typing import Any

import numpy as np

from daskmiml.data.labels import Labels, as_labels
from daskmiml.errors import InputError, check_count
from daskmiml.kernels.ranks import deal

HELD_OUT_FOLDS = 5
HELD_OUT_BAGS, HELD_OUT_CELLS = 1600, 1_000_000


def stratified_folds(labels: Any, n_folds: int = 10, random_state: Any = 0) -> list[tuple[np.ndarray, np.ndarray]]:
    """(train, test) row numbers, which scikit-learn takes as `cv`.

    The tests share out the labelled bags, each label as evenly as it can be. Unlabelled bags are in every
    training part.

    >>> [test.size for _, test in stratified_folds([[1, 0], [1, 0], [0, 1], [0, 1], [np.nan, np.nan]], 2)]
    [2, 2]
    """
    labels = as_labels(labels, labels.shape[0] if hasattr(labels, "shape") else len(labels), empty="negative")
    check_count("the number of folds", n_folds, 2)
    if n_folds > labels.labelled.sum():
        raise InputError(f"{n_folds} folds need as many labelled bags, but there are {labels.labelled.sum()}")
    everything = np.arange(len(labels))
    return [(np.delete(everything, test), test) for test in _tests(labels, n_folds, random_state)]


def held_out_size(labels: Labels) -> int:
    """How many held-out bags are enough to choose settings and to calibrate."""
    return min(HELD_OUT_BAGS, HELD_OUT_CELLS // labels.shape[1] + 200)


def held_out_parts(labels: Labels, enough: int, random_state: Any) -> list[np.ndarray]:
    """As many fifths of the labelled bags as it takes to hold out `enough`. None, if one bag is labelled."""
    n_labelled = int(labels.labelled.sum())
    if n_labelled < 2:
        return []
    n_folds = max(min(HELD_OUT_FOLDS, n_labelled), n_labelled // (2 * enough))
    return _tests(labels, n_folds, random_state)[: -(-enough * n_folds // n_labelled)]


def _tests(labels: Labels, n_folds: int, random_state: Any) -> list[np.ndarray]:
    rows = np.random.default_rng(random_state).permutation(np.flatnonzero(labels.labelled))
    by_row = labels.positive[rows]
    by_label = by_row.tocsc()
    indices = (part.astype(np.int64) for part in (by_row.indptr, by_row.indices, by_label.indptr, by_label.indices))
    folds = deal(*indices, n_folds)
    return [np.sort(rows[folds == fold]) for fold in range(n_folds)]
