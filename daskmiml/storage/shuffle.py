"""Make large arrays block by block, and regroup their rows: in a stage on disk, or without one in memory."""

from collections.abc import Callable

import numpy as np
from dask.delayed import Delayed

from daskmiml.runtime.arrays import Array, LazyArray, Rows, Spans, block
from daskmiml.runtime.blocks import cut, cut_aligned
from daskmiml.runtime.tasks import compute, compute_in_order, task
from daskmiml.storage.arrays import StoredArray
from daskmiml.storage.scratch import Stage

RUN_CHUNK_BYTES = 400_000  # small, since a reader wants only a short stretch of each block


def fill(
    stage: Stage | None, shape: tuple[int, int], dtype: type, make: Callable[[slice], Delayed], title: str,
    chunk_bytes: int, **sizing: int,
) -> tuple[Array, list[slice], list[np.ndarray]]:  # fmt: skip
    """`make(rows)` gives those rows and a small note. Return the array, the blocks' ranges and their notes."""
    sizing = {"row_bytes": 3 * shape[1] * np.dtype(dtype).itemsize, **sizing}
    if stage is None:
        whole: np.ndarray = np.empty(shape, dtype)
        ranges, notes = cut(shape[0], **sizing), []
        for rows, (values, note) in zip(ranges, compute_in_order(map(make, ranges), len(ranges), title), strict=True):
            whole[rows] = values
            notes.append(note)
        return whole, ranges, notes
    stored = stage.array(shape, np.dtype(dtype), chunk_bytes)

    def cutter(gap: slice) -> list[slice]:
        return cut_aligned(gap, chunk=stored.chunks[0], **sizing)

    ranges, loaders = stage.run(shape[0], cutter, lambda rows: task(_write, make(rows), stored, rows.start), title)
    return stored, ranges, compute(loaders)


def sort_by_group(records: np.ndarray, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """What a block gives to `Grouped.build`: its rows in order of group, and how many each group has."""
    return records[np.argsort(groups, kind="stable")], np.bincount(groups, minlength=n_groups).astype(np.int32)


class Grouped(LazyArray):
    """Rows in order of group, and within a group in their first order, read from blocks that are each sorted."""

    def __init__(self, runs: Array, counts: np.ndarray) -> None:
        self.runs, self.shape, self.dtype = runs, runs.shape, runs.dtype
        starts = np.cumsum(counts, dtype=np.int64).reshape(counts.shape) - counts
        self.spans = Spans(starts.T.ravel(), np.r_[0, np.cumsum(counts.T, dtype=np.int64)])
        self.group_starts = self.spans.offsets[:: len(counts)].copy()

    @classmethod
    def build(
        cls, stage: Stage | None, shape: tuple[int, int], dtype: type, make: Callable[[slice], Delayed], title: str,
        **sizing: int,
    ) -> "Grouped":  # fmt: skip
        runs, _, counts = fill(stage, shape, dtype, make, title, RUN_CHUNK_BYTES, **sizing)
        return cls(runs, np.array(counts))

    def block(self, rows: Rows) -> Delayed:
        return block(self.runs, self.spans[rows])


def _write(made: tuple[np.ndarray, np.ndarray], stored: StoredArray, start: int) -> np.ndarray:
    stored.write(made[0], start)
    return made[1]
