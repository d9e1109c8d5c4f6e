"""The two samples that a review compares, the reference and the history, on one feature map."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskmiml.discovery.clusters import Directions, directions_of
from daskmiml.discovery.evidence import excess_p_value, shift_weights
from daskmiml.discovery.features import FeatureMap, map_to_points
from daskmiml.discovery.rows import NO_TOPIC, Rows
from daskmiml.discovery.scorer import accounted_for
from daskmiml.discovery.settings import StreamSettings
from daskmiml.discovery.smoother import Smoother

MOST_WEIGHED_LABELS = 256  # weighing known labels costs the cube of their number
SMOOTHING_STRENGTH = 2.0  # of the ridge penalty; a stronger one finds fewer chance excesses, but blurs small topics
LANDMARK_SHARE = 0.8  # of the known labels' landmarks; few are needed, as they go where topics are
SHARPNESS = 1.7  # a sharper kernel outlines smaller topics, but generalises less from their few rows
FAMILIAR_PRIORITY = 0.1  # as a landmark, beside up to 1 for a strange row or a topic's member
STRANGENESS_POWER = 4  # so that only the strangest fifth or so of the rows are favoured


class Standing(NamedTuple):
    """What a review needs to know of a topic so far."""

    is_theme: bool
    known_label: int | None  # that has its name


class ReviewInput(NamedTuple):
    reference: Rows
    history: Rows
    is_recent: np.ndarray  # the history's other rows are members of a topic, or the strangest of earlier windows
    windows_kept: float  # how many of those
    topics: list[Standing]
    known_map: FeatureMap
    level: float  # this review's share of the significance
    settings: StreamSettings
    seed: int


class Comparison:
    """The reference and then the history as one table. Arrays here, and those passed in, cover all its rows.

    A review changes `topics`, `is_founder` and `is_theme` as it goes.
    """

    def __init__(self, inputs: ReviewInput) -> None:
        self.inputs = inputs
        self.rng = np.random.default_rng(inputs.seed)
        reference = inputs.reference
        self.rows = reference.then(inputs.history)
        self.n_rows = self.rows.size
        self.is_stream = np.arange(self.n_rows) >= reference.size
        self.is_recent = np.concatenate([np.zeros(reference.size, bool), inputs.is_recent])
        self.topics = self.rows.topics.copy()
        self.is_founder = self.rows.is_founder.copy()
        self.is_theme = [topic.is_theme for topic in inputs.topics]

        self.accounted_for = accounted_for(self.rows.estimates)
        shares = np.maximum(reference.estimates.mean(axis=0), inputs.history.estimates.mean(axis=0))
        self.weighed_labels = np.sort(np.argsort(-shares, kind="stable")[:MOST_WEIGHED_LABELS])
        self.estimates = self.rows.estimates[:, self.weighed_labels]
        # For the reference's rows alone. Estimates stand in for the labels that are unknown.
        labels = reference.labels[:, self.weighed_labels]
        self.reference_labels = np.where(np.isnan(labels), self.estimates[: reference.size].clip(0, 1), labels)

        bags = self.rows.bags
        features = inputs.settings.features
        # A new topic may have a new kind of instance, so pools need landmarks from the stream too.
        point_map = map_to_points(bags, features, self.rng) if features.pooled else inputs.known_map
        self.points = point_map.points(bags.instance_column, bags.offsets)
        strangeness = np.where(self.topics == NO_TOPIC, self.rows.novelty**STRANGENESS_POWER, 1)
        features = features._replace(n_landmarks=round(LANDMARK_SHARE * features.n_landmarks), sharpness=SHARPNESS)
        self.map = point_map.with_landmarks(self.points, features, self.rng, FAMILIAR_PRIORITY + strangeness)
        self.smoother = Smoother(self.map.design(self.points), SMOOTHING_STRENGTH)

    @cached_property
    def directions(self) -> Directions:
        return directions_of(self.points, self.reference_labels)

    @property
    def is_free(self) -> np.ndarray:
        """Whether each row is recent and in no topic."""
        return self.is_recent & (self.topics == NO_TOPIC)

    def expected_counts(self, is_familiar: np.ndarray) -> np.ndarray:
        """For each reference row, how many of these stream rows it stands for, at their mix of known labels."""
        expected = np.zeros(self.n_rows)
        if is_familiar.any():
            reference_estimates = self.estimates[~self.is_stream]
            weights = shift_weights(self.reference_labels, reference_estimates, self.estimates[is_familiar])
            expected[~self.is_stream] = weights * is_familiar.sum() / len(weights)
        return expected

    def excess_p_value(self, region: np.ndarray, expected: np.ndarray) -> float:
        """Of so many recent rows in a region that was picked without knowing which sample its rows are from."""
        odds = expected.sum() / self.inputs.reference.size
        n_recent = int(np.count_nonzero(region & self.is_recent))
        return excess_p_value(n_recent, expected[region & ~self.is_stream] / odds, odds)

    def lowest_score(self, scores: np.ndarray, expected: np.ndarray, purity: float, among: np.ndarray) -> float:
        """Down to which at least `purity` of the stream's rows are beyond what the reference explains."""
        is_counted = self.is_recent | (self.topics != NO_TOPIC)
        order = np.flatnonzero(among)[np.argsort(-scores[among], kind="stable")]
        gains = (1 - purity) * is_counted[order] - expected[order]
        n_taken = np.cumsum(np.r_[0, gains]).argmax()
        return float(scores[order[n_taken - 1]]) if n_taken else np.inf
