"""The options of every reader, and the limits on what they accept."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any

import fsspec
import pyarrow as pa

from daskmiml.data.labels import Empty
from daskmiml.errors import InputError, some

LONGEST_LINE = 16_000_000  # characters
MOST_FEATURES = MOST_LABELS = 100_000
BATCH_BYTES = 8_000_000
LEFT_OUT = "Left out"  # starts the notes that are also warnings
DELIMITED, PARQUET, JSON_LINES = (".csv", ".tsv", ".txt"), (".parquet", ".pq"), (".jsonl", ".ndjson")
TABLE_ENDINGS: tuple[str, ...] = DELIMITED + PARQUET + JSON_LINES
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}  # Arrow's; fsspec has the others
COMPRESSED = (*CODECS, ".xz", ".zip")


@dataclass(frozen=True)
class ReadOptions:
    """Names of columns ignore letter case and spaces. In a list they may be patterns, such as "topic_*"."""

    labels: Any = None  # a label file, or a data frame like one, whose labels replace the source's
    empty: Empty = None
    bag_column: str | None = None
    labels_column: str | None = None  # holds each row's label names
    label_columns: Sequence[str] | None = None  # each holds one label's 0 or 1
    feature_columns: Sequence[str] | None = None
    ignore_columns: Sequence[str] = ()
    instance_id_column: str | None = None
    carry_columns: Sequence[str] = ()  # kept as text beside each instance, for explanations
    label_separator: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    fill: float | None = None  # for missing feature values
    label_xml: str | None = None


def option(name: str) -> str:
    """How a message names an option, for Python and the command line alike."""
    return f"{name}= (--{name.replace('_', '-')})"


def left_out_note(names: Sequence[str]) -> list[str]:
    return [f"{LEFT_OUT}, as not features: {some(names, 8)}."] if names else []


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"has {count:,} {what}, past the limit of {limit:,}")


def ending(path: str | PurePath) -> str:
    """The format's ending, under any compression's."""
    name = PurePath(str(path).lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix


@contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    last = PurePath(path.lower()).suffix
    files, place = fsspec.core.url_to_fs(path)
    with files.open(place, compression={".xz": "xz", ".zip": "zip"}.get(last)) as file:
        yield io.BufferedReader(pa.CompressedInputStream(file, CODECS[last])) if last in CODECS else file


@contextmanager
def open_lines(path: str, encoding: str) -> Iterator[Iterator[str]]:
    """The lines of a text file, whatever they end in."""

    def lines(text: IO[str]) -> Iterator[str]:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise InputError(f"line {number} is longer than the limit of {LONGEST_LINE:,} characters")
            yield line

    with open_bytes(path) as file:
        try:
            yield lines(io.TextIOWrapper(file, encoding))
        except (UnicodeError, LookupError) as error:
            name = encoding.removesuffix("-sig")
            raise InputError(f"isn't {name} text ({error}); name its {option('encoding')}") from error


def in_batches(lines: Iterator[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    """Numbered lines, a few megabytes at a time."""
    batch, size = [], 0
    for numbered in lines:
        batch.append(numbered)
        size += len(numbered[1])
        if size > BATCH_BYTES // 2:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
