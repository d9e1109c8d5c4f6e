"""From any ranker's scores to probabilities and predicted labels, learned on held-out bags.

One logistic model serves all labels. Each label may bend it with an intercept and a slope of its own, which
are shrunk toward zero, so a rare label borrows from the rest. A threshold maximises the F1 that the
probabilities expect, which is far steadier on a rare label than the F1 of its few positives.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.scaling import usual_maximum

# The model's features, in the order of their weights.
INTERCEPT = 0
LOGIT = 1  # of the estimate, which is a score brought to about the scale of a probability
ESTIMATE = 2
GAP_TO_TOP = 3  # the estimate less the bag's highest
LOG_FREQUENCY = 4  # of the label, relative to the mean
N_FEATURES = 5
N_OWN = 2  # each label has weights of its own for the first features: the intercept and the logit

# Gaussian priors on the weights. The higher a precision, the more bags it takes to move that weight.
SHARED_PRIOR = np.array([0.0, 1.0, 0.0, 0.0, 0.0])  # without evidence, a score is its own probability
SHARED_PRECISION = np.array([0.1, 2.0, 0.2, 0.2, 2.0])
OWN_PRECISION = np.array([4.0, 20.0])  # higher than the shared ones, since a label may have few positives

LOWEST_THRESHOLD = 0.04  # a label that can't be predicted would otherwise get its best F1 by going to most bags
LOGIT_SHARPNESS = 20  # the smooth logit leaves the true one within about 1/20 of 0 and of 1
LEAST_FREQUENCY = 1e-6  # keeps the logarithm finite for a label that no bag has
LARGEST_LOGIT = 30  # keeps float32 from overflowing, and the log of a probability finite
MOST_NEWTON_STEPS = 50  # a bound on the time, in case TOLERANCE is never met
STEP_SIZES = 0.5 ** np.arange(8)  # a full Newton step may overshoot, so it is halved until the loss falls
TOLERANCE = 1e-4  # a step that cuts the loss by less than this share is the last


@component("calibration")
class Calibration(NamedTuple):
    frequencies: np.ndarray  # (n_labels,)
    factors: np.ndarray  # (n_labels,): scores times these roughly estimate the chance of each label
    cushion: float  # if positive, they do so only once divided by this plus the row's sum
    shared: np.ndarray  # (N_FEATURES,): the weights for all labels
    own: np.ndarray  # (N_OWN, n_labels): what each label adds to them
    thresholds: np.ndarray  # (n_labels,), on the probabilities

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        weights = Weights(shared=self.shared, own=self.own)
        probabilities = _sigmoid(weights.logits(self._features(scores)))
        return (probabilities * (self.frequencies > 0)).astype(np.float32)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return (self.probabilities(scores) >= self.thresholds).astype(np.int8)

    def _features(self, scores: np.ndarray) -> np.ndarray:
        """(N_FEATURES, n_bags, n_labels)."""
        estimate = scores.astype(float) * self.factors
        if self.cushion:
            estimate /= estimate.sum(axis=1, keepdims=True) + self.cushion
        log_frequencies = np.log(np.maximum(self.frequencies, LEAST_FREQUENCY))
        log_mean_frequency = np.log(max(self.frequencies.mean(), LEAST_FREQUENCY))

        features = np.empty((N_FEATURES, *scores.shape), np.float32)
        features[INTERCEPT] = 1
        features[ESTIMATE] = estimate
        features[LOGIT] = _smooth_logit(features[ESTIMATE])
        features[GAP_TO_TOP] = estimate - estimate.max(axis=1, keepdims=True)
        features[LOG_FREQUENCY] = log_frequencies - log_mean_frequency
        return features


class Weights(NamedTuple):
    """Of the logistic model, or a step from one model to the next."""

    shared: np.ndarray  # (N_FEATURES,)
    own: np.ndarray  # (N_OWN, n_labels)

    @classmethod
    def prior(cls, n_labels: int) -> "Weights":
        return cls(shared=SHARED_PRIOR, own=np.zeros((N_OWN, n_labels)))

    def logits(self, features: np.ndarray) -> np.ndarray:
        by_label = np.repeat(self.shared[:, None], self.own.shape[1], axis=1)
        by_label[:N_OWN] += self.own
        return np.einsum("fbl,fl->bl", features, by_label.astype(np.float32))

    def penalty(self) -> float:
        """Minus the log of the prior, but for a constant."""
        shared = SHARED_PRECISION @ (self.shared - SHARED_PRIOR) ** 2
        own = OWN_PRECISION @ (self.own**2).sum(axis=1)
        return (shared + own) / 2

    def minus(self, step: "Weights", size: float) -> "Weights":
        return Weights(shared=self.shared - size * step.shared, own=self.own - size * step.own)


def calibrate(
    truth: np.ndarray,
    scores: np.ndarray,
    frequencies: np.ndarray,
    factors: np.ndarray | None = None,
    as_shares: bool = False,
) -> Calibration:
    """Fit to the held-out `scores` of bags whose labels are `truth`, NaN where unknown.

    With `as_shares`, a score counts by its share of the bag's total.
    """
    n_labels = len(frequencies)
    if factors is None:
        factors = np.ones(n_labels)
    cushion = 0.0
    if as_shares:
        # The fewer the labels, the less a share says: a single label would always have all of it.
        totals = (scores * factors).sum(axis=1, dtype=float)
        cushion = usual_maximum(totals) / n_labels**2
    prior = Weights.prior(n_labels)
    model = Calibration(
        frequencies=frequencies,
        factors=factors,
        cushion=cushion,
        shared=prior.shared,
        own=prior.own,
        thresholds=np.full(n_labels, 0.5),
    )
    if len(truth) == 0:
        return model

    counted = ~np.isnan(truth) & (frequencies > 0)
    weights = _fit_logistic(model._features(scores), truth == 1, counted)
    model = model._replace(shared=weights.shared, own=weights.own)

    # Each label's own threshold serves macro F1, and the common one micro F1. Take their geometric mean.
    probabilities = model.probabilities(scores)
    own_thresholds = _best_thresholds(probabilities)
    common_threshold = _best_thresholds(probabilities.reshape(-1, 1))
    thresholds = np.sqrt(own_thresholds * common_threshold)
    return model._replace(thresholds=np.maximum(thresholds, LOWEST_THRESHOLD))


def _best_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """The threshold that maximises a column's expected F1 is half of that F1."""
    descending = np.sort(probabilities, axis=0)[::-1]
    true_positives = np.cumsum(descending, axis=0, dtype=float)  # expected, if the rows so far are predicted
    n_predicted = np.arange(1, len(descending) + 1)[:, None]
    n_positive = true_positives[-1]
    half_f1 = true_positives / (n_predicted + n_positive)
    return half_f1.max(axis=0)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT)))


