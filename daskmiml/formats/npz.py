"""NumPy archives that hold the arguments of `Bags.from_arrays`."""

import zipfile
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Empty
from daskmiml.errors import InputError, some
from daskmiml.formats.files import File
from daskmiml.formats.options import left_out_note

REQUIRED = ("instances", "offsets")
OPTIONAL = ("labels", "labelled", "label_names", "ids", "instance_ids", "feature_names")
ROLES = {"bag": "ids", "instance id": "instance_ids", "labels": "labels"}


def read(file: File, empty: Empty) -> Bags:
    try:
        with file.open_seekable() as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as archive:
            found = list(archive)
            arrays: dict[str, Any] = {name: archive[name] for name in REQUIRED + OPTIONAL if name in found}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"can't be read as plain NumPy arrays: {error}") from error
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise InputError(f"has no array {some(missing)}, only {some(found, 6)}; if it is one bag, give its folder")
    for name, array in arrays.items():
        if array.dtype.kind == "S":
            arrays[name] = np.char.decode(array, "utf-8")
    left_out = [name for name in found if name not in arrays]
    schema = {"features": ["instances"]}
    schema |= {role: [name] for role, name in ROLES.items() if name in arrays}
    schema |= {"left out": left_out} if left_out else {}
    return replace(
        Bags.from_arrays(**arrays, empty=empty), notes=left_out_note(left_out, "as not known"), schema=schema
    )
