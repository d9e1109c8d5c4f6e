"""Labels from a second table, joined on the bag id."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.data.labels import as_labels
from daskmiml.errors import InputError, counted, some
from daskmiml.formats import delimited, frames, table
from daskmiml.formats.columns import BAG_NAMES, INDEX, LABELS_NAMES, Roles, as_label_names, is_binary
from daskmiml.formats.delimited_shape import find_shape
from daskmiml.formats.faults import naming
from daskmiml.formats.options import JSON_LINES, PARQUET, ReadOptions, ending
from daskmiml.formats.tags import Tag, tidy, to_labels
from daskmiml.storage.arrays import absolute


def relabelled(bags: Bags, source: Any, options: ReadOptions) -> Bags:
    """A bag that the table lacks is unlabelled. One that has several rows gets the labels of them all."""
    with naming(source):
        whole = table.without_blank_rows(pa.concat_tables(_tables(source, options), promote_options="permissive"))
        roles = _roles(whole, options)
        try:
            (places, ids), row_tags = table.bag_ids(whole[roles.bag]), table.row_tags(whole, roles, options)
        except table.RowError as error:
            raise error.placed(0) from None
        assert row_tags is not None
        (codes, distinct), numbers = row_tags, _bag_numbers(bags, ids, places)
        tags: list[Tag | None] = [None] * len(bags)
        for row, (place, code) in enumerate(zip(places.tolist(), codes.tolist(), strict=True)):
            old, new = tags[numbers[place]], distinct[code]
            if old and new and old != new and roles.label_columns:
                raise InputError(f"row {row + 1} gives bag {ids[place]!r} other labels than an earlier row")
            tags[numbers[place]] = new._replace(positive=old.positive | new.positive) if old and new else new or old
        labels = to_labels(tags, list(roles.label_columns.values()) or None)
        labels = as_labels(labels, len(bags), empty=options.empty, doubt_zeros=bool(roles.label_columns))
    return replace(bags, labels=labels)


def _bag_numbers(bags: Bags, ids: list[str], places: np.ndarray) -> list[int]:
    """A folder's bags are named by their files, with or without the ending."""
    number_of = {tidy(name): number for number, name in enumerate(bags.ids.tolist())}
    numbers = [number_of.get(name, number_of.get(name.removesuffix(".npy").removesuffix(".h5"), -1)) for name in ids]
    if strangers := [name for name, number in zip(ids, numbers, strict=True) if number < 0]:
        row = int((places == ids.index(strangers[0])).argmax()) + 1
        raise InputError(f"no bag matches {counted(len(strangers), 'id')}, from row {row} on: {some(strangers)}")
    return numbers


def _tables(source: Any, options: ReadOptions) -> list[pa.Table]:
    if not isinstance(source, str | Path):
        return list(frames.frame_tables(source))
    path = absolute(source)
    if ending(path) in PARQUET:
        parts = frames.parquet_tables(path)
    elif ending(path) in JSON_LINES:
        parts = frames.json_tables(path, options)
    else:
        options = replace(options, delimiter=None)
        parts = delimited.tables(path, find_shape(path, options), options, [])
    return list(parts)


def _roles(whole: pa.Table, options: ReadOptions) -> Roles:
    names = [name for name in whole.column_names if not INDEX.fullmatch(folded(name))]

    def find(wanted: str | None, usual: tuple[str, ...]) -> str | None:
        return next((name for word in (folded(wanted or ""), *usual) for name in names if folded(name) == word), None)

    if len(names) < 2:
        raise InputError(f"needs a column of bag ids and one of labels, but has only {some(names)}")
    bag = find(options.bag_column, BAG_NAMES) or names[0]
    rest, labels = [name for name in names if name != bag], find(options.labels_column, LABELS_NAMES)
    if labels is None and all(is_binary(whole[name]) for name in rest):
        return Roles(bag, None, as_label_names(rest))
    if labels is None and len(rest) > 1:
        odd = next(name for name in rest if not is_binary(whole[name]))
        raise InputError(f"has no 'labels' column, and {odd!r} isn't a column of 0 and 1")
    return Roles(bag, labels or rest[0], {})
