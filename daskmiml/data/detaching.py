"""Give a model bags of its own, so that it never follows what the caller later does to theirs."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.data.instances import Checked, SparseRows
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import (
    SMALL_BYTES,
    Array,
    LazyArray,
    Mapped,
    Rows,
    Subset,
    block,
    natural_blocks,
    row_numbers,
    total_bytes,
)
from daskmiml.runtime.machine import available_memory
from daskmiml.runtime.tasks import constant, task
from daskmiml.storage.arrays import StoredArray
from daskmiml.text.passages import TEXT_COLUMN

COPIED_SHARE = 0.25  # of the free memory, which leaves the fit the rest


def detached(bags: Bags) -> Bags:
    return replace(
        bags,
        instance_column=_detached_instances(bags.instance_column),
        offsets=bags.offsets.copy(),
        labels=deepcopy(bags.labels),
        id_column=_copy_if_in_memory(bags.id_column),
        instance_id_column=_copy_if_in_memory(bags.instance_id_column),
        feature_names=deepcopy(bags.feature_names),
    )


def have_the_same_instances(first: Bags, second: Bags) -> bool:
    """For bags that are detached. False too where only reading them whole could tell."""
    if not np.array_equal(first.offsets, second.offsets):
        return False
    if first.has_text != second.has_text or first.encoder != second.encoder:
        return False
    if first.has_text and not _are_the_same(first.carried_columns[TEXT_COLUMN], second.carried_columns[TEXT_COLUMN]):
        return False
    return _are_the_same(first.instance_column, second.instance_column)


def _are_the_same(first: Array, second: Array) -> bool:
    match first, second:
        case np.ndarray() as one, np.ndarray() as other:
            return one.dtype == other.dtype and np.array_equal(one, other)
        case StoredArray() as one, StoredArray() as other:
            return one.location == other.location and one.describe() == other.describe()
    return first is second


class Watched(LazyArray):
    """A caller's array that is too large to copy. Each row that is read is checked against its checksum."""

    def __init__(self, source: Array) -> None:
        self.source = source
        self.shape = source.shape
        self.dtype = source.dtype
        self.checksums = np.asarray(Mapped(source, _row_checksums))

    def block(self, rows: Rows) -> Delayed:
        return task(_unchanged, block(self.source, rows), constant(self.checksums[rows]), constant(rows))

    def _natural_blocks(self) -> list[slice]:
        return natural_blocks(self.source)


def _detached_instances(instances: Array) -> Array:
    if _is_fixed(instances):
        return instances
    # A lazy array's copy would have to travel from here to the workers, so only a small one is worth it.
    n_bytes = total_bytes(instances)
    is_in_memory = isinstance(instances, np.ndarray)
    if n_bytes > SMALL_BYTES and not (is_in_memory and n_bytes <= COPIED_SHARE * available_memory()):
        return Watched(instances)
    return np.array(instances) if is_in_memory else np.asarray(instances)


def _is_fixed(array: Array) -> bool:
    """Whether the values come from a store or from our own copy, which nobody edits."""
    match array:
        case Subset():
            return _is_fixed(array.whole)
        case Checked():
            return _is_fixed(array.source)
        case Mapped():
            return all(map(_is_fixed, array.sources))
    return isinstance(array, StoredArray | SparseRows | Watched)


def _copy_if_in_memory(array: Array) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array


def _row_checksums(x: np.ndarray) -> np.ndarray:
    """Multiply-shift hashing: two different rows get the same 32 bits about once in two billion."""
    words = np.ascontiguousarray(x).view(f"u{min(x.dtype.itemsize, 4)}")
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    sums = np.einsum("ij,j->i", words, factors, dtype=np.uint64)
    return (sums >> np.uint64(32)).astype(np.uint32)


def _unchanged(x: np.ndarray, checksums: np.ndarray, rows: Rows) -> np.ndarray:
    changed = _row_checksums(x) != checksums
    if changed.any():
        row = row_numbers(rows)[changed.argmax()]
        raise InputError(
            f"row {row} of the array that the model was fitted on has changed since; fit it on a copy, or a store"
        )
    return x
