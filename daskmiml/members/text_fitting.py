"""Logistic regression on documents' terms and meaning, on plain arrays. It learns what the label names leave open.

A term counts by how much commoner it is with some label than by chance, which lets a few dozen documents pick out
their keywords. Those weights use the labels, so they are made anew without each held-out part.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from daskmiml.components import component
from daskmiml.features.names import NameMatcher
from daskmiml.features.words import DocumentFrequencies, TermWeights, only_terms
from daskmiml.kernels.logistic import fit_kernel_logistic
from daskmiml.kernels.scaling import shortened
from daskmiml.members.associations import Associations, log_lifts
from daskmiml.members.names import NamePrior

STRENGTH = 0.01  # of the penalty. Rows have about unit length, and anything from a third to thrice this does as well.
# The kernel's parts, beside 1 for the terms. From a third to twice these did about as well, in three languages.
DIRECTION_WEIGHT = 0.21
NEAREST_WEIGHT = 0.14
INTERCEPT = 0.05  # small, since the names' model knows the labels' frequencies already
MOST_TERMS = 60_000  # the rest weigh too little to change a ranking
MOST_COEFFICIENTS = 16_000_000  # terms × labels, so that a model stays under 64 MB
FEWEST_TERMS = 2000
MOST_GRAM_DOCUMENTS = 3000  # up to here, forming the kernel once is quicker than going through the terms at each step
BAND_ROWS = 256  # of the kernel at a time, so that it is held only once
DENSE_SHARE = 0.03  # a term in more of the documents is quicker to multiply dense


class Documents(NamedTuple):
    """First the labelled ones, in random order, and then some others of the corpus."""

    terms: np.ndarray  # the hashes of the columns of `counts`, which are those of the labelled documents
    inverse_frequencies: np.ndarray
    counts: sp.csr_array
    corpus_rows: sp.csr_array  # the corpus's terms, as the names' matcher weighs them
    meaning: np.ndarray  # the directions, and the affinities of the nearest passages to the landmarks
    nearest_centre: np.ndarray  # that those affinities are measured from
    matches: np.ndarray  # with the labels' names
    labels: np.ndarray  # of the labelled ones, NaN where unknown

    @classmethod
    def of(
        cls,
        counts: sp.csr_array,
        corpus: DocumentFrequencies,
        matcher: NameMatcher,
        pooled: list[np.ndarray],
        labels: np.ndarray,
    ) -> "Documents":
        """`pooled` has the features of the pools for the direction, the names and the nearest passages."""
        directions, of_passages, nearest = pooled
        own = DocumentFrequencies.of(counts[: len(labels)])
        is_repeated = (own.counts > 1) | (corpus.counts_of(own.terms) > 1)
        is_tiny_corpus = len(own.terms) <= MOST_TERMS  # then a term seen once may be all that there is of a label
        terms = own.terms[is_repeated | is_tiny_corpus]
        corpus_rows = matcher.term_weights.rows(counts)
        centre = nearest.mean(axis=0)
        return cls(
            terms=terms,
            inverse_frequencies=corpus.inverse(terms),
            counts=only_terms(counts, terms),
            corpus_rows=corpus_rows,
            meaning=np.hstack([_direction_features(directions), _nearest_features(nearest, centre)]),
            nearest_centre=centre,
            matches=matcher.scales.matches(
                matcher.of_directions(directions), of_passages, matcher.of_rows(corpus_rows)
            ),
            labels=labels,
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


class Learned(NamedTuple):
    prior: NamePrior
    readout: Readout
    associations: Associations


class HeldOut(NamedTuple):
    """Probabilities."""

    by_names: np.ndarray
    by_words: np.ndarray


class _Fit(NamedTuple):
    learned: Learned
    name_logits: np.ndarray
    readout_logits: np.ndarray  # with the names'


def learn(documents: Documents) -> Learned:
    return _fit(documents, hidden=np.empty(0, int)).learned


def learn_names(documents: Documents) -> NamePrior:
    labels = documents.labels
    return NamePrior.fit(documents.matches[: len(labels)], labels == 1, ~np.isnan(labels))


def held_out_scores(documents: Documents, hidden: np.ndarray, wanted: np.ndarray) -> HeldOut:
    """For the `wanted` ones of the labelled rows that are `hidden`."""
    fit = _fit(documents, hidden)
    logits = fit.readout_logits[wanted] + fit.learned.associations.logits(documents.corpus_rows[wanted])
    return HeldOut(by_names=expit(fit.name_logits[wanted]), by_words=expit(logits))


def _fit(documents: Documents, hidden: np.ndarray) -> _Fit:
    labels = documents.labels.copy()
    labels[hidden] = np.nan
    shown = np.flatnonzero(~np.isnan(labels).all(axis=1))
    known = ~np.isnan(labels[shown])
    positive = labels[shown] == 1

    prior = learn_names(documents._replace(labels=labels))
    name_logits = prior.logits(documents.matches)
    column_weights = _column_weights(documents.counts[shown], documents.inverse_frequencies, positive)
    rows = column_weights.rows(documents.counts)
    shown_rows = rows[shown]
    shown_meaning = documents.meaning[shown]
    times_kernel = _times_kernel(shown_rows, shown_meaning)
    coefficients = fit_kernel_logistic(times_kernel, positive, known, name_logits[shown], STRENGTH).coefficients

    for_terms = shown_rows.T @ coefficients
    for_meaning = shown_meaning.T @ coefficients
    n_directions = len(for_meaning) - len(documents.nearest_centre)
    readout = Readout(
        term_weights=TermWeights(documents.terms[column_weights.terms], column_weights.weights),
        for_terms=for_terms,
        for_directions=for_meaning[:n_directions],
        for_nearest=for_meaning[n_directions:],
        nearest_centre=documents.nearest_centre,
        intercepts=INTERCEPT * coefficients.sum(axis=0),
    )
    logits = name_logits + rows @ for_terms + documents.meaning @ for_meaning + readout.intercepts
    guesses = expit(logits)
    guesses[shown] = np.where(known, positive, guesses[shown])
    associations = Associations.fit(documents.corpus_rows, guesses)
    return _Fit(Learned(prior, readout, associations), name_logits, logits)


def _column_weights(counts: sp.csr_array, inverse_frequencies: np.ndarray, positive: np.ndarray) -> TermWeights:
    """For the columns that say most about some label."""
    lifts = log_lifts(counts, sp.csr_array(positive, dtype=np.float32)).tocoo()
    n_with_label = positive.sum(axis=0)
    highest_lifts = np.log((n_with_label + 2) / (n_with_label**2 / max(len(positive), 1) + 1)).astype(np.float32)
    relevance = np.zeros(counts.shape[1], np.float32)
    np.maximum.at(relevance, lifts.col, lifts.data / highest_lifts[lifts.row])

    weights = inverse_frequencies * relevance**2
    n_with_term = np.bincount(counts.indices, minlength=counts.shape[1])
    most = np.clip(MOST_COEFFICIENTS // positive.shape[1], FEWEST_TERMS, MOST_TERMS)
    heaviest = np.argsort(-(weights**2) * np.sqrt(n_with_term), kind="stable")[:most]
    columns = np.sort(heaviest[weights[heaviest] > 0])
    return TermWeights(columns, weights[columns])


def _times_kernel(rows: sp.csr_array, meaning: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if len(meaning) > MOST_GRAM_DOCUMENTS:
        return lambda a: rows @ (rows.T @ a) + meaning @ (meaning.T @ a) + INTERCEPT * a.sum(axis=0)
    is_common = np.bincount(rows.indices, minlength=rows.shape[1]) > DENSE_SHARE * rows.shape[0]
    common = rows[:, is_common].toarray()
    kernel = common @ common.T
    del common
    rare = rows[:, ~is_common]
    rare_columns = rare.T.tocsr()
    for start in range(0, len(kernel), BAND_ROWS):
        band = slice(start, start + BAND_ROWS)
        kernel[band] += (rare[band] @ rare_columns).toarray() + meaning[band] @ meaning.T + INTERCEPT
    return lambda a: kernel @ a


def _direction_features(directions: np.ndarray) -> np.ndarray:
    return np.float32(np.sqrt(DIRECTION_WEIGHT)) * directions


def _nearest_features(nearest: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.float32(np.sqrt(NEAREST_WEIGHT)) * shortened(nearest - centre)
