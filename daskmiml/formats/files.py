"""The files of a source, whether it is one file, a folder or a zip archive; and their bytes and lines."""

import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import pyarrow as pa

from daskmiml.errors import InputError
from daskmiml.formats.options import BATCH_BYTES, LONGEST_LINE, option
from daskmiml.storage.files import PARTIAL
from daskmiml.storage.paths import Place, sizes_under
from daskmiml.storage.records import RECORD

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}  # Arrow's; the standard library has xz
COMPRESSED = (*CODECS, ".xz", ".zip")
# What systems and tools leave beside data. The notes count these files too.
LITTER = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|_SUCCESS|_(common_)?metadata|\..*\.crc|~\$.*\.xlsx")
LITTER_FOLDERS = {"__MACOSX", ".ipynb_checkpoints", ".git"}
APPLE_DOUBLE = b"\x00\x05\x16\x07"  # starts the ._NAME file in which macOS keeps another file's attributes


class File(NamedTuple):
    name: str  # its path inside the folder or archive, or its own name
    place: Place  # of the file, or of its archive
    archive: zipfile.ZipFile | None = None
    member: str = ""
    content: bytes | None = None  # of a file that was made in memory

    @classmethod
    def at(cls, place: Place) -> "File":
        return cls(place.name, place)

    @property
    def ending(self) -> str:
        return ending(self.name)

    @property
    def stem(self) -> str:
        return _uncompressed(self.name).stem

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Its bytes, out of any compression."""
        last = PurePosixPath(self.name).suffix.lower()
        with ExitStack() as stack:
            file: Any = stack.enter_context(self._open_raw())
            if last in CODECS:
                file = io.BufferedReader(pa.CompressedInputStream(file, CODECS[last]))
            elif last == ".xz":
                file = stack.enter_context(lzma.open(file))
            yield file

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """For formats that are read out of order, which compressed data can't be."""
        is_plain = self.archive is None and PurePosixPath(self.name).suffix.lower() not in COMPRESSED
        with self.open() as file:
            yield file if is_plain else io.BytesIO(file.read())

    @contextmanager
    def open_lines(self, encoding: str | None) -> Iterator[Iterator[str]]:
        """The lines of a text file, whatever they end in."""
        with self.open_text(encoding) as text:
            yield _limited_lines(text)

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[IO[str]]:
        encoding = encoding or "utf-8-sig"
        with self.open() as file:
            try:
                yield io.TextIOWrapper(file, encoding)
            except (UnicodeError, LookupError) as error:
                name = encoding.removesuffix("-sig")
                raise InputError(f"isn't {name} text ({error}); name its {option('encoding')}") from error

    def is_litter(self) -> bool:
        *folders, name = PurePosixPath(self.name).parts
        if LITTER.fullmatch(name) or PARTIAL.fullmatch(name) or LITTER_FOLDERS & {*folders, name}:
            return True
        if not name.startswith("._") or (self.archive is None and not self.place.is_file()):
            return False
        with self._open_raw() as file:
            return file.read(len(APPLE_DOUBLE)) == APPLE_DOUBLE

    def is_empty(self) -> bool:
        with self.open() as file:
            return not file.read(1)

    def sibling(self, ending: str) -> "File | None":
        """The file of the same name with another ending, in its archive or its folder."""
        member = str(_uncompressed(self.name).with_suffix(ending))
        if self.archive is not None and member in self.archive.namelist():
            return File(member, self.place, self.archive, member)
        beside = self.place.parent / (self.stem + ending)
        return File.at(beside) if beside.is_file() else None

    def _open_raw(self) -> IO[bytes]:
        if self.content is not None:
            return io.BytesIO(self.content)
        return self.archive.open(self.member) if self.archive else self.place.open("rb")


def ending(name: str) -> str:
    """The format's ending, under any compression's."""
    return _uncompressed(name).suffix.lower()


def holds_files(place: Place) -> bool:
    return place.suffix.lower() == ".zip" or place.is_dir()


@contextmanager
def files_of(place: Place) -> Iterator[list[File]]:
    """Every file of a folder or a zip archive, in natural order, or the one file itself."""
    if place.is_dir():
        names = _walk(place, "", set()) if isinstance(place, Path) else _remote_names(place)
        yield [File(name, place / name) for name in sorted(names, key=natural_order)]
    elif place.suffix.lower() == ".zip":
        with place.open("rb") as file, zipfile.ZipFile(file) as archive:
            yield _members(place, archive)
    else:
        yield [File.at(place)]


def natural_order(name: str) -> tuple[str, str]:
    """So that part10 comes after part9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name), name


def in_batches(lines: Iterator[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    """Numbered lines, a few megabytes at a time."""
    batch = []
    size = 0
    for number, line in lines:
        batch.append((number, line))
        size += len(line)
        if size > BATCH_BYTES // 2:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


@lru_cache(maxsize=2**16)  # a folder's names are looked at several times
def _uncompressed(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def _limited_lines(text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
        if len(line) > LONGEST_LINE:
            raise InputError(f"line {number} is longer than the limit of {LONGEST_LINE:,} characters")
        yield line


def _walk(folder: Path, prefix: str, seen: set[Path]) -> Iterator[str]:
    """Through symlinks, each folder once. One that can't be listed is an error, and a zarr folder is one entry."""
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir(), key=lambda entry: (entry.is_symlink(), entry.name)):
        if not entry.exists():
            raise InputError(f"{prefix}{entry.name} is a link to {entry.readlink()}, which doesn't exist")
        if not entry.is_dir() or entry.name in LITTER_FOLDERS or (entry / RECORD).exists():
            yield prefix + entry.name
        elif entry.resolve() not in seen:
            yield from _walk(entry, f"{prefix}{entry.name}/", seen)


def _remote_names(folder: Place) -> list[str]:
    """Consoles mark a folder with an empty object whose name ends in a slash."""
    return [name for name in sizes_under(folder) if name and not name.endswith("/")]


def _members(place: Place, archive: zipfile.ZipFile) -> list[File]:
    members = [member for member in archive.infolist() if not member.is_dir()]
    names = sorted((member.filename for member in members), key=natural_order)
    if len(set(names)) < len(names):
        raise InputError("has several zip members of one name; unpack it and keep those that are meant")
    if any(member.flag_bits & 1 for member in members):
        raise InputError("has encrypted zip members; unpack it first")
    if len(names) == 1 and not ending(names[0]):  # then the format is in the archive's name, as in table.csv.zip
        return [File(place.stem, place, archive, names[0])]
    return [File(name, place, archive, name) for name in names]
