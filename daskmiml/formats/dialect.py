"""Find a CSV file's delimiter and header. Its first rows are split by Arrow, just as the rest will be."""

import re
from collections import Counter
from itertools import count, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from daskmiml.data.features import folded
from daskmiml.errors import InputError
from daskmiml.formats.cells import is_number, is_vector
from daskmiml.formats.names import BAG_NAMES, LABELLED, TEXT, is_a, names_a_role, suggests_an_id
from daskmiml.formats.options import MOST_FEATURES, MOST_LABELS, ReadOptions, check_limit, option

DELIMITERS = "\t;,"  # where several fit, the earlier is meant: text has commas, and so may numbers
NO_DELIMITER = "\x1f"
PADDED_QUOTES = r'(?s) +"(.*)" *'
OUR_HEADER = [BAG_NAMES[0], LABELLED]  # starts the label files that we write


class Row(NamedTuple):
    cells: list[str]
    first_line: int  # from 0
    n_lines: int

    @property
    def n_filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Dialect(NamedTuple):
    delimiter: str
    names: list[str]
    skipped: int  # lines, up to the first row of data
    rows: list[list[str]]  # the first few
    above: list[list[str]]  # the rows that were passed over, such as a title
    pads_quotes: bool  # a space may stand before a quote, which Arrow then takes for text


class NoHeaderError(InputError):
    def __init__(self) -> None:
        advice = f"name each column in one line, or say with {option('header')} whether the first row does"
        super().__init__(f"has no header with rows of as many cells below it; {advice}")


def find_dialect(text: str, delimiters: str, options: ReadOptions, *, is_whole: bool) -> Dialect:
    """From the start of a file. Unless that `is_whole`, its last row may have been cut short."""
    first_line = text.lstrip().partition("\n")[0].strip().strip('"')
    names_documents = is_a(TEXT, first_line) or folded(first_line) in map(folded, options.text_column or ())
    if names_documents and not re.search(f"[{re.escape(delimiters)}]", first_line):
        delimiters = NO_DELIMITER  # in a lone column of documents, every sign is text
    dialects = []
    for delimiter in [sign for sign in delimiters if sign in text] or delimiters[:1]:
        rows = split_rows(text, delimiter)
        rows = rows if is_whole or len(rows) < 3 else rows[:-1]
        if dialect := _try(rows, delimiter, options):
            dialects.append(dialect)
    if not dialects:
        raise NoHeaderError
    best = max(dialects, key=lambda each: (len(each.names) > 1, any(map(names_a_role, each.names)), len(each.rows)))
    if len(best.names) == 1 and len(delimiters) > 1 and best.rows and re.search(r"[\t;,|]|\S +\S", best.rows[0][0]):
        if re.search(r"[\t;,]", best.rows[0][0]):
            raise NoHeaderError
        raise InputError(f"has no header that its rows fit; check the first lines, or give the {option('delimiter')}")
    return best


def parse_options(delimiter: str, on_ragged: Any, *, keep_empty_lines: bool = False) -> pyarrow.csv.ParseOptions:
    return pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        invalid_row_handler=on_ragged,
        ignore_empty_lines=not keep_empty_lines,
    )


def split_rows(text: str, delimiter: str) -> list[Row]:
    """The rows that aren't blank. Arrow reads rows of one width at a time, and hands over those of any other."""
    wider: dict[int, Any] = {}  # by their place, from 0

    def hand_over(row: Any) -> str:
        wider[row.number - 1] = row
        return "skip"

    singles = _cells(text, delimiter, 1, hand_over)
    cells_at = dict(zip((place for place in count() if place not in wider), singles, strict=False))
    for width in {row.actual_columns for row in wider.values()}:
        check_limit(width, MOST_FEATURES + MOST_LABELS, "columns")
        places = [place for place, row in wider.items() if row.actual_columns == width]
        alike = "\n".join(wider[place].text for place in places)
        cells_at.update(zip(places, _cells(alike, delimiter, width, None), strict=True))

    rows = []
    line = 0
    for _, cells in sorted(cells_at.items()):
        rows.append(Row(cells, line, 1 + "".join(cells).count("\n")))
        line += rows[-1].n_lines
    return [row for row in rows if any(map(str.strip, row.cells))]


