"""The member for words, and the candidate that offers it and the one for label names on a corpus of text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from scipy.special import expit

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.groups import count_groups
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.documents import corpus_sample, meaning_pools, terms_of
from daskmiml.features.kept import kept_features
from daskmiml.features.names import NameMatcher
from daskmiml.features.pools import Pool
from daskmiml.features.words import PASSAGE_BYTES, gains_by_word, mapped_terms, terms_now
from daskmiml.members.associations import Associations
from daskmiml.members.member import Member, scores_of
from daskmiml.members.names import Names, can_use_names, matcher_for
from daskmiml.members.text_fitting import Documents, HeldOut, Readout, held_out_scores, learn, learn_names
from daskmiml.members.training import Candidate, Training, Trial
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute, constant, keep, task
from daskmiml.scoring.folds import HELD_OUT_FOLDS, split_labelled
from daskmiml.text.terms import count_terms

MEMORY_SHARE = 0.4  # of a thread's, since a worker also holds the other members' features
DOCUMENT_BYTES = 20_000  # its pooled features with their copies, and its row of the kernel
PASSAGES_OF_ALL_TERMS = 3000  # a longer book mostly repeats its terms, which take no more room for that
CELL_BYTES = 120  # for each document and label: its matches, and the arrays of the solver
NAMES_PRICE = 0.1  # high, since the member for words has the names in it, and alone they blur its ranking


@component("words")
@dataclass(frozen=True, eq=False)
class Words(Member):
    """Its logits are those of the `names`, plus a linear model of the document, plus its terms' associations."""

    names: Names
    nearest: Pool
    readout: Readout
    associations: Associations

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
        of_names = self.names.key_words(bag, label)
        word_counts = count_terms(list(of_names))
        counts = terms_now(bag)
        own_terms = self.readout.term_weights
        corpus_terms = self.names.matcher.term_weights
        of_readout = own_terms.rows(counts).toarray()[0] * self.readout.for_terms[:, label]
        of_associations = self.associations.term_gains(corpus_terms.rows(counts), label)
        gains = gains_by_word(of_readout, own_terms, word_counts)
        gains += gains_by_word(of_associations, corpus_terms, word_counts)
        return {word: of_names[word] + gain for word, gain in zip(of_names, gains.tolist(), strict=True)}

    def _of_terms(self, counts: sp.csr_array) -> np.ndarray:
        """Side by side, its own logits and the matches with the names."""
        matcher = self.names.matcher
        corpus_rows = matcher.term_weights.rows(counts)
        logits = self.readout.of_terms(counts) + self.associations.logits(corpus_rows)
        return np.hstack([logits, matcher.of_rows(corpus_rows)])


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
        held_out = _held_out(training, places, documents)

        def build_words() -> Words:
            (learned,) = compute([task(learn, documents)], "Learning words")
            return Words(Names(matcher, learned.prior), nearest, learned.readout, learned.associations)

        def build_names() -> Names:
            (prior,) = compute([task(learn_names, documents)])
            return Names(matcher, prior)

        if not can_use_names(workspace.bags, training.labels):
            return [Trial("words", Words, build_words, held_out.by_words)]
        return [
            Trial("words and label names", Words, build_words, held_out.by_words),
            Trial("label names", Names, build_names, held_out.by_names, NAMES_PRICE),
        ]


def _affordable_places(training: Training) -> np.ndarray:
    """The labelled bags in random order. If one task can't hold them all: the held ones, and then rare labels first."""
    labelled = training.labelled
    order = labelled.labels.rare_first(training.rng)
    order = order[np.argsort(~np.isin(order, training.held_places), kind="stable")]
    n_affordable = _count_affordable(training, training.labelled_rows[order])
    return training.rng.permutation(order[: max(n_affordable, len(training.held_places))])


def _count_affordable(training: Training, rows: np.ndarray) -> int:
    """How many of these documents, from the first on, one task can learn from."""
    sizes = np.minimum(training.workspace.bags.sizes[rows], PASSAGES_OF_ALL_TERMS)
    n_bytes = PASSAGE_BYTES * sizes + DOCUMENT_BYTES + CELL_BYTES * training.labels.shape[1]
    return int(np.searchsorted(np.cumsum(n_bytes), MEMORY_SHARE * memory_per_thread()))


def _documents(training: Training, places: np.ndarray, matcher: NameMatcher, nearest: Pool) -> Delayed:
    workspace = training.workspace
    sample = workspace.remembered(corpus_sample).affordable_with(training.labels.shape[1])
    labelled_rows = training.labelled_rows[places]
    others = training.rng.permutation(np.flatnonzero(~np.isin(sample.rows, labelled_rows)))
    n_affordable = _count_affordable(training, np.r_[labelled_rows, sample.rows[others]])
    others = np.sort(others[: max(n_affordable - len(places), 0)])
    rows = np.r_[labelled_rows, sample.rows[others]]
    counts = sp.vstack([terms_of(workspace, labelled_rows), sample.counts[others]], format="csr")
    pooled = kept_features(workspace, rows, [matcher.direction, matcher.best_passage, nearest])
    labels = training.labelled.labels[places]
    make = task(
        Documents.of, constant(counts), constant(sample.frequencies), constant(matcher), pooled, constant(labels)
    )
    return keep([make])[0]


def _held_out(training: Training, places: np.ndarray, documents: Delayed) -> HeldOut:
    """For the `held_places`. Each part is hidden together with its groups."""
    groups = training.groups[places]
    is_held = np.isin(places, training.held_places)
    goes_with_held = np.isin(groups, groups[is_held])
    n_parts = min(math.ceil(HELD_OUT_FOLDS * goes_with_held.mean()), count_groups(groups[is_held]))
    labels = training.labelled.labels.take(places).hiding(~goes_with_held)
    tasks = []
    scored_places = []
    for hidden in split_labelled(labels, n_parts, training.rng, groups):
        wanted = hidden[is_held[hidden]]
        tasks.append(task(held_out_scores, documents, hidden, wanted))
        scored_places.append(places[wanted])
    order = np.argsort(np.concatenate(scored_places))
    parts = compute(tasks, "Trying words")
    return HeldOut(
        by_names=np.concatenate([part.by_names for part in parts])[order],
        by_words=np.concatenate([part.by_words for part in parts])[order],
    )


def _columns(block: np.ndarray, columns: slice) -> np.ndarray:
    return block[:, columns]


def _probabilities(*logits: np.ndarray) -> np.ndarray:
    return expit(sum(logits))
