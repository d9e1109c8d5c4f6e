"""Split a document into passages, at the ends of its paragraphs and sentences. Only white space is left out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from daskmiml.errors import InputError

# The carried columns of documents.
TEXT_COLUMN = "text"
SPAN_COLUMN = "span"

# All in characters.
LONGEST_DOCUMENT = 16_000_000  # five times War and Peace
SHORTEST_PASSAGE = 60  # less, such as a heading, means little alone, so it goes with what follows
LONGEST_PASSAGE = 1000  # about the 256 tokens that small sentence models are trained on

PARAGRAPH_END = r"\n[^\S\n]*+\n|\u2029"
CLOSERS = r"""["'\p{Pe}\p{Pf}]*+"""
# A full stop also ends abbreviations and stands inside numbers, so it counts only before a space and a new start.
FULL_STOP = rf"[.!?…]{CLOSERS}(?=\s)(?![ \t]*+\p{{Lowercase}})"
OTHER_STOP = rf"[\p{{Sentence_Terminal}}--[.!?]]++{CLOSERS}"  # of Chinese, Hindi, Arabic, Amharic and the rest
END = regex.compile(f"{PARAGRAPH_END}|{FULL_STOP}|{OTHER_STOP}", regex.VERSION1)
# Where to cut a sentence that is too long, the best place first. Each is searched for backwards.
CUTS = [regex.compile(pattern, regex.REVERSE) for pattern in (r"\n", r"\p{Terminal_Punctuation}\s", r"\s|\p{P}")]
BETWEEN_LETTERS = regex.compile(r"(?=\P{Mark})", regex.REVERSE)


class Passage(NamedTuple):
    text: str
    start: int  # the place of its first character in the document

    @property
    def span(self) -> str:
        return f"{self.start}:{self.start + len(self.text)}"


def split(document: str, start: int = 0) -> list[Passage]:
    """No passage at all if it is blank. `start` is the place of this text, if it continues an earlier one."""
    passages = []
    first = 0
    for end in _ends(document):
        piece = document[first:end]
        if text := piece.strip():
            indent = len(piece) - len(piece.lstrip())
            passages.append(Passage(text, start + first + indent))
        first = end
    return passages


def as_given(texts: Iterable[str], start: int = 0) -> list[Passage]:
    """A document that the user has split. The places count as if a line break stood between its passages."""
    passages = []
    for text in texts:
        passages.append(Passage(text, start))
        start += len(text) + 1
    return passages


def check_length(document: str | Sequence[str], name: Callable[[], str]) -> None:
    """`name` says which document it is."""
    texts = [document] if isinstance(document, str) else document
    length = sum(len(text) for text in texts if isinstance(text, str))
    if length > LONGEST_DOCUMENT:
        raise InputError(f"{name()} is longer than the limit of {LONGEST_DOCUMENT:,} characters for a document")


def _ends(document: str) -> Iterator[int]:
    length = len(document.rstrip())
    start = 0
    while start < length:
        limit = start + LONGEST_PASSAGE
        found = END.search(document, start + SHORTEST_PASSAGE, limit)
        if found is not None:
            leaves_a_scrap = length - found.end() < SHORTEST_PASSAGE // 2
            start = length if leaves_a_scrap and length <= limit else found.end()
        elif length <= limit:
            start = length
        else:
            start = _cut(document, start + LONGEST_PASSAGE // 2, limit)
        yield start


def _cut(document: str, earliest: int, latest: int) -> int:
    for pattern in (*CUTS, BETWEEN_LETTERS):
        if found := pattern.search(document, earliest, latest):
            return found.end()
    return latest
