"""How well each document matches each label's name. No labelled document is needed for that.

There are four matches: of the name's vector with the whole document, and with its best passage; of the name's terms
with the document's; and of the document with the label's *topic*, which is the mean of the documents that match best
in the first three. The topic finds documents that never use the name.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.workspace import Workspace
from daskmiml.features.documents import corpus_sample, meaning_pools
from daskmiml.features.kept import kept_features
from daskmiml.features.pools import Pool
from daskmiml.features.words import TermWeights, heaviest_terms
from daskmiml.kernels.scaling import shortened
from daskmiml.runtime.tasks import compute
from daskmiml.text.terms import count_terms

N_MATCHES = 4
TOPIC_SHARE = 1 / 75  # of the sample's documents. More would reach beyond a rare label's own.
FEWEST_TOPIC_DOCUMENTS = 2
TOPIC_MEANING = 0.3  # the weight of a topic's direction beside its terms, whose cosines are smaller
CORPUS_AS_NAMES = 2  # names are measured from their own mean, to which the corpus's adds as much as so many names
CORPUS_AS_DOCUMENTS = 10  # a label's mean match is drawn toward that of all labels, as if by so many documents
FEWEST_FOR_TOPICS = 30  # documents; among fewer, the best for a name are seldom on its topic
# Of each match: about a third of what is usual. A corpus that never comes near a name mustn't make it all-important.
LEAST_SPREADS = np.array([0.03, 0.03, 0.003, 0.004], np.float32)[:, None]
LOWEST_MATCH = -3  # in spreads; to be unlike the whole corpus says nothing against a label
HIGHEST_MATCH = 15


@component("name-pool")
@dataclass(frozen=True, eq=False)
class NamePool(Pool):
    """The cosine of each name with the passage nearest to it."""

    names: np.ndarray  # (n_labels, n_features), scaled; zero where a name has no vector

    kind = "names"
    uses_affinities = False

    @property
    def n_maxima(self) -> int:
        return len(self.names)

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return scaled @ self.names.T


@component("match-scales")
class MatchScales(NamedTuple):
    """Each (N_MATCHES, n_labels), over the corpus."""

    centres: np.ndarray
    spreads: np.ndarray

    def matches(self, of_directions: np.ndarray, of_passages: np.ndarray, of_terms: np.ndarray) -> np.ndarray:
        """(n_bags, N_MATCHES, n_labels), each of about unit spread, from the parts that a `NameMatcher` makes."""
        with_name, with_topic = np.hsplit(of_directions, 2)
        with_name_terms, with_topic_terms = np.hsplit(of_terms, 2)
        stacked = np.stack([with_name, of_passages, with_name_terms, with_topic + with_topic_terms], axis=1)
        return np.clip((stacked - self.centres) / self.spreads, LOWEST_MATCH, HIGHEST_MATCH)


@component("name-matcher")
class NameMatcher(NamedTuple):
    direction: Pool
    best_passage: NamePool
    term_weights: TermWeights
    name_terms: sp.csr_array  # (n_terms, n_labels)
    topic_terms: sp.csr_array  # the same
    topic_directions: np.ndarray  # (n_features, n_labels)
    scales: MatchScales

    def of_directions(self, directions: np.ndarray) -> np.ndarray:
        """Side by side, the matches with the names and with the topics."""
        return np.hstack([directions @ self.best_passage.names.T, directions @ self.topic_directions])

    def of_terms(self, counts: sp.csr_array) -> np.ndarray:
        """Likewise."""
        return self.of_rows(self.term_weights.rows(counts))

    def of_rows(self, rows: sp.csr_array) -> np.ndarray:
        """The same, from the rows that its `term_weights` give."""
        return np.hstack([(rows @ self.name_terms).toarray(), (rows @ self.topic_terms).toarray()])

    def term_coefficients(self, weights: np.ndarray, label: int) -> np.ndarray:
        """What each term adds to the sum of one label's matches with these weights."""
        _, _, for_name, for_topic = weights / self.scales.spreads[:, label]
        return (for_name * self.name_terms[:, [label]] + for_topic * self.topic_terms[:, [label]]).toarray()[:, 0]


