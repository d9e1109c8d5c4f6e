"""Cut rows into blocks that keep every thread busy and fit in its share of memory."""

from itertools import pairwise

import dask
import numpy as np

from daskmiml.runtime.tasks import active_client, thread_count

BLOCK_BYTES = 48_000_000
IMPORT_BYTES = 300_000_000  # what a worker holds before its first task


def cut(n_rows: int, row_bytes: int, *, per_thread: int = 1, least: int = 1024) -> list[slice]:
    """Blocks of nearly equal size: `per_thread` for each thread, unless that leaves fewer than `least` rows.

    The Dask setting `daskmiml.block-rows` overrides the size.
    """
    rows = dask.config.get("daskmiml.block-rows", None)
    if rows is None:
        rows = least if n_rows <= least else max(-(-n_rows // (per_thread * thread_count())), least)
        rows = max(min(rows, BLOCK_BYTES // max(row_bytes, 1)), 1)
    count = max(-(-n_rows // rows), 1)
    return between(np.arange(count + 1) * n_rows // count)


def between(edges: np.ndarray) -> list[slice]:
    return [slice(int(start), int(stop)) for start, stop in pairwise(edges)]


def memory_per_thread() -> int:
    """The bytes that one task may count on, for its inputs and its scratch."""
    client = active_client()
    if client is None:
        import psutil

        return psutil.virtual_memory().total // (4 * thread_count())
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    shares = [max(w["memory_limit"] * 0.7 - IMPORT_BYTES, 0) / w["nthreads"] for w in workers if w["memory_limit"]]
    return int(min(shares, default=2e9))
