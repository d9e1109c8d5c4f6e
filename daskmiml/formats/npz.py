"""NumPy archives that hold the arguments of `Bags.from_arrays`."""

import zipfile
import zlib
from typing import Any

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Empty
from daskmiml.errors import InputError, some
from daskmiml.formats.options import open_bytes

REQUIRED = ("instances", "offsets")
OPTIONAL = ("labels", "labelled", "label_names", "ids", "instance_ids", "feature_names")


def read(path: str, empty: Empty) -> Bags:
    try:
        with open_bytes(path) as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            found = list(file)
            arrays: dict[str, Any] = {name: file[name] for name in REQUIRED + OPTIONAL if name in found}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"can't be read as plain NumPy arrays: {error}") from error
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise InputError(f"has no array {some(missing)}, only {some(found, 6)}")
    for name, array in arrays.items():
        if array.dtype.kind == "S":
            arrays[name] = np.char.decode(array, "utf-8")
    return Bags.from_arrays(**arrays, empty=empty)
