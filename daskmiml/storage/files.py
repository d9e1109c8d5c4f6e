"""Check the paths of single files, and write them all or nothing."""

import glob
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from daskmiml.errors import InputError
from daskmiml.storage.arrays import absolute, is_remote, naming_failures
from daskmiml.storage.folders import filesystem


def check_exists(path: str | Path) -> None:
    if not filesystem(absolute(path)).exists(absolute(path)):
        raise InputError(f"{path} doesn't exist")


def check_file(path: str | Path, kind: str, is_kind: Callable[[IO[bytes]], bool], *, overwrite: bool) -> None:
    """Refuse a path that can't be written, or that holds anything but a file of this kind to overwrite."""
    place = absolute(path)
    files = filesystem(place)
    if not is_remote(place) and not Path(place).parent.is_dir():
        raise InputError(f"the folder of {path} doesn't exist")
    if not files.exists(place):
        return
    if files.isfile(place):
        with files.open(place) as file:
            if files.size(place) == 0:
                return
            if is_kind(file):
                if overwrite:
                    return
                raise InputError(f"{path} already holds a {kind}; choose another path, or ask to overwrite it")
    raise InputError(f"{path} already holds something that isn't a {kind}; choose another path")


@contextmanager
def replacing(path: str | Path) -> Iterator[IO[bytes]]:
    """A file that takes the path's place only once it is whole."""
    place = absolute(path)
    files = filesystem(place)
    folder, _, name = place.rpartition("/")
    partial = f"{folder}/.{name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with naming_failures(str(path)):
            with files.open(partial, "wb") as file:
                yield file
            files.mv(partial, place)
    except BaseException:
        with suppress(OSError):
            files.rm_file(partial)
        raise
    for left in files.glob(f"{glob.escape(f'{folder}/.{name}')}.{'[0-9a-f]' * 8}.partial"):  # by killed runs
        files.rm_file(left)
