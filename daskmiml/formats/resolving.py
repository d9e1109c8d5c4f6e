"""Decide what each column of a source is for. Every source comes through here, whatever its format.

A role comes from an option, or else from what the file declares, or else from a guess. A guess is made only where
one reading is possible. Every column ends up with a role, or is left out aloud.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from daskmiml.data.features import folded
from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError, some
from daskmiml.formats import names
from daskmiml.formats.names import LABEL_PREFIX, is_a, stem
from daskmiml.formats.options import MOST_FEATURES, MOST_LABELS, Request, check_limit, left_out_note, option
from daskmiml.formats.picking import Picks
from daskmiml.formats.schema import Column, Declared, Schema, as_list

VOCABULARY_WORDS = 30  # so many columns named by plain words are word counts, among which "bag" is just a word


def resolve(columns: Sequence[Column], request: Request, declared: Declared) -> Schema:
    """The schema of a source of instances."""
    resolver = Resolver(columns, request, declared)
    resolver.find_ids()
    resolver.find_labels()
    resolver.guess_label_columns()
    resolver.find_features()
    schema = resolver.schema
    if request.options.labels is None:
        resolver.check_label_options()
        return schema
    if own := schema.roles().get("labels"):
        schema.notes.append(f"The label file replaces the labels in {some(own)}.")
    schema.labels = None
    schema.labelled = None
    schema.label_columns = {}
    return schema


class Resolver:
    """Fills in a schema one role at a time. `free` has the columns that are still without a role."""

    def __init__(self, columns: Sequence[Column], request: Request, declared: Declared) -> None:
        counts = Counter(column.name for column in columns)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"has more than one column {some(repeated)}")
        self.columns = {column.name: column for column in columns}
        self.request = request
        self.declared = declared
        self.picks = Picks(self.columns, request, declared)
        self.free = dict(self.columns)
        self.schema = Schema(
            list(self.columns),
            numbers_its_classes=declared.numbers_its_classes,
            zeros_are_meant=declared.zeros_are_meant,
            unnamed_features=declared.unnamed_features,
            verbatim=declared.complete,
        )
        carried = self.picks["carry_columns"] or self._unclaimed(declared.carried)
        self.schema.carried = {name: declared.carried.get(name, tidy(name)) for name in carried}
        self.known_features = self._known_features()
        self.take(self.picks["ignore_columns"])

    def find_ids(self) -> None:
        schema = self.schema
        if self.request.bags_are == "files":
            schema.instance_id = self._claim("instance_id_column", None, ["instance_id"])
            return
        schema.bag = self._claim("bag_column", self.declared.bag, names.BAG_NAMES)
        schema.instance_id = self._claim("instance_id_column", self.declared.instance_id, names.INSTANCE_NAMES)
        if self.picks["bag_column"] or self.declared.bag or self.request.labels_apart:
            return
        for name in filter(self._may_be_the_bag, self.guessable()):
            has = "no bag_id column" if schema.bag is None else f"the column {schema.bag!r}"
            settle = f"{option('bag_column')} or {option('ignore_columns')}"
            raise InputError(f"has {has}, and {name!r} may be the bags' ids; name it in {settle}")

    def find_labels(self) -> None:
        """By option, by declaration, or by a name that can mean nothing else."""
        declared = self.declared
        if self.picks["labels_column"] or self.picks["label_columns"]:
            self.take_labels(self.picks["labels_column"], self.picks["label_columns"])
        elif declared.labels is not None or declared.label_columns is not None:
            self.take_labels(self._unclaimed(as_list(declared.labels)), self._unclaimed(declared.label_columns or ()))
        elif not self.request.labels_apart:
            of_names = self._labels_by_name()
            prefixed = [name for name in self.guessable() if LABEL_PREFIX.match(name)]
            self.take_labels(of_names, [] if of_names else prefixed)
        flags = [name for name in self.guessable() if folded(name) == names.LABELLED and self.columns[name].holds_marks]
        flags = self._unclaimed(as_list(declared.labelled)) or flags[:1]
        self.schema.labelled = next(iter(self.take(flags)), None)

    def take_labels(self, of_names: list[str], of_marks: list[str]) -> None:
        """Either one column of label names, or a column of marks for each label."""
        check_limit(len(of_marks), MOST_LABELS, "labels")
        for name in self.take(of_names):
            self.schema.labels = name
            self.schema.class_names = self.declared.class_names.get(name)
        usual = names.label_names(self.take(of_marks))
        declared = self.declared.label_columns or {}
        self.schema.label_columns = {name: declared.get(name, usual[name]) for name in of_marks}

    def guess_label_columns(self) -> None:
        """The 0/1 columns beside features that are plainly one family."""
        schema = self.schema
        is_settled = self.request.options.label_columns is not None or self.declared.label_columns is not None
        if schema.labels or schema.label_columns or is_settled or self.request.labels_apart:
            return
        usable = [self.columns[name] for name in self._data_columns()]
        numbers = [column for column in usable if column.kind == "number"]
        measured = [column.name for column in numbers if column.name in self.known_features or not column.holds_marks]
        stems = Counter(map(stem, self._without_positions(measured)))
        guessable = set(self.guessable()) - set(self.picks["feature_columns"])
        if {"x", "y"} <= set(map(folded, self.columns)):
            guessable = {name for name in guessable if folded(name) not in ("x", "y")}
        marked = [c for c in usable if c.name in guessable and stem(c.name) not in stems and c.holds_marks]
        is_one_family = len(stems) == 1 and stems.total() > 1
        has_vectors = any(column.kind == "vector" for column in usable)
        if marked and (self.picks["feature_columns"] or has_vectors or is_one_family):
            self.take_labels([], [column.name for column in marked])
            schema.notes.append(f"Took the 0/1 columns {some(schema.label_columns, 8)} as labels.")
        elif stems and (binary := [column.name for column in marked if column.kind == "number"]):
            advice = f"labels need {option('label_columns')}"
            schema.notes.append(f"Took the 0/1 columns {some(binary, 8)} as features; {advice}.")

    def guess_labels_of_a_sheet(self) -> None:
        """Beside its ids, a sheet must have nothing but columns of marks, or one column of names."""
        aside = (names.ROW_NUMBER, names.IDENTIFIER, names.GROUP_WORD, names.BAG_WORD, names.BOOKKEEPING)
        rest = [self.columns[name] for name in self.guessable()]
        rest = [column for column in rest if column.kind != "blank" or not is_a(names.ROW_NUMBER, column.name)]
        if len(rest) > 1:
            rest = [column for column in rest if not any(is_a(pattern, column.name) for pattern in aside)]
        filled = [column for column in rest if column.kind != "blank"]
        if filled and all(column.holds_marks for column in filled):
            self.take_labels([], [column.name for column in rest])
        elif len(filled) == 1:
            self.take_labels([filled[0].name], [])
        else:
            settle = f"{option('labels_column')} or {option('label_columns')}"
            raise InputError(f"doesn't show which of {some(self.columns, 20)} has the labels; give {settle}")

    def check_label_options(self) -> None:
        """Refuse those that are for another form of labels than the source has."""
        has_names = self.schema.labels is not None
        has_marks = bool(self.schema.label_columns)
        applies = {"label_separator": has_names, "blank": has_marks, "minus_one": has_names or has_marks}
        form = "a column of label names" if has_names else "a column for each label" if has_marks else "no labels"
        for name in sorted(self.request.options.given() & applies.keys()):
            if not applies[name] and name not in self.request.optional:
                raise InputError(f"has {form}, so {option(name)} doesn't apply")

    def find_features(self) -> None:
        schema = self.schema
        chosen = self.picks["feature_columns"]
        if chosen or self.declared.complete:
            features = [name for name in chosen or self.declared.features if name in self.free]
        else:
            features = self._guess_features()
        if not features:
            advice = f"if some are features, name them in {option('feature_columns')}"
            raise InputError(f"has no numeric column to take as a feature, only {some(self.columns, 8)}; {advice}")
        check_limit(len(features), MOST_FEATURES, "features")
        schema.features = {name: self.declared.features.get(name, tidy(name)) for name in self.take(features)}
        schema.vectors = [name for name in features if self.columns[name].kind == "vector"]
        if chosen:
            return
        left_out = [name for name in self.free if name not in schema.carried]
        # What a store or an export has beside the chosen labels was plainly not asked for.
        schema.notes += left_out_note([name for name in left_out if not self._is_declared_and_unwanted(name)])
        schema.blank = [name for name in self._data_columns() if self.columns[name].kind == "blank"]

    def guessable(self) -> list[str]:
        """The free columns that no option or declaration has spoken for."""
        if self.declared.complete:
            return []
        spoken_for = self.known_features | set(self.schema.carried)
        owners = self.picks.owners
        return [
            name
            for name in self.free
            if name not in spoken_for and owners.get(name, "feature_columns") == "feature_columns"
        ]

    def take(self, columns: list[str]) -> list[str]:
        for name in columns:
            self.free.pop(name, None)
        return columns

    def _unclaimed(self, declared: Iterable[str]) -> list[str]:
        """Those of the declared columns that exist, and that no option has given a role."""
        is_claimed = self.picks.outright.keys() | set(self.picks["ignore_columns"])
        return [name for name in declared if name in self.columns and name not in is_claimed]

    def _claim(self, key: str, declared: str | None, usual: Sequence[str]) -> str | None:
        candidates = self.guessable() + [name for name in self.schema.carried if folded(name) == usual[0]]
        by_name = [name for wanted in usual for name in candidates if folded(name) == wanted]
        found = self.picks[key] or self._unclaimed(as_list(declared)) or by_name
        return next(iter(self.take(found[:1])), None)

    def _known_features(self) -> set[str]:
        """Columns that are features whatever their names suggest."""
        wanted = set(map(folded, self.request.known_features))
        known = {name for name in self.columns if name in self.declared.features or folded(name) in wanted}
        known |= {name for name, key in self.picks.outright.items() if key == "feature_columns"}
        words = {name for name, column in self.columns.items() if column.kind == "number" and name.isalpha()}
        if len(words) >= VOCABULARY_WORDS:
            order = list(self.columns)
            known |= words - {*order[:2], order[-1]}  # an id or a class may stand at either end
        return known

    def _may_be_the_bag(self, name: str) -> bool:
        column = self.columns[name]
        if is_a(names.ROW_NUMBER, name) or column.kind in ("vector", "blank") or name in self.picks.owners:
            return False
        is_bag_like = is_a(names.BAG_WORD, name) and column.repeats()
        if self.schema.bag is not None:  # a plain "id" that never repeats may be the instances'
            return is_bag_like and folded(self.schema.bag) == "id" and not self.columns[self.schema.bag].repeats()
        is_an_id = is_a(names.IDENTIFIER, name)
        return is_bag_like or (is_an_id and (self.request.bags_are != "rows" or column.repeats()))

    def _labels_by_name(self) -> list[str]:
        found = [name for name in self.guessable() if folded(name) in names.LABELS_NAMES]
        found = [name for name in found if self.columns[name].kind != "blank"] or found[:1]
        found = [name for name in found if folded(name) == "labels"] or found
        if len(found) > 1 and self.request.options.labels is None:
            raise InputError(f"has several columns that may be labels, {some(found)}; give {option('labels_column')}")
        return found[:1]

    def _data_columns(self) -> list[str]:
        """The free columns, without ids, positions and the like."""
        never = [names.ROW_NUMBER, names.IDENTIFIER]
        if not self.request.labels_apart:
            never += [names.POSITION, names.BOOKKEEPING, names.BAG_WORD, names.GROUP_WORD]

        def is_data(name: str) -> bool:
            return name not in self.declared.index and not any(is_a(pattern, name) for pattern in never)

        free = [name for name in self.free if name not in self.schema.carried]
        return [name for name in free if name in self.known_features or is_data(name)]

    def _is_declared_and_unwanted(self, name: str) -> bool:
        return self.declared.complete and name in {*(self.declared.label_columns or ()), *self.declared.carried}

    def _is_a_label(self, name: str) -> bool:
        """A label that wasn't asked for must not become a feature."""
        if name in (self.declared.label_columns or ()) or name == self.declared.labels:
            return True
        is_named_so = folded(name) in names.LABELS_NAMES or is_a(names.TARGET, name)
        is_prefixed = bool(LABEL_PREFIX.match(name))
        return name not in self.known_features and (is_prefixed or (is_named_so and not self.request.labels_apart))

    def _guess_features(self) -> list[str]:
        usable = [self.columns[name] for name in self._data_columns() if not self._is_a_label(name)]
        families = {stem(column.name) for column in usable if column.kind == "number" and "#" in stem(column.name)}
        # One of f0, f1, f2 is a feature even if its first cells are blank or wrong.
        numeric = [
            column.name
            for column in usable
            if column.kind == "number" or column.name in self.known_features or stem(column.name) in families
        ]
        if vectors := [column.name for column in usable if column.kind == "vector"]:
            return [_the_vector(vectors, _largest_family(numeric))]
        numeric = self._without_positions(numeric)
        if len(numeric) > 1:
            self._check_is_no_id(numeric[0], others=numeric[1:])
        return numeric

    def _without_positions(self, numeric: list[str]) -> list[str]:
        """Beside numbered features, x and y say where a tile is, and not what it shows."""
        family = set(_largest_family(numeric))
        if not family or self.request.labels_apart:
            return numeric
        exempt = family | self.known_features
        return [name for name in numeric if name in exempt or not is_a(names.POSSIBLE_POSITION, name)]

    def _check_is_no_id(self, name: str, others: list[str]) -> None:
        if self.request.labels_apart or name in self.known_features or stem(name) in map(stem, others):
            return
        if self.columns[name].counts_upward():
            settle = f"{option('bag_column')}, {option('ignore_columns')} or {option('feature_columns')}"
            raise InputError(f"the column {name!r} counts upward like an id; name it in {settle}")


def _largest_family(columns: list[str]) -> list[str]:
    """The most columns whose names differ only in a number, if there are two."""
    sizes = Counter(stem(name) for name in columns)
    largest = [family for family, size in sizes.most_common(1) if size > 1]
    return [name for name in columns if stem(name) in largest]


def _the_vector(vectors: list[str], numbered: list[str]) -> str:
    usual = [name for name in vectors if folded(name.rpartition("/")[2]) in names.VECTOR_NAMES]
    candidates = usual or vectors + [name for name in numbered[:1] if not is_a(names.POSSIBLE_POSITION, name)]
    if len(candidates) > 1:
        raise InputError(f"may have its features in any of {some(candidates, 6)}; give {option('feature_columns')}")
    return candidates[0]
