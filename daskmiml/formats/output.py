"""Write tables of results as CSV or Parquet, by the file's ending."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from daskmiml.data.labels import NO_LABEL
from daskmiml.errors import InputError, some
from daskmiml.storage.files import check_file, replacing

RANKING_COLUMNS = ["bag_id", "rank", "label", "score", "predicted"]
LABEL_COLUMNS = ["bag_id", "labels"]


def check_ranking_file(path: str | Path, *, overwrite: bool) -> None:
    parquet = _is_parquet(path)
    check_file(path, "ranking", lambda file: _columns(file, parquet)[:5] == RANKING_COLUMNS, overwrite=overwrite)


def write_label_file(ids: list[str], names: list[list[str]], path: str | Path, *, overwrite: bool) -> None:
    """Each bag's label names. `NO_LABEL` tells a bag that has none from an unlabelled one."""
    parquet = _is_parquet(path)
    check_file(path, "label file", lambda file: _columns(file, parquet) == LABEL_COLUMNS, overwrite=overwrite)
    if awkward := {name for row in names for name in row if "|" in name}:
        raise InputError(f"the label {some(awkward)} can't be written, since '|' separates labels")
    cells = ["|".join(row) or NO_LABEL for row in names]
    write_tables([pa.table([pa.array(ids, pa.string()), pa.array(cells, pa.string())], LABEL_COLUMNS)], path)


def ranking_table(entries: dict[str, np.ndarray], ids: np.ndarray, label_names: list[str]) -> pa.Table:
    """`entries` has the ranking's columns and any further ones, with bags and labels as numbers."""
    columns = {"bag_id": pa.array(ids.tolist()).cast(pa.string()).take(entries["bag"]), **entries}
    columns["label"] = pa.array(label_names, pa.string()).take(entries["label"])
    del columns["bag"]
    return pa.table(columns)


def write_tables(tables: Iterable[pa.Table], path: str | Path) -> None:
    """Write one or more tables with the same columns as one file, holding one at a time."""
    parquet, tables = _is_parquet(path), iter(tables)
    first = next(tables)
    make = pyarrow.parquet.ParquetWriter if parquet else pyarrow.csv.CSVWriter
    with replacing(path) as file, make(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table if parquet else _inert(table))


def _columns(file: IO[bytes], parquet: bool) -> list[str]:
    if not parquet:
        return file.readline(200).decode(errors="replace").strip().replace('"', "").split(",")
    try:
        return list(pyarrow.parquet.read_schema(file).names)
    except pa.ArrowException:
        return []


def _is_parquet(path: str | Path) -> bool:
    ending = Path(path).suffix.lower()
    if ending not in (".csv", ".parquet"):
        raise InputError(f"{path} must end in .csv or .parquet")
    return ending == ".parquet"


def _inert(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A negative number isn't one."""
    for place, column in enumerate(table.columns):
        if column.type == pa.string():
            risky = pc.match_substring_regex(column, r"^(\s*[=+@-]|[\t\r])")
            if pc.any(risky).as_py():
                risky = pc.and_not(risky, pc.match_substring_regex(column, r"^-[0-9]+(\.[0-9]+)?$"))
                marked = pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
                table = table.set_column(place, table.column_names[place], marked)
    return table
