"""The way out: bags as Parquet or relational ARFF that reads back equal."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError
from daskmiml.formats import layout
from daskmiml.formats.arff_schema import CARRIED
from daskmiml.formats.arff_syntax import LAYOUT, quote
from daskmiml.formats.options import LONGEST_LINE, MOST_FEATURES, MOST_LABELS
from daskmiml.formats.output import mark_columns, write_tables
from daskmiml.formats.reading import read
from daskmiml.formats.schema import Declared, as_list
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.runtime.arrays import Numbers, row_bytes
from daskmiml.runtime.blocks import between, cut_whole_bags
from daskmiml.storage.files import Output
from daskmiml.storage.paths import PathLike, locate

RELATION = "@relation daskmiml"
PART_BYTES = 8_000_000


def export(bags: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write bags as one file, a block at a time. `read` gives them back equal, whatever their names and ids.

    Parameters
    ----------
    bags : Bags, or any source of `read`
    path : path
        Ends in .parquet or .arff.
    overwrite : bool
        Replace an earlier export, and never anything else.
    """
    bags = bags if isinstance(bags, Bags) else read(bags)
    suffix = locate(path).suffix.lower()
    if suffix not in (".parquet", ".arff"):
        raise InputError(f"{path} must end in .parquet or .arff")
    if len(bags) == 0:
        raise InputError("there are no bags to export")
    if bags.n_features > MOST_FEATURES or len(bags.label_names) > MOST_LABELS:
        raise InputError(f"a file is read back only with up to {MOST_FEATURES:,} features and {MOST_LABELS:,} labels")
    output = Output(path, "export", _is_export, overwrite)
    if suffix == ".parquet":
        columns = layout.layout_of(bags, label_prefix="label:")
        write_tables((_table(part, columns) for part in _parts(bags)), output)
    else:
        with output.writing() as file:
            file.writelines(f"{line}\n".encode() for line in _arff_lines(bags))


def _is_export(file: IO[bytes]) -> bool:
    if file.read(len(RELATION)) == RELATION.encode():
        return True
    try:
        return layout.KEY in (pyarrow.parquet.read_schema(file).metadata or {})
    except pa.ArrowException:
        return False


def _parts(bags: Bags) -> Iterator[Bags]:
    size = PART_BYTES // (row_bytes(bags.instance_column) + 4 * len(bags.label_names)) + 1
    return (bags[rows] for rows in cut_whole_bags(bags.offsets, size))


def _table(part: Bags, columns: Declared) -> pa.Table:
    x = np.asarray(part.instance_column)
    x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    owners = bag_numbers(part.offsets)
    cells = {
        columns.bag: pa.array(part.ids.tolist(), pa.string()).take(owners),
        columns.instance_id: pa.array(part.instance_ids.tolist()),
    }
    if part.groups is not None:
        cells[columns.group] = pa.array(part.groups.tolist(), pa.string()).take(owners)
    if columns.labelled is not None:
        cells[columns.labelled] = pa.array(part.labelled[owners])
    for column, marks in zip(columns.label_columns or (), mark_columns(part.labels), strict=True):
        cells[column] = marks.take(owners)
    for column, name in columns.carried.items():
        cells[column] = pa.array(np.asarray(part.carried_columns[name]).tolist(), pa.string())
    if part.feature_names is None:
        features = [pa.FixedSizeListArray.from_arrays(pa.array(x.ravel()), x.shape[1])]
    else:
        features = [pa.array(values) for values in x.T]
    cells.update(zip(columns.features, features, strict=True))
    return pa.table(cells, metadata={layout.KEY: layout.to_json(columns)})


def _arff_lines(bags: Bags) -> Iterator[str]:
    names = bags.feature_names or [f"f{place}" for place in range(bags.n_features)]
    columns = layout.layout_of(replace(bags, feature_names=names), carried_prefix=CARRIED, reserved=["bag"])
    columns = replace(columns, unnamed_features=bags.feature_names is None)
    if isinstance(bags.instance_id_column, Numbers):
        columns = replace(columns, instance_id=None)
    yield from _arff_header(bags, columns)
    for part in _parts(bags):
        yield from _arff_rows(part, columns)


def _arff_header(bags: Bags, columns: Declared) -> Iterator[str]:
    yield RELATION
    yield LAYOUT + layout.to_json(columns)
    yield f"@attribute {columns.bag} string"
    yield from (f"@attribute {name} string" for name in as_list(columns.group))
    yield "@attribute bag relational"
    yield from (f"  @attribute {quote(name)} numeric" for name in columns.features)
    if columns.instance_id is not None:
        kind = "numeric" if bags.instance_id_column.dtype.kind == "i" else "string"
        yield f"  @attribute {columns.instance_id} {kind}"
    yield from (f"  @attribute {quote(name)} string" for name in columns.carried)
    yield "@end bag"
    for name in [*(columns.label_columns or ()), *as_list(columns.labelled)]:
        yield f"@attribute {quote(name)} {{0,1}}"
    yield "@data"


def _arff_rows(part: Bags, columns: Declared) -> Iterator[str]:
    beside = [part.instance_ids] if columns.instance_id is not None else []
    others = [np.asarray(column).tolist() for column in [*beside, *part.carried_columns.values()]]
    instances = [
        ",".join([*map(repr, numbers), *(quote(cell) if isinstance(cell, str) else str(cell) for cell in cells)])
        for numbers, *cells in zip(np.asarray(part.instance_column, float).tolist(), *others, strict=True)
    ]
    marks = np.asarray(part.labels)
    if columns.labelled is not None:
        marks = np.column_stack([marks, part.labelled])
    groups = [None] * len(part) if part.groups is None else part.groups.tolist()
    for bag, group, span, row in zip(part.ids.tolist(), groups, between(part.offsets), marks, strict=True):
        answers = ("?" if np.isnan(mark) else str(int(mark)) for mark in row)
        line = ",".join([quote(bag), *map(quote, as_list(group)), quote("\n".join(instances[span])), *answers])
        if len(line) >= LONGEST_LINE:
            raise InputError(f"the bag {bag!r} is too large for a line of ARFF; export to .parquet instead")
        yield line
