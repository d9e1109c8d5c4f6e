"""Write tables of results as CSV or Parquet, by the file's ending."""

from collections.abc import Iterable
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from daskmiml.data.labels import Labels
from daskmiml.errors import InputError
from daskmiml.formats.dialect import OUR_HEADER
from daskmiml.formats.names import label_column
from daskmiml.storage.files import Output
from daskmiml.storage.paths import PathLike, locate

RANKING_COLUMNS = ["bag_id", "rank", "label", "score", "predicted"]
PER_BAG_COLUMNS = ["bag_id", "predicted", "unfamiliar"]
PART_CELLS = 4_000_000  # of labels, made dense at a time


def ranking_output(path: PathLike, *, overwrite: bool) -> Output:
    """A ranking of either form may replace one of the other."""
    by_entry = table_output(path, "ranking", RANKING_COLUMNS, overwrite=overwrite)
    by_bag = table_output(path, "ranking", PER_BAG_COLUMNS, overwrite=overwrite)

    def is_ranking(file: IO[bytes]) -> bool:
        if by_entry.is_kind(file):
            return True
        file.seek(0)
        return by_bag.is_kind(file)

    return by_entry._replace(is_kind=is_ranking)


def table_output(path: PathLike, kind: str, first_columns: list[str], *, overwrite: bool) -> Output:
    """A kind of table that is known by its first columns."""
    parquet = is_parquet(path)
    return Output(path, kind, lambda file: _columns(file, parquet)[: len(first_columns)] == first_columns, overwrite)


def write_label_file(ids: np.ndarray, labels: Labels, path: PathLike, *, overwrite: bool) -> None:
    """A column for each label, since a list of names can't say that a cell is unknown."""
    parquet = is_parquet(path)

    def is_label_file(file: IO[bytes]) -> bool:
        columns = _columns(file, parquet)
        return columns[:2] == OUR_HEADER or columns == ["bag_id", "labels"]

    def table(rows: slice) -> pa.Table:
        part = labels.take(rows)
        columns = [pa.array(ids[rows].tolist(), pa.string()), pa.array(part.labelled.astype(np.int8))]
        return pa.table([*columns, *mark_columns(part)], [*OUR_HEADER, *map(label_column, labels.names)])

    size = PART_CELLS // max(len(labels.names), 1)
    tables = (table(slice(start, start + size)) for start in range(0, len(ids), size))
    write_tables(tables, Output(path, "label file", is_label_file, overwrite))


def mark_columns(labels: Labels) -> list[pa.Array]:
    """For each label 0, 1, or null where it is unknown."""
    return [pa.array(column, pa.float32(), from_pandas=True).cast(pa.int8()) for column in np.asarray(labels).T]


def ranking_table(entries: dict[str, np.ndarray], ids: np.ndarray, label_names: list[str]) -> pa.Table:
    """`entries` has the ranking's columns and any further ones, with bags and labels as numbers."""
    columns = {"bag_id": pa.array(ids.tolist()).cast(pa.string()).take(entries["bag"]), **entries}
    columns["label"] = pa.array(label_names, pa.string()).take(entries["label"])
    del columns["bag"]
    return pa.table(columns)


def write_tables(tables: Iterable[pa.Table], output: Output) -> None:
    with output.writing() as file:
        stream_tables(tables, file, parquet=is_parquet(output.path))


def stream_tables(tables: Iterable[pa.Table], file: IO[bytes], *, parquet: bool) -> None:
    """Write one or more tables with the same columns as one file, holding one at a time."""
    tables = iter(tables)
    first = next(tables)
    make = pyarrow.parquet.ParquetWriter if parquet else pyarrow.csv.CSVWriter
    with make(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table if parquet else inert(table))


def _columns(file: IO[bytes], parquet: bool) -> list[str]:
    if not parquet:
        return file.read(200).partition(b"\n")[0].decode(errors="replace").strip().replace('"', "").split(",")
    try:
        return list(pyarrow.parquet.read_schema(file).names)
    except pa.ArrowException:
        return []


def is_parquet(path: PathLike) -> bool:
    ending = locate(path).suffix.lower()
    if ending not in (".csv", ".parquet"):
        raise InputError(f"{path} must end in .csv or .parquet")
    return ending == ".parquet"


def inert(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A negative number isn't one.

    Text that already looks guarded gets another, so that reading can always take one away.
    """
    for place, column in enumerate(table.columns):
        if column.type == pa.string():
            risky = pc.match_substring_regex(column, r"^'*(\s*[=+@-]|[\t\r])")
            if pc.any(risky).as_py():
                risky = pc.and_not(risky, pc.match_substring_regex(column, r"^-[0-9]+(\.[0-9]+)?$"))
                marked = pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
                table = table.set_column(place, table.column_names[place], marked)
    return table
