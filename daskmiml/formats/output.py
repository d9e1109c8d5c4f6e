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

from daskmiml.errors import InputError
from daskmiml.storage.files import check_file, replacing

RANKING_COLUMNS = ["bag_id", "rank", "label", "score", "predicted"]


def check_ranking_file(path: str | Path, *, overwrite: bool) -> None:
    parquet = _is_parquet(path)

    def is_ranking(file: IO[bytes]) -> bool:
        if not parquet:
            return file.read(100).replace(b'"', b"").startswith(",".join(RANKING_COLUMNS).encode())
        try:
            return bool(pyarrow.parquet.read_schema(file).names[: len(RANKING_COLUMNS)] == RANKING_COLUMNS)
        except pa.ArrowException:
            return False

    check_file(path, "ranking", is_ranking, overwrite=overwrite)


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
