"""What a person meant by the labels that they typed into a sheet, given the labels that there are already.

A slip must not become a label. So a new name is taken only if it is unlike the others, or is marked as new.
"""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from daskmiml.data.label_cells import NO_LABEL, is_printed_list, parse_cell, tidy
from daskmiml.errors import InputError, some
from daskmiml.formats.cells import NUMBER, RowError
from daskmiml.formats.options import option

AGREED = "ok"  # the proposal is right
NEW = "(new)"  # after a name, says that it is meant as it stands
MARKED_NEW = re.compile(rf"(.*\S)\s*{re.escape(NEW)}", re.IGNORECASE | re.DOTALL)
SAYS_NO_LABEL = ("none", NO_LABEL)
SAYS_NOTHING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")  # what programs write for an empty cell
VERDICTS = (AGREED, "okay", "yes", "y", "x", "✓", "no", "n", "true", "false", "skip", "keep", "-", "--", "?")
OTHER_SEPARATORS = re.compile(r"[,;\n]")
NUMBERING = re.compile(r"\d+|(?<![^\W_])\w$")  # grade 3 is no slip for grade 2, nor type B for type A
SIMILAR = 0.75  # by difflib's ratio: one wrong letter in four

# What a spreadsheet makes of 1-2 or MARCH1.
DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T]?[\d:]+)?|\d\d?[-.] ?[^\W\d]{3}(-\d+)?|[A-Z][a-z]{2}-\d\d|\d\d?:\d\d:\d\d"
)
# What the wrong encoding makes of letters: question marks, or a run of accented ones.
GARBLED = re.compile(r"\?\w|\?\?|\ufffd|[\xa0-\xff]{3}")


class Typed(NamedTuple):
    name: str
    is_marked_new: bool


