"""Find a CSV file's delimiter and header from its first rows."""

import csv
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from daskmiml.data.features import folded
from daskmiml.errors import InputError
from daskmiml.formats.columns import BAG_NAMES, LABELS_NAMES
from daskmiml.formats.options import (
    LONGEST_LINE,
    MOST_FEATURES,
    MOST_LABELS,
    ReadOptions,
    check_limit,
    open_lines,
    option,
)

SAMPLE_LINES, SAMPLE_CHARACTERS = 300, 1_000_000
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)


class Shape(NamedTuple):
    delimiter: str
    names: list[str]
    skipped: int  # lines, up to and with the header
    rows: list[list[str]]  # the first few
    above: list[list[str]]  # the rows over the header

    def stated_labels(self) -> int:
        """The Python MIML library puts the number of labels, which come last, alone on the line above the header."""
        cells = [cell.strip() for row in self.above for cell in row if cell.strip()]
        count = int(cells[0]) if len(cells) == 1 and cells[0].isdecimal() else 0
        return count if count < len(self.names) - 1 else 0


def find_shape(path: str, options: ReadOptions) -> Shape:
    with open_lines(path, options.encoding) as source:
        lines, size = [], 0
        for line in islice(source, SAMPLE_LINES):
            lines.append(line)
            if (size := size + len(line)) > SAMPLE_CHARACTERS and len(lines) > 3:
                break
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    given = {"\\t": "\t", "tab": "\t"}.get(options.delimiter or "", options.delimiter)
    if given and len(given) > 1:
        raise InputError(f"the {option('delimiter')} must be one character, got {given!r}")
    shapes = [shape for delimiter in given or "\t;," if (shape := _try_delimiter(lines, delimiter))]
    if not shapes:
        raise InputError("has no header with rows of as many cells below it; each column needs a name in one line")
    shape = max(shapes, key=lambda shape: (len(shape.names) > 1, _names_roles(shape.names), len(shape.rows)))
    if len(shape.names) == 1 and not given and re.search(r"[\t;,|]|\S +\S", shape.rows[0][0]):
        raise InputError(f"has no header that its rows fit; check the first lines, or give the {option('delimiter')}")
    check_limit(len(shape.names), MOST_FEATURES + MOST_LABELS, "columns")
    return shape


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def _try_delimiter(lines: list[str], delimiter: str) -> Shape | None:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(row, reader.line_num) for row in reader if _filled(row)]
    except csv.Error:
        return None
    rows = [row for row, _ in numbered]
    at = _find_header(rows) if len(rows) > 1 else None
    if at is None or (at > 0 and sum(map(is_number, rows[at - 1])) > 2) or _is_data(rows[at]):
        return None
    names = [name.strip() or f"Unnamed: {place}" for place, name in enumerate(rows[at])]
    body = [row for row in rows[at + 1 :] if len(row) == len(names)] or [[""] * len(names)]
    return Shape(delimiter, names, numbered[at][1], body, rows[:at])


def _find_header(rows: list[list[str]]) -> int | None:
    """A title is short, or padded with empty cells. A row that names a role is the header whatever its width."""
    for at, row in enumerate(rows[:-1]):
        if len(row) > 1 and _names_roles(row) and 2 * _filled(row) > len(row):
            return at
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    least = max(width - 1, min(width, 2))
    return next((at for at, row in enumerate(rows[:-1]) if len(row) == width and _filled(row) >= least), None)


def _is_data(row: list[str]) -> bool:
    """Numbers name columns only beside a role's name, or where they count from 0 or 1."""
    numbers = [cell.strip() for cell in row if is_number(cell)]
    counts = ([str(first + n) for n in range(len(numbers))] for first in (0, 1))
    return not _names_roles(row) and numbers not in counts


def _names_roles(row: list[str]) -> bool:
    return any(folded(cell) in BAG_NAMES + LABELS_NAMES[:2] for cell in row)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
