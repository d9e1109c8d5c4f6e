"""Kernel ridge regression from bag features to labels, on plain arrays.

The kernel is the Gaussian affinity to landmark bags, plus 1 for the intercept.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.groups import in_whole_groups
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.ridge import ReducedRidge, Ridge, leave_groups_out, leave_groups_out_of_features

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
    held_out: np.ndarray  # scores, each made without the labels of the bag's group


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


def fit_exact(
    kernel: BagKernel,
    rows: np.ndarray,
    targets: np.ndarray,
    strength: float | None = None,
    groups: np.ndarray | None = None,
) -> Fit:
    """With each of these rows of the kernel a landmark, and no other bag seen.

    `groups` has a number for each row; by default each is held out alone. The default strength is where the
    held-out error stops falling.
    """
    n_bags = len(kernel.landmarks.partners)
    gone = np.setdiff1d(np.arange(n_bags), rows)
    landmarks = kernel.landmarks._replace(partners=kernel.landmarks.partners[rows])
    padded_targets = np.zeros((n_bags, targets.shape[1]), targets.dtype)
    padded_targets[rows] = targets

    def fit(strength: float) -> Fit:
        ridge = ReducedRidge(kernel.ridge(strength), gone) if len(gone) else kernel.ridge(strength)
        coefficients = ridge.solve(padded_targets)[rows]
        held_out = leave_groups_out(ridge, targets, coefficients, groups, rows)
        return Fit(KernelRidge(landmarks, float(strength), coefficients), held_out)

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


class Solution(NamedTuple):
    """Of summed equations, with the factorisation that holding bags out needs."""

    landmarks: Landmarks
    strength: float
    coefficients: np.ndarray  # in float64
    ridge: Ridge

    @classmethod
    def of(cls, equations: Equations, landmarks: Landmarks, strength: float) -> "Solution":
        system = landmarks.among_themselves(JITTER)
        system += 1
        system *= strength
        system += equations.gram
        system[np.diag_indices_from(system)] += ROUNDING * equations.gram.trace()
        ridge = Ridge(system)
        return cls(landmarks, strength, ridge.solve(equations.moments), ridge)

    def model(self) -> KernelRidge:
        return KernelRidge(self.landmarks, self.strength, self.coefficients.astype(np.float32))

    def held_out(self, features: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """For whole groups of the bags that are in the equations: their scores had their group not been."""
        held_out = np.empty(targets.shape, np.float32)
        for rows in in_whole_groups(groups, TILE_ROWS):
            kernel = _kernel(features[rows], self.landmarks)
            fitted = kernel @ self.coefficients
            held_out[rows] = leave_groups_out_of_features(self.ridge, kernel, targets[rows], fitted, groups[rows])
        return held_out

    def __sizeof__(self) -> int:
        return self.landmarks.partners.nbytes + self.coefficients.nbytes + self.ridge.root.nbytes


def fit_from_equations(
    equations: Equations, landmarks: Landmarks, strength: float, features: np.ndarray, targets: np.ndarray
) -> Fit:
    """Solve the summed equations, and leave out in turn each of some of the bags that are in them."""
    solution = Solution.of(equations, landmarks, strength)
    return Fit(solution.model(), solution.held_out(features, targets, groups=np.arange(len(features))))


def scores_without(
    equations: Equations, group: Equations, landmarks: Landmarks, strength: float, features: np.ndarray
) -> np.ndarray:
    """The scores of some bags by a fit without one group, which may be of any size."""
    others = Equations(gram=equations.gram - group.gram, moments=equations.moments - group.moments)
    return Solution.of(others, landmarks, strength).model().scores(features)


def _kernel(features: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """In float64, which squaring it needs."""
    kernel = np.empty((len(features), len(landmarks.partners)))
    for start in range(0, len(features), TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        np.add(landmarks.affinities(features[rows]), 1, out=kernel[rows], dtype=float)
    return kernel
