"""Names for content, under which results are cached and jobs resume."""

import hashlib
from typing import Any

import numpy as np

from daskmiml.runtime.arrays import Array, block, row_bytes
from daskmiml.runtime.blocks import BLOCK_BYTES, between
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.arrays import StoredArray


def digest(*values: Any) -> str:
    """Of settings and of arrays in memory."""
    total = hashlib.sha256()
    for value in values:
        total.update(np.ascontiguousarray(value).data if isinstance(value, np.ndarray) else repr(value).encode())
        total.update(b"|")
    return total.hexdigest()[:24]


def array_digest(array: Array) -> str:
    """Changes whenever the values do. A store has checksums for that; anything else has to be read."""
    if isinstance(array, StoredArray):
        return digest(array.content_digest())
    size = max(BLOCK_BYTES // 4 // row_bytes(array), 1)  # fixed, so that the digest doesn't depend on the workers
    blocks = between(np.r_[np.arange(0, len(array), size), len(array)])
    if isinstance(array, np.ndarray):
        return digest(array.shape, array.dtype, *(digest(array[rows]) for rows in blocks))
    tasks = (task(digest, block(array, rows)) for rows in blocks)
    return digest(array.shape, array.dtype, *compute_in_order(tasks, len(blocks)))
