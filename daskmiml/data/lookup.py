"""Find bags by their ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from daskmiml.errors import InputError, some


def holds_ids(key: Any) -> bool:
    """Whether an index is text, or a list of texts. A number is always a row, even where ids are numerals."""
    if isinstance(key, str):
        return True
    is_vector = getattr(key, "ndim", None) == 1 and key.dtype.kind in "OUT"  # of objects, or of either kind of text
    if is_vector or (isinstance(key, list | tuple) and key):
        return all(isinstance(item, str) for item in key)
    return False


def rows_of_ids(key: Any, row_of_id: Mapping[str, int]) -> np.ndarray:
    """In the order of the `key`."""
    wanted = [key] if isinstance(key, str) else list(key)
    if unknown := [bag_id for bag_id in wanted if bag_id not in row_of_id]:
        raise InputError(f"no bag has the id {some(unknown)}; the bags' ids are {some(row_of_id)}")
    return np.array([row_of_id[bag_id] for bag_id in wanted], np.int64)
