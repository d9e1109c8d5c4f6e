"""Gaussian affinities to a fixed set of landmarks, be they instances or bags."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.algebra import inverse_root

JITTER = 1e-3


@component("landmarks")
class Landmarks(NamedTuple):
    """exp(-rate d²) comes from one product: a row [x, |x|², 1] times `partners`."""

    middle: np.ndarray  # (width,)
    partners: np.ndarray  # (n_landmarks, width + 2)
    rate: float

    @classmethod
    def at(cls, points: np.ndarray, sharpness: float) -> "Landmarks":
        """The affinity falls to exp(-sharpness) at the mean squared distance between the points."""
        middle = np.median(points[:128], axis=0)
        centred = points - middle
        squared = np.einsum("ij,ij->i", centred, centred, dtype=float)
        # Outliers mustn't set the scale.
        usual = centred[squared <= 100 * np.quantile(squared, 0.9)]
        spread = 2 * usual.var(axis=0, dtype=float).sum()
        rate = sharpness / spread if spread > 1e-12 else 1.0
        partners = np.column_stack([2 * centred, -np.ones(len(points), np.float32), -squared.astype(np.float32)])
        return cls(middle, partners * np.float32(rate), float(rate))

    def points(self) -> np.ndarray:
        return self.partners[:, :-2] / np.float32(2 * self.rate) + self.middle

    def affinities(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        rows = np.ones((len(x), x.shape[1] + 2), np.float32)
        centred = np.clip(x - self.middle, -1e12, 1e12, out=rows[:, :-2])
        rows[:, -2] = np.einsum("ij,ij->i", centred, centred)
        exponents = np.matmul(rows, self.partners.T, out=out)
        # The lower bound keeps slow denormal numbers out of later products.
        return np.exp(np.clip(exponents, -40, 0, out=exponents), out=exponents)

    def whitening(self) -> np.ndarray:
        """Affinities times this have dot products that approximate the affinities between points (Nyström)."""
        return inverse_root(self.among_themselves(JITTER)).astype(np.float32)

    def among_themselves(self, jitter: float = 0.0) -> np.ndarray:
        """In float64, so that the least `jitter` on its diagonal makes it positive definite."""
        centred = self.partners[:, :-2] / np.float64(2 * self.rate)
        products = centred @ centred.T
        squared = products.diagonal().copy()
        products *= 2
        products -= squared
        products -= squared[:, None]
        products *= self.rate
        np.exp(np.clip(products, -40, 0, out=products), out=products)
        np.fill_diagonal(products, 1 + jitter)
        return products
