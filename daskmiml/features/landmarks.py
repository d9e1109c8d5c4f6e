"""The landmark feature map: a row becomes its Gaussian affinities to some fixed rows, its landmarks."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.scaling import Scaling, fit_scaling


@component("landmark-map")
class LandmarkMap(NamedTuple):
    scaling_name: str
    scaling: Scaling
    landmarks: Landmarks
    whitening: np.ndarray | None = None  # large, so only what uses it carries it

    @classmethod
    def fit(
        cls, sample: np.ndarray, n_landmarks: int, sharpness: float, scaling_name: str | None = None
    ) -> "LandmarkMap":
        """The landmarks are the first distinct rows of a sample in random order. By default rows aren't scaled."""
        scaling = Scaling() if scaling_name is None else fit_scaling(scaling_name, sample)
        scaled = scaling.apply(sample[: 2 * n_landmarks])  # twice as many, in case half of them are repeats
        first_places: dict[bytes, int] = {}
        for place, row in enumerate(scaled):
            first_places.setdefault(row.tobytes(), place)
        distinct = scaled[list(first_places.values())[:n_landmarks]]
        return cls(scaling_name or "none", scaling, Landmarks.at(distinct, sharpness))

    @property
    def n_landmarks(self) -> int:
        return len(self.landmarks.partners)

    @property
    def key(self) -> Hashable:
        """Among the maps of one model, those with equal keys give equal affinities."""
        return self.scaling_name, self.landmarks.rate, self.n_landmarks

    def whitened(self) -> "LandmarkMap":
        """With the whitening that `features` needs."""
        return self if self.whitening is not None else self._replace(whitening=self.landmarks.whitening())

    def without_whitening(self) -> "LandmarkMap":
        return self._replace(whitening=None)

    def affinities(self, x: np.ndarray) -> np.ndarray:
        return self.landmarks.affinities(self.scaling.apply(x))

    def features(self, x: np.ndarray) -> np.ndarray:
        """For a linear model: whitened affinities, whose dot products approximate the kernel, and a last 1."""
        return np.column_stack([self.affinities(x) @ self.whitening, np.ones(len(x), np.float32)])
