"""Find the columns that the options name."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats.options import LABEL_FILE, Request, option
from daskmiml.formats.schema import Column, Declared, as_list

# Where the patterns of two options cover one column, the earlier option has it.
EXCLUSIVE = (
    "bag_column",
    "instance_id_column",
    "group_column",
    "text_column",
    "labels_column",
    "ignore_columns",
    "label_columns",
    "feature_columns",
)


class Picks:
    """For each option its columns, in the source's order. A column that doesn't exist is an error."""

    def __init__(self, columns: Mapping[str, Column], request: Request, declared: Declared) -> None:
        self._columns = columns
        self._request = request
        self._declared = declared
        self.outright: dict[str, str] = {}  # the option of each column that was named, and not just fitted a pattern
        found = {key: self._find(key) for key in (*EXCLUSIVE, "carry_columns")}
        self.owners = dict(self.outright)
        for key in EXCLUSIVE:
            self.owners = dict.fromkeys(found[key], key) | self.owners
        self._carried = {name for name in found["carry_columns"] if self.owners.get(name) != "ignore_columns"}

    def __getitem__(self, key: str) -> list[str]:
        if key == "carry_columns":  # a column may be carried besides its role
            return [name for name in self._columns if name in self._carried]
        return [name for name in self._columns if self.owners.get(name) == key]

    def _find(self, key: str) -> set[str]:
        found: set[str] = set()
        for wanted in as_list(getattr(self._request.options, key)):
            matches = self._matches(key, wanted)
            if len(matches) > 1 and key.endswith("_column"):
                raise InputError(f"has several columns for {option(key)}: {some(matches)}")
            is_pattern = wanted not in matches and bool(set(wanted) & set("*?["))
            if is_pattern and key == "feature_columns":
                matches = [name for name in matches if not self._is_plain_text(name)] or matches
            if not is_pattern and key in EXCLUSIVE:
                self._own(matches, key)
            found.update(matches)
        return found

    def _matches(self, key: str, wanted: str) -> list[str]:
        if wanted in self._columns and not self._declared.complete:
            return [wanted]
        own_names = self._own_names(key)
        matches = [own_names[name] for name in matching(own_names, wanted)] or matching(self._columns, wanted)
        others = self._request.other_columns if key in LABEL_FILE else ()  # a label file has no features to offer
        if matches or matching(others, wanted) or key in self._request.optional:
            return matches
        present = some(list(dict.fromkeys([*self._columns, *others])), 20)
        raise InputError(f"has no column {wanted!r} for {option(key)}, only {present}")

    def _own_names(self, key: str) -> dict[str, str]:
        """In a store or an export, a feature or a label goes by its own name, whatever its column is called."""
        declared = self._declared
        roles = {"feature_columns": declared.features, "carry_columns": declared.carried}
        roles["label_columns"] = declared.label_columns or {}
        mappings = roles.values() if key == "ignore_columns" else [roles.get(key, {})]
        pairs = [pair for mapping in mappings for pair in mapping.items()] if declared.complete else []
        return {name: column for column, name in pairs if column in self._columns}

    def _own(self, columns: list[str], key: str) -> None:
        for name in columns:
            if self.outright.setdefault(name, key) != key:
                raise InputError(f"the column {name!r} is in both {option(self.outright[name])} and {option(key)}")

    def _is_plain_text(self, name: str) -> bool:
        """A numbered column is meant as a feature even if its cells are wrong, and reading it names the cell."""
        return self._columns[name].kind == "text" and not name[-1:].isdecimal()


def matching(columns: Collection[str], wanted: str) -> list[str]:
    """The column of this very name; or those that have it but for case and spaces; or those that fit it."""
    if wanted in columns:
        return [wanted]
    alike = [name for name in columns if folded(name) == folded(wanted)]
    return alike or [name for name in columns if _fits(name, wanted)]


def _fits(name: str, pattern: str) -> bool:
    return any(fnmatchcase(spelling, pattern.casefold()) for spelling in (name.casefold(), folded(name)))
