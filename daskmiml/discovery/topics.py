"""From a topic's seed rows to its members, and from those to its classifier."""

from typing import NamedTuple

import numpy as np

from daskmiml.discovery.comparison import Comparison
from daskmiml.discovery.features import Classifier
from daskmiml.discovery.rows import NO_TOPIC

ROUNDS = 2  # more let the outlines settle further, and wander further
DISCOUNT = 1.5  # a row that a known label fully accounts for needs this much more of a label's score, times over
MOST_ACCOUNTED_FOR = 0.7  # on average, of the members of a topic that has that discount
LEAST_TYPICAL_SCORE = 0.01  # only avoids a division by zero
# Scores are in units of a typical member's. A purity is the share of stream rows that the reference can't explain.
LEAST_MEMBER_SCORE = 0.35  # keeps a topic from taking in rows that merely have no better one
MEMBER_PURITY = 0.45
BOUNDARY_SCORES = (0.33, 0.47)  # members are the surest rows, so a label goes on beyond them, to between these
BOUNDARY_PURITY = 0.25  # about half of a usual F1, which is where F1 is best
TYPICAL_LOG_ODDS = 4.0  # above the threshold, for a typical member


class TopicFit(NamedTuple):
    classifier: Classifier
    discounts: np.ndarray  # as in `Scorer`


def regions_of(
    comparison: Comparison, seeds: np.ndarray, n_topics: int, expected: np.ndarray, is_used: np.ndarray
) -> np.ndarray:
    """The topic in whose region each row lies, be it from the stream or the reference. Only some rows draw them."""
    regions = seeds
    for _ in range(ROUNDS if n_topics else 0):
        members = np.where(comparison.is_stream & is_used, regions, NO_TOPIC)[:, None] == np.arange(n_topics)
        members |= (np.where(comparison.is_founder, seeds, NO_TOPIC))[:, None] == np.arange(n_topics)
        scores = _held_out_scores(comparison, members)
        scores /= _typical(scores, members)
        best_topics = scores.argmax(axis=1)
        regions = np.full(comparison.n_rows, NO_TOPIC)
        for topic in np.flatnonzero(members.any(axis=0)):
            own_scores = scores[:, topic]
            is_near = (best_topics == topic) & (own_scores > LEAST_MEMBER_SCORE)
            lowest = comparison.lowest_score(own_scores, expected, MEMBER_PURITY, is_near & is_used)
            regions[is_near & (own_scores >= lowest)] = topic
    return regions


def fit_topics(comparison: Comparison) -> TopicFit:
    """A column for each topic, which is positive for its rows."""
    n_topics = len(comparison.is_theme)
    members = comparison.topics[:, None] == np.arange(n_topics)
    for topic, standing in enumerate(comparison.inputs.topics):
        if standing.known_label is not None and _has_the_same_rows(comparison, topic, standing.known_label):
            members[:, topic] |= ~comparison.is_stream & (comparison.rows.labels[:, standing.known_label] == 1)
    scores = _held_out_scores(comparison, members)
    typical = _typical(scores, members)
    scores /= typical
    expected = comparison.expected_counts(comparison.is_free)
    least, most = BOUNDARY_SCORES
    lowest = [comparison.lowest_score(column, expected, BOUNDARY_PURITY, column > least) for column in scores.T]
    boundaries = np.minimum(lowest, most).astype(np.float32)

    slopes = TYPICAL_LOG_ODDS / (1 - boundaries)
    weights = comparison.smoother.weights(members) * (slopes / typical)
    weights[-1] -= slopes * boundaries
    discounts = slopes * boundaries * _discounts(comparison, members)
    return TopicFit(classifier=comparison.map.classifier(weights), discounts=discounts)


def _has_the_same_rows(comparison: Comparison, topic: int, known_label: int) -> bool:
    """As when the topic has since been taught by true labels. Its examples are then no negatives."""
    return bool(comparison.rows.estimates[comparison.topics == topic, known_label].mean() > 0.5)


def _discounts(comparison: Comparison, members: np.ndarray) -> np.ndarray:
    """None for a topic whose own rows have known labels, such as a theme."""
    accounted_for = comparison.accounted_for @ members / np.maximum(members.sum(axis=0), 1)
    return np.where(accounted_for < MOST_ACCOUNTED_FOR, DISCOUNT, 0).astype(np.float32)


def _held_out_scores(comparison: Comparison, members: np.ndarray) -> np.ndarray:
    divisors = 1 + _discounts(comparison, members) * comparison.accounted_for[:, None] ** 2
    return comparison.smoother.held_out(members) / divisors


def _typical(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    columns = zip(scores.T, members.T, strict=True)
    medians = [np.median(column[is_member]) if is_member.any() else np.inf for column, is_member in columns]
    return np.maximum(medians, LEAST_TYPICAL_SCORE).astype(np.float32)
