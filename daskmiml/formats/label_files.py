"""Labels from a second table, joined on the bag id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats import cells, delimited, frames, names, tables
from daskmiml.formats.bag_labels import BagLabels
from daskmiml.formats.dialect import DELIMITERS, NoHeaderError
from daskmiml.formats.faults import naming
from daskmiml.formats.files import File, files_of, holds_files
from daskmiml.formats.folders import ADVICE, sort_files
from daskmiml.formats.joining import BagFinder, find_bag_column
from daskmiml.formats.options import LABEL_FILE, ReadOptions, Request
from daskmiml.formats.resolving import Resolver
from daskmiml.formats.schema import Column, Declared, Schema
from daskmiml.formats.table import SAMPLE_ROWS, Table, without_blank_rows
from daskmiml.formats.tags import label_cells
from daskmiml.storage.paths import existing, is_path

RANKING = {"rank", "score", "predicted", "probability"}  # columns of our own results
QUALIFYING = RANKING | {"confidence", "value", "present"}  # beside a label, these may say that a bag lacks it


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
            files = sort_files(everything, None, has_labels=True).files if holds_files(place) else everything
            return cls._of_files(str(source), files, options)

    @classmethod
    def _of_files(cls, name: str, files: list[File], options: ReadOptions) -> "LabelFile":
        for file in files:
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
        rows = without_blank_rows(_concatenated(blocks)) if blocks else parts[0].sample
        return cls(name, rows, parts[0].declared, usable, parts[0].notes)


def relabelled(bags: Bags, sheet: LabelFile, request: Request) -> Bags:
    """A bag that the file lacks is unlabelled. One that has several rows of names gets them all."""
    finder = BagFinder(bags.ids)
    with naming(sheet.name):
        sheet = _with_its_first_row(sheet, finder)
        if len(sheet.rows) == 0:
            raise InputError("has no rows of data")
        schema = _schema(sheet, finder, request, bags.schema.get("bag", []))
        assert schema.bag is not None
        labels = BagLabels(schema, request.options, adds_up=True)
        try:
            numbers = finder.numbers(sheet.rows[schema.bag])
            said = label_cells(sheet.rows, schema)
        except cells.RowError as error:
            raise error.placed(0) from None
        assert said is not None
        _check_are_true_labels(schema, request, has_repeats=len(np.unique(numbers)) < len(numbers))
        labels.add(numbers, said, np.arange(len(numbers)) + 1)
        notes = [*bags.notes, *sheet.notes]
        result = labels.finish(bags.ids, "row", notes)
    roles = {role: columns for role, columns in bags.schema.items() if not role.startswith("label")}
    roles |= {f"label file's {role}": columns for role, columns in schema.roles().items()}
    return replace(bags, labels=result, notes=list(dict.fromkeys(notes)), schema=roles)


def _open_sheet(file: File, options: ReadOptions) -> Table:
    """The delimiter that was given may be the data's alone. Without a header, the join shows if that was right."""

    def opened(header: bool | None) -> Table:
        given = replace(options, header=header)
        if file.ending in (*tables.PARQUET, *tables.JSON_LINES, *tables.WORKBOOKS):
            return tables.open_table(file, given)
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
    """What was taken for a header is a row, if it starts with the id of a bag."""
    header = sheet.rows.column_names
    is_numbered = header == [str(place) for place in range(len(header))]
    if not sheet.has_guessed_header or is_numbered or names.names_a_role(header[0]) or finder.number(header[0]) < 0:
        return sheet
    numbered = [str(place) for place in range(len(header))]
    first = pa.table([["" if name.startswith("Unnamed: ") else name] for name in header], numbered)
    return replace(sheet, rows=pa.concat_tables([first, sheet.rows.rename_columns(numbered)]))


def _schema(sheet: LabelFile, finder: BagFinder, request: Request, data_bag: list[str]) -> Schema:
    rows = sheet.rows
    columns = [
        Column(name, _kind(column), column) for name, column in zip(rows.column_names, rows.columns, strict=True)
    ]
    resolver = Resolver(columns, request.only(LABEL_FILE), sheet.declared)
    resolver.find_labels()
    schema = resolver.schema
    candidates = [resolver.columns[name] for name in resolver.picks["bag_column"] or resolver.free]
    schema.bag = find_bag_column(candidates, finder, usual=[*resolver.picks["bag_column"], *data_bag, "bag_id"])
    resolver.take([schema.bag])
    if schema.labels is None and not schema.label_columns:
        resolver.guess_labels_of_a_sheet()
    resolver.check_label_options()
    schema.carried = {}
    return schema


def _kind(column: pa.ChunkedArray) -> cells.Kind:
    """From its distinct cells, since a rare label's column may be blank for thousands of rows."""
    values = column if pa.types.is_nested(column.type) else pa.chunked_array([column.unique()])
    return cells.kind_of(values[:SAMPLE_ROWS], untyped=False)


def _check_are_true_labels(schema: Schema, request: Request, *, has_repeats: bool) -> None:
    """A ranking lists each bag's likeliest labels, most of which it doesn't have."""
    if schema.labels is None or folded(schema.labels) == "labels":
        return
    ignored = set(map(folded, request.options.ignore_columns or ()))
    beside = {folded(name) for name in schema.roles().get("left out", [])} - ignored
    if len(beside & RANKING) > 1 or (has_repeats and beside & QUALIFYING):
        columns = some(sorted(beside & QUALIFYING), 8)
        raise InputError(
            f"has the columns {columns}, as a ranking does, so not every label in it need be true; "
            "keep only the rows that are right, and delete those columns"
        )
