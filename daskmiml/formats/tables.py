"""Open a file of any table format, and read one or several such files as bags."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError
from daskmiml.formats import delimited, frames, parquet, spreadsheets
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.documents import DocumentCollector
from daskmiml.formats.faults import NoRowsError, naming
from daskmiml.formats.files import File
from daskmiml.formats.options import ReadOptions, Request, option
from daskmiml.formats.resolving import resolve
from daskmiml.formats.schema import Schema
from daskmiml.formats.table import Table, add_file, check_no_totals
from daskmiml.runtime.tasks import compute_in_order, constant, task
from daskmiml.storage.writer import Writer

DELIMITED = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm")
# For each ending, the options that say how its bytes become cells.
OPTIONS: dict[str, set[str]] = {
    **{ending: {"header", "delimiter", "decimal", "encoding"} for ending in DELIMITED},
    **{ending: set() for ending in PARQUET},
    **{ending: {"encoding"} for ending in JSON_LINES},
    **{ending: {"header", "sheet", "decimal"} for ending in WORKBOOKS},
}
FILE_COLUMN = "file"  # as `bag_column`, it makes each file a bag
PART = re.compile(r"(part|shard|chunk).*|.*\d+-of-\d+.*")  # how tools name the pieces into which they cut one table
TASK_BYTES = 64_000_000  # of a Parquet file that one task decodes whole


def open_table(file: File, options: ReadOptions, *, is_one_of_several: bool = False) -> Table:
    if file.ending in PARQUET:
        table = parquet.open_table(file)
    elif file.ending in JSON_LINES:
        table = frames.open_json_lines(file, options)
    elif file.ending in WORKBOOKS:
        table = spreadsheets.open_table(file, options)
    else:
        table = delimited.open_table(file, options)
    return _with_its_place(table, file, options, is_one_of_several)


def read_table(table: Table, request: Request, writer: Writer | None) -> Bags:
    collector = _collector(table, request, writer)
    add_file(collector, table.batches(collector.schema))
    return _finish(collector, table)


def read_files(files: list[File], request: Request, writer: Writer | None) -> Bags:
    """The parts of one table. The first that has rows decides the schema, which the others must fit."""
    options = replace(request.options, labels=None, encoder=None, label_names=None)  # tasks need none of them
    if len(files) == 1:
        return read_table(open_table(files[0], options), request, writer)
    are_parts = all(PART.fullmatch(file.stem) for file in files)
    files = [file for file in files if file.ending in PARQUET or not file.is_empty()] or files  # as Spark leaves some
    for file in files:
        with naming(file.name):
            first = open_table(file, options, is_one_of_several=True)
            if len(first.sample) or file is files[-1]:
                collector = _collector(first, request, writer)
                break
    schema = collector.schema
    if schema.bag is None and not are_parts:
        advice = f"if each file is a bag, give {FILE_COLUMN!r} as the {option('bag_column')}"
        if request.options.labels is not None:
            raise InputError(f"its tables have no bag column to join the labels on; {advice}")
        schema.notes.append(f"There are several files; {advice}.")
    decoded: Iterator[Sequence[Batch] | Iterator[Batch]]
    if all(_is_worth_a_task(file) for file in files):
        shared = constant(schema)
        tasks = (task(_decode, constant(file), constant(options), shared) for file in files)
        decoded = compute_in_order(tasks, len(files), "Reading")
    else:
        decoded = (_batches(file, options, schema) for file in files)
    for file in files:
        with naming(file.name):
            add_file(collector, next(decoded))
            if collector.continued_bag is not None and not are_parts and file.ending not in PARQUET:
                raise InputError(
                    f"the bag {collector.continued_bag!r} is in an earlier file too; if it is the same bag, "
                    "join the files or name them part-1, part-2..., and otherwise give it another id"
                )
    return _finish(collector, first)


def _collector(table: Table, request: Request, writer: Writer | None) -> Collector:
    if len(table.sample) == 0:
        for _ in table.parts(()):  # which names a fault in the first rows
            pass
        raise NoRowsError("has no rows of data")
    schema = resolve(table.columns(), request, table.declared, may_be_text=True)
    schema.notes[:0] = table.notes
    if schema.bag is None:
        schema.notes.append("There is no bag column, so each row is a bag.")
    return (DocumentCollector if schema.text else Collector)(schema, request.options, writer)


def _finish(collector: Collector, table: Table) -> Bags:
    bags = collector.finish()
    if collector.schema.bag in table.untyped and not collector.schema.text:
        check_no_totals(bags)
    return bags


def _is_worth_a_task(file: File) -> bool:
    return file.ending in PARQUET and file.archive is None and file.place.stat().st_size <= TASK_BYTES


def _batches(file: File, options: ReadOptions, schema: Schema) -> Iterator[Batch]:
    table = open_table(file, options, is_one_of_several=True)
    if table.declared.class_names.get(schema.labels or "") != schema.class_names and len(table.sample):
        raise InputError(f"has other class names for {schema.labels!r} than the first file")
    yield from table.batches(schema)


def _decode(file: File, options: ReadOptions, schema: Schema) -> list[Batch]:
    return list(_batches(file, options, schema))


def _with_its_place(table: Table, file: File, options: ReadOptions, is_one_of_several: bool) -> Table:
    """Folders named like key=value are columns too, as Spark and Hive write them. So is the file's name, if asked."""
    pairs = [folder.partition("=") for folder in PurePosixPath(file.name).parts[:-1] if "=" in folder]
    cells = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, _, value in pairs}
    if is_one_of_several and options.bag_column == FILE_COLUMN:
        cells[FILE_COLUMN] = file.stem
    cells = {key: cell for key, cell in cells.items() if key not in table.sample.column_names}
    if not cells:
        return table

    def completed(part: pa.Table) -> pa.Table:
        for key, cell in cells.items():
            part = part.append_column(key, pa.array([cell] * len(part), pa.string()))
        return part

    return replace(table, sample=completed(table.sample), parts=lambda numbers: map(completed, table.parts(numbers)))
