"""Kernel ridge regression from bag features to labels, on plain arrays.

The kernel is the Gaussian affinity to landmark bags, plus 1 for the intercept.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.ridge import ReducedRidge, Ridge, leave_one_out

STRENGTHS = 10 ** np.arange(-2.5, 1.1, 1 / 3)  # of the penalty, about a factor of two apart
FIRST_TRIED = 7  # a strength of 0.7, near the best on most corpora
TILE_ROWS = 384  # their affinities to 2,000 landmark bags stay in the processor's cache
JITTER = 1e-4  # keeps the penalty positive definite where landmark bags repeat
ROUNDING = 1e-13  # of a summed Gram matrix, beside its trace


@component("kernel-ridge")
class KernelRidge(NamedTuple):
    landmarks: Landmarks
    strength: float
    coefficients: np.ndarray  # (n_landmarks, n_labels)

    def scores(self, features: np.ndarray) -> np.ndarray:
        tiles = np.array_split(features, len(features) // TILE_ROWS + 1)
        scores = np.concatenate([self.landmarks.affinities(tile) @ self.coefficients for tile in tiles])
        return scores + self.coefficients.sum(axis=0)

    def influences(self, features: np.ndarray) -> np.ndarray:
        """The weight of each landmark bag's labels in one bag's scores, were the landmarks all the training."""
        system = self.landmarks.among_themselves(self.strength) + 1
        return Ridge(system).solve(self.landmarks.affinities(features)[0] + 1)


class Fit(NamedTuple):
    model: KernelRidge
    held_out: np.ndarray  # leave-one-out scores


class BagKernel:
    """The kernel among some bags. It needs no label, and nor do its factorisations, so folds can share them.

    Tasks fill in the factors that it keeps. That is safe to repeat, since none of them depends on the task.
    """

    def __init__(self, features: np.ndarray, sharpness: float, keeps_factors: bool = False) -> None:
        self.landmarks = Landmarks.at(features, sharpness)
        self._kernel = np.add(self.landmarks.among_themselves(), 1, dtype=np.float32)
        self._keeps_factors = keeps_factors
        self._factors: dict[float, Ridge] = {}

    def ridge(self, strength: float) -> Ridge:
        if strength in self._factors:
            return self._factors[strength]
        system = self._kernel.copy()
        np.fill_diagonal(system, 2 + strength)  # a bag's affinity to itself, the intercept's 1, and the penalty
        ridge = Ridge(system)
        if self._keeps_factors:
            self._factors[strength] = ridge
        return ridge

    def __sizeof__(self) -> int:
        return self.landmarks.partners.nbytes + self._kernel.nbytes * (1 + len(self._factors))


def fit_exact(kernel: BagKernel, rows: np.ndarray, targets: np.ndarray, strength: float | None = None) -> Fit:
    """With each of these rows of the kernel a landmark, and no other bag seen.

    The default strength is where the leave-one-out error stops falling.
    """
    n_bags = len(kernel.landmarks.partners)
    gone = np.setdiff1d(np.arange(n_bags), rows)
    landmarks = kernel.landmarks._replace(partners=kernel.landmarks.partners[rows])
    padded_targets = np.zeros((n_bags, targets.shape[1]), targets.dtype)
    padded_targets[rows] = targets

    def fit(strength: float) -> Fit:
        ridge = ReducedRidge(kernel.ridge(strength), gone) if len(gone) else kernel.ridge(strength)
        coefficients = ridge.solve(padded_targets)[rows]
        errors = coefficients / ridge.inverse_diagonal()[rows, None]
        return Fit(KernelRidge(landmarks, float(strength), coefficients), targets - errors)

    def error(trial: Fit) -> float:
        return float(np.linalg.norm(trial.held_out - targets))

    if strength is not None:
        return fit(strength)
    first = fit(STRENGTHS[FIRST_TRIED])
    stronger = STRENGTHS[FIRST_TRIED + 1 :]
    weaker = STRENGTHS[FIRST_TRIED - 1 :: -1]
    for onward in (stronger, weaker):
        best = first
        for trial in map(fit, onward):
            if error(trial) >= error(best):
                break
            best = trial
        if best is not first:
            return best
    return first


class Equations(NamedTuple):
    """KᵀK and KᵀY. Those of blocks of bags add up."""

    gram: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, targets: sp.csr_array | np.ndarray, landmarks: Landmarks) -> "Equations":
        kernel = _kernel(features, landmarks)
        return cls(gram=kernel.T @ kernel, moments=(targets.T @ kernel).T)


def fit_from_equations(
    equations: Equations, landmarks: Landmarks, strength: float, features: np.ndarray, targets: np.ndarray
) -> Fit:
    """Solve the summed equations, and leave out in turn each of some of the bags that are in them."""
    system = landmarks.among_themselves(JITTER)
    system += 1
    system *= strength
    system += equations.gram
    system[np.diag_indices_from(system)] += ROUNDING * equations.gram.trace()
    ridge = Ridge(system)
    del system  # to leave room for the kernel
    coefficients = ridge.solve(equations.moments)
    held_out = np.empty(targets.shape, np.float32)
    for start in range(0, len(features), TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        kernel = _kernel(features[rows], landmarks)
        held_out[rows] = leave_one_out(targets[rows], kernel @ coefficients, ridge.leverages(kernel))
    return Fit(KernelRidge(landmarks, strength, coefficients.astype(np.float32)), held_out)


def _kernel(features: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """In float64, which squaring it needs."""
    kernel = np.empty((len(features), len(landmarks.partners)))
    for start in range(0, len(features), TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        np.add(landmarks.affinities(features[rows]), 1, out=kernel[rows], dtype=float)
    return kernel
