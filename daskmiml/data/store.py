"""The arrays of bags in a folder of zarr arrays."""

from typing import Any, Protocol

import numpy as np

from daskmiml.data.history import Revision, get_labels, put_labels, revisions
from daskmiml.data.labels import Labels
from daskmiml.data.offers import offers_of_store
from daskmiml.errors import InputError, StoreError
from daskmiml.runtime.arrays import Array, Numbers
from daskmiml.storage.folders import Folder, read_folder
from daskmiml.storage.paths import PathLike
from daskmiml.storage.writer import Writer
from daskmiml.text.choosing import from_record, to_record
from daskmiml.text.encoder import Encoder

KIND = "store"


class Contents(Protocol):
    """What a store keeps of `Bags`."""

    @property
    def instance_column(self) -> Array: ...
    @property
    def offsets(self) -> np.ndarray: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def id_column(self) -> Array: ...
    @property
    def instance_id_column(self) -> Array: ...
    @property
    def feature_names(self) -> list[str] | None: ...
    @property
    def carried_columns(self) -> dict[str, Array]: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def schema(self) -> dict[str, list[str]]: ...
    @property
    def groups(self) -> np.ndarray | None: ...
    @property
    def encoder(self) -> Encoder | None: ...
    @property
    def label_descriptions(self) -> dict[str, str]: ...


def read_contents(path: PathLike) -> dict[str, Any]:
    """By the names in `Contents`. Offsets and labels are read now; instances and ids when they are needed."""
    return read_folder(path, KIND, _get_contents)


def put_bags(writer: Writer, bags: Contents, action: str, undone_to: Revision | None = None) -> None:
    """What is in the writer's folder already stays where it is, so new labels cost no copy of the instances.

    `action` names the change in the history of the labels.
    """
    if len(bags.labels) == 0:
        raise InputError("there are no bags to store")
    columns = {"instances": bags.instance_column, "ids": bags.id_column, "instance_ids": bags.instance_id_column}
    columns |= {f"column-{name}": column for name, column in bags.carried_columns.items()}
    writer.arrays = {}
    for name, column in columns.items():
        if not isinstance(column, Numbers):
            writer.add(name, column, "Storing")
    writer.add("offsets", bags.offsets)
    if bags.groups is not None:
        writer.add("groups", bags.groups)
    writer.details = {
        "feature_names": bags.feature_names,
        "carried": list(bags.carried_columns),
        "notes": bags.notes,
        "schema": bags.schema,
        "encoder": to_record(bags.encoder),
        "label_descriptions": bags.label_descriptions,
    }
    put_labels(writer, bags.labels, action, undone_to)


def _get_contents(folder: Folder) -> dict[str, Any]:
    arrays = folder.arrays
    details = folder.details
    instances = arrays["instances"]
    offsets = arrays["offsets"].read()
    # The kernels trust these, and a checksum only shows that they are what somebody wrote.
    if offsets[0] != 0 or offsets[-1] != len(instances) or (np.diff(offsets) <= 0).any():
        raise StoreError(f"{arrays['offsets'].location} is damaged: it doesn't cut the instances into bags")
    carried: dict[str, Array] = {name: arrays[f"column-{name}"] for name in details["carried"]}
    return {
        "instance_column": instances,
        "offsets": offsets,
        "labels": get_labels(revisions(details)[-1], arrays),
        "id_column": arrays.get("ids", Numbers(len(offsets) - 1)),
        "instance_id_column": arrays.get("instance_ids", Numbers(len(instances))),
        "feature_names": details["feature_names"],
        "carried_columns": carried,
        "notes": details["notes"],
        "schema": details.get("schema", {}),
        "groups": arrays["groups"].read() if "groups" in arrays else None,
        "encoder": from_record(details.get("encoder")),
        "label_descriptions": details.get("label_descriptions", {}),
        "offers": offers_of_store(str(folder.location), instances.lineage),
    }
