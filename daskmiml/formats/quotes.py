"""Notice a stray quote in a CSV file, after which a parser takes the following rows for one cell."""

import re
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.errors import InputError
from daskmiml.formats.cells import is_number
from daskmiml.formats.dialect import Dialect
from daskmiml.formats.files import File

QUOTED_TEXT = r'(?:[^"]++|"")*+'
CHECKED_LINES = 6
ADVICE = 'a quote inside a cell is written twice, and the cell then stands in quotes: """To be"" or not"'


def check_quotes(
    file: File, encoding: str | None, delimiters: str, *, skipped: int = 0, first_lines: int | None = None
) -> None:
    """A quote that is left open at the end of a line must be closed at the end of a cell."""
    between = re.escape(delimiters)
    whole_cell = rf'(?:"{QUOTED_TEXT}"|(?!"))[^{between}]*+[{between}]'
    leaves_open = re.compile(rf'(?:{whole_cell})*+"{QUOTED_TEXT}')
    stays_open = re.compile(QUOTED_TEXT)
    closes = re.compile(rf'{QUOTED_TEXT}" *(?:[{between}]|$)')
    opened_at = None
    with file.open_lines(encoding) as lines:
        for number, line in islice(enumerate(lines, 1), skipped, None):
            if opened_at is None and first_lines is not None and number > first_lines:
                return
            if '"' not in line or (opened_at is not None and stays_open.fullmatch(line)):
                continue
            closing = None if opened_at is None else closes.match(line)
            if opened_at is not None and closing is None:
                break
            opened_at = number if leaves_open.fullmatch(line, closing.end() if closing else 0) else None
    if opened_at is not None:
        raise InputError(f"line {opened_at} has a quote that isn't closed; {ADVICE}")


def check_no_swallowed_rows(column: pa.ChunkedArray, place: int, dialect: Dialect) -> None:
    """Two stray quotes can look like a pair. Then the cell's lines are rows, with cells like those of the others."""
    delimiter = dialect.delimiter
    usual = [set(map(_look, cells)) for cells in zip(*dialect.rows, strict=True)]
    before = usual[:place]
    after = usual[place + 1 :]
    is_padded = any(cell.startswith(" ") for row in dialect.rows for cell in row[1:])

    def fit(cells: list[str], looks: list[set[str]]) -> bool:
        return all(_look(cell) in seen for cell, seen in zip(cells, looks, strict=True))

    def starts_a_row(cells: list[str]) -> bool:
        if len(cells) <= place or not fit(cells[:place], before):
            return False
        return is_padded or not any(cell.startswith(" ") for cell in cells[1 : place + 1])  # as prose has them

    def ends_a_row(cells: list[str]) -> bool:
        if len(cells) <= len(after):
            return False
        last = cells[len(cells) - len(after) :]
        return fit(last, after) and (is_padded or not any(cell.startswith(" ") for cell in last))

    suspects = column.filter(pc.greater_equal(pc.count_substring(column, delimiter), len(usual) - 1))
    for cell in suspects.to_pylist() if len(usual) > 1 else ():
        lines = [line.split(delimiter) for line in re.split(r"[\r\n]+", cell)[:CHECKED_LINES]]
        if len(lines) > 1 and all(map(ends_a_row, lines[:-1])) and all(map(starts_a_row, lines[1:])):
            raise InputError(f"the quote before {cell[:30]!r} takes the rows after it into one cell; {ADVICE}")


def _look(cell: str) -> str:
    cell = cell.strip()
    if not cell:
        return "blank"
    return "number" if is_number(cell) else "phrase" if " " in cell else "word"
