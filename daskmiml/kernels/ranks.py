"""Loops over labels: the ranking measures of each bag, and dealing bags into folds."""

import numpy as np

from daskmiml.kernels.jit import kernel


def above_zero(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Bend the scores that overshoot zero, so that they stay in order and above the labels that no bag has."""
    floor = np.float32(1e-3)
    bent = np.where(scores < floor, floor / (1 + np.abs(floor - scores) / floor), scores)
    return bent * (frequencies > 0)


@kernel
def rank_measures(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """One-error, coverage, ranking loss and average precision of each row; NaN where it has no label.

    `truth` is float32, with NaN for cells to leave out; `scores` is float64. A tie takes the worst rank.
    """
    measures = np.full((len(truth), 4), np.nan)
    for row in range(len(truth)):
        n_true = n_false = deepest = misordered = 0
        precision, one_error = 0.0, 1.0
        for label in range(truth.shape[1]):
            n_false += truth[row, label] == 0
            if truth[row, label] != 1:
                continue
            true_above = false_above = 0
            for other in range(truth.shape[1]):
                above = scores[row, other] >= scores[row, label]
                true_above += above & (truth[row, other] == 1)
                false_above += above & (truth[row, other] == 0)
            n_true += 1
            misordered += false_above
            deepest = max(deepest, true_above + false_above)
            precision += true_above / (true_above + false_above)
            if false_above == 0:
                one_error = 0.0
        if n_true:
            measures[row, 0], measures[row, 1] = one_error, deepest - 1
            measures[row, 2], measures[row, 3] = misordered / max(n_true * n_false, 1), precision / n_true
    return measures


@kernel
def deal(
    row_starts: np.ndarray, row_labels: np.ndarray, label_starts: np.ndarray, label_rows: np.ndarray, n_folds: int
) -> np.ndarray:
    """Iterative stratification of rows that are already shuffled: each row's fold.

    The label with the fewest rows left goes first. Each of its rows goes to the fold that has least of
    that label, then the fewest rows. No fold takes more than its share of rows, so none stays empty.
    """
    n_rows, n_labels = len(row_starts) - 1, len(label_starts) - 1
    folds, sizes = np.full(n_rows, -1), np.zeros(n_folds, np.int64)
    held, left = np.zeros((n_labels + 1, n_folds), np.int64), np.zeros(n_labels + 1, np.int64)
    for label in range(n_labels):
        left[label] = label_starts[label + 1] - label_starts[label]
    share, spare = divmod(n_rows, n_folds)
    label = -1
    while label < n_labels:
        label = n_labels  # stands for the rows without a label, which come last
        for other in range(n_labels):
            if left[other] > 0 and (label == n_labels or left[other] < left[label]):
                label = other
        first, last = (label_starts[label], label_starts[label + 1]) if label < n_labels else (0, n_rows)
        for place in range(first, last):
            row = label_rows[place] if label < n_labels else place
            if folds[row] >= 0:
                continue
            best = -1
            for fold in range(n_folds):
                if sizes[fold] < share + (spare > 0) and (
                    best < 0 or (held[label, fold], sizes[fold]) < (held[label, best], sizes[best])
                ):
                    best = fold
            folds[row] = best
            sizes[best] += 1
            spare -= sizes[best] > share
            for other in row_labels[row_starts[row] : row_starts[row + 1]]:
                held[other, best] += 1
                left[other] -= 1
    return folds
