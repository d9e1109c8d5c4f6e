"""Gather per bag what was computed per block of instances. Blocks ignore bags, so no bag is too large."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.runtime.arrays import Array, block
from daskmiml.runtime.tasks import task


def offsets_within(offsets: np.ndarray, rows: slice) -> np.ndarray:
    """The offsets that cut a block into bags, of which the first and the last may be partial."""
    first, last = np.searchsorted(offsets, (rows.start, rows.stop - 1), "right")
    return np.r_[rows.start, offsets[first:last], rows.stop] - rows.start


def block_of_bags(instances: Array, offsets: np.ndarray, bags: slice) -> tuple[Delayed, np.ndarray]:
    """The instances of a range of whole bags, and the offsets that cut them."""
    own = offsets[bags.start : bags.stop + 1]
    return block(instances, slice(own[0], own[-1])), own - own[0]


def merge_by_bag(
    pieces: Sequence[Delayed], rows: Sequence[slice], offsets: np.ndarray, merge: Callable[[Any, Any], Any] = add
) -> tuple[list[slice], list[Delayed]]:
    """Ranges of whole bags and their merged rows, from dense or sparse `pieces` with a row for each bag in a block."""
    # A bag belongs to the block in which it starts.
    edges = np.searchsorted(offsets, [*(block.start for block in rows), offsets[-1]])
    ranges, merged = [], []
    for b, piece in enumerate(pieces):
        if edges[b] == edges[b + 1]:
            continue
        later = b + 1
        while later < len(rows) and rows[later].start < offsets[edges[b + 1]]:
            later += 1
        rests = [task(_first_row, other) for other in pieces[b + 1 : later]]
        ranges.append(slice(int(edges[b]), int(edges[b + 1])))
        merged.append(task(_own_rows, piece, bool(offsets[edges[b]] > rows[b].start), rests, merge))
    return ranges, merged


def _first_row(piece: Any) -> Any:
    return piece[:1].copy()


def _own_rows(piece: Any, starts_inside_a_bag: bool, rests: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    first = int(starts_inside_a_bag)
    if not rests:
        return piece[first:] if first else piece
    parts = [piece[first:-1], reduce(merge, rests, piece[-1:])]
    return sp.vstack(parts, format="csr") if sp.issparse(piece) else np.concatenate(parts)
