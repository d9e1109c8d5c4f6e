"""Kernel ridge regression from bag embeddings to labels, with leave-one-out scores in closed form.

The kernel is the Gaussian affinity to landmark bags, plus 1 for the intercept.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve, cholesky, solve_triangular

from daskmiml.kernels.algebra import inverse_root
from daskmiml.kernels.gaussian import Landmarks

STRENGTHS = 10 ** np.arange(-2.5, 1.1, 1 / 3)
FIRST_TRIED = 7
TILE_ROWS = 384
JITTER = 1e-4
ROUNDING = 1e-13  # of a summed Gram matrix, beside its trace


class Head(NamedTuple):
    landmarks: Landmarks
    strength: float
    coefficients: np.ndarray  # (n_landmarks, n_labels)

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        tiles = np.array_split(embeddings, len(embeddings) // TILE_ROWS + 1)
        scores = np.concatenate([self.landmarks.affinities(tile) @ self.coefficients for tile in tiles])
        return scores + self.coefficients.sum(axis=0)

    def influences(self, embedding: np.ndarray) -> np.ndarray:
        """The weight of each landmark bag's labels in one bag's scores, were the landmarks all the training."""
        system = self.landmarks.among_themselves(self.strength) + 1
        return np.linalg.solve(system, self.landmarks.affinities(embedding)[0] + 1)


class Fit(NamedTuple):
    head: Head
    held_out: np.ndarray  # leave-one-out scores


def fit_exact(embeddings: np.ndarray, targets: np.ndarray, sharpness: float, strength: float | None = None) -> Fit:
    """With every bag a landmark. The default strength is where the leave-one-out error stops falling."""
    landmarks = Landmarks.at(embeddings, sharpness)
    system = np.add(landmarks.among_themselves(), 1, dtype=np.float32)

    def fit(strength: float) -> Fit:
        np.fill_diagonal(system, 2 + strength)
        root = inverse_root(system)
        coefficients = root @ (root.T @ targets)
        errors = coefficients / np.einsum("ij,ij->i", root, root)[:, None]
        return Fit(Head(landmarks, float(strength), coefficients), targets - errors)

    if strength is not None:
        return fit(strength)
    best = first = fit(STRENGTHS[FIRST_TRIED])
    for onward in (STRENGTHS[FIRST_TRIED + 1 :], STRENGTHS[FIRST_TRIED - 1 :: -1]):
        for trial in map(fit, onward):
            if np.linalg.norm(trial.held_out - targets) >= np.linalg.norm(best.held_out - targets):
                break
            best = trial
        if best is not first:
            break
    return best


class Equations(NamedTuple):
    """KᵀK and KᵀY. Those of blocks of bags add up."""

    gram: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, embeddings: np.ndarray, targets: sp.csr_array | np.ndarray, landmarks: Landmarks) -> "Equations":
        similar = _kernel(embeddings, landmarks)
        return cls(similar.T @ similar, (targets.T @ similar).T)


def fit_from_equations(
    equations: Equations, landmarks: Landmarks, strength: float, embeddings: np.ndarray, targets: np.ndarray
) -> Fit:
    """Solve the summed equations, and leave out in turn each of some of the bags that are in them."""
    system = landmarks.among_themselves(JITTER)
    system += 1
    system *= strength
    system += equations.gram
    system[np.diag_indices_from(system)] += ROUNDING * equations.gram.trace()
    factor = cholesky(system.T, overwrite_a=True, check_finite=False)
    coefficients = cho_solve((factor, False), equations.moments, check_finite=False)
    similar = _kernel(embeddings, landmarks)
    errors = targets - similar @ coefficients
    whitened = solve_triangular(factor, similar.T, trans="T", overwrite_b=True, check_finite=False)
    errors /= np.maximum(1 - np.einsum("ij,ij->j", whitened, whitened), 1e-6)[:, None]
    return Fit(Head(landmarks, strength, coefficients.astype(np.float32)), (targets - errors).astype(np.float32))


def _kernel(embeddings: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """In float64, which squaring it needs."""
    similar = np.empty((len(embeddings), len(landmarks.partners)))
    for start in range(0, len(embeddings), TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        np.add(landmarks.affinities(embeddings[rows]), 1, out=similar[rows], dtype=float)
    return similar
