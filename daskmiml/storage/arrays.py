"""One zarr array, guarded so that a missing or damaged chunk is an error and never zeros."""

import asyncio
import hashlib
import math
import platform
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import google_crc32c
import numpy as np
import zarr
from dask.delayed import Delayed
from zarr.abc.store import Store
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from daskmiml.errors import StoreError
from daskmiml.runtime.arrays import TEXT, LazyArray, Rows, places_by_value
from daskmiml.runtime.resources import check_on_workers
from daskmiml.runtime.tasks import constant, task
from daskmiml.storage.files import write_file
from daskmiml.storage.paths import (
    Place,
    filesystem,
    is_remote,
    locate,
    naming_failures,
    read_file,
    remove_file,
    sizes_under,
    storage_options,
)
from daskmiml.storage.records import RECORD, Record, read_record

CHUNK_BYTES = 4_000_000
TEXT_CHUNK_ROWS = 16_384
CRC_BYTES = 4
CRC_RESIDUE = 0x48674BC7  # the CRC-32C of anything that ends in its own


class _NoGaps(WrapperStore):
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if value is None:
            raise FileNotFoundError(f"{key} is missing")
        return value


class _Careful(WrapperStore):
    """Writes through our own functions: zarr's never sync, and on S3 they expand brackets when they delete."""

    def __init__(self, place: Place, sync: bool) -> None:
        super().__init__(_zarr_store(place, read_only=False))
        self.place = place
        self.sync = sync

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(write_file, self.place / key, memoryview(value.as_numpy_array()), sync=self.sync)

    async def delete(self, key: str) -> None:
        await asyncio.to_thread(remove_file, self.place / key)


def _zarr_store(place: Place, *, read_only: bool) -> Store:
    if isinstance(place, Path):
        return LocalStore(place, read_only=read_only)
    return FsspecStore.from_url(str(place), storage_options(place), read_only=read_only)


