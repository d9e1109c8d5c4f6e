"""The k-means cells of an approximate search: their centres, and which of them each query probes.

Everything here is in the *coordinates* of sketches, (n, n_axes) float32, and so are the (n_cells, n_axes) centres.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.kernels import block_search
from daskmiml.kernels.jit import kernel
from daskmiml.kernels.points import NO_GROUP, Points, Sketcher, squared_lengths
from daskmiml.kernels.selection import neighbor_indices

QUERY_BATCH = 2048  # bounds the memory of the shortlists, which grow with the number of probes
TILE_VALUES = 200_000  # products of rows and centres held at once: few, so that `argmax` finds them in the cache
FEWEST_TILE_ROWS = 64  # with fewer, all the centres would be read again for too little work
UNORDERED_CELLS = 8  # a run this short is left as it is, since its cells are near each other in any order
POWER_STEPS = 3  # towards the principal axis; a rough one splits the centres well enough
TINY = 1e-30  # keeps identical centres from dividing by zero


class QueriesByCell(NamedTuple):
    rows: np.ndarray  # int32: the queries that probe each cell, cell after cell
    offsets: np.ndarray  # (n_cells + 1,) int64: where each cell's start


def nearest_cells(coordinates: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """(n, count) int32: each row's nearest cells, the nearest first."""
    cells = np.empty((len(coordinates), count), np.int32)
    reference = _as_points(centres, group=0)
    for start in range(0, len(cells), QUERY_BATCH):
        rows = slice(start, start + QUERY_BATCH)
        queries = _as_points(coordinates[rows], group=NO_GROUP)
        candidates = block_search.search(queries, reference, count)
        cells[rows] = neighbor_indices(block_search.nearest([candidates], count))
    return cells


def home_cells(coordinates: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(n,): each row's cell. A plain product is several times faster than `nearest_cells`, and near enough."""
    # The nearest centre c has the highest x·c - |c|²/2, which is the product of (x, 1) and (c, -|c|²/2).
    extended_centres = np.column_stack([centres, -0.5 * squared_lengths(centres)]).T.copy()
    extended_rows = np.column_stack([coordinates, np.ones(len(coordinates), np.float32)])
    tile_rows = max(TILE_VALUES // len(centres), FEWEST_TILE_ROWS)
    tile = np.empty((tile_rows, len(centres)), np.float32)
    cells = np.empty(len(coordinates), np.int64)
    for start in range(0, len(coordinates), tile_rows):
        rows = slice(start, start + tile_rows)
        part = extended_rows[rows]
        closeness = np.matmul(part, extended_centres, out=tile[: len(part)])
        closeness.argmax(axis=1, out=cells[rows])
    return cells


def cell_sums(coordinates: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """A step of k-means for one block: the sum of each cell's rows, and in a last column their number."""
    sums = np.zeros((len(centres), centres.shape[1] + 1))
    _add_rows(np.ascontiguousarray(coordinates), home_cells(coordinates, centres), sums)
    return sums


def in_spatial_order(centres: np.ndarray) -> np.ndarray:
    """Ordered so that a run of cells is compact: the queries in it then probe few cells outside it.

    The centres are halved along their principal axis, and each half is ordered in the same way.
    """
    if len(centres) <= UNORDERED_CELLS:
        return centres
    centred = centres - centres.mean(axis=0)
    axis = centred[squared_lengths(centred).argmax()]
    for _ in range(POWER_STEPS):
        axis = (centred @ axis) @ centred
        axis /= max(np.abs(axis).max(), TINY)
    along_axis = centres[np.argsort(centred @ axis)]
    return np.vstack([in_spatial_order(half) for half in np.array_split(along_axis, 2)])


@kernel
def queries_by_cell(probes: np.ndarray, first_rank: int, end_rank: int, n_cells: int) -> QueriesByCell:
    """Invert `probes[:, first_rank:end_rank]`, the cells of each query, by a counting sort."""
    # Counted two places on, the running sums leave a cell's start at `cell + 1`. Filling the cell then moves that
    # to its end, which is the next cell's start.
    offsets = np.zeros(n_cells + 2, np.int64)
    for query in range(len(probes)):
        for rank in range(first_rank, end_rank):
            offsets[probes[query, rank] + 2] += 1
    for cell in range(n_cells):
        offsets[cell + 2] += offsets[cell + 1]
    rows = np.empty(offsets[-1], np.int32)
    for query in range(len(probes)):
        for rank in range(first_rank, end_rank):
            rows[offsets[probes[query, rank] + 1]] = query
            offsets[probes[query, rank] + 1] += 1
    return QueriesByCell(rows=rows, offsets=offsets[:-1])


def _as_points(coordinates: np.ndarray, group: int) -> Points:
    n = len(coordinates)
    sketcher = Sketcher(middle=np.zeros(coordinates.shape[1], np.float32))  # coordinates are centred already
    return sketcher.points(coordinates, indices=np.arange(n), groups=np.full(n, group))


@kernel
def _add_rows(coordinates: np.ndarray, cells: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(coordinates)):
        for column in range(coordinates.shape[1]):
            sums[cells[row], column] += coordinates[row, column]
        sums[cells[row], -1] += 1
