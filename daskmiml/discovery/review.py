"""The default way to discover labels: look for where recent rows outnumber the reference.

1. Reweigh the reference to the stream's mix of known labels, so that drift leaves no excess (`comparison`).
2. Smooth "stream less reference" over the feature space, and take the rows where it is high (`candidates`).
3. Cut those into clusters, and match the clusters with the topics found before (`clusters`, `candidates`).
4. Refine every topic's members in turns, each competing with the others (`candidates`).
5. Keep a new topic only if its excess is significant and mostly not explained by the reference (`acceptance`).
6. Fit a classifier to every topic's members.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.discovery.acceptance import accepted_candidates
from daskmiml.discovery.candidates import Proposal, propose_topics
from daskmiml.discovery.comparison import Comparison, ReviewInput
from daskmiml.discovery.evidence import drift_factors
from daskmiml.discovery.features import Classifier
from daskmiml.discovery.known import as_signs, penalties
from daskmiml.discovery.rows import NO_TOPIC
from daskmiml.kernels.hinge import fit_weights

MOST_WEIGHED_LABELS = 256  # weighing known labels costs the cube of their number
TOPIC_STRENGTH = 0.4  # of a known label's penalty; weaker fits a topic's few members more closely, noise included
FRINGE_DEPTH = 0.85  # how far below zero the boundary may move; short of -1, where the hinge loss puts the negatives
FRINGE_PURITY = 0.25  # the unexplained share down to which it moves; lower gains recall and loses precision
FRINGE_ERRORS = 0.25  # standard errors of excess that a move needs; few, since the topic has passed its test


class ReviewResult(NamedTuple):
    topics: np.ndarray  # of each row of the history; new ones are numbered after the old
    classifier: Classifier | None  # with a column for each topic, if there is any
    drift_factors: np.ndarray  # each known label's share of the stream over its share of the reference; 1 unless sure


class Membership(NamedTuple):
    topics: np.ndarray
    is_doubtful: np.ndarray  # stream rows of rejected candidates: neither members nor safe as negatives


def review(inputs: ReviewInput) -> ReviewResult:
    """With very many known labels, only the commonest in either sample take part."""
    n_known = inputs.reference_estimates.shape[1]
    if n_known <= MOST_WEIGHED_LABELS:
        return _review(inputs)
    weighed = _weighed_labels(inputs)
    result = _review(inputs.with_only(weighed))
    factors = np.ones(n_known)
    factors[weighed] = result.drift_factors
    return result._replace(drift_factors=factors)


def _weighed_labels(inputs: ReviewInput) -> np.ndarray:
    shares = np.maximum(inputs.reference_estimates.mean(axis=0), inputs.history.labels.mean(axis=0))
    commonest = np.argsort(-shares)[:MOST_WEIGHED_LABELS]
    named_like_topics = [label for label in inputs.known_label_of_topic if label is not None]
    return np.union1d(commonest, np.array(named_like_topics, int))


def _review(inputs: ReviewInput) -> ReviewResult:
    comparison = Comparison(inputs)
    membership = _find_members(comparison)
    is_familiar = comparison.is_familiar(membership.topics) & ~membership.is_doubtful
    factors = drift_factors(comparison.reference_labels, inputs.reference_estimates, comparison.estimates[is_familiar])
    has_members = (membership.topics != NO_TOPIC).any()
    return ReviewResult(
        topics=membership.topics[comparison.is_stream],
        classifier=_fit_topics(comparison, membership) if has_members else None,
        drift_factors=factors,
    )


def _find_members(comparison: Comparison) -> Membership:
    samples_differ = comparison.samples_differ(comparison.old_topics)
    proposal = propose_topics(comparison, samples_differ)
    if proposal is None:
        return Membership(topics=comparison.old_topics, is_doubtful=np.zeros(comparison.n_rows, bool))
    accepted = accepted_candidates(comparison, proposal, samples_differ)
    return _final_membership(comparison, proposal, accepted)


def _final_membership(comparison: Comparison, proposal: Proposal, accepted: list[int]) -> Membership:
    """Number the accepted candidates after the old topics, and undo the others."""
    old_topics = comparison.old_topics
    n_old = comparison.inputs.n_topics
    is_candidate = proposal.topics >= n_old
    is_rejected = is_candidate & ~np.isin(proposal.topics, accepted)
    # Rows that were cut from an old topic in vain go back to it.
    topics = np.where(is_rejected, old_topics, proposal.topics)
    for topic, candidate in enumerate(accepted, n_old):
        topics[proposal.topics == candidate] = topic
    # A topic keeps its members where the review would leave it with too few.
    for topic in range(n_old):
        if np.count_nonzero(topics == topic) < comparison.inputs.min_support:
            topics[old_topics == topic] = topic
    return Membership(topics=topics, is_doubtful=is_rejected & (topics == NO_TOPIC))


def _fit_topics(comparison: Comparison, membership: Membership) -> Classifier:
    """A column for each topic, which is ranked against the known labels."""
    known_scores = as_signs(comparison.estimates)
    known_signs = np.sign(known_scores)
    known_signs[~comparison.is_stream] = as_signs(comparison.inputs.reference.labels)
    costs = penalties(known_signs.shape[1], TOPIC_STRENGTH)
    expected = comparison.expected_counts(membership.topics)
    n_topics = max(membership.topics.max() + 1, comparison.inputs.n_topics)
    columns = []
    for topic in range(n_topics):
        signs = _topic_signs(comparison, membership, topic, known_signs)
        weights = fit_weights(comparison.features, signs, known_signs, known_scores, costs)
        weights[-1] -= _boundary(comparison, comparison.features @ weights, expected)
        columns.append(weights)
    return comparison.map.classifier(np.column_stack(columns))


def _topic_signs(comparison: Comparison, membership: Membership, topic: int, known_signs: np.ndarray) -> np.ndarray:
    """+1 for members, -1 for other rows, and NaN where it is unknown."""
    inputs = comparison.inputs
    signs = np.where(membership.topics == topic, 1.0, -1.0)
    signs[membership.is_doubtful] = np.nan
    known_label = inputs.known_label_of_topic[topic] if topic < inputs.n_topics else None
    if known_label is not None:
        # True examples of the label that has the topic's name are no negatives.
        is_example = ~comparison.is_stream & (known_signs[:, known_label] == 1)
        signs[is_example] = np.nan
    return signs


def _boundary(comparison: Comparison, scores: np.ndarray, expected: np.ndarray) -> float:
    """The score at which a topic ends. Its members are the surest rows, so it goes on while the stream is in excess."""
    is_just_outside = (scores < 0) & (scores > -FRINGE_DEPTH)
    fringe = comparison.top_rows(scores, expected, FRINGE_PURITY, among=is_just_outside)
    n_stream = comparison.is_stream[fringe].sum()
    n_unexplained = n_stream - expected[fringe].sum()
    standard_error = np.sqrt((n_stream + 1) * (1 + expected.max()))
    if n_unexplained > FRINGE_ERRORS * standard_error:
        return scores[fringe].min(initial=0)
    return 0.0
