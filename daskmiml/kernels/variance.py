"""Which point's label would most reduce a Gaussian process's variance over the others. No label's value is needed.

With the posterior covariance C and weights w, observing point i takes C[j, i]² / (C[i, i] + noise) from the variance
of each point j. Its gain is the weighted sum of those. Its own variance is left out of the sum: to learn only about
itself is what an outlier offers.

An observation subtracts an outer product v vᵀ from C. So the sums are updated with one product of C and a vector, and
C is never formed again.
"""

import numpy as np

from daskmiml.kernels.ridge import Ridge


class Posterior:
    """Over points whose kernel is the dot product of their `features`, after the `observed` features' points."""

    def __init__(self, features: np.ndarray, observed: np.ndarray, weights: np.ndarray, noise: float) -> None:
        covariance = features @ features.T
        if len(observed):
            system = observed @ observed.T.astype(float) + noise * np.eye(len(observed))
            explained = (features @ observed.T) @ Ridge(system).root.astype(features.dtype)
            covariance -= explained @ explained.T
        self._first_covariance = covariance
        self._weights = weights.astype(features.dtype)
        self._noise = noise
        self._variances = covariance.diagonal().copy()
        self._sums = np.einsum("ij,ij,j->i", covariance, covariance, self._weights)
        self._updates = np.zeros_like(covariance)  # a row for each v; those that stay zero take no memory
        self._n_updates = 0

    def gains(self) -> np.ndarray:
        of_others = self._sums - self._weights * self._variances**2
        return of_others / (self._variances + self._noise)

    def observe(self, point: int) -> None:
        """Each point at most once."""
        updates = self._updates[: self._n_updates]
        column = self._first_covariance[point] - updates[:, point] @ updates
        v = column / np.sqrt(self._variances[point] + self._noise)
        weighted = self._weights * v
        times_covariance = self._first_covariance @ weighted - (updates @ weighted) @ updates
        self._sums += v**2 * (weighted @ v) - 2 * v * times_covariance
        self._variances -= v**2
        self._updates[self._n_updates] = v
        self._n_updates += 1
