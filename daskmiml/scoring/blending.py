"""Weigh the members of an ensemble by their errors on held-out bags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

SHRINKAGE = 3.0  # in bags: with few of them the weights stay near equal
# Floors under the error that the others are divided by, since a perfect member's is zero.
LEAST_RELATIVE_ERROR = 1e-6  # as a share of the worst member's
LEAST_ERROR = 1e-12
RARE_BOOST = 0.2  # a label with a thirtieth of the commonest's bags has its odds doubled; 0.1 to 0.25 all rank better


class Blend(NamedTuple):
    weights: np.ndarray
    error: float


def blend(truth: np.ndarray, scores: Sequence[np.ndarray], prices: Sequence[float], most: int) -> np.ndarray:
    """Non-negative weights that sum to 1, at most `most` of them above zero.

    A member is left out unless it cuts the squared error by the share that is its price.
    """
    products = _error_products(truth, scores)
    kept = list(range(len(scores)))
    while len(kept) > 1:
        error = _best_blend(products, kept).error
        gain_per_price = {}
        for member in kept:
            others = [other for other in kept if other != member]
            gain = _best_blend(products, others).error / error - 1
            gain_per_price[member] = gain / prices[member]
        weakest = min(kept, key=gain_per_price.__getitem__)
        if gain_per_price[weakest] >= 1 and len(kept) <= most:
            break
        kept.remove(weakest)
    weights = np.zeros(len(scores))
    weights[kept] = _best_blend(products, kept).weights
    return weights


def boost_rare(scores: np.ndarray, frequencies: np.ndarray, power: float) -> np.ndarray:
    """Multiply the odds of positive scores by each label's rarity to a `power`. A label's bags keep their order.

    One penalty serves all of a member's labels, and shrinks a label's evidence the more, the fewer bags it has. So
    within a bag, rare labels are ranked too low.
    """
    rarities = np.divide(frequencies.max(), frequencies, out=np.ones_like(frequencies), where=frequencies > 0)
    factors = rarities**power
    return factors * scores / (1 + (factors - 1) * scores)


def _error_products(truth: np.ndarray, scores: Sequence[np.ndarray]) -> np.ndarray:
    """The matrix P for which w·Pw is the squared error of the weights w, relative to the best member's."""
    errors = np.stack([np.nan_to_num(member - truth).ravel() for member in scores], dtype=float)
    products = errors @ errors.T
    products /= max(products.diagonal().min(), LEAST_RELATIVE_ERROR * products.max(), LEAST_ERROR)
    products += SHRINKAGE / len(truth) * np.eye(len(products))
    return products


def _best_blend(products: np.ndarray, members: list[int]) -> Blend:
    # The x ≥ 0 that minimises x·Px - 2 sum(x), scaled to sum to 1, minimises w·Pw among such weights.
    factor = np.linalg.cholesky(products[np.ix_(members, members)])
    targets = np.linalg.solve(factor, np.ones(len(members)))
    x, _ = nnls(factor.T, targets)
    return Blend(weights=x / x.sum(), error=1 / x.sum())
