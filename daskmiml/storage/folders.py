"""A zarr group whose root record lists its arrays.

Arrays are written first and the record last, in one atomic step. A reader trusts only the record, so
a writer that dies at any moment leaves either the old contents or a folder marked unfinished.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from daskmiml.errors import InputError, StoreError
from daskmiml.storage.arrays import StoredArray, listed_arrays
from daskmiml.storage.files import PARTIAL
from daskmiml.storage.locks import LOCK, Lock, locked
from daskmiml.storage.paths import (
    PathLike,
    Place,
    is_remote,
    locate,
    make_folder,
    names_in,
    remove_file,
    remove_if_empty,
)
from daskmiml.storage.records import RECORD, Record, read_record, sweep, write_record
from daskmiml.storage.writer import Writer

T = TypeVar("T")


class Folder:
    """A finished folder of one kind, open for reading."""

    def __init__(self, path: PathLike, kind: str) -> None:
        self.location = locate(path)
        record = read_record(self.location)
        if record is None:
            raise StoreError(f"{path} is not a daskmiml {kind}" if self.location.exists() else f"{path} doesn't exist")
        if record["kind"] != kind:
            raise StoreError(f"{path} is a daskmiml {record['kind']}, not a {kind}")
        if not record["complete"]:
            raise StoreError(f"{path} is unfinished: its writer was stopped or still runs; write it again")
        self.generation: int = record["generation"]
        self.details: dict[str, Any] = record["details"]
        self.arrays: dict[str, StoredArray] = listed_arrays(self.location, record)


def read_folder(path: PathLike, kind: str, read: Callable[[Folder], T]) -> T:
    """`read` the folder, and start again if a writer replaces its arrays meanwhile."""
    while True:
        folder = Folder(path, kind)
        try:
            return read(folder)
        except StoreError:
            if Folder(path, kind).generation == folder.generation:
                raise


def check_destination(path: PathLike, kind: str, *, overwrite: bool) -> Record | None:
    """Refuse a place that holds anything but an unfinished folder of this kind, or one to overwrite."""
    place = locate(path)
    if is_remote(place):
        make_folder(place)  # which only looks for the bucket
    record = read_record(place)
    if record is None:
        if place.is_file() or any(name != LOCK and not PARTIAL.fullmatch(name) for name in names_in(place)):
            raise InputError(f"{path} already holds something that isn't a daskmiml {kind}; choose another path")
    elif record["kind"] != kind:
        raise InputError(f"{path} already holds a daskmiml {record['kind']}; choose another path")
    elif record["complete"] and not overwrite:
        raise InputError(f"{path} already holds a {kind}; choose another path, or ask to overwrite it")
    return record


@contextmanager
def writing(path: PathLike, kind: str, *, overwrite: bool = False, lock: Lock | None = None) -> Iterator[Writer]:
    """Write a folder, all or nothing. A caller that already holds the folder's `lock` passes it."""
    place = locate(path)
    check_destination(path, kind, overwrite=overwrite)
    with ExitStack() as stack:
        if not place.exists():
            stack.callback(remove_if_unused, place)
        lock = lock or stack.enter_context(locked(place))
        old = check_destination(path, kind, overwrite=overwrite)  # another writer may have just finished
        if old is None or not old["complete"]:
            old = None
            write_record(place, {"kind": kind, "complete": False, "generation": -1, "arrays": {}}, sync=False)
        sweep(place)  # what a killed writer left
        writer = Writer(place, old)
        try:
            yield writer
            record = writer.finish()
            lock.confirm()
            write_record(place, {"kind": kind, "complete": True, **record}, sync=old is not None)
        except BaseException:
            with suppress(Exception):
                writer.wait()
            with suppress(OSError, StoreError):  # the first failure is the one to report
                lock.confirm()
                sweep(place)
                current = read_record(place)
                if current and not current["complete"]:
                    remove_file(place / RECORD)
            raise
        sweep(place)


def remove_if_unused(place: Place) -> None:
    """Remove a folder that holds nothing but a lock that nobody has."""
    with suppress(OSError, StoreError):
        if names_in(place) == [LOCK]:
            with locked(place):
                remove_file(place / LOCK)
        remove_if_empty(place)
