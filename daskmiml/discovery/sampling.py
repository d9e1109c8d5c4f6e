"""Which training rows the reference keeps, and in what order. Its first `history_size` rows are a fair sample."""

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels, as_labels
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.settings import StreamSettings

LABELLED_FACTOR = 4  # labelled rows kept, in history sizes; more learn better, but true labels refit them all
ROWS_PER_RARE_ROW = 20  # one row in so many is picked for a rare label; more would make the sample unfair
DECAY = 0.8  # of older rows' weights whenever labels are learned; lower forgets them sooner
LEAST_WEIGHT = 1e-30  # sampling divides by the weights


def training_sample(bags: Bags, settings: StreamSettings) -> Rows:
    """As many labelled and unlabelled bags as the reference may hold, in their own order."""
    rng = np.random.default_rng(settings.seed)
    unlabelled = rng.permutation(np.flatnonzero(~bags.labelled))[: settings.history_size]
    order = _fair_order(bags.labels, np.ones(len(bags)), settings.history_size, rng)
    labelled = order[bags.labelled[order]][: LABELLED_FACTOR * settings.history_size]
    kept = bags[np.sort(np.concatenate([labelled, unlabelled]))]
    return Rows.of(kept, np.asarray(kept.labels), settings.largest_bag(bags.n_features))


def in_fair_order(reference: Rows, history_size: int, seed: int) -> Rows:
    """The rows that don't fit are dropped from the end."""
    labels = as_labels(reference.labels, reference.size, empty="negative")
    order = _fair_order(labels, reference.weights, history_size, np.random.default_rng(seed))
    capacity = (LABELLED_FACTOR + 1) * history_size  # the one is for the unlabelled rows
    return reference.take(order[:capacity])


def decayed(weights: np.ndarray) -> np.ndarray:
    return np.maximum(DECAY * weights, LEAST_WEIGHT)


def _fair_order(labels: Labels, weights: np.ndarray, sample_size: int, rng: np.random.Generator) -> np.ndarray:
    """Rows in random order by weight, but for a few at the front that see to it that rare labels are there."""
    order = np.argsort(rng.standard_exponential(len(weights)) / weights)
    rare = labels.rare_first(rng)[: sample_size // ROWS_PER_RARE_ROW]
    others = order[~np.isin(order, rare)]
    return np.concatenate([rare, others])
