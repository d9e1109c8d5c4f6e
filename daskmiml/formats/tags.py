"""What the label cells of a whole source mean.

One cell can't say whether [0, 1] is two class numbers or a 0/1 list, or whether a blank is a no. So readers only
gather the distinct cells, and their meaning is settled here once all have been seen.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskmiml.data.label_cells import Items, is_printed_list, parse_cell, tidy
from daskmiml.data.labels import Labels
from daskmiml.errors import InputError, some
from daskmiml.formats import cells
from daskmiml.formats.cells import NOT_AVAILABLE, Coded
from daskmiml.formats.marks import Mark, mark_of, row_marks, settled
from daskmiml.formats.options import MOST_LABELS, ReadOptions, check_limit, option
from daskmiml.formats.schema import Schema

WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0)?")
ROW_OF_MARKS = re.compile(r"(-1|0|1)(\.0?)?([\s,;]+(-1|0|1)(\.0?)?)+")


class Tag(NamedTuple):
    positive: frozenset[str]
    unknown: frozenset[str] = frozenset()


class Tags(NamedTuple):
    """The meaning of each distinct cell. None says nothing of its bag."""

    by_cell: list[Tag | None]
    names: Sequence[str] | None = None  # by default those that are used, sorted
    listed: bool = True  # as in `Labels`
    zeros_are_meant: bool = True  # or might a row of zeros be a bag that nobody labelled?

    def labels(self, tags: Sequence[Tag | None]) -> Labels:
        labels = Labels.from_names([tag and tag.positive for tag in tags], self.names)
        check_limit(len(labels.names), MOST_LABELS, "labels")
        unknown = Labels.from_names([tag and tag.unknown for tag in tags], labels.names).positive
        return replace(labels, unknown=unknown, listed=self.listed)


def label_cells(table: pa.Table, schema: Schema) -> Coded | None:
    """Each row's cell of names, or its marks as bytes, with that of the `labelled` column last."""
    if schema.labels is not None:
        names = cells.distinct(table[schema.labels])
        if schema.labelled is None:
            return names
        flags = row_marks(table, [schema.labelled])
        is_unlabelled = np.array([flag[0] == Mark.NO for flag in flags.values])[flags.codes]
        return Coded(np.where(is_unlabelled, len(names.values), names.codes), [*names.values, None])
    return row_marks(table, schema.mark_columns) if schema.mark_columns else None


def interpret(distinct: list[Any], schema: Schema, options: ReadOptions, notes: list[str]) -> Tags:
    if schema.labels is None:
        marks = np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), -1)
        return _from_columns(marks, schema, options, notes)
    texts = [cell.strip() for cell in distinct if isinstance(cell, str)]
    has_lists = any(map(is_printed_list, texts))
    rows = [_parsed(cell, options.label_separator, has_lists) for cell in distinct]
    if schema.class_names is None and _are_marks(rows, has_lists):
        return _from_lists_of_marks(rows, None, options, notes)
    if schema.class_names is not None and _are_marks_of_classes(rows, len(schema.class_names)):
        return _from_lists_of_marks(rows, list(schema.class_names), options, notes)
    if options.label_separator is None:
        _check_separator([text for text in texts if not is_printed_list(text)])
    if "none" in map(str.lower, texts) and not has_lists:
        notes.append("Took 'none' for a label; a bag that has no label is written (none), and an unlabelled one blank.")
    return _from_names(rows, schema, options)


def _from_columns(marks: np.ndarray, schema: Schema, options: ReadOptions, notes: list[str]) -> Tags:
    names = list(schema.label_columns.values())
    is_explicit = schema.zeros_are_meant or schema.labelled is not None
    answers = settled(marks[:, : len(names)], options, notes, blanks_are_unknown=is_explicit)
    is_labelled = (answers != Mark.UNKNOWN).any(axis=1)
    if schema.labelled is not None:
        is_labelled = (is_labelled | (marks[:, -1] == Mark.YES)) & (marks[:, -1] != Mark.NO)
    zeros_are_meant = is_explicit or not (marks == Mark.NO).any()
    return Tags(_tags(answers, is_labelled, names), names, listed=schema.listed, zeros_are_meant=zeros_are_meant)


