"""A folder with one .npy or .h5 file for each bag, as feature extractors write them."""

from pathlib import Path
from typing import Any

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError, require, some
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.faults import naming
from daskmiml.formats.options import option
from daskmiml.formats.tags import tidy

ENDINGS = (".npy", ".h5", ".hdf5")
FEATURE_NAMES = ("features", "feats", "embeddings", "embedding", "instances")


def read(paths: list[Path], collector: Collector) -> Bags:
    """A bag's id is its file's name without the ending."""
    seen: set[str] = set()
    dtype = None
    for path in paths:
        with naming(path.name):
            if (name := tidy(path.stem)) in seen:
                raise InputError("has the name of another bag's file")
            seen.add(name)
            values = _npy(path) if path.suffix.lower() == ".npy" else _hdf5(path, collector)
            if values.ndim not in (1, 2) or values.dtype.kind not in "biuf" or values.size == 0:
                raise InputError(
                    f"must hold numbers of shape (n_instances, n_features), got {values.dtype} {values.shape}"
                )
            dtype = dtype or np.result_type(values.dtype, np.float32)
            values = np.atleast_2d(values).astype(dtype, copy=False)
            collector.add(Batch(values, (np.zeros(len(values), int), [name]), None, {}, np.arange(1, len(values) + 1)))
    return collector.finish()


def _npy(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise InputError(f"can't be read as a plain NumPy array: {error}") from error


def _hdf5(path: Path, collector: Collector) -> np.ndarray:
    h5py, found = require("h5py", "hdf5"), {}

    def note(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and not node.external and not node.is_virtual:
            found[name] = node

    with h5py.File(path, "r") as file:
        file.visititems(note)  # follows no link out of the file
        wanted = collector.options.feature_columns or FEATURE_NAMES
        names = [name for name in found if name in wanted or name.rpartition("/")[2].lower() in wanted] or list(found)
        if len(names) != 1:
            raise InputError(f"has the data sets {some(names, 6)}; name one in {option('feature_columns')}")
        return np.asarray(found[names[0]])
