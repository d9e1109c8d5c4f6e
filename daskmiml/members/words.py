"""The member for words, and the candidate that offers it and the one for label names on a corpus of text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from scipy.special import expit

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.documents import corpus_sample, meaning_pools, terms_of
from daskmiml.features.kept import kept_features
from daskmiml.features.names import NameMatcher
from daskmiml.features.pools import Pool
from daskmiml.features.words import PASSAGE_BYTES, mapped_terms, only_terms, terms_now
from daskmiml.members.member import Member, scores_of
from daskmiml.members.names import NamePrior, Names, can_use_names, matcher_for
from daskmiml.members.text_fitting import Documents, Readout, documents_of, fit_readout, held_out_scores
from daskmiml.members.training import Candidate, Training, Trial
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute, constant, keep, task
from daskmiml.text.passages import TEXT_COLUMN
from daskmiml.text.terms import count_terms, words_of

# Beside 1 for the terms. The first suits a language that the encoder doesn't know, and labels that hang on keywords.
MEANING_WEIGHTS = {"words": 0.1, "words and meaning": 0.8}
N_PARTS = 5  # a fit without one of them still sees four fifths of the labels
CELL_BYTES = 120  # for each document and label: its matches, and the arrays of the solver
PRICE = 0.005  # a second member of this kind doubles the model's size


@component("words")
@dataclass(frozen=True, eq=False)
class Words(Member):
    """Its logits are those of the `names`, plus a linear model of the document."""

    names: Names
    nearest: Pool
    readout: Readout

    has_evidence = True
    reads_text = True

    def pools(self) -> list[Pool]:
        return [*self.names.pools(), self.nearest]

    def bytes_per_bag(self) -> int:
        return 2 * self.names.bytes_per_bag()

    def score(self, features: BagFeatures) -> Array:
        n_labels = len(self.readout.intercepts)
        of_terms = mapped_terms(features.bags, Words._of_terms, self, 3 * n_labels)
        logits = (
            self.names.logits(features, Mapped(of_terms, _columns, slice(n_labels, None))),
            features.mapped(self.names.matcher.direction, Readout.of_directions, self.readout, n_labels),
            features.mapped(self.nearest, Readout.of_nearest, self.readout, n_labels),
            Mapped(of_terms, _columns, slice(n_labels)),
        )
        return Mapped(logits, _probabilities)

    def evidence(self, bags: Bags) -> Array:
        return scores_of(self, bags.one_by_one())

    def key_words(self, bag: Bags, label: int) -> dict[str, float]:
        """What each term adds to the logit is shared out among the words that have it."""
        spellings: dict[str, str] = {}
        for passage in np.asarray(bag.carried_columns[TEXT_COLUMN]).tolist():
            for word in words_of(passage):
                spellings.setdefault(word.casefold(), word)
        words = list(spellings.values())
        word_counts = count_terms(words)
        counts = terms_now(bag)
        matcher = self.names.matcher
        gains = np.zeros(len(words))
        for term_weights, coefficients in (
            (self.readout.term_weights, self.readout.for_terms[:, label]),
            (matcher.term_weights, matcher.term_coefficients(self.names.prior.weights, label)),
        ):
            term_gains = term_weights.rows(counts).toarray()[0] * coefficients
            has_term = only_terms(word_counts, term_weights.terms)
            gains += has_term @ (term_gains / np.maximum(has_term.sum(axis=0), 1))
        return dict(zip(words, gains.tolist(), strict=True))

    def _of_terms(self, counts: sp.csr_array) -> np.ndarray:
        return np.hstack([self.readout.of_terms(counts), self.names.matcher.of_terms(counts)])


class TextCandidate(Candidate):
    turn = 40

    def fit(self, training: Training, earlier: Sequence[Trial]) -> list[Trial]:
        workspace = training.workspace
        if not workspace.bags.has_text:
            return []
        n_landmarks = training.parameters["n_landmarks"]
        matcher = matcher_for(workspace, training.labels, n_landmarks)
        _, nearest = meaning_pools(workspace, n_landmarks)
        places = _affordable_places(training)
        documents = _documents(training, places, matcher, nearest)
        of_names, *of_words = _held_out(training, places, documents)

        def build_words(meaning_weight: float) -> Words:
            (learned,) = compute([task(fit_readout, documents, meaning_weight)], "Learning words")
            return Words(Names(matcher, learned.prior), nearest, learned.readout)

        def build_names() -> Names:
            (prior,) = compute([task(_prior, documents)])
            return Names(matcher, prior)

        trials = [
            Trial(name, Words, partial(build_words, weight), held_out, PRICE)
            for (name, weight), held_out in zip(MEANING_WEIGHTS.items(), of_words, strict=True)
        ]
        if can_use_names(workspace.bags, training.labels):
            trials.append(Trial("label names", Names, build_names, of_names, PRICE))
        return trials


def _affordable_places(training: Training) -> np.ndarray:
    """The labelled bags in random order. If one task can't hold them all: the held ones, and then rare labels first."""
    labelled = training.labelled
    order = labelled.labels.rare_first(training.rng)
    order = order[np.argsort(~np.isin(order, training.held_places), kind="stable")]
    n_bytes = PASSAGE_BYTES * labelled.sizes[order] + CELL_BYTES * labelled.labels.shape[1]
    n_affordable = int(np.searchsorted(np.cumsum(n_bytes), memory_per_thread()))
    return training.rng.permutation(order[: max(n_affordable, len(training.held_places))])


def _documents(training: Training, places: np.ndarray, matcher: NameMatcher, nearest: Pool) -> Delayed:
    workspace = training.workspace
    rows = training.labelled_rows[places]
    counts = constant(terms_of(workspace, rows))
    directions, of_passages, affinities = kept_features(
        workspace, rows, [matcher.direction, matcher.best_passage, nearest]
    )
    matches = task(NameMatcher.matches, constant(matcher), directions, of_passages, counts)
    corpus = constant(workspace.remembered(corpus_sample).frequencies)
    labels = constant(training.labelled.labels[places])
    return keep([task(documents_of, counts, corpus, directions, affinities, matches, labels)])[0]


def _held_out(training: Training, places: np.ndarray, documents: Delayed) -> list[np.ndarray]:
    """For the `held_places`, as `held_out_scores` lists them. Each part is hidden together with its groups."""
    groups = training.groups[places]
    is_held = np.isin(places, training.held_places)
    held_groups = training.rng.permutation(np.unique(groups[is_held]))
    n_parts = min(math.ceil(N_PARTS * np.isin(groups, held_groups).mean()), len(held_groups))
    tasks = []
    scored_places = []
    for part in np.array_split(held_groups, n_parts):
        is_hidden = np.isin(groups, part)
        wanted = np.flatnonzero(is_hidden & is_held)
        weights = constant(list(MEANING_WEIGHTS.values()))
        tasks.append(task(held_out_scores, documents, np.flatnonzero(is_hidden), wanted, weights))
        scored_places.append(places[wanted])
    order = np.argsort(np.concatenate(scored_places))
    return [np.concatenate(parts)[order] for parts in zip(*compute(tasks, "Trying words"), strict=True)]


def _prior(documents: Documents) -> NamePrior:
    return NamePrior.fit(documents.matches, documents.positive, documents.known)


def _columns(block: np.ndarray, columns: slice) -> np.ndarray:
    return block[:, columns]


def _probabilities(*logits: np.ndarray) -> np.ndarray:
    return expit(sum(logits))
