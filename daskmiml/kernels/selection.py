"""Nearest neighbours between two blocks of points.

A BLAS product of sketches gives a lower bound on every squared distance in a cache-sized tile. The
tile is scanned at once, 64 cells an instruction group, and only the pairs whose bound is within a
point's limit are measured, directly from the points. So the product's rounding never reaches a
result, and a pair gets the same distance whichever block it is met in.

A candidate is one int64 *key*: the bits of the float32 squared distance above the neighbour's index.
Keys order candidates by distance, and ties by index. A point's *limit* is a key that its candidates
must stay below.

The vector operations are LLVM's portable ones. They live here because Numba's cache doesn't notice
a change in another file.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from daskmiml.kernels.jit import kernel, plain

LANES = 16  # points are padded to a multiple of this many features
WORD = 64  # cells of a tile compared at once
NO_LIMIT = 0x7F800000 << 32  # the key of an infinite distance; it also fills the places of missing neighbours
INDEX_BITS = 0xFFFFFFFF


class Points(NamedTuple):
    values: np.ndarray  # (n, a multiple of LANES) float32
    sketch: np.ndarray  # (n, r + 2) float32: coordinates, their squared length less a margin, and 1
    indices: np.ndarray  # (n,) int64, below 2**32
    groups: np.ndarray  # (n,) int64; two points of one group are never neighbours

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(*(field[rows] for field in self))


class Candidates(NamedTuple):
    counts: np.ndarray  # (n,) int64
    keys: np.ndarray  # (counts.sum(),) int64, point after point


def as_points(x: np.ndarray, middle: np.ndarray, indices: np.ndarray, groups: np.ndarray) -> Points:
    """Pad and sketch float32 rows. The nearer they lie to `middle`, the tighter the bounds."""
    n, width = x.shape
    values = np.zeros((n, -(-width // LANES) * LANES), np.float32)
    values[:, :width] = x
    sketch = np.ones((n, width + 2), np.float32)
    centred = np.subtract(x, middle, out=sketch[:, :-2])
    margin = 2 * (width + 8) * np.finfo(np.float32).eps  # covers the worst rounding of product and distance
    sketch[:, -2] = np.einsum("ij,ij->i", centred, centred) * (1 - margin)
    return Points(values, sketch, indices, groups)


def squared_distances(keys: np.ndarray) -> np.ndarray:
    return (keys >> 32).astype(np.int32).view(np.float32)


def neighbor_indices(keys: np.ndarray) -> np.ndarray:
    return keys & INDEX_BITS


def search(queries: Points, limits: np.ndarray, reference: Points, k: int) -> Candidates:
    """For each query, candidates from `reference` that include its k nearest below its limit."""
    return _search(queries, limits, reference, np.full(len(reference.values), -1), k, False)[0]


def search_both(
    left: Points, left_limits: np.ndarray, right: Points, right_limits: np.ndarray, k: int
) -> tuple[Candidates, Candidates]:
    """`search` in both directions, for the price of one."""
    return _search(left, left_limits, right, right_limits, k, False)


def search_within(points: Points, limits: np.ndarray, k: int) -> tuple[Candidates, Candidates]:
    """Candidates from the later points of a block, and from its earlier ones."""
    return _search(points, limits, points, limits, k, True)


def nearest(parts: list[Candidates], k: int) -> np.ndarray:
    """The k lowest keys of each point, ascending, padded with NO_LIMIT."""
    n = len(parts[0].counts)
    kept, counts, limits = np.empty((n, _room(k)), np.int64), np.zeros(n, np.int64), np.full(n, NO_LIMIT)
    for part in parts:
        _pour(plain(part.counts), plain(part.keys), kept, counts, limits, k)
    keys = _lowest(kept, counts, k)
    keys.sort()
    return keys


def _room(k: int) -> int:
    return 2 * k + 8


def _search(
    left: Points, left_limits: np.ndarray, right: Points, right_limits: np.ndarray, k: int, within: bool
) -> tuple[Candidates, Candidates]:
    n_left, n_right, width = len(left.values), len(right.values), left.sketch.shape[1]
    # NaN fails every comparison, so the padding never becomes a candidate.
    partner = np.full((-(-n_right // WORD) * WORD, width), np.nan, np.float32)
    np.multiply(right.sketch[:, :-2], -2, out=partner[:n_right, :-2])
    partner[:n_right, -2:] = right.sketch[:, :-3:-1]
    # Narrow sketches are bound by the tile's trip through the cache, wide ones by BLAS's packing.
    shape = (128, 1024) if width < 48 else (512, 1024)
    mutual = right_limits.max(initial=-1) >= 0
    kept = np.empty((n_left, _room(k)), np.int64), np.empty((n_right, _room(k) if mutual else 1), np.int64)
    left, right = _writable(left), _writable(right._replace(sketch=partner))
    counts = _scan(left, left_limits.copy(), kept[0], right, right_limits.copy(), kept[1], k, within, *shape)
    return Candidates(counts[0], _pack(kept[0], counts[0])), Candidates(counts[1], _pack(kept[1], counts[1]))


def _writable(points: Points) -> Points:
    return Points(*map(plain, points))


def _load(context: Any, builder: Any, array_type: Any, array: Any, start: Any, lanes: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(ir.FloatType(), lanes)
    return builder.load(builder.bitcast(builder.gep(data, [start]), vector.as_pointer()), align=4)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


@intrinsic
def _within_reach(_: Any, tile: Any, cell: Any, row_reach: Any, column_reach: Any, column: Any) -> Any:
    """Bit b is set if tile[cell + b] is at most row_reach or column_reach[column + b]."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bounds = _load(context, builder, tile, args[0], args[1], WORD)
        columns = _load(context, builder, column_reach, args[3], args[4], WORD)
        row = _shuffle(builder, builder.insert_element(columns, args[2], ir.IntType(32)(0)), [0] * WORD)
        reach = builder.select(builder.fcmp_ordered(">", columns, row), columns, row)
        return builder.bitcast(builder.fcmp_ordered("<=", bounds, reach), ir.IntType(WORD))

    return types.int64(tile, types.int64, types.float32, column_reach, types.int64), generate


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def _distance_bits(_: Any, x: Any, x_start: Any, y: Any, y_start: Any, width: Any) -> Any:
    """The squared distance between two padded rows, as the high half of a key."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        long = ir.IntType(64)
        sums = cgutils.alloca_once_value(builder, ir.Constant(ir.VectorType(ir.FloatType(), LANES), None))
        with cgutils.for_range_slice(builder, long(0), args[4], long(LANES)) as (feature, _):
            gap = builder.fsub(
                _load(context, builder, x, args[0], builder.add(args[1], feature), LANES),
                _load(context, builder, y, args[2], builder.add(args[3], feature), LANES),
            )
            builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
        total = builder.load(sums)
        while (half := total.type.count // 2) > 0:
            lanes = list(range(2 * half))
            total = builder.fadd(_shuffle(builder, total, lanes[:half]), _shuffle(builder, total, lanes[half:]))
        return builder.shl(builder.zext(builder.bitcast(total, ir.IntType(32)), long), long(32))

    return types.int64(x, types.int64, y, types.int64, types.int64), generate


@kernel
def _reach(limit: int) -> np.float32:
    """The squared distance of a limit; the limit -1 admits nothing."""
    return np.int32(limit >> 32).view(np.float32) if limit >= 0 else np.float32(-np.inf)


@kernel
def _keep_lowest(kept: np.ndarray, row: int, count: int, k: int) -> int:
    """Move the k lowest of a row's distinct keys to its front, and return the highest of those."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        pivot = kept[row, middle]
        kept[row, middle] = kept[row, high]
        split = low
        for place in range(low, high):  # no branch: it would be mispredicted half the time
            key = kept[row, np.uint64(place)]
            kept[row, np.uint64(place)] = kept[row, np.uint64(split)]
            kept[row, np.uint64(split)] = key
            split += key < pivot
        kept[row, high] = kept[row, split]
        kept[row, split] = pivot
        if split >= k - 1:
            high = split - 1
        if split <= k - 1:
            low = split + 1
    return kept[row, k - 1]


