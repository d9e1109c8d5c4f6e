"""Bag embeddings: a view turns each instance into features, and a pool gathers them over the bag.

| pool | the bag becomes |
|---|---|
| mean | the sum of its affinities to the landmarks, whitened and of unit length: the set kernel's features |
| max | its highest affinity to each landmark |
| centroid | the direction of its mean instance |
| extremes | the mean, maximum and minimum of each feature |
| witness | the highest score that any of its instances gets from a linear readout of the affinities |
| radius | the distance from the centre to its nearest instance |
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.jit import kernel, plain
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.kernels.scaling import Scaling, lengths, shortened

TILE_ROWS = 256


class View(NamedTuple):
    name: str
    scaling: Scaling
    landmarks: Landmarks

    def affinities(self, x: np.ndarray) -> np.ndarray:
        return self.landmarks.affinities(self.scaling.apply(x))


class Pool(NamedTuple):
    view: View
    kind: str
    matrix: np.ndarray | None = None  # the whitening of a mean, or the readout of a witness

    def columns(self) -> np.ndarray:
        """For each column of the partial result, whether it is a maximum and not a sum."""
        n_landmarks, width = self.view.landmarks.partners.shape[0], len(self.view.landmarks.middle)
        sums, maxima = {
            "mean": (n_landmarks, 0),
            "max": (0, n_landmarks),
            "centroid": (width, 0),
            "extremes": (width + 1, 2 * width),
            "witness": (0, 0 if self.matrix is None else self.matrix.shape[1]),
            "radius": (0, 1),
        }[self.kind]
        return np.arange(sums + maxima) >= sums

    def features(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        match self.kind:
            case "centroid":
                return scaled - self.view.landmarks.middle
            case "extremes":
                return np.column_stack([np.ones(len(scaled), np.float32), scaled, scaled, -scaled])
            case "witness":
                return affinities @ self.matrix
            case "radius":
                return -lengths(scaled).astype(np.float32)[:, None]
        return affinities

    def finish(self, partial: np.ndarray) -> np.ndarray:
        match self.kind:
            case "mean":
                return shortened(shortened(partial) @ self.matrix)
            case "centroid":
                return shortened(partial)
            case "extremes":
                means, extremes = np.split(partial[:, 1:], [partial.shape[1] // 3], axis=1)
                return np.column_stack([means / partial[:, :1], extremes])
            case "radius":
                return -partial
        return partial


def pool_block(x: np.ndarray, offsets: np.ndarray, pools: Sequence[Pool]) -> np.ndarray:
    """The partial results of all pools side by side, for the bags that `offsets` cuts `x` into."""
    columns = [pool.columns() for pool in pools]
    starts = np.cumsum([0, *map(len, columns)])
    out = np.empty((len(offsets) - 1, starts[-1]), np.float32)
    out[:] = np.where(np.concatenate(columns), -np.inf, 0)
    bags = bag_numbers(offsets)
    for view in {pool.view.name: pool.view for pool in pools}.values():
        sharing = [p for p, pool in enumerate(pools) if pool.view.name == view.name]
        needs_landmarks = any(pools[p].kind in ("mean", "max", "witness") for p in sharing)
        tile = np.empty((min(TILE_ROWS, len(x)), len(view.landmarks.partners)), np.float32)
        for start in range(0, len(x), TILE_ROWS):
            scaled = view.scaling.apply(x[start : start + TILE_ROWS])
            affinities = view.landmarks.affinities(scaled, tile[: len(scaled)]) if needs_landmarks else tile
            for p in sharing:
                features = plain(pools[p].features(scaled, affinities))
                _gather(features, bags[start : start + TILE_ROWS], np.count_nonzero(~columns[p]), out, starts[p])
    return out


def merge_partials(maxima: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(maxima, np.maximum(a, b), a + b)


def finish_block(partials: np.ndarray, pools: Sequence[Pool]) -> list[np.ndarray]:
    """Each pool's embeddings."""
    parts = np.split(partials, np.cumsum([len(pool.columns()) for pool in pools])[:-1], axis=1)
    return [pool.finish(part) for pool, part in zip(pools, parts, strict=True)]


@kernel
def _gather(features: np.ndarray, bags: np.ndarray, n_sums: int, out: np.ndarray, start: int) -> None:
    for row in range(len(features)):
        sums, terms = out[bags[row], start : start + n_sums], features[row, :n_sums]
        for column in range(len(terms)):
            sums[column] += terms[column]
        maxima, rivals = out[bags[row], start + n_sums :], features[row, n_sums:]
        for column in range(len(rivals)):
            maxima[column] = rivals[column] if rivals[column] > maxima[column] else maxima[column]
