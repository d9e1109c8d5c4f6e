"""Exact neighbour search, as one task for each pair of blocks.

A search of a small random sample first gives each instance a limit that its k-th neighbour is almost
surely within. The pairs of blocks then need nothing from each other, and each keeps only the few
candidates inside the limits. An instance left with fewer than k is searched again without a limit, so
the guess decides the speed and never the result.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.graph.space import Space
from daskmiml.kernels import selection
from daskmiml.kernels.selection import NO_LIMIT, Candidates, Points
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import compute, constant, keep, task

SAMPLE_SHARE = 1 / 32
MISS_RATE = 0.003  # the share of instances whose limit may turn out too tight
STAGE = "Searching neighbours"


class Neighbors(NamedTuple):
    """Blocks of (rows, k) keys, ascending in each row and padded with NO_LIMIT."""

    rows: list[slice]
    keys: list[Delayed]


class Found(NamedTuple):
    keys: np.ndarray
    missed: np.ndarray  # the rows whose limit was too tight
    points: Points  # of those rows


def search_exact(space: Space, k: int, queries: Space | None = None) -> Neighbors:
    """The k nearest instances of `space` to each query; by default to its own instances."""
    rows = (queries or space).blocks(k)
    points = [(queries or space).points(block) for block in rows]
    if queries is None:
        points = keep(points, "Reading")
    reference = points if queries is None else [space.points(block) for block in space.blocks(k)]

    size = min(int(len(space) * SAMPLE_SHARE), len(space.sample))
    rank = _safe_rank(k * size / len(space))
    if size < 2 * rank or len(queries or space) < 256:  # too little work to repay a guess
        return Neighbors(rows, keep([_unlimited(block, reference, k) for block in points], STAGE))
    sample = constant(space.sample_points(size))
    limits = [task(_guess_limits, block, sample, rank) for block in points]

    if queries is None:
        parts = _symmetric_candidates(points, limits, k)
    else:
        parts = [
            [task(selection.search, *query, other, k) for other in reference]
            for query in zip(points, limits, strict=True)
        ]
    found = keep([task(_merge, *block, k) for block in zip(parts, points, limits, strict=True)], STAGE)
    return Neighbors(rows, _mend(found, reference, k))


def _safe_rank(expected: float) -> int:
    """The rank in the sample that is rarely reached when `expected` true neighbours are in it (Poisson)."""
    ranks = np.arange(1, int(2 * expected) + 30)
    chances = np.exp(np.cumsum(np.r_[0, np.log(max(expected, 1e-9) / ranks)]) - expected)
    return int(np.argmax(np.cumsum(chances) > 1 - MISS_RATE)) + 1


def _symmetric_candidates(points: list[Delayed], limits: list[Delayed], k: int) -> list[list[Delayed]]:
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
    """Search the missed rows again, those of many blocks at a time."""
    counts = compute([task(_count_missed, block) for block in found])
    keys = [task(_keys_of, block) for block in found]
    for group in cut(len(found), 1, least=64):
        needy = [b for b in range(group.start, group.stop) if counts[b]]
        if needy:
            again = _unlimited(task(_missed_points, [found[b].points for b in needy]), reference, k)
            for b, start in zip(needy, np.cumsum([0, *(counts[b] for b in needy)]), strict=False):
                keys[b] = task(_patch, found[b], again, int(start))
    return keep(keys)


def _search_all(queries: Points, reference: Points, k: int) -> Candidates:
    return selection.search(queries, np.full(len(queries.values), NO_LIMIT), reference, k)


def _guess_limits(points: Points, sample: Points, rank: int) -> np.ndarray:
    return selection.nearest([_search_all(points, sample, rank)], rank)[:, -1].copy()


def _merge(parts: list[Candidates], points: Points, limits: np.ndarray, k: int) -> Found:
    keys = selection.nearest(parts, k)
    missed = np.flatnonzero((keys[:, -1] == NO_LIMIT) & (limits != NO_LIMIT))
    return Found(keys, missed, points.take(missed))


def _count_missed(found: Found) -> int:
    return len(found.missed)


def _keys_of(found: Found) -> np.ndarray:
    return found.keys


def _missed_points(parts: list[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


def _patch(found: Found, again: np.ndarray, start: int) -> np.ndarray:
    keys = found.keys.copy()  # a task must not change its arguments
    keys[found.missed] = again[start : start + len(found.missed)]
    return keys
