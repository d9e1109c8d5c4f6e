"""Arrays that are read a block of rows at a time, wherever they live."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.delayed import Delayed

from daskmiml.runtime.blocks import BLOCK_BYTES, between, cut
from daskmiml.runtime.tasks import compute_in_order, constant, task

Rows = slice | np.ndarray  # a range with both ends given, or row numbers
SMALL_BYTES = 256_000_000
TEXT = np.dtypes.StringDType()


class LazyArray(ABC):
    """Rows that aren't in this process. Indexing and `np.asarray` fetch them."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def block(self, rows: Rows) -> Delayed:
        """A task that gives these rows as a NumPy array."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return index_by_rows(self.fetch, len(self), key)

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        wanted, places = np.unique(rows, return_inverse=True)
        # One task for each stretch of the source, so that no chunk is read twice.
        stretch = max(BLOCK_BYTES // row_bytes(self), 1)
        parts = np.split(wanted, np.flatnonzero(np.diff(wanted // stretch)) + 1)
        return np.concatenate(list(compute_in_order(map(self.block, parts), len(parts))))[places]

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole, blocks = np.empty(self.shape, self.dtype), self._natural_blocks()
        for rows, part in zip(blocks, compute_in_order(map(self.block, blocks), len(blocks)), strict=True):
            whole[rows] = part
        return np.asarray(whole, dtype)

    def _natural_blocks(self) -> list[slice]:
        return _even_blocks(self)

    def __repr__(self) -> str:
        return f"<lazy array of shape {self.shape}, {self.dtype}>"


Array = np.ndarray | LazyArray


def row_bytes(array: Array) -> int:
    return max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)


def block(array: Array, rows: Rows) -> Delayed:
    return array.block(rows) if isinstance(array, LazyArray) else constant(array[rows])


def total_bytes(array: Array) -> int:
    return len(array) * row_bytes(array)


def held_if_small(array: Array) -> Array:
    return np.asarray(array) if total_bytes(array) <= SMALL_BYTES else array


def natural_blocks(array: Array) -> list[slice]:
    """The blocks in which a whole array is cheapest to read."""
    return array._natural_blocks() if isinstance(array, LazyArray) else _even_blocks(array)


def _even_blocks(array: Array) -> list[slice]:
    size = 8 * row_bytes(array)  # leaves room for what is made of a block
    return cut(len(array), size, least=BLOCK_BYTES // size + 1)


def index_by_rows(fetch: Callable[[np.ndarray], np.ndarray], n_rows: int, key: Any) -> Any:
    """NumPy's indexing, for an array that can only `fetch` whole rows."""
    first, *rest = key if isinstance(key, tuple) else (key,)
    rows = picked_rows(first, n_rows)
    if first is ... or isinstance(first, slice):
        return fetch(rows)[(first if first is ... else slice(None), *rest)]
    return fetch(rows.ravel())[(np.arange(rows.size).reshape(rows.shape), *rest)]


def picked_rows(key: Any, n_rows: int) -> np.ndarray:
    """`np.arange(n_rows)[key]`, at a cost that follows the rows picked. A stream picks a few, very often."""
    if isinstance(key, slice):
        return np.arange(*key.indices(n_rows))
    rows = np.asarray(key)
    if rows.dtype.kind in "iu" and ((rows >= 0) & (rows < n_rows)).all():
        return rows.astype(np.int64)
    return np.arange(n_rows)[key]


