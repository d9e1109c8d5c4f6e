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

from daskmiml.components import component
from daskmiml.kernels.jit import kernel, plain

LANES = 16  # points are padded to a multiple of this many features
WORD = 64  # cells of a tile compared at once
TILE_COLUMNS = 1024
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


class Shortlists(NamedTuple):
    """The best candidates so far of each point. A list that fills up is cut to the k best, which lowers its limit."""

    limits: np.ndarray
    kept: np.ndarray  # (n, room)
    counts: np.ndarray

    @classmethod
    def start(cls, limits: np.ndarray, room: int) -> "Shortlists":
        return cls(limits.copy(), np.empty((len(limits), room), np.int64), np.zeros(len(limits), np.int64))

    def candidates(self) -> Candidates:
        return Candidates(self.counts, _pack(self.kept, self.counts))

    def tighten(self, k: int) -> None:
        _tighten(self, k)

    def best(self, k: int) -> np.ndarray:
        """The k lowest keys of each point, ascending, padded with NO_LIMIT. It uses the lists up."""
        _tighten(self, k)
        keys = self.kept[:, :k]
        keys.sort()
        return keys


@component("sketcher")
class Sketcher(NamedTuple):
    """How to bound distances. The nearer the points lie to `middle`, the tighter the bounds.

    On fewer `axes` the bounds are cheaper. What the axes miss of two points adds `residual_share` of its squared
    lengths: above 0 that makes the bound an estimate, which may lose a neighbour.
    """

    middle: np.ndarray
    axes: np.ndarray | None = None
    residual_share: float = 0.0

    def project(self, x: np.ndarray) -> np.ndarray:
        return x - self.middle if self.axes is None else (x - self.middle) @ self.axes

    def points(self, x: np.ndarray, indices: np.ndarray, groups: np.ndarray) -> Points:
        n, width = x.shape
        sketch = np.ones((n, 2 + (width if self.axes is None else self.axes.shape[1])), np.float32)
        margin = 2 * (width + 8) * np.finfo(np.float32).eps  # covers the worst rounding of product and distance
        for start in range(0, n, 512):  # temporaries that stay in the cache
            rows = slice(start, start + 512)
            centred = x[rows] - self.middle
            sketch[rows, :-2] = projected = centred if self.axes is None else centred @ self.axes
            whole = np.einsum("ij,ij->i", centred, centred)
            seen = whole if self.axes is None else np.einsum("ij,ij->i", projected, projected)
            sketch[rows, -2] = seen + self.residual_share * (whole - seen) - margin * whole
        return Points(padded(x), sketch, indices, groups)


