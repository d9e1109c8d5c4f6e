"""What the members for text know of a corpus before they see a label."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.workspace import Workspace
from daskmiml.features.kept import Recipe, pools_of
from daskmiml.features.pools import CentroidPool, MaxPool, Pool
from daskmiml.features.words import DocumentFrequencies, terms_now

SAMPLE_DOCUMENTS = 4000  # enough to tell common terms from rare ones, and to hold some of most topics
SAMPLE_PASSAGES = 60_000  # about 50 MB of terms
SAMPLE_CELLS = 1_000_000  # documents × labels, which take about 100 MB
FEWEST_TO_STANDARDISE = 50  # passages; the mean of fewer is mostly their own topics
PASSAGES_OF_A_DOCUMENT = 1000  # so that a few books don't fill the sample


@component("direction-pool")
class DirectionPool(CentroidPool):
    """Seen from the origin of the scaled instances."""

    kind = "direction"

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return scaled


# What a document is about as a whole, and how near its best passage comes to each landmark passage.
MEANING = Recipe("standard-cosine", sharpness=3.0, pools=(DirectionPool, MaxPool))


class CorpusSample(NamedTuple):
    rows: np.ndarray  # of the workspace's bags, ascending
    counts: sp.csr_array
    frequencies: DocumentFrequencies

    def affordable_with(self, n_labels: int) -> "CorpusSample":
        """Fewer of its documents, where a few numbers for each with each label would be too many."""
        step = math.ceil(len(self.rows) * n_labels / SAMPLE_CELLS)
        return self if step <= 1 else self._replace(rows=self.rows[::step], counts=self.counts[::step])


def meaning_pools(workspace: Workspace, n_landmarks: int) -> list[Pool]:
    is_tiny = len(workspace.bags.instance_column) < FEWEST_TO_STANDARDISE
    recipe = MEANING._replace(scaling="unit") if is_tiny else MEANING
    return workspace.remembered(pools_of, (recipe,), n_landmarks)


def corpus_sample(workspace: Workspace) -> CorpusSample:
    """A stage for `Workspace.remembered`. Like the sample of instances, it doesn't depend on a model's seed."""
    bags = workspace.bags
    order = np.random.default_rng(0).choice(len(bags), min(len(bags), SAMPLE_DOCUMENTS), replace=False)
    sizes = np.minimum(bags.sizes[order], PASSAGES_OF_A_DOCUMENT)
    rows = np.sort(order[np.cumsum(sizes) <= SAMPLE_PASSAGES])
    counts = terms_now(bags[rows].thinned(PASSAGES_OF_A_DOCUMENT))
    return CorpusSample(rows, counts, DocumentFrequencies.of(counts))


def terms_of(workspace: Workspace, rows: np.ndarray) -> sp.csr_array:
    """The counts of some of the workspace's bags. Those that its sample has whole aren't counted again."""
    sample = workspace.remembered(corpus_sample)
    is_sampled = np.isin(rows, sample.rows) & (workspace.bags.sizes[rows] <= PASSAGES_OF_A_DOCUMENT)
    sampled = sample.counts[np.searchsorted(sample.rows, rows[is_sampled])]
    if is_sampled.all():
        return sampled
    both = sp.vstack([sampled, terms_now(workspace.bags[rows[~is_sampled]])], format="csr")
    return both[np.argsort(np.argsort(~is_sampled, kind="stable"))]
