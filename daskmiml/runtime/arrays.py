"""Arrays that are read a block of rows at a time, wherever they live."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.runtime.blocks import BLOCK_BYTES, between, cut
from daskmiml.runtime.tasks import compute_in_order, constant, task

Rows = slice | np.ndarray  # a range with both ends given, or row numbers
SMALL_BYTES = 256_000_000  # an array up to this size may be held in this process: quicker to use, at that cost
BLOCK_HEADROOM = 8  # a block is read this much smaller than allowed, which leaves room for what is made of it
HELD_NUMBERS = 1_000_000  # fewer row numbers take under 8 MB, so they are held and not left lazy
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
        stretch_rows = max(BLOCK_BYTES // row_bytes(self), 1)
        stretch_starts = np.flatnonzero(np.diff(wanted // stretch_rows)) + 1
        parts = np.split(wanted, stretch_starts)
        fetched = list(compute_in_order(map(self.block, parts), len(parts)))
        return np.concatenate(fetched)[places]

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, self.dtype)
        blocks = self._natural_blocks()
        parts = compute_in_order(map(self.block, blocks), len(blocks))
        for rows, part in zip(blocks, parts, strict=True):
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
    size = BLOCK_HEADROOM * row_bytes(array)
    return cut(len(array), size, least=BLOCK_BYTES // size + 1)


def index_by_rows(fetch: Callable[[np.ndarray], np.ndarray], n_rows: int, key: Any) -> Any:
    """NumPy's indexing, for an array that can only `fetch` whole rows."""
    keys = key if isinstance(key, tuple) else (key,)
    row_key = keys[0]
    rows = picked_rows(row_key, n_rows)
    # The same kind of key, for the rows once they are fetched: NumPy shapes its result by the kind.
    fetched_key: Any
    if row_key is ...:
        fetched_key = ...
    elif isinstance(row_key, slice):
        fetched_key = slice(None)
    else:
        fetched_key = np.arange(rows.size).reshape(rows.shape)
    return fetch(rows.ravel())[(fetched_key, *keys[1:])]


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


class Group(NamedTuple):
    value: int
    places: np.ndarray


def places_by_value(values: np.ndarray) -> list[Group]:
    """Each distinct whole number, ascending, with the places that have it."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    runs = np.split(order, starts)[1:]  # the first is what comes before the first start: nothing
    return [Group(value=value, places=places) for value, places in zip(distinct.tolist(), runs, strict=True)]


def subset(array: Array, rows: "np.ndarray | Spans") -> Array:
    """These rows of an array. Those of a lazy one stay lazy."""
    if isinstance(array, Numbers) and len(rows) < HELD_NUMBERS:
        return rows[0 : len(rows)]
    if isinstance(array, LazyArray):
        return Subset(array, rows)
    return array[rows[0 : len(rows)]]  # slicing turns Spans into numbers


class Numbers(LazyArray):
    """`np.arange(n)`, at no cost until it is read."""

    def __init__(self, n: int) -> None:
        self.shape = (n,)
        self.dtype = np.dtype(np.int64)

    def block(self, rows: Rows) -> Delayed:
        return constant(row_numbers(rows))

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return rows


class Spans:
    """Row numbers that come in runs, such as the instances of some bags, without a number for each in memory."""

    def __init__(self, starts: np.ndarray, offsets: np.ndarray) -> None:
        self.offsets = offsets
        self.shifts = starts - offsets[:-1]  # for each run, from a place here to its row number

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, places: Rows) -> np.ndarray:
        places = row_numbers(places)
        runs = np.searchsorted(self.offsets, places, "right") - 1
        return places + self.shifts[runs]


class Subset(LazyArray):
    """Some rows of a lazy array."""

    def __init__(self, whole: LazyArray, rows: np.ndarray | Spans) -> None:
        self.whole = whole
        self.rows = rows
        self.shape = (len(rows), *whole.shape[1:])
        self.dtype = whole.dtype

    def block(self, rows: Rows) -> Delayed:
        return self.whole.block(self.rows[rows])

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return self.whole.fetch(self.rows[rows])


class Mapped(LazyArray):
    """`function(*blocks, *args)` of the same rows of one or more arrays. It must treat each row on its own."""

    def __init__(self, sources: Array | tuple[Array, ...], function: Callable[..., np.ndarray], *args: Any) -> None:
        self.sources = sources if isinstance(sources, tuple) else (sources,)
        self.function = function
        self.args = args
        # A call on no rows tells the width and the type of the result.
        empty_blocks = [np.empty((0, *source.shape[1:]), source.dtype) for source in self.sources]
        empty_result = function(*empty_blocks, *args)
        self.shape = (len(self.sources[0]), *empty_result.shape[1:])
        self.dtype = empty_result.dtype

    def block(self, rows: Rows) -> Delayed:
        blocks = [block(source, rows) for source in self.sources]
        args = [constant(arg) for arg in self.args]
        return task(self.function, *blocks, *args)

    def _natural_blocks(self) -> list[slice]:
        """A source that is computed sets the blocks. One that is merely read leaves them to the width of ours."""
        source = self.sources[0]
        while isinstance(source, Mapped):
            source = source.sources[0]
        if isinstance(source, Blocked):
            return natural_blocks(source)
        wider = max(self, source, key=row_bytes)
        return _even_blocks(wider)


class Blocked(LazyArray):
    """The results of tasks, one below the other."""

    def __init__(self, blocks: Sequence[Delayed], edges: np.ndarray, row_shape: tuple[int, ...], dtype: Any) -> None:
        self.blocks = blocks
        self.edges = edges  # block i has the rows from `edges[i]` up to `edges[i + 1]`
        self.shape = (int(edges[-1]), *row_shape)
        self.dtype = np.dtype(dtype)

    @classmethod
    def over(cls, ranges: Sequence[slice], blocks: Sequence[Delayed], width: int, dtype: Any = np.float32) -> "Blocked":
        """Matrices for ranges of rows that follow one another."""
        edges = np.array([0, *(rows.stop for rows in ranges)])
        return cls(blocks, edges, row_shape=(width,), dtype=dtype)

    def block(self, rows: Rows) -> Delayed:
        if isinstance(rows, slice):
            first = int(np.searchsorted(self.edges, rows.start))
            is_one_block = self.edges[first : first + 2].tolist() == [rows.start, rows.stop]
            if is_one_block:
                return self.blocks[first]
        numbers = row_numbers(rows)
        if len(numbers) == 0:
            return constant(np.empty((0, *self.shape[1:]), self.dtype))
        owners = np.searchsorted(self.edges, numbers, "right") - 1
        parts = []
        for group in places_by_value(owners):
            local = numbers[group.places] - self.edges[group.value]
            wanted = slice(int(local[0]), int(local[-1]) + 1) if isinstance(rows, slice) else local
            parts.append(task(_take, self.blocks[group.value], constant(wanted)))
        if isinstance(rows, slice):
            return task(_join, parts, None)
        # The parts come block by block. The inverse of that sort puts their rows in the order asked for.
        by_block = np.argsort(owners, kind="stable")
        order = np.argsort(by_block)
        return task(_join, parts, order)

    def _natural_blocks(self) -> list[slice]:
        return between(self.edges)


def _take(array: np.ndarray, rows: Rows) -> np.ndarray:
    return np.asarray(array)[rows]


def _join(parts: list[np.ndarray], order: np.ndarray | None) -> np.ndarray:
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return joined if order is None else joined[order]
