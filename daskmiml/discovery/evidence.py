"""Tests of whether stream rows outnumber reference rows somewhere, by more than chance and drift explain."""

import numpy as np
from scipy.special import bdtrc, chdtrc

from daskmiml.discovery.features import Smoother

SHIFT_SPREAD = 1.0  # how far a known label's weight is expected to move
MATCHED_AXES = 10
SURE, NOTABLE = 4.5, 1.3  # the standard errors and the factor by which a share must move to be reported


def shift_weights(labels: np.ndarray, estimates: np.ndarray, stream_estimates: np.ndarray) -> np.ndarray:
    """Weights, of mean 1, under which the reference has the stream's mix of known labels.

    They are linear in a row's true labels and match the means of the estimated ones, so the estimator's errors
    cancel (black-box shift estimation).
    """
    centred, spread = labels - labels.mean(axis=0), estimates - estimates.mean(axis=0)
    response = spread.T @ centred / len(labels)
    noise = spread.T @ spread / len(labels) * (1 / len(labels) + 1 / len(stream_estimates))
    system = SHIFT_SPREAD**2 * response @ response.T + noise + 1e-9 * np.eye(len(noise))
    moved = stream_estimates.mean(axis=0) - estimates.mean(axis=0)
    shift = SHIFT_SPREAD**2 * response.T @ np.linalg.solve(system, moved)
    weights = np.maximum(1 + centred @ shift, 0.1)
    return weights / weights.mean()


def label_shifts(labels: np.ndarray, estimates: np.ndarray, stream_estimates: np.ndarray) -> np.ndarray:
    """Each label's share of the stream over its share of the reference; 1 where the change is small or unsure."""
    if len(stream_estimates) < 2:
        return np.ones(labels.shape[1])
    before = np.maximum(labels.mean(axis=0), 1e-9)
    ratios = shift_weights(labels, estimates, stream_estimates) @ labels / len(labels) / before
    error = np.sqrt(estimates.var(axis=0) / len(estimates) + stream_estimates.var(axis=0) / len(stream_estimates))
    sure = np.abs(stream_estimates.mean(axis=0) - estimates.mean(axis=0)) > SURE * error
    return np.where(sure & labels.any(axis=0) & ((ratios > NOTABLE) | (ratios < 1 / NOTABLE)), ratios, 1.0)


def difference_chance(smoother: Smoother, contrast: np.ndarray, estimates: np.ndarray) -> float:
    """The p-value of a kernel two-sample test. `contrast` sums to 0: it is positive on one sample's rows.

    The statistic is how well the other rows predict each row's side. Without a difference it is a sum of
    chi-squares, which one chi-square with the same three moments stands for. What the `estimates` of the known
    labels explain is left out: the samples were matched there, so it could add only noise.
    """
    centred = estimates - estimates.mean(axis=0)
    explained = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -MATCHED_AXES:]
    explained /= np.maximum(np.linalg.norm(explained, axis=0), 1e-3)
    basis = (smoother.basis - explained @ (explained.T @ smoother.basis)) * contrast.astype(np.float32)[:, None]
    products, own = (basis.T @ basis).astype(float), np.einsum("ij,ij->i", basis, basis, dtype=float)
    second = np.sum(products**2)
    variance = 2 * (second - own @ own)
    if variance <= 1e-6 * second:
        return 1.0
    score = (np.sum(basis.sum(axis=0, dtype=float) ** 2) - own.sum()) / np.sqrt(variance)
    freedom = second**3 / np.sum(products @ products * products) ** 2
    return float(chdtrc(freedom, max(freedom + score * np.sqrt(2 * freedom), 0)))


def crowding_chance(cells: np.ndarray, usual: np.ndarray) -> float:
    """The least chance that any cell holds so many rows, beside its `usual` count. It is cheap, and only a hint."""
    counts = np.bincount(cells, minlength=len(usual))
    usual = np.r_[usual, np.zeros(len(counts) - len(usual), int)]
    share = len(cells) / (len(cells) + usual.sum())
    crowded = counts > share * (counts + usual) + 4
    return float(bdtrc(counts[crowded] - 1, (counts + usual)[crowded], share).min(initial=1))


def excess_chance(n_stream: int, reference_weights: np.ndarray, odds: float) -> float:
    """The chance of this many stream rows beside so few reference rows, where `odds` come for each unit of weight."""
    odds *= (reference_weights.sum() + 1) / (len(reference_weights) + 1)
    return float(bdtrc(n_stream - 1, n_stream + len(reference_weights), odds / (1 + odds))) if n_stream else 1.0
