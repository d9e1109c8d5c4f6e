"""Gaussian affinities to a fixed set of landmarks, be they instances or bags."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.algebra import inverse_root

JITTER = 1e-3  # bounds the whitening where landmarks nearly repeat
MIDDLE_ROWS = 128  # the middle only has to be near the data, to keep float32 distances accurate
OUTLIER_FACTOR = 100  # in squared distance, beyond the ninth decile
LARGEST_COORDINATE = 1e12  # squares of larger ones could overflow float32
LOWEST_EXPONENT = -40  # keeps slow denormal numbers out of later products


@component("landmarks")
class Landmarks(NamedTuple):
    """exp(-rate d²) comes from one product: a row [x, |x|², 1] times `partners`, with x measured from `middle`."""

    middle: np.ndarray  # (width,)
    partners: np.ndarray  # (n_landmarks, width + 2): for a landmark z, the rate times [2z, -1, -|z|²]
    rate: float

    @classmethod
    def at(cls, points: np.ndarray, sharpness: float) -> "Landmarks":
        """The affinity falls to exp(-sharpness) at the mean squared distance between the points."""
        middle = np.median(points[:MIDDLE_ROWS], axis=0)
        centred = points - middle
        squared = np.einsum("ij,ij->i", centred, centred, dtype=float)
        usual = centred[squared <= OUTLIER_FACTOR * np.quantile(squared, 0.9)]  # outliers mustn't set the scale
        spread = 2 * usual.var(axis=0, dtype=float).sum()
        rate = sharpness / spread if spread > 1e-12 else 1.0  # any rate will do for points that are all the same
        partners = np.column_stack([2 * centred, -np.ones(len(points), np.float32), -squared.astype(np.float32)])
        return cls(middle, partners * np.float32(rate), float(rate))

    def affinities(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        rows = np.ones((len(x), x.shape[1] + 2), np.float32)
        centred = np.clip(x - self.middle, -LARGEST_COORDINATE, LARGEST_COORDINATE, out=rows[:, :-2])
        rows[:, -2] = np.einsum("ij,ij->i", centred, centred)
        return _exp_in_place(np.matmul(rows, self.partners.T, out=out))

    def whitening(self) -> np.ndarray:
        """Affinities times this have dot products that approximate the affinities between points (Nyström)."""
        return inverse_root(self.among_themselves(JITTER)).astype(np.float32)

    def among_themselves(self, jitter: float = 0.0) -> np.ndarray:
        """In float64, so that the least `jitter` on its diagonal makes it positive definite."""
        centred = self.partners[:, :-2] / np.float64(2 * self.rate)
        exponents = centred @ centred.T
        squared = exponents.diagonal().copy()
        exponents *= 2
        exponents -= squared
        exponents -= squared[:, None]
        exponents *= self.rate
        affinities = _exp_in_place(exponents)
        np.fill_diagonal(affinities, 1 + jitter)
        return affinities


def _exp_in_place(exponents: np.ndarray) -> np.ndarray:
    np.clip(exponents, LOWEST_EXPONENT, 0, out=exponents)
    return np.exp(exponents, out=exponents)
