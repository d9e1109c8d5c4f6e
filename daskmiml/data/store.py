"""Bags in a folder of zarr arrays."""

from pathlib import Path

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels, from_columns
from daskmiml.errors import StoreError
from daskmiml.runtime.arrays import Numbers
from daskmiml.storage.folders import Folder, Writer, writing

KIND = "store"


def write_store(bags: Bags, path: str | Path, *, overwrite: bool = False) -> Bags:
    with writing(path, KIND, overwrite=overwrite) as writer:
        put_bags(writer, bags)
    return open_store(path)


def open_store(path: str | Path) -> Bags:
    """Offsets and labels are read now; instances and ids when they are needed."""
    return get_bags(Folder(path, KIND))


def put_bags(writer: Writer, bags: Bags) -> None:
    writer.add("instances", bags.instances, "Storing")
    writer.add("offsets", bags.offsets)
    for name, column in {"ids": bags.id_column, "instance_ids": bags.instance_id_column}.items():
        if not isinstance(column, Numbers):
            writer.add(name, column)
    writer.details["feature_names"] = bags.feature_names
    put_labels(writer, bags.labels)


def put_labels(writer: Writer, labels: Labels) -> None:
    writer.add("labelled", labels.labelled)
    for name, matrix in {"positive": labels.positive, "unknown": labels.unknown}.items():
        writer.add(f"{name}_cells", np.column_stack(matrix.nonzero()).astype(np.int64))
    writer.details["labels"] = {"names": labels.names, "revision": writer.generation}


def get_bags(folder: Folder) -> Bags:
    arrays = folder.arrays
    instances, offsets = arrays["instances"], arrays["offsets"].read()
    # The kernels trust these, and a checksum only shows that they are what somebody wrote.
    if offsets[0] != 0 or offsets[-1] != len(instances) or (np.diff(offsets) <= 0).any():
        raise StoreError(f"{arrays['offsets'].location} is damaged: it doesn't cut the instances into bags")
    ids = arrays.get("ids", Numbers(len(offsets) - 1))
    instance_ids = arrays.get("instance_ids", Numbers(len(instances)))
    return Bags(instances, offsets, get_labels(folder), ids, instance_ids, folder.details["feature_names"])


def get_labels(folder: Folder) -> Labels:
    names, labelled = folder.details["labels"]["names"], folder.arrays["labelled"].read()
    matrices = []
    for name in ("positive_cells", "unknown_cells"):
        rows, columns = folder.arrays[name].read().T
        if ((columns < 0) | (columns >= len(names))).any():
            raise StoreError(f"{folder.arrays[name].location} is damaged: it names a label that doesn't exist")
        matrices.append(from_columns(np.searchsorted(rows, np.arange(len(labelled) + 1)), columns.copy(), len(names)))
    return Labels(matrices[0], matrices[1], labelled, names)
