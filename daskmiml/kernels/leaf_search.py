"""Near neighbours among narrow points in nearly linear time: halve them at random, and search each leaf in full.

It may miss a neighbour at the usual distance, but seldom one that is far closer.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

WHOLE_POINTS = 2000  # up to here one exact search costs no more than the trees
LEAF_POINTS = 256  # at most; the cost for each point grows with these
N_TREES = 4  # two close points that one tree in five parts are then parted by all once in 600 times
TILE_ROWS = 256  # their distances stay in the processor's cache


class Neighbors(NamedTuple):
    """Each (n_points, k), the nearest first. A point isn't its own neighbour."""

    rows: np.ndarray
    distances: np.ndarray


def leaf_neighbors(points: np.ndarray, k: int) -> Neighbors:
    """`k` must be less than the number of points, and than half of LEAF_POINTS."""
    if len(points) <= WHOLE_POINTS:
        return _exact(points, k)
    rng = np.random.default_rng(0)
    best = Neighbors(np.full((len(points), k), -1, np.int32), np.full((len(points), k), np.inf, np.float32))
    for _ in range(N_TREES):
        for leaf in _leaves(points, np.arange(len(points)), rng):
            found = _exact(points[leaf], k)
            rows = leaf[found.rows]
            is_known = (rows[:, :, None] == best.rows[leaf][:, None, :]).any(axis=2)
            rows = np.hstack([best.rows[leaf], rows])
            distances = np.hstack([best.distances[leaf], np.where(is_known, np.inf, found.distances)])
            nearest = np.argsort(distances, axis=1)[:, :k]
            best.rows[leaf] = np.take_along_axis(rows, nearest, axis=1)
            best.distances[leaf] = np.take_along_axis(distances, nearest, axis=1)
    return best


def _leaves(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if len(rows) <= LEAF_POINTS:
        yield rows
        return
    first, second = rng.choice(rows, 2, replace=False)
    order = np.argpartition(points[rows] @ (points[first] - points[second]), len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        yield from _leaves(points, half, rng)


def _exact(points: np.ndarray, k: int) -> Neighbors:
    centred = points - points.mean(axis=0, dtype=float)  # in float64, since the smallest distances matter most
    squared_lengths = np.einsum("ij,ij->i", centred, centred)
    found = Neighbors(np.empty((len(points), k), np.int32), np.empty((len(points), k), np.float32))
    for start in range(0, len(points), TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        partial = (-2 * centred[rows]) @ centred.T  # the squared distances, less the row's squared length
        partial += squared_lengths
        np.fill_diagonal(partial[:, start:], np.inf)
        nearest = np.argpartition(partial, k - 1, axis=1)[:, :k]
        squared = np.take_along_axis(partial, nearest, axis=1) + squared_lengths[rows, None]
        order = np.argsort(squared, axis=1)
        found.rows[rows] = np.take_along_axis(nearest, order, axis=1)
        found.distances[rows] = np.sqrt(np.maximum(np.take_along_axis(squared, order, axis=1), 0))
    return found
