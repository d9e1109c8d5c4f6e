"""Cells for approximate search: their centres, and which of them each query probes."""

import numpy as np

from daskmiml.kernels import selection
from daskmiml.kernels.jit import kernel
from daskmiml.kernels.selection import NO_LIMIT, Points, Sketcher

BATCH = 2048


def as_centres(coordinates: np.ndarray, group: int = 0) -> Points:
    """Points in the space of sketches, which is centred already."""
    n, middle = len(coordinates), np.zeros(coordinates.shape[1], np.float32)
    return Sketcher(middle).points(coordinates, np.arange(n), np.full(n, group))


def nearest_cells(coordinates: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """(n, count): each row's nearest cells, the nearest first."""
    cells, reference = np.empty((len(coordinates), count), np.int32), as_centres(centres)
    for start in range(0, len(cells), BATCH):
        queries = as_centres(coordinates[start : start + BATCH], -1)
        found = selection.search(queries, np.full(len(queries.values), NO_LIMIT), reference, count)
        cells[start : start + BATCH] = selection.neighbor_indices(selection.nearest([found], count))
    return cells


def home_cells(coordinates: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each row's cell. A plain product is several times faster than `nearest_cells`, and near enough."""
    partners = np.column_stack([centres, -0.5 * np.einsum("ij,ij->i", centres, centres)]).T.copy()
    rows, size = np.column_stack([coordinates, np.ones(len(coordinates), np.float32)]), max(200_000 // len(centres), 64)
    tile, cells = np.empty((size, len(centres)), np.float32), np.empty(len(rows), np.int64)
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        np.matmul(part, partners, out=tile[: len(part)]).argmax(axis=1, out=cells[start : start + size])
    return cells


def cell_sums(coordinates: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """A step of k-means for one block: the sum of each cell's rows, and in a last column their number."""
    sums = np.zeros((len(centres), centres.shape[1] + 1))
    _add_rows(np.ascontiguousarray(coordinates), home_cells(coordinates, centres), sums)
    return sums


def in_tour_order(centres: np.ndarray) -> np.ndarray:
    """Ordered so that a run of cells is compact: the queries in it then probe few cells outside it."""
    if len(centres) <= 8:
        return centres
    centred = centres - centres.mean(axis=0)
    axis = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(3):
        axis = (centred @ axis) @ centred
        axis /= max(np.abs(axis).max(), 1e-30)
    return np.vstack([in_tour_order(half) for half in np.array_split(centres[np.argsort(centred @ axis)], 2)])


@kernel
def visitors(probes: np.ndarray, first: int, last: int, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Turn those columns of `probes` round: the queries of each cell, cell after cell, and where each cell's start."""
    starts = np.zeros(n_cells + 2, np.int64)
    for query in range(len(probes)):
        for rank in range(first, last):
            starts[probes[query, rank] + 2] += 1
    for cell in range(n_cells):
        starts[cell + 2] += starts[cell + 1]
    queries = np.empty(starts[-1], np.int32)
    for query in range(len(probes)):
        for rank in range(first, last):
            queries[starts[probes[query, rank] + 1]] = query
            starts[probes[query, rank] + 1] += 1
    return queries, starts[:-1]


@kernel
def _add_rows(coordinates: np.ndarray, cells: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(coordinates)):
        for column in range(coordinates.shape[1]):
            sums[cells[row], column] += coordinates[row, column]
        sums[cells[row], -1] += 1
