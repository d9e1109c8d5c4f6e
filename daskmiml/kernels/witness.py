"""A linear readout of an instance's affinities, learned from the labels of bags alone.

At first each instance inherits its bag's labels. Then, in turns, ridge regression fits the instances, and in
each bag a label stays with the instances that score nearly as high as the best, its *witnesses*.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.kernels.gaussian import JITTER
from daskmiml.kernels.jit import kernel
from daskmiml.kernels.pooling import View

STRENGTH = 0.5
TEMPERATURE = 0.35
ROUNDS = 5
FOLDS = 4


class Witnesses(NamedTuple):
    readout: np.ndarray  # (n_landmarks, n_labels)
    intercepts: np.ndarray  # (n_labels,)
    held_out: np.ndarray  # each bag's highest instance score, from a readout that never saw the bag


def fit_witnesses(x: np.ndarray, offsets: np.ndarray, positive: sp.csr_array, view: View) -> Witnesses:
    """The bags must come in random order: the folds are runs of them."""
    n_bags, n_labels = positive.shape
    features = np.ones((len(x), len(view.landmarks.partners) + 1), np.float32)
    for start in range(0, len(x), 2048):
        features[start : start + 2048, :-1] = view.affinities(x[start : start + 2048])
    penalty = np.diag(np.full(features.shape[1], JITTER))
    penalty[:-1, :-1] += view.landmarks.among_themselves()
    edges = np.linspace(0, n_bags, min(FOLDS, n_bags) + 1).astype(int)
    folds = [slice(a, b) for a, b in pairwise(edges)]
    grams = [_gram(features[offsets[fold.start] : offsets[fold.stop]]) for fold in folds]
    system = sum(grams, STRENGTH * penalty)
    cell_bags, cell_labels = (part.astype(np.int64) for part in positive.nonzero())

    def learn(system: np.ndarray, cells: np.ndarray) -> np.ndarray:
        inverse, readout = np.linalg.inv(system), np.zeros((n_labels, len(system)), np.float32)
        for _ in range(ROUNDS + 1):  # a readout of zeros makes every instance a witness
            sums = _sum_witnesses(features, offsets, cell_bags[cells], cell_labels[cells], readout)
            readout = (sums @ inverse).astype(np.float32)
        return readout.T

    held_out = []
    for fold, gram in zip(folds, grams, strict=True):
        readout = learn(system - gram, (cell_bags < fold.start) | (cell_bags >= fold.stop))
        scores = features[offsets[fold.start] : offsets[fold.stop]] @ readout
        held_out.append(np.maximum.reduceat(scores, offsets[fold] - offsets[fold.start]))
    readout = learn(system, np.arange(len(cell_bags)))
    return Witnesses(np.ascontiguousarray(readout[:-1]), readout[-1].copy(), np.concatenate(held_out))


def _gram(features: np.ndarray) -> np.ndarray:
    parts = (part.astype(float) for part in np.array_split(features, len(features) // 2048 + 1))
    return np.asarray(sum(part.T @ part for part in parts))


@kernel
def _sum_witnesses(
    features: np.ndarray, offsets: np.ndarray, bags: np.ndarray, labels: np.ndarray, readout: np.ndarray
) -> np.ndarray:
    """For each label, its instances' features weighted by their targets. Only a bag's own labels are scored."""
    sums = np.zeros(readout.shape)
    for cell in range(len(bags)):
        members, label = features[offsets[bags[cell]] : offsets[bags[cell] + 1]], labels[cell]
        scores = np.dot(members, readout[label])
        weighted = np.dot(np.exp((scores - scores.max()) / np.float32(TEMPERATURE)), members)
        for column in range(len(weighted)):
            sums[label, column] += weighted[column]
    return sums
