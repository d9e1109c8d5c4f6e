"""The instances laid out cell after cell, so that an approximate search reads a cell in one piece.

The layout is one float32 array. Each of its rows is a *record*:

    the scaled instance | its sketch, if that is on fewer axes | its index | its group

The index and the group are the bits of a uint32. A sketch on every feature is cheap to make again, and isn't stored.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.graph.planning import SearchPlan
from daskmiml.graph.space import Space
from daskmiml.kernels import cells
from daskmiml.kernels.points import N_EXTRA_COLUMNS, Points, Sketcher, padded
from daskmiml.runtime.arrays import Array
from daskmiml.runtime.tasks import share, task
from daskmiml.storage.arrays import StoredArray
from daskmiml.storage.scratch import Stage
from daskmiml.storage.shuffle import Grouped, MadeBlock, Recipe, Sizing, fill

CHUNK_BYTES = 1_000_000  # smaller chunks waste less when few cells are wanted, but each costs a read
WINDOW_CHUNKS = 4  # that a search reads at once; more make fewer calls, and take more memory
SORTING_COPIES = 3  # of a block while it is sorted: its points, its records, and those in order
STAGE = "Laying out cells"

INDEX_COLUMN = -2
GROUP_COLUMN = -1
N_ID_COLUMNS = 2


class Layout(NamedTuple):
    records: Array
    cell_starts: np.ndarray  # (n_cells + 1,)


def lay_out(space: Space, plan: SearchPlan, stage: Stage | None, sorting_stage: Stage | None) -> Layout:
    """Sort each block by cell in `sorting_stage`, which is then removed, and gather the cells in `stage`."""
    width = space.width + _stored_sketch_width(plan.sketcher) + N_ID_COLUMNS
    shape = (len(space), width)
    centres = share(plan.centres, n_tasks=2)  # any number above 1 sends them now

    def sorted_block(rows: slice) -> Delayed:
        points = space.points(rows, plan.sketcher)
        return task(_sort_by_cell, points, centres, space.width, _stored_sketch_width(plan.sketcher))

    @cache
    def by_cell() -> Grouped:
        """Not needed where an earlier run finished the layout."""
        sizing = Sizing(row_bytes=SORTING_COPIES * 4 * width)
        sorting = Recipe(shape=shape, dtype=np.float32, make=sorted_block, sizing=sizing, title=STAGE)
        return Grouped.build(sorting_stage, sorting)

    def find_cell_starts() -> np.ndarray:
        return by_cell().group_starts

    def gathered_block(rows: slice) -> Delayed:
        return task(MadeBlock.ungrouped, by_cell().block(rows))

    if stage is None or not stage.is_finished(len(space)):
        by_cell()  # now, and not in the midst of the gathering's tasks
    cell_starts = find_cell_starts() if stage is None else stage.remember("starts", find_cell_starts)
    sizing = Sizing(row_bytes=4 * width)
    gathering = Recipe(shape=shape, dtype=np.float32, make=gathered_block, sizing=sizing, title=STAGE)
    records = fill(stage, gathering, CHUNK_BYTES).array
    if sorting_stage is not None:
        sorting_stage.remove()
    return Layout(records=records, cell_starts=cell_starts)


def read_points(layout: Array, rows: slice, sketcher: Sketcher) -> Points:
    """Read some records here and now, inside a task."""
    records = layout.read(rows) if isinstance(layout, StoredArray) else layout[rows]
    values = records[:, : sketcher.n_features]
    indices = records[:, INDEX_COLUMN].view(np.uint32).astype(np.int64)
    groups = records[:, GROUP_COLUMN].view(np.uint32).astype(np.int64)
    if sketcher.axes is None:
        return sketcher.points(values, indices=indices, groups=groups)
    sketch = records[:, sketcher.n_features : -N_ID_COLUMNS]
    return Points(values=padded(values), sketch=sketch, indices=indices, groups=groups)


def window_rows(layout: Array) -> int:
    """The records that a search reads at once: whole chunks."""
    record_bytes = 4 * layout.shape[1]
    chunk_rows = max(CHUNK_BYTES // record_bytes, 1)
    return chunk_rows * WINDOW_CHUNKS


def _stored_sketch_width(sketcher: Sketcher) -> int:
    return 0 if sketcher.axes is None else sketcher.n_axes + N_EXTRA_COLUMNS


def _sort_by_cell(points: Points, centres: np.ndarray, n_features: int, sketch_width: int) -> MadeBlock:
    ids = np.column_stack([points.indices, points.groups]).astype(np.uint32)
    homes = cells.home_cells(points.coordinates, centres)
    records = np.hstack([points.values[:, :n_features], points.sketch[:, :sketch_width], ids.view(np.float32)])
    return MadeBlock.sorted_by_group(records, homes, len(centres))
