"""Labels from a second table, joined on the bag id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.offers import recorded
from daskmiml.errors import InputError, counted
from daskmiml.formats import answers, cells, delimited, frames, names, tables
from daskmiml.formats.bag_groups import BagGroups, count_differing, first_known
from daskmiml.formats.bag_labels import BagLabels
from daskmiml.formats.dialect import DELIMITERS, NoHeaderError
from daskmiml.formats.faults import naming
from daskmiml.formats.files import File, files_of, holds_files
from daskmiml.formats.folders import ADVICE, sort_files
from daskmiml.formats.joining import BagFinder
from daskmiml.formats.options import LABEL_FILE, ReadOptions, Request, option
from daskmiml.formats.schema import Declared
from daskmiml.formats.sheet_roles import check_are_true_labels, resolve_sheet
from daskmiml.formats.table import SAMPLE_ROWS, Table, without_blank_rows
from daskmiml.formats.tags import label_cells
from daskmiml.storage.paths import existing, is_path


@dataclass(frozen=True)
class LabelFile:
    """Read whole, before the data, so that options may name its columns and its faults show at once."""

    name: str
    rows: pa.Table
    declared: Declared
    options: set[str]  # those that it can use
    notes: Sequence[str] = ()
    has_guessed_header: bool = False

    @classmethod
    def open(cls, source: Any, options: ReadOptions) -> "LabelFile":
        if isinstance(source, File):
            with naming(source.name):
                return cls._of_files(source.name, [source], options)
        if frames.is_frame(source) or hasattr(source, "items"):
            with naming("the labels"):
                return cls._of_tables("the labels", [frames.open_labels(source)], LABEL_FILE)
        if not is_path(source):
            raise InputError(f"the labels must be a file, a data frame or a dictionary, got {type(source).__name__}")
        place = existing(source)
        with naming(source), files_of(place) as everything:
            files = sort_files(everything, [], has_labels=True).files if holds_files(place) else everything
            return cls._of_files(str(source), files, options)

    @classmethod
    def _of_files(cls, name: str, files: list[File], options: ReadOptions) -> "LabelFile":
        for file in files:
            if file.ending in (".html", ".htm"):
                raise InputError("a page holds no labels; open it, press Save, and give the file that it downloads")
            if file.ending in (".json", ".xls", ".ods", ".numbers"):
                raise InputError(ADVICE[file.ending])
            if file.ending in (*ADVICE, ".npz", ".mat", ".arff"):
                raise InputError(f"labels come in a table, such as .csv, .xlsx or .parquet, and not in {file.ending}")
        usable = LABEL_FILE.union(*(tables.OPTIONS.get(file.ending, tables.OPTIONS[".csv"]) for file in files))
        opened = cls._of_tables(name, [_open_sheet(file, options) for file in files], usable - {"decimal"})
        return replace(opened, has_guessed_header="header" in usable and options.header is None)

    @classmethod
    def _of_tables(cls, name: str, parts: list[Table], usable: set[str]) -> "LabelFile":
        blocks = [block for table in parts for block in table.parts(())]
        if len({frozenset(block.column_names) for block in blocks}) > 1:
            raise InputError("its parts have different columns")
        if any(table.declared.class_names != parts[0].declared.class_names for table in parts):
            raise InputError("its parts have different class names")
        rows = without_blank_rows(_concatenated(blocks)) if blocks else parts[0].sample
        return cls(name, rows, parts[0].declared, usable, parts[0].notes)


def relabelled(bags: Bags, sheet: LabelFile, request: Request) -> Bags:
    """A bag that the file lacks is unlabelled. One that has several rows of names gets them all."""
    if answers.is_a_sheet(sheet.rows.column_names, request.options):
        return _answered(bags, sheet, request)
    finder = BagFinder(bags.ids)
    with naming(sheet.name):
        sheet = _with_its_first_row(sheet, finder)
        if len(sheet.rows) == 0:
            raise InputError("has no rows of data")
        schema = resolve_sheet(sheet.rows, sheet.declared, finder, request, bags.schema.get("bag", []))
        assert schema.bag is not None
        labels = BagLabels(schema, request.options, adds_up=True)
        try:
            numbers = finder.numbers(sheet.rows[schema.bag])
            said = label_cells(sheet.rows, schema)
        except cells.RowError as error:
            raise error.placed(0) from None
        assert said is not None
        check_are_true_labels(sheet.rows, numbers, schema, request)
        labels.add(numbers, said, np.arange(len(numbers)) + 1)
        notes = [*bags.notes, *sheet.notes, *schema.notes]
        result = recorded(bags, labels.finish(bags.ids, "row", notes))
        groups = BagGroups(schema, request.options)
        if schema.group is not None:
            groups.add(numbers, cells.groups(sheet.rows[schema.group], verbatim=schema.verbatim))
        of_the_sheet = groups.finish(bags.ids, notes)
    # Groups that the bags have already stand, unless the user has named the sheet's.
    if not groups.was_named and (n_differing := count_differing(bags.groups, of_the_sheet)):
        advice = f"to take the file's, give {option('group_column')}"
        notes.append(f"The label file has another group for {counted(n_differing, 'bag')}; {advice}.")
    both = (of_the_sheet, bags.groups) if groups.was_named else (bags.groups, of_the_sheet)
    roles = {role: columns for role, columns in bags.schema.items() if not role.startswith("label")}
    roles |= {f"label file's {role}": columns for role, columns in schema.roles().items()}
    return replace(bags, labels=result, groups=first_known(*both), notes=list(dict.fromkeys(notes)), schema=roles)


def _answered(bags: Bags, sheet: LabelFile, request: Request) -> Bags:
    """From a sheet that `suggest` wrote."""
    with naming(sheet.name):
        found = answers.read_answers(sheet.rows, bags, request.options)
        labels = answers.answered_labels(bags, found)
    return replace(bags, labels=labels, notes=[*bags.notes, *sheet.notes, *found.notes])


def _open_sheet(file: File, options: ReadOptions) -> Table:
    """The delimiter that was given may be the data's alone. Without a header, the join shows if that was right."""

    def opened(header: bool | None) -> Table:
        given = replace(options, header=header)
        if file.ending in (*tables.PARQUET, *tables.JSON_LINES, *tables.WORKBOOKS):
            return tables.open_table(file, given)
        given = replace(given, encoding=options.encoding or answers.saved_encoding(file))
        return delimited.open_table(file, given, other_delimiters=DELIMITERS)

    try:
        return opened(options.header)
    except NoHeaderError:
        return opened(False)


