"""Open any supported source as bags, or stream it into a store."""

import re
import warnings
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from daskmiml.data.bags import Bags, as_bags
from daskmiml.data.store import KIND, append_bags, open_store, put_bags
from daskmiml.errors import InputError, some
from daskmiml.formats import arff, bag_files, delimited, frames, matlab, npz
from daskmiml.formats.collect import Collector
from daskmiml.formats.faults import naming
from daskmiml.formats.label_files import relabelled
from daskmiml.formats.options import (
    DELIMITED,
    JSON_LINES,
    LEFT_OUT,
    PARQUET,
    TABLE_ENDINGS,
    ReadOptions,
    ending,
    option,
)
from daskmiml.storage.arrays import absolute
from daskmiml.storage.files import check_exists
from daskmiml.storage.folders import filesystem, writing
from daskmiml.storage.writer import Writer

ENDINGS = (*TABLE_ENDINGS, ".arff", ".npz", ".mat")


def read(source: Any, **options: Any) -> Bags:
    """Open a store lazily, or read a file, a folder, a data frame or a list of arrays into memory.

    The options are the fields of `daskmiml.formats.options.ReadOptions`; docs/input-formats.md explains them.
    Whatever was assumed or left out is in the bags' `notes`, and columns left out are also a warning.
    """
    bags = _read(source, _checked(options), None)
    for note in bags.notes:
        if note.startswith(LEFT_OUT) and not _is_store(source):
            warnings.warn(note, stacklevel=2)
    return bags


def ingest(source: Any, store: str | Path, *, append: bool = False, overwrite: bool = False, **options: Any) -> Bags:
    """Copy what `read` would give into a store, without holding it in memory, and return the store opened.

    `append` adds the bags to a store, all or nothing, and refuses ids that it has.
    """
    if append:
        open_store(store)  # it must be there already
    with writing(store, KIND, overwrite=overwrite or append) as writer:
        bags = _read(source, _checked(options), writer)
        if append:
            append_bags(writer, open_store(store), bags)
        else:
            put_bags(writer, bags)
    return open_store(store)


def is_readable(path: Path) -> bool:
    return ending(path) in ENDINGS or (path / "zarr.json").exists()


def _is_table(source: Any) -> bool:
    return isinstance(source, pa.Table) or (hasattr(source, "columns") and hasattr(source, "index"))


def _checked(options: dict[str, Any]) -> ReadOptions:
    known = [field.name for field in fields(ReadOptions)]
    if strangers := [name for name in options if name not in known]:
        raise InputError(f"there is no reading option {some(strangers)}, only {', '.join(known)}")
    if options.get("decimal") not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', got {options['decimal']!r}")
    return ReadOptions(**{name: value for name, value in options.items() if value is not None})


def _is_store(source: Any) -> bool:
    return isinstance(source, str | Path) and filesystem(absolute(source)).exists(f"{absolute(source)}/zarr.json")


def _read(source: Any, options: ReadOptions, writer: Writer | None) -> Bags:
    collector = Collector(options, writer)
    if _is_table(source):
        with naming(source):
            bags = frames.read_tables(frames.frame_tables(source), collector)
    elif isinstance(source, str | Path) and not _is_store(source):
        check_exists(source)
        with naming(source):
            bags = _read_path(absolute(source), collector)
    else:
        bags = open_store(source) if isinstance(source, str | Path) else as_bags(source)
        bags = bags.with_labels(bags.labels, empty=options.empty) if options.empty else bags
    labels = collector.options.labels
    return bags if labels is None else relabelled(bags, labels, options)


def _read_path(path: str, collector: Collector) -> Bags:
    options = collector.options
    if filesystem(path).isdir(path):
        return _read_folder(path, collector)
    empty = options.empty or (None if options.labels is None else "negative")  # its own labels are replaced
    kind = ending(path)
    if kind in DELIMITED:
        return delimited.read(path, collector)
    if kind in PARQUET:
        return frames.read_parquet([path], collector)
    if kind in JSON_LINES:
        return frames.read_tables(frames.json_tables(path, options), collector)
    if kind == ".arff":
        return arff.read(path, collector)
    if kind == ".npz":
        return npz.read(path, empty)
    if kind == ".mat":
        return matlab.read(path, empty)
    raise InputError(f"unknown format; expected a store, a folder, or a file ending in {', '.join(ENDINGS)}")


def _read_folder(path: str, collector: Collector) -> Bags:
    files, prefix = filesystem(path), path.partition("://")[0] + "://" if "://" in path else ""
    root = prefix + files._strip_protocol(path)
    found = sorted((prefix + name for name in files.find(path)), key=natural_order)
    found = [name for name in found if not any(part[:1] in (".", "_") for part in name.removeprefix(root).split("/"))]
    if arrays := [Path(name) for name in found if ending(name) in bag_files.ENDINGS]:
        tables = [name for name in found if ending(name) in TABLE_ENDINGS and ending(name) != ".txt"]
        tables = [name for name in tables if "label" in Path(name).name.lower()] or tables
        if collector.options.labels is None and len(tables) > 1:
            names = [Path(name).name for name in tables]
            raise InputError(f"has several tables, {some(names)}; name one in {option('labels')}")
        if collector.options.labels is None and tables:
            collector.options = replace(collector.options, labels=tables[0])
        return bag_files.read(arrays, collector)
    if parts := [name for name in found if ending(name) in PARQUET]:
        return frames.read_parquet(parts, collector, root)
    raise InputError("is a folder, but not a store, nor of .parquet, .npy or .h5 files")


def natural_order(name: str) -> tuple[str, str]:
    """So that part10 comes after part9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name), name
