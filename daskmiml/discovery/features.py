"""From a row or a bag to a point, and from a point to the features of a linear classifier."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.held import HeldBags
from daskmiml.discovery.settings import FeatureSettings
from daskmiml.discovery.smoother import Design
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.pools import CentroidPool, MeanPool, Pool, finish_block, pool_block
from daskmiml.kernels.scaling import Scaling, fit_scaling

SAMPLE_INSTANCES = 2048  # for the scaling and the instance landmarks; it bounds their cost at every review
INSTANCE_LANDMARKS = 256  # more describe a bag more finely, but every instance is compared with each
INSTANCE_SHARPNESS = 1.0  # an affinity is 1/e at the landmarks' mean squared distance
OWN_AFFINITY = 0.9999  # a landmark's to itself is 1, but for rounding
CENTROID_WEIGHT = 1.0  # both pools have unit length, and this one sets the scale of a bag's point
MEAN_POOL_WEIGHT = 0.5  # higher lets a bag's mix of instances count for more beside its centroid


@component("stream-feature-map")
class FeatureMap(NamedTuple):
    scaling: Scaling
    pools: list[Pool]  # none for a model of rows
    landmark_map: LandmarkMap | None = None  # of points; whitened only while learning
    averages_first: bool = True  # without pools, a bag's mean is scaled; the first release scaled its instances

    def points(self, instances: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        if self.pools:
            partials = pool_block(instances, offsets, self.pools)
            centroids, means = finish_block(partials, self.pools)
            return np.hstack([np.float32(CENTROID_WEIGHT) * centroids, np.float32(MEAN_POOL_WEIGHT) * means])
        if self.averages_first:
            return self.scaling.apply(bag_means(instances, offsets))
        return bag_means(self.scaling.apply(instances), offsets)

    def with_landmarks(
        self, points: np.ndarray, settings: FeatureSettings, rng: np.random.Generator, priorities: np.ndarray
    ) -> "FeatureMap":
        """Whitened, with landmarks that are drawn from these points in proportion to their priorities."""
        if not settings.n_landmarks:
            return self._replace(landmark_map=None)
        order = np.argsort(rng.standard_exponential(len(points)) / priorities)
        landmark_map = LandmarkMap.fit(points[order], settings.n_landmarks, settings.sharpness)
        return self._replace(landmark_map=landmark_map.whitened())

    def raw_features(self, points: np.ndarray) -> np.ndarray:
        """To score with: not whitened."""
        return points if self.landmark_map is None else self.landmark_map.affinities(points)

    def design(self, points: np.ndarray) -> Design:
        """To learn from. The map must be whitened."""
        ones = np.ones(len(points), np.float32)
        if self.landmark_map is None:
            return Design(np.column_stack([points, ones]))
        affinities = self.landmark_map.affinities(points)
        nearest = affinities.argmax(axis=1)
        is_landmark = affinities[np.arange(len(points)), nearest] > OWN_AFFINITY
        whitening = self.landmark_map.whitening
        return Design(np.column_stack([affinities @ whitening, ones]), np.where(is_landmark, nearest, -1), whitening)

    def whitened(self) -> "FeatureMap":
        """With the whitening that `design` and `classifier` need."""
        if self.landmark_map is None:
            return self
        return self._replace(landmark_map=self.landmark_map.whitened())

    def classifier(self, weights: np.ndarray) -> "Classifier":
        """From weights on a design's features. Folding the whitening into them makes scoring several times cheaper."""
        slopes = weights[:-1]
        scoring_map = self
        if self.landmark_map is not None:
            slopes = self.landmark_map.whitening @ slopes
            scoring_map = self._replace(landmark_map=self.landmark_map.without_whitening())
        return Classifier(map=scoring_map, slopes=np.ascontiguousarray(slopes), intercepts=weights[-1].copy())


@component("stream-classifier")
class Classifier(NamedTuple):
    map: FeatureMap
    slopes: np.ndarray  # (n_raw_features, n_columns)
    intercepts: np.ndarray

    @property
    def n_columns(self) -> int:
        return len(self.intercepts)

    def scores(self, raw_features: np.ndarray) -> np.ndarray:
        return raw_features @ self.slopes + self.intercepts

    def scores_of_bags(self, instances: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return self.scores(self.map.raw_features(self.map.points(instances, offsets)))

    def without_columns(self) -> "Classifier":
        return self._replace(slopes=self.slopes[:, :0], intercepts=self.intercepts[:0])

    def beside(self, other: "Classifier") -> "Classifier":
        """With the columns of another on the same map."""
        slopes = np.hstack([self.slopes, other.slopes])
        intercepts = np.concatenate([self.intercepts, other.intercepts])
        return self._replace(slopes=slopes, intercepts=intercepts)


def bag_means(instances: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    if len(instances) == len(offsets) - 1:
        return instances
    sums = np.add.reduceat(instances, offsets[:-1], dtype=np.result_type(instances.dtype, np.float32))
    return sums / np.diff(offsets).astype(np.float32)[:, None]


def fit_feature_map(bags: HeldBags, settings: FeatureSettings, seed: int) -> tuple[FeatureMap, np.ndarray]:
    """A whitened map whose landmarks are drawn from these bags, and the bags' points."""
    rng = np.random.default_rng(seed)
    feature_map = map_to_points(bags, settings, rng)
    points = feature_map.points(bags.instance_column, bags.offsets)
    return feature_map.with_landmarks(points, settings, rng, np.ones(len(points))), points


def map_to_points(bags: HeldBags, settings: FeatureSettings, rng: np.random.Generator) -> FeatureMap:
    """A map without landmarks of points."""
    rows = bags.instance_column if settings.pooled else bag_means(bags.instance_column, bags.offsets)
    sample = rows[rng.permutation(len(rows))[:SAMPLE_INSTANCES]]
    if not settings.pooled:
        return FeatureMap(scaling=fit_scaling(settings.scaling, sample), pools=[])
    instance_map = LandmarkMap.fit(sample, INSTANCE_LANDMARKS, INSTANCE_SHARPNESS, settings.scaling)
    pools = [CentroidPool(instance_map), MeanPool(instance_map.whitened())]
    return FeatureMap(scaling=instance_map.scaling, pools=pools)
