"""Ridge regression for many targets in turn on the same rows."""

from typing import NamedTuple

import numpy as np

from daskmiml.kernels.ridge import Ridge, leave_one_out
from daskmiml.kernels.scaling import shortened

ROUNDING_PENALTY = 1e-6  # of the largest sum of squares; it outweighs the rounding of unscaled features
HIGHEST_LEVERAGE = 0.999  # a held-out fit divides by one less the leverage, which magnifies float32's rounding


class Design(NamedTuple):
    """The rows to learn from."""

    features: np.ndarray  # whitened affinities, or points, and a last column of ones
    own_landmarks: np.ndarray | None = None  # the landmark that each row is, or -1
    whitening: np.ndarray | None = None  # from weights on the features to weights on the landmarks

    def take(self, rows: np.ndarray) -> "Design":
        own_landmarks = None if self.own_landmarks is None else self.own_landmarks[rows]
        return self._replace(features=self.features[rows], own_landmarks=own_landmarks)


class Smoother:
    """It keeps the whitened features, so that each new target costs only two thin products.

    The features' last column is ones, and is centred away. So the last row of the weights is the intercepts.
    """

    def __init__(self, design: Design, strength: float, *, has_intercept: bool = True) -> None:
        features = design.features
        self.row_share = np.float32(has_intercept / len(features))  # of each row's target, in the intercept
        self.mean = features.mean(axis=0)
        self.mean[:-1] *= has_intercept
        centred = features - self.mean
        gram = (centred.T @ centred).astype(float)
        penalty = strength + ROUNDING_PENALTY * gram.diagonal().max()
        ridge = Ridge(gram + penalty * np.eye(len(gram)))
        self.root = ridge.root.astype(np.float32)
        self.basis = centred @ self.root  # the hat matrix is this times its transpose, plus the row's share
        leverages = np.einsum("ij,ij->i", self.basis, self.basis) + self.row_share

        # A row that is a landmark is fitted better than any new row would be, so its held-out fit goes without that
        # landmark. In the basis, holding one landmark's weight at zero takes away one direction.
        self.landmark_rows = np.zeros(0, int)
        self.lost = np.zeros((0, len(gram)), np.float32)
        if design.own_landmarks is not None and design.whitening is not None:
            self.landmark_rows = np.flatnonzero(design.own_landmarks >= 0)
            directions = shortened(design.whitening @ self.root[:-1])[design.own_landmarks[self.landmark_rows]]
            lengths = np.einsum("ij,ij->i", self.basis[self.landmark_rows], directions)
            self.lost = lengths[:, None] * directions
            leverages[self.landmark_rows] -= lengths**2
        self.leverages = np.minimum(leverages, HIGHEST_LEVERAGE)

    def held_out(self, targets: np.ndarray) -> np.ndarray:
        """Each row's fit without its own targets."""
        targets = targets.astype(np.float32)
        moments = self.basis.T @ targets
        fitted = self.basis @ moments + self.row_share * targets.sum(axis=0)
        fitted[self.landmark_rows] -= self.lost @ moments
        return leave_one_out(targets, fitted, self.leverages)

    def weights(self, targets: np.ndarray) -> np.ndarray:
        targets = targets.astype(np.float32)
        weights = self.root @ (self.basis.T @ targets)
        weights[-1] = 0  # keeps that column out of the mean fit below
        weights[-1] = self.row_share * targets.sum(axis=0) - self.mean @ weights
        return weights
