"""Propose topics where stream rows are in excess, and bring the members of the old ones up to date."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskmiml.discovery.clusters import cut_into_pieces, join_pieces, topic_space
from daskmiml.discovery.comparison import Comparison
from daskmiml.discovery.rows import NO_TOPIC

# A purity is the share of stream rows that the reference can't explain.
NOVEL_PURITY = 0.5  # rows are clustered for as long as they are likelier new than familiar
MEMBER_PURITY = 0.5  # and they join a topic on the same terms
LEAST_FAMILIAR_SHARE = 0.3  # bounds a noisy correction, which could otherwise make every row look novel
LEAST_EXPECTED = 1e-9  # only avoids a division by zero
REFINING_ROUNDS = 4  # more let the outlines settle further, but each smooths every topic again
LEAST_MEMBER_SCORE = 0.25  # of a typical member's; it keeps a topic from taking in rows that merely have no better one


class Proposal(NamedTuple):
    """Old topics keep their numbers, and candidates are numbered after them."""

    topics: np.ndarray  # each stream row's
    regions: np.ndarray  # the topic in whose region each row lies, be it from the stream or the reference
    n_topics: int


def propose_topics(comparison: Comparison, samples_differ: bool) -> Proposal | None:
    """None where there is no old topic, and too little excess for a new one."""
    n_old = comparison.inputs.n_topics
    expected = comparison.expected_counts(comparison.old_topics)
    excess = comparison.smoother.held_out(comparison.is_stream - expected)
    if samples_differ or n_old:
        expected *= _familiar_share(comparison, excess, expected)

    in_excess = comparison.top_rows(excess, expected, NOVEL_PURITY, among=np.ones(comparison.n_rows, bool))
    novel = in_excess[comparison.is_stream[in_excess]]
    if len(novel) < comparison.inputs.min_support and not n_old:
        return None
    clusters = _clusters(comparison, novel, expected)
    topics = _matched_with_old_topics(clusters, comparison.old_topics, n_old)
    return _refined(comparison, topics, max(topics.max() + 1, n_old), expected)


def _familiar_share(comparison: Comparison, excess: np.ndarray, expected: np.ndarray) -> float:
    """Where novel rows are many, the familiar ones are fewer than it seemed. Rows of low excess show by how much."""
    is_ordinary = excess < np.median(excess[~comparison.is_stream])
    n_observed = (comparison.is_familiar(comparison.old_topics) & is_ordinary).sum()
    n_expected = max(expected[is_ordinary].sum(), LEAST_EXPECTED)
    return np.clip(n_observed / n_expected, LEAST_FAMILIAR_SHARE, 1)


def _clusters(comparison: Comparison, novel: np.ndarray, expected: np.ndarray) -> list[np.ndarray]:
    min_support = comparison.inputs.min_support
    space = topic_space(comparison.points, comparison.reference_labels)
    pieces = cut_into_pieces(space[novel], min_support)
    piece_of_row = np.full(comparison.n_rows, NO_TOPIC)
    for number, rows in enumerate(pieces):
        piece_of_row[novel[rows]] = number

    # Refining the pieces sheds the familiar rows, which would otherwise bridge topics.
    piece_of_row = _refined(comparison, piece_of_row, len(pieces), expected).topics
    refined_pieces = [np.flatnonzero(piece_of_row == number) for number in range(len(pieces))]
    # A piece needs only half the support, since it may yet be joined to another.
    kept_pieces = [rows for rows in refined_pieces if len(rows) > min_support // 2]
    return join_pieces(space, kept_pieces, comparison.reference_labels)


def _matched_with_old_topics(clusters: list[np.ndarray], old_topics: np.ndarray, n_old: int) -> np.ndarray:
    """Each row's topic. An old topic takes the cluster that holds most of it; those left over become candidates."""
    topic_of_cluster = _best_matching(clusters, old_topics, n_old)
    # A topic that got no cluster keeps its rows, even inside another's: the user may know why they differ.
    is_matched = np.isin(old_topics, list(topic_of_cluster.values()))
    topics = np.where(is_matched, NO_TOPIC, old_topics)
    next_topic = n_old
    for cluster, rows in enumerate(clusters):
        free_rows = rows[topics[rows] == NO_TOPIC]
        if cluster in topic_of_cluster:
            topics[free_rows] = topic_of_cluster[cluster]
        elif len(free_rows) > len(rows) / 2:
            topics[free_rows] = next_topic
            next_topic += 1
    return topics


def _best_matching(clusters: list[np.ndarray], old_topics: np.ndarray, n_old: int) -> dict[int, int]:
    """Clusters and old topics, paired one to one so that they share the most rows."""
    overlaps = np.zeros((len(clusters), n_old), int)
    for cluster, rows in enumerate(clusters):
        topics = old_topics[rows]
        overlaps[cluster] = np.bincount(topics[topics != NO_TOPIC], minlength=n_old)
    paired_clusters, paired_topics = linear_sum_assignment(-overlaps)
    pairs = zip(paired_clusters, paired_topics, strict=True)
    return {cluster: topic for cluster, topic in pairs if overlaps[cluster, topic] > 0}


def _refined(comparison: Comparison, topics: np.ndarray, n_topics: int, expected: np.ndarray) -> Proposal:
    """In turns: smooth each topic's membership, and let the topics compete for the rows."""
    regions = topics
    if n_topics > 0:
        for _ in range(REFINING_ROUNDS):
            regions = _regions(comparison, topics, n_topics, expected)
            topics = np.where(comparison.is_stream, regions, NO_TOPIC)
    return Proposal(topics=topics, regions=regions, n_topics=n_topics)


def _regions(comparison: Comparison, topics: np.ndarray, n_topics: int, expected: np.ndarray) -> np.ndarray:
    membership = topics[:, None] == np.arange(n_topics)
    scores = comparison.smoother.held_out(membership)
    best_topics = scores.argmax(axis=1)
    regions = np.full(comparison.n_rows, NO_TOPIC)
    for topic in np.unique(topics[topics != NO_TOPIC]):
        own_scores = scores[:, topic]
        threshold = LEAST_MEMBER_SCORE * np.median(own_scores[topics == topic])
        is_near = (best_topics == topic) & (own_scores > threshold)
        regions[comparison.top_rows(own_scores, expected, MEMBER_PURITY, among=is_near)] = topic
    return regions
