"""Compare candidate settings by their scores on held-out bags."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from daskmiml.kernels.ranks import AVERAGE_PRECISION
from daskmiml.scoring.tallies import bag_measures

STANDARD_ERRORS = 0.5  # that a gain must pass: more would follow luck less often, and miss more real gains

T = TypeVar("T")


def choose_best(truth: np.ndarray, held_out: Mapping[T, np.ndarray], default: T) -> T:
    """The candidate, such as a scaling, whose held-out scores are best. The default stands unless clearly beaten."""
    default_quality = bag_quality(truth, held_out[default])
    gains = {each: clear_gain(bag_quality(truth, scores), default_quality) for each, scores in held_out.items()}
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > 0 else default


def bag_quality(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How well each bag that can be judged is scored: its average precision.

    A single label is always ranked first, so there it is the share of opposite bags that this one is on the
    right side of.
    """
    if truth.shape[1] > 1:
        precision = bag_measures(truth, scores)[:, AVERAGE_PRECISION]
        return precision[~np.isnan(precision)]
    positives = scores[truth == 1]
    negatives = scores[truth == 0]
    return np.concatenate([_share_below(positives, negatives), _share_below(-negatives, -positives)])


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of `others` that are less."""
    return np.searchsorted(np.sort(others), values) / max(len(others), 1)


def clear_gain(challenger: np.ndarray, holder: np.ndarray) -> float:
    """The mean gain in `bag_quality`, less what luck could explain. Positive is worth a change."""
    gains = challenger - holder
    if len(gains) < 2:
        return 0.0
    margin = STANDARD_ERRORS * gains.std() / np.sqrt(len(gains) - 1)
    return float(gains.mean() - margin)
