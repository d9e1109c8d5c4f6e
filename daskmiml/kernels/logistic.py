"""Logistic regression: with a kernel for many labels at once, and with a few features under a Gaussian prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

MOST_STEPS = 100  # a bound on the time, in case TOLERANCE is never met
TOLERANCE = 1e-4  # of the first gradient's squared norm; a closer fit changes no ranking
LINE_STEPS = 2  # of Newton's method along each direction
LONGEST_MOVE = 4.0  # of any logit in one of those. Further out the curvature says little.
NEWTON_STEPS = 12
LONGEST_NEWTON_STEP = 1.5  # of a weight, for features of about unit spread
TINY = 1e-30


class KernelFit(NamedTuple):
    coefficients: np.ndarray  # (n_rows, n_labels)
    logits: np.ndarray  # of all rows; those of cells that didn't count are held out


def fit_kernel_logistic(
    times_kernel: Callable[[np.ndarray], np.ndarray],
    positive: np.ndarray,
    counted: np.ndarray,
    offsets: np.ndarray,
    strength: float,
) -> KernelFit:
    """For each label, the a that minimises the log loss of `offsets` + K a, plus `strength` times aᵀK a / 2.

    It takes conjugate gradients in the kernel's own space, so a step needs one product with K, for all labels.
    """
    counted = counted.astype(np.float32)
    logits = offsets.astype(np.float32)
    coefficients = np.zeros_like(logits)
    direction = np.zeros_like(logits)
    move = np.zeros_like(logits)  # of the logits, along that direction
    last_gradient = np.zeros_like(logits)
    last_norms = np.full(logits.shape[1], np.inf, np.float32)
    first_norms = None
    for _ in range(MOST_STEPS):
        gradient = (expit(logits) - positive) * counted + strength * coefficients
        kernel_gradient = times_kernel(gradient)
        norms = _dots(gradient, kernel_gradient)
        first_norms = norms if first_norms is None else first_norms
        is_unfinished = norms > TOLERANCE * first_norms + TINY
        if not is_unfinished.any():
            break
        momentum = np.maximum(norms - _dots(last_gradient, kernel_gradient), 0) / last_norms  # Polak and Ribière's
        direction = (momentum * direction - gradient) * is_unfinished
        move = (momentum * move - kernel_gradient) * is_unfinished
        last_gradient = gradient
        last_norms = np.where(is_unfinished, norms, np.inf)

        longest = LONGEST_MOVE / (np.abs(move).max(axis=0) + TINY)
        for _ in range(LINE_STEPS):
            probabilities = expit(logits)
            slope = _dots((probabilities - positive) * counted + strength * coefficients, move)
            curvature = _dots(probabilities * (1 - probabilities) * counted * move + strength * direction, move)
            sizes = np.clip(-slope / np.maximum(curvature, TINY), -longest, longest)
            coefficients += sizes * direction
            logits += sizes * move
    return KernelFit(coefficients, logits)


def fit_small_logistic(x: np.ndarray, positive: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """The likeliest weights for the few columns of `x`, under independent Gaussian priors."""
    weights = means.astype(float)
    for _ in range(NEWTON_STEPS):
        probabilities = expit(x @ weights.astype(x.dtype))
        gradient = x.T @ (probabilities - positive) + precisions * (weights - means)
        hessian = (x.T * (probabilities * (1 - probabilities))) @ x + np.diag(precisions)
        step = np.linalg.solve(hessian, gradient)
        weights -= step / max(np.abs(step).max() / LONGEST_NEWTON_STEP, 1)
    return weights.astype(np.float32)


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Column by column."""
    return np.einsum("ij,ij->j", first, second)
