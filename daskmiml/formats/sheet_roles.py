"""The roles of a label file's columns: those of any source, but with no features and with ids that must match."""

import re

import numpy as np
import pyarrow as pa

from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats import cells, names
from daskmiml.formats.bag_groups import find_group
from daskmiml.formats.joining import BagFinder, find_bag_column
from daskmiml.formats.marks import Mark, holds_marks, mark_of
from daskmiml.formats.names import is_a
from daskmiml.formats.options import LABEL_FILE, Request, option
from daskmiml.formats.resolving import Resolver, doubtful_labels
from daskmiml.formats.schema import Column, Declared, Schema, as_list
from daskmiml.formats.table import SAMPLE_ROWS

RANKING = {"rank", "score", "predicted", "probability", "confidence"}  # as our results and other models' have


def resolve_sheet(
    rows: pa.Table, declared: Declared, finder: BagFinder, request: Request, data_bag: list[str]
) -> Schema:
    """`data_bag` has the name of the data's own column of bag ids, if there is one."""
    columns = [Column(name, _kind(each), each) for name, each in zip(rows.column_names, rows.columns, strict=True)]
    resolver = SheetResolver(columns, request.only(LABEL_FILE), declared)
    schema = resolver.schema
    schema.carried = {}
    resolver.find_labels()
    named = resolver.picks["bag_column"]
    schema.bag = named[0] if named else find_bag_column(list(resolver.free.values()), finder, data_bag)
    resolver.take([schema.bag])
    if schema.labels is None and not schema.label_columns:
        resolver.guess_labels()
    else:
        resolver.check_no_other_labels()
    find_group(resolver)
    resolver.check_label_options()
    resolver.check_no_verdicts()
    unused = [name for name in resolver.free if not is_a(names.ROW_NUMBER, name)]
    if unused and not declared.complete:
        schema.notes.append(f"Of the label file, didn't use {some(unused, 8)}.")
    return schema


class SheetResolver(Resolver):
    def guess_labels(self) -> None:
        """Beside its ids and remarks, a sheet must have nothing but columns of marks, or one column of names."""
        rest = self._possible_labels()
        filled = [column for column in rest if column.kind != "blank"]
        if filled and (all(map(_may_hold_marks, filled)) if len(filled) > 1 else filled[0].holds_marks):
            self.take_labels([], [column.name for column in rest])
        elif len(filled) == 1 and not any(re.fullmatch(r"-?0?[.,]\d+", cell) for cell in filled[0].first_cells()):
            self.take_labels([filled[0].name], [])
        else:
            raise self._unclear_labels()

    def check_no_other_labels(self) -> None:
        """In a sheet of nothing but marks, a column called "label" or "tag" may be one label among the others."""
        schema = self.schema
        if self.picks["labels_column"] or self.picks["label_columns"] or self.declared.complete:
            return
        taken = [self.columns[name] for name in (*as_list(schema.labels), *schema.label_columns)]
        rest = self._possible_labels()
        if len(rest) > len(taken) and all(column.holds_marks for column in taken + rest):
            raise self._unclear_labels()

    def _possible_labels(self) -> list[Column]:
        """A column of marks is a label even if it is called "video" or "text"."""
        never = (names.BOOKKEEPING, names.ANNOTATION)
        unless_marks = (names.ROW_NUMBER, names.REMARK, names.POSITION)

        def is_possible(column: Column) -> bool:
            if any(is_a(pattern, column.name) for pattern in never):
                return False
            is_aside = names.suggests_an_id(column.name) or any(is_a(each, column.name) for each in unless_marks)
            has_answers = any(mark_of(cell) != Mark.UNKNOWN for cell in column.first_cells())
            return not is_aside or (column.name.isalpha() and has_answers and _may_hold_marks(column))

        rest = [self.columns[name] for name in self.guessable()]
        groups = [column for column in rest if folded(column.name) == "group"]  # which may be the class, if alone
        return list(filter(is_possible, rest)) or groups

    def _unclear_labels(self) -> InputError:
        settle = f"{option('labels_column')} or {option('label_columns')}"
        return InputError(f"doesn't show which of {some(self.columns, 20)} has the labels; give {settle}")


def check_are_true_labels(rows: pa.Table, bags: np.ndarray, schema: Schema, request: Request) -> None:
    """A ranking lists each bag's likeliest labels, most of which it doesn't have. So may a review of one."""
    if schema.labels is None:
        return
    ignored = set(map(folded, request.options.ignore_columns or ()))
    beside = [name for name in schema.roles().get("left out", []) if folded(name) not in ignored]
    if folded(schema.labels) == "labels" and "label" in map(folded, beside):  # the user's own, beside our proposal
        return
    n_bags = len(np.unique(bags))
    telling = [name for name in beside if folded(name) in RANKING]
    grades_its_labels = n_bags < len(bags) and any(len(cells.distinct(rows[name]).values) > 1 for name in telling)
    if len(telling) > 1 or grades_its_labels:
        raise InputError(
            f"has the columns {some(telling, 8)}, as a ranking does, so not every label in it need be true; "
            "keep only the rows that are right, and then delete those columns"
        )
    for name in beside if n_bags < len(bags) else ():
        if not holds_marks(rows[name]) or names.is_a(names.ANNOTATION, name):
            continue
        if len(np.unique(np.column_stack([bags, cells.distinct(rows[name]).codes]), axis=0)) > n_bags:
            raise doubtful_labels(name, schema.labels)


def _may_hold_marks(column: Column) -> bool:
    return column.kind != "blank" and column.sample is not None and holds_marks(column.sample, beside_others=True)


def _kind(column: pa.ChunkedArray) -> cells.Kind:
    """From its distinct cells, since a rare label's column may be blank for thousands of rows."""
    values = column if pa.types.is_nested(column.type) else pa.chunked_array([column.unique()])
    return cells.kind_of(values[:SAMPLE_ROWS], untyped=False)
