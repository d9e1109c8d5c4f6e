"""The records by which every source is read: its columns, what it declares of them, and the role that each gets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.formats import cells
from daskmiml.formats.cells import Kind
from daskmiml.formats.dates import date_in
from daskmiml.formats.marks import holds_marks
from daskmiml.formats.names import DATE, is_a


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    sample: pa.ChunkedArray | None = None  # its first cells

    @cached_property
    def holds_marks(self) -> bool:
        return self.sample is not None and self.kind in ("number", "text") and holds_marks(self.sample)

    @cached_property
    def holds_dates(self) -> bool:
        """By its name, and by most of its first cells."""
        if not is_a(DATE, self.name):
            return False
        said = self.first_cells()
        return 2 * sum(bool(date_in(cell)) for cell in said) > len(said)

    def repeats(self) -> bool:
        if self.sample is None or pa.types.is_nested(self.sample.type):
            return False
        return len(cells.distinct(self.sample).values) < len(self.sample)

    def first_cells(self) -> list[str]:
        """Those that are filled, as text."""
        return [] if self.sample is None else cells.filled_cells(self.sample[: cells.SAMPLED_CELLS])

    def has_fractions(self) -> bool:
        """Then it is a measurement, whatever it is called."""
        return self.kind == "number" and any(re.search(r"[.,]\d*[1-9]", cell) for cell in self.first_cells())

    def counts_upward(self) -> bool:
        """Like the number of a row or of a bag."""
        said = [] if self.sample is None else cells.filled_cells(self.sample)
        if len(said) < 8 or not all(cell.removesuffix(".0").isdecimal() for cell in said):
            return False
        values = np.array(said, float)
        return bool(values[0] in (0, 1) and values[-1] > 3 and np.isin(np.diff(values), (0, 1)).all())


@dataclass(frozen=True)
class Declared:
    """What a source says of its own columns. The mappings go from a column to the name of what it holds."""

    bag: str | None = None
    instance_id: str | None = None
    labels: str | None = None
    label_columns: Mapping[str, str] | None = None  # an empty one says that there are none
    labelled: str | None = None
    features: Mapping[str, str] = field(default_factory=dict)
    carried: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None
    encoder: dict[str, Any] | None = None  # its record
    label_descriptions: Mapping[str, str] = field(default_factory=dict)
    index: Sequence[str] = ()  # as pandas has: never features
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column of labels
    numbers_its_classes: bool = False  # so that such a column's cells are places in its `class_names`
    zeros_are_meant: bool = False  # the format has another way to leave a bag unlabelled
    listed: bool = False  # its label columns were made from lists of names, as in `Labels`
    unnamed_features: bool = False  # their columns have names only because the format needs some
    complete: bool = False  # nothing is to be guessed, and no name or id tidied


@dataclass
class Schema:
    """Each role's columns. The mappings and flags are as in `Declared`."""

    columns: list[str]
    bag: str | None = None
    instance_id: str | None = None
    labels: str | None = None
    label_columns: dict[str, str] = field(default_factory=dict)
    labelled: str | None = None
    features: dict[str, str] = field(default_factory=dict)
    vectors: list[str] = field(default_factory=list)  # the features that hold several numbers a cell
    carried: dict[str, str] = field(default_factory=dict)
    positions: list[str] = field(default_factory=list)  # those carried unasked, which a later file may lack
    group: str | None = None
    text: list[str] = field(default_factory=list)  # of raw documents, which then have no features
    encoder: dict[str, Any] | None = None
    label_descriptions: Mapping[str, str] = field(default_factory=dict)
    blank: list[str] = field(default_factory=list)  # left out only because their first cells are
    class_names: Sequence[str] | None = None
    numbers_its_classes: bool = False
    zeros_are_meant: bool = False
    listed: bool = False
    unnamed_features: bool = False
    verbatim: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.vectors or self.unnamed_features or not self.features else list(self.features.values())

    @property
    def mark_columns(self) -> list[str]:
        return [*self.label_columns, *as_list(self.labelled)]

    def roles(self) -> dict[str, list[str]]:
        """As `Bags.schema` has it."""
        roles = {
            "bag": as_list(self.bag),
            "instance id": as_list(self.instance_id),
            "group": as_list(self.group),
            "text": self.text,
            "labels": as_list(self.labels) + self.mark_columns,
            "features": list(self.features),
            "carried": list(self.carried),
        }
        used = {name for columns in roles.values() for name in columns}
        roles["left out"] = [name for name in self.columns if name not in used]
        return {role: columns for role, columns in roles.items() if columns}


def as_list(value: str | Sequence[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())
