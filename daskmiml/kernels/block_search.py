"""Nearest neighbours between blocks of points in memory. These plain functions are what a task calls.

A search gives *candidates*, which include a point's k nearest and may be more. `nearest` merges the candidates from
any number of blocks. `selection` explains keys and limits.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.kernels import selection
from daskmiml.kernels.points import Points
from daskmiml.kernels.selection import CLOSED, NO_LIMIT, TILE_COLUMNS, WORD, Candidates, Shortlists, Visits

SPARE_PLACES = 8  # in every shortlist, so that a small k doesn't have it cut after every few candidates
WIDE_SKETCH = 48  # columns from which the product costs more than the scan of its result
NARROW_TILE_ROWS = 128  # few, since narrow sketches are bound by the tile's trip through the cache
WIDE_TILE_ROWS = 512  # many, since wide ones are bound by BLAS's packing


class PairCandidates(NamedTuple):
    left: Candidates  # for the points of the left block
    right: Candidates


def search(queries: Points, reference: Points, k: int) -> Candidates:
    """For each query, candidates from `reference` that include its k nearest."""
    unlimited = np.full(queries.n_points, NO_LIMIT)
    closed = np.full(reference.n_points, CLOSED)
    return _search(queries, unlimited, reference, closed, k, same_block=False).left


def search_both(
    left: Points, left_limits: np.ndarray, right: Points, right_limits: np.ndarray, k: int
) -> PairCandidates:
    """Each block's candidates from the other, below its limits, for the price of one search."""
    return _search(left, left_limits, right, right_limits, k, same_block=False)


def search_within(points: Points, limits: np.ndarray, k: int) -> PairCandidates:
    """Each point's candidates from the later points of its block (`left`), and from the earlier ones (`right`)."""
    return _search(points, limits, points, limits, k, same_block=True)


def nearest(parts: list[Candidates], k: int) -> np.ndarray:
    """(n, k): the lowest keys of each point, ascending, padded with NO_LIMIT."""
    n_points = len(parts[0].counts)
    lists = Shortlists.start(np.full(n_points, NO_LIMIT), _capacity(k))
    for part in parts:
        lists.add(part, k)
    return lists.best(k).copy()


def probe(
    queries: Points,
    lists: Shortlists,
    reference: Points,
    visits: Visits,
    query_rows: np.ndarray,
    k: int,
    *,
    start_narrow: bool,
) -> None:
    """Offer runs of `reference` to the shortlists of the queries that probe them.

    `start_narrow` says that the lists may have no limits yet.
    """
    partners = reference.as_partners(WORD).for_a_kernel()
    selection.scan_visits(queries.for_a_kernel(), lists, partners, visits, query_rows, k, start_narrow)


def _search(
    left: Points, left_limits: np.ndarray, right: Points, right_limits: np.ndarray, k: int, *, same_block: bool
) -> PairCandidates:
    right_is_closed = right_limits.max(initial=CLOSED) == CLOSED
    left_lists = Shortlists.start(left_limits, _capacity(k))
    # A closed list still needs one place, since a key is stored before it is refused.
    right_lists = Shortlists.start(right_limits, 1 if right_is_closed else _capacity(k))
    tile_rows = NARROW_TILE_ROWS if left.sketch.shape[1] < WIDE_SKETCH else WIDE_TILE_ROWS
    selection.scan(
        x_points=left.for_a_kernel(),
        x_rows=np.arange(left.n_points, dtype=np.int32),
        x_lists=left_lists,
        y_points=right.as_partners(WORD).for_a_kernel(),
        y_lists=right_lists,
        k=k,
        same_block=same_block,
        start_narrow=bool(left_limits.max(initial=0) == NO_LIMIT),
        tile=np.empty(tile_rows * TILE_COLUMNS, np.float32),
    )
    return PairCandidates(left=left_lists.candidates(), right=right_lists.candidates())


def _capacity(k: int) -> int:
    """With room for k more, the linear cost of a cut is spread over as many candidates."""
    return 2 * k + SPARE_PLACES
