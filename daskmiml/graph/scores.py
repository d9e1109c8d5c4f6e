"""From the state of a walk to label scores."""

import numpy as np

from daskmiml.graph.walk import label_shares


def label_factors(frequencies: np.ndarray, weighting: float, balanced: bool) -> np.ndarray:
    """What each label's scores are multiplied by. The paper's D already gives all labels the same weight."""
    exponent = -weighting if balanced else 1 - weighting
    return np.where(frequencies > 0, frequencies, 1).astype(np.float32) ** np.float32(exponent)


def state_scores(state: np.ndarray, frequencies: np.ndarray, weighting: float, balanced: bool) -> np.ndarray:
    factors = label_factors(frequencies, weighting, balanced)
    if not balanced:
        return state[:, :-1] * factors
    shares = label_shares(state, frequencies)
    # A correction can overshoot zero. Such labels stay in order, and above those that no bag has.
    floor = 1e-3 * frequencies
    return np.where(shares < floor, floor / (1 + np.abs(floor - shares) / np.maximum(floor, 1e-20)), shares) * factors
