"""Room on disk for what doesn't fit in memory, laid out so that a killed job resumes from its finished blocks.

A stage's folder is named by a digest of its data and settings, so nothing is reused once those change. Each
finished block has a file named by its range of rows, so a later run may cut the rest into other blocks.
"""

import hashlib
import io
import re
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml import __version__
from daskmiml.errors import StoreError
from daskmiml.runtime.arrays import Array, block, row_bytes
from daskmiml.runtime.blocks import BLOCK_BYTES, between
from daskmiml.runtime.resources import check_on_workers, memory_per_thread, thread_count
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.arrays import StoredArray, absolute, is_remote, naming_failures
from daskmiml.storage.folders import Folder, filesystem, locked, read_record, writing
from daskmiml.storage.trees import get_tree, put_tree
from daskmiml.storage.writer import require_disk

WORTH_RESUMING = 200_000_000  # bytes of a stage's results


class Stage:
    def __init__(self, location: str, owner: object) -> None:
        self.location, self.owner = location, owner
        filesystem(location).makedirs(location, exist_ok=True)
        # Made anew each time, so that a folder of the same name on another machine doesn't pass.
        token = uuid.uuid4().hex
        with naming_failures(location):
            filesystem(location).pipe_file(f"{location}/token", token.encode())
        check_on_workers(token, f"can't see {location}", _check_token, location, token)

    def run(
        self, n_rows: int, cut: Callable[[slice], list[slice]], make: Callable[[slice], Delayed], title: str
    ) -> tuple[list[slice], list[Delayed]]:
        """Store `make(rows)` for each block that isn't finished. Return all ranges, and tasks that load them."""
        done, gaps = self._cover(n_rows)
        missing = [rows for gap in gaps for rows in cut(gap)]
        tasks = (task(_save, make(rows), self._path(rows), __version__) for rows in missing)
        for _ in compute_in_order(tasks, len(missing), title):
            pass
        ranges = sorted(done + missing, key=lambda rows: rows.start)
        return ranges, [task(_load, self._path(rows)) for rows in ranges]

    def array(self, shape: tuple[int, ...], dtype: np.dtype, chunk_bytes: int) -> StoredArray:
        """The stage's zarr array, for its blocks to fill."""
        place = f"{self.location}/array"

        def create() -> dict[str, Any]:
            _remove(place)
            return StoredArray.create(place, shape, dtype, compress=False, chunk_bytes=chunk_bytes).describe()

        array = StoredArray(place, **self.remember("description", create))
        array.owner = self.owner
        return array

    def remember(self, name: str, make: Callable[[], Any], *types: type) -> Any:
        """A small value that finished blocks depend on, and that must therefore never be computed twice."""
        place = f"{self.location}/{name}"
        if not (read_record(place) or {}).get("complete"):
            value = make()
            with writing(place, "scratch value") as writer:
                put_tree(writer, value)
        return get_tree(Folder(place, "scratch value"), {kind.__name__: kind for kind in types}.__getitem__)

    def is_finished(self, n_rows: int) -> bool:
        return not self._cover(n_rows)[1]

    def remove(self) -> None:
        files = filesystem(self.location)
        for path in files.ls(self.location, detail=False):  # first the marks of finished blocks, in case we die
            if path.endswith(".npz"):
                files.rm_file(path)
        files.rm(self.location, recursive=True)

    def _path(self, rows: slice) -> str:
        return f"{self.location}/{rows.start}-{rows.stop}.npz"

    def _cover(self, n_rows: int) -> tuple[list[slice], list[slice]]:
        """The finished ranges, and the gaps between them."""
        paths = filesystem(self.location).ls(self.location, detail=False)
        names = (re.search(r"/(\d+)-(\d+)\.npz$", path) for path in paths)
        done, gaps, reached = [], [], 0
        for start, stop in [*sorted((int(name[1]), int(name[2])) for name in names if name), (n_rows, n_rows)]:
            if start > reached:
                gaps.append(slice(reached, start))
            if start >= reached:
                done.append(slice(start, stop))
                reached = stop
        return done[:-1], gaps


Stages = Callable[[str, bool], Stage | None]  # from a name, and whether a cache keeps it; None is in memory


