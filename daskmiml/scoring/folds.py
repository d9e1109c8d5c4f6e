"""Seeded, shuffled, iteratively stratified folds (Sechidis, Tsoumakas and Vlahavas, 2011), which keep groups whole."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskmiml.data.groups import as_groups, count_groups, group_numbers, has_groups
from daskmiml.data.labels import Labels, as_labels
from daskmiml.errors import InputError, check_count
from daskmiml.kernels.offsets import first_places
from daskmiml.kernels.ranks import stratify, stratify_groups

HELD_OUT_FOLDS = 5  # a fit without one part still sees four fifths of the labels
# More held-out bags give steadier choices and probabilities, but every candidate must score them all.
HELD_OUT_BAGS = 1600
HELD_OUT_CELLS = 1_000_000  # (bag, label) cells: with many labels, fewer bags are held out
LEAST_HELD_OUT_BAGS = 200  # on top of those cells, so that some are left however many labels there are
MOST_SURPLUS = 4  # times enough bags. Parts of single bags stay within it, and those of large groups are cut to it.


def stratified_folds(
    labels: Any, n_folds: int = 10, random_state: Any = 0, *, groups: Any = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Split bags into folds for cross-validation, sharing out each label as evenly as it can be.

    Every labelled bag is in one test part. Unlabelled bags are in every training part.

    Parameters
    ----------
    labels : array-like of shape (n_bags, n_labels)
        `bags.labels`, or labels in any form that `Bags.from_arrays` takes. A row of zeros is a labelled bag.
    n_folds : int, default=10
        At least 2, and at most the number of labelled bags, or of their groups.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the shuffle of the bags.
    groups : array-like of shape (n_bags,), optional
        Each bag's patient, site or the like, such as `bags.groups`. The labelled bags of a group are in the same
        test part. A bag whose group is None, NaN or empty is on its own.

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
    >>> sorted(test.tolist() for _, test in stratified_folds(labels, 2, groups=["a", "b", "b", "a", "a"]))
    [[0, 3], [1, 2]]
    """
    n_bags = labels.shape[0] if hasattr(labels, "shape") else len(labels)
    labels = as_labels(labels, n_bags, empty="negative")
    return folds_of(labels, n_folds, random_state, group_numbers(as_groups(groups, n_bags), n_bags))


def folds_of(
    labels: Labels, n_folds: int, random_state: Any, groups: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """`stratified_folds`, with a number for each bag's group."""
    check_count("the number of folds", n_folds, 2)
    if n_folds > labels.labelled.sum():
        raise InputError(f"{n_folds} folds need as many labelled bags, but there are {labels.labelled.sum()}")
    n_groups = count_groups(groups[labels.labelled])
    if n_folds > n_groups:
        raise InputError(f"{n_folds} folds need as many groups of labelled bags, but there are {n_groups}")
    everything = np.arange(len(labels))
    return [(np.delete(everything, test), test) for test in split_labelled(labels, n_folds, random_state, groups)]


def held_out_size(labels: Labels) -> int:
    """How many held-out bags are enough to choose settings and to calibrate."""
    return min(HELD_OUT_BAGS, HELD_OUT_CELLS // labels.shape[1] + LEAST_HELD_OUT_BAGS)


def held_out_parts(labels: Labels, enough: int, random_state: Any, groups: np.ndarray) -> list[np.ndarray]:
    """As many fifths of the labelled bags as it takes to hold out `enough` groups. None, without two groups.

    Of large groups a part may have only some bags. Hide it `with_their_groups`.
    """
    n_groups = count_groups(groups[labels.labelled])
    if n_groups < 2:
        return []
    # With very many groups, cut finer than fifths, so that a part is about twice `enough` and no more.
    n_folds = max(min(HELD_OUT_FOLDS, n_groups), n_groups // (2 * enough))
    n_needed = math.ceil(enough * n_folds / n_groups)
    parts = split_labelled(labels, n_folds, random_state, groups)[:n_needed]
    kept_share = MOST_SURPLUS * enough / sum(map(len, parts))
    if kept_share >= 1:
        return parts
    rng = np.random.default_rng(random_state)
    return [np.sort(rng.choice(rows, math.ceil(kept_share * len(rows)), replace=False)) for rows in parts]


def split_labelled(labels: Labels, n_parts: int, random_state: Any, groups: np.ndarray) -> list[np.ndarray]:
    """The labelled rows in stratified parts of whole groups, of which there must be as many."""
    rows = np.random.default_rng(random_state).permutation(np.flatnonzero(labels.labelled))
    if has_groups(groups[rows]):
        folds = _folds_of_groups(labels.positive[rows], groups[rows], n_parts)
    else:
        folds = _folds_of_bags(labels.positive[rows], n_parts)
    return [np.sort(rows[folds == fold]) for fold in range(n_parts)]


def _folds_of_groups(positive: sp.csr_array, groups: np.ndarray, n_folds: int) -> np.ndarray:
    """For shuffled bags."""
    n_bags, n_labels = positive.shape
    _, places = np.unique(first_places(groups), return_inverse=True)  # numbers the groups in the shuffled order
    membership = sp.csr_array((np.ones(n_bags), (places, np.arange(n_bags))))
    has_no_label = np.diff(positive.indptr) == 0
    cells = sp.hstack([positive, sp.csr_array(has_no_label[:, None])], format="csr", dtype=float)
    label_shares = (membership @ cells) / np.maximum(cells.sum(axis=0), 1)
    # Even sizes count as much as all the labels together.
    size_shares = np.sqrt(max(n_labels, 1)) * np.bincount(places) / n_bags
    shares = sp.hstack([label_shares, sp.csr_array(size_shares[:, None])], format="csr")
    return stratify_groups(shares, n_folds)[places]


def _folds_of_bags(by_row: sp.csr_array, n_folds: int) -> np.ndarray:
    """For shuffled bags."""
    by_label = by_row.tocsc()
    return stratify(
        row_starts=by_row.indptr.astype(np.int64),
        row_labels=by_row.indices.astype(np.int64),
        label_starts=by_label.indptr.astype(np.int64),
        label_rows=by_label.indices.astype(np.int64),
        n_folds=n_folds,
    )
