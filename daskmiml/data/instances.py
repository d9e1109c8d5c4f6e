"""Accept instances in any array type, and refuse values that no distance can be computed from."""

import sys
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.errors import InputError
from daskmiml.kernels.scaling import LARGEST
from daskmiml.runtime.arrays import Array, Blocked, LazyArray, Rows, row_numbers
from daskmiml.runtime.tasks import constant, task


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
    if len(x) >= 2**32:
        raise InputError(f"{len(x):,} instances are more than the limit of {2**32 - 1:,}")
    return x


def first_unusable(x: np.ndarray) -> tuple[int, int, str] | None:
    """The row and feature of the first value that is NaN, infinite or too large, and what is wrong with it."""
    can_be_unusable = x.dtype.kind == "f" or x.dtype.itemsize >= 8
    if not can_be_unusable or x.size == 0 or (float(x.min()) >= -LARGEST and float(x.max()) <= LARGEST):
        return None
    row, feature = np.unravel_index(np.argmin(np.abs(x) <= np.float64(LARGEST)), x.shape)
    value = x[row, feature]
    problem = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"{value:g}, past ±{LARGEST:g}"
    return int(row), int(feature), problem


class Checked(LazyArray):
    def __init__(self, source: LazyArray) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype

    def block(self, rows: Rows) -> Delayed:
        return task(_check, self.source.block(rows), constant(rows))


class SparseRows(LazyArray):
    """A SciPy matrix, made dense a block at a time."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def block(self, rows: Rows) -> Delayed:
        return task(_dense, constant(self.matrix[rows]))


def _check(x: np.ndarray, rows: Rows) -> np.ndarray:
    if found := first_unusable(x):
        row, feature, problem = found
        raise InputError(f"feature {feature} of instance {row_numbers(rows)[row]} is {problem}")
    return x


def _dense(x: Any) -> np.ndarray:
    return x.toarray() if sp.issparse(x) else np.asarray(x)


def _is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` without the import, which is slow."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _from_dask(x: Any) -> Blocked:
    if np.isnan(x.shape).any():
        x = x.copy().compute_chunk_sizes()
    blocks = x.rechunk({1: -1}).to_delayed(optimize_graph=False).ravel()
    return Blocked([task(_dense, part) for part in blocks], np.cumsum([0, *x.chunks[0]]), x.shape[1:], x.dtype)
