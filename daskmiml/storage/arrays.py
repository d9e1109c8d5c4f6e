"""One zarr array, guarded so that a missing or damaged chunk is an error and never zeros."""

import math
import platform
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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

CHUNK_BYTES = 4_000_000
TEXT_CHUNK_ROWS = 16_384
CRC_RESIDUE = 0x48674BC7  # the CRC-32C of anything that ends in its own


def is_remote(location: str) -> bool:
    return "://" in location


def absolute(location: str | Path) -> str:
    """Workers may have another working directory."""
    text = str(location).removeprefix("file://")
    return text.rstrip("/") if is_remote(text) else str(Path(text).expanduser().absolute())


def open_store(location: str, *, read_only: bool) -> Store:
    if is_remote(location):
        return FsspecStore.from_url(location, read_only=read_only)
    return LocalStore(location, read_only=read_only)


@contextmanager
def naming_failures(location: str) -> Iterator[None]:
    """The system's error for a full disk doesn't say where."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"can't write {location}: {error.strerror or error}") from error


class _NoGaps(WrapperStore):
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if value is None:
            raise FileNotFoundError(f"{key} is missing")
        return value


class StoredArray(LazyArray):
    """A place and a description, light enough to send to a worker, which reads the rows itself."""

    owner: object = None  # whatever must stay alive for the array to stay on disk

    def __init__(
        self, location: str, shape: list[int], dtype: str, chunks: list[int], identity: str, compressed: bool
    ) -> None:
        self.location, self.identity, self.compressed = location, identity, compressed
        self.shape, self.chunks = tuple(shape), tuple(chunks)
        self.dtype = TEXT if dtype == "text" else np.dtype(dtype)

    @classmethod
    def create(
        cls, location: str, shape: tuple[int, ...], dtype: np.dtype, *, compress: bool, chunk_bytes: int = 0
    ) -> "StoredArray":
        """An array to fill. Checksums alone read several times faster, so `compress` only what shrinks well."""
        rows = max(min((chunk_bytes or CHUNK_BYTES) // max(math.prod(shape[1:]) * dtype.itemsize, 1), shape[0]), 1)
        rows = min(rows, TEXT_CHUNK_ROWS) if dtype.kind in "TU" else rows
        chunks = [rows, *(max(size, 1) for size in shape[1:])]
        array = cls(location, list(shape), _name(dtype), chunks, uuid.uuid4().hex, compress)
        zarr.create_array(
            open_store(location, read_only=False),
            shape=shape,
            dtype=str if array.dtype == TEXT else array.dtype,
            chunks=array.chunks,
            compressors=[BloscCodec(cname="lz4"), Crc32cCodec()] if compress else [Crc32cCodec()],
            attributes={"identity": array.identity},
        )
        return array

    def describe(self) -> dict[str, Any]:
        shape, chunks = list(self.shape), list(self.chunks)
        layout = {"shape": shape, "dtype": _name(self.dtype), "chunks": chunks}
        return {**layout, "identity": self.identity, "compressed": self.compressed}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "owner"}

    def block(self, rows: Rows) -> Delayed:
        self.check_workers()
        return task(StoredArray.read, self, constant(rows))

    def check_workers(self) -> None:
        check_on_workers(self.identity, f"can't see {self.location}", StoredArray.read, self, slice(0, 0))

    def read(self, rows: Rows | None = None) -> np.ndarray:
        rows = slice(0, len(self)) if rows is None else rows
        if isinstance(rows, np.ndarray) and len(rows) and (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)
        with self._naming("zarr.json"):
            array = self._open(_NoGaps(open_store(self.location, read_only=True)))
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

    def write(self, values: np.ndarray, start: int) -> None:
        """Each chunk must have one writer: two lose data."""
        with self._naming("zarr.json"):
            array = self._open(open_store(self.location, read_only=False)).with_config({"write_empty_chunks": True})
        with naming_failures(self.location):
            array[start : start + len(values)] = values

    def extended(self, values: np.ndarray) -> "StoredArray":
        """This array with more rows. Whoever knows only the old shape still reads just the old ones."""
        grown = StoredArray(self.location, **{**self.describe(), "shape": [len(self) + len(values), *self.shape[1:]]})
        with naming_failures(self.location):
            self._open(open_store(self.location, read_only=False)).resize(grown.shape)
        grown.write(values.astype(self.dtype, copy=False), len(self))
        return grown

    def _read_plain(self, rows: Rows) -> np.ndarray:
        """An uncompressed chunk is its values and a checksum. Reading it directly is four times as fast as zarr."""
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        out = np.empty((n_rows, *self.shape[1:]), self.dtype)
        for chunk, places, within in _by_chunk(rows, self.chunks[0]):
            with self._naming(self._key(chunk)):
                content = Path(self.location, self._key(chunk)).read_bytes()
                if google_crc32c.value(content) != CRC_RESIDUE:
                    raise ValueError("its checksum doesn't match")
                values = np.frombuffer(memoryview(content)[:-4], self.dtype.newbyteorder("<")).reshape(self.chunks)
            out[places] = values[within]
        return out

    def _key(self, chunk: int) -> str:
        return f"c/{chunk}" + "/0" * (self.ndim - 1)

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
            raise StoreError(f"{self.location}/{key} is missing, as seen from {platform.node()}") from error
        except (OSError, MemoryError, StoreError):
            raise
        except Exception as error:  # each codec has errors of its own
            raise StoreError(f"{self.location}/{key} is damaged: {error}") from error


def _by_chunk(rows: Rows, size: int) -> Iterator[tuple[int, Rows, Rows]]:
    """Each chunk that holds some of the rows, with their places among the rows and in the chunk."""
    if isinstance(rows, slice):
        for top in range(rows.start // size * size, rows.stop, size):
            start, stop = max(top, rows.start), min(top + size, rows.stop)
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
            array = zarr.open_array(absolute(array.store.root), path=array.path, mode="r")
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def block(self, rows: Rows) -> Delayed:
        return task(ForeignArray.read, self, constant(rows))

    def read(self, rows: Rows) -> np.ndarray:
        if isinstance(store := self.array.store, LocalStore) and not (store.root / self.array.path).is_dir():
            raise StoreError(f"{store.root / self.array.path} is missing")
        return np.asarray(self.array.oindex[rows])