def unpadded(cell: str) -> str:
    padded = re.fullmatch(PADDED_QUOTES, cell)
    return padded[1].replace('""', '"') if padded else cell


def _cells(text: str, delimiter: str, width: int, on_ragged: Any) -> list[list[str]]:
    content = text.removesuffix("\n").encode() + b"\n"
    names = [str(place) for place in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        parse_options(delimiter, on_ragged, keep_empty_lines=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return [list(row) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]


def _try(rows: list[Row], delimiter: str, options: ReadOptions) -> Dialect | None:
    header = options.header is not False
    if not rows:
        return None
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    at = _header_place(rows, width) if header else _first_data_place(rows, width)
    if at is None or any(map(_has_numbers, rows[:at])):
        return None
    first = rows[at]
    body = [row.cells for row in rows[at + header :] if len(row.cells) == len(first.cells)]
    if options.header is None and _is_data(first.cells, body, options.named_columns()):
        return None
    pads_quotes = first.cells[:2] != OUR_HEADER  # there any space or quote is part of an id
    if header:
        names = [unpadded(name).strip() or f"Unnamed: {place}" for place, name in enumerate(first.cells)]
    else:
        names = [str(place) for place in range(len(first.cells))]
    skipped = first.first_line + first.n_lines * header
    return Dialect(delimiter, names, skipped, body, [row.cells for row in rows[:at]], pads_quotes)


def _header_place(rows: list[Row], width: int) -> int | None:
    """A title is short, or padded with empty cells. A row that names a role is a header whatever its width."""

    def names_roles(row: Row) -> bool:
        return len(row.cells) > 1 and 2 * row.n_filled > len(row.cells) and any(map(names_a_role, row.cells))

    def fills_the_width(row: Row) -> bool:
        lacks_only_an_index = width == 2 and not row.cells[0].strip()  # as pandas and R write it
        return len(row.cells) == width and (row.n_filled >= max(width - 1, min(width, 2)) or lacks_only_an_index)

    fitting = list(islice((at for at, row in enumerate(rows) if fills_the_width(row) or names_roles(row)), 4))
    if not fitting:
        return None
    # A title such as "Workspace, March" may fit a narrow table. Only a plainer header just below it shows that.
    first = rows[fitting[0]]
    for at in fitting[1:] if not names_roles(first) else ():
        cells = [folded(cell) for cell in rows[at].cells]
        if (BAG_NAMES[0] in cells or sum(map(names_a_role, cells)) > 1) and not any(map(is_number, cells)):
            return at
    return fitting[0]


def _first_data_place(rows: list[Row], width: int) -> int | None:
    return next((at for at, row in enumerate(rows) if len(row.cells) > 1 or width == 1), None)


def _has_numbers(row: Row) -> bool:
    """More than a title would."""
    return sum(map(is_number, row.cells)) > 2


def _is_data(cells: list[str], body: list[list[str]], named: set[str]) -> bool:
    """Numbers name columns only beside a plain column name, or where they count from 0 or 1."""
    if any(map(is_vector, cells)):
        return True
    places = [place for place, cell in enumerate(cells) if is_number(cell)]
    if not places:
        return False
    has_fractions = any(re.search("[.,]", cells[place]) for place in places)
    for place, cell in enumerate(cells):
        is_a_name = names_a_role(cell) or suggests_an_id(cell) or (folded(cell) in named and not is_number(cell))
        may_be_a_class = has_fractions and folded(cell) == "bag"
        if is_a_name and not may_be_a_class and all(row[place] != cell for row in body):
            return False
    numbers = [cells[place].strip() for place in places]
    is_count = any(numbers == [str(first + n) for n in range(len(numbers))] for first in (0, 1))
    has_fractions_below = any(re.search("[.,]", row[place]) for row in body for place in places[:2])
    return not (is_count and (len(numbers) > 2 or has_fractions_below))
