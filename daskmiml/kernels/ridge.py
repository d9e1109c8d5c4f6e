"""Ridge regression: the one solver, for features and for kernels, with leave-one-out scores in closed form.

With features X and a penalty P, the system is XᵀX + P and the moments are XᵀY. With a kernel K, the system is
K + λI and the moments are Y itself.
"""

import numpy as np

from daskmiml.kernels.algebra import inverse_root, transposed_times, upper_times

HIGHEST_LEVERAGE = 1 - 1e-6  # at 1 a row decides its own fit alone, and leaving it out divides by zero


class Ridge:
    """A positive definite system, factorised once for any number of targets. It keeps the system's precision."""

    def __init__(self, system: np.ndarray) -> None:
        self.root = inverse_root(system)  # times its transpose, it is the inverse
        self._inverse_diagonal: np.ndarray | None = None

    def solve(self, moments: np.ndarray) -> np.ndarray:
        return upper_times(self.root, transposed_times(self.root, moments))

    def inverse_diagonal(self) -> np.ndarray:
        """For a kernel: each row's coefficient divided by this is its leave-one-out error."""
        if self._inverse_diagonal is None:
            self._inverse_diagonal = np.einsum("ij,ij->i", self.root, self.root)
        return self._inverse_diagonal

    def leverages(self, features: np.ndarray) -> np.ndarray:
        """For features: how far each of these training rows pulls its own fit, from 0 to 1."""
        whitened = transposed_times(self.root, features.T)
        return np.einsum("ij,ij->j", whitened, whitened)


class ReducedRidge:
    """A kernel's system without some of its rows and columns, at a small part of the cost of factorising that anew.

    If the whole inverse is R Rᵀ, the reduced one is R (I - B Bᵀ) Rᵀ, where the orthonormal columns of B span the rows
    of R that are gone. Arrays keep their full length, and what they hold for those rows means nothing. With this
    the ridge heads of all folds share one factorisation.
    """

    def __init__(self, whole: Ridge, gone: np.ndarray) -> None:
        self.whole = whole
        directions = whole.root[gone].astype(float)
        self._basis = (directions.T @ inverse_root(directions @ directions.T)).astype(whole.root.dtype)  # orthonormal

    def solve(self, moments: np.ndarray) -> np.ndarray:
        whitened = transposed_times(self.whole.root, moments)
        return upper_times(self.whole.root, whitened - self._basis @ (self._basis.T @ whitened))

    def inverse_diagonal(self) -> np.ndarray:
        projected = upper_times(self.whole.root, self._basis)
        return self.whole.inverse_diagonal() - np.einsum("ij,ij->i", projected, projected)


def leave_one_out(targets: np.ndarray, fitted: np.ndarray, leverages: np.ndarray) -> np.ndarray:
    """What each row's fit would be without its own targets."""
    remaining = 1 - np.minimum(leverages, HIGHEST_LEVERAGE)
    return targets - ((targets - fitted).T / remaining).T
