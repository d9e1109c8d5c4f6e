"""Accept instances in any array type, and refuse values that no distance can be computed from."""

import sys
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.errors import InputError
from daskmiml.kernels.scaling import LARGEST
from daskmiml.runtime.arrays import Array, Blocked, LazyArray, Rows, row_numbers
from daskmiml.runtime.tasks import constant, task

MOST_INSTANCES = 2**32 - 1  # a neighbour's row number is packed into 32 bits


class Unusable(NamedTuple):
    """A value that no distance can be computed from."""

    row: int
    feature: int
    problem: str  # ends the sentence "it is ..."


def as_instances(x: Any) -> Array:
    """A 2-D array of numbers. One that isn't in memory is checked as its blocks are read."""
    if isinstance(x, LazyArray):
        return x
    if sp.issparse(x):
        x = Checked(SparseRows(sp.csr_array(x, copy=True)))
    elif _is_a(x, "zarr", "Array"):
        from daskmiml.storage.arrays import ForeignArray

        x = Checked(ForeignArray(x))
    elif _is_a(x, "dask.array", "Array") and x.ndim == 2:
        x = Checked(_from_dask(x))
    else:
        try:
            x = np.asarray(x)
            x = x.astype(float) if x.dtype == object else x
        except (TypeError, ValueError) as error:
            raise InputError(f"instances must be a 2-D array of numbers: {error}") from error
    if x.ndim != 2 or x.shape[1] == 0:
        raise InputError(f"instances must have the shape (n_instances, n_features), got {x.shape}")
    if x.dtype.kind not in "biuf":
        raise InputError(f"instances must be real numbers, got {x.dtype}")
    if len(x) > MOST_INSTANCES:
        raise InputError(f"{len(x):,} instances are more than the limit of {MOST_INSTANCES:,}")
    return x


def first_unusable(x: np.ndarray) -> Unusable | None:
    """The first value that is NaN, infinite or too large, if there is one."""
    can_be_unusable = x.dtype.kind == "f" or x.dtype.itemsize >= 8  # narrower integers can't reach LARGEST
    if not can_be_unusable or x.size == 0:
        return None
    if float(x.min()) >= -LARGEST and float(x.max()) <= LARGEST:  # false if there is a NaN
        return None
    is_usable = np.abs(x) <= np.float64(LARGEST)
    row, feature = np.unravel_index(np.argmin(is_usable), x.shape)
    value = x[row, feature]
    if np.isnan(value):
        problem = "NaN"
    elif np.isinf(value):
        problem = "infinite"
    else:
        problem = f"{value:g}, past ±{LARGEST:g}"
    return Unusable(row=int(row), feature=int(feature), problem=problem)


class Checked(LazyArray):
    """An array whose blocks raise, as they are read, if they hold an unusable value."""

    def __init__(self, source: LazyArray) -> None:
        self.source = source
        self.shape = source.shape
        self.dtype = source.dtype

    def block(self, rows: Rows) -> Delayed:
        return task(_check, self.source.block(rows), constant(rows))


class SparseRows(LazyArray):
    """A SciPy matrix, made dense a block at a time."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix = matrix
        self.shape = matrix.shape
        self.dtype = matrix.dtype

    def block(self, rows: Rows) -> Delayed:
        return task(_dense, constant(self.matrix[rows]))


def _check(x: np.ndarray, rows: Rows) -> np.ndarray:
    unusable = first_unusable(x)
    if unusable is not None:
        instance = row_numbers(rows)[unusable.row]
        raise InputError(f"feature {unusable.feature} of instance {instance} is {unusable.problem}")
    return x


def _dense(x: Any) -> np.ndarray:
    return x.toarray() if sp.issparse(x) else np.asarray(x)


def _is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` without the import, which is slow."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _from_dask(x: Any) -> Blocked:
    if np.isnan(x.shape).any():
        x = x.copy().compute_chunk_sizes()
    whole_rows = x.rechunk({1: -1})
    blocks = [task(_dense, part) for part in whole_rows.to_delayed(optimize_graph=False).ravel()]
    edges = np.cumsum([0, *x.chunks[0]])
    return Blocked(blocks, edges, row_shape=x.shape[1:], dtype=x.dtype)
