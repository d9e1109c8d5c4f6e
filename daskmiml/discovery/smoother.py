"""Ridge regression with an intercept, for many targets in turn on the same rows."""

import numpy as np

from daskmiml.kernels.ridge import Ridge, leave_one_out

ROUNDING_PENALTY = 1e-6  # of the largest sum of squares; it outweighs the rounding of unscaled features
HIGHEST_LEVERAGE = 0.999  # a held-out fit divides by one less the leverage, which magnifies float32's rounding


class Smoother:
    """It keeps the whitened features, so that each new target costs only two thin products."""

    def __init__(self, features: np.ndarray, strength: float) -> None:
        self.mean = features.mean(axis=0)
        centred = features - self.mean
        gram = (centred.T @ centred).astype(float)
        penalty = strength + ROUNDING_PENALTY * gram.diagonal().max()
        ridge = Ridge(gram + penalty * np.eye(len(gram)))
        self.root = ridge.root.astype(np.float32)
        self.basis = centred @ self.root  # the hat matrix is this times its transpose, plus 1/n
        leverages = np.einsum("ij,ij->i", self.basis, self.basis) + 1 / len(features)
        self.leverages = np.minimum(leverages, HIGHEST_LEVERAGE)

    def held_out(self, targets: np.ndarray) -> np.ndarray:
        """Each row's fit without its own targets."""
        targets = targets.astype(np.float32)
        fitted = self.basis @ (self.basis.T @ targets) + targets.mean(axis=0)
        return leave_one_out(targets, fitted, self.leverages)

    def weights(self, targets: np.ndarray) -> np.ndarray:
        """For features whose last column is ones, so that the last row is the intercepts."""
        weights = self.root @ (self.basis.T @ targets)
        weights[-1] = 0  # keeps that column out of the mean fit below
        weights[-1] = targets.mean(axis=0) - self.mean @ weights
        return weights
