"""95% intervals that stay wide for few examples, and count the bags of one group as less than independent.

An interval from a sample's own variance has no width where the sample is perfect. A *score interval* asks instead
which true values could have given this estimate, by the variance that each of those would have (Wilson, 1927).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri, stdtrit

UPPER_QUANTILE = 0.975
Z = float(ndtri(UPPER_QUANTILE))
NUDGE = 1e-9  # an estimate of 0 or 1 solves the score equation itself, so the search starts just beside it


class Estimate(NamedTuple):
    """A figure with its 95% interval. All three are NaN where there was nothing to measure."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "-"
        # Rounded outwards, so that no interval looks narrower than it is.
        low = np.floor(1000 * self.low) / 1000
        high = np.ceil(1000 * self.high) / 1000
        return f"{self.value:.3f} ({low:.3f} to {high:.3f})"

    def widened(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value, min(self.low, other.low), max(self.high, other.high))


UNMEASURED = Estimate(np.nan, np.nan, np.nan)


def mean_share(shares: np.ndarray, groups: np.ndarray | None) -> Estimate:
    """The mean of each bag's value from 0 to 1. `groups` has a small number for each, or is None if all differ."""
    if len(shares) == 0:
        return UNMEASURED
    return wilson_interval(float(shares.mean()), effective_count(shares, groups))


def ratio_of_sums(parts: np.ndarray, wholes: np.ndarray, groups: np.ndarray | None) -> Estimate:
    """From each bag's part of its whole. `groups` is as in `mean_share`."""
    if not wholes.any():
        return UNMEASURED
    ratio = float(parts.sum() / wholes.sum())
    by_influence = influence_interval(ratio, (parts - ratio * wholes) / wholes.sum(), groups)
    if by_influence.low < by_influence.high:
        return by_influence
    # Bags that all agree show no variance, so their number must speak.
    return wilson_interval(ratio, _evenly_counted(wholes if groups is None else np.bincount(groups, wholes)))


def effective_count(values: np.ndarray, groups: np.ndarray | None) -> float:
    """How many independent bags would tell as much about the mean of these values."""
    if groups is None:
        return len(values)
    worst_inflation = len(values) / _evenly_counted(np.bincount(groups))  # were each group's bags all alike
    gaps = values - values.mean()
    squares = np.bincount(groups, gaps**2)
    if not squares.any():
        return len(values) / worst_inflation
    inflation = np.clip((np.bincount(groups, gaps) ** 2).sum() / squares.sum(), 1, worst_inflation)
    # That is measured by the groups that vary. The fewer they are, the more the worst case counts.
    n_varying = _evenly_counted(squares)
    return float(len(values) * n_varying / ((n_varying - 1) * inflation + worst_inflation))


def wilson_interval(share: float, count: float) -> Estimate:
    return score_interval(share, lambda true: true * (1 - true) / count)


def score_interval(value: float, variance_at: Callable[[float], float]) -> Estimate:
    """For a figure from 0 to 1, whose variance vanishes at both ends."""

    def excess(true: float) -> float:
        return (value - true) ** 2 - Z**2 * variance_at(true)

    def bound(end: float) -> float:
        start = min(max(value, NUDGE), 1 - NUDGE)
        return end if excess(start) * excess(end) >= 0 or abs(value - end) <= NUDGE else brentq(excess, start, end)

    return Estimate(value, low=bound(0.0), high=bound(1.0))


def influence_interval(value: float, influences: np.ndarray, groups: np.ndarray | None) -> Estimate:
    """From how far each bag moves a figure, summed by group. It is made on the logit scale, so it stays in range."""
    sums = influences if groups is None else np.bincount(groups, influences)
    n_groups = len(influences) if groups is None else _evenly_counted(np.bincount(groups))
    if not NUDGE < value < 1 - NUDGE:
        return Estimate(value, value, value)
    degrees = max(n_groups - 1, 1)
    error = np.sqrt(sums @ sums * (degrees + 1) / degrees)
    margin = stdtrit(degrees, UPPER_QUANTILE) * error / (value * (1 - value))
    return Estimate(value, low=float(expit(logit(value) - margin)), high=float(expit(logit(value) + margin)))


def _evenly_counted(weights: np.ndarray) -> float:
    """The number of equal weights that these are worth (Kish, 1965)."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))
