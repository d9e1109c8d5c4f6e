"""CSV and TSV as people save them. Arrow parses the file; a look at its first rows decides how."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.errors import InputError
from daskmiml.formats import table
from daskmiml.formats.collect import Collector
from daskmiml.formats.columns import BAG_NAMES, LABELS_NAMES, assign_roles
from daskmiml.formats.options import (
    BATCH_BYTES,
    LONGEST_LINE,
    MOST_FEATURES,
    MOST_LABELS,
    ReadOptions,
    check_limit,
    open_bytes,
    open_lines,
    option,
)
from daskmiml.formats.tags import BLANKS

SAMPLE_LINES, SAMPLE_CHARACTERS = 300, 1_000_000
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
TOTALS = ("total", "totals", "grand_total", "sum")
MISSING = ["", " ", *sorted({form for word in BLANKS for form in (word, word.upper(), word.title())} | {"NaN"})]


class Shape(NamedTuple):
    delimiter: str
    names: list[str]
    skipped: int  # lines, up to and with the header
    rows: list[list[str]]  # the first few
    above: list[list[str]]  # the rows over the header


def read(path: str, collector: Collector) -> Bags:
    options = collector.options
    shape = find_shape(path, options)
    columns = dict(zip(shape.names, zip(*shape.rows, strict=True), strict=True))
    numeric = {name for name, cells in columns.items() if _mostly_numbers(cells)}
    listed = {name for name, cells in columns.items() if re.match(r"\s*\[\s*[-+.\d]", cells[0])}
    sample = pa.table(
        [
            _typed(cells, name in numeric, name in listed)
            for name, cells in zip(shape.names, zip(*shape.rows, strict=True), strict=True)
        ],
        shape.names,
    )
    # The Python MIML library puts the number of labels, which come last, alone on the line above the header.
    stated = [cell for row in shape.above for cell in row if cell.strip()]
    n_labels = int(stated[0]) if len(stated) == 1 and stated[0].strip().isdecimal() else 0
    roles = assign_roles(sample, options, n_labels if n_labels < len(shape.names) - 1 else 0)

    listed &= set(roles.features)
    numbers = [name for name in roles.features if name not in listed]
    decimal = options.decimal or _decimal([cell.strip() for name in numbers for cell in columns[name]])
    parts = (_with_lists(part, listed) for part in tables(path, shape, options, numbers, decimal))
    batches = (table.to_batch(part, roles, options) for part in parts)
    bags = table.collect(batches, roles, table.feature_names(sample, roles), collector)
    if (
        len(bags) > 1
        and folded(last := str(bags.id_column[-1])) in TOTALS
        and bags.sizes[-1] == 1
        and not bags.labelled[-1]
    ):
        raise InputError(f"its last row, {last!r}, looks like a spreadsheet's totals; delete it, or give it another id")
    return bags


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
    if (
        len(shape.names) == 1
        and not given
        and any(re.search(r"[\t;,|]", row[0]) or " " in row[0].strip() for row in shape.rows[:1])
    ):
        raise InputError(f"has no header that its rows fit; check the first lines, or give the {option('delimiter')}")
    check_limit(len(shape.names), MOST_FEATURES + MOST_LABELS, "columns")
    return shape


def tables(path: str, shape: Shape, options: ReadOptions, numbers: list[str], decimal: str = ".") -> Iterator[pa.Table]:
    """The file a block at a time, with the columns `numbers` as floats and the rest as text."""
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f' \t"{shape.delimiter}') else "skip"

    encoding = "utf8" if options.encoding == "utf-8-sig" else options.encoding
    block_size = max(BATCH_BYTES // 2, 4 * sum(map(len, shape.rows[0])))
    types = dict.fromkeys(shape.names, pa.string()) | dict.fromkeys(numbers, pa.float64())
    try:
        with open_bytes(path) as file:
            for batch in pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=block_size,
                    skip_rows=shape.skipped,
                    column_names=shape.names,
                    encoding=encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=shape.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
                ),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=decimal),
            ):
                columns = [_as_text(column) if column.type == pa.string() else column for column in batch.columns]
                yield pa.table(columns, shape.names)
    except pa.ArrowInvalid as error:
        raise InputError(_explain(str(error), shape, ragged)) from error


def _explain(message: str, shape: Shape, ragged: list[Any]) -> str:
    if "Expected" in message and ragged:
        row = ragged[-1]
        return f"line {row.number} has {row.actual_columns} cells, but the header has {row.expected_columns}"
    if "straddl" in message:
        return "has a line far longer than the first ones, or a quote that is never closed"
    if "UTF8" in message:
        return f"isn't utf-8 text; name its {option('encoding')}"
    if found := re.search(r"column #(\d+): Row #(\d+): .*invalid value (.*)", message):
        return f"line {found[2]} has {found[3][:40]} in {shape.names[int(found[1])]!r}, which isn't a number"
    return message


def _as_text(column: pa.Array) -> pa.Array:
    """Blank is null, and the apostrophe that kept a cell from being a formula goes."""
    if pc.any(pc.starts_with(column, "'")).as_py():
        column = pc.replace_substring_regex(column, r"^'([=+@-])", r"\1")
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)


def _try_delimiter(lines: list[str], delimiter: str) -> Shape | None:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(row, reader.line_num) for row in reader if any(map(str.strip, row))]
    except csv.Error:
        return None
    if len(rows) < 2:
        return None
    width = Counter(len(row) for row, _ in rows[::-1]).most_common(1)[0][0]
    # A title is short, or padded with empty cells. A row that names a role is the header whatever its width.
    headers = [
        at
        for at, (row, _) in enumerate(rows[:-1])
        if len(row) > 1 and _names_roles(row) and 2 * _filled(row) > len(row)
    ]
    headers = headers[:1] or [
        at
        for at, (row, _) in enumerate(rows[:-1])
        if len(row) == width and _filled(row) >= max(width - 1, min(width, 2))
    ]
    if not headers or (headers[0] > 0 and sum(map(_is_number, rows[headers[0] - 1][0])) > 2):
        return None
    names, skipped = [name.strip() for name in rows[headers[0]][0]], rows[headers[0]][1]
    numbers = [name for name in names if _is_number(name)]
    if (
        numbers
        and not _names_roles(names)
        and numbers not in ([str(n + first) for n in range(len(numbers))] for first in (0, 1))
    ):
        return None
    body = [row for row, _ in rows[headers[0] + 1 :] if len(row) == len(names)] or [[""] * len(names)]
    names = [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    return Shape(delimiter, names, skipped, body, [row for row, _ in rows[: headers[0]]])


def _names_roles(row: list[str]) -> bool:
    return any(folded(cell) in BAG_NAMES + LABELS_NAMES[:2] for cell in row)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def _mostly_numbers(cells: tuple[str, ...]) -> bool:
    """A column with a slip in it, or a unit or sign on each number, is still meant as numbers: Arrow names the line."""
    said = [cell for cell in cells[:60] if cell.strip().lower() not in BLANKS]
    return 2 * sum(
        bool(re.fullmatch(r"[^\w\[]*\d[\d\s.,'\u2019]*([eE][+-]?\d+)?[^\w\]]*|[+-]?inf", cell.strip())) for cell in said
    ) >= len(said)


def _typed(cells: tuple[str, ...], numeric: bool, listed: bool) -> pa.Array:
    """The sample of a column, typed just well enough to tell its role."""
    if listed:
        return pa.array([[0.0]] * len(cells))
    if numeric:
        return pa.array(
            [
                float(cell.replace(",", ".")) if _is_number(cell) else None if cell.strip().lower() in BLANKS else 0.5
                for cell in cells
            ],
            pa.float64(),
        )
    return pa.array(cells)


def _decimal(cells: list[str]) -> str:
    with_comma = [cell for cell in cells if "," in cell and _is_number(cell)]
    if not with_comma or sum("." in cell for cell in cells) > len(with_comma):
        return "."
    if all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma):
        raise InputError(
            f"the comma in {with_comma[0]!r} may mark decimals or thousands; give the {option('decimal')} mark"
        )
    return ","


def _with_lists(part: pa.Table, names: set[str]) -> pa.Table:
    for name in names:
        cells = pc.split_pattern_regex(pc.utf8_trim(part[name], "[] \t\r\n"), r"[\s,]+")
        part = part.set_column(part.column_names.index(name), name, cells.cast(pa.list_(pa.float64())))
    return part