def _from_lists_of_marks(
    rows: list[Items | None], names: list[str] | None, options: ReadOptions, notes: list[str]
) -> Tags:
    width = len(next(row for row in rows if row))
    marks = np.array([list(map(_item_mark, row)) if row else [Mark.UNKNOWN] * width for row in rows], np.uint8)
    answers = settled(marks, options, notes, blanks_are_unknown=True)
    names = names or [str(column) for column in range(width)]
    tags = _tags(answers, (answers != Mark.UNKNOWN).any(axis=1), names)
    return Tags(tags, names, listed=False, zeros_are_meant=not (marks == Mark.NO).any())


def _tags(answers: np.ndarray, is_labelled: np.ndarray, names: list[str]) -> list[Tag | None]:
    def by_row(mark: Mark) -> Iterator[frozenset[str]]:
        rows, columns = np.nonzero((answers == mark) & is_labelled[:, None])
        named = [names[column] for column in columns.tolist()]
        edges = np.searchsorted(rows, np.arange(len(answers) + 1)).tolist()
        return (frozenset(named[start:stop]) for start, stop in pairwise(edges))

    tags = map(Tag, by_row(Mark.YES), by_row(Mark.UNKNOWN))
    return [tag if labelled else None for tag, labelled in zip(tags, is_labelled.tolist(), strict=True)]


def _parsed(cell: Any, separator: str | None, has_lists: bool) -> Items | None:
    if not isinstance(cell, str):
        return parse_cell(cell)
    text = cell.strip()
    if text.lower() in NOT_AVAILABLE or (has_lists and text == "None"):
        return None
    if separator is None and ROW_OF_MARKS.fullmatch(text) and len(re.findall(r"[\s,;]+", text)) > 1:
        return tuple(re.split(r"[\s,;]+", text))
    return parse_cell(text, separator)


def _item_mark(item: Any) -> Mark | None:
    if item is None or (isinstance(item, float) and math.isnan(item)):
        return Mark.UNKNOWN
    if not isinstance(item, str):
        return mark_of(item)
    return mark_of(item) if re.fullmatch(r"-?[01](\.0?)?|yes|no|true|false", item, re.IGNORECASE) else None


def _are_marks(rows: list[Items | None], has_lists: bool) -> bool:
    """Whether the cells are 0/1 lists. Class numbers come in lists of any length, in which none repeats."""
    lists = [row for row in rows if row]
    if not lists or any(_item_mark(item) is None for row in lists for item in row):
        if any(isinstance(item, float) and item % 1 > 0 for row in lists for item in row):
            raise InputError("has fractions in its lists of labels; give label names, or round scores to 0 and 1")
        if any(isinstance(item, int | float) and item < -1 for row in lists if len(row) > 1 for item in row):
            raise InputError("has numbers below -1 in its lists of labels; code them 0 and 1, with null where unknown")
        return False
    lengths = {len(row) for row in lists}
    are_booleans = any(isinstance(item, bool) for row in lists for item in row)
    has_repeats = any(len(set(row)) < len(row) for row in lists)
    if len(lengths) > 1 and (has_repeats or are_booleans):
        raise InputError(f"has 0/1 lists of {min(lengths)} and of {max(lengths)} labels; they must be equally long")
    return len(lengths) == 1 and (are_booleans or has_repeats or (has_lists and lengths == {2}))


def _are_marks_of_classes(rows: list[Items | None], n_classes: int) -> bool:
    """A list of class numbers would neither repeat one, nor always be as long as there are classes."""
    lists = [row for row in rows if row]
    are_marks = all(len(row) == n_classes and set(row) <= {0, 1} for row in lists)
    return are_marks and any(len(set(row)) < len(row) for row in lists)


