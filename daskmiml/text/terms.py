"""Count the terms of texts in any script, without a dictionary or a stemmer.

A word's terms are itself and its runs of four characters, which inflected and compound words share. Chinese, Japanese
and Korean characters, and emoji, say more each, so there the runs are of one and two. Each pair of words is a term too.
A term is known by its hash.
"""

import functools
import sys
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
import scipy.sparse as sp

from daskmiml.kernels.offsets import offsets_of
from daskmiml.kernels.terms import hash_terms

N_HASHES = 2**24  # so that among 100,000 terms, under 1% share theirs
RUN_LENGTH = 4
DENSE_RUN_LENGTH = 2
WORD = regex.compile(r"[\p{Letter}\p{Mark}\p{Number}\p{Extended_Pictographic}]+")
DENSE_SCRIPT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー\p{Extended_Pictographic}]+")
UNSPACED_SCRIPT = regex.compile(r"\p{Line_Break=Complex_Context}")  # Thai, Lao, Khmer and Burmese
BATCH_CHARACTERS = 500_000  # hashed at a time, which takes about 30 bytes for each


def count_terms(texts: Sequence[str], offsets: np.ndarray | None = None) -> sp.csr_array:
    """(n_texts, N_HASHES), in float32. With `offsets` that cut the texts into bags, it has a row for each bag."""
    batch_numbers = np.cumsum([len(text) for text in texts]) // BATCH_CHARACTERS
    edges = [0, *(np.flatnonzero(np.diff(batch_numbers)) + 1), len(texts)]
    batches = [_hashed(texts[first:last]) for first, last in pairwise(edges)]
    columns = np.concatenate([batch.columns for batch in batches])
    starts = offsets_of(np.concatenate([batch.n_terms for batch in batches])).astype(np.int32)
    starts = starts if offsets is None else starts[offsets]
    counts = sp.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(starts) - 1, N_HASHES))
    counts.sum_duplicates()
    return counts.copy()  # which lets go of the room that the repeats took


def distinct_words(texts: Sequence[str]) -> list[str]:
    """Each as it is first spelled. Where no spaces part them, each run of a few characters stands for a word."""
    spellings: dict[str, str] = {}
    for letters in WORD.findall(" ".join(texts)):
        for word in _words_in(letters):
            spellings.setdefault(word.casefold(), word)
    return list(spellings.values())


def _words_in(letters: str) -> list[str]:
    if len(letters) <= RUN_LENGTH:
        return [letters]
    if DENSE_SCRIPT.search(letters):
        length = DENSE_RUN_LENGTH
    elif UNSPACED_SCRIPT.search(letters):
        length = RUN_LENGTH
    else:
        length = len(letters)
    return [letters[start : start + length] for start in range(len(letters) - length + 1)]


class _Hashed(NamedTuple):
    columns: np.ndarray
    n_terms: np.ndarray  # of each text


def _hashed(texts: Sequence[str]) -> _Hashed:
    folded = [unicodedata.normalize("NFKC", text).casefold() + " " for text in texts]
    characters = np.frombuffer("".join(folded).encode("utf-32-le"), "<u4").astype(np.uint32)
    ends = np.cumsum([len(text) for text in folded], dtype=np.int64) - 1
    hashes, offsets = hash_terms(characters, ends, _run_lengths())
    return _Hashed((hashes % N_HASHES).astype(np.int32), np.diff(offsets))


@functools.cache
def _run_lengths() -> np.ndarray:
    """For each code point."""
    code_points = np.arange(sys.maxunicode + 1, dtype="<u4")
    every_character = code_points.tobytes().decode("utf-32-le", "surrogatepass")
    lengths = np.zeros(len(code_points), np.int8)
    for letters in WORD.finditer(every_character):
        lengths[letters.start() : letters.end()] = RUN_LENGTH
        for dense in DENSE_SCRIPT.finditer(every_character, letters.start(), letters.end()):
            lengths[dense.start() : dense.end()] = DENSE_RUN_LENGTH
    return lengths
