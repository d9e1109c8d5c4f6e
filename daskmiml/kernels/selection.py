"""The compiled core of neighbour search: scan pairs of points, and keep the best candidates of each point.

A BLAS product of sketches (see `points`) gives a lower bound on every squared distance in a cache-sized tile. The
tile is scanned at once, 64 bounds at a time, and only the pairs whose bound is within a point's limit are measured,
directly from the points. So the product's rounding never reaches a result, and a pair gets the same distance
whichever block it is met in.

A candidate is one int64 *key*: the bits of the float32 squared distance above the neighbour's index. Floats that
aren't negative sort as their bits do, so keys order candidates by distance, and ties by index. A point's *limit* is
a key that its candidates must stay below, and its *radius* is that key's squared distance.

Three habits here are for speed:

- A value is stored whether it is wanted or not, and a count then grows by the outcome of a comparison. A branch in
  its place would often be mispredicted.
- An index is cast to an unsigned type, which spares Numba's check for a negative one.
- The fields of records are read into locals before the loops.

The vector operations are LLVM's portable ones. They live here because Numba's cache doesn't notice a change in
another file. `block_search` has the functions to call.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from daskmiml.kernels.jit import kernel, plain
from daskmiml.kernels.points import LANES, Points

DISTANCE_SHIFT = 32  # a key's distance lies above this many bits
INDEX_BITS = 0xFFFFFFFF
NO_LIMIT = 0x7F800000 << DISTANCE_SHIFT  # the key of an infinite distance; it also stands for a missing neighbour
CLOSED = -1  # the limit of a point that takes no candidates

WORD = 64  # bounds that are compared at once, each giving one bit of an int64
TILE_COLUMNS = 1024  # more make fewer BLAS calls, but push the tile out of the processor's cache
HITS_PER_ROUND = 4  # taken from a word between two branches; more waste stores on words with few hits
PROBE_BATCH = 128  # queries that scan a cell together: the rows of a tile, which should stay in the cache


def squared_distances(keys: np.ndarray) -> np.ndarray:
    return (keys >> DISTANCE_SHIFT).astype(np.int32).view(np.float32)


def neighbor_indices(keys: np.ndarray) -> np.ndarray:
    return keys & INDEX_BITS


class Candidates(NamedTuple):
    counts: np.ndarray  # (n,) int64
    keys: np.ndarray  # (counts.sum(),) int64, point after point


class Shortlists(NamedTuple):
    """The best candidates so far of each point. A list that fills up is cut to the k best, which lowers its limit."""

    limits: np.ndarray  # (n,) int64
    kept: np.ndarray  # (n, capacity) int64, in no order; the capacity is above k
    counts: np.ndarray  # (n,) int64: the places of `kept` that are in use

    @classmethod
    def start(cls, limits: np.ndarray, capacity: int) -> "Shortlists":
        n = len(limits)
        return cls(limits=limits.copy(), kept=np.empty((n, capacity), np.int64), counts=np.zeros(n, np.int64))

    def add(self, candidates: Candidates, k: int) -> None:
        _add_candidates(plain(candidates.counts), plain(candidates.keys), self, k)

    def candidates(self) -> Candidates:
        return Candidates(counts=self.counts, keys=_pack(self.kept, self.counts))

    def tighten(self, k: int) -> None:
        """Cut every list to its k best now, and pad the shorter ones with NO_LIMIT."""
        _tighten(self, k)

    def best(self, k: int) -> np.ndarray:
        """The k lowest keys of each point, ascending, padded with NO_LIMIT. It uses the lists up."""
        self.tighten(k)
        keys = self.kept[:, :k]
        keys.sort()
        return keys


class Visits(NamedTuple):
    """Runs of reference points, each with the run of an array of queries that probe it. All are (n_runs,) int64."""

    row_starts: np.ndarray
    row_stops: np.ndarray
    query_starts: np.ndarray
    query_stops: np.ndarray

    def take(self, runs: np.ndarray) -> "Visits":
        return Visits(
            row_starts=self.row_starts[runs],
            row_stops=self.row_stops[runs],
            query_starts=self.query_starts[runs],
            query_stops=self.query_stops[runs],
        )


def _load_vector(context: Any, builder: Any, array_type: Any, array: Any, start: Any, n_lanes: int) -> Any:
    """`n_lanes` floats from the flat position `start` of a contiguous float32 array."""
    data = context.make_array(array_type)(context, builder, array).data
    vector_type = ir.VectorType(ir.FloatType(), n_lanes)
    address = builder.bitcast(builder.gep(data, [start]), vector_type.as_pointer())
    return builder.load(address, align=4)


def _pick_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """`vector[lanes]`."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _sum_lanes(builder: Any, vector: Any) -> Any:
    """Add the two halves until one lane is left. The order is fixed, and so is the rounding."""
    while vector.type.count > 1:
        lanes = list(range(vector.type.count))
        half = len(lanes) // 2
        lower = _pick_lanes(builder, vector, lanes[:half])
        upper = _pick_lanes(builder, vector, lanes[half:])
        vector = builder.fadd(lower, upper)
    return vector


