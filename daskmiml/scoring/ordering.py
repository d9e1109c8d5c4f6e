"""Put each bag's labels in order."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from daskmiml.scoring.calibration import Calibration


class Ranked(NamedTuple):
    """One entry for each listed (bag, label)."""

    bag: np.ndarray
    rank: np.ndarray
    label: np.ndarray
    score: np.ndarray
    predicted: np.ndarray
    probability: np.ndarray


def fall_back(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Rank by label frequency the bags that nothing reaches. Their scores stay as good as zero."""
    return np.where(scores.any(axis=1, keepdims=True), scores, np.float32(1e-30) * frequencies)


def weigh_instances(evidence: np.ndarray, bag_scores: np.ndarray, calibration: Calibration) -> np.ndarray:
    """An instance can carry only what its bag has. The floor keeps instances in order where the bag lacks it."""
    return evidence * np.maximum(calibration.probabilities(bag_scores), np.float32(0.01))


def listed(order: np.ndarray, predicted: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bag, rank and label of each bag's first `top` labels in `order`, and of any others that are predicted."""
    bag, place = np.nonzero(np.take_along_axis(predicted, order, axis=1) | (np.arange(order.shape[1]) < top))
    return bag, place + 1, order[bag, place]


def top_labels(scores: np.ndarray, first_bag: int, calibration: Calibration, top: int) -> Ranked:
    """What is `listed` for each bag. Of equal scores the commoner label leads."""
    by_frequency = np.argsort(-calibration.frequencies, kind="stable")
    order = by_frequency[np.argsort(-scores[:, by_frequency], axis=1, kind="stable")]
    chances = calibration.probabilities(scores)
    predicted = chances >= calibration.thresholds
    bag, rank, label = listed(order, predicted, top)
    return Ranked(first_bag + bag, rank, label, scores[bag, label], predicted[bag, label], chances[bag, label])


def top_bags(scores: np.ndarray, first_bag: int, calibration: Calibration, top: int) -> Ranked:
    """Each label's `top` bags. Of equal scores the earlier bag leads."""
    order = np.argsort(-scores.T, axis=1, kind="stable")[:, :top]
    (label, place), bag = np.indices(order.shape).reshape(2, -1), order.ravel()
    chances = calibration.probabilities(scores)[bag, label]
    predicted = chances >= calibration.thresholds[label]
    return Ranked(first_bag + bag, place + 1, label, scores[bag, label], predicted, chances)


def best_of(parts: Iterable[Ranked], top: int) -> Ranked:
    """Merge the `top_bags` of several blocks."""

    def merge(a: Ranked, b: Ranked) -> Ranked:
        both = Ranked(*map(np.concatenate, zip(a, b, strict=True)))
        order = np.lexsort((both.bag, -both.score, both.label))
        ranks = np.arange(len(order)) - np.searchsorted(both.label[order], both.label[order]) + 1
        return Ranked(*(field[order[ranks <= top]] for field in both))._replace(rank=ranks[ranks <= top])

    return reduce(merge, parts)
