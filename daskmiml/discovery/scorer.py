"""All that scoring a batch needs, in a form that travels to workers and that they never change."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.regroup import block_of_bags
from daskmiml.discovery.detector import Detector
from daskmiml.discovery.features import Classifier
from daskmiml.runtime.blocks import cut_whole_bags
from daskmiml.runtime.tasks import task

# Both costs are in instances.
BAG_COST = 15  # beyond its instances, a bag passes through the point landmarks and the forest
BLOCK_COST = 16384  # 1,024 single rows; smaller blocks spread over more threads, but each is a task to schedule


class Classified(NamedTuple):
    """What the classifiers make of some rows."""

    points: np.ndarray  # under the newest map
    scores: np.ndarray  # of the known labels, then of every topic
    estimates: np.ndarray  # of the known labels' probabilities
    nearest_landmarks: np.ndarray


class Scored(NamedTuple):
    """What comes back from the workers: as `Classified`, with the novelty in place of the wide points."""

    scores: np.ndarray
    estimates: np.ndarray
    nearest_landmarks: np.ndarray
    novelty: np.ndarray

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(
            scores=self.scores[rows],
            estimates=self.estimates[rows],
            nearest_landmarks=self.nearest_landmarks[rows],
            novelty=self.novelty[rows],
        )


@component("stream-scorer")
class Scorer(NamedTuple):
    known: Classifier
    estimator: Classifier  # ridge regression on the same map: unlike margins, its scores estimate shares
    discovered: Classifier | None = None  # a column for each topic, on a map of its own
    detector: Detector | None = None

    def without_detector(self) -> "Scorer":
        """For tasks that need no novelty, so that the forest needn't travel."""
        return self._replace(detector=None)

    def classify(self, instances: np.ndarray, offsets: np.ndarray) -> Classified:
        points = self.known.map.points(instances, offsets)
        raw_features = self.known.map.raw_features(points)
        scores = self.known.scores(raw_features)
        if self.discovered is not None:
            points = self.discovered.map.points(instances, offsets)
            topic_scores = self.discovered.scores(self.discovered.map.raw_features(points))
            scores = np.hstack([scores, topic_scores])
        return Classified(
            points=points,
            scores=scores,
            estimates=self.estimator.scores(raw_features),
            nearest_landmarks=raw_features.argmax(axis=1),
        )


def scoring_task(scorer: Delayed, bags: Bags) -> Delayed:
    """A task that gives the bags' `Scored`. Its blocks ignore the threads, so that even the rounding does."""
    cumulative_costs = bags.offsets + BAG_COST * np.arange(len(bags) + 1)
    parts = []
    for rows in cut_whole_bags(cumulative_costs, BLOCK_COST):
        instances, offsets = block_of_bags(bags.instance_column, bags.offsets, rows)
        parts.append(task(_score, scorer, instances, offsets))
    return parts[0] if len(parts) == 1 else task(_joined, parts)


def _score(scorer: Scorer, instances: np.ndarray, offsets: np.ndarray) -> Scored:
    classified = scorer.classify(instances, offsets)
    return Scored(
        scores=classified.scores,
        estimates=classified.estimates,
        nearest_landmarks=classified.nearest_landmarks,
        novelty=_novelty(scorer.detector, classified),
    )


def _novelty(detector: Detector | None, classified: Classified) -> np.ndarray:
    if detector is None:
        return np.zeros(len(classified.points))
    # Margins run higher on training rows than on new ones, which would spoil a calibration.
    label_scores = classified.estimates if detector.is_calibrated else classified.scores
    return detector.novelty(classified.points, label_scores)


def _joined(parts: list[Scored]) -> Scored:
    return Scored(
        scores=np.concatenate([part.scores for part in parts]),
        estimates=np.concatenate([part.estimates for part in parts]),
        nearest_landmarks=np.concatenate([part.nearest_landmarks for part in parts]),
        novelty=np.concatenate([part.novelty for part in parts]),
    )
