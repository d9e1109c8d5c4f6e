"""The column of groups, and each bag's group from what its rows say."""

from typing import TYPE_CHECKING

import numpy as np

from daskmiml.errors import InputError
from daskmiml.formats import names
from daskmiml.formats.cells import Coded
from daskmiml.formats.options import ReadOptions, option
from daskmiml.formats.schema import Schema, as_list
from daskmiml.runtime.arrays import TEXT, Array

if TYPE_CHECKING:
    from daskmiml.formats.resolving import Resolver

FEWEST_GROUPS = 6  # a column called just "group", "case" or "subject" that has fewer values is a category


def find_group(resolver: "Resolver") -> None:
    """By option, by declaration, or by its name."""
    found = resolver.picks["group_column"] or resolver.unclaimed(as_list(resolver.declared.group))
    if resolver.request.options.group_column is None and not resolver.declared.complete:
        carried = [name for name in resolver.schema.carried if name in resolver.free]
        usable = resolver.guessable() + carried
        by_name = [name for pattern in names.GROUPS for name in usable if names.is_a(pattern, name)]
        found += [name for name in by_name if _may_hold_groups(resolver, name)]
    resolver.schema.group = next(iter(resolver.take(found[:1])), None)


def _may_hold_groups(resolver: "Resolver", name: str) -> bool:
    column = resolver.columns[name]
    if resolver.schema.text and names.is_a(names.GROUP_OR_CATEGORY, name):  # it says what the text is about
        return False
    if name in resolver.picks.owners or (resolver.request.labels_apart and name in resolver.data_columns()):
        return False  # it is a feature
    is_a_mark = column.holds_marks and not names.is_a(names.IDENTIFIER, name)
    return column.kind != "vector" and not is_a_mark and not column.has_fractions()


class BagGroups:
    """One row may give a bag's group, but two mustn't disagree."""

    def __init__(self, schema: Schema, options: ReadOptions) -> None:
        self.schema = schema
        self.was_named = options.group_column is not None or schema.verbatim
        self._groups: dict[int, str] = {}
        self._divided_bag: int | None = None

    def add(self, bags: np.ndarray, groups: Coded) -> None:
        _, firsts = np.unique(bags * len(groups.values) + groups.codes, return_index=True)
        for bag, code in zip(bags[firsts].tolist(), groups.codes[firsts].tolist(), strict=True):
            group = groups.values[code]
            if group and self._groups.setdefault(bag, group) != group:
                self._divided_bag = bag

    def finish(self, ids: Array, notes: list[str]) -> np.ndarray | None:
        """A column that was only guessed, and turns out not to hold groups, loses that role in the schema."""
        column = self.schema.group
        if column is None:
            return None
        doubt = None
        if self._divided_bag is not None:
            doubt = f"the bag {str(ids[self._divided_bag])!r} has several values in it"
        if doubt and self.was_named:
            raise InputError(f"{column!r} can't be the {option('group_column')}: {doubt}")
        has_few_values = len(set(self._groups.values())) < FEWEST_GROUPS
        if has_few_values and names.is_a(names.GROUP_OR_CATEGORY, column) and not self.was_named:
            doubt = f"it has few values. If they are groups, give {option('group_column')}"
        if doubt:
            notes.append(f"Didn't take {column!r} for the bags' groups, since {doubt}.")
            self.schema.group = None
            return None
        if not self.was_named:
            notes.append(f"Took {column!r} for the bags' groups, which are held out together.")
        return np.array([self._groups.get(bag, "") for bag in range(len(ids))], TEXT)


def first_known(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """For each bag its group in `first`, or else in `second`."""
    if first is None or second is None:
        return second if first is None else first
    return np.where(first == "", second, first)


def count_differing(first: np.ndarray | None, second: np.ndarray | None) -> int:
    """The bags that have one group in `first` and another in `second`."""
    if first is None or second is None:
        return 0
    return int(np.count_nonzero((first != second) & (first != "") & (second != "")))
