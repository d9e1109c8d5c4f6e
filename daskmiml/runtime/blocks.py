"""Cut rows into blocks that keep every thread busy and fit in its share of memory."""

from collections.abc import Callable
from itertools import pairwise

import dask
import numpy as np

from daskmiml.runtime.resources import memory_per_thread, thread_count

BLOCK_BYTES = 48_000_000


def cut(rows: int | slice, row_bytes: int, *, per_thread: int = 1, least: int = 1024, budget: int = 0) -> list[slice]:
    """Blocks of nearly equal size: `per_thread` for each thread, unless that leaves fewer than `least` rows.

    `budget` is the most bytes in a block, by default a share of the memory. The Dask setting
    `daskmiml.block-rows` overrides the size.
    """
    start, n_rows = (rows.start, rows.stop - rows.start) if isinstance(rows, slice) else (0, rows)
    size = dask.config.get("daskmiml.block-rows", None)
    if size is None and n_rows <= least and n_rows * row_bytes <= 4_000_000:  # too small to ask the cluster about
        size = least
    elif size is None:
        fitting = (budget or min(BLOCK_BYTES, memory_per_thread() // 6)) // max(row_bytes, 1)
        size = max(min(max(-(-n_rows // (per_thread * thread_count())), least), fitting), 1)
    count = max(-(-n_rows // size), 1)
    return between(start + np.arange(count + 1) * n_rows // count)


def cut_aligned(rows: slice, row_bytes: int, chunk: int, **options: int) -> list[slice]:
    """`cut` at multiples of `chunk`, so that no two blocks write to one chunk."""
    return _snapped(cut(rows, row_bytes, **options), lambda edges: edges // chunk * chunk)


def cut_bags(offsets: np.ndarray, row_bytes: int, **options: int) -> list[slice]:
    """`cut` the instances between bags, where a bag starts near enough."""
    blocks = cut(slice(offsets[0], offsets[-1]), row_bytes, **options)
    slack = (blocks[0].stop - blocks[0].start) // 4

    def snap(edges: np.ndarray) -> np.ndarray:
        starts = offsets[np.searchsorted(offsets, edges, "right") - 1]
        return np.where(edges - starts <= slack, starts, edges)

    return _snapped(blocks, snap)


def cut_whole_bags(offsets: np.ndarray, size: int) -> list[slice]:
    """Ranges of bags with about `size` instances each, whatever the threads and their memory."""
    inner = np.searchsorted(offsets[:-1], np.arange(size, offsets[-1], size))
    return between(np.r_[0, np.unique(np.r_[inner, len(offsets) - 1])])


def between(edges: np.ndarray) -> list[slice]:
    return [slice(int(start), int(stop)) for start, stop in pairwise(edges)]


def _snapped(blocks: list[slice], snap: Callable[[np.ndarray], np.ndarray]) -> list[slice]:
    if len(blocks) == 1:
        return blocks
    inner = snap(np.array([block.start for block in blocks[1:]]))
    return between(np.unique([blocks[0].start, *inner, blocks[-1].stop]))
