"""Logistic regression on documents' terms and meaning, on plain arrays. It learns what the label names leave open.

A term counts by how much commoner it is with some label than without, which lets a few dozen documents pick out
their keywords. Those weights use the labels, so they are made anew without each held-out part.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from daskmiml.components import component
from daskmiml.features.words import DocumentFrequencies, TermWeights, only_terms
from daskmiml.kernels.logistic import KernelFit, fit_kernel_logistic
from daskmiml.kernels.scaling import shortened
from daskmiml.members.names import NamePrior

STRENGTH = 0.01  # of the penalty. Rows have about unit length, and anything from a third to thrice this does as well.
INTERCEPT = 0.3  # the kernel's constant part
NEAREST_SHARE = 0.4  # of the meaning, for the passages nearest to the landmarks; the rest is for the direction
MOST_TERMS = 60_000  # the rest weigh too little to change a ranking
MOST_COEFFICIENTS = 16_000_000  # terms × labels, so that a model stays under 64 MB
FEWEST_TERMS = 2000
MOST_GRAM_DOCUMENTS = 3000  # up to here, forming the kernel once is quicker than going through the terms at each step
DENSE_SHARE = 0.03  # a term in more of the documents is quicker to multiply dense


class Documents(NamedTuple):
    """Labelled ones, in random order."""

    terms: np.ndarray  # the hashes of the columns of `counts`
    inverse_frequencies: np.ndarray
    counts: sp.csr_array
    meaning: np.ndarray  # rows of about unit length
    nearest_centre: np.ndarray  # that the affinities in `meaning` are measured from
    matches: np.ndarray  # with the labels' names
    positive: np.ndarray
    known: np.ndarray


def documents_of(
    counts: sp.csr_array,
    corpus: DocumentFrequencies,
    directions: np.ndarray,
    nearest: np.ndarray,
    matches: np.ndarray,
    labels: np.ndarray,
) -> Documents:
    own = DocumentFrequencies.of(counts)
    is_repeated = (own.counts > 1) | (corpus.counts_of(own.terms) > 1)
    is_tiny_corpus = len(own.terms) <= MOST_TERMS  # then a term seen once may be all that there is of a label
    terms = own.terms[is_repeated | is_tiny_corpus]
    centre = nearest.mean(axis=0)
    return Documents(
        terms=terms,
        inverse_frequencies=corpus.inverse(terms),
        counts=only_terms(counts, terms),
        meaning=np.hstack([_direction_features(directions), _nearest_features(nearest, centre)]),
        nearest_centre=centre,
        matches=matches,
        positive=labels == 1,
        known=~np.isnan(labels),
    )


@component("words-readout")
class Readout(NamedTuple):
    """A linear model's parts. Each has a column for each label."""

    term_weights: TermWeights
    for_terms: np.ndarray
    for_directions: np.ndarray
    for_nearest: np.ndarray
    nearest_centre: np.ndarray
    intercepts: np.ndarray

    def of_terms(self, counts: sp.csr_array) -> np.ndarray:
        return self.term_weights.rows(counts) @ self.for_terms + self.intercepts

    def of_directions(self, directions: np.ndarray) -> np.ndarray:
        return _direction_features(directions) @ self.for_directions

    def of_nearest(self, nearest: np.ndarray) -> np.ndarray:
        return _nearest_features(nearest, self.nearest_centre) @ self.for_nearest


class Problem:
    """The documents, with the labels of some of them hidden."""

    def __init__(self, documents: Documents, hidden: np.ndarray) -> None:
        self.documents = documents
        self.known = documents.known.copy()
        self.known[hidden] = False
        self.prior = NamePrior.fit(documents.matches, documents.positive, self.known)
        self.offsets = self.prior.logits(documents.matches)
        self.column_weights = _column_weights(documents, self.known)
        self.rows = self.column_weights.rows(documents.counts)
        self._times_terms = _times_gram(self.rows)
        self._times_meaning = _times_gram(documents.meaning)

    def solve(self, meaning_weight: float) -> KernelFit:
        def times_kernel(a: np.ndarray) -> np.ndarray:
            return self._times_terms(a) + meaning_weight * self._times_meaning(a) + INTERCEPT * a.sum(axis=0)

        return fit_kernel_logistic(times_kernel, self.documents.positive, self.known, self.offsets, STRENGTH)


