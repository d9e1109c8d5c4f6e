"""From any ranker's scores to probabilities and predicted labels, learned on held-out bags.

One logistic model serves all labels. Each label may bend it with an intercept and a slope of its own, which
are shrunk toward zero, so a rare label borrows from the rest. A threshold maximises the F1 that the
probabilities expect, which is far steadier on a rare label than the F1 of its few positives.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.scaling import usual_maximum

SHARED_PRIOR = np.array([0.0, 1.0, 0.0, 0.0, 0.0])  # without evidence, a score is its own probability
SHARED_PRECISION = np.array([0.1, 2.0, 0.2, 0.2, 2.0])
OWN_PRECISION = np.array([4.0, 20.0])
LOWEST_THRESHOLD = 0.04


@component("calibration")
class Calibration(NamedTuple):
    frequencies: np.ndarray  # (n_labels,)
    factors: np.ndarray  # (n_labels,): scores times these roughly estimate the chance of each label
    cushion: float  # if positive, they do so only once divided by this plus the row's sum
    shared: np.ndarray  # (5,)
    own: np.ndarray  # (2, n_labels)
    thresholds: np.ndarray  # (n_labels,), on the probabilities

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        chances = _sigmoid(_logits(self._features(scores), self.shared, self.own))
        return (chances * (self.frequencies > 0)).astype(np.float32)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return (self.probabilities(scores) >= self.thresholds).astype(np.int8)

    def _features(self, scores: np.ndarray) -> np.ndarray:
        """(5, n_bags, n_labels)."""
        estimate = scores.astype(float) * self.factors
        if self.cushion:
            estimate /= estimate.sum(axis=1, keepdims=True) + self.cushion
        features = np.ones((5, *scores.shape), np.float32)
        features[2] = estimate
        features[1] = np.arcsinh(20 * features[2]) - np.arcsinh(20 * (1 - features[2]))  # a logit that has no poles
        features[3] = estimate - estimate.max(axis=1, keepdims=True)
        rarity = np.log(np.maximum(self.frequencies, 1e-6))
        features[4] = rarity - np.log(max(self.frequencies.mean(), 1e-6))
        return features


def calibrate(
    truth: np.ndarray, scores: np.ndarray, frequencies: np.ndarray, factors: np.ndarray | None = None,
    as_shares: bool = False,
) -> Calibration:  # fmt: skip
    """Fit to the held-out `scores` of bags whose labels are `truth`, NaN where unknown."""
    n_labels = len(frequencies)
    factors = np.ones(n_labels) if factors is None else factors
    # The fewer the labels, the less a share says: a single label would always have all of it.
    cushion = usual_maximum((scores * factors).sum(axis=1, dtype=float)) / n_labels**2 if as_shares else 0.0
    model = Calibration(frequencies, factors, cushion, SHARED_PRIOR, np.zeros((2, n_labels)), np.full(n_labels, 0.5))
    if len(truth) == 0:
        return model
    counted = ~np.isnan(truth) & (frequencies > 0)
    shared, own = _fit_logistic(model._features(scores), truth == 1, counted)
    model = model._replace(shared=shared, own=own)
    chances = model.probabilities(scores)
    # Each label's own threshold serves macro F1, and the common one micro F1.
    thresholds = np.sqrt(_best_thresholds(chances) * _best_thresholds(chances.reshape(-1, 1)))
    return model._replace(thresholds=np.maximum(thresholds, LOWEST_THRESHOLD))


def _best_thresholds(chances: np.ndarray) -> np.ndarray:
    """The threshold that maximises a column's expected F1 is half of that F1."""
    found = np.cumsum(np.sort(chances, axis=0)[::-1], axis=0, dtype=float)
    return (found / (np.arange(1, len(found) + 1)[:, None] + found[-1])).max(axis=0)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits, -30, 30)))


def _logits(features: np.ndarray, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
    weights = np.repeat(shared[:, None], own.shape[1], axis=1)
    weights[:2] += own
    return np.einsum("fbl,fl->bl", features, weights.astype(np.float32))


def _fit_logistic(features: np.ndarray, positive: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method. The labels' own parameters are eliminated first, so it is linear in their number."""

    def loss(shared: np.ndarray, own: np.ndarray) -> tuple[float, np.ndarray]:
        logits = _logits(features, shared, own)
        fit = np.log(_sigmoid(np.where(positive, logits, -logits))).sum(where=counted, dtype=float)
        penalty = SHARED_PRECISION @ (shared - SHARED_PRIOR) ** 2 + OWN_PRECISION @ (own**2).sum(axis=1)
        return penalty / 2 - fit, logits

    by_label = np.ascontiguousarray(features.transpose(2, 0, 1))
    shared, own = SHARED_PRIOR, np.zeros((2, positive.shape[1]))
    best, logits = loss(shared, own)
    for _ in range(50):
        chances = _sigmoid(logits)
        slopes = (by_label @ ((chances - positive) * counted).T[:, :, None]).astype(float)  # (n_labels, 5, 1)
        weighted = by_label * (chances * (1 - chances) * counted).T[:, None, :]
        curves = (weighted @ by_label.transpose(0, 2, 1)).astype(float)  # (n_labels, 5, 5)
        inverse = np.linalg.inv(curves[:, :2, :2] + np.diag(OWN_PRECISION))
        own_slopes = slopes[:, :2] + (OWN_PRECISION * own.T)[:, :, None]
        coupling = curves[:, :, :2] @ inverse
        shared_step = np.linalg.solve(
            (curves - coupling @ curves[:, :2]).sum(axis=0) + np.diag(SHARED_PRECISION),
            (slopes - coupling @ own_slopes).sum(axis=0)[:, 0] + SHARED_PRECISION * (shared - SHARED_PRIOR),
        )
        own_step = (inverse @ (own_slopes - curves[:, :2] @ shared_step[:, None]))[:, :, 0].T
        for size in 0.5 ** np.arange(8):
            trial, trial_logits = loss(shared - size * shared_step, own - size * own_step)
            if trial < best:
                break
        else:
            break
        shared, own, logits = shared - size * shared_step, own - size * own_step, trial_logits
        gain, best = best - trial, trial
        if gain < 1e-4 * best:
            break
    return shared, own
