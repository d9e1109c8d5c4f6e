"""Decide what each column of a table is for. Whatever isn't a feature is left out aloud, or refused."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats.options import ReadOptions, left_out_note, option
from daskmiml.formats.tags import ANSWERS, tidy

BAG_NAMES = ("bag_id", "bagid", "bag", "id")
LABELS_NAMES = ("labels", "label", "tags", "tag", "classes", "class", "topics", "categories")
INSTANCE_NAMES = ("instance_id", "instanceid", "id")
INDEX = re.compile(
    r"|(unnamed:?_\d+)|index|idx|level_0|row|row_?(num|number|no|names?)|#|__?index_level_\d+__?|__?null_dask_index__?"
)
IDENTIFIER = re.compile(r"(.*_)?(id|uuid|index|idx)|id_.*")
LABEL_PREFIX = re.compile(r"\s*labels?\s*[:_.]\s*(?=\S)", re.IGNORECASE)


class Roles(NamedTuple):
    bag: str | None
    labels: str | None
    label_columns: dict[str, str]  # column -> label
    features: Sequence[str] = ()
    instance_id: str | None = None
    carried: Sequence[str] = ()
    notes: Sequence[str] = ()


def kind_of(column: pa.ChunkedArray) -> str:
    """One of "number", "list" and "text"."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.FixedShapeTensorType):
        return "list" if hasattr(kind, "value_type") and not _is_text(kind.value_type) else "text"
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return "number" if numeric or pa.types.is_boolean(kind) or pa.types.is_null(kind) else "text"


def pick(names: Sequence[str], wanted: Sequence[str] | str, name_of_option: str) -> list[str]:
    """The columns that an option names, in the table's order."""
    picked: set[str] = set()
    for pattern in [wanted] if isinstance(wanted, str) else wanted:
        found = [pattern] if pattern in names else [name for name in names if folded(name) == folded(pattern)]
        found = found or [name for name in names if fnmatchcase(folded(name), pattern.casefold())]
        if not found:
            raise InputError(f"has no column {pattern!r} for {option(name_of_option)}, only {some(names, 8)}")
        picked.update(found)
    return [name for name in names if name in picked]


def assign_roles(sample: pa.Table, options: ReadOptions, n_last_labels: int = 0) -> Roles:
    names, notes = sample.column_names, list[str]()
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"has more than one column {some(repeated)}")
    keys = [key for key in vars(options) if key.endswith(("_column", "_columns"))]
    named = {key: pick(names, getattr(options, key) or (), key) for key in keys}
    if n_last_labels and options.label_columns is None:
        named["label_columns"] = names[-n_last_labels:]
    taken = {name for columns in named.values() for name in columns}
    free = [name for name in names if name not in taken]

    def claim(key: str, usual: Sequence[str]) -> str | None:
        found = named[key] or [name for wanted in usual for name in free if folded(name) == wanted][:1]
        free[:] = [name for name in free if name not in found]
        return found[0] if found else None

    bag, instance_id = claim("bag_column", BAG_NAMES), claim("instance_id_column", INSTANCE_NAMES)
    labels = None if named["label_columns"] else claim("labels_column", LABELS_NAMES)
    if bag is None and options.bag_column is None:
        if ids := [name for name in free if IDENTIFIER.fullmatch(_words(name)) and not INDEX.fullmatch(folded(name))]:
            settle = f"{option('bag_column')} or {option('ignore_columns')}"
            raise InputError(f"has no bag_id column, and {ids[0]!r} may be the bags' ids; name it in {settle}")
        notes.append("There is no bag column, so each row is a bag.")

    kinds = {name: kind_of(sample[name]) for name in free}
    usable = [name for name in free if not INDEX.fullmatch(folded(name)) and not IDENTIFIER.fullmatch(_words(name))]
    label_columns = named["label_columns"]
    if labels is None and not label_columns:
        label_columns = [name for name in usable if LABEL_PREFIX.match(name)]
    if labels is None and not label_columns and options.label_columns is None:
        label_columns = _guess_label_columns(sample, usable, kinds, bool(named["feature_columns"]), notes)
    features = named["feature_columns"]
    if not features:
        # A label that wasn't asked for must not become a feature.
        usable = [name for name in usable if name not in label_columns and not LABEL_PREFIX.match(name)]
        features = _find_features(sample, usable, kinds)
        used = {*features, *label_columns}
        notes += left_out_note([name for name in free if name not in used])
    return Roles(bag, labels, as_label_names(label_columns), features, instance_id, named["carry_columns"], notes)


def as_label_names(columns: list[str]) -> dict[str, str]:
    """The label that each 0/1 column stands for. A prefix such as label_ goes, if they all have one."""
    prefixed = all(map(LABEL_PREFIX.match, columns))
    return {name: tidy(LABEL_PREFIX.sub("", name, count=1) if prefixed else name) for name in columns}


def is_binary(column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type) or kind_of(column) == "list":
        return False
    values = column.drop_null().unique()
    return len(values) <= 6 and all(str(value).strip().lower() in ANSWERS for value in values.to_pylist())


def _guess_label_columns(
    sample: pa.Table, names: list[str], kinds: dict[str, str], apart: bool, notes: list[str]
) -> list[str]:
    """The 0/1 columns beside features that are plainly one family."""
    numeric = [name for name in names if kinds[name] == "number"]
    stems = Counter(_stem(name) for name in numeric if not is_binary(sample[name][:50]))
    binary = [name for name in names if _stem(name) not in stems and is_binary(sample[name])]
    apart |= "list" in kinds.values() or (len(stems) == 1 and stems.total() > 1)
    if binary and apart:
        notes.append(f"Took the 0/1 columns {some(binary, 8)} as labels.")
        return binary
    if binary and stems:
        notes.append(f"Took the 0/1 columns {some(binary, 8)} as features; labels need {option('label_columns')}.")
    return []


def _find_features(sample: pa.Table, names: list[str], kinds: dict[str, str]) -> list[str]:
    lists, numeric = ([name for name in names if kinds[name] == kind] for kind in ("list", "number"))
    if len(lists) > 1:
        raise InputError(f"has several list columns, {some(lists)}; name one in {option('feature_columns')}")
    if not lists and not numeric:
        raise InputError(f"has no numeric column, only {some(sample.column_names, 8)}")
    if lists:
        return lists
    first, family = sample[numeric[0]], {_stem(name) for name in numeric[1:]}
    if len(first) >= 8 and family and _stem(numeric[0]) not in family and not first.null_count:
        values = first.cast(pa.float64(), safe=False).to_numpy()
        if values[0] in (0, 1) and np.isin(np.diff(values), (0, 1)).all() and values[-1] > 3:
            settle = f"{option('bag_column')}, {option('ignore_columns')} or {option('feature_columns')}"
            raise InputError(f"the column {numeric[0]!r} counts upward like an id; name it in {settle}")
    return numeric


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_null(kind))


def _stem(name: str) -> str:
    return re.sub(r"\d+", "#", folded(name))


def _words(name: str) -> str:
    """With the humps of docID or userId made into words."""
    return folded(re.sub(r"(?<=[a-z])(?=I[dD]$)", "_", name.strip()))
