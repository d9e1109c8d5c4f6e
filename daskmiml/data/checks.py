"""Check the offsets and ids that a user gives."""

from typing import Any

import numpy as np

from daskmiml.errors import InputError
from daskmiml.runtime.arrays import TEXT


def checked_offsets(offsets: Any, n_instances: int) -> np.ndarray:
    given = np.asarray(offsets)
    if given.ndim != 1 or given.dtype.kind not in "iuf" or (given != np.floor(given)).any():
        raise InputError(f"offsets must be a 1-D array of whole numbers, got {given.dtype} of shape {given.shape}")
    if len(given) < 2:
        raise InputError("there are no bags")
    offsets = given.astype(np.int64)
    if offsets[0] != 0 or offsets[-1] != n_instances:
        raise InputError(
            f"offsets must run from 0 to the number of instances, {n_instances}, got {offsets[0]} to {offsets[-1]}"
        )
    if (falls := np.diff(offsets) < 0).any():
        raise InputError(f"offsets must not fall, but they do after bag {falls.argmax()}")
    return offsets


def checked_ids(ids: Any, n_bags: int) -> np.ndarray:
    ids = np.asarray(ids, dtype=TEXT)
    if ids.shape != (n_bags,):
        raise InputError(f"there are {n_bags} bags but ids of shape {ids.shape}")
    ordered = np.sort(ids)
    if (repeats := ordered[1:] == ordered[:-1]).any():
        raise InputError(f"the bag id {ordered[repeats.argmax()]!r} is used more than once")
    return ids


def checked_instance_ids(ids: Any, n_instances: int) -> np.ndarray:
    ids = np.asarray(ids)
    if ids.shape != (n_instances,):
        raise InputError(f"there are {n_instances} instances but instance ids of shape {ids.shape}")
    return ids.astype(np.int64 if ids.dtype.kind in "iu" else TEXT, copy=False)
