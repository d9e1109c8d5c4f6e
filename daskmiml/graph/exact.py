"""Exact neighbour search. It gives (n, k) keys, ascending in each row and padded with NO_LIMIT.

Where the instances fit in memory there is a task for each pair of blocks, which serves both. A search of a
small random sample first gives each instance a limit that its k-th neighbour is almost surely within. The pairs
then need nothing from each other, and each keeps only the few candidates inside the limits. An instance left
with fewer than k is searched again without a limit, so the guess decides the speed and never the result.

Otherwise, and for queries from outside, each block of queries is taken past all the instances.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.graph.space import Space
from daskmiml.kernels import block_search
from daskmiml.kernels.points import Points
from daskmiml.kernels.selection import NO_LIMIT, Candidates
from daskmiml.runtime.arrays import Blocked
from daskmiml.runtime.blocks import between, cut
from daskmiml.runtime.resources import memory_per_thread, thread_count
from daskmiml.runtime.tasks import compute, constant, keep, task
from daskmiml.storage.scratch import Stage

SAMPLE_SHARE = 1 / 32  # a larger sample gives tighter limits, but every instance is searched against all of it
MISS_RATE = 0.003  # the share of instances whose limit may turn out too tight; a lower one loosens every limit
FEWEST_SAMPLE_ROWS_PER_RANK = 2  # with fewer a limit admits most pairs, and doesn't repay the guess
POISSON_TAIL = 30  # counts considered beyond twice the mean, past which no chance is left that matters
SMALLEST_MEAN = 1e-9  # keeps the logarithm finite for an empty sample

CANDIDATE_BYTES_PER_NEIGHBOR = 40  # room for five int64 keys, since a guessed limit admits more than k
REFERENCE_BYTES_PER_FEATURE = 12  # a float32 each in the values, the sketch and the partner sketch
FEWEST_REFERENCE_ROWS = 32_768  # each block is searched without limits at first, which only a long one repays
MERGE_FAN_IN = 8  # more make fewer tasks, but each holds more candidates
STAGE = "Searching neighbours"


class FirstPass(NamedTuple):
    """What the search within guessed limits found for a block."""

    keys: np.ndarray  # (n, k)
    missed_rows: np.ndarray  # those whose limit was too tight
    missed_points: Points


def fits_in_memory(space: Space, k: int) -> bool:
    """Whether the search by pairs of blocks needs at most half the memory."""
    n_bytes = len(space) * (space.point_bytes + CANDIDATE_BYTES_PER_NEIGHBOR * k)
    return n_bytes <= memory_per_thread() * thread_count() // 2


def search_exact(space: Space, k: int, stage: Stage | None = None) -> Blocked:
    """The k nearest to each instance of `space`; on disk if there is a `stage`."""
    if stage is None:
        return _search_by_pairs(space, k)
    in_memory = None
    if fits_in_memory(space, k) and not stage.is_finished(len(space)):
        in_memory = _search_by_pairs(space, k)

    def cut_gap(gap: slice) -> list[slice]:
        return space.blocks(k, gap)

    def keys_of(rows: slice) -> Delayed:
        if in_memory is None:
            return scan_all(space.points(rows), space, k)
        return in_memory.block(rows)

    ranges, blocks = stage.run(len(space), cut_gap, keys_of, STAGE)
    return Blocked.over(ranges, blocks, k, np.int64)


def search_from(queries: Space, space: Space, k: int) -> Blocked:
    """The k nearest instances of `space` to each of the `queries`."""
    ranges = queries.blocks(k)
    blocks = [scan_all(queries.points(rows), space, k) for rows in ranges]
    return Blocked.over(ranges, blocks, k, np.int64)


def scan_all(queries: Delayed, space: Space, k: int) -> Delayed:
    """The keys for one block of queries. Each block of `space` is read, searched and dropped on its own."""
    ranges = cut(len(space), REFERENCE_BYTES_PER_FEATURE * space.width, least=FEWEST_REFERENCE_ROWS)
    parts = [task(block_search.search, queries, space.points(rows), k) for rows in ranges]
    while len(parts) > MERGE_FAN_IN:
        batches = [parts[start : start + MERGE_FAN_IN] for start in range(0, len(parts), MERGE_FAN_IN)]
        parts = [task(_merge_candidates, batch, k) for batch in batches]
    return task(block_search.nearest, parts, k)


def _search_by_pairs(space: Space, k: int) -> Blocked:
    ranges = space.blocks(k)
    points = keep([space.points(rows) for rows in ranges], STAGE)
    sample_size = min(int(len(space) * SAMPLE_SHARE), len(space.sample))
    rank = _safe_rank(k * sample_size / len(space))
    if sample_size < FEWEST_SAMPLE_ROWS_PER_RANK * rank:
        keys = keep([_search_without_limits(block, points, k) for block in points], STAGE)
    else:
        sample = constant(space.sample_points(sample_size))
        limits = [task(_guess_limits, block, sample, rank) for block in points]
        first_passes = _search_within_limits(points, limits, k)
        keys = _search_missed_again(first_passes, points, k)
    return Blocked.over(ranges, keys, k, np.int64)


def _safe_rank(expected: float) -> int:
    """The rank in the sample that an instance's true neighbours rarely reach, if `expected` of them are in it.

    Their number is about Poisson, whose chance of n is that of n - 1 times `expected` / n.
    """
    counts = np.arange(1, int(2 * expected) + POISSON_TAIL)
    log_ratios = np.log(max(expected, SMALLEST_MEAN) / counts)
    chances = np.exp(np.cumsum(np.r_[0, log_ratios]) - expected)
    highest_likely_count = int(np.argmax(np.cumsum(chances) > 1 - MISS_RATE))
    return highest_likely_count + 1


def _search_within_limits(points: list[Delayed], limits: list[Delayed], k: int) -> list[Delayed]:
    """The `FirstPass` of each block."""
    numbers = range(len(points))
    candidates: list[list[Delayed]] = [[] for _ in numbers]

    def hand_out(pair: Delayed, left: int, right: int) -> None:
        candidates[left].append(task(getattr, pair, "left"))
        candidates[right].append(task(getattr, pair, "right"))

    for a in numbers:
        hand_out(task(block_search.search_within, points[a], limits[a], k), a, a)
    for a, b in combinations(numbers, 2):
        hand_out(task(block_search.search_both, points[a], limits[a], points[b], limits[b], k), a, b)
    return keep([task(_first_pass, candidates[a], points[a], limits[a], k) for a in numbers], STAGE)


def _search_without_limits(queries: Delayed, reference: list[Delayed], k: int) -> Delayed:
    parts = [task(block_search.search, queries, block, k) for block in reference]
    return task(block_search.nearest, parts, k)


def _search_missed_again(first_passes: list[Delayed], reference: list[Delayed], k: int) -> list[Delayed]:
    """Each block's final keys. The missed rows are few, so those of all blocks are searched together."""
    counts = compute([task(_count_missed, found) for found in first_passes])
    missed_by_block = [task(getattr, found, "missed_points") for found in first_passes]
    missed_keys = _search_without_limits(task(Points.concatenate, missed_by_block), reference, k)
    spans = between(np.cumsum([0, *counts]))
    blocks = []
    for found, span in zip(first_passes, spans, strict=True):
        if span.stop > span.start:
            blocks.append(task(_with_missed_keys, found, missed_keys, span))
        else:
            blocks.append(task(getattr, found, "keys"))
    return keep(blocks)


def _merge_candidates(parts: list[Candidates], k: int) -> Candidates:
    keys = block_search.nearest(parts, k)
    return Candidates(counts=np.full(len(keys), k), keys=keys.ravel())


def _guess_limits(points: Points, sample: Points, rank: int) -> np.ndarray:
    """The key of each point's neighbour of that rank in the sample."""
    candidates = block_search.search(points, sample, rank)
    keys = block_search.nearest([candidates], rank)
    return keys[:, -1].copy()


def _first_pass(parts: list[Candidates], points: Points, limits: np.ndarray, k: int) -> FirstPass:
    keys = block_search.nearest(parts, k)
    has_too_few = keys[:, -1] == NO_LIMIT
    missed_rows = np.flatnonzero(has_too_few & (limits != NO_LIMIT))
    return FirstPass(keys=keys, missed_rows=missed_rows, missed_points=points.take(missed_rows))


def _count_missed(found: FirstPass) -> int:
    return len(found.missed_rows)


def _with_missed_keys(found: FirstPass, missed_keys: np.ndarray, span: slice) -> np.ndarray:
    keys = found.keys.copy()  # a task must not change its arguments
    keys[found.missed_rows] = missed_keys[span]
    return keys
