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
from daskmiml.kernels import selection
from daskmiml.kernels.selection import NO_LIMIT, Candidates, Points
from daskmiml.runtime.arrays import Blocked
from daskmiml.runtime.blocks import between, cut
from daskmiml.runtime.resources import memory_per_thread, thread_count
from daskmiml.runtime.tasks import compute, constant, keep, task
from daskmiml.storage.scratch import Stage

SAMPLE_SHARE = 1 / 32
MISS_RATE = 0.003  # the share of instances whose limit may turn out too tight
STAGE = "Searching neighbours"


class Found(NamedTuple):
    keys: np.ndarray
    missed: np.ndarray  # the rows whose limit was too tight
    points: Points  # of those rows


def fits_in_memory(space: Space, k: int) -> bool:
    return len(space) * (8 * space.width + 40 * k) <= memory_per_thread() * thread_count() // 2


def search_exact(space: Space, k: int, stage: Stage | None = None) -> Blocked:
    """The k nearest to each instance of `space`; on disk if there is a `stage`."""
    if stage is None:
        return _search_by_pairs(space, k)
    paired = _search_by_pairs(space, k) if fits_in_memory(space, k) and not stage.is_finished(len(space)) else None

    def make(rows: slice) -> Delayed:
        return scan_all(space.points(rows), space, k) if paired is None else paired.block(rows)

    return Blocked.over(*stage.run(len(space), lambda gap: space.blocks(k, gap), make, STAGE), k, np.int64)


def search_from(queries: Space, space: Space, k: int) -> Blocked:
    rows = queries.blocks(k)
    return Blocked.over(rows, [scan_all(queries.points(block), space, k) for block in rows], k, np.int64)


def scan_all(queries: Delayed, space: Space, k: int) -> Delayed:
    """Each block is read, searched and dropped on its own, and the findings are merged eight at a time."""
    blocks = cut(len(space), 12 * space.width, least=32_768)
    parts = [task(_search_all, queries, space.points(rows), k) for rows in blocks]
    while len(parts) > 8:
        parts = [task(_merge_candidates, parts[start : start + 8], k) for start in range(0, len(parts), 8)]
    return task(selection.nearest, parts, k)


def _search_by_pairs(space: Space, k: int) -> Blocked:
    rows = space.blocks(k)
    points = keep([space.points(block) for block in rows], STAGE)
    size = min(int(len(space) * SAMPLE_SHARE), len(space.sample))
    rank = _safe_rank(k * size / len(space))
    if size < 2 * rank:  # too little work to repay a guess
        return Blocked.over(rows, keep([_unlimited(block, points, k) for block in points], STAGE), k, np.int64)
    sample = constant(space.sample_points(size))
    limits = [task(_guess_limits, block, sample, rank) for block in points]
    parts = _candidates(points, limits, k)
    found = keep([task(_merge, *block, k) for block in zip(parts, points, limits, strict=True)], STAGE)
    return Blocked.over(rows, _mend(found, points, k), k, np.int64)


def _safe_rank(expected: float) -> int:
    """The rank in the sample that is rarely reached when `expected` true neighbours are in it (Poisson)."""
    ranks = np.arange(1, int(2 * expected) + 30)
    chances = np.exp(np.cumsum(np.r_[0, np.log(max(expected, 1e-9) / ranks)]) - expected)
    return int(np.argmax(np.cumsum(chances) > 1 - MISS_RATE)) + 1


def _candidates(points: list[Delayed], limits: list[Delayed], k: int) -> list[list[Delayed]]:
    parts = []
    for block, limit in zip(points, limits, strict=True):
        both = task(selection.search_within, block, limit, k)
        parts.append([both[0], both[1]])
    for a, b in combinations(range(len(points)), 2):
        both = task(selection.search_both, points[a], limits[a], points[b], limits[b], k)
        parts[a].append(both[0])
        parts[b].append(both[1])
    return parts


def _unlimited(queries: Delayed, reference: list[Delayed], k: int) -> Delayed:
    return task(selection.nearest, [task(_search_all, queries, block, k) for block in reference], k)


def _mend(found: list[Delayed], reference: list[Delayed], k: int) -> list[Delayed]:
    """Search the missed rows again, all together."""
    counts = compute([task(_count_missed, block) for block in found])
    again = _unlimited(task(_missed_points, [task(getattr, block, "points") for block in found]), reference, k)
    spans = zip(found, between(np.cumsum([0, *counts])), strict=True)
    return keep([task(_patch, block, again if span.stop > span.start else None, span) for block, span in spans])


def _search_all(queries: Points, reference: Points, k: int) -> Candidates:
    return selection.search(queries, np.full(len(queries.values), NO_LIMIT), reference, k)


def _merge_candidates(parts: list[Candidates], k: int) -> Candidates:
    keys = selection.nearest(parts, k)
    return Candidates(np.full(len(keys), k), keys.ravel())


def _guess_limits(points: Points, sample: Points, rank: int) -> np.ndarray:
    return selection.nearest([_search_all(points, sample, rank)], rank)[:, -1].copy()


def _merge(parts: list[Candidates], points: Points, limits: np.ndarray, k: int) -> Found:
    keys = selection.nearest(parts, k)
    missed = np.flatnonzero((keys[:, -1] == NO_LIMIT) & (limits != NO_LIMIT))
    return Found(keys, missed, points.take(missed))


def _count_missed(found: Found) -> int:
    return len(found.missed)


def _missed_points(parts: list[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


def _patch(found: Found, again: np.ndarray | None, span: slice) -> np.ndarray:
    if again is None:
        return found.keys
    keys = found.keys.copy()  # a task must not change its arguments
    keys[found.missed] = again[span]
    return keys
