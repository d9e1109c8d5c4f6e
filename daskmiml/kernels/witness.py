"""A linear readout of an instance's affinities, learned from the labels of bags alone.

At first each instance inherits its bag's labels. Then, in turns, ridge regression fits the instances, and in
each bag a label stays with the instances that score nearly as high as the best, its *witnesses*.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.kernels.algebra import inverse_root
from daskmiml.kernels.gaussian import JITTER
from daskmiml.kernels.jit import kernel, plain
from daskmiml.kernels.pooling import View

STRENGTH = 0.5
TEMPERATURE = 0.35
ROUNDS = 5
TILE_ROWS = 2048


class Fold(NamedTuple):
    """Some labelled bags, ready to learn from."""

    features: np.ndarray  # each instance's affinities, and a 1
    offsets: np.ndarray
    bags: np.ndarray  # with `labels`, the positive cells
    labels: np.ndarray
    gram: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, offsets: np.ndarray, positive: sp.csr_array, view: View) -> "Fold":
        width = len(view.landmarks.partners) + 1
        features, gram = np.ones((len(x), width), np.float32), np.zeros((width, width))
        for start in range(0, len(x), TILE_ROWS):
            features[start : start + TILE_ROWS, :-1] = view.affinities(x[start : start + TILE_ROWS])
            tile = features[start : start + TILE_ROWS].astype(float)
            gram += tile.T @ tile
        bags, labels = (part.astype(np.int64) for part in positive.nonzero())
        return cls(features, offsets, bags, labels, gram)

    def best_scores(self, readout: np.ndarray) -> np.ndarray:
        """Each bag's highest instance score."""
        return np.maximum.reduceat(self.features @ readout, self.offsets[:-1])


def readout_penalty(view: View) -> np.ndarray:
    penalty = np.pad(view.landmarks.among_themselves(JITTER), (0, 1))
    penalty[-1, -1] = JITTER
    return STRENGTH * penalty


def fit_readout(folds: list[Fold], penalty: np.ndarray, n_labels: int) -> np.ndarray:
    """(n_landmarks + 1, n_labels), with the intercepts last."""
    root = inverse_root(sum((fold.gram for fold in folds), penalty))
    inverse = root @ root.T
    readout = np.zeros((n_labels, len(root)), np.float32)  # zeros make every instance a witness
    for _ in range(ROUNDS + 1):
        sums = np.zeros(readout.shape)
        for fold in folds:
            _add_witnesses(*map(plain, (fold.features, fold.offsets, fold.bags, fold.labels)), readout, sums)
        readout = (sums @ inverse).astype(np.float32)
    return readout.T


@kernel
def _add_witnesses(
    features: np.ndarray, offsets: np.ndarray, bags: np.ndarray, labels: np.ndarray, readout: np.ndarray,
    sums: np.ndarray,
) -> None:  # fmt: skip
    """For each label, its instances' features weighted by their targets. Only a bag's own labels are scored."""
    for cell in range(len(bags)):
        members, label = features[offsets[bags[cell]] : offsets[bags[cell] + 1]], labels[cell]
        scores = np.dot(members, readout[label])
        weighted = np.dot(np.exp((scores - scores.max()) / np.float32(TEMPERATURE)), members)
        for column in range(len(weighted)):
            sums[label, column] += weighted[column]
