"""Add arrays to a folder that is being written, whole or a few rows at a time."""

import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from dask.utils import format_bytes

from daskmiml.errors import InputError, StoreError
from daskmiml.runtime.arrays import TEXT, Array, block, natural_blocks, row_bytes, total_bytes
from daskmiml.runtime.blocks import cut_aligned
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.arrays import CHUNK_BYTES, StoredArray, listed_arrays
from daskmiml.storage.files import sync_tree
from daskmiml.storage.paths import Place, names_in, naming_failures
from daskmiml.storage.records import Record, write_journal

STREAMED_CHUNK_BYTES = 1_000_000  # smaller, since rows that turn out to be shuffled are read back in stretches


class Writer:
    """Collects the `arrays` and `details` of the next record. Until that is written, the old one stays true."""

    def __init__(self, location: Place, old: Record | None) -> None:
        self.location = location
        self.generation: int = old["generation"] + 1 if old else 0
        self.arrays: dict[str, StoredArray] = {}
        self.details: dict[str, Any] = {}
        self.old_arrays = listed_arrays(location, old) if old else {}
        self.old_details: dict[str, Any] = old["details"] if old else {}
        self._old = list(self.old_arrays.values())
        self._created: dict[str, str] = {}  # each new array's identity, by its path
        self._grown: list[StoredArray] = []
        self._taken_paths = {name.casefold() for name in names_in(location)}
        self._taken_paths.update(array.location.name for array in self._old)
        self._writing: Future[None] | None = None

    def add(self, name: str, values: Array, stage: str | None = None, *, compress: bool | None = None) -> None:
        """An array that is in the folder already stays where it is."""
        if isinstance(values, StoredArray) and (self._is_new(values) or self._is_old(values)):
            self.arrays[name] = values
            return
        stored = self.arrays[name] = self._create(name, values, compress)
        if isinstance(values, np.ndarray):
            stored.write(values, 0)
            return
        stored.check_workers()
        blocks = cut_aligned(slice(0, len(values)), row_bytes(values), stored.chunks[0], least=4 * stored.chunks[0])
        tasks = (task(StoredArray.write, stored, block(values, rows), rows.start) for rows in blocks)
        for _ in compute_in_order(tasks, len(blocks), stage):
            pass

    def extend(self, name: str, values: np.ndarray) -> None:
        """Add rows to an array whose length isn't known yet. Its type widens if they need that."""
        stored = self.arrays.get(name)
        if stored is None:
            self.arrays[name] = self._start(name, values)
        elif common_type(stored.dtype, values.dtype) == stored.dtype:
            self.arrays[name] = stored.extended(_exactly(values, stored.dtype), sync=False)
        else:
            self.arrays[name] = self.joined(name, stored, values)

    def extend_soon(self, name: str, values: np.ndarray) -> None:
        """`extend` on another thread, while the caller parses its next rows."""
        self.wait()
        pool = ThreadPoolExecutor(1)
        self._writing = pool.submit(self.extend, name, values)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()

    def joined(self, name: str, old: Array, new: Array) -> StoredArray:
        """One array of both, in a type that holds both exactly.

        A large `old` of this folder grows in place, unseen by the old record. A small one is written again, since
        its chunks are no longer than it was.
        """
        dtype = common_type(old.dtype, new.dtype)
        in_place = isinstance(old, StoredArray) and dtype == old.dtype and _can_grow(old)
        grown = old if in_place and isinstance(old, StoredArray) else None
        parts = [new] if in_place else [old, new]
        require_disk(self.location, sum(part.shape[0] * row_bytes(part) for part in parts))
        waiting: list[np.ndarray] = []
        for part in parts:
            for rows in natural_blocks(part):
                waiting.append(_exactly(np.asarray(part[rows]), dtype))
                # The first write sets the size of the chunks, so it takes a small `old` together with some of `new`.
                if grown is None and part is not new and sum(each.nbytes for each in waiting) < CHUNK_BYTES:
                    continue
                values = np.concatenate(waiting)
                grown = self._start(name, values) if grown is None else grown.extended(values, sync=in_place)
                waiting = []
        assert grown is not None
        if isinstance(old, StoredArray):
            grown.lineage = old.lineage
        self._grown.append(grown)
        return grown

    def finish(self) -> Record:
        """The folder's part of the next record. Where that replaces one, all that it lists is on the disk first."""
        if self._old:
            for array in self.arrays.values():
                if not self._is_old(array):
                    with naming_failures(array.location):
                        sync_tree(array.location)
            retired = {array.location.name: array.identity for array in self._old}
            write_journal(self.location, retired | self._created)
        arrays = {name: {"path": array.location.name, **array.describe()} for name, array in self.arrays.items()}
        return {"generation": self.generation, "details": self.details, "arrays": arrays}

    def _is_old(self, array: StoredArray) -> bool:
        """Whether the old record lists just this. One that was opened before a later write may be gone or longer."""
        return any(array.location == old.location and array.describe() == old.describe() for old in self._old)

    def _is_new(self, array: StoredArray) -> bool:
        """Whether this writer made the array, or made it longer."""
        is_here = array.location.parent == self.location
        return is_here and (array.identity in self._created.values() or array in self._grown)

    def _start(self, name: str, values: np.ndarray) -> StoredArray:
        stored = self._create(name, values, None, STREAMED_CHUNK_BYTES)
        stored.write(values, 0)
        return stored

    def _create(self, name: str, values: Array, compress: bool | None, chunk_bytes: int = 0) -> StoredArray:
        if compress is None:
            first = np.asarray(values[: max(CHUNK_BYTES // 16 // row_bytes(values), 1)])
            compress = first.dtype.kind != "f" or 2 * int(np.count_nonzero(first)) < first.size
        if not compress:
            require_disk(self.location, total_bytes(values))
        place = self.location / self._free_path(name)
        array = StoredArray.planned(place, values.shape, values.dtype, compress=compress, chunk_bytes=chunk_bytes)
        self._created[place.name] = array.identity
        write_journal(self.location, self._created)
        return array.create()

    def _free_path(self, name: str) -> str:
        """One that neither an array nor anything of the user's has."""
        stem = "column" if name.startswith("column-") else name  # the rest of such a name is the user's text
        if self.generation:
            stem += f".{self.generation}"
        paths = (f"{stem}-{number}" if number else stem for number in count())
        path = next(path for path in paths if path not in self._taken_paths)
        self._taken_paths.add(path)
        return path


def _can_grow(array: StoredArray) -> bool:
    """An array that is only linked here may be another store's."""
    place = array.location
    is_linked = isinstance(place, Path) and (place.is_symlink() or (place / "c").is_symlink())
    return len(array) > array.chunks[0] and not is_linked


def require_disk(place: Place, n_bytes: int) -> None:
    if isinstance(place, Path) and n_bytes > (free := shutil.disk_usage(place).free):
        raise StoreError(f"{place} needs {format_bytes(n_bytes)} of disk, but {format_bytes(free)} is free")


def common_type(first: np.dtype, second: np.dtype) -> np.dtype:
    return TEXT if {first.kind, second.kind} & set("TU") else np.result_type(first, second)


def _exactly(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NumPy's common type for the largest whole numbers is float64, which would round them."""
    converted = values.astype(dtype, copy=False)
    if values.dtype.kind in "iu" and dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            if not np.array_equal(converted.astype(values.dtype), values):
                raise InputError(f"the {values.dtype} values are too large to join {dtype} ones without rounding")
    return converted