class Vocabulary:
    """The labels that there are, and those that the sheet adds."""

    def __init__(self, known: Sequence[str], separator: str | None) -> None:
        self.notes: list[str] = []
        self._separator = separator
        self._stored = frozenset(known)
        self._known = set(known)  # with the new ones so far
        self._uses: Counter[str] = Counter()  # in the sheet, by spelling
        self._by_spelling: dict[str, list[str]] = {}
        self._by_number: dict[float, list[str]] = {}
        for name in known:
            self._by_spelling.setdefault(_spelling(name), []).append(name)
            if NUMBER.fullmatch(name.strip()):
                self._by_number.setdefault(float(name), []).append(name)
        self._has_separators_in_names = any(map(OTHER_SEPARATORS.search, known))

    def agrees(self, cell: str) -> bool:
        """Whether the cell says that the proposal is right."""
        return _spelling(cell) == AGREED and not self._meanings(cell)

    def read(self, cells: Sequence[str]) -> list[list[str] | None]:
        """Each cell's labels, or None if it is empty. A fault is a `RowError`."""
        typed = []
        for row, cell in enumerate(cells):
            try:
                typed.append(self._parse(cell))
            except InputError as error:
                raise RowError(row, f"can't be read: {error}") from None
        self._learn_new_names(typed)
        return [None if items is None else [self._meanings(item.name)[0] for item in items] for items in typed]

    def _parse(self, cell: str) -> list[Typed] | None:
        if self._meanings(cell):
            return [Typed(cell, is_marked_new=False)]
        if _spelling(cell) in SAYS_NOTHING:
            return None
        if _spelling(cell) in SAYS_NO_LABEL:
            return []
        names = [str(item) for item in parse_cell(cell, self._separator) or () if item is not None]
        if self._separator is None and not is_printed_list(cell):
            names = [part for name in names for part in self._split(name)]
        if not names and not is_printed_list(cell):
            raise InputError(f"{cell!r} names no label; write {NO_LABEL}, or leave the cell empty")
        return [self._typed(name) for name in names]

    def _split(self, name: str) -> list[str]:
        """People part names with commas too."""
        parts = [part.strip() for part in OTHER_SEPARATORS.split(name) if part.strip()]
        if self._meanings(name) or len(parts) < 2:
            return [name] if self._meanings(name) else parts
        if all(self._meanings(self._typed(part).name) for part in parts):
            return parts
        if self._has_separators_in_names:
            return [name]
        self.notes.append(
            f"Took commas and semicolons to part labels; if not, give '|' as {option('label_separator')}."
        )
        return parts

    def _typed(self, name: str) -> Typed:
        marked = None if name in self._known else MARKED_NEW.fullmatch(name.strip())
        return Typed(marked[1] if marked else name, is_marked_new=bool(marked))

    def _meanings(self, name: str) -> list[str]:
        """A spreadsheet capitalises words, and drops the zeros of numbers."""
        if name in self._known:
            return [name]
        same_number = self._by_number.get(float(name), []) if NUMBER.fullmatch(name.strip()) else []
        return self._by_spelling.get(_spelling(name)) or same_number

    def _learn_new_names(self, typed: list[list[Typed] | None]) -> None:
        """The marked ones first and then the commonest, so that of two like spellings the rarer is the slip."""
        items = [(row, item) for row, own in enumerate(typed) for item in own or ()]
        self._uses.update(_spelling(item.name) for _, item in items)
        items.sort(key=lambda pair: (not pair[1].is_marked_new, -self._uses[_spelling(pair[1].name)]))
        for row, item in items:
            name = tidy(item.name)
            meanings = self._meanings(item.name)
            if len(meanings) == 1:
                continue
            if meanings and not item.is_marked_new:
                raise RowError(row, f"has {name!r}, which may be any of the labels {some(meanings)}; write it exactly")
            doubt = None if item.is_marked_new else self._doubt(name) or self._likeness(name)
            if doubt:
                raise RowError(row, f"has {name[:60]!r}, {doubt}; if it is a new label, write '{name[:60]} {NEW}'")
            self._known.add(name)
            self._by_spelling.setdefault(_spelling(name), []).append(name)

    def _doubt(self, name: str) -> str | None:
        """Why a name that isn't a label yet may not be meant as one."""
        # With no label yet, yes and no may well be the labels.
        if self._stored and _spelling(name) in (*VERDICTS, *SAYS_NO_LABEL):
            return f"which isn't a label; write the labels, {NO_LABEL} or {AGREED} alone, or leave the cell empty"
        if DATE.fullmatch(name):
            return "which a spreadsheet may have made of a label; format the column as text and type it again"
        if GARBLED.search(name):
            return "whose letters may have been lost in saving; save the sheet as CSV UTF-8 or .xlsx"
        words = re.split(r"[\s/+&]+", name)
        joins_labels = len(words) > 1 and all(self._stored.intersection(self._meanings(word)) for word in words)
        has_separator = self._separator is None and OTHER_SEPARATORS.search(name)
        if has_separator or joins_labels:
            return "which may be several labels; put | between them"
        return None

    def _likeness(self, name: str) -> str | None:
        """A doubt, if a new name is a slip away from a label. A looser likeness only gets a note."""
        spelling = _spelling(name)
        for similar in difflib.get_close_matches(spelling, self._by_spelling, cutoff=SIMILAR):
            if NUMBERING.sub("#", similar) == NUMBERING.sub("#", spelling):
                continue
            label = self._by_spelling[similar][0]
            is_established = label in self._stored or self._uses[similar] > self._uses[spelling] == 1
            if is_established and _is_a_slip_away(spelling, similar):
                return f"which is much like the label {label!r}; mend it"
            self.notes.append(f"The new label {name!r} is rather like {label!r}; check that both are meant.")
        return None


def _is_a_slip_away(first: str, second: str) -> bool:
    """One letter is wrong, missing, extra or out of place."""
    n_shared = sum(block.size for block in difflib.SequenceMatcher(a=first, b=second).get_matching_blocks())
    return max(len(first), len(second)) - n_shared <= 1


def _spelling(name: str) -> str:
    return " ".join(tidy(name).casefold().split())
