"""Tables with a row for each instance, from any source of Arrow tables."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError, some
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.columns import Roles, kind_of
from daskmiml.formats.options import ReadOptions, option
from daskmiml.formats.tags import ANSWERS, Tags, check_separator, matrix_tags, parse_cell, tidy
from daskmiml.runtime.arrays import TEXT


class RowError(InputError):
    """A fault in a row of one batch, whose place in the whole table only the caller knows."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def placed(self, rows_before: int) -> InputError:
        return InputError(f"row {rows_before + self.row + 1} {self.problem}")


def collect(batches: Iterable[Batch], roles: Roles, names: list[str] | None, collector: Collector) -> Bags:
    collector.notes += roles.notes
    collector.feature_names = names
    collector.label_names = list(roles.label_columns.values()) or None
    n_rows = 0
    try:
        for batch in batches:
            collector.add(batch)
            n_rows += len(batch.values)
    except RowError as error:
        raise error.placed(n_rows) from None
    return collector.finish()


def feature_names(sample: pa.Table, roles: Roles) -> list[str] | None:
    return None if kind_of(sample[roles.features[0]]) == "list" else [tidy(name) for name in roles.features]


def to_batch(table: pa.Table, roles: Roles, options: ReadOptions) -> Batch:
    used = [roles.bag, roles.labels, roles.instance_id, *roles.label_columns, *roles.features, *roles.carried]
    if missing := sorted({name for name in used if name is not None} - set(table.column_names)):
        raise RowError(0, f"and those after it lack the column {some(missing)}")
    table = without_blank_rows(table)
    extras = {f"column-{tidy(name)}": _texts(table[name]) for name in roles.carried}
    if roles.instance_id is not None:
        ids = table[roles.instance_id]
        whole = pa.types.is_integer(ids.type) and not ids.null_count
        extras["instance_ids"] = ids.to_numpy().astype(np.int64) if whole else np.strings.strip(_texts(ids))
    bags = None if roles.bag is None else bag_ids(table[roles.bag])
    return Batch(_features(table, roles.features), bags, row_tags(table, roles, options), extras)


def without_blank_rows(table: pa.Table) -> pa.Table:
    if all(column.null_count for column in table.itercolumns()):
        return table.filter(reduce(pc.or_, (column.is_valid() for column in table.itercolumns())))
    return table


def bag_ids(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    codes, cells = _distinct(column)
    ids = ["" if cell is None else tidy(cell) for cell in cells]
    if "" in ids:
        raise RowError(int(np.argmax(codes == ids.index(""))), "has no bag id")
    return codes, ids


def row_tags(table: pa.Table, roles: Roles, options: ReadOptions) -> Tags | None:
    if roles.label_columns:
        answers = np.column_stack([_answers(table[name], name) for name in roles.label_columns])
        if (answers == -1).any() and (answers == 0).any():
            raise RowError(int((answers == -1).any(axis=1).argmax()), "has a label of -1 where others have 0")
        return matrix_tags(answers, list(roles.label_columns.values()))
    if roles.labels is None:
        return None
    column = table[roles.labels]
    if pa.types.is_nested(column.type):
        places: dict[Any, int] = {}
        rows = (cell if cell is None else tuple(map(str, cell)) for cell in column.to_pylist())
        codes, cells = np.array([places.setdefault(row, len(places)) for row in rows], int), list(places)
        lists = [cell for cell in cells if cell]
        alike_with_repeats = len(set(map(len, lists))) == 1 and any(len(set(cell)) < len(cell) for cell in lists)
        if kind_of(column) == "list" and alike_with_repeats:
            raise RowError(0, f"has 0/1 lists in {roles.labels!r}, which must list label names")
    else:
        codes, cells = _distinct(column)
    if options.label_separator is None:
        check_separator(cells)
    return codes, [parse_cell(cell, options.label_separator) for cell in cells]


def _distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, list[Any]]:
    coded = column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy(), coded.dictionary.to_pylist()


def _texts(column: pa.ChunkedArray) -> np.ndarray:
    return np.array(["" if cell is None else str(cell) for cell in column.to_pylist()], TEXT)


def _answers(column: pa.ChunkedArray, name: str) -> np.ndarray:
    codes, cells = _distinct(column)
    words = [(cell or "").strip().lower() for cell in cells]
    for place, word in enumerate(words):
        if word not in ANSWERS:
            row = int(np.argmax(codes == place))
            raise RowError(row, f"has {word[:40]!r} for the label {name!r}, not 0, 1 or blank")
    return np.array([ANSWERS[word] for word in words], np.float32)[codes]


def _features(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    if len(names) == 1 and kind_of(table[names[0]]) == "list":
        return _embeddings(table[names[0]].combine_chunks(), names[0])
    table = table.select(names)
    # Whole numbers become floats, so that a later batch with a missing value has the same type.
    kind = pa.float32() if set(table.schema.types) <= {pa.float32(), pa.float16()} else pa.float64()
    if set(table.schema.types) != {kind}:
        table = pa.table([_numbers(table[name], name, kind) for name in names], names)
    parts = [batch.to_tensor(null_to_nan=True).to_numpy() for batch in table.to_batches() if len(batch)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, len(names)), kind.to_pandas_dtype()), *parts])


def _numbers(column: pa.ChunkedArray, name: str, kind: pa.DataType) -> pa.ChunkedArray:
    try:
        return column.cast(kind, safe=False)
    except pa.ArrowException as error:
        raise RowError(0, f"or one soon after has no number in {name!r}: {error}") from error


def _embeddings(column: pa.Array, name: str) -> np.ndarray:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    if (odd := (lengths != lengths[:1]) | (lengths == 0)).any():
        raise RowError(int(odd.argmax()), f"has {lengths[odd.argmax()]} numbers in {name!r}, unlike the others")
    flat = column.flatten()
    if pa.types.is_nested(flat.type):
        advice = f"give each instance a row, or other {option('feature_columns')}"
        raise RowError(0, f"has lists of lists in {name!r}; {advice}")
    values = flat.to_numpy(zero_copy_only=False).reshape(len(column), lengths.max(initial=0))
    return values if values.dtype.kind == "f" else values.astype(float)
