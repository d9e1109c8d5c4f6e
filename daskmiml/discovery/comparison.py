"""The two samples that a review compares, the reference and the history, on one feature map."""

from typing import NamedTuple

import numpy as np

from daskmiml.discovery.evidence import shift_weights, two_sample_p_value
from daskmiml.discovery.features import fit_feature_map
from daskmiml.discovery.rows import NO_TOPIC, Rows
from daskmiml.discovery.settings import FeatureSettings
from daskmiml.discovery.smoother import Smoother

SMOOTHING_STRENGTH = 1.5  # of the ridge penalty; a stronger one finds fewer chance excesses, but blurs small topics
TWO_SAMPLE_SHARE = 0.5  # of a review's significance; the rest is for candidates that must stand out alone


class ReviewInput(NamedTuple):
    reference: Rows
    reference_estimates: np.ndarray  # held out, and of the kind that the history has for its labels
    history: Rows
    is_recent: np.ndarray  # the other rows are in the history only as members of a topic
    known_label_of_topic: list[int | None]  # for each topic so far, the known label that has its name
    max_new_topics: int
    min_support: int
    significance: float
    features: FeatureSettings
    seed: int

    @property
    def n_topics(self) -> int:
        return len(self.known_label_of_topic)

    def with_only(self, labels: np.ndarray) -> "ReviewInput":
        """With only these known labels, which must include those that share a name with a topic."""
        places = {label: place for place, label in enumerate(labels.tolist())}
        return self._replace(
            reference=self.reference._replace(labels=self.reference.labels[:, labels]),
            reference_estimates=self.reference_estimates[:, labels],
            history=self.history._replace(labels=self.history.labels[:, labels]),
            known_label_of_topic=[None if label is None else places[label] for label in self.known_label_of_topic],
        )


class Comparison:
    """The reference and then the history as one table. Arrays here, and those passed in, cover all its rows."""

    def __init__(self, inputs: ReviewInput) -> None:
        self.inputs = inputs
        reference = inputs.reference
        rows = reference.then(inputs.history)
        self.n_rows = rows.size
        self.map, self.points = fit_feature_map(rows.bags, inputs.features, inputs.seed)
        self.features = self.map.features(self.points)
        self.smoother = Smoother(self.features, SMOOTHING_STRENGTH)
        self.estimates = np.vstack([inputs.reference_estimates, inputs.history.labels])
        self.is_stream = np.arange(rows.size) >= reference.size
        self.is_recent = np.concatenate([np.zeros(reference.size, bool), inputs.is_recent])
        self.old_topics = np.where(self.is_stream, rows.topics, NO_TOPIC)
        # For the reference's rows alone. Estimates stand in for the labels that are unknown.
        stand_ins = inputs.reference_estimates.clip(0, 1)
        self.reference_labels = np.where(np.isnan(reference.labels), stand_ins, reference.labels)

    def is_familiar(self, topics: np.ndarray) -> np.ndarray:
        """Whether each row is recent and in none of the topics."""
        return self.is_recent & (topics == NO_TOPIC)

    def expected_counts(self, topics: np.ndarray) -> np.ndarray:
        """For each reference row, the familiar stream rows that it stands for; 0 for stream rows."""
        is_familiar = self.is_familiar(topics)
        expected = np.zeros(self.n_rows)
        if is_familiar.any():
            weights = shift_weights(self.reference_labels, self.inputs.reference_estimates, self.estimates[is_familiar])
            expected[~self.is_stream] = weights * is_familiar.sum() / len(weights)
        return expected

    def samples_differ(self, topics: np.ndarray) -> bool:
        """Whether the recent rows outside the topics differ from the reference by more than drift."""
        contrast = self.is_familiar(topics) - self.expected_counts(topics)
        p_value = two_sample_p_value(self.smoother, contrast, self.estimates)
        return p_value < TWO_SAMPLE_SHARE * self.inputs.significance

    def top_rows(self, scores: np.ndarray, expected: np.ndarray, purity: float, among: np.ndarray) -> np.ndarray:
        """The best-scoring rows, down to where fewer than `purity` of the stream's are unexplained by the reference."""
        order = np.flatnonzero(among)[np.argsort(-scores[among], kind="stable")]
        gains = (1 - purity) * self.is_stream - expected
        total_gains = np.cumsum(np.r_[0, gains[order]])
        return order[: total_gains.argmax()]
