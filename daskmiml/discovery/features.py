"""From a row or a bag to a point, and from a point to the features of a linear classifier."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.discovery.rows import Rows
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.pools import CentroidPool, MeanPool, Pool, finish_block, pool_block
from daskmiml.kernels.algebra import inverse_root
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.scaling import Scaling, fit_scaling

INSTANCE_LANDMARKS = 256
INSTANCE_SHARPNESS, POINT_SHARPNESS = 1.0, 1.3
POOL_WEIGHTS = (1.0, 0.5)
SAMPLE_ROWS = 2048


@component("stream-feature-settings")
class MapSettings(NamedTuple):
    scaling: str
    n_landmarks: int  # 0 keeps the classifier linear in the points
    pooled: bool  # whether the objects are bags


@component("stream-feature-map")
class FeatureMap(NamedTuple):
    scaling: Scaling
    pools: list[Pool]
    landmarks: Landmarks | None = None
    whitening: np.ndarray | None = None  # only while learning

    @classmethod
    def fit(cls, rows: Rows, settings: MapSettings, seed: int) -> tuple["FeatureMap", np.ndarray]:
        """A map whose landmarks are drawn from these rows, and their points."""
        rng = np.random.default_rng(seed)
        sample = rows.values[rng.permutation(len(rows.values))[:SAMPLE_ROWS]]
        if settings.pooled:
            instance_map = LandmarkMap.fit(sample, INSTANCE_LANDMARKS, INSTANCE_SHARPNESS, settings.scaling)
            fitted = cls(instance_map.scaling, [CentroidPool(instance_map), MeanPool(instance_map.whitened())])
        else:
            fitted = cls(fit_scaling(settings.scaling, sample), [])
        points = fitted.points(rows.values, rows.offsets)
        if settings.n_landmarks:
            landmarks = Landmarks.at(points[rng.permutation(len(points))[: settings.n_landmarks]], POINT_SHARPNESS)
            fitted = fitted._replace(landmarks=landmarks, whitening=landmarks.whitening())
        return fitted, points

    def points(self, instances: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        if self.pools:
            parts = finish_block(pool_block(instances, offsets, self.pools), self.pools)
            return np.hstack([np.float32(weight) * part for weight, part in zip(POOL_WEIGHTS, parts, strict=True)])
        scaled = self.scaling.apply(instances)
        if len(scaled) == len(offsets) - 1:
            return scaled
        return np.add.reduceat(scaled, offsets[:-1]) / np.diff(offsets).astype(np.float32)[:, None]

    def raw_features(self, points: np.ndarray) -> np.ndarray:
        return points if self.landmarks is None else self.landmarks.affinities(points)

    def features(self, points: np.ndarray) -> np.ndarray:
        """To learn from: whitened, and with a last column of ones for the intercept."""
        raw = self.raw_features(points)
        return np.column_stack([raw if self.landmarks is None else raw @ self.whitening, np.ones(len(raw), np.float32)])

    def classifier(self, weights: np.ndarray) -> "Classifier":
        """From weights on `features`. Folding the whitening into them makes scoring several times cheaper."""
        slopes = weights[:-1] if self.landmarks is None else self.whitening @ weights[:-1]
        return Classifier(self._replace(whitening=None), np.ascontiguousarray(slopes), weights[-1].copy())


@component("stream-classifier")
class Classifier(NamedTuple):
    map: FeatureMap
    slopes: np.ndarray  # (n_raw_features, n_columns)
    intercepts: np.ndarray

    def scores(self, raw_features: np.ndarray) -> np.ndarray:
        return raw_features @ self.slopes + self.intercepts

    def beside(self, other: "Classifier") -> "Classifier":
        """With the columns of another on the same map."""
        return Classifier(self.map, np.hstack([self.slopes, other.slopes]), np.r_[self.intercepts, other.intercepts])


class Smoother:
    """Ridge regression of any targets on fixed features, giving each row's fit without its own target."""

    def __init__(self, features: np.ndarray, strength: float) -> None:
        self.mean = features.mean(axis=0)
        centred = features - self.mean
        gram = (centred.T @ centred).astype(float)
        ridge = strength + 1e-6 * gram.diagonal().max()  # outweighs the rounding of unscaled features
        self.projection = inverse_root(gram + ridge * np.eye(len(gram))).astype(np.float32)
        self.basis = centred @ self.projection  # the hat matrix is this times its transpose, plus 1/n
        self.leverage = np.minimum(np.einsum("ij,ij->i", self.basis, self.basis) + 1 / len(features), 0.999)

    def held_out(self, targets: np.ndarray) -> np.ndarray:
        targets = targets.astype(np.float32)
        fitted = self.basis @ (self.basis.T @ targets) + targets.mean(axis=0)
        return ((fitted.T - self.leverage * targets.T) / (1 - self.leverage)).T

    def weights(self, targets: np.ndarray) -> np.ndarray:
        """For features whose last column is ones."""
        weights = self.projection @ (self.basis.T @ targets)
        weights[-1] = 0
        weights[-1] = targets.mean(axis=0) - self.mean @ weights
        return weights
