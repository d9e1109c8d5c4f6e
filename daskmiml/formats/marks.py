"""Labels as a column each, whose cells are marks: 1 and 0, yes and no, ticks and blanks."""

import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa

from daskmiml.errors import InputError
from daskmiml.formats import cells
from daskmiml.formats.cells import NOT_AVAILABLE, Coded, RowError
from daskmiml.formats.options import ReadOptions, option


class Mark(IntEnum):
    NO = 0
    YES = 1
    UNKNOWN = 2
    BLANK = 3  # "no" beside ticks, and otherwise unknown
    MINUS_ONE = 4  # "no" beside +1, but beside 0 too some tools mean "uncertain"
    TICK = 5
    CROSS = 6  # an x is "yes", except beside ticks
    DASH = 7  # "no" beside + or ticks, and unknown beside 0


WORDS = {
    Mark.YES: ("true", "yes", "y", "t", "+", "positive", "pos", "present", "checked"),
    Mark.NO: ("false", "no", "n", "f", "negative", "neg", "absent", "unchecked", "☐", "✗", "✘", "❌"),
    Mark.UNKNOWN: (*NOT_AVAILABLE, "none", "unknown", "uncertain", "unsure", "maybe"),
    Mark.BLANK: ("",),
    Mark.TICK: ("✓", "✔", "✔️", "☑", "✅"),
    Mark.CROSS: ("x", "×"),
    Mark.DASH: ("-", "\u2013"),
}
MARKS = {word: mark for mark, words in WORDS.items() for word in words}
NUMBERS = {1.0: Mark.YES, 0.0: Mark.NO, -1.0: Mark.MINUS_ONE}
MEANINGS = {"unknown": Mark.UNKNOWN, "negative": Mark.NO, "positive": Mark.YES}
# In one column alone, these could as well be sexes, axes or classes.
LETTERS = {"y", "n", "t", "f", "+", "-", "positive", "pos", "present", "negative", "neg", "absent"}
LETTERS |= {"none", "unknown", "uncertain", "unsure", "maybe"}


def mark_of(cell: object) -> Mark | None:
    word = "" if cell is None else str(cell).strip().lower().replace("\u2212", "-")
    if word in MARKS or not cells.is_number(word) or re.fullmatch(r"0\d+|-?1,000", word):
        return MARKS.get(word)
    return NUMBERS.get(float(word.replace(",", ".")))


def holds_marks(column: pa.ChunkedArray, *, beside_others: bool = False) -> bool:
    """Whether a column's cells are all marks, and some are clearly so. `beside_others` like it, any will do."""
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return False
    if any(mark_of(cell) is None for cell in column[:3].to_pylist()):  # most columns end here
        return False
    words = {(cell or "").strip().lower() for cell in cells.distinct(column).values}
    is_clear = beside_others or bool(words - LETTERS - {""}) or {"y", "n"} <= words
    return is_clear and all(mark_of(word) is not None for word in words)


def row_marks(table: pa.Table, names: Sequence[str]) -> Coded:
    """Each row's marks in these columns, as bytes."""
    marks = np.empty((len(table), len(names)), np.uint8)
    for place, name in enumerate(names):
        marks[:, place] = _column_marks(table[name], name)
    rows, codes = np.unique(marks.view(f"V{len(names)}").ravel(), return_inverse=True)
    return Coded(codes, [row.tobytes() for row in rows])


def settled(marks: np.ndarray, options: ReadOptions, notes: list[str], *, blanks_are_unknown: bool) -> np.ndarray:
    """The distinct rows of a whole table, with only NO, YES and UNKNOWN left in them."""
    present = set(np.flatnonzero(np.bincount(marks.ravel())).tolist())
    if {Mark.TICK, Mark.CROSS} <= present and (marks[(marks != Mark.BLANK).any(axis=1)] == Mark.BLANK).any():
        raise InputError("has ticks, blanks and x among its labels, so an x may mean yes or no; write 1 or 0 for it")
    spelled = np.arange(len(Mark), dtype=np.uint8)
    spelled[Mark.TICK] = Mark.YES
    spelled[Mark.CROSS] = Mark.NO if Mark.TICK in present else Mark.YES
    spelled[Mark.DASH] = Mark.UNKNOWN if Mark.NO in present else Mark.NO
    marks = spelled[marks]
    present = set(spelled[list(present)].tolist())

    meanings = np.arange(len(Mark), dtype=np.uint8)
    meanings[Mark.MINUS_ONE] = _minus_one(present, options)
    meanings[Mark.BLANK] = MEANINGS[options.blank or "unknown"]
    is_silent = np.isin(marks, (Mark.BLANK, Mark.UNKNOWN)).all(axis=1)
    are_ticks = not present & {Mark.NO, Mark.MINUS_ONE} and (marks[~is_silent] == Mark.BLANK).any()
    if are_ticks and options.blank is None and not blanks_are_unknown:
        meanings[Mark.BLANK] = Mark.NO
        notes.append(f"Took a blank beside a tick for a no; {option('blank')} can make it unknown.")
    answers = meanings[marks]
    # A row with no mark at all is a bag that nobody has looked at, unless the user says otherwise.
    if not (options.empty == "negative" and meanings[Mark.BLANK] == Mark.NO):
        answers[is_silent] = Mark.UNKNOWN
    return answers


def _minus_one(present: set[int], options: ReadOptions) -> Mark:
    if options.minus_one == "class":
        raise InputError(f"{option('minus_one')} can't be 'class' where each label has a column of its own")
    if options.minus_one is None and {Mark.MINUS_ONE, Mark.NO} <= present:
        raise InputError(f"has labels of -1 beside 0 and 1; say with {option('minus_one')} if those are unknown")
    return MEANINGS[options.minus_one or "negative"]


def _column_marks(column: pa.ChunkedArray, name: str) -> np.ndarray:
    coded = cells.distinct(column)
    marks = [mark_of(cell) for cell in coded.values]
    if None in marks:
        place = marks.index(None)
        row = int(np.argmax(coded.codes == place))
        raise RowError(row, f"has {coded.values[place].strip()[:40]!r} for the label {name!r}, not 0, 1 or blank")
    return np.array(marks, np.uint8)[coded.codes]
