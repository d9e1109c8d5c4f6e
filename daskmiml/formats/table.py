"""Bags from tables of any format, with a row for each instance or for each bag."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats import cells
from daskmiml.formats.cells import RowError
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.marks import holds_marks
from daskmiml.formats.options import option
from daskmiml.formats.schema import Column, Declared, Schema
from daskmiml.formats.tags import label_cells

SAMPLE_ROWS = 1000
TOTALS = ("total", "totals", "grand_total", "sum")


@dataclass(frozen=True)
class Table:
    """One file or data frame, of which only the first rows have been read."""

    sample: pa.Table
    parts: Callable[[Sequence[str]], Iterator[pa.Table]]  # all rows, given the columns that are wanted as numbers
    declared: Declared = field(default_factory=Declared)
    untyped: Sequence[str] = ()  # the columns in which numbers are text
    notes: Sequence[str] = ()

    def columns(self) -> list[Column]:
        untyped = set(self.untyped)
        return [
            Column(name, cells.kind_of(column, untyped=name in untyped), column)
            for name, column in zip(self.sample.column_names, self.sample.columns, strict=True)
        ]

    def batches(self, schema: Schema) -> Iterator[Batch]:
        n_rows = 0
        for part in self.parts([name for name in schema.features if name not in schema.vectors]):
            try:
                batch = to_batch(part, schema)
            except RowError as error:
                raise error.placed(n_rows) from None
            n_rows += batch.n_rows
            yield batch


def add_file(collector: Collector, batches: Iterable[Batch]) -> None:
    collector.start_file()
    for batch in batches:
        collector.add(batch)


def check_no_totals(bags: Bags) -> None:
    last = str(bags.id_column[-1])
    if len(bags) > 1 and folded(last) in TOTALS and bags.sizes[-1] == 1 and not bags.labelled[-1]:
        raise InputError(f"its last row, {last!r}, looks like a spreadsheet's totals; delete it, or give it another id")


def to_batch(table: pa.Table, schema: Schema) -> Batch:
    _check_columns(table, schema)
    table = table if schema.text else without_blank_rows(table)  # a missing document must be named, not dropped
    for name in set(schema.positions) - set(table.column_names):
        table = table.append_column(name, pa.nulls(len(table)))
    values, sizes = _features(table, schema)
    rows = np.arange(len(table)) if sizes is None else np.repeat(np.arange(len(table)), sizes)

    def of_instances(name: str) -> pa.ChunkedArray:
        """Beside a bag's instances, a list of the same length has a cell for each."""
        column = table[name]
        if sizes is None:
            return column
        if cells.is_list(column.type) and np.array_equal(pc.list_value_length(column).fill_null(0), sizes):
            return pc.list_flatten(column)
        return column.take(rows)

    extras = {f"column-{name}": cells.texts(of_instances(column)) for column, name in schema.carried.items()}
    if schema.instance_id is not None:
        extras["instance_ids"] = cells.instance_ids(of_instances(schema.instance_id), verbatim=schema.verbatim)
    bags = None if schema.bag is None else cells.ids(table[schema.bag], verbatim=schema.verbatim).take(rows)
    labels = label_cells(table, schema)
    groups = None if schema.group is None else cells.groups(table[schema.group], verbatim=schema.verbatim).take(rows)
    return Batch(values, bags, labels and labels.take(rows), extras, rows, groups=groups)


def without_blank_rows(table: pa.Table) -> pa.Table:
    if table.num_columns and all(column.null_count for column in table.itercolumns()):
        return table.filter(reduce(pc.or_, (column.is_valid() for column in table.itercolumns())))
    return table


def _check_columns(table: pa.Table, schema: Schema) -> None:
    present = set(table.column_names)
    needed = {name for role, columns in schema.roles().items() if role != "left out" for name in columns}
    if missing := sorted(needed - present - set(schema.positions)):
        raise RowError(0, f"and those after it lack the column {some(missing)}")
    if extra := sorted(present - set(schema.columns)):
        raise RowError(0, f"and those after it have the column {some(extra)}, which the first rows lack")
    for name in present.intersection(schema.blank):
        column = table[name]
        is_data = cells.kind_of(column, untyped=True) == "number" and not (schema.vectors or schema.text)
        if is_data or (schema.labels is None and holds_marks(column)):
            settle = f"{option('feature_columns')}, {option('label_columns')} or {option('ignore_columns')}"
            raise InputError(f"the column {name!r} is blank in the first rows but not later; name it in {settle}")


def _features(table: pa.Table, schema: Schema) -> cells.Vectors:
    if schema.text:
        return cells.Vectors(np.column_stack([cells.documents(table, name) for name in schema.text]), None)
    if not schema.vectors:
        return cells.Vectors(_numbers(table.select(list(schema.features))), None)
    parts = [
        cells.vectors(table[name], name)
        if name in schema.vectors
        else cells.Vectors(_numbers(table.select([name])), None)
        for name in schema.features
    ]
    first = parts[0]
    if len({None if part.sizes is None else part.sizes.tobytes() for part in parts}) > 1:
        raise RowError(0, f"or one soon after has unequal numbers of instances in {some(schema.features)}")
    return first if len(parts) == 1 else cells.Vectors(np.hstack([part.values for part in parts]), first.sizes)


def _numbers(table: pa.Table) -> np.ndarray:
    """Whole numbers become floats, so that a later batch with a missing value has the same type."""
    types = set(table.schema.types)
    wanted = pa.float32() if types <= {pa.float32(), pa.float16()} else pa.float64()
    if types != {wanted}:
        columns = zip(table.column_names, table.columns, strict=True)
        table = pa.table([cells.numbers(column, name).cast(wanted) for name, column in columns], table.column_names)
    parts = [batch.to_tensor(null_to_nan=True).to_numpy() for batch in table.to_batches() if len(batch)]
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.empty((0, table.num_columns), wanted.to_pandas_dtype()), *parts])
