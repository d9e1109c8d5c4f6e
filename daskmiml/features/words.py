"""Documents as sparse rows of weighted terms. A row costs time and memory in step with its document's length."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.regroup import Merged, merge_by_bag, offsets_within
from daskmiml.runtime.arrays import Blocked, block
from daskmiml.runtime.blocks import cut_bags
from daskmiml.runtime.tasks import compute, share, task
from daskmiml.text.passages import TEXT_COLUMN
from daskmiml.text.terms import count_terms

PASSAGE_BYTES = 4000  # of the terms of a usual passage, with the copies that weighing and fitting make
TERMS_OF_A_LABEL = 2000  # lighter ones add little but size
FEWEST_FOR_A_TABLE = 200_000  # look-ups; fewer are quicker by bisection than a table of all hashes is to fill
FEWEST_PASSAGES = 1024  # in a block; fewer take less time than their task does


@component("term-weights")
class TermWeights(NamedTuple):
    terms: np.ndarray  # their hashes, ascending
    weights: np.ndarray

    def rows(self, counts: sp.csr_array) -> sp.csr_array:
        """A column for each of its terms. Repeats count by their logarithm, and each row has unit length."""
        rows = only_terms(counts, self.terms)
        rows.data = (1 + np.log(rows.data)) * self.weights[rows.indices]
        return unit_rows(rows)


class DocumentFrequencies(NamedTuple):
    terms: np.ndarray  # their hashes, ascending
    counts: np.ndarray  # of the documents that have each
    n_documents: int

    @classmethod
    def of(cls, counts: sp.csr_array) -> "DocumentFrequencies":
        terms, n_with_each = np.unique(counts.indices, return_counts=True)
        return cls(terms, n_with_each, counts.shape[0])

    def counts_of(self, terms: np.ndarray) -> np.ndarray:
        return np.append(self.counts, 0)[_places_among(self.terms, terms)]

    def inverse(self, terms: np.ndarray) -> np.ndarray:
        """The usual smoothed inverse document frequency."""
        return (1 + np.log((1 + self.n_documents) / (1 + self.counts_of(terms)))).astype(np.float32)


def only_terms(counts: sp.csr_array, terms: np.ndarray) -> sp.csr_array:
    """`counts[:, terms]` for ascending terms. SciPy's would make an array as long as a row, however few the rows."""
    places = _places_among(terms, counts.indices)
    is_known = places >= 0
    starts = np.r_[0, np.cumsum(is_known)][counts.indptr].astype(counts.indptr.dtype)
    cells = (counts.data[is_known], places[is_known].astype(starts.dtype), starts)
    return sp.csr_array(cells, shape=(counts.shape[0], len(terms)))


def unit_rows(rows: sp.csr_array) -> sp.csr_array:
    """In place."""
    lengths = np.sqrt(rows.power(2).sum(axis=1))
    rows.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(rows.indptr))
    return rows


def heaviest_terms(by_label: sp.csr_array) -> sp.csr_array:
    """(n_labels, n_terms), with only the heaviest of each label left. In place."""
    for start, stop in pairwise(by_label.indptr):
        weights = by_label.data[start:stop]
        if len(weights) > TERMS_OF_A_LABEL:
            weights[weights < np.partition(weights, -TERMS_OF_A_LABEL)[-TERMS_OF_A_LABEL]] = 0
    by_label.eliminate_zeros()
    return by_label


def gains_by_word(term_gains: np.ndarray, term_weights: TermWeights, word_counts: sp.csr_array) -> np.ndarray:
    """Each term's gain, shared out among the words that have it."""
    has_term = only_terms(word_counts, term_weights.terms)
    return has_term @ (term_gains / np.maximum(has_term.sum(axis=0), 1))


def term_blocks(bags: Bags, bag_bytes: int = 0) -> Merged:
    """Tasks that count each bag's terms. `bag_bytes` is what the caller's own task will need for each bag."""
    passages = bags.carried_columns[TEXT_COLUMN]
    blocks = cut_bags(bags.offsets, PASSAGE_BYTES + int(bag_bytes / bags.sizes.mean()), least=FEWEST_PASSAGES)
    pieces = [task(_count_by_bag, block(passages, rows), offsets_within(bags.offsets, rows)) for rows in blocks]
    return merge_by_bag(pieces, blocks, bags.offsets)


def terms_now(bags: Bags) -> sp.csr_array:
    """The counts of a few bags, in this process."""
    return sp.vstack(compute(term_blocks(bags).blocks, "Counting words"), format="csr")


def mapped_terms(bags: Bags, function: Callable[[Any, sp.csr_array], np.ndarray], model: Any, width: int) -> Blocked:
    """`function(model, counts)` for each block of bags. The model travels only once."""
    counts = term_blocks(bags, bag_bytes=8 * width)
    shared_model = share(model, len(counts.blocks))
    return Blocked.over(counts.ranges, [task(function, shared_model, part) for part in counts.blocks], width)


def _count_by_bag(passages: np.ndarray, offsets: np.ndarray) -> sp.csr_array:
    return count_terms(passages.tolist(), offsets)


def _places_among(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted term among these ascending ones, or -1."""
    if len(wanted) < FEWEST_FOR_A_TABLE:
        places = np.searchsorted(terms, wanted)
        return np.where(np.append(terms, -1)[places] == wanted, places, -1)
    table = np.full(max(terms.max(initial=0), wanted.max()) + 1, -1, np.int32)
    table[terms] = np.arange(len(terms))
    return table[wanted]