@kernel
def _scan(
    x_points: Points, x_limits: np.ndarray, x_kept: np.ndarray,
    y_points: Points, y_limits: np.ndarray, y_kept: np.ndarray,
    k: int, within: bool, tile_rows: int, tile_columns: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Fill `x_kept` and `y_kept` with candidates, lowering the limits as they fill; return their counts."""
    x, x_sketch, x_indices, x_groups = x_points
    y, y_sketch, y_indices, y_groups = y_points
    width, room = x.shape[1], x_kept.shape[1]
    x_counts, y_counts = np.zeros(len(x), np.int64), np.zeros(len(y), np.int64)
    y_reach = np.zeros(len(y_sketch), np.float32)
    for j in range(len(y)):
        y_reach[j] = _reach(y_limits[j])
    tile = np.empty(min(tile_rows, len(x)) * tile_columns, np.float32)
    hits = np.empty(tile_columns + WORD, np.uint64)

    # Without limits, start with narrow tiles: each one tightens the limits for the next.
    left, columns = 0, WORD if x_limits.max() == NO_LIMIT else tile_columns
    while left < len(y_sketch):
        columns = min(columns, len(y_sketch) - left)
        n_rows = min(len(x), left + columns) if within else len(x)
        for top in range(0, n_rows, tile_rows):
            rows = min(tile_rows, n_rows - top)
            out = tile[: rows * columns].reshape(rows, columns)
            np.dot(x_sketch[top : top + rows], y_sketch[left : left + columns].T, out)
            for i in range(top, top + rows):
                reach, n_hits = _reach(x_limits[i]), 0
                first = max(left, (i + 1) // WORD * WORD) if within else left
                for start in range(first, left + columns, WORD):
                    word = _within_reach(tile, (i - top) * columns + start - left, reach, y_reach, start)
                    if within and start <= i:
                        word &= -1 << (i + 1 - start)
                    place = n_hits
                    n_hits += _count_bits(word)
                    while True:  # four at a time, wanted or not, so that the branch is predictable
                        for _ in range(4):
                            hits[np.uint64(place)] = start + trailing_zeros(word)
                            word &= word - 1
                            place += 1
                        if word == 0:
                            break
                index, group, count, limit = x_indices[i], x_groups[i], x_counts[i], x_limits[i]
                for hit in range(n_hits):
                    j = hits[hit]
                    if y_groups[j] == group:
                        continue
                    distance = _distance_bits(x, i * width, y, np.int64(j) * width, width)
                    x_kept[i, np.uint64(count)] = key = distance | y_indices[j]
                    count += key < limit
                    if count == room:
                        count, limit = k, _keep_lowest(x_kept, i, room, k)
                    y_kept[j, np.uint64(y_counts[j])] = key = distance | index
                    y_counts[j] += key < y_limits[j]
                    if y_counts[j] == room:
                        y_counts[j], y_limits[j] = k, _keep_lowest(y_kept, np.int64(j), room, k)
                        y_reach[j] = _reach(y_limits[j])
                x_counts[i], x_limits[i] = count, limit
        left += columns
        columns = min(max(left, columns), tile_columns)
    return x_counts, y_counts


@kernel
def _pack(kept: np.ndarray, counts: np.ndarray) -> np.ndarray:
    keys, end = np.empty(counts.sum(), np.int64), 0
    for row in range(len(kept)):
        for place in range(counts[row]):
            keys[np.uint64(end + place)] = kept[row, place]
        end += counts[row]
    return keys


@kernel
def _pour(
    sizes: np.ndarray, keys: np.ndarray, kept: np.ndarray, counts: np.ndarray, limits: np.ndarray, k: int
) -> None:
    start = 0
    for row in range(len(kept)):
        count, limit = counts[row], limits[row]
        for place in range(start, start + sizes[row]):
            kept[row, np.uint64(count)] = key = keys[np.uint64(place)]
            count += key < limit
            if count == kept.shape[1]:
                count, limit = k, _keep_lowest(kept, row, count, k)
        counts[row], limits[row] = count, limit
        start += sizes[row]


@kernel
def _lowest(kept: np.ndarray, counts: np.ndarray, k: int) -> np.ndarray:
    keys = np.empty((len(kept), k), np.int64)
    for row in range(len(kept)):
        if counts[row] > k:
            _keep_lowest(kept, row, counts[row], k)
        for place in range(k):
            keys[row, place] = kept[row, place] if place < counts[row] else NO_LIMIT
    return keys
