"""A list of the labels' names, with descriptions: from a file, a dictionary or a list."""

import json
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any

import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.data.label_cells import is_missing, tidy
from daskmiml.data.label_merging import widened
from daskmiml.errors import InputError, some
from daskmiml.formats import cells, frames, tables
from daskmiml.formats.faults import naming
from daskmiml.formats.files import File
from daskmiml.formats.options import LONGEST_LINE, MOST_LABELS, ReadOptions, check_limit
from daskmiml.storage.paths import existing, is_path

HEADER_ROWS = 4  # a title may stand above it
SURE_NAME_COLUMNS = ("name", "names", "label_name", "label_names", "label", "labels", "tag", "tags")
NAME_COLUMNS = (*SURE_NAME_COLUMNS, "topic", "class", "category", "code")
DESCRIPTION_COLUMNS = ("description", "descriptions", "definition", "meaning", "text")

Described = list[tuple[Any, Any]]  # names, each with its description or None


def read_label_names(source: Any, encoding: str | None) -> dict[str, str]:
    """Each name's description, which may be empty."""
    if not is_path(source):
        return _checked(_of_values(source))
    file = File.at(existing(source))
    with naming(source):
        return _checked(_of_file(file, encoding))


def with_label_names(bags: Bags, descriptions: dict[str, str]) -> Bags:
    """Labels that the bags lack are added. Columns that have only numbers for names take these, if they are as many."""
    labels = bags.labels
    is_numbered = set(labels.names) == {str(number) for number in range(len(labels.names))}
    if is_numbered and len(descriptions) == len(labels.names) and descriptions.keys().isdisjoint(labels.names):
        in_order = list(descriptions)
        labels = replace(labels, names=[in_order[int(number)] for number in labels.names])
    spellings = {folded(name): name for name in labels.names} | {name: name for name in labels.names}
    descriptions = {spellings.get(name, spellings.get(folded(name), name)): text for name, text in descriptions.items()}
    names = list(dict.fromkeys([*labels.names, *descriptions]))
    unlisted = [name for name in labels.names if name not in descriptions]
    notes = [f"The label names lack {some(unlisted, 8)}, which the bags have and keep."] if unlisted else []
    return replace(
        bags,
        labels=widened(labels, names, lacks_others=labels.listed),
        label_descriptions=bags.label_descriptions | {name: text for name, text in descriptions.items() if text},
        notes=bags.notes + notes,
    )


def _of_values(source: Any) -> Described:
    if frames.is_frame(source):
        return _of_table(pa.concat_tables(frames.open_frame(source).parts(())))
    is_keyed_by_names = hasattr(source, "iloc") and source.index.dtype.kind not in "iu"  # a pandas series
    if isinstance(source, Mapping) or is_keyed_by_names:
        return list(source.items())
    if not isinstance(source, Iterable) or isinstance(source, str):
        raise InputError(f"the label names must be a file, a list or a dictionary, got {type(source).__name__}")
    items = list(source)
    if items and all(isinstance(item, Mapping) for item in items):
        return _of_table(pa.table({key: [item.get(key) for item in items] for key in ChainMap(*items)}))
    return [(name, None) for name in items]


def _of_file(file: File, encoding: str | None) -> Described:
    if file.ending == ".json":
        with file.open_text(encoding) as text:
            content = text.read(LONGEST_LINE)
        try:
            values = json.loads(content)
        except ValueError as error:
            raise InputError(f"isn't JSON: {error}") from error
        return _of_values(values)
    if file.ending in tables.OPTIONS and file.ending != ".txt":
        table = tables.open_table(file, ReadOptions(header=False, encoding=encoding))
        return _of_table(pa.concat_tables(list(table.parts(())) or [table.sample]))
    with file.open_lines(encoding) as lines:
        parts = (f"{line.rstrip()} ".partition("\t" if "\t" in line.rstrip() else ": ") for line in lines)
        return [(name, description) for name, _, description in parts]


def _of_table(table: pa.Table) -> Described:
    """It was read as if it had no header."""
    columns = [cells.texts(column).tolist() for column in table.columns]
    header = list(map(folded, table.column_names))
    if header[:1] == ["0"]:
        rows = [list(map(folded, row)) for row in islice(zip(*columns, strict=True), HEADER_ROWS)]
        place = next((place for place, row in enumerate(rows) if _is_a_header(row, place)), None)
        if place is not None:
            header = rows[place]
            columns = [column[place + 1 :] for column in columns]
    of_names = [header.index(name) for name in NAME_COLUMNS if name in header]
    of_descriptions = [header.index(name) for name in DESCRIPTION_COLUMNS if name in header]
    name_place = of_names[0] if of_names else 0
    others = of_descriptions[:1] or [place for place in range(len(columns)) if place != name_place]
    if not columns or len(others) > 1 or name_place in others:
        raise InputError("must have a column called name, and may have one called description")
    descriptions = columns[others[0]] if others else [None] * len(columns[name_place])
    return list(zip(columns[name_place], descriptions, strict=True))


def _is_a_header(row: list[str], place: int) -> bool:
    """A word such as "tags" or "code" may be a label's name, unless a description's heading stands beside it."""
    if not set(row).isdisjoint(DESCRIPTION_COLUMNS[:-1]):
        return place == 0 or not set(row).isdisjoint(NAME_COLUMNS)
    return place == 0 and not set(row).isdisjoint(SURE_NAME_COLUMNS)


def _checked(described: Described) -> dict[str, str]:
    check_limit(len(described), MOST_LABELS, "labels")
    descriptions: dict[str, str] = {}
    for given_name, given_text in described:
        if not (is_missing(given_name) or isinstance(given_name, str | Real)):
            raise InputError(f"a label's name must be text, got {str(given_name)[:60]}")
        name = "" if is_missing(given_name) else tidy(given_name)
        text = "" if is_missing(given_text) else tidy(given_text)
        if text and not name:
            raise InputError(f"the description {text[:60]!r} has no label's name")
        if name and descriptions.setdefault(name, text) != text:
            raise InputError(f"the label {name!r} has two descriptions")
    if not descriptions:
        raise InputError("there are no label names in it")
    return descriptions
