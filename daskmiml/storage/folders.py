"""A zarr group whose root record lists its arrays.

Arrays are written first and the record last, in one atomic step. A reader trusts only the record, so
a writer that dies at any moment leaves either the old contents or a folder marked unfinished.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
import zarr
from filelock import FileLock, Timeout

from daskmiml.errors import InputError, StoreError, require
from daskmiml.storage.arrays import StoredArray, absolute, is_remote, open_store
from daskmiml.storage.writer import Writer

VERSION = 1
LOCK = ".lock"


class Folder:
    """A finished folder of one kind, open for reading."""

    def __init__(self, location: str | Path, kind: str) -> None:
        self.location = absolute(location)
        record = read_record(self.location)
        if record is None:
            exists = filesystem(self.location).exists(self.location)
            raise StoreError(f"{location} is not a daskmiml {kind}" if exists else f"{location} doesn't exist")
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
