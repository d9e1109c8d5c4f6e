"""Loops over labels: the ranking measures of each bag, and sharing bags out among folds."""

import numpy as np
import scipy.sparse as sp

from daskmiml.kernels.jit import kernel

# The columns of `rank_measures`.
ONE_ERROR = 0
COVERAGE = 1
RANKING_LOSS = 2
AVERAGE_PRECISION = 3

BEND_BELOW = np.float32(1e-3)  # small, so that only scores that are as good as zero change
NO_FOLD = -1


def above_zero(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Bend the scores that overshoot zero, so that they stay in order and above the labels that no bag has."""
    shortfall = np.abs(BEND_BELOW - scores) / BEND_BELOW
    bent = np.where(scores < BEND_BELOW, BEND_BELOW / (1 + shortfall), scores)
    return bent * (frequencies > 0)


@kernel
def rank_measures(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(n_rows, 4): one-error, coverage, ranking loss and average precision of each row; NaN where it has no label.

    Both arrays are (n_rows, n_labels). `truth` is float32, with NaN for cells to leave out; `scores` is float64.
    A tie takes the worst rank.
    """
    measures = np.full((len(truth), 4), np.nan)
    for row in range(len(truth)):
        n_true = 0
        n_false = 0
        worst_rank = 0
        misordered = 0
        precision = 0.0
        one_error = 1.0
        for label in range(truth.shape[1]):
            n_false += truth[row, label] == 0
            if truth[row, label] != 1:
                continue
            true_above = 0
            false_above = 0
            for other in range(truth.shape[1]):
                above = scores[row, other] >= scores[row, label]
                true_above += above & (truth[row, other] == 1)
                false_above += above & (truth[row, other] == 0)
            n_true += 1
            misordered += false_above
            rank = true_above + false_above
            worst_rank = max(worst_rank, rank)
            precision += true_above / rank
            if false_above == 0:
                one_error = 0.0
        if n_true:
            measures[row, ONE_ERROR] = one_error
            measures[row, COVERAGE] = worst_rank - 1
            measures[row, RANKING_LOSS] = misordered / max(n_true * n_false, 1)
            measures[row, AVERAGE_PRECISION] = precision / n_true
    return measures


@kernel
def stratify(
    row_starts: np.ndarray, row_labels: np.ndarray, label_starts: np.ndarray, label_rows: np.ndarray, n_folds: int
) -> np.ndarray:
    """Iterative stratification of rows that are already shuffled: each row's fold.

    The true cells come twice: as the `indptr` and `indices` of a CSR matrix, and of the same in CSC, all int64.
    The label with the fewest rows left goes first. Each of its rows goes to the fold that has least of
    that label, then the fewest rows. No fold takes more than its share of rows, so none stays empty.
    """
    n_rows = len(row_starts) - 1
    n_labels = len(label_starts) - 1
    no_label = n_labels  # stands for the rows without a label, which come last
    folds = np.full(n_rows, NO_FOLD)
    sizes = np.zeros(n_folds, np.int64)
    counts = np.zeros((n_labels + 1, n_folds), np.int64)  # of each label in each fold
    rows_left = np.zeros(n_labels + 1, np.int64)
    for label in range(n_labels):
        rows_left[label] = label_starts[label + 1] - label_starts[label]
    share, spare = divmod(n_rows, n_folds)  # `spare` folds may take one more than `share`

    while True:
        rarest = no_label
        for label in range(n_labels):
            if rows_left[label] > 0 and (rarest == no_label or rows_left[label] < rows_left[rarest]):
                rarest = label
        rows = np.arange(n_rows) if rarest == no_label else label_rows[label_starts[rarest] : label_starts[rarest + 1]]
        for row in rows:
            if folds[row] != NO_FOLD:
                continue
            capacity = share + 1 if spare > 0 else share
            best = NO_FOLD
            for fold in range(n_folds):
                if sizes[fold] >= capacity:
                    continue
                if best == NO_FOLD or (counts[rarest, fold], sizes[fold]) < (counts[rarest, best], sizes[best]):
                    best = fold
            folds[row] = best
            sizes[best] += 1
            if sizes[best] > share:
                spare -= 1
            for label in row_labels[row_starts[row] : row_starts[row + 1]]:
                counts[label, best] += 1
                rows_left[label] -= 1
        if rarest == no_label:
            return folds


def stratify_groups(shares: sp.csr_array, n_folds: int) -> np.ndarray:
    """Each group's fold. `shares` is (n_groups, n_columns), such as each group's share of each label's bags.

    The groups with the largest shares go first, each to the fold where it adds least to the sum of the folds'
    squared shares. If one column is positive for all groups, an empty fold costs least, so none stays empty.
    """
    order = np.argsort(-shares.power(2).sum(axis=1), kind="stable")
    totals = np.zeros((shares.shape[1], n_folds))
    return _fill_folds(order, shares.indptr.astype(np.int64), shares.indices.astype(np.int64), shares.data, totals)


@kernel
def _fill_folds(
    order: np.ndarray, starts: np.ndarray, columns: np.ndarray, shares: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    folds = np.zeros(len(order), np.int64)
    for group in order:
        least_cost = np.inf
        for fold in range(totals.shape[1]):
            cost = 0.0
            for cell in range(starts[group], starts[group + 1]):
                cost += shares[cell] * totals[columns[cell], fold]
            if cost < least_cost:
                least_cost = cost
                folds[group] = fold
        for cell in range(starts[group], starts[group + 1]):
            totals[columns[cell], folds[group]] += shares[cell]
    return folds
