"""Gather per bag what was computed per block of instances. Blocks ignore bags, so no bag is too large."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.runtime.arrays import Array, block
from daskmiml.runtime.tasks import task


class BagBlock(NamedTuple):
    """The instances of some whole bags, and the offsets that cut them."""

    instances: Delayed
    offsets: np.ndarray


class Merged(NamedTuple):
    ranges: list[slice]  # of whole bags
    blocks: list[Delayed]  # for each range, a row for each bag


def offsets_within(offsets: np.ndarray, rows: slice) -> np.ndarray:
    """The offsets that cut a block into bags, of which the first and the last may be partial."""
    first, last = np.searchsorted(offsets, (rows.start, rows.stop - 1), "right")
    return np.r_[rows.start, offsets[first:last], rows.stop] - rows.start


def bags_within(offsets: np.ndarray, rows: slice) -> slice:
    """The bags that have any of a block's instances."""
    first = np.searchsorted(offsets, rows.start, "right") - 1
    end = np.searchsorted(offsets, rows.stop)
    return slice(int(first), int(end))


def block_of_bags(instances: Array, offsets: np.ndarray, bags: slice) -> BagBlock:
    own = offsets[bags.start : bags.stop + 1]
    rows = slice(own[0], own[-1])
    return BagBlock(instances=block(instances, rows), offsets=own - rows.start)


def merge_by_bag(
    pieces: Sequence[Delayed], rows: Sequence[slice], offsets: np.ndarray, merge: Callable[[Any, Any], Any] = add
) -> Merged:
    """One row for each bag, from dense or sparse `pieces` with a row for each bag in their block of `rows`."""
    # A bag belongs to the block in which it starts.
    first_bags = np.searchsorted(offsets, [*(block.start for block in rows), offsets[-1]])
    merged = Merged(ranges=[], blocks=[])
    for number, piece in enumerate(pieces):
        bags = slice(int(first_bags[number]), int(first_bags[number + 1]))
        if bags.start == bags.stop:
            continue
        # The last bag may run on through later blocks, in each of which it has the first row.
        rests = []
        for later in range(number + 1, len(rows)):
            if rows[later].start >= offsets[bags.stop]:
                break
            rests.append(task(_first_row, pieces[later]))
        starts_inside_a_bag = bool(offsets[bags.start] > rows[number].start)
        merged.ranges.append(bags)
        merged.blocks.append(task(_own_rows, piece, starts_inside_a_bag, rests, merge))
    return merged


def _first_row(piece: Any) -> Any:
    return piece[:1].copy()


def _own_rows(piece: Any, starts_inside_a_bag: bool, rests: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    first = int(starts_inside_a_bag)
    if not rests:
        return piece[first:] if first else piece
    last_bag = reduce(merge, rests, piece[-1:])
    parts = [piece[first:-1], last_bag]
    return sp.vstack(parts, format="csr") if sp.issparse(piece) else np.concatenate(parts)
