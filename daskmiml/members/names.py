"""The member for label names: one small logistic model, shared by all labels, of how well a document matches each.

Since it has no weights of a label's own, it ranks labels that no bag has yet.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.names import N_MATCHES, MatchScales, NameMatcher, name_matcher, says_something
from daskmiml.features.pools import Pool
from daskmiml.features.words import gains_by_word, mapped_terms, terms_now
from daskmiml.kernels.logistic import fit_small_logistic
from daskmiml.members.member import Member, scores_of
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.text.passages import TEXT_COLUMN
from daskmiml.text.terms import count_terms, distinct_words

# The Gaussian prior of the weights, whose means stand alone where no bag is labelled. In order they are of the
# matches, the logit of the label's frequency, and the intercept.
USUAL_WEIGHTS = np.array([*[0.35] * N_MATCHES, 1.0, -0.7])
PRECISIONS = np.array([*[4.0] * N_MATCHES, 4.0, 0.1])
PSEUDO_COUNT = 0.5  # of bags that each label is credited with
MOST_CELLS = 400_000  # six weights need no more


@component("name-prior")
class NamePrior(NamedTuple):
    weights: np.ndarray  # (N_MATCHES,)
    intercepts: np.ndarray  # (n_labels,)

    @classmethod
    def fit(cls, matches: np.ndarray, positive: np.ndarray, known: np.ndarray) -> "NamePrior":
        """From the (bag, label) cells that are `known`. The bags are in random order."""
        positive = positive & known
        counts = positive.sum(axis=0)
        n_known = known.sum(axis=0)
        # A bag's own label is left out of the frequency that it sees, or every label seen once would look certain.
        frequency_logits = logit(expected_frequencies(counts - positive, n_known - known, known.shape[1]))
        cells = np.argwhere(known)[:MOST_CELLS]
        bags = cells[:, 0]
        labels = cells[:, 1]
        x = np.column_stack([matches[bags, :, labels], frequency_logits[bags, labels], np.ones(len(bags))])
        *weights, slope, intercept = _fit_weights(x, positive[bags, labels])
        intercepts = slope * logit(expected_frequencies(counts, n_known, known.shape[1])) + intercept
        return cls(np.array(weights), intercepts.astype(np.float32))

    def logits(self, matches: np.ndarray) -> np.ndarray:
        return self.weights @ matches + self.intercepts


@component("label-names")
@dataclass(frozen=True, eq=False)
class Names(Member):
    matcher: NameMatcher
    prior: NamePrior

    has_evidence = True
    reads_text = True

    def pools(self) -> list[Pool]:
        return [self.matcher.direction, self.matcher.best_passage]

    def bytes_per_bag(self) -> int:
        return 4 * 3 * N_MATCHES * len(self.prior.intercepts)  # the matches, and two copies

    def score(self, features: BagFeatures) -> Array:
        width = 2 * len(self.prior.intercepts)
        of_terms = mapped_terms(features.bags, NameMatcher.of_terms, self.matcher, width)
        return Mapped(self.logits(features, of_terms), expit)

    def logits(self, features: BagFeatures, of_terms: Array) -> Array:
        """`of_terms` is the matcher's. The caller makes it, so that it can count each bag's terms once."""
        n_labels = len(self.prior.intercepts)
        matcher = self.matcher
        of_directions = features.mapped(matcher.direction, NameMatcher.of_directions, matcher, 2 * n_labels)
        of_passages = features.mapped(matcher.best_passage, _unchanged, None, n_labels)
        return Mapped((of_directions, of_passages, of_terms), _logits, matcher.scales, self.prior)

    def evidence(self, bags: Bags) -> Array:
        return scores_of(self, bags.one_by_one())

    def key_words(self, bag: Bags, label: int) -> dict[str, float]:
        words = distinct_words(np.asarray(bag.carried_columns[TEXT_COLUMN]).tolist())
        term_weights = self.matcher.term_weights
        row = term_weights.rows(terms_now(bag)).toarray()[0]
        term_gains = row * self.matcher.term_coefficients(self.prior.weights, label)
        return dict(zip(words, gains_by_word(term_gains, term_weights, count_terms(words)).tolist(), strict=True))


def can_use_names(bags: Bags, labels: Labels) -> bool:
    return bags.has_text and any(map(says_something, described(bags, labels)))


def matcher_for(workspace: Workspace, labels: Labels, n_landmarks: int) -> NameMatcher:
    return workspace.remembered(name_matcher, described(workspace.bags, labels), n_landmarks)


def names_alone(workspace: Workspace, labels: Labels, n_landmarks: int) -> Names:
    """For a corpus in which no bag has a label."""
    nothing = np.zeros((0, labels.shape[1]), bool)
    prior = NamePrior.fit(np.zeros((0, N_MATCHES, labels.shape[1])), nothing, nothing)
    return Names(matcher_for(workspace, labels, n_landmarks), prior)


def label_frequencies(bags: Bags, labels: Labels) -> np.ndarray:
    """A label that no bag has is impossible, unless its name can speak for it."""
    frequencies = labels.frequencies()
    if not bags.has_text:
        return frequencies
    is_named = np.array([says_something(name) for name in described(bags, labels)])
    unseen = expected_frequencies(np.zeros(len(frequencies)), labels.labelled.sum(), len(frequencies))
    return np.where(is_named & (frequencies == 0), unseen, frequencies)


def expected_frequencies(counts: np.ndarray, n_known: np.ndarray, n_labels: int) -> np.ndarray:
    """Never 0 or 1. Without any bag, they add up to about one label."""
    return ((counts + PSEUDO_COUNT) / (n_known + PSEUDO_COUNT * (n_labels + 1))).astype(np.float32)


def _fit_weights(x: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """A match that would count against its label is left out: that is luck, or a name that misleads."""
    is_used = np.ones(len(USUAL_WEIGHTS), bool)
    while True:
        weights = np.zeros(len(is_used), np.float32)
        weights[is_used] = fit_small_logistic(x[:, is_used], positive, USUAL_WEIGHTS[is_used], PRECISIONS[is_used])
        is_against = weights[:N_MATCHES] < 0
        if not is_against.any():
            return weights
        is_used[:N_MATCHES] &= ~is_against


def described(bags: Bags, labels: Labels) -> tuple[str, ...]:
    descriptions = bags.label_descriptions
    return tuple(f"{name}: {descriptions[name]}" if descriptions.get(name) else name for name in labels.names)


def _unchanged(_model: None, features: np.ndarray) -> np.ndarray:
    return features


def _logits(
    of_directions: np.ndarray, of_passages: np.ndarray, of_terms: np.ndarray, scales: MatchScales, prior: NamePrior
) -> np.ndarray:
    return prior.logits(scales.matches(of_directions, of_passages, of_terms))
