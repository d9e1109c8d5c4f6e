"""Put each bag's labels in order."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from daskmiml.scoring.calibration import Calibration

FALLBACK_SCALE = np.float32(1e-30)  # as good as zero, yet float32 keeps the frequencies in order
LEAST_BAG_PROBABILITY = np.float32(0.01)  # keeps instances in order where their bag lacks the label


class Ranked(NamedTuple):
    """One entry for each listed (bag, label)."""

    bag: np.ndarray
    rank: np.ndarray
    label: np.ndarray
    score: np.ndarray
    predicted: np.ndarray
    probability: np.ndarray

    def take(self, entries: np.ndarray) -> "Ranked":
        return Ranked(**{name: column[entries] for name, column in self._asdict().items()})

    def followed_by(self, other: "Ranked") -> "Ranked":
        return Ranked(**{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in self._fields})


class Listed(NamedTuple):
    """Which (bag, label) entries to list. Ranks start at 1."""

    bag: np.ndarray
    rank: np.ndarray
    label: np.ndarray


def fall_back(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Rank by label frequency the bags that nothing reaches. Their scores stay as good as zero."""
    return np.where(scores.any(axis=1, keepdims=True), scores, FALLBACK_SCALE * frequencies)


def weigh_instances(evidence: np.ndarray, bag_scores: np.ndarray, calibration: Calibration) -> np.ndarray:
    """An instance can carry only what its bag has."""
    return evidence * np.maximum(calibration.probabilities(bag_scores), LEAST_BAG_PROBABILITY)


def listed(order: np.ndarray, predicted: np.ndarray, top: int) -> Listed:
    """Each bag's first `top` labels in `order`, and any others that are predicted."""
    is_predicted = np.take_along_axis(predicted, order, axis=1)
    is_top = np.arange(order.shape[1]) < top
    bag, place = np.nonzero(is_predicted | is_top)
    return Listed(bag=bag, rank=place + 1, label=order[bag, place])


def top_labels(scores: np.ndarray, first_bag: int, calibration: Calibration, top: int) -> Ranked:
    """What is `listed` for each bag. Of equal scores the commoner label leads."""
    by_frequency = np.argsort(-calibration.frequencies, kind="stable")
    order = by_frequency[np.argsort(-scores[:, by_frequency], axis=1, kind="stable")]
    probabilities = calibration.probabilities(scores)
    predicted = probabilities >= calibration.thresholds
    entries = listed(order, predicted, top)
    return Ranked(
        bag=first_bag + entries.bag,
        rank=entries.rank,
        label=entries.label,
        score=scores[entries.bag, entries.label],
        predicted=predicted[entries.bag, entries.label],
        probability=probabilities[entries.bag, entries.label],
    )


def top_bags(scores: np.ndarray, first_bag: int, calibration: Calibration, top: int) -> Ranked:
    """Each label's `top` bags. Of equal scores the earlier bag leads."""
    order = np.argsort(-scores.T, axis=1, kind="stable")[:, :top]
    bag = order.ravel()
    label, place = np.indices(order.shape).reshape(2, -1)
    probability = calibration.probabilities(scores)[bag, label]
    return Ranked(
        bag=first_bag + bag,
        rank=place + 1,
        label=label,
        score=scores[bag, label],
        predicted=probability >= calibration.thresholds[label],
        probability=probability,
    )


def best_of(parts: Iterable[Ranked], top: int) -> Ranked:
    """Merge the `top_bags` of several blocks."""

    def merge(first: Ranked, second: Ranked) -> Ranked:
        both = first.followed_by(second)
        order = np.lexsort((both.bag, -both.score, both.label))  # by label, then score, then bag
        labels = both.label[order]
        label_starts = np.searchsorted(labels, labels)
        ranks = np.arange(len(order)) - label_starts + 1
        is_top = ranks <= top
        return both.take(order[is_top])._replace(rank=ranks[is_top])

    return reduce(merge, parts)
