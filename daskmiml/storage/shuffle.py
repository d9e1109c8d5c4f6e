"""Make large arrays block by block, and regroup their rows: in a stage on disk, or without one in memory.

Regrouping moves nothing between tasks. Each block is sorted by group and written where it is, with a count of each
group's rows. The counts say where a group lies in every block, so a reader gathers one short stretch from each.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.runtime.arrays import Array, LazyArray, Rows, Spans, block
from daskmiml.runtime.blocks import cut, cut_aligned
from daskmiml.runtime.tasks import compute, compute_in_order, task
from daskmiml.storage.arrays import StoredArray
from daskmiml.storage.scratch import Stage

SORTED_CHUNK_BYTES = 400_000  # small, since a reader wants only a short stretch of each block


class Sizing(NamedTuple):
    """How to cut rows into blocks. `runtime.blocks.cut` explains the fields."""

    row_bytes: int
    per_thread: int = 1
    budget: int = 0

    def cut(self, n_rows: int) -> list[slice]:
        return cut(n_rows, self.row_bytes, per_thread=self.per_thread, budget=self.budget)

    def cut_aligned(self, rows: slice, chunk_rows: int) -> list[slice]:
        return cut_aligned(rows, self.row_bytes, chunk_rows, per_thread=self.per_thread, budget=self.budget)


class MadeBlock(NamedTuple):
    values: np.ndarray
    group_counts: np.ndarray  # (n_groups,) int32 if the values are sorted by group, and otherwise empty

    @classmethod
    def ungrouped(cls, values: np.ndarray) -> "MadeBlock":
        return cls(values=values, group_counts=np.zeros(0))

    @classmethod
    def sorted_by_group(cls, values: np.ndarray, groups: np.ndarray, n_groups: int) -> "MadeBlock":
        order = np.argsort(groups, kind="stable")
        return cls(values=values[order], group_counts=count_groups(groups, n_groups))


class Recipe(NamedTuple):
    """An array that is yet to be made."""

    shape: tuple[int, int]
    dtype: type
    make: Callable[[slice], Delayed]  # a task that gives the `MadeBlock` of these rows
    sizing: Sizing
    title: str  # under which progress is reported


class Filled(NamedTuple):
    array: Array
    group_counts: list[np.ndarray]  # of each block, in order


def count_groups(groups: np.ndarray, n_groups: int) -> np.ndarray:
    return np.bincount(groups, minlength=n_groups).astype(np.int32)


def fill(stage: Stage | None, recipe: Recipe, chunk_bytes: int) -> Filled:
    """Make the array. In a stage, the blocks that an earlier run finished aren't made again."""
    if stage is None:
        return _fill_in_memory(recipe)
    stored = stage.array(recipe.shape, np.dtype(recipe.dtype), chunk_bytes)

    def cut_gap(gap: slice) -> list[slice]:
        return recipe.sizing.cut_aligned(gap, chunk_rows=stored.chunks[0])

    def write(rows: slice) -> Delayed:
        return task(_write, recipe.make(rows), stored, rows.start)

    _, load_counts = stage.run(len(stored), cut_gap, write, recipe.title)
    return Filled(array=stored, group_counts=compute(load_counts))


def _fill_in_memory(recipe: Recipe) -> Filled:
    whole: np.ndarray = np.empty(recipe.shape, recipe.dtype)
    ranges = recipe.sizing.cut(len(whole))
    made_blocks = compute_in_order(map(recipe.make, ranges), len(ranges), recipe.title)
    group_counts = []
    for rows, made in zip(ranges, made_blocks, strict=True):
        whole[rows] = made.values
        group_counts.append(made.group_counts)
    return Filled(array=whole, group_counts=group_counts)


def _write(made: MadeBlock, stored: StoredArray, start: int) -> np.ndarray:
    """The stage saves what this returns, as the mark that the block is finished."""
    stored.write(made.values, start)
    return made.group_counts


class Grouped(LazyArray):
    """Rows in order of group, and within a group in their original order, read from blocks that are each sorted."""

    def __init__(self, sorted_blocks: Array, counts: np.ndarray) -> None:
        """`counts` is (n_blocks, n_groups). A *stretch* is the rows of one group in one block."""
        self.sorted_blocks = sorted_blocks
        self.shape = sorted_blocks.shape
        self.dtype = sorted_blocks.dtype
        # Stretches are stored block after block, and read group after group.
        stored_stops = np.cumsum(counts, dtype=np.int64).reshape(counts.shape)
        stored_starts = stored_stops - counts
        read_offsets = np.r_[0, np.cumsum(counts.T, dtype=np.int64)]
        self.stored_rows = Spans(starts=stored_starts.T.ravel(), offsets=read_offsets)
        n_blocks = len(counts)
        self.group_starts = read_offsets[::n_blocks].copy()  # (n_groups + 1,)

    @classmethod
    def build(cls, stage: Stage | None, recipe: Recipe) -> "Grouped":
        """The recipe's blocks must each be sorted by group."""
        filled = fill(stage, recipe, SORTED_CHUNK_BYTES)
        return cls(filled.array, np.array(filled.group_counts))

    def block(self, rows: Rows) -> Delayed:
        return block(self.sorted_blocks, self.stored_rows[rows])
