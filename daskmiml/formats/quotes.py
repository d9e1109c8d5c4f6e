"""Notice a stray quote in a CSV file, after which a parser takes the following rows for one cell."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.errors import InputError
from daskmiml.formats.cells import is_number
from daskmiml.formats.dialect import Dialect
from daskmiml.formats.files import File
from daskmiml.formats.options import BATCH_BYTES, LONGEST_LINE

QUOTED_TEXT = r'[^"]*+(?:""[^"]*+)*+'
QUOTED_IN_A_LINE = r'[^"\n]*+(?:""[^"\n]*+)*+'
COMPARED_CELLS = 8  # at each end of a row
# Where more of a column's cells than both of these have line breaks, they are documents.
STRAY_SHARE = 0.1
MOST_STRAY_PAIRS = 3
ADVICE = 'a quote inside a cell is written twice, and the cell then stands in quotes: """To be"" or not"'


def check_quotes(file: File, encoding: str | None, delimiters: str, *, skipped: int = 0) -> None:
    """A quote that is left open at the end of a line must be closed at the end of a cell."""
    ends = re.escape(delimiters) + r"\n"
    quoted_cell = rf'(?<![^{ends}])"(?:{QUOTED_TEXT}"(?= *[{ends}])|{QUOTED_IN_A_LINE}")'
    sound = re.compile(rf'(?:[^"]++|{quoted_cell}|(?<=[^{ends}])")*+')
    still_open = re.compile(f'"{QUOTED_TEXT}')
    line = skipped + 1
    rest = ""  # from a quote that isn't closed yet
    with file.open_text(encoding) as source:
        for _ in range(skipped):
            source.readline()
        while block := source.read(BATCH_BYTES) + source.readline(LONGEST_LINE):
            text = rest + block.removesuffix("\n") + "\n"
            rest = sound.sub("", text, count=1)
            line += text.count("\n", 0, len(text) - len(rest))
            if len(rest) > LONGEST_LINE or (rest and not still_open.fullmatch(rest)):
                break
    if len(rest) > LONGEST_LINE and still_open.fullmatch(rest):
        raise InputError(f"line {line} has a quote that isn't closed within the limit of {LONGEST_LINE:,} characters")
    if rest:
        raise InputError(f"line {line} has a quote that isn't closed; {ADVICE}")


def check_no_swallowed_rows(column: pa.ChunkedArray, place: int, dialect: Dialect) -> None:
    """Two stray quotes can look like a pair. Then the cell's lines are rows, with cells like those of the others."""
    n_columns = len(dialect.names)
    suspects = column.filter(pc.greater_equal(pc.count_substring(column, dialect.delimiter), n_columns - 1))
    if n_columns == 1 or len(suspects) == 0:
        return
    n_with_breaks = pc.sum(pc.match_substring(column, "\n")).as_py()
    if n_with_breaks > max(STRAY_SHARE * len(column), MOST_STRAY_PAIRS):
        return
    delimiter = _escaped(dialect.delimiter)
    # Prose has a space after each comma, and most tables don't.
    gap = " *" if any(cell.startswith(" ") for row in dialect.rows for cell in row[1:]) else ""
    first_cells = [_pattern_of(dialect, at) for at in range(min(place, COMPARED_CELLS))]
    last_cells = [_pattern_of(dialect, at) for at in range(max(place + 1, n_columns - COMPARED_CELLS), n_columns)]
    start = "".join(f"{cell}{delimiter}{gap}" for cell in first_cells) + r"(?:[^ \r\n][^\r\n]*)?"
    end = "".join(f"{delimiter}{gap}{cell}" for cell in last_cells) + r"[\r\n]+"
    rows_inside = rf"^[^\r\n]*{end}(?:{start}{end})*{start}$"
    found = pc.index(pc.match_substring_regex(suspects, rows_inside), True).as_py()
    if found >= 0:
        cell = suspects[found].as_py()
        raise InputError(f"the quote before {cell[:30]!r} takes the rows after it into one cell; {ADVICE}")


def _pattern_of(dialect: Dialect, place: int) -> str:
    """What a column's first cells look like: blank, a number, a word or a phrase."""
    inside = rf"{_escaped(dialect.delimiter)}\r\n"
    looks = set()
    for cell in (row[place].strip() for row in dialect.rows):
        if not cell:
            looks.add("")
        elif is_number(cell):
            looks.add(r"[-+]?[\d.]+(?:,\d+)?(?:[eE][-+]?\d+)?")
        else:
            looks.add(f"[^ {inside}][^{inside}]*" if " " in cell else f"[^ {inside}]+")
    return f"(?:{'|'.join(sorted(looks))}) *"


def _escaped(sign: str) -> str:
    return rf"\x{ord(sign):02x}"