def padded(x: np.ndarray) -> np.ndarray:
    values = np.empty((len(x), -(-x.shape[1] // LANES) * LANES), np.float32)
    values[:, : x.shape[1]], values[:, x.shape[1] :] = x, 0
    return values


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
    lists = Shortlists.start(np.full(len(parts[0].counts), NO_LIMIT), 2 * k + 8)
    for part in parts:
        _pour(plain(part.counts), plain(part.keys), lists, k)
    return lists.best(k).copy()


def probe(
    queries: Points, lists: Shortlists, reference: Points, cells: np.ndarray, visitors: np.ndarray, k: int, first: bool
) -> None:
    """Offer each cell of `reference` to the shortlists of the queries that probe it.

    A row of `cells` is the cell's first and end row in `reference`, then its first and end place in `visitors`.
    `first` says that the lists may have no limits yet.
    """
    _probe(_writable(queries), lists, _writable(_as_partners(reference)), plain(cells), visitors, k, first)


def _as_partners(points: Points) -> Points:
    """With sketches whose products with ordinary ones are the bounds, and a word of padding."""
    n, sketch = len(points.values), points.sketch
    partners = np.empty((n + WORD, sketch.shape[1]), np.float32)
    np.multiply(sketch[:, :-2], -2, out=partners[:n, :-2])
    partners[:n, -2:], partners[n:] = sketch[:, :-3:-1], 0
    return points._replace(sketch=partners)


def _search(
    left: Points, left_limits: np.ndarray, right: Points, right_limits: np.ndarray, k: int, within: bool
) -> tuple[Candidates, Candidates]:
    mutual = right_limits.max(initial=-1) >= 0
    lists = Shortlists.start(left_limits, 2 * k + 8), Shortlists.start(right_limits, 2 * k + 8 if mutual else 1)
    # Narrow sketches are bound by the tile's trip through the cache, wide ones by BLAS's packing.
    tile = np.empty((128 if left.sketch.shape[1] < 48 else 512) * TILE_COLUMNS, np.float32)
    members, narrow = np.arange(len(left_limits), dtype=np.int32), bool(left_limits.max(initial=0) == NO_LIMIT)
    _scan(_writable(left), members, lists[0], _writable(_as_partners(right)), lists[1], k, within, narrow, tile)
    return lists[0].candidates(), lists[1].candidates()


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
    x_points: Points, members: np.ndarray, x_lists: Shortlists, y_points: Points, y_lists: Shortlists, k: int,
    within: bool, narrow: bool, tile: np.ndarray,
) -> None:  # fmt: skip
    """Offer each pair within reach to the lists of both its points.

    Only the `members` of x take part, and its sketch has just their rows. The sketch of y runs a word past y.
    """
    x, x_sketch, x_indices, x_groups = x_points
    y, y_sketch, y_indices, y_groups = y_points
    x_limits, x_kept, x_counts = x_lists
    y_limits, y_kept, y_counts = y_lists
    width, tile_rows, n_columns = x.shape[1], len(tile) // TILE_COLUMNS, (len(y) + WORD - 1) // WORD * WORD
    y_reach = np.zeros(n_columns, np.float32)
    for j in range(len(y)):
        y_reach[j] = _reach(y_limits[j])
    hits = np.empty(TILE_COLUMNS + WORD, np.uint64)

    # Without limits, start with narrow tiles: each one tightens the limits for the next.
    left, columns = 0, WORD if narrow else TILE_COLUMNS
    while left < n_columns:
        columns = min(columns, n_columns - left)
        n_rows = min(len(members), left + columns) if within else len(members)
        for top in range(0, n_rows, tile_rows):
            rows = min(tile_rows, n_rows - top)
            out = tile[: rows * columns].reshape(rows, columns)
            np.dot(x_sketch[top : top + rows], y_sketch[left : left + columns].T, out)
            for row in range(top, top + rows):
                i = int(members[row])
                reach, n_hits = _reach(x_limits[i]), 0
                first = max(left, (i + 1) // WORD * WORD) if within else left
                for start in range(first, left + columns, WORD):
                    word = _within_reach(tile, (row - top) * columns + start - left, reach, y_reach, start)
                    if within and start <= i:
                        word &= -1 << (i + 1 - start)
                    if start + WORD > len(y):
                        word &= ~(-1 << (len(y) - start))
                    place = n_hits
                    n_hits += _count_bits(word)
                    while True:  # four at a time, wanted or not, so that the branch is predictable
                        for _ in range(4):
                            hits[np.uint64(place)] = start + trailing_zeros(word)
                            word &= word - 1
                            place += 1
                        if word == 0:
                            break
                if n_hits == 0:
                    continue
                index, group, count, limit = x_indices[i], x_groups[i], x_counts[i], x_limits[i]
                for hit in range(n_hits):
                    j = hits[hit]
                    if y_groups[j] == group:
                        continue
                    distance = _distance_bits(x, i * width, y, np.int64(j) * width, width)
                    x_kept[i, np.uint64(count)] = key = distance | y_indices[j]
                    count += key < limit
                    if count == x_kept.shape[1]:
                        count, limit = k, _keep_lowest(x_kept, i, count, k)
                    y_kept[j, np.uint64(y_counts[j])] = key = distance | index
                    y_counts[j] += key < y_limits[j]
                    if y_counts[j] == y_kept.shape[1]:
                        y_counts[j], y_limits[j] = k, _keep_lowest(y_kept, np.int64(j), y_counts[j], k)
                        y_reach[j] = _reach(y_limits[j])
                x_counts[i], x_limits[i] = count, limit
        left += columns
        columns = min(max(left, columns), TILE_COLUMNS)


@kernel
def _probe(
    queries: Points, lists: Shortlists, reference: Points, cells: np.ndarray, visitors: np.ndarray, k: int, first: bool
) -> None:
    n, batch = len(reference.values), 128
    closed = Shortlists(np.full(n, -1), np.empty((n, 1), np.int64), np.zeros(n, np.int64))
    sketches, members = np.empty((batch, queries.sketch.shape[1]), np.float32), np.empty(batch, np.int32)
    tile = np.empty(batch * TILE_COLUMNS, np.float32)
    values, partners, indices, groups = reference
    for start, stop, place, end in cells:
        cell = Points(values[start:stop], partners[start:], indices[start:stop], groups[start:stop])
        while place < end:
            count = 0
            while place < end and count < batch:
                members[count] = query = visitors[place]
                for column in range(sketches.shape[1]):
                    sketches[count, column] = queries.sketch[query, column]
                count += lists.limits[query] > INDEX_BITS  # with k duplicates at hand, nothing can be nearer
                place += 1
            batched = Points(queries.values, sketches, queries.indices, queries.groups)
            _scan(batched, members[:count], lists, cell, closed, k, False, first, tile)


@kernel
def _pack(kept: np.ndarray, counts: np.ndarray) -> np.ndarray:
    keys, end = np.empty(counts.sum(), np.int64), 0
    for row in range(len(kept)):
        for place in range(counts[row]):
            keys[np.uint64(end + place)] = kept[row, place]
        end += counts[row]
    return keys


@kernel
def _pour(sizes: np.ndarray, keys: np.ndarray, lists: Shortlists, k: int) -> None:
    (limits, kept, counts), start = lists, 0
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
def _tighten(lists: Shortlists, k: int) -> None:
    limits, kept, counts = lists
    for row in range(len(kept)):
        if counts[row] >= k:
            counts[row], limits[row] = k, _keep_lowest(kept, row, counts[row], k)
        kept[row, counts[row] : k] = NO_LIMIT
