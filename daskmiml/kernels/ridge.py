"""Kernel ridge regression from bag embeddings to labels, with leave-one-out scores in closed form.

The kernel is the Gaussian affinity to landmark bags, plus 1 for the intercept.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.kernels.gaussian import Landmarks

STRENGTHS = 10 ** np.arange(-2.5, 1.1, 1 / 3)
JITTER = 1e-4


class Head(NamedTuple):
    landmarks: Landmarks
    strength: float
    coefficients: np.ndarray  # (n_landmarks, n_labels)

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        return self.landmarks.affinities(embeddings) @ self.coefficients + self.coefficients.sum(axis=0)

    def influences(self, embedding: np.ndarray) -> np.ndarray:
        """The weight of each landmark bag's labels in one bag's scores, were the landmarks all the training."""
        similar = self.landmarks.among_themselves() + 1
        return np.linalg.solve(
            similar + self.strength * np.eye(len(similar)), self.landmarks.affinities(embedding)[0] + 1
        )


class Fit(NamedTuple):
    head: Head
    held_out: np.ndarray  # leave-one-out scores


def fit_exact(embeddings: np.ndarray, targets: np.ndarray, sharpness: float) -> Fit:
    """With every bag a landmark, and the strength that has the least leave-one-out error."""
    landmarks = Landmarks.at(embeddings, sharpness)
    values, vectors = np.linalg.eigh(landmarks.among_themselves() + 1)
    values, vectors = np.maximum(values, 0).astype(np.float32), vectors.astype(np.float32)
    projected, squares = vectors.T @ targets, vectors**2

    def solve(strength: float) -> tuple[np.ndarray, np.ndarray]:
        inverse = 1 / (values + np.float32(strength))
        coefficients = vectors @ (projected * inverse[:, None])
        return coefficients, coefficients / (squares @ inverse)[:, None]

    strength = min(STRENGTHS, key=lambda strength: np.sum(solve(strength)[1] ** 2))
    coefficients, errors = solve(strength)
    return Fit(Head(landmarks, float(strength), coefficients), targets - errors)


def normal_equations(embeddings: np.ndarray, targets: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """[KᵀK, KᵀY] for a block of bags. Blocks add up. Squaring K needs float64."""
    similar = np.add(landmarks.affinities(embeddings), 1, dtype=float)
    return np.hstack([similar.T @ similar, similar.T @ targets])


def fit_from_equations(
    equations: np.ndarray, landmarks: Landmarks, strength: float, embeddings: np.ndarray, targets: np.ndarray
) -> Fit:
    """Solve the summed equations, and leave out in turn each of some of the bags that are in them."""
    n = len(equations)
    system = landmarks.among_themselves()
    system += 1
    system[np.diag_indices(n)] += JITTER
    system *= strength
    system += equations[:, :n]
    similar = np.add(landmarks.affinities(embeddings), 1, dtype=float)
    solved = np.linalg.solve(system, np.hstack([equations[:, n:], similar.T]))
    coefficients, leverage = (
        solved[:, : targets.shape[1]],
        np.einsum("ij,ji->i", similar, solved[:, targets.shape[1] :]),
    )
    errors = (targets - similar @ coefficients) / np.maximum(1 - leverage, 1e-6)[:, None]
    return Fit(Head(landmarks, strength, coefficients.astype(np.float32)), (targets - errors).astype(np.float32))
