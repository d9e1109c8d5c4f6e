"""Hash the terms of a text: each word, each run of a few characters in it, and each pair of words."""

import numpy as np

from daskmiml.kernels.jit import kernel

EDGE = 32  # the character that stands before and after each word
STEM_LENGTH = 5  # a pair is known by so many characters of each word, which leaves out most endings
# Of FNV-1a, in 32 bits.
BASIS = 2166136261
PRIME = 16777619
MASK = 0xFFFFFFFF


@kernel
def hash_terms(characters: np.ndarray, ends: np.ndarray, run_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of all terms, and the offsets that cut them into texts.

    `characters` has the texts' code points, with a space after each text, and `ends` the places of those spaces.
    `run_lengths` has for each code point the length of a run that starts with it, or 0 if it is in no word. Where
    that is 2, single characters are terms too.
    """
    hashes = np.empty(3 * len(characters), np.uint32)  # a word of n characters and its edge give at most 2n + 3
    offsets = np.zeros(len(ends) + 1, np.int64)
    count = 0
    start = 0
    for text in range(len(ends)):
        last_stem = -1
        while start <= ends[text]:
            stop = start
            while run_lengths[characters[stop]]:
                stop += 1
            if stop > start:
                word = characters[start:stop]
                count = _add_word(word, run_lengths, hashes, count)
                stem_length = min(len(word), STEM_LENGTH)
                if last_stem >= 0:
                    hashes[count] = _hash(word, -1, stem_length, last_stem)
                    count += 1
                last_stem = _hash(word, 0, stem_length, BASIS)
            start = stop + 1
        offsets[text + 1] = count
    return hashes[:count], offsets


@kernel
def _add_word(word: np.ndarray, run_lengths: np.ndarray, hashes: np.ndarray, count: int) -> int:
    """Put the word and its runs into `hashes` from `count` on, and return the new count."""
    hashes[count] = _hash(word, -1, len(word) + 1, BASIS)
    count += 1
    for place in range(-1, len(word)):
        length = run_lengths[word[max(place, 0)]]
        is_the_whole_word = length == len(word) + 2
        if place + length <= len(word) + 1 and not is_the_whole_word:
            hashes[count] = _hash(word, place, place + length, BASIS)
            count += 1
        if length == 2 and place >= 0:
            hashes[count] = _hash(word, place, place + 1, BASIS)
            count += 1
    return count


@kernel
def _hash(word: np.ndarray, first: int, last: int, value: int) -> int:
    """Of these places, carried on from `value`. A place outside the word has its edge."""
    for place in range(first, last):
        character = int(word[place]) if 0 <= place < len(word) else EDGE
        value = ((value ^ character) * PRIME) & MASK
    # FNV leaves the low bits poorly mixed, and those are the ones that are used.
    value = ((value ^ (value >> 15)) * 0x2C1B3C6D) & MASK
    return value ^ (value >> 13)
