"""Labels from a second table, joined on the bag id."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.data.labels import as_labels
from daskmiml.errors import InputError, counted, some
from daskmiml.formats import delimited, frames, table
from daskmiml.formats.columns import BAG_NAMES, INDEX, LABEL_PREFIX, LABELS_NAMES, Roles, is_binary
from daskmiml.formats.faults import naming
from daskmiml.formats.options import ReadOptions, ending
from daskmiml.formats.tags import Tag, tidy, to_labels
from daskmiml.storage.arrays import absolute

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".jsonl", ".ndjson")


def relabelled(bags: Bags, source: Any, options: ReadOptions) -> Bags:
    """A bag that the table lacks is unlabelled. One that has several rows gets the labels of them all."""
    with naming(source):
        whole = table.without_blank_rows(pa.concat_tables(_tables(source, options), promote_options="permissive"))
        roles = _roles(whole, options)
        try:
            assert roles.bag is not None
            (places, ids), row_tags = table.bag_ids(whole[roles.bag]), table.row_tags(whole, roles, options)
        except table.RowError as error:
            raise InputError(f"row {error.args[0] + 1} {error.args[1]}") from None
        number_of = {tidy(name): number for number, name in enumerate(bags.ids.tolist())}
        # A folder's bags are named by their files, with or without the ending.
        numbers = [number_of.get(name, number_of.get(name.removesuffix(".npy").removesuffix(".h5"))) for name in ids]
        if strangers := [name for name, number in zip(ids, numbers, strict=True) if number is None]:
            row = int((places == ids.index(strangers[0])).argmax()) + 1
            raise InputError(f"no bag matches {counted(len(strangers), 'id')}, from row {row} on: {some(strangers)}")

        assert row_tags is not None
        tags: list[Tag | None] = [None] * len(bags)
        for row, (place, code) in enumerate(zip(places.tolist(), row_tags[0].tolist(), strict=True)):
            bag: Any = numbers[place]
            old, new = tags[bag], row_tags[1][code]
            if old and new and old != new and roles.label_columns:
                raise InputError(f"row {row + 1} gives bag {ids[place]!r} other labels than an earlier row")
            tags[bag] = new._replace(positive=old.positive | new.positive) if old and new else new or old
        labels = to_labels(tags, [tidy(name) for name in roles.label_columns.values()] or None)
        labels = as_labels(labels, len(bags), empty=options.empty, doubt_zeros=bool(roles.label_columns))
    return replace(bags, labels=labels)


def _tables(source: Any, options: ReadOptions) -> list[pa.Table]:
    if not isinstance(source, str | Path):
        return list(frames.frame_tables(source))
    path = absolute(source)
    if ending(path) in (".parquet", ".pq"):
        parts = frames.parquet_tables(path)
    elif ending(path) in (".jsonl", ".ndjson"):
        parts = frames.json_tables(path, options)
    else:
        options = replace(options, delimiter=None)
        parts = delimited.tables(path, delimited.find_shape(path, options), options, [])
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
        return Roles(
            bag,
            None,
            {
                name: LABEL_PREFIX.sub("", name, count=1) if all(map(LABEL_PREFIX.match, rest)) else name
                for name in rest
            },
            [],
            None,
            [],
            [],
        )
    if labels is None and len(rest) > 1:
        odd = next(name for name in rest if not is_binary(whole[name]))
        raise InputError(f"has no 'labels' column, and {odd!r} isn't a column of 0 and 1")
    return Roles(bag, labels or rest[0], {}, [], None, [], [])
