"""The way out: bags as Parquet or relational ARFF that reads back equal."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError
from daskmiml.formats.arff_roles import CARRIED
from daskmiml.formats.arff_syntax import quote
from daskmiml.formats.frames import OPTIONS_KEY
from daskmiml.formats.output import write_tables
from daskmiml.formats.reading import read
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.runtime.arrays import Numbers, row_bytes
from daskmiml.runtime.blocks import between, cut_whole_bags
from daskmiml.storage.files import check_file, replacing

RELATION = "@relation daskmiml"
PART_BYTES = 8_000_000


def export(bags: Any, path: str | Path, *, overwrite: bool = False) -> None:
    """Write a .parquet or .arff file, a block at a time. `overwrite` replaces only an earlier export."""
    bags = bags if isinstance(bags, Bags) else read(bags)
    suffix = Path(path).suffix.lower()
    if suffix not in (".parquet", ".arff"):
        raise InputError(f"{path} must end in .parquet or .arff")
    check_file(path, "export", _is_export, overwrite=overwrite)
    if suffix == ".parquet":
        write_tables((_table(part, bags) for part in _parts(bags)), path)
        return
    with replacing(path) as file:
        file.write(_arff_header(bags).encode())
        for part in _parts(bags):
            lines = _arff_rows(part, not isinstance(bags.instance_id_column, Numbers))
            file.writelines(f"{line}\n".encode() for line in lines)


def _is_export(file: IO[bytes]) -> bool:
    if file.read(len(RELATION)) == RELATION.encode():
        return True
    try:
        return OPTIONS_KEY in (pyarrow.parquet.read_schema(file).metadata or {})
    except pa.ArrowException:
        return False


def _parts(bags: Bags) -> Iterator[Bags]:
    size = PART_BYTES // (row_bytes(bags.instances) + 4 * len(bags.label_names)) + 1
    return (bags[rows] for rows in cut_whole_bags(bags.offsets, size))


def _table(part: Bags, whole: Bags) -> pa.Table:
    x, owners = np.asarray(part.instances), bag_numbers(part.offsets)
    x = x if x.dtype.kind == "f" else x.astype(np.result_type(x.dtype, np.float32))
    if whole.feature_names is None:
        features = {"features": pa.FixedSizeListArray.from_arrays(pa.array(x.ravel()), x.shape[1])}
    else:
        features = dict(zip(whole.feature_names, map(pa.array, x.T), strict=True))
    labels = {
        f"label:{name}": pa.array(column, pa.float32(), from_pandas=True).cast(pa.int8()).take(owners)
        for name, column in zip(part.label_names, np.asarray(part.labels).T, strict=True)
    }
    carried = {name: pa.array(np.asarray(column).tolist(), pa.string()) for name, column in part.carried.items()}
    ids = {"bag_id": pa.array(part.ids.tolist()).take(owners), "instance_id": pa.array(part.instance_ids.tolist())}
    if len(columns := {**ids, **labels, **carried, **features}) < sum(map(len, (ids, labels, carried, features))):
        raise InputError("a feature or carried column has the name of another column, such as bag_id")
    options = {
        "bag_column": "bag_id",
        "instance_id_column": "instance_id",
        "label_columns": list(labels),
        "feature_columns": list(features),
        "carry_columns": list(carried),
        "empty": "negative",
    }
    return pa.table(columns, metadata={OPTIONS_KEY: json.dumps(options)})


def _arff_header(bags: Bags) -> str:
    inner = [f"{quote(name)} numeric" for name in bags.feature_names or (f"f{j}" for j in range(bags.n_features))]
    if not isinstance(bags.instance_id_column, Numbers):
        inner.append(f"instance_id {'numeric' if bags.instance_id_column.dtype.kind == 'i' else 'string'}")
    inner += [f"{quote(CARRIED + name)} string" for name in bags.carried]
    lines = [
        RELATION,
        "@attribute bag_id string",
        "@attribute bag relational",
        *(f"  @attribute {line}" for line in inner),
    ]
    labels = (f"@attribute {quote(name)} {{0,1}}" for name in bags.label_names)
    return "\n".join([*lines, "@end bag", *labels, "@data", ""])


def _arff_rows(part: Bags, with_instance_ids: bool) -> Iterator[str]:
    columns = [part.instance_ids, *part.carried.values()] if with_instance_ids else part.carried.values()
    others = [np.asarray(column).tolist() for column in columns]
    rows = [
        ",".join([*map(repr, numbers), *(quote(cell) if isinstance(cell, str) else str(cell) for cell in cells)])
        for numbers, *cells in zip(np.asarray(part.instances, float).tolist(), *others, strict=True)
    ]
    for bag, span, labels in zip(part.ids.tolist(), between(part.offsets), np.asarray(part.labels), strict=True):
        answers = ("?" if np.isnan(y) else str(int(y)) for y in labels)
        yield ",".join([quote(bag), quote("\n".join(rows[span])), *answers])
