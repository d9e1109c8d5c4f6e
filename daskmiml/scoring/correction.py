"""Correct probabilities by a logistic regression that starts from their own log odds, on cells that have weights."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit

MOST_STEPS = 50  # a bound on the time, in case TOLERANCE is never met
LONGEST_STEP = 1.0  # of any coefficient. From probabilities that are sure and wrong, a full Newton step overshoots.
TOLERANCE = 1e-5
LEAST_PROBABILITY = 1e-4  # held-out bags are too few to tell apart anything surer


class Correction(NamedTuple):
    coefficients: np.ndarray
    covariance: np.ndarray  # theirs, if the cells are independent
    probabilities: np.ndarray  # of the cells, corrected


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(np.clip(probabilities.astype(float), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))


def fit_correction(
    logits: np.ndarray, features: sp.csr_array, is_true: np.ndarray, weights: np.ndarray, prior_spreads: np.ndarray
) -> Correction:
    """`features @ coefficients` is added to the `logits`. Each coefficient has a Gaussian prior around 0."""
    prior = np.diag(1 / prior_spreads**2)

    def information(cell_weights: np.ndarray) -> np.ndarray:
        return (features.T @ features.multiply(cell_weights[:, None])).toarray() + prior

    coefficients = np.zeros(len(prior))
    for _ in range(MOST_STEPS):
        probabilities = expit(logits + features @ coefficients)
        variances = probabilities * (1 - probabilities)
        gradient = features.T @ (weights * (probabilities - is_true)) + prior @ coefficients
        inverse = np.linalg.inv(information(weights * variances))
        step = inverse @ gradient
        longest = np.abs(step).max()
        if longest < TOLERANCE:
            break
        coefficients -= step * min(LONGEST_STEP / longest, 1)
    # A weight says how many cells one stands for, but it is still one observation.
    covariance = inverse @ information(weights**2 * variances) @ inverse
    return Correction(coefficients=coefficients, covariance=covariance, probabilities=probabilities)
