"""Put each bag's labels in order, or each label's bags: by probability, so that the ranks agree with it."""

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
    unfamiliar: np.ndarray  # whether the bag is unlike all the labelled ones

    def take(self, entries: np.ndarray) -> "Ranked":
        return Ranked(**{name: column[entries] for name, column in self._asdict().items()})

    def followed_by(self, other: "Ranked") -> "Ranked":
        return Ranked(**{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in self._fields})


class Listed(NamedTuple):
    """Which (bag, label) entries to list. Ranks start at 1."""

    bag: np.ndarray
    rank: np.ndarray
    label: np.ndarray


def finished_scores(member_scores: np.ndarray, is_strange: np.ndarray, calibration: Calibration) -> np.ndarray:
    """A ranker's scores from its member's. `is_strange` is a column that says which bags have only strange instances.

    A bag that nothing reaches is ranked by label frequency, with scores that stay as good as zero.
    """
    is_unfamiliar = np.isnan(member_scores).any(axis=1) | is_strange.any(axis=1)
    is_judged = member_scores.any(axis=1) & ~is_unfamiliar
    scores = np.where(is_judged[:, None], member_scores, FALLBACK_SCALE * calibration.frequencies)
    return calibration.ranker_scores(scores, is_unfamiliar)


def weigh_instances(evidence: np.ndarray, bag_probabilities: np.ndarray) -> np.ndarray:
    """An instance can carry only what its bag has."""
    return evidence * np.maximum(bag_probabilities, LEAST_BAG_PROBABILITY)


def listed(order: np.ndarray, predicted: np.ndarray, top: int) -> Listed:
    """Each bag's first `top` labels in `order`, and any others that are predicted."""
    is_predicted = np.take_along_axis(predicted, order, axis=1)
    is_top = np.arange(order.shape[1]) < top
    bag, place = np.nonzero(is_predicted | is_top)
    return Listed(bag=bag, rank=place + 1, label=order[bag, place])


def top_labels(scores: np.ndarray, first_bag: int, calibration: Calibration, top: int) -> Ranked:
    """What is `listed` for each bag. Of equally likely labels a predicted one leads, and then the higher score."""
    judged = _Judged.of(scores, calibration)
    order = np.lexsort((-scores, ~judged.predicted, -judged.probabilities), axis=1)
    return judged.ranked(listed(order, judged.predicted, top), first_bag)


def top_bags(scores: np.ndarray, first_bag: int, calibration: Calibration, top: int) -> Ranked:
    """Each label's `top` bags. Of equally likely ones the higher score leads, and then the earlier bag."""
    judged = _Judged.of(scores, calibration)
    order = np.lexsort((-scores.T, -judged.probabilities.T), axis=1)[:, :top]
    label, place = np.indices(order.shape).reshape(2, -1)
    return judged.ranked(Listed(bag=order.ravel(), rank=place + 1, label=label), first_bag)


class _Judged(NamedTuple):
    """A block of bags."""

    scores: np.ndarray
    probabilities: np.ndarray
    predicted: np.ndarray
    is_unfamiliar: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, calibration: Calibration) -> "_Judged":
        probabilities = calibration.probabilities(scores)
        return cls(
            scores=scores,
            probabilities=probabilities,
            predicted=calibration.decide(probabilities),
            is_unfamiliar=calibration.is_unfamiliar(scores),
        )

    def ranked(self, entries: Listed, first_bag: int) -> Ranked:
        return Ranked(
            bag=first_bag + entries.bag,
            rank=entries.rank,
            label=entries.label,
            score=self.scores[entries.bag, entries.label],
            predicted=self.predicted[entries.bag, entries.label],
            probability=self.probabilities[entries.bag, entries.label],
            unfamiliar=self.is_unfamiliar[entries.bag],
        )


def best_of(parts: Iterable[Ranked], top: int) -> Ranked:
    """Merge the `top_bags` of several blocks."""

    def merge(first: Ranked, second: Ranked) -> Ranked:
        both = first.followed_by(second)
        order = np.lexsort((both.bag, -both.score, -both.probability, both.label))  # the last key leads
        labels = both.label[order]
        label_starts = np.searchsorted(labels, labels)
        ranks = np.arange(len(order)) - label_starts + 1
        is_top = ranks <= top
        return both.take(order[is_top])._replace(rank=ranks[is_top])

    return reduce(merge, parts)
