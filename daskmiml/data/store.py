"""Bags in a folder of zarr arrays."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.data.features import match_features
from daskmiml.data.labels import Labels, from_columns
from daskmiml.errors import InputError, StoreError, some
from daskmiml.runtime.arrays import TEXT, Array, Mapped, Numbers, natural_blocks
from daskmiml.storage.folders import Folder, writing
from daskmiml.storage.writer import Writer

KIND = "store"


def write_store(bags: Bags, path: str | Path, *, overwrite: bool = False) -> Bags:
    with writing(path, KIND, overwrite=overwrite) as writer:
        put_bags(writer, bags)
    return open_store(path)


def open_store(path: str | Path) -> Bags:
    """Offsets and labels are read now; instances and ids when they are needed."""
    folder = Folder(path, KIND)
    arrays, details = folder.arrays, folder.details
    instances, offsets = arrays["instances"], arrays["offsets"].read()
    # The kernels trust these, and a checksum only shows that they are what somebody wrote.
    if offsets[0] != 0 or offsets[-1] != len(instances) or (np.diff(offsets) <= 0).any():
        raise StoreError(f"{arrays['offsets'].location} is damaged: it doesn't cut the instances into bags")
    ids = arrays.get("ids", Numbers(len(offsets) - 1))
    instance_ids = arrays.get("instance_ids", Numbers(len(instances)))
    carried: dict[str, Array] = {name: arrays[f"column-{name}"] for name in details["carried"]}
    labels = _get_labels(folder)
    return Bags(instances, offsets, labels, ids, instance_ids, details["feature_names"], carried, details["notes"])


def put_bags(writer: Writer, bags: Bags) -> None:
    """What is in the writer's folder already stays where it is, so new labels cost no copy of the instances."""
    columns = {"instances": bags.instances, "ids": bags.id_column, "instance_ids": bags.instance_id_column}
    writer.arrays = {}
    for name, column in (columns | {f"column-{name}": column for name, column in bags.carried.items()}).items():
        if not isinstance(column, Numbers):
            writer.add(name, column, "Storing")
    writer.add("offsets", bags.offsets)
    writer.add("labelled", bags.labelled)
    for name, matrix in {"positive": bags.labels.positive, "unknown": bags.labels.unknown}.items():
        writer.add(f"{name}_cells", np.column_stack(matrix.nonzero()).astype(np.int64))
    writer.details = {
        "feature_names": bags.feature_names,
        "labels": {"names": bags.label_names, "revision": writer.generation},
        "carried": list(bags.carried),
        "notes": bags.notes,
    }


def append_bags(writer: Writer, old: Bags, new: Bags) -> None:
    """Bags and instances that have no ids of their own carry on the store's numbering."""
    instances = match_features(new.instances, new.feature_names, old.n_features, old.feature_names)
    if set(new.carried) != set(old.carried):
        raise InputError(
            f"the store carries the columns {some(old.carried) or 'none'}, but the input {some(new.carried) or 'none'}"
        )
    if isinstance(new.id_column, Numbers) and _ends_with(old, new.offsets, instances):
        raise InputError("the store already ends with these very bags; if they are new ones, give them ids")
    ids: Array = Numbers(len(old) + len(new))
    if not (isinstance(old.id_column, Numbers) and isinstance(new.id_column, Numbers)):
        added = _continued(new.id_column, len(old))[:].astype(TEXT)
        if taken := sorted(set(old.ids.tolist()) & set(added.tolist())):
            raise InputError(f"the store already has the bag {some(taken)}")
        ids = np.concatenate([old.ids, added])
    instance_ids: Array = Numbers(len(old.instances) + len(instances))
    if not (isinstance(old.instance_id_column, Numbers) and isinstance(new.instance_id_column, Numbers)):
        added_ids = _continued(new.instance_id_column, len(old.instances))
        instance_ids = writer.joined("instance_ids", old.instance_id_column, added_ids)
    grown = Bags(
        writer.joined("instances", old.instances, instances),
        np.r_[old.offsets, old.offsets[-1] + new.offsets[1:]],
        _stacked(old.labels, new.labels),
        ids,
        instance_ids,
        old.feature_names,
        {name: writer.joined(f"column-{name}", column, new.carried[name]) for name, column in old.carried.items()},
        list(dict.fromkeys(old.notes + new.notes)),
    )
    put_bags(writer, grown)


def _ends_with(old: Bags, offsets: np.ndarray, instances: Array) -> bool:
    """Without ids, only the values can show that an append is being run a second time."""
    tail = old[-(len(offsets) - 1) :]
    if not np.array_equal(tail.offsets, offsets):
        return False
    stored = tail.instances
    return all(np.allclose(stored[rows], instances[rows], 1e-7, 0) for rows in natural_blocks(instances))


def _continued(column: Array, count: int) -> Array:
    return Mapped(column, np.add, count) if isinstance(column, Numbers) else column


def _stacked(old: Labels, new: Labels) -> Labels:
    """Matched by name. A labelled bag lacks the labels that only the other part knows."""
    names = list(dict.fromkeys(old.names + new.names))
    old, new = old.under(names), new.under(names)
    positive, unknown = sp.vstack([old.positive, new.positive], "csr"), sp.vstack([old.unknown, new.unknown], "csr")
    return Labels(positive, unknown, np.r_[old.labelled, new.labelled], names)


def _get_labels(folder: Folder) -> Labels:
    names, labelled = folder.details["labels"]["names"], folder.arrays["labelled"].read()
    matrices = []
    for name in ("positive_cells", "unknown_cells"):
        rows, columns = folder.arrays[name].read().T
        if ((columns < 0) | (columns >= len(names))).any():
            raise StoreError(f"{folder.arrays[name].location} is damaged: it names a label that doesn't exist")
        matrices.append(from_columns(np.searchsorted(rows, np.arange(len(labelled) + 1)), columns.copy(), len(names)))
    return Labels(matrices[0], matrices[1], labelled, names)
