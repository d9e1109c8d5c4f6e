"""Add arrays to a folder that is being written, whole or a few rows at a time."""

import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from dask.utils import format_bytes

from daskmiml.errors import InputError, StoreError
from daskmiml.runtime.arrays import TEXT, Array, block, natural_blocks, row_bytes, total_bytes
from daskmiml.runtime.blocks import cut_aligned
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.arrays import CHUNK_BYTES, StoredArray, is_remote

STREAMED_CHUNK_BYTES = 1_000_000  # smaller, since rows that turn out to be shuffled are read back in stretches


class Writer:
    """Collects the arrays and details of the next record."""

    def __init__(self, location: str, generation: int) -> None:
        self.location, self.generation = location, generation
        self.arrays: dict[str, StoredArray] = {}
        self.details: dict[str, Any] = {}
        self._paths: list[str] = []
        self._writing: Future[None] | None = None

    def extend(self, name: str, values: np.ndarray) -> None:
        """Add rows to an array whose length isn't known yet."""
        if name not in self.arrays:
            self.arrays[name] = self._create(name, values, None, chunk_bytes=STREAMED_CHUNK_BYTES)
            self.arrays[name].write(values, 0)
            return
        stored = self.arrays[name]
        if _common_type(stored.dtype, values.dtype) != stored.dtype:
            raise InputError(f"its {name} change from {stored.dtype} to {values.dtype} part of the way through")
        self.arrays[name] = stored.extended(values)

    def extend_soon(self, name: str, values: np.ndarray) -> None:
        """`extend` on another thread, while the caller parses its next rows."""
        self.wait()
        pool = ThreadPoolExecutor(1)
        self._writing = pool.submit(self.extend, name, values)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def joined(self, name: str, old: Array, new: Array) -> StoredArray:
        """One array of both. A large `old` of this folder grows in place: the old record doesn't see the new rows."""
        dtype, parts, self.arrays = _common_type(old.dtype, new.dtype), [old, new], {}
        if isinstance(old, StoredArray) and dtype == old.dtype and len(old) > old.chunks[0]:
            self.arrays[name], parts = old, [new]
        # The first write sets the size of the chunks, so it takes a small `old` together with some of `new`.
        waiting: list[np.ndarray] = []
        for part, rows in ((each, rows) for each in parts for rows in natural_blocks(each)):
            waiting.append(np.asarray(part[rows]).astype(dtype))
            if part is new or name in self.arrays or waiting[0].nbytes > CHUNK_BYTES:
                self.extend(name, np.concatenate(waiting))
                waiting = []
        return self.arrays[name]

    def _create(self, name: str, values: Array, compress: bool | None, chunk_bytes: int = 0) -> StoredArray:
        if compress is None:
            first = np.asarray(values[: max(CHUNK_BYTES // 16 // row_bytes(values), 1)])
            compress = first.dtype.kind != "f" or 2 * int(np.count_nonzero(first)) < first.size
        if not compress:
            require_disk(self.location, total_bytes(values))
        # Until the record is replaced, every array so far must stay as it is. Names may be users' text.
        path = "column" if name.startswith("column-") else name
        path += f".{self.generation}" if self.generation else ""
        self._paths.append(path)
        path += f"-{count}" if (count := self._paths.count(path) - 1) else ""
        place = f"{self.location}/{path}"
        return StoredArray.create(place, values.shape, values.dtype, compress=compress, chunk_bytes=chunk_bytes)

    def add(self, name: str, values: Array, stage: str | None = None, *, compress: bool | None = None) -> None:
        if isinstance(values, StoredArray) and values.location.rpartition("/")[0] == self.location:
            self.arrays[name] = values
            return
        self.arrays[name] = stored = self._create(name, values, compress)
        if isinstance(values, np.ndarray):
            stored.write(values, 0)
            return
        stored.check_workers()
        blocks = cut_aligned(slice(0, len(values)), row_bytes(values), stored.chunks[0], least=4 * stored.chunks[0])
        tasks = (task(StoredArray.write, stored, block(values, rows), rows.start) for rows in blocks)
        for _ in compute_in_order(tasks, len(blocks), stage):
            pass


def require_disk(place: str, n_bytes: int) -> None:
    if not is_remote(place) and n_bytes > (free := shutil.disk_usage(place).free):
        raise StoreError(f"{place} needs {format_bytes(n_bytes)} of disk, but {format_bytes(free)} is free")


def _common_type(old: np.dtype, new: np.dtype) -> np.dtype:
    """Scaled features are float32 anyway, so float64 rows are no reason to rewrite a store at twice its size."""
    if "T" in (old.kind, new.kind):
        return TEXT
    return old if (old, new) == (np.float32, np.float64) else np.result_type(old, new)
