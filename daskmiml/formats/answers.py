"""Read back a sheet that `suggest` wrote, once a person has filled it in and a spreadsheet has saved it.

A spreadsheet turns the id 007 into 7, and 1-2 into a date. So each row also has a key that it leaves alone.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.data.labels import Labels
from daskmiml.data.offers import recorded
from daskmiml.errors import InputError, counted, some
from daskmiml.formats import cells
from daskmiml.formats.cells import RowError
from daskmiml.formats.files import File
from daskmiml.formats.joining import BagFinder
from daskmiml.formats.options import ReadOptions
from daskmiml.formats.typed_labels import AGREED, DATE, Vocabulary
from daskmiml.storage.digests import digest

# The columns that are read.
ID = "bag_id"
LABELS = "labels"
PROPOSAL = "proposal"
CHOSEN = "chosen"
KEY = "bag_key"

OPTIONS = {"label_separator", "bag_column", "labels_column", "header", "delimiter", "encoding", "sheet"}  # that apply
KEY_DIGITS = 14  # hexadecimal: among a billion bags, a key fits a second one with a chance of one in 70 million
HEAD_BYTES = 2000  # the header is within these, even below a title
SHOWN_PRECISION = 1e-5  # a spreadsheet saves a long number as it shows it: 1.23457E+17


class Answers(NamedTuple):
    """The rows that somebody has filled in."""

    bags: np.ndarray
    labels: list[list[str]]
    chosen: list[str]
    notes: list[str]


def key_of(bag_id: str) -> str:
    """It starts with a letter, so that it is never a number."""
    return f"k{digest(bag_id.encode().hex())[:KEY_DIGITS]}"


def is_a_sheet(columns: Sequence[str], options: ReadOptions) -> bool:
    """Whether a label file is one of ours, even without its keys. Not if the options name other columns."""
    has = set(map(folded, columns))
    is_ours = {LABELS, KEY} <= has or {ID, LABELS, PROPOSAL, CHOSEN} <= has
    takes_our_ids = folded(options.bag_column or ID) == ID
    takes_our_labels = folded(options.labels_column or LABELS) == LABELS and not options.label_columns
    return is_ours and takes_our_ids and takes_our_labels


def saved_encoding(file: File) -> str | None:
    """Of a sheet of ours that Excel has saved as plain "CSV" or as "Unicode text". None for any other file."""
    with file.open() as source:
        head = source.read(HEAD_BYTES)
        if KEY.encode("utf-16-le") in head:
            return "utf-16"
        if KEY.encode() not in head:
            return None
        content = head + source.read()
    try:
        content.decode()
    except UnicodeDecodeError:
        return "cp1252"
    return None


def answered_labels(bags: Bags, answers: Answers) -> Labels:
    """For all the bags, of which those without an answer are unlabelled."""
    given = Labels.from_names([*answers.labels, None])
    places = np.full(len(bags), len(answers.bags))
    places[answers.bags] = np.arange(len(answers.bags))
    chosen = np.array([*answers.chosen, ""], object)
    return recorded(bags, given.take(places), chosen[places])


def read_answers(rows: pa.Table, bags: Bags, options: ReadOptions) -> Answers:
    sheet = _Sheet(rows, bags)
    vocabulary = Vocabulary(bags.label_names, options.label_separator)
    places: dict[int, int] = {}  # by bag, of the row that answers for it
    try:
        labels = vocabulary.read([sheet.answer(row, vocabulary) for row in range(len(rows))])
        for row, names in enumerate(labels):
            if names is None:
                continue
            earlier = places.setdefault(sheet.bag(row), row)
            if set(labels[earlier] or ()) != set(names):
                raise RowError(row, "has other labels than an earlier row of the same bag")
    except RowError as error:
        # By its id, since a spreadsheet counts the header as a row, and other programs don't.
        name = sheet.cell(ID, error.row) or sheet.cell(KEY, error.row)
        raise InputError(f"the row of {name!r} {error.problem}") from None
    notes = list(dict.fromkeys(vocabulary.notes))
    if n_empty := labels.count(None):
        notes.append(f"Passed over {counted(n_empty, 'row')} with nothing in `{LABELS}`.")
    return Answers(
        bags=np.array(list(places), np.int64),
        labels=[labels[row] or [] for row in places.values()],
        chosen=[sheet.cell(CHOSEN, row) for row in places.values()],
        notes=notes,
    )


class _Sheet:
    def __init__(self, rows: pa.Table, bags: Bags) -> None:
        self._ids = bags.ids
        self._finder = BagFinder(bags.ids)
        self._columns: dict[str, cells.Coded] = {}
        for name, column in zip(map(folded, rows.column_names), rows.columns, strict=True):
            if name in self._columns:
                raise InputError(f"has two columns called {name!r}")
            if name in (ID, LABELS, PROPOSAL, CHOSEN, KEY):
                self._columns[name] = cells.distinct(cells.whole_if_possible(column))

    def cell(self, name: str, row: int) -> str:
        column = self._columns.get(name)
        return "" if column is None else column.values[column.codes[row]] or ""

    def answer(self, row: int, vocabulary: Vocabulary) -> str:
        typed = self.cell(LABELS, row)
        if not vocabulary.agrees(typed):
            return typed
        if "suspect" in self.cell(CHOSEN, row).lower():
            raise RowError(row, f"is a suspect, where {AGREED} may mean its labels or the proposal; write the labels")
        if not self.cell(PROPOSAL, row).strip():
            raise RowError(row, f"says {AGREED}, but has no proposal; write the labels")
        return self.cell(PROPOSAL, row)

    def bag(self, row: int) -> int:
        shown_id = self.cell(ID, row)
        key = self.cell(KEY, row).strip().lower()
        named = self._finder.number(shown_id)
        if named >= 0 and key in ("", key_of(self._ids[named])):
            return named
        keyed = self._bag_of_key.get(key)
        if keyed is None:
            raise RowError(row, f"matches no bag, so the sheet may be for other bags than {some(self._ids)}")
        if named >= 0 and not _may_have_become(self._ids[keyed], shown_id):
            raise RowError(
                row,
                f"has the {KEY} of {self._ids[keyed]!r}; if only some columns were sorted, undo that, "
                f"and if the id is right, empty its {KEY}",
            )
        return keyed

    @cached_property
    def _bag_of_key(self) -> dict[str, int]:
        return {key_of(bag_id): bag for bag, bag_id in enumerate(self._ids.tolist())}


def _may_have_become(bag_id: str, shown: str) -> bool:
    """Whether a spreadsheet could have made the one of the other."""
    if cells.is_number(bag_id) and cells.is_number(shown):
        return math.isclose(*(float(text.replace(",", ".")) for text in (bag_id, shown)), rel_tol=SHOWN_PRECISION)
    return bool(DATE.fullmatch(shown)) or shown.strip().casefold() == bag_id.strip().casefold()
