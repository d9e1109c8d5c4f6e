"""A file for each bag, as feature extractors write them: .npy, or .h5 and .npz with several named arrays."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError, require, some
from daskmiml.formats import cells
from daskmiml.formats.cells import Coded
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.faults import naming
from daskmiml.formats.files import File
from daskmiml.formats.names import POSITION, VECTOR_NAMES, is_a
from daskmiml.formats.options import Request
from daskmiml.formats.resolving import resolve
from daskmiml.formats.schema import Column, Declared, Schema
from daskmiml.runtime.arrays import TEXT
from daskmiml.storage.writer import Writer

HDF5 = (".h5", ".hdf5", ".hdf")
ENDINGS: tuple[str, ...] = (".npy", *HDF5)
OPTIONS = {"feature_columns", "ignore_columns", "carry_columns", "instance_id_column", "fill"}
LONE_ARRAY = "features"  # what the options call the array of a .npy file

Arrays = Mapping[str, Any]  # each has a shape and a dtype, and is read by `np.asarray`


def read(files: list[File], request: Request, writer: Writer | None) -> Bags:
    """A bag's id is its file's name without the ending. An instance's is its row in that file."""
    request = replace(request.only(OPTIONS | {"labels"}), bags_are="files")
    collector = None
    schemas: dict[tuple[Column, ...], Schema] = {}  # files of one kind have one
    file_of: dict[str, File] = {}
    for file in files:
        with naming(file.name), _open_arrays(file) as arrays:
            bag = tidy(file.stem)
            if file_of.setdefault(bag, file) is not file:
                raise InputError(f"would be the bag {bag!r}, as {file_of[bag].name} is; each needs a name of its own")
            columns = tuple(_columns(arrays))
            if columns not in schemas:
                schemas[columns] = _schema(columns, request)
            collector = collector or Collector(schemas[columns], request.options, writer)
            collector.start_file()
            collector.add(_batch(bag, arrays, schemas[columns], collector.schema))
    assert collector is not None
    collector.schema.notes = list(dict.fromkeys(note for schema in schemas.values() for note in schema.notes))
    return collector.finish()


def has_positions(file: File) -> bool:
    with _open_arrays(file) as arrays:
        return any(name.rpartition("/")[2] == "coords" for name in arrays)


def _columns(arrays: Arrays) -> Iterator[Column]:
    """A flat array is a number for each instance if there is a matrix beside it, and otherwise a single instance."""
    numeric = {name for name, array in arrays.items() if array.dtype.kind in "biuf" and array.shape}
    has_matrix = any(len(arrays[name].shape) > 1 and not is_a(POSITION, name) for name in numeric)
    for name, array in arrays.items():
        is_named_so = folded(name.rpartition("/")[2]) in VECTOR_NAMES
        is_vector = name in numeric and (len(array.shape) > 1 or is_named_so or not has_matrix)
        yield Column(name, "vector" if is_vector else "text")


def _schema(columns: tuple[Column, ...], request: Request) -> Schema:
    if [column.name for column in columns] == [LONE_ARRAY] and columns[0].kind != "vector":
        raise InputError("must hold numbers of shape (n_instances, n_features)")
    return resolve(columns, request, Declared(label_columns={}))


def _batch(bag: str, arrays: Arrays, schema: Schema, first: Schema) -> Batch:
    if (_asked_for(schema), schema.instance_id) != (_asked_for(first), first.instance_id):
        raise InputError(f"has the arrays {some(arrays, 8)}, but the first file has {some(first.columns, 8)}")
    parts = [_matrix(arrays[name], name) for name in schema.features]
    if len({len(part) for part in parts}) > 1:
        raise InputError(f"has unequal numbers of instances in {some(schema.features)}")
    values = parts[0] if len(parts) == 1 else np.hstack(parts)
    n = len(values)
    extras = {f"column-{name}": cells.texts(_cells(arrays[key], key, n)) for key, name in _asked_for(schema).items()}
    extras |= {f"column-{first.carried[key]}": _positions(arrays, key, n) for key in first.positions}
    extras["instance_ids"] = np.arange(n)
    if schema.instance_id is not None:
        ids = _cells(arrays[schema.instance_id], schema.instance_id, n)
        extras["instance_ids"] = cells.instance_ids(ids, verbatim=False)
    return Batch(values, Coded(np.zeros(n, int), [bag]), None, extras)


def _asked_for(schema: Schema) -> dict[str, str]:
    return {key: name for key, name in schema.carried.items() if key not in schema.positions}


def _positions(arrays: Arrays, key: str, n_instances: int) -> np.ndarray:
    """Blank for a file that hasn't one for each instance, since nobody asked for them."""
    try:
        return cells.texts(_cells(arrays[key], key, n_instances))
    except (KeyError, InputError):
        return np.full(n_instances, "", TEXT)


def _matrix(array: Any, name: str) -> np.ndarray:
    values = np.asarray(array)
    if values.ndim == 3 and len(values) == 1:  # the batch of one that a model gave
        values = values[0]
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf" or values.size == 0:
        raise InputError(
            f"{name!r} must hold numbers of shape (n_instances, n_features), got {values.dtype} {values.shape}"
        )
    return np.atleast_2d(values).astype(np.result_type(values.dtype, np.float32), copy=False)


def _cells(array: Any, name: str, n_instances: int) -> pa.ChunkedArray:
    values = np.asarray(array)
    if values.ndim > 1 and values.shape[:2] == (1, n_instances) and (n_instances > 1 or values.ndim > 2):
        values = values[0]
    if values.shape[:1] != (n_instances,):
        raise InputError(f"{name!r} has the shape {values.shape}, but there are {n_instances:,} instances")
    return pa.chunked_array(
        [pa.array([cell.decode() if isinstance(cell, bytes) else cell for cell in values.tolist()])]
    )


@contextmanager
def _open_arrays(file: File) -> Iterator[Arrays]:
    with file.open_seekable() as source:
        if file.ending not in HDF5:
            yield _numpy_arrays(source, is_archive=file.ending == ".npz")
            return
        h5py = require("h5py", "hdf5")
        found = {}

        def note(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset):
                if node.external or node.is_virtual:
                    raise InputError(f"keeps {name!r} in another file, and links out of a file are never followed")
                found[name] = node

        with h5py.File(source, "r") as opened:
            opened.visititems(note)
            yield found


def _numpy_arrays(source: Any, *, is_archive: bool) -> Arrays:
    try:
        if not is_archive:
            return {LONE_ARRAY: np.lib.format.read_array(source, allow_pickle=False)}
        with np.lib.npyio.NpzFile(source, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive}
    except (ValueError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"can't be read as plain NumPy arrays: {error}") from error
    if "offsets" in arrays:
        raise InputError("holds a whole corpus, and not one bag; ingest such files one by one, with --append")
    return arrays
