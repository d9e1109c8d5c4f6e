"""Labels that name their bags, in a pandas index or a dictionary's keys, go by id and never by position."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskmiml.errors import InputError, counted, some
from daskmiml.runtime.arrays import Array


def in_order_of(ids: Array, y: Any) -> Any:
    """`y` with a row for each bag. A bag that it doesn't name is unlabelled."""
    if isinstance(y, Mapping):
        return _pick_rows(list(y.values()), _rows_by_id(list(y), ids))
    if not hasattr(y, "iloc") or not _is_indexed_by_id(y.index, ids):
        return y
    rows = _rows_by_id(list(y.index), ids)
    return y.reset_index(drop=True).reindex(rows)  # -1 is no row, which gives NaN


def _is_indexed_by_id(index: Any, ids: Array) -> bool:
    if ids.dtype.kind not in "TU":  # the bags have only their numbers
        return False
    if index.name is not None or index.dtype.kind not in "iu":
        return True
    # Unnamed numbers are pandas' own row numbers, even when shuffled, unless most of them are ids.
    is_row_numbers = set(index) == set(range(len(index)))
    matches = set(map(str, index)) & set(np.asarray(ids).tolist())
    return not is_row_numbers and 2 * len(matches) >= len(index)


def _rows_by_id(keys: list[Any], ids: Array) -> list[int]:
    wanted = [str(bag) for bag in np.asarray(ids).tolist()]
    names = [str(key) for key in keys]
    row_of = {name: row for row, name in enumerate(names)}
    if len(row_of) < len(names):
        raise InputError(f"the labels have several rows for the bag {Counter(names).most_common(1)[0][0]!r}")
    known = set(wanted)
    if strangers := [name for name in names if name not in known]:
        raise InputError(
            f"no bag matches {counted(len(strangers), 'id')} of the labels: {some(strangers)}; "
            "labels that are in the bags' order need no ids, so give them as a list or an array"
        )
    return [row_of.get(bag, -1) for bag in wanted]


def _pick_rows(values: list[Any], rows: list[int]) -> list[Any]:
    return [None if row < 0 else values[row] for row in rows]
