"""Hand a lazy array to the user as a type that they know."""

from typing import Any

import numpy as np

from daskmiml.runtime import arrays
from daskmiml.runtime.arrays import Array, block, natural_blocks, total_bytes


def as_result(array: Array) -> Any:
    """A NumPy array if it is one or is small, and otherwise a Dask array of the same blocks."""
    if isinstance(array, np.ndarray) or total_bytes(array) <= arrays.SMALL_BYTES:
        return np.asarray(array)
    import dask.array as da  # a slow import

    parts = [
        da.from_delayed(block(array, rows), (rows.stop - rows.start, *array.shape[1:]), array.dtype)
        for rows in natural_blocks(array)
    ]
    return da.concatenate(parts)
