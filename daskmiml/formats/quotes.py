"""Notice a stray quote in a CSV file, after which a parser takes the following rows for one cell."""

import re
from collections.abc import Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.errors import InputError
from daskmiml.formats.cells import is_number
from daskmiml.formats.dialect import Dialect
from daskmiml.formats.files import File

QUOTED_TEXT = r'(?:[^"]++|"")*+'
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


def check_no_swallowed_rows(column: pa.ChunkedArray, place: int, dialect: Dialect, numbers: Sequence[str]) -> None:
    """Two stray quotes can look like a pair. Then the cell has a line that is a row, with its numbers in place."""
    wanted = set(numbers)
    numeric = [at for at, name in enumerate(dialect.names) if name in wanted]
    n_columns = len(dialect.names)
    if not numeric:
        return
    suspects = column.filter(pc.greater_equal(pc.count_substring(column, dialect.delimiter), n_columns - 1))
    for cell in suspects.to_pylist():
        first, *rest = [line.split(dialect.delimiter) for line in re.split(r"\r\n|\r|\n", cell)]
        # The second line starts a row, and the first ends one.
        row = [*rest[0][: place + 1], *first[1:]] if rest else []
        if len(row) == n_columns and all(is_number(row[at]) for at in numeric):
            raise InputError(f"the quote before {cell[:30]!r} takes the rows after it into one cell; {ADVICE}")