def says_something(name: str) -> bool:
    """A number doesn't."""
    return any(character.isalpha() for character in name)


def name_matcher(workspace: Workspace, names: tuple[str, ...], n_landmarks: int) -> NameMatcher:
    """A stage for `Workspace.remembered`. A name may include a description."""
    sample = workspace.remembered(corpus_sample).affordable_with(len(names))
    texts = [name.replace("_", " ") if says_something(name) else "" for name in names]
    direction, _ = meaning_pools(workspace, n_landmarks)
    best_passage = NamePool(direction.map, _name_vectors(workspace, texts, direction))
    directions, of_passages = compute(kept_features(workspace, sample.rows, [direction, best_passage]))

    name_counts = count_terms(texts)
    repeated_terms = sample.frequencies.terms[sample.frequencies.counts > 1]
    terms = np.union1d(repeated_terms, name_counts.indices)
    term_weights = TermWeights(terms, sample.frequencies.inverse(terms))
    name_terms = term_weights.rows(name_counts).T.tocsr()
    rows = term_weights.rows(sample.counts)

    direct = np.stack([directions @ best_passage.names.T, of_passages, (rows @ name_terms).toarray()], axis=1)
    # These keep their differences between labels, since a name that fits no document has only small matches.
    spreads = np.broadcast_to(direct.std(axis=0).mean(axis=1, keepdims=True), direct.shape[1:])
    topics = _topic_documents((direct / np.maximum(spreads, LEAST_SPREADS[:-1])).sum(axis=1))
    topic_terms = heaviest_terms(topics @ rows).T.tocsr()
    topic_directions = TOPIC_MEANING * (topics @ directions).T
    of_topics = (rows @ topic_terms).toarray() + directions @ topic_directions
    means = np.vstack([direct.mean(axis=0), of_topics.mean(axis=0)])
    own_share = len(direct) / (len(direct) + CORPUS_AS_DOCUMENTS)
    return NameMatcher(
        direction=direction,
        best_passage=best_passage,
        term_weights=term_weights,
        name_terms=name_terms,
        topic_terms=topic_terms,
        topic_directions=topic_directions,
        scales=MatchScales(
            centres=own_share * means + (1 - own_share) * means.mean(axis=1, keepdims=True),
            spreads=np.maximum(np.vstack([spreads, of_topics.std(axis=0)]), LEAST_SPREADS),
        ),
    )


def _name_vectors(workspace: Workspace, texts: list[str], direction: Pool) -> np.ndarray:
    encoder = workspace.bags.encoder
    vectors = np.zeros((len(texts), workspace.bags.n_features), np.float32)
    named = np.flatnonzero(list(map(bool, texts)))
    if encoder is not None and encoder.can_embed_text and len(named):
        scaled = direction.map.scaling.apply(encoder.embed([texts[label] for label in named]))
        vectors[named] = shortened(scaled - scaled.sum(axis=0) / (len(named) + CORPUS_AS_NAMES))
    return vectors


def _topic_documents(matches: np.ndarray) -> sp.csr_array:
    """(n_labels, n_documents): the weights of each topic's mean. A name that matches nothing has no topic."""
    if len(matches) < FEWEST_FOR_TOPICS:
        return sp.csr_array(matches.T.shape, dtype=np.float32)
    count = max(round(TOPIC_SHARE * len(matches)), FEWEST_TOPIC_DOCUMENTS)
    lowest = np.partition(matches, -count, axis=0)[-count]
    is_in_topic = (matches >= lowest) & (matches > np.median(matches, axis=0))
    return sp.csr_array(is_in_topic.T / np.float32(count))
