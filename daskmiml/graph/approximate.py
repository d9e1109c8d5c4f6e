"""Approximate neighbour search: the exact search's kernel, on only the cells that each query probes.

The instances are laid out cell after cell. A task takes a block of queries from that layout, so that they lie
close together and probe the same cells, and reads those cells a window at a time. Its results are then
regrouped into the instances' first order.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.errors import StoreError
from daskmiml.graph.exact import STAGE
from daskmiml.graph.planning import SearchPlan, plan_search
from daskmiml.graph.space import Space
from daskmiml.kernels import cells, selection
from daskmiml.kernels.selection import NO_LIMIT, Points, Shortlists, Sketcher, padded
from daskmiml.runtime.arrays import Array, Blocked, LazyArray, Rows, block, natural_blocks, row_numbers
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute_in_order, constant, share, task
from daskmiml.storage.arrays import StoredArray
from daskmiml.storage.scratch import Stage, Stages
from daskmiml.storage.shuffle import Grouped, fill, sort_by_group

LAYOUT_CHUNK_BYTES, WINDOW_BYTES = 1_000_000, 4_000_000
GROUP_ROWS = 2048  # instances whose results are regrouped together


@component("cell-index", large_fields=("layout",))
class Index(NamedTuple):
    layout: Array  # by cell: a scaled instance, its sketch if that is narrower, and the bits of its index and group
    cell_starts: np.ndarray
    sketcher: Sketcher
    centres: np.ndarray
    n_probes: int

    def search_from(self, queries: Space, k: int) -> Blocked:
        ranges = cut(len(queries), **self.sizing(k))
        shared = share(self, len(ranges))
        blocks = [task(_search_new, queries.points(rows, self.sketcher), shared, k) for rows in ranges]
        return Blocked.over(ranges, blocks, k, np.int64)

    def sizing(self, k: int) -> dict[str, int]:
        """The more queries a task holds, the fewer times the layout is read."""
        each = 4 * (self.layout.shape[1] + self.centres.shape[1]) + 8 * _room(k) + 8 * self.n_probes + 100
        return {"row_bytes": each, "budget": min(memory_per_thread() * 2 // 3, 10**9), "per_thread": 2}

    def points(self, records: np.ndarray) -> Points:
        indices, groups = records[:, -2:].view(np.uint32).T.astype(np.int64, order="C")
        width = len(self.sketcher.middle)
        if self.sketcher.axes is None:
            return self.sketcher.points(records[:, :width], indices, groups)
        return Points(padded(records[:, :width]), records[:, width:-2], indices, groups)


def disk_needed(space: Space, k: int) -> int:
    """The layout, beside first its unsorted copy and then the neighbours."""
    return len(space) * (5 * (space.width + 2) + max(5 * (space.width + 2), 8 * (k + 1)))


def search_approximate(space: Space, k: int, recall: float, stages: Stages) -> tuple[LazyArray, Index, float]:
    """The keys, the index, and the recall measured on a sample."""
    home = stages("layout", True)
    make_plan = partial(plan_search, space, k, recall)
    plan = home.remember("plan", make_plan) if home else make_plan()
    index = Index(*_lay_out(space, plan, home, stages), plan.sketcher, plan.centres, plan.n_probes)
    while True:
        keys = _search_own(index, k, stages(f"neighbors-{index.n_probes}", True))
        measured = plan.recall(keys.sampled(plan.queries))
        if measured >= recall or index.n_probes == len(index.centres):
            return keys, index, measured
        index = index._replace(n_probes=min(index.n_probes * 3 // 2 + 1, len(index.centres)))


def _lay_out(space: Space, plan: SearchPlan, home: Stage | None, stages: Stages) -> tuple[Array, np.ndarray]:
    sketch_width = 0 if plan.sketcher.axes is None else plan.sketcher.axes.shape[1] + 2
    shape, title, unsorted = (len(space), space.width + sketch_width + 2), "Laying out cells", stages("unsorted", False)
    centres = share(plan.centres, 2)

    def by_cell(rows: slice) -> Delayed:
        return task(_by_cell, space.points(rows, plan.sketcher), centres, space.width, sketch_width)

    @cache
    def grouped() -> Grouped:
        """Not needed where an earlier run finished the layout."""
        return Grouped.build(unsorted, shape, np.float32, by_cell, title, row_bytes=12 * shape[1])

    if not (home and home.is_finished(len(space))):
        grouped()
    starts = home.remember("starts", lambda: grouped().group_starts) if home else grouped().group_starts
    layout, *_ = fill(
        home, shape, np.float32, lambda rows: task(_with_no_note, grouped().block(rows)), title, LAYOUT_CHUNK_BYTES,
        row_bytes=4 * shape[1],
    )  # fmt: skip
    if unsorted:
        unsorted.remove()
    return layout, starts


def _search_own(index: Index, k: int, stage: Stage | None) -> "InFirstOrder":
    n, shared = len(index.layout), share(index, 2)

    def make(rows: slice) -> Delayed:
        return task(_search_block, shared, rows, k)

    return InFirstOrder(Grouped.build(stage, (n, k + 1), np.int64, make, STAGE, **index.sizing(k)))


class InFirstOrder(LazyArray):
    """The keys of each instance, from records that start with its index and are grouped by ranges of it."""

    def __init__(self, records: Grouped) -> None:
        self.records, self.shape, self.dtype = records, (len(records), records.shape[1] - 1), records.dtype

    def block(self, rows: Rows) -> Delayed:
        numbers = row_numbers(rows)
        first, last = numbers.min() // GROUP_ROWS * GROUP_ROWS, (numbers.max() // GROUP_ROWS + 1) * GROUP_ROWS
        covering = slice(int(first), int(min(last, len(self))))
        return task(_in_first_order, self.records.block(covering), covering, constant(rows))

    def sampled(self, rows: np.ndarray) -> np.ndarray:
        """Some rows from all over, in one pass that needs no regrouping."""
        runs = self.records.runs
        blocks = natural_blocks(runs)
        tasks = (task(_records_of, block(runs, part), rows) for part in blocks)
        found = np.concatenate(list(compute_in_order(tasks, len(blocks), "Measuring recall")))
        return found[np.argsort(found[:, 0])][np.argsort(np.argsort(rows)), 1:]


def _records_of(records: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return records[np.isin(records[:, 0], rows)]


def _in_first_order(records: np.ndarray, covering: slice, rows: Rows) -> np.ndarray:
    order = np.argsort(records[:, 0])
    if not np.array_equal(records[order, 0], row_numbers(covering)):
        raise StoreError("the neighbours on disk don't fit together; delete the scratch or cache folder")
    return records[order[row_numbers(rows) - covering.start], 1:]


def _by_cell(points: Points, centres: np.ndarray, width: int, sketch_width: int) -> tuple[np.ndarray, np.ndarray]:
    names = np.column_stack([points.indices, points.groups]).astype(np.uint32).view(np.float32)
    homes = cells.home_cells(points.sketch[:, :-2], centres)
    records = np.hstack([points.values[:, :width], points.sketch[:, :sketch_width], names])
    return sort_by_group(records, homes, len(centres))


def _with_no_note(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values, np.zeros(0)


def _search_block(index: Index, rows: slice, k: int) -> tuple[np.ndarray, np.ndarray]:
    queries: Points | None = None
    size = _window_rows(index)
    for start in range(rows.start, rows.stop, size):  # a window at a time, so that no second copy is held
        part = index.points(_read(index.layout, slice(start, min(start + size, rows.stop))))
        queries = queries or Points(*(np.empty((rows.stop - rows.start, *f.shape[1:]), f.dtype) for f in part))
        for whole, field in zip(queries, part, strict=True):
            whole[start - rows.start :][: len(field)] = field
    assert queries is not None
    keys, indices = _search(queries, index, k), queries.indices
    del queries
    order, records = np.argsort(indices), np.empty((len(keys), k + 1), np.int64)
    records[:, 0] = indices[order]
    records[np.argsort(order), 1:] = keys
    return records, np.bincount(indices // GROUP_ROWS, minlength=-(-len(index.layout) // GROUP_ROWS)).astype(np.int32)


def _search_new(queries: Points, index: Index, k: int) -> np.ndarray:
    return _search(queries, index, k).copy()


def _search(queries: Points, index: Index, k: int) -> np.ndarray:
    n_cells = len(index.centres)
    probes = cells.nearest_cells(queries.sketch[:, :-2], index.centres, index.n_probes)
    lists = Shortlists.start(np.full(len(probes), NO_LIMIT), _room(k))
    # The nearest cells go first, and set limits that spare most of the measuring in the rest.
    nearest = index.n_probes // 20 + 1
    for first, last in ((0, nearest), (nearest, index.n_probes)):
        visitors, starts = cells.visitors(probes, first, last, n_cells)
        _visit(queries, lists, index, visitors, starts, k, first == 0)
        lists.tighten(k)

    # A query whose cells hold too few instances outside its own group gets all of them.
    short = np.flatnonzero(lists.counts < k).astype(np.int32)
    if len(short) and index.n_probes < n_cells:
        lists.counts[short] = 0
        everything = index._replace(cell_starts=index.cell_starts[[0, -1]])
        _visit(queries, lists, everything, short, np.array([0, len(short)]), k, True)
    return lists.best(k)


def _visit(
    queries: Points, lists: Shortlists, index: Index, visitors: np.ndarray, starts: np.ndarray, k: int, first: bool
) -> None:
    """Read the cells that have visitors. Windows lie at fixed places, so a query's result ignores its block."""
    size = _window_rows(index)
    edges = np.union1d(index.cell_starts, np.arange(0, len(index.layout), size))
    owners = np.searchsorted(index.cell_starts, edges[:-1], "right") - 1
    pieces = np.column_stack([edges[:-1], edges[1:], starts[owners], starts[owners + 1]])
    pieces = pieces[pieces[:, 3] > pieces[:, 2]]
    for window in np.split(pieces, np.flatnonzero(np.diff(pieces[:, 0] // size)) + 1) if len(pieces) else ():
        top = window[0, 0]
        reference = index.points(_read(index.layout, slice(int(top), int(window[-1, 1]))))
        selection.probe(queries, lists, reference, window - [top, top, 0, 0], visitors, k, first)


def _read(layout: Array, rows: slice) -> np.ndarray:
    return layout.read(rows) if isinstance(layout, StoredArray) else layout[rows]


def _window_rows(index: Index) -> int:
    """Whole chunks of the layout."""
    return max(LAYOUT_CHUNK_BYTES // (4 * index.layout.shape[1]), 1) * (WINDOW_BYTES // LAYOUT_CHUNK_BYTES)


def _room(k: int) -> int:
    return k * 3 // 2 + 8
