"""Bags as the columns of a table. `export` writes them so, and saves the layout beside them to read back by."""

import json
from collections.abc import Iterable

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError
from daskmiml.formats.names import LABELLED
from daskmiml.formats.schema import Declared
from daskmiml.text.choosing import to_record

KEY = b"daskmiml"  # in Parquet's metadata
VECTOR = "features"  # the one column of features that have no names


def layout_of(
    bags: Bags, *, label_prefix: str = "", carried_prefix: str = "", reserved: Iterable[str] = ()
) -> Declared:
    """Columns keep the bags' own names where they can. Where two would be the same, the later gets underscores."""
    taken = set(reserved)

    def column(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    # Without this column, a labelled bag none of whose cells is known would read back as unlabelled.
    n_unknown = np.diff(bags.labels.unknown.indptr)
    needs_flags = (bags.labelled & (n_unknown == len(bags.label_names))).any()
    return Declared(
        bag=column("bag_id"),
        instance_id=column("instance_id"),
        features={column(name): name for name in bags.feature_names or [VECTOR]},
        label_columns={column(label_prefix + name): name for name in bags.label_names},
        carried={column(carried_prefix + name): name for name in bags.carried_columns},
        labelled=column(LABELLED) if needs_flags else None,
        group=None if bags.groups is None else column("group_id"),
        encoder=to_record(bags.encoder),
        label_descriptions=bags.label_descriptions,
        listed=bags.labels.listed,
        zeros_are_meant=True,
        complete=True,
    )


def to_json(layout: Declared) -> str:
    roles = ("bag", "instance_id", "features", "label_columns", "carried", "labelled", "listed", "unnamed_features")
    saved = {role: getattr(layout, role) for role in roles}
    saved |= {role: getattr(layout, role) for role in ("group", "encoder", "label_descriptions")}
    return json.dumps(saved)


def from_json(text: str | bytes) -> Declared:
    try:
        saved = json.loads(text)
        roles = _from_format_1(saved) if "bag_column" in saved else saved
        return Declared(**roles, zeros_are_meant=True, complete=True)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"has a damaged list of its columns: {error}") from error


def _from_format_1(options: dict) -> dict:
    """Those exports hold the options that read them back."""
    return {
        "bag": options["bag_column"],
        "instance_id": options["instance_id_column"],
        "features": {name: name for name in options["feature_columns"]},
        "label_columns": {name: name.removeprefix("label:") for name in options["label_columns"]},
        "carried": {name: name for name in options["carry_columns"]},
    }
