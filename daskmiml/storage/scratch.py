"""Room on disk for what doesn't fit in memory, laid out so that a killed job resumes from its finished blocks.

A stage's folder is named by a digest of its data and settings, so nothing is reused once those change. Each
finished block has a file named by its range of rows, so a later run may cut the rest into other blocks.
"""

import io
import os
import re
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml import __version__
from daskmiml.errors import StoreError
from daskmiml.runtime.resources import check_on_workers, memory_per_thread, thread_count
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.arrays import StoredArray
from daskmiml.storage.digests import digest
from daskmiml.storage.files import write_file
from daskmiml.storage.folders import Folder, remove_if_unused, writing
from daskmiml.storage.locks import locked
from daskmiml.storage.paths import (
    PathLike,
    Place,
    is_remote,
    locate,
    names_in,
    read_file,
    remove_file,
    remove_if_empty,
    remove_tree,
    sizes_under,
)
from daskmiml.storage.records import read_record
from daskmiml.storage.trees import get_tree, put_tree
from daskmiml.storage.writer import require_disk

WORTH_RESUMING = 200_000_000  # bytes of a stage's results
STAGE_NAME = re.compile(r"[a-z0-9-]+-[0-9a-f]{24}")


class Stage:
    def __init__(self, location: Place, owner: "Scratch") -> None:
        self.location = location
        self.owner = owner
        # Made anew each time, so that a folder of the same name on another machine doesn't pass.
        token = uuid.uuid4().hex
        write_file(location / "token", token.encode(), sync=False)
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
        place = self.location / "array"

        def create() -> dict[str, Any]:
            remove_tree(place)
            return StoredArray.planned(place, shape, dtype, compress=False, chunk_bytes=chunk_bytes).create().describe()

        array = StoredArray(place, **self.remember("description", create))
        array.owner = self.owner
        return array

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        """A small value that finished blocks depend on, and that must therefore never be computed twice."""
        place = self.location / name
        if not (read_record(place) or {}).get("complete"):
            value = make()
            remove_tree(place)
            with writing(place, "scratch value") as writer:
                put_tree(writer, value)
        return get_tree(Folder(place, "scratch value"))

    def is_finished(self, n_rows: int) -> bool:
        return not self._cover(n_rows)[1]

    def remove(self) -> None:
        _remove_stage(self.location)

    def _path(self, rows: slice) -> Place:
        return self.location / f"{rows.start}-{rows.stop}.npz"

    def _cover(self, n_rows: int) -> tuple[list[slice], list[slice]]:
        """The finished ranges, and the gaps between them."""
        names = (re.fullmatch(r"(\d+)-(\d+)\.npz", name) for name in names_in(self.location))
        done = []
        gaps = []
        reached = 0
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

    def __init__(self, location: Place | None = None, cache: PathLike | None = None, always: bool = False) -> None:
        self.location = location
        self.cache = None if cache is None else locate(cache)
        self.always = always
        self.pid = os.getpid()
        self.has_an_end = False  # whether it is a `with` block's, and not one fit's own
        self.has_stages = False
        self.last_workspace: Any = None  # which the next fit in that block may take over
        self._locks = ExitStack()
        self._held: set[Place] = set()

    def wants(self, n_bytes: int, *, lasting: bool = False) -> bool:
        """Whether results of this size belong on disk. `lasting` ones are those that a cache keeps."""
        if self.always or (lasting and self.cache) or (self.location and n_bytes > WORTH_RESUMING):
            return True
        return n_bytes > memory_per_thread() * thread_count() // 2

    def stage(self, name: str, *key: Any, lasting: bool = False) -> Stage:
        self.has_stages = True
        return Stage(self._root(lasting) / f"{name}-{digest(__version__, *key)}", self)

    def require(self, n_bytes: int, *, lasting: bool = False) -> None:
        """Refuse now if the disk is too small. What an earlier run left there counts as room."""
        root = self._root(lasting)
        if not is_remote(root):
            require_disk(root, n_bytes - sum(sizes_under(root).values()))

    def close(self, *, remove: bool) -> None:
        self.last_workspace = None
        # A folder that this job never took may be another's.
        removing = self.location if remove and self.location in self._held else None
        with self._locks:
            if removing is not None:
                for name in filter(STAGE_NAME.fullmatch, names_in(removing)):
                    _remove_stage(removing / name)
        self._held.clear()
        if removing is not None:
            remove_if_unused(removing)

    def _root(self, lasting: bool) -> Place:
        if self.location is None and not (lasting and self.cache):
            self.location = locate(tempfile.mkdtemp(prefix="daskmiml-"))
            remove_with(self, self.location)
        root = self.cache if lasting and self.cache else self.location
        assert root is not None
        if root not in self._held:
            self._locks.enter_context(locked(root))
            self._held.add(root)
        return root


_current: ContextVar[Scratch | None] = ContextVar("scratch", default=None)


def current_scratch() -> Scratch:
    """A forked child gets its own, since its stages would collide with its parent's and its siblings'."""
    space = _current.get()
    return space if space is not None and space.pid == os.getpid() else Scratch()


@contextmanager
def using(space: Scratch) -> Iterator[Scratch]:
    space.has_an_end = True
    token = _current.set(space)
    succeeded = False
    try:
        yield space
        succeeded = True
    finally:
        _current.reset(token)
        if space.pid == os.getpid():
            space.close(remove=succeeded)


def scratch(
    folder: PathLike | None = None, *, cache: PathLike | None = None, job: str = "job"
) -> AbstractContextManager[Scratch]:
    """A context in which large intermediate results go to disk.

    They are removed after a success. After a failure they stay, and the same job resumes from them.

    Parameters
    ----------
    folder : path, optional
        Where they go. Every worker must see it. By default a temporary folder.
    cache : path, optional
        A folder in which neighbour graphs are kept for later jobs.
    job : str
        Jobs that run at the same time in one `folder` need different names.

    Returns
    -------
    context manager
    """
    location = None if folder is None else locate(folder) / f"daskmiml-{digest(job)}"
    return using(Scratch(location, cache, always=folder is not None))


def beside(output: Place) -> Place:
    """Where a job that writes `output` has its scratch folder by default."""
    return output.parent / f".{output.name}.scratch"


def remove_with(owner: object, folder: Place) -> None:
    """Remove a folder that only `owner` knows of, once that is dropped or the process ends."""
    weakref.finalize(owner, _remove_if_made_here, folder, os.getpid())


def _remove_if_made_here(folder: Place, pid: int) -> None:
    if os.getpid() == pid:  # a forked child drops its copy of the owner while the parent goes on
        remove_tree(folder)


def _remove_stage(folder: Place) -> None:
    """The stage's array goes last, so that a job killed here never finds a mark for rows that are gone."""
    for name in sorted(names_in(folder), key=lambda name: (name == "array", not name.endswith(".npz"))):
        if (folder / name).is_file():
            remove_file(folder / name)
        else:
            remove_tree(folder / name)
    remove_if_empty(folder)


def _check_token(folder: Place, token: str) -> None:
    place = folder / "token"
    if not place.exists() or read_file(place) != token.encode():
        raise StoreError(f"{place} isn't there")


def _save(value: Any, path: Place, version: str) -> None:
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
    write_file(path, buffer.getbuffer(), sync=False)


def _load(path: Place) -> Any:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            parts = tuple(saved[name] for name in saved if name != "shape")
            if "shape" in saved:
                return sp.csr_array(parts, shape=tuple(saved["shape"]))
            return parts[0] if "only" in saved else parts
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise StoreError(
            f"{path} is missing or damaged ({error}); delete it, and the job will make it again"
        ) from error