@intrinsic
def _within_radius(_typing: Any, tile: Any, place: Any, row_radius: Any, column_radii: Any, column: Any) -> Any:
    """A word whose bit b is set if tile[place + b] is at most row_radius or column_radii[column + b]."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        tile_value, place_value, row_value, radii_value, column_value = args
        bounds = _load_vector(context, builder, tile, tile_value, place_value, WORD)
        of_columns = _load_vector(context, builder, column_radii, radii_value, column_value, WORD)
        in_first_lane = builder.insert_element(of_columns, row_value, ir.IntType(32)(0))
        of_row = _pick_lanes(builder, in_first_lane, [0] * WORD)
        larger = builder.select(builder.fcmp_ordered(">", of_columns, of_row), of_columns, of_row)
        is_within = builder.fcmp_ordered("<=", bounds, larger)
        return builder.bitcast(is_within, ir.IntType(WORD))

    return types.int64(tile, types.int64, types.float32, column_radii, types.int64), generate


@intrinsic
def _count_bits(_typing: Any, word_type: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (word,) = args
        return builder.ctpop(word)

    return word_type(word_type), generate


@intrinsic
def _distance_bits(_typing: Any, x: Any, x_start: Any, y: Any, y_start: Any, width: Any) -> Any:
    """The squared distance between the padded rows at two flat positions, as the high half of a key."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        x_value, x_first, y_value, y_first, n_features = args
        int64 = ir.IntType(64)
        zeros = ir.Constant(ir.VectorType(ir.FloatType(), LANES), None)
        sums = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range_slice(builder, int64(0), n_features, int64(LANES)) as (feature, _):
            x_part = _load_vector(context, builder, x, x_value, builder.add(x_first, feature), LANES)
            y_part = _load_vector(context, builder, y, y_value, builder.add(y_first, feature), LANES)
            gap = builder.fsub(x_part, y_part)
            builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
        total = _sum_lanes(builder, builder.load(sums))
        bits = builder.zext(builder.bitcast(total, ir.IntType(32)), int64)
        return builder.shl(bits, int64(DISTANCE_SHIFT))

    return types.int64(x, types.int64, y, types.int64, types.int64), generate


@kernel
def _radius(limit: int) -> np.float32:
    """The squared distance of a limit. No bound is within that of CLOSED."""
    return np.int32(limit >> DISTANCE_SHIFT).view(np.float32) if limit >= 0 else np.float32(-np.inf)


