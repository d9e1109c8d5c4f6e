"""Approximate neighbour search: the exact search's kernel, on only the cells that each query probes.

`planning` chooses the cells and the number of probes, and `layout` stores the instances cell after cell. A task
takes a block of queries from that layout, so that they lie close together and probe the same cells, and reads those
cells a window at a time. `instance_order` then puts the results back in the order of the instances.

The recall is measured on the plan's sample. If it falls short, the search is repeated with more probes.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.graph.exact import STAGE
from daskmiml.graph.instance_order import InInstanceOrder, as_results
from daskmiml.graph.layout import N_ID_COLUMNS, lay_out, read_points, window_rows
from daskmiml.graph.planning import plan_search
from daskmiml.graph.space import BLOCKS_PER_THREAD, Space
from daskmiml.kernels import block_search, cells
from daskmiml.kernels.block_search import SPARE_PLACES
from daskmiml.kernels.cells import QueriesByCell
from daskmiml.kernels.points import Points, Sketcher
from daskmiml.kernels.selection import NO_LIMIT, Shortlists, Visits
from daskmiml.runtime.arrays import Array, Blocked, LazyArray
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import share, task
from daskmiml.storage.scratch import Stage, Stages
from daskmiml.storage.shuffle import Grouped, MadeBlock, Recipe, Sizing

PROBE_GROWTH = 1.5  # after a search that fell short; less may need more searches, and more overshoots
FIRST_ROUND_DIVISOR = 20  # one probe in this many goes first; more set tighter limits, but set them later
CAPACITY_PER_NEIGHBOR = 1.5  # of a shortlist; below the exact search's, so that a task holds more queries

QUERY_OVERHEAD_BYTES = 100  # an allowance for padding, and for a query's index, group, limit and count
LARGEST_BLOCK_BYTES = 10**9  # however much memory there is, since an unfinished block is lost when a job is killed
DISK_BYTES_PER_VALUE = 5  # a float32, and an allowance for sketches, whose width isn't known before the plan

# Whether a cache keeps a stage.
LASTING = True
TEMPORARY = False


@component("cell-index", large_fields=("layout",))
class Index(NamedTuple):
    """An inverted file: the instances by cell, and how to find the cells that a query probes."""

    layout: Array  # the records that `graph.layout` describes
    cell_starts: np.ndarray  # (n_cells + 1,): rows of the layout
    sketcher: Sketcher
    centres: np.ndarray  # (n_cells, n_axes)
    n_probes: int

    @property
    def n_cells(self) -> int:
        return len(self.centres)

    def search_from(self, queries: Space, k: int) -> Blocked:
        """The (n, k) keys of queries from outside."""
        ranges = self.sizing(k).cut(len(queries))
        index = share(self, len(ranges))
        blocks = [task(_search_new, queries.points(rows, self.sketcher), index, k) for rows in ranges]
        return Blocked.over(ranges, blocks, k, np.int64)

    def sizing(self, k: int) -> Sizing:
        """Large blocks: the more queries a task holds, the fewer times the layout is read."""
        point_bytes = 4 * (self.layout.shape[1] + self.centres.shape[1])
        shortlist_bytes = 8 * _capacity(k)
        probe_bytes = 8 * self.n_probes  # an int32 by query, and one by cell
        return Sizing(
            row_bytes=point_bytes + shortlist_bytes + probe_bytes + QUERY_OVERHEAD_BYTES,
            per_thread=BLOCKS_PER_THREAD,
            budget=min(memory_per_thread() * 2 // 3, LARGEST_BLOCK_BYTES),  # the rest is for windows and results
        )

    def read(self, rows: slice) -> Points:
        return read_points(self.layout, rows, self.sketcher)


class Neighbors(NamedTuple):
    keys: LazyArray  # (n, k), ascending in each row and padded with NO_LIMIT
    cell_index: Index | None  # None after an exact search
    recall: float  # measured on a sample


def disk_needed(space: Space, k: int) -> int:
    """The layout, beside first the copy that it is gathered from and then the neighbours."""
    record_bytes = DISK_BYTES_PER_VALUE * (space.width + N_ID_COLUMNS)
    result_bytes = 8 * (k + 1)
    return len(space) * (record_bytes + max(record_bytes, result_bytes))


def search_approximate(space: Space, k: int, recall: float, stages: Stages) -> Neighbors:
    layout_stage = stages("layout", LASTING)
    make_plan = partial(plan_search, space, k, recall)
    plan = make_plan() if layout_stage is None else layout_stage.remember("plan", make_plan)
    layout = lay_out(space, plan, layout_stage, sorting_stage=stages("unsorted", TEMPORARY))
    index = Index(
        layout=layout.records,
        cell_starts=layout.cell_starts,
        sketcher=plan.sketcher,
        centres=plan.centres,
        n_probes=plan.n_probes,
    )
    while True:
        keys = _search_own_instances(index, k, stages(f"neighbors-{index.n_probes}", LASTING))
        measured = plan.recall(keys.sampled(plan.queries))
        if measured >= recall or index.n_probes == index.n_cells:
            return Neighbors(keys=keys, cell_index=index, recall=measured)
        more_probes = int(PROBE_GROWTH * index.n_probes) + 1
        index = index._replace(n_probes=min(more_probes, index.n_cells))


def _search_own_instances(index: Index, k: int, stage: Stage | None) -> InInstanceOrder:
    shared_index = share(index, n_tasks=2)  # any number above 1 sends it now

    def results_of(rows: slice) -> Delayed:
        return task(_search_block, shared_index, rows, k)

    shape = (len(index.layout), 1 + k)
    recipe = Recipe(shape=shape, dtype=np.int64, make=results_of, sizing=index.sizing(k), title=STAGE)
    return InInstanceOrder(Grouped.build(stage, recipe))


def _search_block(index: Index, rows: slice, k: int) -> MadeBlock:
    """Search for some rows of the layout itself."""
    queries = _read_by_windows(index, rows)
    keys = _search(queries, index, k)
    indices = queries.indices
    del queries  # makes room for the results
    return as_results(indices, keys, n_instances=len(index.layout))


def _read_by_windows(index: Index, rows: slice) -> Points:
    """A window at a time, so that no second copy of the whole block is held."""
    size = window_rows(index.layout)
    whole: Points | None = None
    for start in range(rows.start, rows.stop, size):
        stop = min(start + size, rows.stop)
        window = index.read(slice(start, stop))
        if whole is None:
            whole = window.empty_like(rows.stop - rows.start)
        whole.put(slice(start - rows.start, stop - rows.start), window)
    assert whole is not None
    return whole


def _search_new(queries: Points, index: Index, k: int) -> np.ndarray:
    return _search(queries, index, k).copy()  # a view would keep the whole shortlists alive


def _search(queries: Points, index: Index, k: int) -> np.ndarray:
    probes = cells.nearest_cells(queries.coordinates, index.centres, index.n_probes)
    lists = Shortlists.start(np.full(queries.n_points, NO_LIMIT), _capacity(k))

    # The nearest cells go first, and set limits that spare most of the measuring in the rest.
    n_first = index.n_probes // FIRST_ROUND_DIVISOR + 1
    for ranks in (range(n_first), range(n_first, index.n_probes)):
        by_cell = cells.queries_by_cell(probes, ranks.start, ranks.stop, index.n_cells)
        _probe_cells(queries, lists, index, by_cell, k, start_narrow=ranks.start == 0)
        lists.tighten(k)

    # A query whose cells hold too few instances outside its own group starts again, and probes everything.
    short_rows = np.flatnonzero(lists.counts < k).astype(np.int32)
    if len(short_rows) and index.n_probes < index.n_cells:
        lists.counts[short_rows] = 0
        as_one_cell = index._replace(cell_starts=index.cell_starts[[0, -1]])
        by_cell = QueriesByCell(rows=short_rows, offsets=np.array([0, len(short_rows)]))
        _probe_cells(queries, lists, as_one_cell, by_cell, k, start_narrow=True)
    return lists.best(k)


def _probe_cells(
    queries: Points, lists: Shortlists, index: Index, by_cell: QueriesByCell, k: int, *, start_narrow: bool
) -> None:
    """Read the cells that any query probes, and offer them to those queries."""
    for visits in _visits_by_window(index, by_cell):
        first_row = int(visits.row_starts[0])
        end_row = int(visits.row_stops[-1])
        reference = index.read(slice(first_row, end_row))
        in_reference = visits._replace(row_starts=visits.row_starts - first_row, row_stops=visits.row_stops - first_row)
        block_search.probe(queries, lists, reference, in_reference, by_cell.rows, k, start_narrow=start_narrow)


def _visits_by_window(index: Index, by_cell: QueriesByCell) -> list[Visits]:
    """The probed cells, cut at the edges of windows. Those lie at fixed rows, so a query's result ignores its block."""
    size = window_rows(index.layout)
    edges = np.union1d(index.cell_starts, np.arange(0, len(index.layout), size))
    cell_of_run = np.searchsorted(index.cell_starts, edges[:-1], "right") - 1
    visits = Visits(
        row_starts=edges[:-1],
        row_stops=edges[1:],
        query_starts=by_cell.offsets[cell_of_run],
        query_stops=by_cell.offsets[cell_of_run + 1],
    )
    probed_runs = np.flatnonzero(visits.query_stops > visits.query_starts)
    if len(probed_runs) == 0:
        return []
    windows = visits.row_starts[probed_runs] // size
    window_starts = np.flatnonzero(np.diff(windows)) + 1
    return [visits.take(runs) for runs in np.split(probed_runs, window_starts)]


def _capacity(k: int) -> int:
    return int(CAPACITY_PER_NEIGHBOR * k) + SPARE_PLACES
