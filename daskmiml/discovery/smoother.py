"""Ridge regression for many targets in turn on the same rows."""

import numpy as np

from daskmiml.kernels.ridge import Ridge, leave_one_out

ROUNDING_PENALTY = 1e-6  # of the largest sum of squares; it outweighs the rounding of unscaled features
HIGHEST_LEVERAGE = 0.999  # a held-out fit divides by one less the leverage, which magnifies float32's rounding


class Smoother:
    """It keeps the whitened features, so that each new target costs only two thin products.

    The features' last column is ones, and is centred away. So the last row of the weights is the intercepts.
    """

    def __init__(self, features: np.ndarray, strength: float, *, has_intercept: bool = True) -> None:
        self.row_share = np.float32(has_intercept / len(features))  # of each row's target, in the intercept
        self.mean = features.mean(axis=0) * has_intercept
        self.mean[-1] = features[0, -1]
        centred = features - self.mean
        gram = (centred.T @ centred).astype(float)
        penalty = strength + ROUNDING_PENALTY * gram.diagonal().max()
        ridge = Ridge(gram + penalty * np.eye(len(gram)))
        self.root = ridge.root.astype(np.float32)
        self.basis = centred @ self.root  # the hat matrix is this times its transpose, plus the row's share
        leverages = np.einsum("ij,ij->i", self.basis, self.basis) + self.row_share
        self.leverages = np.minimum(leverages, HIGHEST_LEVERAGE)

    def held_out(self, targets: np.ndarray) -> np.ndarray:
        """Each row's fit without its own targets."""
        targets = targets.astype(np.float32)
        fitted = self.basis @ (self.basis.T @ targets) + self.row_share * targets.sum(axis=0)
        return leave_one_out(targets, fitted, self.leverages)

    def weights(self, targets: np.ndarray) -> np.ndarray:
        targets = targets.astype(np.float32)
        weights = self.root @ (self.basis.T @ targets)
        weights[-1] = 0  # keeps that column out of the mean fit below
        weights[-1] = self.row_share * targets.sum(axis=0) - self.mean @ weights
        return weights
