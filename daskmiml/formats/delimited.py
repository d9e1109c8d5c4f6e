"""CSV and TSV as people save them. Arrow parses the file; a look at its first rows decides how."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskmiml.errors import InputError, counted, some
from daskmiml.formats import cells, names
from daskmiml.formats.dialect import DELIMITERS, NO_DELIMITER, PADDED_QUOTES, Dialect, find_dialect, parse_options
from daskmiml.formats.faults import NoRowsError
from daskmiml.formats.files import File
from daskmiml.formats.options import BATCH_BYTES, LONGEST_LINE, ReadOptions, option
from daskmiml.formats.quotes import check_no_swallowed_rows, check_quotes
from daskmiml.formats.schema import Declared
from daskmiml.formats.table import Table

SAMPLE_LINES = 300
SAMPLE_CHARACTERS = 250_000
LEAST_SAMPLE_ROWS = 12
LARGEST_BLOCK_BYTES = 5 * LONGEST_LINE  # a row must fit in a block, and a character takes up to four bytes


def open_table(file: File, options: ReadOptions, other_delimiters: str = "") -> Table:
    text, is_whole = _head(file, options.encoding)
    if is_whole and not text.replace('""', "").strip():  # pandas writes the quotes for a frame without columns
        raise NoRowsError("has no rows of data")
    delimiters = options.delimiter + other_delimiters if options.delimiter else DELIMITERS
    delimiters = "".join(sorted(delimiters, key=lambda sign: sign == options.label_separator))  # that one last
    try:
        dialect = find_dialect(text, delimiters, options, is_whole=is_whole)
    except InputError:
        check_quotes(file, options.encoding, delimiters)
        raise
    reader = _Reader(file, options, dialect)
    columns = zip(*dialect.rows, strict=True) if dialect.rows else [[]] * len(dialect.names)
    sample = reader.cleaned(pa.table([pa.array(column, pa.string()) for column in columns], dialect.names))
    reader.check_line_breaks(sample)
    stated = _stated_labels(dialect)
    titles = [" ".join(row).strip() for row in dialect.above if not stated]
    notes = [f"Passed over {counted(len(titles), 'line')} above the table: {some(titles)}."] if titles else []
    declared = Declared(label_columns=names.label_names(stated) if stated else None)
    return Table(sample, reader.parts, declared, dialect.names, notes)


class _Reader:
    def __init__(self, file: File, options: ReadOptions, dialect: Dialect) -> None:
        self.file = file
        self.options = options
        self.dialect = dialect
        self.quotes_are_checked = False
        self.ragged_row: Any = None
        longest = max((sum(map(len, row)) + len(row) for row in dialect.rows), default=0)
        self.block_bytes = max(BATCH_BYTES // 2, 4 * longest)

    def parts(self, numbers: Sequence[str]) -> Iterator[pa.Table]:
        """The file a block at a time, with the columns `numbers` as floats and the rest as text."""
        decimal = self.options.decimal or _decimal(self.dialect, set(numbers))
        try:
            for part in self._blocks(numbers, decimal):
                self.check_line_breaks(part)
                yield self.cleaned(part)
        except (pa.ArrowInvalid, UnicodeError):
            self._name_the_fault(numbers, decimal)
            raise

    def cleaned(self, part: pa.Table) -> pa.Table:
        """Without blank rows, padded quotes, and the apostrophes that kept cells from being formulas."""
        for place, column in enumerate(part.columns):
            if _may_hold(column, b"'\"") and pc.any(pc.match_substring_regex(column, r"""^('| +")""")).as_py():
                if self.dialect.pads_quotes:
                    column = pc.replace_substring_regex(column, f"^{PADDED_QUOTES}$", r"\1")
                column = pc.replace_substring_regex(column, r"^'('*(\s*[=+@-]|[\t\r]))", r"\1")
                part = part.set_column(place, part.column_names[place], column)
        has_documents = self.dialect.delimiter == NO_DELIMITER  # a blank one must be named, and not dropped
        if has_documents or not all(pc.any(_is_blank(column)).as_py() for column in part.itercolumns()):
            return part
        return part.filter(pc.invert(reduce(pc.and_, map(_is_blank, part.itercolumns()))))

    def check_line_breaks(self, part: pa.Table) -> None:
        """After a stray quote Arrow takes rows for one cell, without a word. Such a cell has a line break."""
        for place, column in enumerate(part.columns):
            if _may_hold(column, b"\r\n"):
                self._check_quotes()
                check_no_swallowed_rows(column, place, self.dialect)

    def _check_quotes(self) -> None:
        if not self.quotes_are_checked:
            check_quotes(self.file, self.options.encoding, self.dialect.delimiter, skipped=self.dialect.skipped)
        self.quotes_are_checked = True

    def _blocks(self, numbers: Sequence[str], decimal: str, *, keep_empty_lines: bool = False) -> Iterator[pa.Table]:
        """Arrow fails on a row that is longer than its blocks. Then it starts again, with the largest."""
        n_given = 0
        try:
            for part in self._parse(numbers, decimal, keep_empty_lines):
                n_given += len(part)
                yield part
        except pa.ArrowInvalid:
            if self.block_bytes >= LARGEST_BLOCK_BYTES or self.ragged_row is not None:
                raise
            self.block_bytes = LARGEST_BLOCK_BYTES
            for part in self._parse(numbers, decimal, keep_empty_lines):
                if len(part) > n_given:
                    yield part.slice(n_given)
                n_given = max(n_given - len(part), 0)

    def _parse(self, numbers: Sequence[str], decimal: str, keep_empty_lines: bool) -> Iterator[pa.Table]:
        dialect = self.dialect
        encoding = self.options.encoding
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=self.block_bytes,
            skip_rows=dialect.skipped,
            column_names=dialect.names,
            encoding="utf8" if encoding in (None, "utf-8-sig") else encoding,
        )
        parsing = parse_options(dialect.delimiter, self._on_ragged, keep_empty_lines=keep_empty_lines)
        types = dict.fromkeys(dialect.names, pa.string()) | dict.fromkeys(numbers, pa.float64())
        converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=cells.MISSING, decimal_point=decimal)
        with self.file.open() as file:
            for batch in pyarrow.csv.open_csv(file, reading, parsing, converting):
                yield pa.Table.from_batches([batch])

    def _on_ragged(self, row: Any) -> str:
        if not row.text.strip(f' \t"{self.dialect.delimiter}'):
            return "skip"
        self.ragged_row = row
        return "error"

    def _name_the_fault(self, numbers: Sequence[str], decimal: str) -> None:
        """Go through the file again, more slowly, to say what Arrow has stumbled on."""
        with self.file.open_lines(self.options.encoding) as lines:
            for _ in lines:  # which finds text in another encoding, and a line past the limit
                pass
        self._check_quotes()
        line = self.dialect.skipped + 1
        with suppress(pa.ArrowInvalid):
            for part in self._blocks((), decimal, keep_empty_lines=True):
                for name in set(numbers).intersection(part.column_names):
                    try:
                        cells.numbers(part[name], name, decimal)
                    except cells.RowError as error:
                        raise InputError(f"line {line + error.row} {error.problem}") from None
                line += len(part)
            return
        row = self.ragged_row
        if row is None:
            raise InputError(f"has a row that is longer than the limit of {LONGEST_LINE:,} characters")
        fault = f"line {row.number} has {row.actual_columns} cells, but the table has {row.expected_columns} columns"
        if f'{self.dialect.delimiter} "' in row.text:
            fault += "; a quote counts only straight after the delimiter, so remove the space before it"
        elif '\\"' in row.text:
            fault += '; a quote inside a cell must be written as "" and not as \\", which Spark does with escape=\'"\''
        elif row.number == self.dialect.skipped + 1 and row.actual_columns == row.expected_columns + 1:
            fault += "; the header lacks a name, as R's does for row names unless it is given col.names=NA"
        raise InputError(fault)


