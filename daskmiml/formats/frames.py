"""Tables of Python's values: JSON Lines, and pandas and Dask data frames."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.data.label_cells import is_missing
from daskmiml.errors import InputError
from daskmiml.formats import parquet
from daskmiml.formats.cells import MIXED
from daskmiml.formats.files import File, in_batches
from daskmiml.formats.options import ReadOptions
from daskmiml.formats.schema import Declared
from daskmiml.formats.table import SAMPLE_ROWS, Table, without_blank_rows
from daskmiml.runtime.tasks import compute_in_order

DEEPEST = 20  # levels of JSON nesting
UNNAMED_INDEX = "__index_level_0__"  # as pandas calls it in Parquet


def is_frame(source: Any) -> bool:
    return isinstance(source, pa.Table) or (hasattr(source, "columns") and hasattr(source, "index"))


def open_frame(frame: Any) -> Table:
    if isinstance(frame, pa.Table):
        return _table(iter([frame]), parquet.declared_in(frame.schema))
    blocks = frame.to_delayed() if hasattr(frame, "to_delayed") else None
    parts = [frame] if blocks is None else compute_in_order(blocks, len(blocks), "Reading")
    index_names = getattr(frame.index, "names", None) or [frame.index.name]
    index = [str(name) for name in index_names if name is not None and name not in frame.columns]
    return _table(map(_from_pandas, parts), Declared(index=index))


def open_labels(labels: Any) -> Table:
    """A data frame, or else a dictionary or a pandas series from bag ids to their labels."""
    if is_frame(labels):
        is_pandas = hasattr(labels, "equals") and not isinstance(labels, pa.Table)
        has_unnamed_ids = is_pandas and labels.index.names == [None] and list(labels.index) != list(range(len(labels)))
        return open_frame(labels.rename_axis(UNNAMED_INDEX) if has_unnamed_ids else labels)
    pairs = list(labels.items())
    id_name = getattr(labels.index, "name", None) if hasattr(labels, "iloc") else None
    columns = [(str(id_name or "bag_id"), [bag for bag, _ in pairs]), ("labels", [cell for _, cell in pairs])]
    return _table(iter([_from_cells(columns)]), Declared())


def open_json_lines(file: File, options: ReadOptions) -> Table:
    return _table(_json_parts(file, options.encoding), Declared())


def _table(parts: Iterator[pa.Table], declared: Declared) -> Table:
    """It can be read once: its first part is the sample too."""
    first = next((part for part in parts if len(part)), pa.table({}))

    def all_parts(_numbers: Sequence[str]) -> Iterator[pa.Table]:
        return chain([first] if len(first) else [], filter(len, parts))

    mixed = [field.name for field in first.schema if field.metadata == MIXED]
    return Table(without_blank_rows(first[:SAMPLE_ROWS]), all_parts, declared, mixed)


def _from_pandas(frame: Any) -> pa.Table:
    columns = [(str(name), frame.iloc[:, place]) for place, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            columns.append((str(name), frame.index.get_level_values(level)))
    return _from_cells(columns)


def _json_parts(file: File, encoding: str | None) -> Iterator[pa.Table]:
    """Python parses the lines: Arrow would turn ids that look like dates into dates."""
    keys: dict[str, None] = {}
    with file.open_lines(encoding) as lines:
        for batch in in_batches((number, line) for number, line in enumerate(lines, 1) if line.strip()):
            rows = [_json_row(number, line) for number, line in batch]
            new = [key for row in rows for key in row if key not in keys]
            if new and keys:
                line_before = batch[0][0] - 1
                raise InputError(f"the key {new[0]!r} first appears after line {line_before}; give it from the start")
            keys = keys or dict.fromkeys(new)
            yield _from_cells([(key, [row.get(key) for row in rows]) for key in keys])


def _json_row(number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"line {number} isn't JSON: {error}") from error
    if not isinstance(row, dict):
        raise InputError(f"line {number} isn't a JSON object")
    if line.count("[") + line.count("{") <= DEEPEST:
        return row
    level = list(row.values())
    for _ in range(DEEPEST):
        nested = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, list | dict))
        level = list(chain.from_iterable(nested))
    if level:
        raise InputError(f"line {number} nests deeper than the limit of {DEEPEST} levels")
    return row


def _from_cells(columns: list[tuple[str, Any]]) -> pa.Table:
    arrays = []
    fields = []
    for name, cells in columns:
        typed = _typed(cells)
        arrays.append(pa.array(map(_as_text, cells), pa.string()) if typed is None else typed)
        fields.append(pa.field(name, arrays[-1].type, metadata=MIXED if typed is None else None))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _typed(cells: Any) -> pa.Array | None:
    """None where the cells are of several kinds, such as ids of which some are bare numbers."""
    if getattr(cells, "dtype", object) == np.dtype(object) or isinstance(cells, list):
        cells = [list(cell) if isinstance(cell, np.ndarray) and cell.ndim > 1 else cell for cell in cells]
        # Arrow would take text among lists for a list of its letters.
        if any(isinstance(cell, str) for cell in cells) and not all(isinstance(c, str) or is_missing(c) for c in cells):
            return None
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return None


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, str) or is_missing(cell):
        return cell if isinstance(cell, str) else None
    if isinstance(cell, list | tuple | set | dict | np.ndarray):
        return json.dumps(cell, default=lambda item: item.tolist() if hasattr(item, "tolist") else _plain(item))
    return str(cell)


def _plain(item: Any) -> Any:
    return list(item) if isinstance(item, set) else str(item)
