"""A sheet as a table for a spreadsheet: a row for each bag, and an empty column for its labels."""

import csv
import io
import re
from typing import IO

import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.data.label_cells import as_cell
from daskmiml.display import shortened
from daskmiml.errors import InputError
from daskmiml.formats import cells
from daskmiml.formats.answers import CHOSEN, ID, KEY, LABELS, PROPOSAL, is_a_sheet, key_of, read_answers
from daskmiml.formats.label_files import LabelFile
from daskmiml.formats.options import ReadOptions
from daskmiml.formats.output import inert
from daskmiml.storage.paths import PathLike
from daskmiml.workflows.sheet_items import Item, Part

# In characters. A spreadsheet's cell holds 32,767, and counts some characters as two.
LONGEST_DOCUMENT = 10_000
LONGEST_CELL = 16_000
LIKELIEST_LABELS = 3  # fit a narrow column
UNWRITABLE = re.compile(r"[\x00-\x1f\ufffe\uffff]")  # in a workbook; and no line break, so that a row is a line
# Every column that a sheet may have, with its width in a workbook, in characters.
WIDTHS = {
    ID: 14,
    LABELS: 24,
    PROPOSAL: 20,
    "given": 20,
    "doubt": 28,
    "key_passages": 50,
    "key_instances": 70,
    "text": 90,
    "likeliest": 24,
    CHOSEN: 11,
    KEY: 18,
}


def sheet_table(items: list[Item], *, has_text: bool) -> pa.Table:
    columns = {
        ID: [item.id for item in items],
        LABELS: [""] * len(items),
        PROPOSAL: ["" if item.proposal is None else as_cell(item.proposal) for item in items],
    }
    if any(item.given is not None for item in items):
        columns["given"] = ["" if item.given is None else as_cell(item.given) for item in items]
        columns["doubt"] = [item.doubts for item in items]
    if has_text:
        columns["key_passages"] = [" ".join(_tagged(part) for part in item.parts if part.key_for) for item in items]
        columns["text"] = ["".join(part.before + part.text for part in item.parts) for item in items]
    else:
        columns["key_instances"] = ["; ".join(map(_tagged, item.parts)) for item in items]
    columns["likeliest"] = list(map(_likeliest, items))
    columns[CHOSEN] = [item.chosen for item in items]
    columns[KEY] = [key_of(item.id) for item in items]
    return pa.table({name: list(map(_fitting_a_cell, texts)) for name, texts in columns.items()})


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    text = io.StringIO()
    csv.writer(text).writerow(table.column_names)
    # In quotes, a cell stays whole where a spreadsheet also splits at semicolons.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(row.values() for row in inert(table).to_pylist())
    file.write(text.getvalue().encode("utf-8-sig"))  # without the mark, Excel doesn't take it for UTF-8


def write_workbook(table: pa.Table, file: IO[bytes]) -> None:
    """Every cell is text, so nothing is run, and nothing that is typed becomes a number or a date."""
    import openpyxl
    from openpyxl.styles import Alignment, Font

    book = openpyxl.Workbook()
    sheet = book.active
    sheet.freeze_panes = "C2"  # the header, the ids and the labels stay in view
    for column, name in enumerate(table.column_names, 1):
        for row, text in enumerate([name, *table[name].to_pylist()], 1):
            cell = sheet.cell(row, column, text or None)
            cell.data_type = "s"
            cell.number_format = "@"
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        heading = sheet.cell(1, column)
        heading.font = Font(bold=True)
        sheet.column_dimensions[heading.column_letter].width = WIDTHS[name]
    book.save(file)


def opened_sheet(path: PathLike) -> pa.Table | None:
    """None if the file isn't a sheet, or can't be read as one."""
    try:
        rows = LabelFile.open(path, ReadOptions()).rows
    except InputError:
        return None
    return rows if is_a_sheet(rows.column_names, ReadOptions()) else None


def holds_work(rows: pa.Table, bags: Bags) -> bool:
    """Whether a sheet has labels that the bags don't have yet, or anything in a column that somebody added."""
    added = [column for name, column in zip(rows.column_names, rows.columns, strict=True) if folded(name) not in WIDTHS]
    if any(map(cells.filled_cells, added)):
        return True
    try:
        answers = read_answers(rows, bags, ReadOptions())
    except InputError:
        return True
    return any(
        not bags.labelled[bag] or set(bags.labels.names_of(bag)) != set(names)
        for bag, names in zip(answers.bags.tolist(), answers.labels, strict=True)
    )


def _tagged(part: Part) -> str:
    return f"[{', '.join(part.key_for)}] {part.text}" if part.key_for else part.text


def _likeliest(item: Item) -> str:
    return ", ".join(f"{each.label} ({each.probability:.0%})" for each in item.likeliest[:LIKELIEST_LABELS])


def _fitting_a_cell(text: str) -> str:
    return shortened(UNWRITABLE.sub(" ", text), LONGEST_CELL)
