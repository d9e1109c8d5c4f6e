"""A cluster that has a known label lies somewhere beside that label's examples. Who else has moved the same way?

If all rows have, or all of that label's, it is drift. If some rows of other labels have, they are one topic with it,
which cuts across the labels. If nobody has, it is a theme.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.discovery.clusters import label_effects
from daskmiml.discovery.comparison import Comparison

LEAST_PROBABILITY = 0.7  # of a known label, for the cluster's rows on average; with less they lie beside none
# Moves are in units of the cluster's own.
COMMON_MOVE = 0.25  # of the median row of other labels; less than 1, as the cluster was picked for moving most
WHOLE_LABEL_MOVE = 0.4  # of three in four of the label's own rows
MEMBER_MOVE = 0.5
LEAST_OTHERS_SHARE = 0.3  # of the cluster's size; fewer rows of other labels may be ones that were tagged wrongly
PURITY = 0.7  # the share of those rows that the reference mustn't explain
FEWEST_ROWS = 10  # for a median


class Company(NamedTuple):
    is_drift: bool
    others: np.ndarray  # rows of other labels that belong with the cluster


def company_of(comparison: Comparison, members: np.ndarray) -> Company:
    nobody = np.zeros(0, int)
    probabilities = comparison.rows.labels[:, comparison.weighed_labels]
    probabilities[~comparison.is_stream] = comparison.reference_labels
    if probabilities[members].max(axis=1).mean() < LEAST_PROBABILITY:
        return Company(is_drift=False, others=nobody)
    moves = _moves(comparison, probabilities, members)
    has_the_label = probabilities[:, probabilities[members].mean(axis=0).argmax()] > 0.5

    positions = comparison.rows.positions
    since, until = np.quantile(positions[members], [0.25, 1])  # its first rows may be strays from long before
    is_of_its_time = comparison.is_recent & (positions >= since) & (positions <= until)
    of_other_labels = moves[is_of_its_time & ~has_the_label]
    of_its_label = moves[is_of_its_time & has_the_label]
    all_have_moved = len(of_other_labels) >= FEWEST_ROWS and np.median(of_other_labels) > COMMON_MOVE
    the_label_has_moved = len(of_its_label) >= FEWEST_ROWS and np.quantile(of_its_label, 0.25) > WHOLE_LABEL_MOVE
    if all_have_moved or (the_label_has_moved and len(of_other_labels) >= FEWEST_ROWS):
        return Company(is_drift=True, others=nobody)

    has_moved = ~has_the_label & (moves > MEMBER_MOVE)
    others = np.setdiff1d(np.flatnonzero(has_moved & comparison.is_recent), members)
    n_expected = comparison.expected_counts(comparison.is_recent)[has_moved].sum()
    cuts_across = len(others) >= LEAST_OTHERS_SHARE * len(members) and n_expected <= (1 - PURITY) * len(others)
    return Company(is_drift=False, others=others if cuts_across else nobody)


def _moves(comparison: Comparison, probabilities: np.ndarray, members: np.ndarray) -> np.ndarray:
    """How far each row is from where its known labels would put it, in the direction that the members are."""
    is_reference = ~comparison.is_stream
    labels = probabilities - probabilities[is_reference].mean(axis=0)
    points = comparison.points - comparison.points[is_reference].mean(axis=0)
    residuals = points - labels @ label_effects(points[is_reference], labels[is_reference])
    direction = residuals[members].mean(axis=0)
    return residuals @ direction / max(direction @ direction, np.finfo(np.float32).tiny)
