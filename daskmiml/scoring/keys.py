"""Find each bag's key instance for each label, a block of instances at a time."""

import numpy as np

from daskmiml.data.regroup import merge_by_bag, offsets_within
from daskmiml.kernels.selection import INDEX_BITS
from daskmiml.runtime.arrays import Array, Blocked, Mapped, block, natural_blocks
from daskmiml.runtime.tasks import task


def key_instances(evidence: Array, offsets: np.ndarray) -> Array:
    """(n_bags, n_labels): the row of the bag's first instance with the most of the non-negative `evidence`."""
    rows = natural_blocks(evidence)
    pieces = [task(_best, block(evidence, part), part, offsets_within(offsets, part)) for part in rows]
    ranges, blocks = merge_by_bag(pieces, rows, offsets, np.maximum)
    return Mapped(Blocked.over(ranges, blocks, evidence.shape[1], np.int64), _rows)


def _best(evidence: np.ndarray, rows: slice, offsets: np.ndarray) -> np.ndarray:
    """The value's bits above the row's, so that a plain maximum carries the row along."""
    keys = np.abs(evidence, dtype=np.float32).view(np.int32).astype(np.int64) << 32
    return np.maximum.reduceat(keys | INDEX_BITS - np.arange(rows.start, rows.stop)[:, None], offsets[:-1])


def _rows(keys: np.ndarray) -> np.ndarray:
    return INDEX_BITS - (keys & INDEX_BITS)