def _head(file: File, encoding: str | None) -> tuple[str, bool]:
    """The first lines, and whether they are all. A document in quotes may take many, so a few rows must be whole."""
    with file.open_lines(encoding) as source:
        lines = []
        size = n_quotes = n_rows = 0
        for line in source:
            lines.append(line)
            size += len(line)
            n_quotes += line.count('"')
            n_rows += n_quotes % 2 == 0
            is_ample = len(lines) >= SAMPLE_LINES or size > SAMPLE_CHARACTERS
            if is_ample and (n_rows >= LEAST_SAMPLE_ROWS or size > 2 * LONGEST_LINE):
                break
        return "".join(lines), next(source, None) is None


def _stated_labels(dialect: Dialect) -> list[str]:
    """The Python MIML library puts the number of labels, which come last, alone on the line above the header."""
    said = [cell.strip() for row in dialect.above for cell in row if cell.strip()]
    count = int(said[0]) if len(said) == 1 and said[0].isdecimal() and len(said[0]) < 7 else 0
    return dialect.names[-count:] if 0 < count < len(dialect.names) - 1 else []


def _may_hold(column: pa.ChunkedArray, signs: bytes) -> bool:
    """From the bytes of a column of text, which is many times faster than searching each cell."""
    if not pa.types.is_string(column.type):
        return False
    contents = (bytes(chunk.buffers()[2] or b"") for chunk in column.chunks)
    return any(sign in content for content in contents for sign in signs)


def _is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.string() else column.is_null()


def _decimal(dialect: Dialect, numbers: set[str]) -> str:
    places = [place for place, name in enumerate(dialect.names) if name in numbers]
    said = [row[place].strip() for row in dialect.rows for place in places]
    with_comma = [cell for cell in said if "," in cell and cells.is_number(cell)]
    if not with_comma or sum("." in cell for cell in said) > len(with_comma):
        return "."
    if all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma):
        raise InputError(
            f"the comma in {with_comma[0]!r} may mark decimals or thousands; give the {option('decimal')} mark"
        )
    return ","
