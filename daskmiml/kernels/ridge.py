"""Kernel ridge regression from bag embeddings to labels, with leave-one-out scores in closed form.

The kernel is the Gaussian affinity to landmark bags, plus 1 for the intercept.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from daskmiml.kernels.algebra import inverse_root
from daskmiml.kernels.gaussian import Landmarks

STRENGTHS = 10 ** np.arange(-2.5, 1.1, 1 / 3)
FIRST_TRIED = 7
JITTER = 1e-4
ROUNDING = 1e-13  # of a summed Gram matrix, beside its trace


class Head(NamedTuple):
    landmarks: Landmarks
    strength: float
    coefficients: np.ndarray  # (n_landmarks, n_labels)

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        return self.landmarks.affinities(embeddings) @ self.coefficients + self.coefficients.sum(axis=0)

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


def normal_equations(embeddings: np.ndarray, targets: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """[KᵀK, KᵀY] for a block of bags. Blocks add up. Squaring K needs float64."""
    similar = np.add(landmarks.affinities(embeddings), 1, dtype=float)
    return np.hstack([similar.T @ similar, similar.T @ targets])


def fit_from_equations(
    equations: np.ndarray, landmarks: Landmarks, strength: float, embeddings: np.ndarray, targets: np.ndarray
) -> Fit:
    """Solve the summed equations, and leave out in turn each of some of the bags that are in them."""
    gram, moments = np.hsplit(equations, [len(equations)])
    system = gram + strength * (landmarks.among_themselves(JITTER) + 1)
    system[np.diag_indices_from(system)] += ROUNDING * gram.trace()
    factor = cholesky(system, check_finite=False)
    coefficients = cho_solve((factor, False), moments, check_finite=False)
    similar = np.add(landmarks.affinities(embeddings), 1, dtype=float)
    errors = targets - similar @ coefficients
    whitened = solve_triangular(factor, similar.T, trans="T", overwrite_b=True, check_finite=False)
    errors /= np.maximum(1 - np.einsum("ij,ij->j", whitened, whitened), 1e-6)[:, None]
    return Fit(Head(landmarks, strength, coefficients.astype(np.float32)), (targets - errors).astype(np.float32))
