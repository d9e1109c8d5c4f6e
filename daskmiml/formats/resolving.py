"""Decide what each column of a source is for. Every source comes through here, whatever its format.

A role comes from an option, or else from what the file declares, or else from a guess. A guess is made only where
one reading is possible. Every column ends up with a role, or is left out aloud.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from daskmiml.data.features import folded
from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError, some
from daskmiml.formats import cells, names
from daskmiml.formats.bag_groups import find_group
from daskmiml.formats.families import largest_family, the_vector, vocabulary
from daskmiml.formats.marks import Mark, mark_of
from daskmiml.formats.names import LABEL_PREFIX, is_a, stem
from daskmiml.formats.options import MOST_FEATURES, MOST_LABELS, Request, check_limit, left_out_note, option
from daskmiml.formats.picking import Picks
from daskmiml.formats.schema import Column, Declared, Schema, as_list
from daskmiml.formats.text_columns import claim_the_documents_id, find_text

REFUSALS = {"reject", "rejected", "ignore", "skip", "wrong"}


def resolve(columns: Sequence[Column], request: Request, declared: Declared, *, may_be_text: bool = False) -> Schema:
    """The schema of a source of instances, or of one that `may_be_text`."""
    resolver = Resolver(columns, request, declared)
    if may_be_text:
        find_text(resolver)
    resolver.find_ids()
    resolver.find_labels()
    if request.bags_are != "files":
        find_group(resolver)
    resolver.guess_label_columns()
    if resolver.schema.text:
        resolver.carry_dates_and_titles()
        resolver.leave_out_the_rest()
    else:
        resolver.find_features()
    schema = resolver.schema
    if request.options.labels is None:
        resolver.check_label_options()
        resolver.check_no_verdicts()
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
            listed=declared.listed,
            unnamed_features=declared.unnamed_features,
            verbatim=declared.complete,
            encoder=declared.encoder,
            label_descriptions=declared.label_descriptions,
        )
        carried = self.picks["carry_columns"] or self.unclaimed(declared.carried)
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
        if schema.bag is None:
            schema.bag = self._claim_the_sheets_key()
            if schema.bag is not None:
                return
        if schema.text:
            schema.bag = schema.bag or claim_the_documents_id(self)
            return
        self._check_bag_is_no_label()
        for name in filter(self._may_be_the_bag, self.guessable()):
            has = "no bag_id column" if schema.bag is None else f"the column {schema.bag!r}"
            settle = f"{option('bag_column')}, {option('group_column')} or {option('ignore_columns')}"
            raise InputError(f"has {has}, and {name!r} may be the bags' ids; name it in {settle}")

    def find_labels(self) -> None:
        """By option, by declaration, or by a name that can mean nothing else."""
        declared = self.declared
        if self.picks["labels_column"] or self.picks["label_columns"]:
            self.take_labels(self.picks["labels_column"], self.picks["label_columns"])
        elif declared.labels is not None or declared.label_columns is not None:
            self.take_labels(self.unclaimed(as_list(declared.labels)), self.unclaimed(declared.label_columns or ()))
        elif not self.request.labels_apart:
            of_names = self._labels_by_name()
            prefixed = [name for name in self.guessable() if LABEL_PREFIX.match(name)]
            details = [name for wanted in names.LABEL_DETAILS for name in prefixed if folded(name) == wanted]
            if not of_names and len(details) == len(prefixed):
                of_names = details[:1]
            self.take_labels(of_names, [] if of_names else prefixed)
        flags = [name for name in self.guessable() if folded(name) == names.LABELLED and self.columns[name].holds_marks]
        flags = self.unclaimed(as_list(declared.labelled)) or flags[:1]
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
        usable = [self.columns[name] for name in self.data_columns()]
        numbers = [column for column in usable if column.kind == "number"]
        measured = [column.name for column in numbers if column.name in self.known_features or not column.holds_marks]
        stems = Counter(map(stem, self._without_positions(measured)))
        guessable = set(self.guessable()) - set(self.picks["feature_columns"])
        if {"x", "y"} <= set(map(folded, self.columns)):
            guessable = {name for name in guessable if folded(name) not in ("x", "y")}
        marked = [c for c in usable if c.name in guessable and stem(c.name) not in stems and c.holds_marks]
        is_one_family = len(stems) == 1 and stems.total() > 1
        has_vectors = any(column.kind == "vector" for column in usable)
        if marked and (self.picks["feature_columns"] or has_vectors or is_one_family or schema.text):
            self.take_labels([], [column.name for column in marked])
            schema.notes.append(f"Took the 0/1 columns {some(schema.label_columns, 8)} as labels.")
        elif stems and (binary := [column.name for column in marked if column.kind == "number"]):
            advice = f"labels need {option('label_columns')}"
            schema.notes.append(f"Took the 0/1 columns {some(binary, 8)} as features; {advice}.")

    def check_no_verdicts(self) -> None:
        """Tools such as Prodigy list the labels that were offered, with a column that says which were refused."""
        if self.schema.labels is None:
            return
        for name in self.free:
            sample = self.columns[name].sample
            if sample is None or not (is_a(names.VERDICT, name) or folded(name) == "value"):
                continue
            said = {str(cell).strip().lower() for cell in cells.distinct(sample).values}
            if said & REFUSALS or (self.columns[name].holds_marks and Mark.NO in map(mark_of, said)):
                raise doubtful_labels(name, self.schema.labels)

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
            advice = f"name its features in {option('feature_columns')}, or its documents in {option('text_column')}"
            raise InputError(f"has no numeric column to take as a feature, only {some(self.columns, 8)}; {advice}")
        check_limit(len(features), MOST_FEATURES, "features")
        schema.features = {name: self.declared.features.get(name, tidy(name)) for name in self.take(features)}
        schema.vectors = [name for name in features if self.columns[name].kind == "vector"]
        self._carry_positions()
        self.carry_dates_and_titles()
        if not chosen:
            self.leave_out_the_rest()

    def carry_dates_and_titles(self) -> None:
        """So that a person can tell which bag is meant, and when a topic appeared."""
        schema = self.schema

        def is_a_title(name: str) -> bool:
            is_named_so = names.names_a_title(name, of_a_document=bool(schema.text))
            return is_named_so and self.columns[name].kind == "text"

        found = [name for name in self.free if self.columns[name].holds_dates or is_a_title(name)]
        carried = self._carry_unasked(found)
        schema.positions += carried
        if not self.picks["feature_columns"]:
            schema.notes += left_out_note(carried, "as not features, but carried as dates or titles")
        if len(schema.text) > 1:
            self._carry_unasked(list(filter(is_a_title, schema.text)))

    def leave_out_the_rest(self) -> None:
        schema = self.schema
        left_out = [name for name in self.free if name not in schema.carried]
        # What a store or an export has beside the chosen labels was plainly not asked for.
        schema.notes += left_out_note([name for name in left_out if not self._is_declared_and_unwanted(name)])
        if titles := [name for name in self.free if schema.text and is_a(names.TITLE, name)]:
            schema.notes.append(f"To read {titles[0]!r} with the text, name both in {option('text_column')}.")
        schema.blank = [name for name in self.data_columns() if self.columns[name].kind == "blank"]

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

    def unclaimed(self, declared: Iterable[str]) -> list[str]:
        """Those of the declared columns that exist, and that no option has given a role."""
        is_claimed = self.picks.outright.keys() | set(self.picks["ignore_columns"])
        return [name for name in declared if name in self.columns and name not in is_claimed]

    def _claim(self, key: str, declared: str | None, usual: Sequence[str]) -> str | None:
        candidates = [name for name in self.guessable() if self.columns[name].kind != "vector"]
        candidates += [name for name in self.schema.carried if folded(name) == usual[0]]
        by_name = [name for wanted in usual for name in candidates if folded(name) == wanted]
        found = self.picks[key] or self.unclaimed(as_list(declared)) or by_name
        return next(iter(self.take(found[:1])), None)

    def _carry_positions(self) -> None:
        """So that explanations can say where an instance is."""

        def is_a_position(name: str) -> bool:
            is_a_numbered_place = self.columns[name].kind == "number" and names.suggests_a_place(name)
            return is_a(names.POSITION, name) or is_a_numbered_place

        schema = self.schema
        schema.positions = self._carry_unasked(list(filter(is_a_position, self.free)))
        if not self.picks["feature_columns"]:
            schema.notes += left_out_note(schema.positions, "as not features, but carried as positions or times")

    def _carry_unasked(self, columns: list[str]) -> list[str]:
        """Unless the source, an option or the store has settled what is carried. Return those that are."""
        if self.declared.complete or self.request.options.carry_columns is not None:
            return []
        wanted = self.request.known_carried
        new = [name for name in columns if name not in self.schema.carried and not self.is_a_label(name)]
        carried = [name for name in new if wanted is None or tidy(name) in wanted]
        self.schema.carried |= {name: tidy(name) for name in carried}
        return carried

    def _claim_the_sheets_key(self) -> str | None:
        """The column that the data shares with its label file, unless that has plain ids for the data's rows."""
        theirs = [folded(name) for name in self.request.other_columns]
        if not set(theirs).isdisjoint(names.BAG_NAMES):
            return None
        shared = [name for name in self.guessable() if folded(name) in theirs and not name.isdecimal()]
        shared = [name for name in shared if not (self.is_a_label(name) or is_a(names.ROW_NUMBER, name))]
        likely = [name for name in shared if names.suggests_an_id(name) or folded(name) == theirs[0]]
        if shared and len(likely) != 1:
            raise InputError(f"shares {some(shared)} with the label file; name the ids in {option('bag_column')}")
        for name in self.take(likely):
            self.schema.notes.append(f"Took {name!r} for the bags' ids, since the label file has it too.")
        return next(iter(likely), None)

    def _check_bag_is_no_label(self) -> None:
        bag = self.schema.bag
        if bag is None or folded(bag) != "bag" or not self.columns[bag].holds_marks:
            return
        if any(self.columns[name].holds_marks and not names.names_a_role(name) for name in self.guessable()):
            settle = f"{option('bag_column')} or {option('label_columns')}"
            raise InputError(f"the 0/1 column {bag!r} may be a label or the bags' ids; name it in {settle}")

    def _known_features(self) -> set[str]:
        """Columns that are features whatever their names suggest."""
        wanted = set(map(folded, self.request.known_features))
        known = {name for name in self.columns if name in self.declared.features or folded(name) in wanted}
        known |= {name for name, key in self.picks.outright.items() if key == "feature_columns"}
        return known | vocabulary(list(self.columns.values()))

    def _may_be_the_bag(self, name: str) -> bool:
        column = self.columns[name]
        if is_a(names.ROW_NUMBER, name) or column.kind in ("vector", "blank") or name in self.picks.owners:
            return False
        is_of_something_else = LABEL_PREFIX.match(name) or is_a(names.ANNOTATION, name) or name.endswith("hash")
        if not names.suggests_an_id(name) or is_of_something_else or column.has_fractions():
            return False
        is_bag_like = is_a(names.BAG_WORD, name) and column.repeats()
        if self.schema.bag is not None:  # a plain "id" that never repeats may be the instances'
            return is_bag_like and folded(self.schema.bag) == "id" and not self.columns[self.schema.bag].repeats()
        is_an_id = is_a(names.IDENTIFIER, name)
        return is_bag_like or (is_an_id and (self.request.bags_are != "rows" or column.repeats()))

    def _labels_by_name(self) -> list[str]:
        found = [name for name in self.guessable() if folded(name) in names.LABELS_NAMES]
        found = found or [name for name in self.guessable() if name in self.declared.class_names]
        found = [name for name in found if self.columns[name].kind != "blank"] or found[:1]
        found = [name for name in found if folded(name) == "labels"] or found
        if len(found) > 1 and self.request.options.labels is None:
            raise InputError(f"has several columns that may be labels, {some(found)}; give {option('labels_column')}")
        return found[:1]

    def data_columns(self) -> list[str]:
        """The free columns, without ids, positions and the like."""

        def is_data(name: str) -> bool:
            is_a_key = is_a(names.ROW_NUMBER, name) or is_a(names.IDENTIFIER, name)
            if not self.request.labels_apart:
                if is_a(names.POSITION, name) or is_a(names.BOOKKEEPING, name) or self.columns[name].holds_dates:
                    return False
                is_a_key = is_a_key or names.suggests_an_id(name)
            column = self.columns[name]
            is_measured = folded(name) in names.VECTOR_NAMES or (is_a_key and column.has_fractions())
            return name not in self.declared.index and (is_measured or not is_a_key)

        free = [name for name in self.free if name not in self.schema.carried]
        return [name for name in free if name in self.known_features or is_data(name)]

    def _is_declared_and_unwanted(self, name: str) -> bool:
        return self.declared.complete and name in {*(self.declared.label_columns or ()), *self.declared.carried}

    def is_a_label(self, name: str) -> bool:
        """A label that wasn't asked for must not become a feature."""
        if name in (self.declared.label_columns or ()) or name in (self.declared.labels, *self.declared.class_names):
            return True
        is_named_so = folded(name) in names.LABELS_NAMES or is_a(names.TARGET, name)
        is_prefixed = bool(LABEL_PREFIX.match(name))
        return name not in self.known_features and (is_prefixed or (is_named_so and not self.request.labels_apart))

    def _guess_features(self) -> list[str]:
        usable = [self.columns[name] for name in self.data_columns() if not self.is_a_label(name)]
        families = {stem(column.name) for column in usable if column.kind == "number" and "#" in stem(column.name)}
        # One of f0, f1, f2 is a feature even if its first cells are blank or wrong.
        numeric = [
            column.name
            for column in usable
            if column.kind == "number" or column.name in self.known_features or stem(column.name) in families
        ]
        if vectors := [column.name for column in usable if column.kind == "vector"]:
            return [the_vector(vectors, largest_family(numeric))]
        numeric = self._without_positions(numeric)
        if len(numeric) > 1:
            self._check_is_no_id(numeric[0], others=numeric[1:])
        return numeric

    def _without_positions(self, numeric: list[str]) -> list[str]:
        """Beside numbered features, x and y say where a tile is, and not what it shows."""
        family = set(largest_family(numeric))
        if not family or self.request.labels_apart:
            return numeric
        exempt = family | self.known_features
        return [name for name in numeric if name in exempt or not names.suggests_a_place(name)]

    def _check_is_no_id(self, name: str, others: list[str]) -> None:
        if self.request.labels_apart or name in self.known_features or stem(name) in map(stem, others):
            return
        if self.columns[name].counts_upward():
            settle = f"{option('bag_column')}, {option('ignore_columns')} or {option('feature_columns')}"
            raise InputError(f"the column {name!r} counts upward like an id; name it in {settle}")


def doubtful_labels(verdicts: str, labels: str) -> InputError:
    return InputError(
        f"the column {verdicts!r} may say that some labels in {labels!r} aren't true; "
        f"keep only the rows that are, or name it in {option('ignore_columns')}"
    )