class StoredArray(LazyArray):
    """A place and a description, light enough to send to a worker, which reads the rows itself.

    `identity` is random, and tells the array from any other that comes to lie in its place. An append that has to
    rewrite an array gives the new one the same `lineage`, by which readers of the old one find their rows again.
    """

    owner: object = None  # whatever must stay alive for the array to stay on disk

    def __init__(
        self,
        location: Place,
        shape: list[int],
        dtype: str,
        chunks: list[int],
        identity: str,
        compressed: bool,
        lineage: str | None = None,
    ) -> None:
        self.location = location
        self.shape = tuple(shape)
        self.dtype = TEXT if dtype == "text" else np.dtype(dtype)
        self.chunks = tuple(chunks)
        self.identity = identity
        self.compressed = compressed
        self.lineage = lineage or identity

    @classmethod
    def planned(
        cls, location: Place, shape: tuple[int, ...], dtype: np.dtype, *, compress: bool, chunk_bytes: int = 0
    ) -> Self:
        """An array to `create`. Checksums alone read several times faster, so `compress` only what shrinks well."""
        row_bytes = max(math.prod(shape[1:]) * dtype.itemsize, 1)
        rows = max(min((chunk_bytes or CHUNK_BYTES) // row_bytes, shape[0]), 1)
        if dtype.kind in "TU":
            rows = min(rows, TEXT_CHUNK_ROWS)
        chunks = [rows, *(max(size, 1) for size in shape[1:])]
        return cls(location, list(shape), _name(dtype), chunks, uuid.uuid4().hex, compress)

    def create(self) -> Self:
        with naming_failures(self.location):
            zarr.create_array(
                _Careful(self.location, sync=False),
                shape=self.shape,
                dtype=str if self.dtype == TEXT else self.dtype,
                chunks=self.chunks,
                compressors=[BloscCodec(cname="lz4"), Crc32cCodec()] if self.compressed else [Crc32cCodec()],
                attributes={"identity": self.identity},
            )
        return self

    def describe(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "dtype": _name(self.dtype),
            "chunks": list(self.chunks),
            "identity": self.identity,
            "compressed": self.compressed,
            "lineage": self.lineage,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "owner"}

    def block(self, rows: Rows) -> Delayed:
        self.check_workers()
        return task(StoredArray.read, self, constant(rows))

    def check_workers(self) -> None:
        name = f"{self.location} {self.identity}"
        check_on_workers(name, f"can't see {self.location}", StoredArray.read, self, slice(0, 0))

    def read(self, rows: Rows | None = None) -> np.ndarray:
        rows = slice(0, len(self)) if rows is None else rows
        try:
            return self._read_here(rows)
        except StoreError:
            successor = self._successor()
            if successor is None:
                raise
        return successor.read(rows).astype(self.dtype, copy=False)

    def write(self, values: np.ndarray, start: int) -> None:
        """Each chunk must have one writer: two lose data."""
        with naming_failures(self.location):
            self._open_to_write(sync=False)[start : start + len(values)] = values

    def extended(self, values: np.ndarray, *, sync: bool) -> "StoredArray":
        """This array with more rows. Whoever knows only the old shape still reads just the old ones.

        The last chunk is written again, so its old rows need `sync` if a record lists them.
        """
        shape = [len(self) + len(values), *self.shape[1:]]
        with naming_failures(self.location):
            array = self._open_to_write(sync=sync)
            array.resize(tuple(shape))
            array[len(self) :] = values
        return StoredArray(self.location, **{**self.describe(), "shape": shape})

    def check_whole(self) -> None:
        """Raise if a chunk is missing, or cut short, or the last is damaged. zarr would fill a gap with zeros."""
        present = sizes_under(self.location / "c")
        least_bytes = CRC_BYTES + (1 if self.compressed else math.prod(self.chunks) * self.dtype.itemsize)
        for chunk, key in enumerate(self._keys()):
            if present.get(key.removeprefix("c/"), 0) < least_bytes:
                first_row = chunk * self.chunks[0]
                self._read_here(slice(first_row, first_row + 1))  # which names the fault
        self._read_here(slice(max(len(self) - 1, 0), len(self)))

    def content_digest(self) -> str:
        """Of the chunks' checksums. It follows the values, even in a copy of the store, and reads almost nothing."""
        array = self._successor() or self
        paths = [str(array.location / key) for key in array._keys()]
        ends = filesystem(array.location).cat_ranges(paths, [-CRC_BYTES] * len(paths), [None] * len(paths))
        for key, end in zip(array._keys(), ends, strict=True):
            if isinstance(end, Exception):
                raise array._missing(key) from end
        return hashlib.sha256(repr((self.identity, self.shape, ends)).encode()).hexdigest()

    def _successor(self) -> "StoredArray | None":
        """The array that an append has put in this one's place, if any."""
        folder = self.location.parent
        record = read_record(folder)
        listed = listed_arrays(folder, record).values() if record else []
        heirs = [array for array in listed if array.lineage == self.lineage and len(array) >= len(self)]
        if record and not heirs:
            raise StoreError(f"{folder} was replaced after it was opened; open it again")
        if not heirs or any(array.identity == self.identity for array in heirs):
            return None
        return max(heirs, key=len)

    def _read_here(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, np.ndarray) and len(rows) and (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)
        with self._naming(RECORD):
            array = self._open(_NoGaps(_zarr_store(self.location, read_only=True)))
        if not self.compressed and not is_remote(self.location):
            return self._read_plain(rows)
        try:
            return np.asarray(array.oindex[rows])
        except Exception:
            # zarr doesn't say which chunk failed.
            for chunk, *_ in _by_chunk(rows, self.chunks[0]):
                with self._naming(self._key(chunk)):
                    array[chunk * self.chunks[0]]
            raise

    def _read_plain(self, rows: Rows) -> np.ndarray:
        """An uncompressed chunk is its values and a checksum. Reading it directly is four times as fast as zarr."""
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        out = np.empty((n_rows, *self.shape[1:]), self.dtype)
        for chunk, places, within in _by_chunk(rows, self.chunks[0]):
            with self._naming(self._key(chunk)):
                content = read_file(self.location / self._key(chunk))
                if google_crc32c.value(content) != CRC_RESIDUE:
                    raise ValueError("its checksum doesn't match")
                values = np.frombuffer(memoryview(content)[:-CRC_BYTES], self.dtype.newbyteorder("<")).reshape(
                    self.chunks
                )
            out[places] = values[within]
        return out

    def _key(self, chunk: int) -> str:
        return f"c/{chunk}" + "/0" * (self.ndim - 1)

    def _keys(self) -> list[str]:
        return [self._key(chunk) for chunk in range(math.ceil(len(self) / self.chunks[0]))]

    def _open_to_write(self, *, sync: bool) -> zarr.Array:
        with self._naming(RECORD):
            return self._open(_Careful(self.location, sync)).with_config({"write_empty_chunks": True})

    def _open(self, store: Store) -> zarr.Array:
        array = zarr.open_array(store, mode="r" if store.read_only else "r+", zarr_format=3)
        if array.attrs.get("identity") != self.identity:
            raise StoreError(f"{self.location} was replaced or damaged after it was opened; open it again")
        found = array.chunks, array.shape[1:], _name(array.dtype)
        if found != (self.chunks, self.shape[1:], _name(self.dtype)) or array.shape[0] < len(self):
            raise ValueError("its shape or type isn't the recorded one")
        return array

    @contextmanager
    def _naming(self, key: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise self._missing(key) from error
        except (OSError, MemoryError, StoreError):
            raise
        except Exception as error:  # each codec has errors of its own
            raise StoreError(f"{self.location / key} is damaged: {error}") from error

    def _missing(self, key: str) -> StoreError:
        return StoreError(f"{self.location / key} is missing, as seen from {platform.node()}")


def listed_arrays(folder: Place, record: Record) -> dict[str, StoredArray]:
    arrays = {}
    for name, entry in record["arrays"].items():
        description = {key: value for key, value in entry.items() if key != "path"}
        arrays[name] = StoredArray(folder / entry["path"], **description)
    return arrays


def _by_chunk(rows: Rows, size: int) -> Iterator[tuple[int, Rows, Rows]]:
    """Each chunk that holds some of the rows, with their places among the rows and in the chunk."""
    if isinstance(rows, slice):
        for top in range(rows.start // size * size, rows.stop, size):
            start = max(top, rows.start)
            stop = min(top + size, rows.stop)
            yield top // size, slice(start - rows.start, stop - rows.start), slice(start - top, stop - top)
        return
    for chunk, places in places_by_value(rows // size):
        yield chunk, places, rows[places] % size


def _name(dtype: np.dtype) -> str:
    return "text" if dtype.kind in "TU" else dtype.name


class ForeignArray(LazyArray):
    """A user's own zarr array. In these an absent chunk is zarr's way to store the fill value."""

    def __init__(self, array: zarr.Array) -> None:
        if isinstance(array.store, LocalStore):
            array = zarr.open_array(str(locate(array.store.root)), path=array.path, mode="r")
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def block(self, rows: Rows) -> Delayed:
        return task(ForeignArray.read, self, constant(rows))

    def read(self, rows: Rows) -> np.ndarray:
        if isinstance(store := self.array.store, LocalStore) and not (store.root / self.array.path).is_dir():
            raise StoreError(f"{store.root / self.array.path} is missing")
        return np.asarray(self.array.oindex[rows])
