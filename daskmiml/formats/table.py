"""The plain table: a row for each instance, with `bag_id`, `labels` and the features."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Empty, Labels
from daskmiml.errors import InputError


def read(path: Path, empty: Empty) -> Bags:
    try:
        if path.suffix.lower() == ".csv":
            options = pyarrow.csv.ConvertOptions(column_types={"bag_id": pa.string(), "labels": pa.string()})
            table = pyarrow.csv.read_csv(path, convert_options=options)
        else:
            table = pyarrow.parquet.read_table(path)
    except pa.ArrowException as error:
        raise InputError(str(error)) from error
    if "bag_id" not in table.column_names:
        raise InputError("has no bag_id column")
    names = [name for name in table.column_names if name not in ("bag_id", "labels")]
    for name in names:
        if not (pa.types.is_integer(table[name].type) or pa.types.is_floating(table[name].type)):
            raise InputError(f"the column {name!r} isn't numeric")
    coded = table["bag_id"].cast(pa.string()).combine_chunks().dictionary_encode()
    ids, bag_of = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    tags: list[frozenset[str] | None] = [None] * len(ids)
    for row, cell in enumerate(table["labels"].to_pylist() if "labels" in table.column_names else []):
        given = frozenset(name.strip() for name in (cell or "").split("|")) - {""}
        if given and tags[bag_of[row]] not in (None, given):
            raise InputError(f"row {row + 1} gives bag {ids[bag_of[row]]!r} other labels than its earlier rows")
        tags[bag_of[row]] = given or tags[bag_of[row]]
    order = np.argsort(bag_of, kind="stable")
    instances = np.column_stack([table[name].to_numpy() for name in names])[order]
    offsets = np.r_[0, np.cumsum(np.bincount(bag_of))]
    labels = Labels.from_names(tags)
    return Bags.from_arrays(instances, offsets, labels, ids=ids, instance_ids=order, feature_names=names, empty=empty)