def _smooth_logit(p: np.ndarray) -> np.ndarray:
    """Close to log(p / (1 - p)), but without poles, since an estimate may lie outside 0 to 1."""
    return np.arcsinh(LOGIT_SHARPNESS * p) - np.arcsinh(LOGIT_SHARPNESS * (1 - p))


class Iterate(NamedTuple):
    """Some weights, and how they do on the held-out bags."""

    weights: Weights
    logits: np.ndarray
    loss: float


def _fit_logistic(features: np.ndarray, positive: np.ndarray, counted: np.ndarray) -> Weights:
    """Newton's method with a line search, on the (bag, label) cells that are `counted`."""

    def evaluate(weights: Weights) -> Iterate:
        logits = weights.logits(features)
        likelihoods = _sigmoid(np.where(positive, logits, -logits))
        log_likelihood = np.log(likelihoods).sum(where=counted, dtype=float)
        return Iterate(weights=weights, logits=logits, loss=weights.penalty() - log_likelihood)

    def line_search(start: Iterate, step: Weights) -> Iterate:
        for size in STEP_SIZES:
            trial = evaluate(start.weights.minus(step, size))
            if trial.loss < start.loss:
                return trial
        return start

    features_by_label = np.ascontiguousarray(features.transpose(2, 0, 1))
    current = evaluate(Weights.prior(n_labels=positive.shape[1]))
    for _ in range(MOST_NEWTON_STEPS):
        previous = current
        current = line_search(previous, _newton_step(previous, features_by_label, positive, counted))
        has_stalled = current is previous  # no step lowered the loss
        if has_stalled or previous.loss - current.loss < TOLERANCE * current.loss:
            break
    return current.weights


def _newton_step(start: Iterate, features_by_label: np.ndarray, positive: np.ndarray, counted: np.ndarray) -> Weights:
    """`features_by_label` holds the features as (n_labels, N_FEATURES, n_bags).

    The labels' own weights are eliminated first, by a Schur complement, so the cost is linear in their number.
    """
    probabilities = _sigmoid(start.logits)
    residuals = (probabilities - positive) * counted
    variances = probabilities * (1 - probabilities) * counted
    gradients = (features_by_label @ residuals.T[:, :, None]).astype(float)  # (n_labels, N_FEATURES, 1)
    weighted = features_by_label * variances.T[:, None, :]
    hessians = (weighted @ features_by_label.transpose(0, 2, 1)).astype(float)  # (n_labels, N_FEATURES, N_FEATURES)

    own_gradients = gradients[:, :N_OWN] + (OWN_PRECISION * start.weights.own.T)[:, :, None]
    own_inverses = np.linalg.inv(hessians[:, :N_OWN, :N_OWN] + np.diag(OWN_PRECISION))
    cross_terms = hessians[:, :N_OWN]  # between a label's own weights and the shared ones
    coupling = hessians[:, :, :N_OWN] @ own_inverses

    shared_hessian = (hessians - coupling @ cross_terms).sum(axis=0) + np.diag(SHARED_PRECISION)
    prior_gradient = SHARED_PRECISION * (start.weights.shared - SHARED_PRIOR)
    shared_gradient = (gradients - coupling @ own_gradients).sum(axis=0)[:, 0] + prior_gradient
    shared_step = np.linalg.solve(shared_hessian, shared_gradient)
    own_steps = own_inverses @ (own_gradients - cross_terms @ shared_step[:, None])
    return Weights(shared=shared_step, own=own_steps[:, :, 0].T)
