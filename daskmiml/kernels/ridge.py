"""Ridge regression: the one solver, for features and for kernels, with held-out scores in closed form.

With features X and a penalty P, the system is XᵀX + P and the moments are XᵀY. With a kernel K, the system is
K + λI and the moments are Y itself.

Without the rows g of a group, a kernel's errors on them are (A_gg)⁻¹ C_g, where A is the system's inverse and C the
coefficients. For features they are (I - X_g A X_gᵀ)⁻¹ times the errors of the whole fit.
"""

from collections.abc import Iterator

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

    def root_rows(self, rows: np.ndarray) -> np.ndarray:
        """In float64. Their products with one another are the inverse's entries for these rows."""
        return self.root[rows].astype(float)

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

    def root_rows(self, rows: np.ndarray) -> np.ndarray:
        whole = self.whole.root_rows(rows)
        basis = self._basis.astype(float)
        return whole - (whole @ basis) @ basis.T


def leave_one_out(targets: np.ndarray, fitted: np.ndarray, leverages: np.ndarray) -> np.ndarray:
    """What each row's fit would be without its own targets."""
    remaining = 1 - np.minimum(leverages, HIGHEST_LEVERAGE)
    return targets - ((targets - fitted).T / remaining).T


def leave_groups_out(
    ridge: Ridge | ReducedRidge,
    targets: np.ndarray,
    coefficients: np.ndarray,
    groups: np.ndarray | None,
    rows: np.ndarray | None = None,
) -> np.ndarray:
    """For a kernel: what each row's fit would be without the targets of its whole group.

    `targets` and their `coefficients`, from `ridge.solve`, are (n_rows, n_labels). Rows with the same number in
    `groups` are left out together, and with None each alone. For a `ReducedRidge`, `rows` says which of its rows
    all these arrays are of.
    """
    if rows is None:
        rows = np.arange(len(targets))
    errors = coefficients / ridge.inverse_diagonal()[rows, None]
    for members in _groups_by_size(groups):
        roots = ridge.root_rows(rows[members.ravel()]).reshape(*members.shape, -1)
        inverse_blocks = roots @ roots.transpose(0, 2, 1)
        errors[members] = np.linalg.solve(inverse_blocks, coefficients[members])
    return targets - errors


def leave_groups_out_of_features(
    ridge: Ridge, features: np.ndarray, targets: np.ndarray, fitted: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """For features: the same for some of the training rows, which must include all the rows of their groups."""
    held_out = leave_one_out(targets, fitted, ridge.leverages(features))
    for members in _groups_by_size(groups):
        own = transposed_times(ridge.root, features[members.ravel()].T).T.reshape(*members.shape, -1)
        remaining = np.eye(members.shape[1]) - HIGHEST_LEVERAGE * (own @ own.transpose(0, 2, 1))
        held_out[members] = targets[members] - np.linalg.solve(remaining, targets[members] - fitted[members])
    return held_out


def _groups_by_size(groups: np.ndarray | None) -> Iterator[np.ndarray]:
    """For each size above 1, the (n_groups, size) places of the groups of that size, so that one call solves all."""
    if groups is None:
        return
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes[sizes > 1]):
        yield order[starts[sizes == size, None] + np.arange(size)]
