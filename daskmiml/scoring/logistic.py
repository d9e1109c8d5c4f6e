"""One logistic model for all labels, fitted on (bag, label) cells.

Each label may bend it with an intercept and a slope of its own, which are shrunk toward zero, so a rare label borrows
from the rest. No slope may be negative, so a higher score never means a lower probability.
"""

from typing import NamedTuple

import numpy as np

# The model's features, in the order of their weights.
INTERCEPT = 0
TAILS = 1  # what the estimate's logit has beyond a straight line; with these apart, a curve may be flat in the middle
ESTIMATE = 2  # a score, brought to about the scale of a probability
GAP_TO_TOP = 3  # the estimate less the bag's highest
CONTRAST = 4  # how far the estimate stands out from those of bags that lack the label, less from those that have it
N_FEATURES = 5
N_OWN = 2  # each label has weights of its own for the first features: the intercept and the tails
MIDDLE_SLOPE = 3.9  # of that line: just under the logit's least slope, which is 4, so that the tails never fall

# Gaussian priors on the weights. The higher a precision, the more bags it takes to move that weight.
# Without evidence a score is about its own probability, and one that stands out is likelier than that. A rare label
# has low scores and may have no held-out positive, so this prior is what lets it be predicted.
SHARED_PRIOR = np.array([-MIDDLE_SLOPE / 2, 1.0, MIDDLE_SLOPE, 0.0, 1.5])
# The gap's precision is high because it reorders a label's bags.
SHARED_PRECISION = np.array([0.1, 2.0, 0.2, 10.0, 2.0])
# These reorder a bag's labels, and with few labelled bags they would do so by chance.
OWN_PRECISION = np.array([100.0, 100.0])
# The least weights. A label's slope on the tails is the sum of two, and stays above zero so that no scores tie.
SHARED_LEAST = np.array([-np.inf, 0.25, 0.0, 0.0, 0.0])
OWN_LEAST = np.array([[-np.inf], [-0.2]])

LARGEST_LOGIT = 30  # keeps float32 from overflowing, and the log of a probability finite
PINNING_PRECISION = 1e12  # so much more than any data's that a step leaves the weight where it is
MOST_NEWTON_STEPS = 50  # a bound on the time, in case TOLERANCE is never met
STEP_SIZES = 0.5 ** np.arange(12)  # a full Newton step may overshoot, so it is halved until the loss falls
TOLERANCE = 1e-5  # a step that cuts the loss by less than this share is the last


class Weights(NamedTuple):
    """Of the logistic model, or a step from one model to the next."""

    shared: np.ndarray  # (N_FEATURES,)
    own: np.ndarray  # (N_OWN, n_labels)

    @classmethod
    def prior(cls, n_labels: int) -> "Weights":
        return cls(shared=SHARED_PRIOR, own=np.zeros((N_OWN, n_labels)))

    def logits(self, features: np.ndarray) -> np.ndarray:
        """`features` is (N_FEATURES, n_bags, n_labels)."""
        by_label = np.repeat(self.shared[:, None], self.own.shape[1], axis=1)
        by_label[:N_OWN] += self.own
        return np.einsum("fbl,fl->bl", features, by_label.astype(np.float32))

    def penalty(self) -> float:
        """Minus the log of the prior, but for a constant."""
        shared = SHARED_PRECISION @ (self.shared - SHARED_PRIOR) ** 2
        own = OWN_PRECISION @ (self.own**2).sum(axis=1)
        return (shared + own) / 2

    def minus(self, step: "Weights", size: float) -> "Weights":
        """Each weight stops at its least."""
        shared = np.maximum(self.shared - size * step.shared, SHARED_LEAST)
        own = np.maximum(self.own - size * step.own, OWN_LEAST)
        return Weights(shared=shared, own=own)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT)))


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """The inverse of `sigmoid`. It is finite at 0 and at 1."""
    least = np.exp(np.float32(-LARGEST_LOGIT))
    return np.log((probabilities + least) / (1 - probabilities + least))


class Iterate(NamedTuple):
    """Some weights, and how they do on the held-out bags."""

    weights: Weights
    logits: np.ndarray
    loss: float


def fit_logistic(features: np.ndarray, positive: np.ndarray, counted: np.ndarray) -> Weights:
    """Projected Newton's method with a line search, on the (bag, label) cells that are `counted`."""

    def evaluate(weights: Weights) -> Iterate:
        logits = weights.logits(features)
        likelihoods = sigmoid(np.where(positive, logits, -logits))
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
    A weight that is at its least, and would go lower, is pinned for this step.
    """
    weights = start.weights
    probabilities = sigmoid(start.logits)
    residuals = (probabilities - positive) * counted
    variances = probabilities * (1 - probabilities) * counted
    gradients = (features_by_label @ residuals.T[:, :, None]).astype(float)  # (n_labels, N_FEATURES, 1)
    weighted = features_by_label * variances.T[:, None, :]
    hessians = (weighted @ features_by_label.transpose(0, 2, 1)).astype(float)  # (n_labels, N_FEATURES, N_FEATURES)

    own_gradients = gradients[:, :N_OWN] + (OWN_PRECISION * weights.own.T)[:, :, None]
    own_is_pinned = (weights.own <= OWN_LEAST).T & (own_gradients[:, :, 0] > 0)
    own_precisions = np.where(own_is_pinned, PINNING_PRECISION, OWN_PRECISION)
    own_inverses = np.linalg.inv(hessians[:, :N_OWN, :N_OWN] + own_precisions[:, :, None] * np.eye(N_OWN))
    cross_terms = hessians[:, :N_OWN]  # between a label's own weights and the shared ones
    coupling = hessians[:, :, :N_OWN] @ own_inverses

    shared_gradient = gradients.sum(axis=0)[:, 0] + SHARED_PRECISION * (weights.shared - SHARED_PRIOR)
    shared_is_pinned = (weights.shared <= SHARED_LEAST) & (shared_gradient > 0)
    shared_precisions = np.where(shared_is_pinned, PINNING_PRECISION, SHARED_PRECISION)
    reduced_hessian = (hessians - coupling @ cross_terms).sum(axis=0) + np.diag(shared_precisions)
    reduced_gradient = shared_gradient - (coupling @ own_gradients).sum(axis=0)[:, 0]
    shared_step = np.linalg.solve(reduced_hessian, reduced_gradient) * ~shared_is_pinned
    own_steps = (own_inverses @ (own_gradients - cross_terms @ shared_step[:, None]))[:, :, 0] * ~own_is_pinned
    return Weights(shared=shared_step, own=own_steps.T)
