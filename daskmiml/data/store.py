"""Bags in a folder of zarr arrays."""

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.history import Revision, get_labels, put_labels, revisions
from daskmiml.errors import InputError, StoreError
from daskmiml.runtime.arrays import Array, Numbers
from daskmiml.storage.folders import Folder, read_folder, writing
from daskmiml.storage.paths import PathLike
from daskmiml.storage.writer import Writer

KIND = "store"


def write_store(bags: Bags, path: PathLike, *, overwrite: bool = False) -> Bags:
    with writing(path, KIND, overwrite=overwrite) as writer:
        put_bags(writer, bags, "ingest")
    return open_store(path)


def open_store(path: PathLike) -> Bags:
    """Offsets and labels are read now; instances and ids when they are needed."""
    return read_folder(path, KIND, _get_bags)


def put_bags(writer: Writer, bags: Bags, action: str, undone_to: Revision | None = None) -> None:
    """What is in the writer's folder already stays where it is, so new labels cost no copy of the instances.

    `action` names the change in the history of the labels.
    """
    if len(bags) == 0:
        raise InputError("there are no bags to store")
    columns = {"instances": bags.instances, "ids": bags.id_column, "instance_ids": bags.instance_id_column}
    columns |= {f"column-{name}": column for name, column in bags.carried.items()}
    writer.arrays = {}
    for name, column in columns.items():
        if not isinstance(column, Numbers):
            writer.add(name, column, "Storing")
    writer.add("offsets", bags.offsets)
    writer.details = {
        "feature_names": bags.feature_names,
        "carried": list(bags.carried),
        "notes": bags.notes,
        "schema": bags.schema,
    }
    put_labels(writer, bags.labels, action, undone_to)


def _get_bags(folder: Folder) -> Bags:
    arrays = folder.arrays
    details = folder.details
    instances = arrays["instances"]
    offsets = arrays["offsets"].read()
    # The kernels trust these, and a checksum only shows that they are what somebody wrote.
    if offsets[0] != 0 or offsets[-1] != len(instances) or (np.diff(offsets) <= 0).any():
        raise StoreError(f"{arrays['offsets'].location} is damaged: it doesn't cut the instances into bags")
    carried: dict[str, Array] = {name: arrays[f"column-{name}"] for name in details["carried"]}
    return Bags(
        instances=instances,
        offsets=offsets,
        labels=get_labels(revisions(details)[-1], arrays),
        id_column=arrays.get("ids", Numbers(len(offsets) - 1)),
        instance_id_column=arrays.get("instance_ids", Numbers(len(instances))),
        feature_names=details["feature_names"],
        carried=carried,
        notes=details["notes"],
        schema=details.get("schema", {}),
    )
