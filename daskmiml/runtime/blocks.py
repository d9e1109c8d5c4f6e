"""Cut rows into blocks that keep every thread busy and fit in its share of memory."""

import math
from collections.abc import Callable
from itertools import pairwise

import dask
import numpy as np

from daskmiml.runtime.resources import memory_per_thread, thread_count

BLOCK_BYTES = 48_000_000  # at most: larger blocks mean fewer tasks, and more memory for each
BLOCKS_IN_MEMORY = 6  # a thread's memory must hold this many, since a task also has temporaries and a result
LEAST_ROWS = 1024  # a smaller block would spend much of its time on being a task
TINY_BYTES = 4_000_000  # too few to ask the cluster about its threads and memory
SNAP_SHARE = 0.25  # of a block: the most that an edge moves to keep a bag whole, so that blocks stay near even


def cut(
    rows: int | slice, row_bytes: int, *, per_thread: int = 1, least: int = LEAST_ROWS, budget: int = 0
) -> list[slice]:
    """Blocks of nearly equal size: `per_thread` for each thread, unless that leaves fewer than `least` rows.

    `budget` is the most bytes in a block, by default a share of the memory. The Dask setting
    `daskmiml.block-rows` overrides the size.
    """
    if not isinstance(rows, slice):
        rows = slice(0, rows)
    n_rows = rows.stop - rows.start
    size = dask.config.get("daskmiml.block-rows", None)
    if size is None:
        size = _block_rows(n_rows, row_bytes, per_thread, least, budget)
    n_blocks = max(math.ceil(n_rows / size), 1)
    return between(rows.start + np.arange(n_blocks + 1) * n_rows // n_blocks)


def _block_rows(n_rows: int, row_bytes: int, per_thread: int, least: int, budget: int) -> int:
    if n_rows <= least and n_rows * row_bytes <= TINY_BYTES:
        return least
    budget = budget or min(BLOCK_BYTES, memory_per_thread() // BLOCKS_IN_MEMORY)
    fitting = budget // max(row_bytes, 1)
    even_share = math.ceil(n_rows / (per_thread * thread_count()))
    wanted = max(even_share, least)
    return max(min(wanted, fitting), 1)


def cut_aligned(rows: slice, row_bytes: int, chunk: int, **options: int) -> list[slice]:
    """`cut` at multiples of `chunk`, so that no two blocks write to one chunk."""
    return _snapped(cut(rows, row_bytes, **options), lambda edges: edges // chunk * chunk)


def cut_bags(offsets: np.ndarray, row_bytes: int, **options: int) -> list[slice]:
    """`cut` the instances between bags, where a bag starts near enough."""
    blocks = cut(slice(offsets[0], offsets[-1]), row_bytes, **options)
    slack = int(SNAP_SHARE * (blocks[0].stop - blocks[0].start))

    def snap(edges: np.ndarray) -> np.ndarray:
        starts = offsets[np.searchsorted(offsets, edges, "right") - 1]
        return np.where(edges - starts <= slack, starts, edges)

    return _snapped(blocks, snap)


def cut_whole_bags(offsets: np.ndarray, size: int) -> list[slice]:
    """Ranges of bags with about `size` instances each, whatever the threads and their memory."""
    inner = np.searchsorted(offsets[:-1], np.arange(size, offsets[-1], size))
    n_bags = len(offsets) - 1
    ends = np.unique(np.r_[inner, n_bags])
    return between(np.r_[0, ends])


def between(edges: np.ndarray) -> list[slice]:
    return [slice(int(start), int(stop)) for start, stop in pairwise(edges)]


def _snapped(blocks: list[slice], snap: Callable[[np.ndarray], np.ndarray]) -> list[slice]:
    """The blocks with their inner edges moved by `snap`, less any that this empties."""
    if len(blocks) == 1:
        return blocks
    inner = snap(np.array([block.start for block in blocks[1:]]))
    return between(np.unique([blocks[0].start, *inner, blocks[-1].stop]))
