"""Bag features. A pool turns each instance into a row, and gathers the rows of a bag by sums and maxima.

That takes three steps, so that a bag may straddle blocks of instances: `pool_block`, `merge_partials` and
`finish_block`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskmiml.components import component
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.kernels.jit import kernel, plain
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.kernels.scaling import lengths, shortened

TILE_ROWS = 256  # their affinities to 1,000 landmarks stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Pool(ABC):
    """A partial result has `n_sums` columns that add up over a bag's instances, and then `n_maxima` that don't."""

    map: LandmarkMap

    kind: ClassVar[str]
    uses_affinities: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"{self.map.scaling_name} {self.kind}"

    @property
    def n_sums(self) -> int:
        return 0

    @property
    def n_maxima(self) -> int:
        return 0

    @property
    def partial_width(self) -> int:
        return self.n_sums + self.n_maxima

    @property
    def width(self) -> int:
        """Of the finished features."""
        return self.partial_width

    @abstractmethod
    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        """Each instance's row of the partial result."""

    def finish(self, partial: np.ndarray) -> np.ndarray:
        return partial


@component("mean-pool")
class MeanPool(Pool):
    """The sum of the affinities, whitened and of unit length: the set kernel's features. Its map is whitened."""

    kind = "mean"

    @property
    def n_sums(self) -> int:
        return self.map.n_landmarks

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return affinities

    def finish(self, partial: np.ndarray) -> np.ndarray:
        return shortened(shortened(partial) @ self.map.whitening)


@component("max-pool")
class MaxPool(Pool):
    """The highest affinity to each landmark."""

    kind = "max"

    @property
    def n_maxima(self) -> int:
        return self.map.n_landmarks

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return affinities


@component("histogram-pool")
class HistogramPool(Pool):
    """Each instance shares one vote among the landmarks. The votes' square roots keep a common kind from ruling."""

    kind = "histogram"

    @property
    def n_sums(self) -> int:
        return self.map.n_landmarks

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return affinities / affinities.sum(axis=1, keepdims=True)  # an affinity is never zero

    def finish(self, partial: np.ndarray) -> np.ndarray:
        return shortened(np.sqrt(partial))


@component("relative-max-pool")
class RelativeMaxPool(MaxPool):
    """As `MaxPool`, with each instance's affinities of unit length, so that one in a sparse region counts fully."""

    kind = "relative max"

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        squares = np.einsum("ij,ij->i", affinities, affinities)  # float32 holds the square of the least affinity
        return affinities / np.sqrt(squares)[:, None]


@component("centroid-pool")
class CentroidPool(Pool):
    """The direction of the mean instance, seen from the middle of the landmarks."""

    kind = "centroid"
    uses_affinities = False

    @property
    def n_sums(self) -> int:
        return len(self.map.landmarks.middle)

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return scaled - self.map.landmarks.middle

    def finish(self, partial: np.ndarray) -> np.ndarray:
        return shortened(partial)


@component("extremes-pool")
class ExtremesPool(Pool):
    """The mean, the maximum and the negated minimum of each feature."""

    kind = "extremes"
    uses_affinities = False

    @property
    def n_sums(self) -> int:
        return 1 + len(self.map.landmarks.middle)  # the first counts the instances

    @property
    def n_maxima(self) -> int:
        return 2 * len(self.map.landmarks.middle)

    @property
    def width(self) -> int:
        return self.partial_width - 1

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(scaled), np.float32), scaled, scaled, -scaled])

    def finish(self, partial: np.ndarray) -> np.ndarray:
        counts = partial[:, :1]
        sums = partial[:, 1 : self.n_sums]
        return np.column_stack([sums / counts, partial[:, self.n_sums :]])


@component("radius-pool")
class RadiusPool(Pool):
    """The distance from the centre to the nearest instance."""

    kind = "radius"
    uses_affinities = False

    @property
    def n_maxima(self) -> int:
        return 1

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return -lengths(scaled).astype(np.float32)[:, None]  # negated, so that the maximum is the nearest

    def finish(self, partial: np.ndarray) -> np.ndarray:
        return -partial


def maximum_columns(pools: Sequence[Pool]) -> np.ndarray:
    """For each column of the pools' partial results, whether it is a maximum and not a sum."""
    return np.concatenate([np.arange(pool.partial_width) >= pool.n_sums for pool in pools])


def pool_block(x: np.ndarray, offsets: np.ndarray, pools: Sequence[Pool]) -> np.ndarray:
    """The partial results of all pools side by side, for the bags that `offsets` cuts `x` into."""
    first_columns = _first_columns(pools)
    partials = np.empty((len(offsets) - 1, first_columns[-1]), np.float32)
    partials[:] = np.where(maximum_columns(pools), -np.inf, 0)
    bags = bag_numbers(offsets)
    # Pools on one map share its scaling and its affinities, which are most of the work.
    for key, feature_map in {pool.map.key: pool.map for pool in pools}.items():
        sharing = [place for place, pool in enumerate(pools) if pool.map.key == key]
        uses_affinities = any(pools[place].uses_affinities for place in sharing)
        buffer = np.empty((min(TILE_ROWS, len(x)), feature_map.n_landmarks), np.float32)
        for start in range(0, len(x), TILE_ROWS):
            tile = slice(start, start + TILE_ROWS)
            scaled = feature_map.scaling.apply(x[tile])
            affinities = buffer[: len(scaled)]
            if uses_affinities:
                feature_map.landmarks.affinities(scaled, out=affinities)
            for place in sharing:
                rows = plain(pools[place].of_instances(scaled, affinities))
                _gather(rows, bags[tile], pools[place].n_sums, partials, first_columns[place])
    return partials


def merge_partials(is_maximum: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(is_maximum, np.maximum(first, second), first + second)


def finish_block(partials: np.ndarray, pools: Sequence[Pool]) -> list[np.ndarray]:
    """Each pool's features."""
    parts = np.split(partials, _first_columns(pools)[1:-1], axis=1)
    return [pool.finish(part) for pool, part in zip(pools, parts, strict=True)]


def _first_columns(pools: Sequence[Pool]) -> np.ndarray:
    return np.cumsum([0, *(pool.partial_width for pool in pools)])


@kernel
def _gather(rows: np.ndarray, bags: np.ndarray, n_sums: int, partials: np.ndarray, first_column: int) -> None:
    """Add each instance's row into its bag's. The loops run over slices, which lets the compiler vectorise them."""
    for instance in range(len(rows)):
        partial = partials[bags[instance], first_column:]
        terms = rows[instance, :n_sums]
        for column in range(len(terms)):
            partial[column] += terms[column]
        maxima = partial[n_sums:]
        candidates = rows[instance, n_sums:]
        for column in range(len(candidates)):
            maxima[column] = candidates[column] if candidates[column] > maxima[column] else maxima[column]
