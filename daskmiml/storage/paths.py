"""The one notion of a path: a `pathlib.Path` on disk, and a `UPath` anywhere else.

Both have the same methods for reading. Those that change things are here, because on S3 `unlink` and `rename`
expand brackets and stars in a name, and `mkdir` creates buckets.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from upath import UPath

from daskmiml.errors import InputError, StoreError, require

Place = Path | UPath  # always absolute
PathLike = str | os.PathLike[str] | UPath  # as a user gives it
S3 = ("s3", "s3a")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike | UPath)


def locate(path: PathLike) -> Place:
    """The absolute place, since workers may have another working directory."""
    if not isinstance(path, UPath) and "://" not in os.fspath(path):
        return _local(os.fspath(path))
    if address := re.fullmatch(r"(?:file|local)://(?:localhost(?=/))?(.*)", str(path), re.DOTALL):
        from urllib.request import url2pathname  # a slow import

        return _local(url2pathname(address[1]))
    try:
        parsed = UPath(path)
    except ValueError as error:
        raise InputError(f"{path} isn't a path that can be used: {error}") from error
    if parsed.protocol == "":
        return _local(parsed.path)
    if "::" in str(path):
        raise InputError(f"{path} has '::' in it, which a remote path can't hold")
    if parsed.protocol in S3:
        require("s3fs", "s3")
    # Other programs add files while we run, so no listing may be remembered.
    return UPath(str(parsed), **{**parsed.storage_options, "use_listings_cache": False})


def _local(path: str) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111  (pathlib's fails on a file called ~a.csv)


def is_remote(place: Place) -> bool:
    return not isinstance(place, Path)


def storage_options(place: Place) -> dict[str, Any]:
    return {} if isinstance(place, Path) else dict(place.storage_options)


def filesystem(place: Place) -> fsspec.AbstractFileSystem:
    """Looked up each time, because the one that a `UPath` remembers doesn't survive a fork."""
    protocol = "file" if isinstance(place, Path) else place.protocol
    return fsspec.filesystem(protocol, **storage_options(place))


def existing(path: PathLike) -> Place:
    place = locate(path)
    if not place.exists():
        raise InputError(f"{path} doesn't exist")
    return place


def read_file(place: Place) -> bytes:
    """In one request, so that a file which is being replaced comes whole."""
    return filesystem(place).cat_file(str(place))


def names_in(folder: Place) -> list[str]:
    """The names of a folder's entries. On an object store an empty folder doesn't exist, and has none."""
    if isinstance(folder, Path):
        return [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    if not folder.is_dir():
        return []
    own = folder.path.rstrip("/")
    paths = {path.rstrip("/") for path in filesystem(folder).ls(folder.path, detail=False)}
    return [path.rpartition("/")[2] for path in paths - {own}]


def sizes_under(folder: Place) -> dict[str, int]:
    """The bytes of each file in one of our own folders, by its path inside, with slashes on any system."""
    files = filesystem(folder)
    root = files._strip_protocol(str(folder)).rstrip("/") + "/"
    found = files.find(str(folder), detail=True)
    return {path.removeprefix(root): info["size"] for path, info in found.items() if path.startswith(root)}


def make_folder(place: Place) -> None:
    """An object store needs no folders, but its bucket must exist."""
    if isinstance(place, Path):
        place.mkdir(parents=True, exist_ok=True)
    elif place.protocol in S3 and not filesystem(place).exists(place.parts[0]):
        raise InputError(f"the bucket of {place} doesn't exist")


def remove_file(place: Place) -> None:
    with suppress(FileNotFoundError):
        filesystem(place).rm_file(str(place))


def remove_tree(folder: Place) -> None:
    """Only for folders that hold nothing of the user's."""
    if isinstance(folder, Path):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
        return
    for name in sizes_under(folder):
        remove_file(folder / name)


def remove_if_empty(folder: Place) -> None:
    if isinstance(folder, Path):
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def naming_failures(place: object) -> Iterator[None]:
    """The system's error for a full disk doesn't say where."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"can't write {place}: {error.strerror or error}") from error
