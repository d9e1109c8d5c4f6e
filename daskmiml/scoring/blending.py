"""Weigh the members of an ensemble by their errors on held-out bags."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

SHRINKAGE = 3.0  # in bags: with few of them the weights stay near equal


def blend(truth: np.ndarray, scores: Sequence[np.ndarray], prices: Sequence[float], most: int) -> np.ndarray:
    """Non-negative weights that sum to 1, at most `most` of them above zero.

    A member is left out unless it cuts the squared error by the share that is its price.
    """
    errors = np.stack([np.nan_to_num(member - truth).ravel() for member in scores], dtype=float)
    products = errors @ errors.T
    products /= max(products.diagonal().min(), 1e-6 * products.max(), 1e-12)
    products += SHRINKAGE / len(truth) * np.eye(len(products))

    def solve(members: list[int]) -> tuple[np.ndarray, float]:
        # The x ≥ 0 that minimises x·Px - 2 sum(x), scaled to sum to 1, minimises w·Pw among such weights.
        factor = np.linalg.cholesky(products[np.ix_(members, members)])
        weights = nnls(factor.T, np.linalg.solve(factor, np.ones(len(members))))[0]
        return weights / weights.sum(), 1 / weights.sum()

    kept = list(range(len(scores)))
    while len(kept) > 1:
        error = solve(kept)[1]
        worth = {m: (solve([k for k in kept if k != m])[1] / error - 1) / prices[m] for m in kept}
        weakest = min(kept, key=worth.__getitem__)
        if worth[weakest] >= 1 and len(kept) <= most:
            break
        kept.remove(weakest)
    weights = np.zeros(len(scores))
    weights[kept] = solve(kept)[0]
    return weights
