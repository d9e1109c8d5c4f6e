"""Tables whose columns have types already: Parquet, JSON Lines, and pandas and Dask data frames."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from daskmiml.data.bags import Bags
from daskmiml.data.labels import NO_LABEL
from daskmiml.errors import InputError
from daskmiml.formats import table
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.columns import Roles, assign_roles
from daskmiml.formats.options import BATCH_BYTES, ReadOptions, in_batches, open_lines
from daskmiml.runtime.tasks import compute_in_order, constant, task
from daskmiml.storage.folders import filesystem

SAMPLE_ROWS = 1000
OPTIONS_KEY = b"daskmiml"  # in the files that `export` writes, the options that read them back
SAVED_OPTIONS = ("_column", "_columns", "empty")  # how those end
TASK_BYTES = 64_000_000  # of a Parquet file that one task decodes whole
DEEPEST = 20  # levels of JSON nesting


def read_tables(parts: Iterator[pa.Table], collector: Collector) -> Bags:
    first = next((part for part in parts if len(part)), None)
    if first is None:
        raise InputError("has no rows of data")
    roles = assign_roles(first[:SAMPLE_ROWS], collector.options)
    batches = (table.to_batch(part, roles, collector.options) for part in chain([first], parts))
    return table.collect(batches, roles, table.feature_names(first, roles), collector)


def read_parquet(paths: list[str], collector: Collector, root: str = "") -> Bags:
    """The files of a folder are decoded side by side as tasks, unless one is too large to hold."""
    sample = next((part for path in paths for part in parquet_tables(path, root, SAMPLE_ROWS) if len(part)), None)
    if sample is None:
        raise InputError("has no rows of data")
    collector.options = options = _with_saved_options(collector.options, sample.schema)
    roles = assign_roles(sample, options)
    batches: Iterator[Batch]
    if len(paths) > 1 and max(filesystem(path).size(path) for path in paths) <= TASK_BYTES:
        how = constant((roles, replace(options, labels=None)))
        tasks = (task(_decode, path, root, how) for path in paths)
        batches = chain.from_iterable(compute_in_order(tasks, len(paths), "Reading"))
    else:
        batches = (table.to_batch(part, roles, options) for path in paths for part in parquet_tables(path, root))
    return table.collect(batches, roles, table.feature_names(sample, roles), collector)


def parquet_tables(path: str, root: str = "", rows: int = 0) -> Iterator[pa.Table]:
    """Folders under `root` named like key=value are columns too, as Spark and Hive write them."""
    folders = PurePath(path.removeprefix(root)).parts[:-1] if root else ()
    with filesystem(path).open(path) as source:
        file = pyarrow.parquet.ParquetFile(source, buffer_size=BATCH_BYTES // 128, pre_buffer=False)
        if not rows and file.metadata.num_rows:
            group = file.metadata.row_group(0)
            values = sum(group.column(place).num_values for place in range(group.num_columns))
            rows = BATCH_BYTES * max(group.num_rows, 1) // max(2 * values, 1) + 1
        for batch in file.iter_batches(rows or 1):
            part = pa.Table.from_batches([batch]).replace_schema_metadata(file.schema_arrow.metadata)
            for key, _, value in (folder.partition("=") for folder in folders if "=" in folder):
                cell = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                if key not in part.column_names:
                    part = part.append_column(key, pa.array([cell] * len(part), pa.string()))
            yield part


def json_tables(path: str, options: ReadOptions) -> Iterator[pa.Table]:
    """Python parses the lines: Arrow would turn ids that look like dates into dates."""
    keys: dict[str, None] = {}
    with open_lines(path, options.encoding) as lines:
        for batch in in_batches((number, line) for number, line in enumerate(lines, 1) if line.strip()):
            rows = [_json_row(number, line) for number, line in batch]
            if new := [key for row in rows for key in row if key not in keys]:
                if keys:
                    raise InputError(
                        f"the key {new[0]!r} first appears after line {batch[0][0] - 1}; give it from the start"
                    )
                keys = dict.fromkeys(new)
            yield pa.table({key: _column([row.get(key) for row in rows], key, batch[0][0]) for key in keys})


def frame_tables(frame: Any) -> Iterator[pa.Table]:
    parts = frame.to_delayed() if hasattr(frame, "to_delayed") else None
    for part in [frame] if parts is None else compute_in_order(parts, len(parts), "Reading"):
        if isinstance(part, pa.Table):
            yield part
            continue
        part = part.reset_index() if any(part.index.names) and not set(part.index.names) & set(part.columns) else part
        columns = [part.iloc[:, place] for place in range(part.shape[1])]
        yield pa.table([_column(cells, str(cells.name), 1) for cells in columns], list(map(str, part.columns)))


def _with_saved_options(options: ReadOptions, schema: pa.Schema) -> ReadOptions:
    saved = json.loads((schema.metadata or {}).get(OPTIONS_KEY, "{}"))
    unset = [name for name, value in vars(options).items() if not value and name.endswith(SAVED_OPTIONS)]
    return replace(options, **{name: saved[name] for name in unset if name in saved})


def _decode(path: str, root: str, how: tuple[Roles, ReadOptions]) -> list[Batch]:
    batches: list[Batch] = []
    try:
        batches.extend(table.to_batch(part, *how) for part in parquet_tables(path, root))
    except table.RowError as error:
        raise table.RowError(sum(len(batch.values) for batch in batches) + error.row, error.problem) from None
    return batches


def _json_row(number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"line {number} isn't JSON: {error}") from error
    if not isinstance(row, dict):
        raise InputError(f"line {number} isn't a JSON object")
    level = list(row.values()) if line.count("[") + line.count("{") > DEEPEST else []
    for _ in range(DEEPEST):
        nested = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, list | dict))
        level = list(chain.from_iterable(nested))
    if level:
        raise InputError(f"line {number} nests deeper than the limit of {DEEPEST} levels")
    return row


def _column(cells: Any, name: str, first_line: int) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        said = [cell for cell in cells if cell is not None and cell == cell]
        if all(isinstance(cell, str | int) for cell in said):  # ids, some of them bare numbers
            return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells])
        items = chain.from_iterable(cell if isinstance(cell, list) else [cell] for cell in said)
        if all(isinstance(item, str) for item in items):  # labels, some of them listed
            texts = [("|".join(cell) or NO_LABEL) if isinstance(cell, list) else cell for cell in cells]
            return pa.array(texts, from_pandas=True)
        raise InputError(f"{name!r} mixes kinds of value, from row {first_line} on: {error}") from error
