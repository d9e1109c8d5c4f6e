"""A zarr group whose root record lists its arrays.

Arrays are written first and the record last, in one atomic step. A reader trusts only the record, so
a writer that dies at any moment leaves either the old contents or a folder marked unfinished.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr
from dask.utils import format_bytes
from filelock import FileLock, Timeout

from daskmiml.errors import InputError, StoreError, require
from daskmiml.runtime.arrays import TEXT, Array, block, natural_blocks, row_bytes
from daskmiml.runtime.blocks import cut_aligned
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.arrays import CHUNK_BYTES, StoredArray, absolute, is_remote, open_store

VERSION = 1
STREAMED_CHUNK_BYTES = 1_000_000  # smaller, since rows that turn out to be shuffled are read back in stretches
LOCK = ".lock"


class Folder:
    """A finished folder of one kind, open for reading."""

    def __init__(self, location: str | Path, kind: str) -> None:
        self.location = absolute(location)
        record = read_record(self.location)
        if record is None:
            problem = (
                f"is not a daskmiml {kind}" if filesystem(self.location).exists(self.location) else "doesn't exist"
            )
            raise StoreError(f"{location} {problem}")
        if record["kind"] != kind:
            raise StoreError(f"{location} is a daskmiml {record['kind']}, not a {kind}")
        if not record["complete"]:
            raise StoreError(f"{location} is unfinished: its writer was stopped or still runs; write it again")
        self.details: dict[str, Any] = record["details"]
        self.arrays = {
            name: StoredArray(f"{self.location}/{entry.pop('path')}", **entry)
            for name, entry in record["arrays"].items()
        }


def read_record(location: str) -> dict[str, Any] | None:
    """The verified record, or None where the place isn't one of our folders."""
    try:
        text = filesystem(location).cat_file(f"{location}/zarr.json")
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        record = json.loads(text).get("attributes", {}).get("daskmiml")
        if record is None:
            return None
        if record["version"] > VERSION:
            raise StoreError(
                f"{location} has format version {record['version']}, newer than this daskmiml's {VERSION}; "
                "upgrade daskmiml"
            )
        if record.pop("checksum") != _checksum(record):
            raise ValueError("its checksum doesn't match")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StoreError(f"{location}/zarr.json is damaged: {error}") from error
    return record


def check_destination(location: str | Path, kind: str, *, overwrite: bool) -> dict[str, Any] | None:
    """Refuse a place that holds anything but an unfinished folder of this kind, or one to overwrite."""
    place = absolute(location)
    files, record = filesystem(place), read_record(place)
    if record is None:
        if files.isfile(place) or (files.isdir(place) and set(_entries(place)) - {LOCK}):
            raise InputError(f"{location} already holds something that isn't a daskmiml {kind}; choose another path")
    elif record["kind"] != kind:
        raise InputError(f"{location} already holds a daskmiml {record['kind']}; choose another path")
    elif record["complete"] and not overwrite:
        raise InputError(f"{location} already holds a {kind}; choose another path, or ask to overwrite it")
    return record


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
        elif np.can_cast(values.dtype, self.arrays[name].dtype, "same_kind") or self.arrays[name].dtype.kind == "T":
            self.arrays[name] = self.arrays[name].extended(values)
        else:
            raise InputError(
                f"its {name} change from {self.arrays[name].dtype} to {values.dtype} part of the way through"
            )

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
        same_kind = np.can_cast(new.dtype, old.dtype, "safe") or new.dtype.kind == old.dtype.kind == "f"
        parts, self.arrays = [old, new], {}
        dtype = (
            old.dtype
            if same_kind
            else TEXT
            if "T" in (old.dtype.kind, new.dtype.kind)
            else np.result_type(old.dtype, new.dtype)
        )
        if isinstance(old, StoredArray) and same_kind and len(old) > old.chunks[0]:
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
            require_disk(self.location, len(values) * row_bytes(values))
        # Until the record is replaced, every array so far must stay as it is. Names may be users' text.
        path = re.sub(r"^column-.*", "column", name, flags=re.DOTALL) + (
            f".{self.generation}" if self.generation else ""
        )
        self._paths.append(path)
        path += f"-{count}" if (count := self._paths.count(path) - 1) else ""
        return StoredArray.create(
            f"{self.location}/{path}", values.shape, values.dtype, compress=compress, chunk_bytes=chunk_bytes
        )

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


@contextmanager
def writing(location: str | Path, kind: str, *, overwrite: bool = False) -> Iterator[Writer]:
    """Write a folder, all or nothing."""
    place = absolute(location)
    files = filesystem(place)
    check_destination(location, kind, overwrite=overwrite)
    existed = files.exists(place)
    with locked(place):
        old = check_destination(location, kind, overwrite=overwrite)  # another writer may have just finished
        replacing = old is not None and old["complete"]
        old = old if old and replacing else {"kind": kind, "complete": False, "generation": -1, "arrays": {}}
        if not replacing:
            _write_record(place, old)
        _sweep(place)
        writer = Writer(place, old["generation"] + 1)
        try:
            yield writer
            arrays = {
                name: {"path": array.location.removeprefix(f"{place}/"), **array.describe()}
                for name, array in writer.arrays.items()
            }
            contents = {"generation": writer.generation, "details": writer.details, "arrays": arrays}
            _write_record(place, {"kind": kind, "complete": True, **contents})
        except BaseException:
            with suppress(Exception):
                writer.wait()
            with suppress(OSError):  # the first failure is the one to report
                _sweep(place)
                if not replacing:
                    files.rm(f"{place}/zarr.json" if existed else place, recursive=True)
            raise
        _sweep(place)


@contextmanager
def locked(place: str) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock of a killed process. Object stores have none."""
    with ExitStack() as stack:
        if not is_remote(place):
            try:
                stack.enter_context(FileLock(Path(place, LOCK), timeout=0, is_singleton=True))
            except Timeout:
                raise StoreError(f"{place} is in use by another run; wait for that one to end") from None
        yield


def require_disk(place: str, n_bytes: int) -> None:
    if not is_remote(place) and n_bytes > (free := shutil.disk_usage(place).free):
        raise StoreError(f"{place} needs {format_bytes(n_bytes)} of disk, but {format_bytes(free)} is free")


def filesystem(location: str) -> fsspec.AbstractFileSystem:
    if location.startswith("s3://"):
        require("s3fs", "s3")
    return fsspec.core.url_to_fs(location, use_listings_cache=False)[0]


def _entries(place: str) -> list[str]:
    return [path.rstrip("/").rpartition("/")[2] for path in filesystem(place).ls(place, detail=False)]


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _write_record(place: str, record: dict[str, Any]) -> None:
    record = {**record, "version": VERSION}
    document = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {"daskmiml": {**record, "checksum": _checksum(record)}},
    }
    value = zarr.core.buffer.default_buffer_prototype().buffer.from_bytes(json.dumps(document, indent=1).encode())
    zarr.core.sync.sync(open_store(place, read_only=False).set("zarr.json", value))  # atomic


def _sweep(place: str) -> None:
    """Remove the arrays that the record doesn't list. Other files may be the user's."""
    files, record = filesystem(place), read_record(place)
    listed = {entry["path"] for entry in record["arrays"].values()} if record else set()
    for name in set(_entries(place)) - listed:
        with suppress(FileNotFoundError, NotADirectoryError):
            if b'"identity"' in files.cat_file(f"{place}/{name}/zarr.json"):
                files.rm(f"{place}/{name}", recursive=True)