class Scratch:
    """A job's scratch folder, made on first use, and its cache. Without a location it is a temporary folder."""

    def __init__(self, location: str | None = None, cache: str | None = None, always: bool = False) -> None:
        self.location, self.cache, self.always = location and absolute(location), cache and absolute(cache), always
        self._locks, self._open = ExitStack(), set[str]()

    def wants(self, n_bytes: int, *, lasting: bool = False) -> bool:
        """Whether results of this size belong on disk. `lasting` ones are those that a cache keeps."""
        if self.always or (lasting and self.cache) or (self.location and n_bytes > WORTH_RESUMING):
            return True
        return n_bytes > memory_per_thread() * thread_count() // 2

    def stage(self, name: str, *key: Any, lasting: bool = False) -> Stage:
        return Stage(f"{self._root(lasting)}/{name}-{digest(__version__, *key)}", self)

    def require(self, n_bytes: int, *, lasting: bool = False) -> None:
        """Refuse now if the disk is too small. What an earlier run left there counts as room."""
        root = self._root(lasting)
        require_disk(root, n_bytes - (0 if is_remote(root) else filesystem(root).du(root)))

    def close(self, *, remove: bool) -> None:
        """The scratch folder goes once nothing uses it: a fitted model may."""
        self._locks.close()
        if remove and self.location in self._open:  # a folder that this job never took may be another's
            self._removal = weakref.finalize(self, _remove, self.location)

    def remove_now(self) -> None:
        self.close(remove=True)
        if self.location in self._open:
            self._removal()

    def _root(self, lasting: bool) -> str:
        if self.location is None and not (lasting and self.cache):
            self.location = tempfile.mkdtemp(prefix="daskmiml-")
            weakref.finalize(self, _remove, self.location)
        root = self.cache if lasting and self.cache else self.location
        assert root is not None
        if root not in self._open:
            self._locks.enter_context(locked(root))
            self._open.add(root)
        return root


_current: ContextVar[Scratch | None] = ContextVar("scratch", default=None)


def current_scratch() -> Scratch:
    return _current.get() or Scratch()


@contextmanager
def using(space: Scratch) -> Iterator[Scratch]:
    token, succeeded = _current.set(space), False
    try:
        yield space
        succeeded = True
    finally:
        _current.reset(token)
        space.close(remove=succeeded)


def scratch(
    folder: str | Path | None = None, *, cache: str | Path | None = None, job: str = "job"
) -> AbstractContextManager[Scratch]:
    """A context in which large intermediate results go under `folder`, which every worker must see.

    After a failure they stay, and a `job` of the same name resumes from them. After a success they are removed,
    once no model needs them. `cache` is a folder in which neighbour graphs are kept for later jobs.
    """
    location = None if folder is None else f"{absolute(folder)}/daskmiml-{digest(job)}"
    return using(Scratch(location, None if cache is None else str(cache), always=folder is not None))


def digest(*values: Any) -> str:
    """Of settings and of arrays in memory."""
    total = hashlib.sha256()
    for value in values:
        total.update(np.ascontiguousarray(value).data if isinstance(value, np.ndarray) else repr(value).encode())
        total.update(b"|")
    return total.hexdigest()[:24]


def identity(array: Array) -> str:
    """Changes whenever the values do. A store says so itself; anything else has to be read."""
    if isinstance(array, StoredArray):
        return digest(array.identity, array.shape)
    blocks = between(np.r_[np.arange(0, len(array), max(BLOCK_BYTES // 4 // row_bytes(array), 1)), len(array)])
    if isinstance(array, np.ndarray):
        return digest(array.shape, array.dtype, *(digest(array[rows]) for rows in blocks))
    tasks = (task(digest, block(array, rows)) for rows in blocks)
    return digest(array.shape, array.dtype, *compute_in_order(tasks, len(blocks)))


def _remove(location: str) -> None:
    with suppress(FileNotFoundError):
        filesystem(location).rm(location, recursive=True)


def _check_token(location: str, token: str) -> None:
    files, path = filesystem(location), f"{location}/token"
    if not files.exists(path) or files.cat_file(path) != token.encode():
        raise StoreError(f"{path} isn't there")


def _save(value: Any, path: str, version: str) -> None:
    """An array, a tuple of arrays or a CSR matrix, as a zip file, which has checksums of its own."""
    if version != __version__:
        raise StoreError(f"a worker has daskmiml {__version__}, but the job is run by {version}")
    buffer = io.BytesIO()
    if sp.issparse(value):
        np.savez(buffer, value.data, value.indices, value.indptr, shape=value.shape)
    elif isinstance(value, tuple):
        np.savez(buffer, *value)
    else:
        np.savez(buffer, only=value)
    files, partial = filesystem(path), f"{path}.{uuid.uuid4().hex}"
    with naming_failures(path):
        files.pipe_file(partial, buffer.getvalue())
        files.mv(partial, path)


def _load(path: str) -> Any:
    try:
        with filesystem(path).open(path) as file, np.lib.npyio.NpzFile(file) as saved:
            parts = tuple(saved[name] for name in saved if name != "shape")
            if "shape" in saved:
                return sp.csr_array(parts, shape=tuple(saved["shape"]))
            return parts[0] if "only" in saved else parts
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise StoreError(
            f"{path} is missing or damaged ({error}); delete it, and the job will make it again"
        ) from error
