"""Ridge regression: the one solver, for features and for kernels, with leave-one-out scores in closed form.

With features X and a penalty P, the system is XᵀX + P and the moments are XᵀY. With a kernel K, the system is
K + λI and the moments are Y itself.
"""

import numpy as np

from daskmiml.kernels.algebra import inverse_root

HIGHEST_LEVERAGE = 1 - 1e-6  # at 1 a row decides its own fit alone, and leaving it out divides by zero


class Ridge:
    """A positive definite system, factorised once for any number of targets. It keeps the system's precision."""

    def __init__(self, system: np.ndarray) -> None:
        self.root = inverse_root(system)  # times its transpose, it is the inverse

    def solve(self, moments: np.ndarray) -> np.ndarray:
        return self.root @ (self.root.T @ moments)

    def inverse_diagonal(self) -> np.ndarray:
        """For a kernel: each row's coefficient divided by this is its leave-one-out error."""
        return np.einsum("ij,ij->i", self.root, self.root)

    def leverages(self, features: np.ndarray) -> np.ndarray:
        """For features: how far each of these training rows pulls its own fit, from 0 to 1."""
        whitened = features @ self.root
        return np.einsum("ij,ij->i", whitened, whitened)


def leave_one_out(targets: np.ndarray, fitted: np.ndarray, leverages: np.ndarray) -> np.ndarray:
    """What each row's fit would be without its own targets."""
    remaining = 1 - np.minimum(leverages, HIGHEST_LEVERAGE)
    return targets - ((targets - fitted).T / remaining).T
