"""Find each bag's key instance for each label, a block of instances at a time."""

import numpy as np

from daskmiml.data.regroup import merge_by_bag, offsets_within
from daskmiml.kernels.selection import INDEX_BITS
from daskmiml.runtime.arrays import Array, Blocked, Mapped, block, natural_blocks
from daskmiml.runtime.tasks import task


def key_instances(evidence: Array, offsets: np.ndarray) -> Array:
    """(n_bags, n_labels): the row of the bag's first instance with the most of the non-negative `evidence`."""
    blocks = natural_blocks(evidence)
    pieces = [task(_best_packed, block(evidence, rows), rows, offsets_within(offsets, rows)) for rows in blocks]
    merged = merge_by_bag(pieces, blocks, offsets, np.maximum)
    packed = Blocked.over(merged.ranges, merged.blocks, evidence.shape[1], np.int64)
    return Mapped(packed, _unpack_rows)


def _best_packed(evidence: np.ndarray, rows: slice, offsets: np.ndarray) -> np.ndarray:
    """Each bag's most evidence in the high half of an int64 and its row in the low, so that a maximum keeps both."""
    # Floats without a sign bit are in the same order as their bits. `abs` clears that of -0.
    value_bits = np.abs(evidence, dtype=np.float32).view(np.int32)
    row_bits = INDEX_BITS - np.arange(rows.start, rows.stop)  # reversed, so that the first row wins a tie
    packed = (value_bits.astype(np.int64) << 32) | row_bits[:, None]
    return np.maximum.reduceat(packed, offsets[:-1])


def _unpack_rows(packed: np.ndarray) -> np.ndarray:
    return INDEX_BITS - (packed & INDEX_BITS)
