"""Add bags to a store, without hiding its damage or changing what either part means."""

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import match_features
from daskmiml.data.history import is_of_an_earlier_revision
from daskmiml.data.label_merging import named_like, stacked
from daskmiml.data.store import put_bags
from daskmiml.errors import InputError, some
from daskmiml.formats.names import DATE, POSITION, TITLE, is_a, suggests_a_place
from daskmiml.runtime.arrays import TEXT, Array, Mapped, Numbers, natural_blocks
from daskmiml.storage.writer import Writer
from daskmiml.text.choosing import check_same_encoder

WHOLE_IN_FLOAT32 = 2**24  # past this, a round number may only look like a printed float32
WIDENED = "The features were widened from {} to {}, so that no appended value was rounded."


def check_appendable(writer: Writer) -> None:
    for name, array in writer.old_arrays.items():
        if not is_of_an_earlier_revision(name):
            array.check_whole()


def check_can_follow(old: Bags, new: Bags) -> None:
    """As far as that shows without the instances, which may be slow to make."""
    check_same_encoder(old.encoder, new.encoder, "the store")
    differing = set(new.carried_columns) ^ set(old.carried_columns)
    if not all(map(_may_be_carried_unasked, differing)):
        stored = some(old.carried_columns) or "none"
        raise InputError(f"the store carries the columns {stored}, but the input {some(new.carried_columns) or 'none'}")
    _check_ids_are_new(old, new)


def append_bags(writer: Writer, old: Bags, new: Bags) -> None:
    """Bags and instances that have no ids of their own carry on the store's numbering."""
    added = match_features(new.instance_column, new.feature_names, old.n_features, old.feature_names)
    if old.instance_column.dtype == np.float32 and added.dtype != np.float32 and _fits_float32(added):
        added = Mapped(added, np.asarray, np.float32)
    if isinstance(new.id_column, Numbers) and _ends_with(old, new.offsets, added):
        raise InputError("the store already ends with these very bags; if they are new ones, give them ids")
    instances = writer.joined("instances", old.instance_column, added)
    notes = old.notes + new.notes
    if instances.dtype != old.instance_column.dtype:
        notes.append(WIDENED.format(old.instance_column.dtype, instances.dtype))
    grown = Bags(
        instance_column=instances,
        offsets=np.r_[old.offsets, old.offsets[-1] + new.offsets[1:]],
        labels=stacked(old.labels, named_like(new.labels, old.label_names)),
        id_column=_joined_ids(writer, "ids", old.id_column, new.id_column),
        instance_id_column=_joined_ids(writer, "instance_ids", old.instance_id_column, new.instance_id_column),
        feature_names=old.feature_names,
        carried_columns={
            name: writer.joined(f"column-{name}", _carried(old, name), _carried(new, name))
            for name in old.carried_columns | new.carried_columns
        },
        notes=list(dict.fromkeys(notes)),
        schema=_merged_schema(old, new),
        groups=None if old.groups is None and new.groups is None else np.concatenate([_groups(old), _groups(new)]),
        encoder=old.encoder,
        label_descriptions=old.label_descriptions | new.label_descriptions,
    )
    put_bags(writer, grown, "append")


def _may_be_carried_unasked(name: str) -> bool:
    return suggests_a_place(name) or any(is_a(pattern, name) for pattern in (POSITION, DATE, TITLE))


def _carried(bags: Bags, name: str) -> Array:
    """Positions, dates and titles that only the other part has are blank."""
    return bags.carried_columns.get(name, np.broadcast_to(np.array("", TEXT), len(bags.instance_column)))


def _groups(bags: Bags) -> np.ndarray:
    return np.full(len(bags), "", TEXT) if bags.groups is None else bags.groups


def _fits_float32(instances: Array) -> bool:
    """Whether each value is a float32, or is how a text file prints one. Then no two become the same."""
    for rows in natural_blocks(instances):
        values = np.asarray(instances[rows]).ravel()
        inexact = values[values.astype(np.float32) != values]
        if (np.abs(inexact) > WHOLE_IN_FLOAT32).any():
            return False
        printed = pa.array(inexact.astype(np.float32)).cast(pa.string()).cast(pa.float64())
        if not np.array_equal(printed.to_numpy(), inexact):
            return False
    return True


def _ends_with(old: Bags, offsets: np.ndarray, instances: Array) -> bool:
    """Without ids, only the values can show that an append is being run a second time."""
    tail = old[-(len(offsets) - 1) :]
    if not np.array_equal(tail.offsets, offsets):
        return False
    return all(np.array_equal(tail.instance_column[rows], instances[rows]) for rows in natural_blocks(instances))


def _check_ids_are_new(old: Bags, new: Bags) -> None:
    if isinstance(old.id_column, Numbers) and isinstance(new.id_column, Numbers):
        return
    added = np.asarray(_continued(new.id_column, len(old))).astype(TEXT)
    if taken := sorted(set(old.ids.tolist()) & set(added.tolist())):
        raise InputError(f"the store already has the bag {some(taken)}")


def _joined_ids(writer: Writer, name: str, old: Array, new: Array) -> Array:
    if isinstance(old, Numbers) and isinstance(new, Numbers):
        return Numbers(len(old) + len(new))
    return writer.joined(name, old, _continued(new, len(old)))


def _continued(column: Array, count: int) -> Array:
    return Mapped(column, np.add, count) if isinstance(column, Numbers) else column


def _merged_schema(old: Bags, new: Bags) -> dict[str, list[str]]:
    roles = old.schema | new.schema
    return {role: list(dict.fromkeys(old.schema.get(role, []) + new.schema.get(role, []))) for role in roles}
