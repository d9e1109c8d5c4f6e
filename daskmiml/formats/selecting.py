"""Apply the options to sources that are bags already: stores, archives of arrays, and arrays in memory."""

from dataclasses import replace

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.features import picked_features
from daskmiml.errors import InputError, some
from daskmiml.formats.layout import layout_of
from daskmiml.formats.options import SELECTING, Request
from daskmiml.formats.picking import matching
from daskmiml.formats.resolving import resolve
from daskmiml.formats.schema import Column, Declared, Schema
from daskmiml.text.passages import SPAN_COLUMN, TEXT_COLUMN


def selected(bags: Bags, request: Request) -> Bags:
    """With just the features, labels and carried columns that the options keep."""
    options = request.options
    if options.empty and options.labels is None:
        bags = bags.with_labels(bags.labels, empty=options.empty)
    if not options.given() & SELECTING:
        return bags
    layout = replace(layout_of(bags), bag=None, instance_id=None, labelled=None, group=None)
    schema = _schema(bags, layout, request)
    if bags.feature_names is not None and schema.feature_names != bags.feature_names:
        places = _places(list(schema.features.values()), bags.feature_names)
        bags = replace(
            bags, instance_column=picked_features(bags.instance_column, places), feature_names=schema.feature_names
        )
    if options.labels is None:
        labels = bags.labels.take_columns(_places(list(schema.label_columns.values()), bags.label_names))
        if labels.names != bags.label_names:  # the bags may have the others, and none of these may be known
            labels = replace(labels, listed=False).hiding(np.diff(labels.unknown.indptr) == len(labels.names))
        bags = replace(bags, labels=labels)
    carried = {name: bags.carried_columns[name] for name in schema.carried.values()}
    if bags.has_text:  # which the members for text need
        carried |= {name: bags.carried_columns[name] for name in (TEXT_COLUMN, SPAN_COLUMN)}
    ids = {role: columns for role, columns in bags.schema.items() if role in ("bag", "instance id", "group", "text")}
    roles = ids | schema.roles()
    if left_out := bags.schema.get("left out", []) + roles.get("left out", []):
        roles["left out"] = left_out
    return replace(bags, carried_columns=carried, schema=roles)


def columns_of(bags: Bags) -> list[str]:
    """Every name by which an option could mean a part of the source."""
    in_the_source = [name for columns in bags.schema.values() for name in columns]
    return [*in_the_source, *(bags.feature_names or ()), *bags.label_names, *bags.carried_columns]


def _schema(bags: Bags, layout: Declared, request: Request) -> Schema:
    labels = layout.label_columns or {}
    columns = [Column(name, "number") for name in (*layout.features, *labels)]
    columns += [Column(name, "text") for name in layout.carried]
    own = [column.name for column in columns]
    # What was left out when a store was made is ignored already.
    ignored = [
        wanted
        for wanted in request.options.ignore_columns or ()
        if matching(own, wanted) or not matching(bags.schema.get("left out", []), wanted)
    ]
    options = replace(request.options.only({*SELECTING, "labels"}), ignore_columns=ignored)
    schema = resolve(columns, replace(request, options=options), layout)
    roles = [(schema.features, layout.features), (schema.label_columns, labels), (schema.carried, layout.carried)]
    if moved := [name for now, before in roles for name in now if name not in before]:
        raise InputError(f"its columns can be left out, but {some(moved)} can't be given another role")
    return schema


def _places(names: list[str], among: list[str]) -> np.ndarray:
    place_of = {name: place for place, name in enumerate(among)}
    return np.array([place_of[name] for name in names], int)
