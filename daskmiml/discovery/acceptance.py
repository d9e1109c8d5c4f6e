"""Decide which candidates become topics: those whose excess is significant, and mostly unexplained by the reference."""

import numpy as np

from daskmiml.discovery.candidates import Proposal
from daskmiml.discovery.comparison import TWO_SAMPLE_SHARE, Comparison
from daskmiml.discovery.evidence import excess_p_value
from daskmiml.discovery.rows import NO_TOPIC

TOPIC_PURITY = 0.6  # the share that the reference mustn't explain; lower finds fainter topics, and more mere drift
SUPPORTED_P_VALUE = 2e-3  # enough for a candidate when there is other evidence of something new
LATER_P_VALUE = SUPPORTED_P_VALUE / 50  # stricter, as that evidence may be only what other topics left behind
BALL_SHARES = (0.3, 0.6, 0.9)  # of a candidate's rows; several, since its dense core may be small or large
ONSETS = (1, 2, 4, 8, 16)  # a topic may fill only the last half, quarter... of the window


def accepted_candidates(comparison: Comparison, proposal: Proposal, has_other_evidence: bool) -> list[int]:
    """Their numbers in the proposal, the largest first.

    `has_other_evidence` says that the stream as a whole differs from the reference by more than drift.
    """
    inputs = comparison.inputs
    candidates = range(inputs.n_topics, proposal.n_topics)
    sizes = {candidate: np.count_nonzero(proposal.topics == candidate) for candidate in candidates}
    accepted: list[int] = []
    settled_topics = comparison.old_topics
    for candidate in sorted(candidates, key=sizes.__getitem__, reverse=True):
        if len(accepted) >= inputs.max_new_topics:
            break
        is_first = inputs.n_topics == 0 and not accepted
        if _is_significant(comparison, proposal.regions == candidate, has_other_evidence, is_first):
            accepted.append(candidate)
            # What one topic explains is no evidence for the next.
            settled_topics = np.where(proposal.topics == candidate, candidate, settled_topics)
            has_other_evidence = has_other_evidence and comparison.samples_differ(settled_topics)
    return accepted


def _is_significant(comparison: Comparison, region: np.ndarray, has_other_evidence: bool, is_first: bool) -> bool:
    """Judge a candidate against a reference that has been given every chance to explain it as drift."""
    old_topics = comparison.old_topics
    support = int(np.count_nonzero(region & comparison.is_recent))
    if support < comparison.inputs.min_support:
        return False
    # Most of its rows may come from an old topic, which has proved itself already.
    splits_a_topic = np.count_nonzero(old_topics[region] != NO_TOPIC) > support / 2
    # Otherwise its rows count as familiar, so that the reference is reweighed toward explaining them.
    assumed_topics = old_topics if splits_a_topic else np.where(region, NO_TOPIC, old_topics)
    expected = comparison.expected_counts(assumed_topics)
    if not expected.any():  # every recent row is in a topic, so there are no familiar ones to test it against
        return True
    n_explained = _explained_rows(region, expected, n_familiar_inside=0 if splits_a_topic else support)
    if n_explained > (1 - TOPIC_PURITY) * support:
        return False

    p_value = _region_p_value(comparison, region, expected)
    if splits_a_topic or (has_other_evidence and is_first):
        return p_value < SUPPORTED_P_VALUE
    if has_other_evidence and p_value < LATER_P_VALUE:
        return True
    # Alone, it must stand out from all the regions that could have been picked, and so must a plain ball in it:
    # its own outline may have wound its way round the reference rows.
    significance = comparison.inputs.significance
    corrected_level = (1 - TWO_SAMPLE_SHARE) * significance / comparison.n_rows
    return p_value < corrected_level and _ball_p_value(comparison, region, expected) < significance


def _explained_rows(region: np.ndarray, expected: np.ndarray, n_familiar_inside: int) -> float:
    """The rest of the stream shows how many familiar rows a reference row really stands for."""
    observed_outside = max(expected.sum() - n_familiar_inside, 1)
    expected_outside = max(expected[~region].sum(), 1)
    return expected[region].sum() * min(observed_outside / expected_outside, 1)


def _ball_p_value(comparison: Comparison, region: np.ndarray, expected: np.ndarray) -> float:
    """The least p-value of a few balls round the centre of the region's recent rows."""
    is_member = region & comparison.is_recent
    centre = comparison.points[is_member].mean(axis=0)
    squared_distances = np.sum((comparison.points - centre) ** 2, axis=1)
    squared_radii = np.quantile(squared_distances[is_member], BALL_SHARES)
    is_free = comparison.old_topics == NO_TOPIC
    balls = [is_free & (squared_distances <= squared_radius) for squared_radius in squared_radii]
    return min(_region_p_value(comparison, ball, expected) for ball in balls)


def _region_p_value(comparison: Comparison, region: np.ndarray, expected: np.ndarray) -> float:
    """Of so many recent rows in the region, over the whole window or since some onset in it."""
    odds = expected.sum() / comparison.inputs.reference.size
    reference_weights = expected[region & ~comparison.is_stream] / odds
    arrivals = region[comparison.is_recent]
    p_values = []
    for divisor in ONSETS:
        n_latest = len(arrivals) // divisor
        if n_latest > 0:
            n_inside = int(arrivals[-n_latest:].sum())
            p_values.append(excess_p_value(n_inside, reference_weights, odds / divisor))
    # Bonferroni: half of the level goes to the whole window, and half is shared by all the onsets.
    whole_window = p_values[0]
    best_onset = len(p_values) * min(p_values)
    return 2 * min(whole_window, best_onset)
