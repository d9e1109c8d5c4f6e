"""All that scoring a batch needs, in a form that travels to workers and that they never change."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.regroup import block_of_bags
from daskmiml.discovery.detector import Detector
from daskmiml.discovery.features import OWN_AFFINITY, Classifier
from daskmiml.discovery.lessons import Lessons
from daskmiml.runtime.blocks import cut_whole_bags
from daskmiml.runtime.tasks import constant, task
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.logistic import log_odds, sigmoid

REMOTENESS_POWER = 4  # so that a row half as remote again as is usual has only a fifth left
LEAST_AFFINITY = 1e-20  # keeps a logarithm finite

# Both costs are in instances.
BAG_COST = 15  # beyond its instances, a bag passes through the point landmarks and the forest
BLOCK_COST = 16384  # 1,024 single rows; smaller blocks spread over more threads, but each is a task to schedule


class Classified(NamedTuple):
    """What the classifiers make of some rows."""

    points: np.ndarray  # as the forest takes them
    scores: np.ndarray  # of the known labels, then of every topic; a positive one is predicted
    estimates: np.ndarray  # of the known labels, by ridge regression
    nearest_landmarks: np.ndarray
    remoteness: np.ndarray  # in proportion to the squared distance from the nearest landmark but the row itself


class Scored(NamedTuple):
    """What comes back from the workers: as `Classified`, with the novelty in place of the wide points."""

    scores: np.ndarray
    estimates: np.ndarray
    nearest_landmarks: np.ndarray
    novelty: np.ndarray

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(**{name: values[rows] for name, values in self._asdict().items()})


@component("stream-scorer")
class Scorer(NamedTuple):
    """The papers' presets have only the first four, and so does a model of the first release until it learns."""

    known: Classifier  # the papers' margins, or else the same as the estimator
    estimator: Classifier  # ridge regression on the same map: unlike margins, its scores estimate shares
    discovered: Classifier | None = None  # a column for each topic, on a map of its own
    detector: Detector | None = None
    calibration: Calibration | None = None  # of the estimates
    threshold: float = 0.5  # the probability from which a label is predicted, and at which its score is 0
    ranker_share: float = 1.0  # of the probabilities of the labels that a ranker scores
    lessons: Lessons | None = None
    discounts: np.ndarray | None = None  # what each topic's score loses where a known label accounts for the row
    usual_remoteness: float = np.inf  # beyond it, known labels account for a row less and less, whatever its scores

    def without_detector(self) -> "Scorer":
        """For tasks that need no novelty, so that the forest needn't travel."""
        return self._replace(detector=None)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(scores + self._log_odds_of_threshold())

    def classify(self, instances: np.ndarray, offsets: np.ndarray, ranked: np.ndarray | None = None) -> Classified:
        """`ranked` has a ranker's probabilities of the first labels."""
        points = self.known.map.points(instances, offsets)
        raw_features = self.known.map.raw_features(points)
        estimates = self.estimator.scores(raw_features)
        if self.calibration is None:
            scores = self.known.scores(raw_features)
        else:
            probabilities = self._known_probabilities(self.calibration.probabilities(estimates), ranked)
            if self.lessons is not None:
                probabilities = self.lessons.applied(probabilities, instances, offsets)
            scores = log_odds(probabilities) - self._log_odds_of_threshold()

        if self.discovered is not None:
            topic_points = self.discovered.map.points(instances, offsets)
            topic_scores = self.discovered.scores(self.discovered.map.raw_features(topic_points))
            if self.discounts is None:
                points = topic_points
            else:
                topic_scores -= self.discounts * accounted_for(estimates)[:, None] ** 2
            scores = np.hstack([scores, topic_scores])
        nearest_landmarks = raw_features.argmax(axis=1)
        has_landmarks = self.known.map.landmark_map is not None
        return Classified(
            points=points,
            scores=scores,
            estimates=estimates,
            nearest_landmarks=nearest_landmarks,
            remoteness=_remoteness(raw_features, nearest_landmarks) if has_landmarks else np.ones(len(points)),
        )

    def explained(self, classified: Classified) -> np.ndarray:
        """How far any label accounts for each row, be it known, taught or discovered."""
        nearness = np.minimum(self.usual_remoteness / classified.remoteness, 1) ** REMOTENESS_POWER
        by_known = nearness * accounted_for(classified.estimates)
        others = self.probabilities(classified.scores[:, classified.estimates.shape[1] :])
        return np.maximum(by_known, others.max(axis=1, initial=0)).astype(np.float32)

    def _known_probabilities(self, probabilities: np.ndarray, ranked: np.ndarray | None) -> np.ndarray:
        if ranked is not None:
            own = probabilities[:, : ranked.shape[1]]
            own[:] = self.ranker_share * ranked + (1 - self.ranker_share) * own
        return probabilities

    def _log_odds_of_threshold(self) -> np.ndarray:
        return log_odds(np.array(self.threshold, np.float32))


def accounted_for(estimates: np.ndarray) -> np.ndarray:
    """From 0 to 1 for each row: its best estimate."""
    return estimates.max(axis=1).clip(0, 1)


def scoring_task(scorer: Delayed, bags: Bags, ranked: np.ndarray | None) -> Delayed:
    """A task that gives the bags' `Scored`. Its blocks ignore the threads, so that even the rounding does."""
    cumulative_costs = bags.offsets + BAG_COST * np.arange(len(bags) + 1)
    parts = []
    for rows in cut_whole_bags(cumulative_costs, BLOCK_COST):
        block = block_of_bags(bags.instance_column, bags.offsets, rows)
        own_ranked = None if ranked is None else constant(ranked[rows])
        parts.append(task(_score, scorer, block.instances, block.offsets, own_ranked))
    return parts[0] if len(parts) == 1 else task(_joined, parts)


def _remoteness(affinities: np.ndarray, nearest_landmarks: np.ndarray) -> np.ndarray:
    highest = affinities[np.arange(len(affinities)), nearest_landmarks]
    is_landmark = highest > OWN_AFFINITY
    own_rows = affinities[is_landmark]
    highest[is_landmark] = own_rows.max(axis=1, where=own_rows <= OWN_AFFINITY, initial=LEAST_AFFINITY)
    return -np.log(highest)


def _score(scorer: Scorer, instances: np.ndarray, offsets: np.ndarray, ranked: np.ndarray | None) -> Scored:
    classified = scorer.classify(instances, offsets, ranked)
    return Scored(
        scores=classified.scores,
        estimates=classified.estimates,
        nearest_landmarks=classified.nearest_landmarks,
        novelty=_novelty(scorer, classified),
    )


def _novelty(scorer: Scorer, classified: Classified) -> np.ndarray:
    detector = scorer.detector
    if detector is None:
        return np.zeros(len(classified.points))
    # Margins run higher on training rows than on new ones, which would spoil a calibration.
    label_scores = classified.estimates if detector.is_calibrated else classified.scores
    return detector.novelty(classified.points, label_scores, scorer.explained(classified))


def _joined(parts: list[Scored]) -> Scored:
    return Scored(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in Scored._fields})
