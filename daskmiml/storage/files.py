"""Write single files all or nothing, and never in place of something that the user didn't give up."""

import os
import re
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from daskmiml.errors import InputError
from daskmiml.storage.paths import PathLike, Place, filesystem, locate, make_folder, names_in, naming_failures

PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.daskmiml-partial", re.DOTALL)  # the group is the file that it will become
NAME_CHARACTERS = 55  # of a name in its partial file's, which then fits in 255 bytes in any script


class Output(NamedTuple):
    """A file that the user asked for. `overwrite` lets it replace an earlier file of its kind, and nothing else."""

    path: PathLike
    kind: str
    is_kind: Callable[[IO[bytes]], bool]
    overwrite: bool
    is_ours: Callable[[IO[bytes]], bool] | None = None  # whether the same job wrote a file, and so may renew it

    def check(self) -> None:
        """Refuse a path that can't be written, or that holds something to keep."""
        place = locate(self.path)
        if not isinstance(place, Path):
            make_folder(place)
        elif not place.resolve().parent.is_dir():
            raise InputError(f"the folder of {self.path} doesn't exist")
        if not place.exists() or (place.is_file() and place.stat().st_size == 0):
            return
        if not _passes(place, self.is_kind):
            raise InputError(f"{self.path} already holds something that isn't a {self.kind}; choose another path")
        if not self.overwrite and not (self.is_ours and _passes(place, self.is_ours)):
            raise InputError(f"{self.path} already holds a {self.kind}; choose another path, or ask to overwrite it")

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A local file, which can be read back too, and which takes the path's place once it is whole."""
        self.check()
        place = locate(self.path)
        target = place.resolve() if isinstance(place, Path) else place  # a symlink stays, and points to the new file
        with naming_failures(self.path), _replacing(target, sync=True) as file:
            yield file
            self.check()  # another command may have written there meanwhile
        remove_partials(target.parent, target.name)


def write_file(place: Place, content: bytes | memoryview, *, sync: bool) -> None:
    """Replace one of our own files in one step. With `sync`, it is on the disk before the old one goes.

    A symlink in its place is replaced too, and not followed: what that points to belongs to another folder.
    """
    with naming_failures(place):
        if not isinstance(place, Path):
            filesystem(place).pipe_file(str(place), bytes(content))
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        with _replacing(place, sync=sync) as file:
            file.write(content)


def sync_tree(folder: Place) -> None:
    """Put a folder's files on the disk. An object store has done so by the time it answers."""
    if isinstance(folder, Path):
        for path in [*folder.rglob("*"), folder]:
            _sync(path)


def remove_partials(folder: Place, name: str) -> None:
    """Remove what killed runs had written of the file `name`."""
    if not isinstance(folder, Path):
        return
    with suppress(OSError):  # the new file is in place, and litter is no reason to fail
        for entry in names_in(folder):
            partial = PARTIAL.fullmatch(entry)
            if partial and partial[1] == name[:NAME_CHARACTERS]:
                (folder / entry).unlink()


def _passes(place: Place, test: Callable[[IO[bytes]], bool]) -> bool:
    if not place.is_file():
        return False
    with place.open("rb") as file:
        return test(file)


@contextmanager
def _replacing(place: Place, *, sync: bool) -> Iterator[IO[bytes]]:
    if not isinstance(place, Path):
        with tempfile.TemporaryDirectory(prefix="daskmiml-") as folder:
            local = Path(folder, "upload")
            with local.open("w+b") as file:
                yield file
            filesystem(place).put_file(str(local), str(place))
        return

    partial = place.with_name(f".{place.name[:NAME_CHARACTERS]}.{uuid.uuid4().hex[:8]}.daskmiml-partial")
    try:
        with partial.open("x+b") as file:
            _copy_access(place, partial)
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(place)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
    if sync:
        _sync(place.parent)


def _copy_access(old: Path, new: Path) -> None:
    """Before anything is written, so that private results are never readable by others."""
    if not old.exists():
        return
    status = old.stat()
    if hasattr(os, "chown"):
        with suppress(PermissionError):  # anyone may keep a group of their own, but only root another's ownership
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with suppress(PermissionError):  # some file systems have no modes
        new.chmod(stat.S_IMODE(status.st_mode))


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows can't open a folder, and syncs only what is open for writing
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