def _from_names(rows: list[Items | None], schema: Schema, options: ReadOptions) -> Tags:
    spell = str if schema.verbatim else tidy
    named = [None if row is None else {spell(item) for item in row if item is not None} - {""} for row in rows]
    used = {name for row in named if row for name in row}
    numbers = used if all(map(WHOLE_NUMBER.fullmatch, used)) else used & {"-1"}
    meanings = class_numbers(numbers, schema, options) if numbers else {}
    tags: list[Tag | None] = []
    for row in named:
        names = {meanings.get(name, name) for name in row or ()}
        is_unlabelled = row is None or None in names
        tags.append(None if is_unlabelled else Tag(frozenset(name for name in names if name)))
    if schema.class_names is None:
        return Tags(tags)
    if strangers := sorted({name for tag in tags if tag for name in tag.positive} - set(schema.class_names)):
        raise InputError(f"has the label {some(strangers)}, which isn't among its {len(schema.class_names)} classes")
    return Tags(tags, schema.class_names)


def class_numbers(used: set[str], schema: Schema, options: ReadOptions) -> dict[str, str | None]:
    """The label that each number stands for: "" for no label, and None for an unlabelled bag."""
    if schema.class_names is not None and not schema.numbers_its_classes:
        return {}
    numbers = {name: int(name.removesuffix(".0")) for name in used}  # pandas writes 1.0 where a cell is missing
    classes = dict(enumerate(schema.class_names or ()))
    meanings: dict[str, str | None] = {name: classes.get(number, str(number)) for name, number in numbers.items()}
    values = set(numbers.values())
    minus_one = options.minus_one or ("unknown" if classes else None)
    if minus_one is None and min(values, default=0) == -1 and values != {-1, 1}:
        raise InputError(f"has the label -1; say with {option('minus_one')} if it is 'unknown', or a 'class'")
    if minus_one == "positive":
        raise InputError(f"{option('minus_one')} can be 'positive' only where each label has a column of its own")
    if minus_one in ("unknown", "negative"):
        meanings |= dict.fromkeys(("-1", "-1.0"), None if minus_one == "unknown" else "")
    return meanings


def _check_separator(texts: list[str]) -> None:
    """Another sign than the bar may part names or be inside one. Only a bar somewhere settles it."""
    if any("|" in text for text in texts):
        return
    for text in _possibly_several(texts):
        raise InputError(
            f"the labels {text[:60]!r} may be one name or several; give the {option('label_separator')}, "
            "or '|' if it is one"
        )


def _possibly_several(texts: list[str]) -> Iterable[str]:
    yield from (text for text in texts if re.search(r"[,;\t\n]", text))
    if len(set(map(len, texts)) - {0}) == 1 and all(re.fullmatch("[01]{3,}|", text) for text in texts):
        yield from (text for text in texts if text.startswith("0"))  # a 0/1 list without spaces, or a class's code
    phrases = {text for text in texts if " " in text}
    if len(phrases) > len({word for text in phrases for word in text.split()}):  # few words, in many combinations
        yield from sorted(phrases)
    alone = set(texts)
    for sign in "#/+& ":
        joined = {text: [part.strip() for part in text.split(sign)] for text in texts if sign in text.strip(sign)}
        orders: dict[frozenset[str], int] = {}
        for text, parts in joined.items():
            if sign == "+" and all(part.isdecimal() for part in parts):  # a grade, such as Gleason's 3+4
                continue
            orders[frozenset(parts)] = orders.get(frozenset(parts), 0) + 1
            is_reordered = orders[frozenset(parts)] > 1
            # A hash is what doccano joins labels with, and is hardly ever inside a name.
            if sign == "#" or is_reordered or all(part in alone or part.isdecimal() for part in parts):
                yield text
