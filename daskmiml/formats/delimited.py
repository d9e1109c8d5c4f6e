"""CSV and TSV as people save them. Arrow parses the file; a look at its first rows decides how."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.errors import InputError
from daskmiml.formats import table
from daskmiml.formats.collect import Collector
from daskmiml.formats.columns import assign_roles, kind_of
from daskmiml.formats.delimited_shape import Shape, find_shape, is_number
from daskmiml.formats.options import BATCH_BYTES, ReadOptions, open_bytes, option
from daskmiml.formats.tags import BLANKS

NUMBER_LIST = re.compile(r"\s*\[\s*[-+.\d]")
LIKE_A_NUMBER = re.compile(r"[^\w\[]*\d[\d\s.,'\u2019]*([eE][+-]?\d+)?[^\w\]]*|[+-]?inf")
TOTALS = ("total", "totals", "grand_total", "sum")
MISSING = ["", " ", *sorted({form for word in BLANKS for form in (word, word.upper(), word.title())} | {"NaN"})]


def read(path: str, collector: Collector) -> Bags:
    options = collector.options
    shape = find_shape(path, options)
    columns = list(zip(*shape.rows, strict=True))
    sample = pa.table(list(map(_typed, columns)), shape.names)
    roles = assign_roles(sample, options, shape.stated_labels())

    listed = {name for name in roles.features if kind_of(sample[name]) == "list"}
    numbers, cells = (
        [name for name in roles.features if name not in listed],
        dict(zip(shape.names, columns, strict=True)),
    )
    decimal = options.decimal or _decimal([cell.strip() for name in numbers for cell in cells[name]])
    parts = (_with_lists(part, listed) for part in tables(path, shape, options, numbers, decimal))
    batches = (table.to_batch(part, roles, options) for part in parts)
    bags = table.collect(batches, roles, table.feature_names(sample, roles), collector)
    last = str(bags.id_column[-1])
    if len(bags) > 1 and folded(last) in TOTALS and bags.sizes[-1] == 1 and not bags.labelled[-1]:
        raise InputError(f"its last row, {last!r}, looks like a spreadsheet's totals; delete it, or give it another id")
    return bags


def tables(path: str, shape: Shape, options: ReadOptions, numbers: list[str], decimal: str = ".") -> Iterator[pa.Table]:
    """The file a block at a time, with the columns `numbers` as floats and the rest as text."""
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f' \t"{shape.delimiter}') else "skip"

    reading = pyarrow.csv.ReadOptions(
        use_threads=False,
        block_size=max(BATCH_BYTES // 2, 4 * sum(map(len, shape.rows[0]))),
        skip_rows=shape.skipped,
        column_names=shape.names,
        encoding="utf8" if options.encoding == "utf-8-sig" else options.encoding,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=shape.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
    )
    types = dict.fromkeys(shape.names, pa.string()) | dict.fromkeys(numbers, pa.float64())
    converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=decimal)
    try:
        with open_bytes(path) as file:
            for batch in pyarrow.csv.open_csv(file, reading, parsing, converting):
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


def _typed(cells: tuple[str, ...]) -> pa.Array:
    """The sample of a column, typed just well enough to tell its role.

    A column with a slip in it, or a unit or sign on each number, is still meant as numbers: Arrow names the line.
    """

    def value(cell: str) -> float | None:
        if is_number(cell):
            return float(cell.replace(",", "."))
        return None if cell.strip().lower() in BLANKS else 0.5

    if NUMBER_LIST.match(cells[0]):
        return pa.array([[0.0]] * len(cells))
    said = [cell.strip() for cell in cells[:60] if cell.strip().lower() not in BLANKS]
    numeric = 2 * sum(bool(LIKE_A_NUMBER.fullmatch(cell)) for cell in said) >= len(said)
    return pa.array(map(value, cells), pa.float64()) if numeric else pa.array(cells)


def _decimal(cells: list[str]) -> str:
    with_comma = [cell for cell in cells if "," in cell and is_number(cell)]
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
