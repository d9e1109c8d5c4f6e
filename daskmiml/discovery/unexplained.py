"""Candidates among the rows that the known labels don't account for.

The strangest rows of both samples are clustered together, blind to which sample each is from. So that is left for
the test: without a new topic, a cluster has about as many reference rows as its stream rows lead one to expect.
"""

import numpy as np

from daskmiml.discovery.clusters import tight_clusters
from daskmiml.discovery.comparison import Comparison
from daskmiml.discovery.evidence import gap_p_value
from daskmiml.discovery.rows import NO_TOPIC

LEAST_NOVELTY = 0.6  # lower takes in more of a topic that resembles a known label, and more rows of that label
MOST_ROWS = 2000  # the strangest; clustering costs the square of their number
PURITY = 0.65  # the share of a candidate's rows that the reference mustn't explain


def unexplained_candidates(comparison: Comparison, level: float) -> list[np.ndarray]:
    """The stream rows of each cluster that is significant at this level, the largest first."""
    min_support = comparison.inputs.settings.min_support
    novelty = comparison.rows.novelty
    strange = np.flatnonzero((comparison.topics == NO_TOPIC) & (novelty > LEAST_NOVELTY))
    strangest = strange[np.argsort(-novelty[strange], kind="stable")[:MOST_ROWS]]
    clusters = [rows for rows in tight_clusters(comparison.directions, strangest) if len(rows) >= min_support]
    expected = comparison.expected_counts(comparison.is_free)
    weights = _rows_stood_for(comparison)
    # Reference rows as strange as the earlier rows that were kept stand for those too.
    expected_in_all = expected * weights

    candidates = []
    for rows in clusters:
        members = rows[comparison.is_stream[rows]]
        if len(members) < min_support or expected_in_all[rows].sum() > (1 - PURITY) * len(members):
            continue
        region = np.isin(np.arange(comparison.n_rows), rows)
        p_value = comparison.excess_p_value(region, expected)
        if np.count_nonzero(comparison.is_recent[members]) < len(members) / 2:
            p_value = 2 * min(p_value, _rare_p_value(comparison, members, weights))
        if p_value * len(clusters) < level:
            candidates.append(members)
    return candidates


def _rows_stood_for(comparison: Comparison) -> np.ndarray:
    """For each row, the windows over which rows as strange as it have been kept."""
    novelty = comparison.rows.novelty
    is_earlier = comparison.is_stream & ~comparison.is_recent & (comparison.topics == NO_TOPIC)
    return 1 + comparison.inputs.windows_kept * (novelty >= novelty[is_earlier].min(initial=np.inf))


def _rare_p_value(comparison: Comparison, members: np.ndarray, windows: np.ndarray) -> float:
    """A rare topic's absence from the reference is no surprise, so it must stand clear of the familiar rows."""
    picking = comparison.rng.permutation(members)[: len(members) // 2]
    is_tested = comparison.is_stream & (comparison.topics == NO_TOPIC)
    is_tested[picking] = False
    points = comparison.points
    weights = windows.max() / windows[is_tested]
    return gap_p_value(points[picking], points[~comparison.is_stream], points[is_tested], weights)