def row_numbers(rows: Rows) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def places_by_value(values: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each distinct whole number, ascending, with the places that have it."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))


def subset(array: Array, rows: "np.ndarray | Spans") -> Array:
    if isinstance(array, LazyArray) and not (isinstance(array, Numbers) and len(rows) < 1_000_000):
        return Subset(array, rows)
    numbers = rows[slice(0, len(rows))]
    return numbers if isinstance(array, Numbers) else array[numbers]


class Numbers(LazyArray):
    """`np.arange(n)`, at no cost until it is read."""

    def __init__(self, n: int) -> None:
        self.shape, self.dtype = (n,), np.dtype(np.int64)

    def block(self, rows: Rows) -> Delayed:
        return constant(row_numbers(rows))

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return rows


class Spans:
    """Row numbers that come in runs, such as the instances of some bags, without a number for each in memory."""

    def __init__(self, starts: np.ndarray, offsets: np.ndarray) -> None:
        self.shifts, self.offsets = starts - offsets[:-1], offsets

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, places: Rows) -> np.ndarray:
        places = row_numbers(places)
        return places + self.shifts[np.searchsorted(self.offsets, places, "right") - 1]


class Subset(LazyArray):
    def __init__(self, whole: LazyArray, rows: np.ndarray | Spans) -> None:
        self.whole, self.rows = whole, rows
        self.shape, self.dtype = (len(rows), *whole.shape[1:]), whole.dtype

    def block(self, rows: Rows) -> Delayed:
        return self.whole.block(self.rows[rows])

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return self.whole.fetch(self.rows[rows])


class Mapped(LazyArray):
    """`function(*blocks, *args)` of the same rows of one or more arrays. It must treat each row on its own."""

    def __init__(self, sources: Array | tuple[Array, ...], function: Callable[..., np.ndarray], *args: Any) -> None:
        self.sources, self.function, self.args = sources if isinstance(sources, tuple) else (sources,), function, args
        empty = function(*(np.empty((0, *source.shape[1:]), source.dtype) for source in self.sources), *args)
        self.shape, self.dtype = (len(self.sources[0]), *empty.shape[1:]), empty.dtype

    def block(self, rows: Rows) -> Delayed:
        return task(self.function, *(block(source, rows) for source in self.sources), *map(constant, self.args))

    def _natural_blocks(self) -> list[slice]:
        """A source that is computed sets the blocks. One that is merely read leaves them to the width of ours."""
        source = self.sources[0]
        while isinstance(source, Mapped):
            source = source.sources[0]
        return natural_blocks(source) if isinstance(source, Blocked) else _even_blocks(max(self, source, key=row_bytes))


class Blocked(LazyArray):
    """The results of tasks, one below the other."""

    def __init__(self, blocks: Sequence[Delayed], edges: np.ndarray, row_shape: tuple[int, ...], dtype: Any) -> None:
        self.blocks, self.edges = blocks, edges
        self.shape, self.dtype = (int(edges[-1]), *row_shape), np.dtype(dtype)

    @classmethod
    def over(cls, ranges: Sequence[slice], blocks: Sequence[Delayed], width: int, dtype: Any = np.float32) -> "Blocked":
        """Matrices for ranges of rows that follow one another."""
        return cls(blocks, np.array([0, *(rows.stop for rows in ranges)]), (width,), dtype)

    def block(self, rows: Rows) -> Delayed:
        if isinstance(rows, slice):
            b = int(np.searchsorted(self.edges, rows.start))
            if self.edges[b : b + 2].tolist() == [rows.start, rows.stop]:
                return self.blocks[b]
        numbers = row_numbers(rows)
        if len(numbers) == 0:
            return constant(np.empty((0, *self.shape[1:]), self.dtype))
        owners, parts = np.searchsorted(self.edges, numbers, "right") - 1, []
        for owner, places in places_by_value(owners):
            local = numbers[places] - self.edges[owner]
            wanted = slice(int(local[0]), int(local[-1]) + 1) if isinstance(rows, slice) else local
            parts.append(task(_take, self.blocks[owner], constant(wanted)))
        order = None if isinstance(rows, slice) else np.argsort(np.argsort(owners, kind="stable"))
        return task(_join, parts, order)

    def _natural_blocks(self) -> list[slice]:
        return between(self.edges)


def _take(array: np.ndarray, rows: Rows) -> np.ndarray:
    return np.asarray(array)[rows]


def _join(parts: list[np.ndarray], order: np.ndarray | None) -> np.ndarray:
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return joined if order is None else joined[order]
