"""Excel workbooks. A sheet is read as the CSV file that Excel would save of it, so the same rules hold for both."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from daskmiml.errors import InputError, some
from daskmiml.formats import delimited
from daskmiml.formats.faults import NoRowsError
from daskmiml.formats.files import File
from daskmiml.formats.options import ReadOptions, check_limit, option
from daskmiml.formats.table import Table

MOST_XML_BYTES = 500_000_000  # unpacked; openpyxl holds a workbook in memory, at several times that


def open_table(file: File, options: ReadOptions) -> Table:
    text = io.StringIO()
    csv.writer(text).writerows(_rows(_sheet(file, options.sheet)))
    saved = File("sheet.csv", file.place, content=text.getvalue().encode())
    return delimited.open_table(saved, replace(options, delimiter=",", encoding=None))


def _sheet(file: File, wanted: str | None) -> Any:
    import openpyxl

    with file.open_seekable() as source, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and drop-down lists that it would lose if it saved the file
        unpacked = sum(member.file_size for member in zipfile.ZipFile(source).infolist())
        check_limit(unpacked, MOST_XML_BYTES, "bytes once unpacked")
        try:
            values = openpyxl.load_workbook(source, data_only=True)
            formulas = openpyxl.load_workbook(source, read_only=True)
        except Exception as error:  # openpyxl raises many kinds
            raise InputError(f"can't be read as an Excel workbook: {error}") from error
        filled = [sheet.title for sheet in values.worksheets if _filled_cells(sheet)]
        if wanted is not None and wanted not in filled:
            raise InputError(f"has no filled sheet {wanted!r} for {option('sheet')}, only {some(filled, 20)}")
        if not filled:
            raise NoRowsError("is empty")
        if wanted is None and len(filled) > 1:
            raise InputError(f"has the sheets {some(filled, 8)}; name one in {option('sheet')}")
        title = wanted or filled[0]
        _check_formulas(values[title], formulas[title])
    return values[title]


def _filled_cells(sheet: Any) -> dict[tuple[int, int], Any]:
    """By row and column. `iter_rows` would make every cell of a sheet that is merely formatted to its end."""
    return {place: cell.value for place, cell in sheet._cells.items() if cell.value is not None}


def _check_formulas(values: Any, formulas: Any) -> None:
    """A program that writes a formula doesn't work it out, and its cell would pass for a blank one."""
    formulas.reset_dimensions()
    for cell in (cell for row in formulas.iter_rows() for cell in row if cell.data_type == "f"):
        result = values[cell.coordinate]
        if result.value is None and result.data_type == "n":
            raise InputError(f"the formula in {cell.coordinate} has no value; open the file in Excel and save it")


def _rows(sheet: Any) -> Iterator[list[Any]]:
    filled = _filled_cells(sheet)
    last_row = max(row for row, _ in filled)
    columns = sorted({column for _, column in filled})
    # A cell that is merged downwards speaks for each of its rows.
    for merged in sheet.merged_cells.ranges:
        for row in range(merged.min_row + 1, min(merged.max_row, last_row) + 1):
            filled[row, merged.min_col] = filled.get((merged.min_row, merged.min_col))
    for row in range(1, last_row + 1):
        yield [_as_shown(filled.get((row, column)), sheet, row, column) for column in columns]


def _as_shown(value: Any, sheet: Any, row: int, column: int) -> Any:
    """A whole number may be formatted with leading zeros, as ids are."""
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        return value
    shown = sheet.cell(row, column).number_format
    return str(int(value)).zfill(len(shown) if set(shown) == {"0"} else 0)