def _concatenated(blocks: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(blocks, promote_options="permissive") if len(blocks) > 1 else blocks[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # ids are numbers in one block and text in another
        columns = blocks[0].column_names
        return pa.concat_tables(pa.table({name: _text(block[name]) for name in columns}) for block in blocks)


def _text(column: pa.ChunkedArray) -> pa.Array:
    coded = cells.distinct(column)
    return pa.array(coded.values, pa.string()).take(coded.codes)


def _with_its_first_row(sheet: LabelFile, finder: BagFinder) -> LabelFile:
    """What was taken for a header is a row, if it has the id of a bag, or a label that comes again below it."""
    header = sheet.rows.column_names
    is_numbered = header == [str(place) for place in range(len(header))]

    def is_a_cell(name: str, column: pa.ChunkedArray) -> bool:
        below = cells.distinct(column[:SAMPLE_ROWS]).values
        is_an_id = finder.number(name) >= 0 and all(finder.number(cell) >= 0 for cell in below[:3])
        return is_an_id or (name in below and not cells.is_number(name))

    first_name = header[0] if header else ""
    is_a_header = names.names_a_role(first_name) or names.suggests_an_id(first_name) or "Unnamed: " in first_name
    if not sheet.has_guessed_header or is_numbered or first_name == "bag_id":
        return sheet
    if is_a_header and finder.number(first_name) < 0:
        return sheet
    if not any(map(is_a_cell, header, sheet.rows.columns)) and finder.number(first_name) < 0:
        return sheet
    numbered = [str(place) for place in range(len(header))]
    first = pa.table([["" if name.startswith("Unnamed: ") else name] for name in header], numbered)
    return replace(sheet, rows=pa.concat_tables([first, sheet.rows.rename_columns(numbered)]))
