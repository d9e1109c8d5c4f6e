"""Compare candidate settings by their scores on held-out bags."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from daskmiml.scoring.tallies import bag_measures

DOUBT = 0.5  # a gain must pass this many standard errors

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
        precision = bag_measures(truth, scores)[:, -1]
        return precision[~np.isnan(precision)]
    yes, no = scores[truth == 1], scores[truth == 0]
    return np.r_[
        np.searchsorted(np.sort(no), yes) / max(len(no), 1), np.searchsorted(np.sort(-yes), -no) / max(len(yes), 1)
    ]


def clear_gain(challenger: np.ndarray, holder: np.ndarray) -> float:
    """The mean gain in `bag_quality`, less what luck could explain. Positive is worth a change."""
    gains = challenger - holder
    return float(gains.mean() - DOUBT * gains.std() / np.sqrt(len(gains) - 1)) if len(gains) > 1 else 0.0