def held_out_scores(
    documents: Documents, hidden: np.ndarray, wanted: np.ndarray, meaning_weights: Sequence[float]
) -> list[np.ndarray]:
    """The probabilities of the `wanted` rows, which are `hidden`: by the names alone, and then for each weight."""
    problem = Problem(documents, hidden)
    logits = [problem.offsets, *(problem.solve(weight).logits for weight in meaning_weights)]
    return [expit(each[wanted]) for each in logits]


class Learned(NamedTuple):
    prior: NamePrior
    readout: Readout


def fit_readout(documents: Documents, meaning_weight: float) -> Learned:
    problem = Problem(documents, np.empty(0, int))
    coefficients = problem.solve(meaning_weight).coefficients
    for_meaning = meaning_weight * (documents.meaning.T @ coefficients)
    n_directions = len(for_meaning) - len(documents.nearest_centre)
    columns = problem.column_weights
    readout = Readout(
        term_weights=TermWeights(documents.terms[columns.terms], columns.weights),
        for_terms=problem.rows.T @ coefficients,
        for_directions=for_meaning[:n_directions],
        for_nearest=for_meaning[n_directions:],
        nearest_centre=documents.nearest_centre,
        intercepts=INTERCEPT * coefficients.sum(axis=0),
    )
    return Learned(problem.prior, readout)


def _column_weights(documents: Documents, known: np.ndarray) -> TermWeights:
    """For the columns of `documents.counts` that say most about some label."""
    is_shown = known.any(axis=1)
    has_term = documents.counts[is_shown].astype(bool).astype(np.float32)
    positive = (documents.positive & known)[is_shown]
    n_with_term = has_term.sum(axis=0)
    n_with_label = positive.sum(axis=0)
    frequencies = n_with_label / max(len(positive), 1)

    # The log of how many times as often as by chance the two come together, as a share of the most that it could be.
    together = (has_term.T @ sp.csr_array(positive, dtype=np.float32)).tocoo()
    lift = np.log((together.data + 1) / (n_with_term[together.row] * frequencies[together.col] + 1))
    highest_lift = np.log((n_with_label + 2) / (n_with_label * frequencies + 1))
    relevance = np.zeros(len(n_with_term), np.float32)
    np.maximum.at(relevance, together.row, (lift / highest_lift[together.col]).astype(np.float32))

    weights = documents.inverse_frequencies * relevance**2
    most = np.clip(MOST_COEFFICIENTS // known.shape[1], FEWEST_TERMS, MOST_TERMS)
    heaviest = np.argsort(-(weights**2) * np.sqrt(n_with_term), kind="stable")[:most]
    columns = np.sort(heaviest[weights[heaviest] > 0])
    return TermWeights(columns, weights[columns])


def _times_gram(rows: np.ndarray | sp.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """The product with `rows @ rows.T`."""
    if rows.shape[0] > MOST_GRAM_DOCUMENTS:
        return lambda a: rows @ (rows.T @ a)
    if isinstance(rows, np.ndarray):
        return (rows @ rows.T).__matmul__
    is_common = np.bincount(rows.indices, minlength=rows.shape[1]) > DENSE_SHARE * rows.shape[0]
    common = rows[:, is_common].toarray()
    rare = rows[:, ~is_common]
    return (common @ common.T + (rare @ rare.T).toarray()).__matmul__


def _direction_features(directions: np.ndarray) -> np.ndarray:
    return np.float32(np.sqrt(1 - NEAREST_SHARE)) * directions


def _nearest_features(nearest: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.float32(np.sqrt(NEAREST_SHARE)) * shortened(nearest - centre)
