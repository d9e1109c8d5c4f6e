"""Parquet files, with what pandas, Hugging Face and `export` keep in their metadata."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from daskmiml.data.features import folded
from daskmiml.formats import layout
from daskmiml.formats.files import File
from daskmiml.formats.names import LABELS_NAMES
from daskmiml.formats.options import BATCH_BYTES
from daskmiml.formats.schema import Declared
from daskmiml.formats.table import SAMPLE_ROWS, Table


def open_table(file: File) -> Table:
    def parts(_numbers: Sequence[str]) -> Iterator[pa.Table]:
        return _parts(file)

    sample = next(_parts(file, SAMPLE_ROWS))
    return Table(sample, parts, declared_in(sample.schema))


def declared_in(schema: pa.Schema) -> Declared:
    metadata = schema.metadata or {}
    if layout.KEY in metadata:
        return layout.from_json(metadata[layout.KEY])
    declared = Declared(index=[_index_name(index) for index in _pandas_indexes(schema)])
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    class_names = {name: classes for name, feature in features.items() if (classes := _class_names(feature))}
    # A lone ClassLabel is what the data set is for, unless another column is called the labels.
    is_named = any(folded(name) in LABELS_NAMES for name in schema.names)
    labels = next(iter(class_names)) if len(class_names) == 1 and not is_named else None
    return replace(declared, labels=labels, class_names=class_names, numbers_its_classes=True)


def _class_names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and len(feature) == 1:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    return feature.get("names") if feature.get("_type") == "ClassLabel" else _class_names(feature.get("feature"))


def _parts(file: File, most_rows: int | None = None) -> Iterator[pa.Table]:
    """At least one, which is empty if the file is."""
    with file.open_seekable() as source:
        parquet = pyarrow.parquet.ParquetFile(source, buffer_size=BATCH_BYTES // 128, pre_buffer=False)
        schema = parquet.schema_arrow
        n_rows = parquet.metadata.num_rows
        if n_rows == 0:
            yield schema.empty_table()
            return
        ranges = _named_ranges(schema, n_rows)
        start = 0
        for batch in parquet.iter_batches(min(_batch_rows(parquet.metadata), most_rows or n_rows)):
            part = pa.Table.from_batches([batch]).replace_schema_metadata(schema.metadata)
            for name, numbers in ranges.items():
                part = part.append_column(name, pa.array(numbers[start : start + len(part)], pa.int64()))
            start += len(part)
            yield part


def _batch_rows(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    group = next(group for group in groups if group.num_rows)
    n_values = sum(group.column(place).num_values for place in range(group.num_columns))
    return BATCH_BYTES * group.num_rows // max(2 * n_values, 1) + 1


def _pandas_indexes(schema: pa.Schema) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _index_name(index: Any) -> str:
    return index if isinstance(index, str) else str(index["name"])


def _named_ranges(schema: pa.Schema, n_rows: int) -> dict[str, range]:
    """pandas stores an evenly spaced index as its ends alone. Once rows are dropped, those say nothing."""
    ranges = {
        _index_name(index): range(index["start"], index["stop"], index["step"])
        for index in _pandas_indexes(schema)
        if isinstance(index, dict) and index["name"] is not None
    }
    return {name: numbers for name, numbers in ranges.items() if len(numbers) == n_rows and name not in schema.names}