@kernel
def _keep_lowest(kept: np.ndarray, row: int, count: int, k: int) -> int:
    """Quickselect: move the k lowest of a row's `count` distinct keys to its front, and return the highest of those."""
    low = 0
    high = count - 1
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
def scan(
    x_points: Points,
    x_rows: np.ndarray,
    x_lists: Shortlists,
    y_points: Points,
    y_lists: Shortlists,
    k: int,
    same_block: bool,
    start_narrow: bool,
    tile: np.ndarray,
) -> None:
    """Offer each pair that is within either point's radius to the lists of both.

    - Only the `x_rows` (int32) of x take part, and its sketch has just those rows.
    - y has partner sketches, which run at least a word past its last point.
    - `same_block` says that x and y are the same points. Then only the pairs i < j are scanned.
    - `start_narrow` is for lists without limits: each narrow tile tightens the limits for the next, wider one.
    - `tile` is flat float32 scratch space for some rows of TILE_COLUMNS.
    """
    x = x_points.values
    x_sketch = x_points.sketch
    x_indices = x_points.indices
    x_groups = x_points.groups
    x_limits = x_lists.limits
    x_kept = x_lists.kept
    x_counts = x_lists.counts

    y = y_points.values
    y_sketch = y_points.sketch
    y_indices = y_points.indices
    y_groups = y_points.groups
    y_limits = y_lists.limits
    y_kept = y_lists.kept
    y_counts = y_lists.counts

    width = x.shape[1]
    most_tile_rows = len(tile) // TILE_COLUMNS
    n_columns = (len(y) + WORD - 1) // WORD * WORD
    y_radii = np.zeros(n_columns, np.float32)
    for j in range(len(y)):
        y_radii[j] = _radius(y_limits[j])
    hits = np.empty(TILE_COLUMNS + WORD, np.uint64)  # the columns to measure, with room for a last round's surplus

    left = 0
    tile_columns = WORD if start_narrow else TILE_COLUMNS
    while left < n_columns:
        tile_columns = min(tile_columns, n_columns - left)
        right = left + tile_columns
        # Within one block `x_rows` is 0, 1, 2..., and only the pairs above the diagonal are needed.
        n_rows = min(len(x_rows), right) if same_block else len(x_rows)
        for top in range(0, n_rows, most_tile_rows):
            tile_rows = min(most_tile_rows, n_rows - top)
            bounds = tile[: tile_rows * tile_columns].reshape(tile_rows, tile_columns)
            np.dot(x_sketch[top : top + tile_rows], y_sketch[left:right].T, bounds)
            for row in range(top, top + tile_rows):
                # List the columns whose bound is within a radius.
                i = int(x_rows[row])
                radius = _radius(x_limits[i])
                n_hits = 0
                first = max(left, (i + 1) // WORD * WORD) if same_block else left
                for start in range(first, right, WORD):
                    word = _within_radius(tile, (row - top) * tile_columns + start - left, radius, y_radii, start)
                    if same_block and start <= i:
                        word &= -1 << (i + 1 - start)  # drop the columns up to i
                    if start + WORD > len(y):
                        word &= ~(-1 << (len(y) - start))  # drop the padding
                    place = n_hits
                    n_hits += _count_bits(word)
                    while True:
                        for _ in range(HITS_PER_ROUND):  # wanted or not, so that the branch is predictable
                            hits[np.uint64(place)] = start + trailing_zeros(word)
                            word &= word - 1  # clear the lowest bit
                            place += 1
                        if word == 0:
                            break
                if n_hits == 0:
                    continue

                # Measure those pairs, and offer each point to the other's list.
                index = x_indices[i]
                group = x_groups[i]
                count = x_counts[i]
                limit = x_limits[i]
                for hit in range(n_hits):
                    j = hits[hit]
                    if y_groups[j] == group:  # the point itself, or one of its own bag, is never its neighbour
                        continue
                    distance_bits = _distance_bits(x, i * width, y, np.int64(j) * width, width)

                    key = distance_bits | y_indices[j]
                    x_kept[i, np.uint64(count)] = key
                    count += key < limit
                    if count == x_kept.shape[1]:
                        limit = _keep_lowest(x_kept, i, count, k)
                        count = k

                    key = distance_bits | index
                    y_kept[j, np.uint64(y_counts[j])] = key
                    y_counts[j] += key < y_limits[j]
                    if y_counts[j] == y_kept.shape[1]:
                        y_limits[j] = _keep_lowest(y_kept, np.int64(j), y_counts[j], k)
                        y_counts[j] = k
                        y_radii[j] = _radius(y_limits[j])
                x_counts[i] = count
                x_limits[i] = limit
        left = right
        tile_columns = min(max(left, tile_columns), TILE_COLUMNS)  # as wide as all that has been scanned


@kernel
def scan_visits(
    queries: Points,
    lists: Shortlists,
    reference: Points,
    visits: Visits,
    query_rows: np.ndarray,
    k: int,
    start_narrow: bool,
) -> None:
    """`scan` each run of `reference`, which has partner sketches, with its run of `query_rows`."""
    n = len(reference.values)
    closed = Shortlists(limits=np.full(n, CLOSED), kept=np.empty((n, 1), np.int64), counts=np.zeros(n, np.int64))
    batch_sketch = np.empty((PROBE_BATCH, queries.sketch.shape[1]), np.float32)
    batch_rows = np.empty(PROBE_BATCH, np.int32)
    tile = np.empty(PROBE_BATCH * TILE_COLUMNS, np.float32)
    for run in range(len(visits.row_starts)):
        start = visits.row_starts[run]
        stop = visits.row_stops[run]
        cell = Points(
            values=reference.values[start:stop],
            sketch=reference.sketch[start:],  # a scan reads up to a word past the last point
            indices=reference.indices[start:stop],
            groups=reference.groups[start:stop],
        )
        place = visits.query_starts[run]
        end = visits.query_stops[run]
        while place < end:
            count = 0
            while place < end and count < PROBE_BATCH:
                query = query_rows[place]
                batch_rows[count] = query
                for column in range(batch_sketch.shape[1]):
                    batch_sketch[count, column] = queries.sketch[query, column]
                count += lists.limits[query] > INDEX_BITS  # with k duplicates at hand, nothing can be nearer
                place += 1
            batch = Points(values=queries.values, sketch=batch_sketch, indices=queries.indices, groups=queries.groups)
            scan(batch, batch_rows[:count], lists, cell, closed, k, False, start_narrow, tile)


@kernel
def _pack(kept: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The keys in use, row after row."""
    keys = np.empty(counts.sum(), np.int64)
    end = 0
    for row in range(len(kept)):
        for place in range(counts[row]):
            keys[np.uint64(end + place)] = kept[row, place]
        end += counts[row]
    return keys


@kernel
def _add_candidates(n_offered: np.ndarray, keys: np.ndarray, lists: Shortlists, k: int) -> None:
    limits = lists.limits
    kept = lists.kept
    counts = lists.counts
    start = 0
    for row in range(len(kept)):
        count = counts[row]
        limit = limits[row]
        for place in range(start, start + n_offered[row]):
            key = keys[np.uint64(place)]
            kept[row, np.uint64(count)] = key
            count += key < limit
            if count == kept.shape[1]:
                limit = _keep_lowest(kept, row, count, k)
                count = k
        counts[row] = count
        limits[row] = limit
        start += n_offered[row]


@kernel
def _tighten(lists: Shortlists, k: int) -> None:
    limits = lists.limits
    kept = lists.kept
    counts = lists.counts
    for row in range(len(kept)):
        if counts[row] >= k:
            limits[row] = _keep_lowest(kept, row, counts[row], k)
            counts[row] = k
        kept[row, counts[row] : k] = NO_LIMIT
