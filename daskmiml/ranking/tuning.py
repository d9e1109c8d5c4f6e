"""Choose the walk's settings by its scores on held-out labelled bags."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from daskmiml.data.corpus import Corpus
from daskmiml.data.labels import Labels
from daskmiml.graph.links import GraphSettings
from daskmiml.graph.walker import Settings, held_out_scores
from daskmiml.scoring.folds import held_out_parts, held_out_size
from daskmiml.scoring.validation import bag_quality, clear_gain

TRIAL_INSTANCES = 100_000  # a larger corpus is sampled, down to half of this
TRIAL_VALUES = 12_000_000


class Options(NamedTuple):
    """The values open to choice. The first of each stands unless another is clearly better."""

    graph: GraphSettings  # for the fields that aren't
    scaling: Sequence[str]
    sharpness: Sequence[float]
    alpha: Sequence[float]
    correction: Sequence[float]
    label_weighting: Sequence[float]


def choose(corpus: Corpus, labels: Labels, options: Options, seed: int) -> Settings:
    """Vary one costly setting at a time. Corrections and label weightings come free with each walk."""
    graph = options.graph._replace(scaling=options.scaling[0], sharpness=options.sharpness[0])
    best = Settings(graph, options.alpha[0], options.correction[0], options.label_weighting[0])
    if all(len(values) == 1 for values in options[1:]):
        return best
    trial, rows = corpus.once(trial_corpus) or (corpus, slice(None))
    labels = labels.take(rows)
    parts = held_out_parts(labels, held_out_size(labels), seed)
    if not parts:
        return best
    truth = labels[np.concatenate(parts)]
    quality: dict[Settings, np.ndarray] = {}

    def variants(graph: GraphSettings, alpha: float) -> list[Settings]:
        found = [Settings(graph, alpha, *free) for free in product(options.correction, options.label_weighting)]
        if found[0] not in quality:
            scores = held_out_scores(trial, labels, parts, found, "Choosing settings")
            quality.update({each: bag_quality(truth, values) for each, values in zip(found, scores, strict=True)})
        return found

    def winner(candidates: list[Settings]) -> Settings:
        gains = [clear_gain(quality[each], quality[best]) for each in candidates]
        return candidates[int(np.argmax(gains))] if max(gains) > 0 else best

    best = winner([each for name in options.scaling for each in variants(graph._replace(scaling=name), best.alpha)])
    graphs = [best.graph._replace(sharpness=sharpness) for sharpness in options.sharpness]
    best = winner([each for graph in graphs for each in variants(graph, best.alpha)])
    return winner([each for alpha in options.alpha for each in variants(best.graph, alpha)])


def trial_corpus(corpus: Corpus) -> tuple[Corpus, np.ndarray] | None:
    """For a large corpus, a sample of its bags, labelled ones first, and their rows."""
    bags = corpus.bags
    limit = min(TRIAL_INSTANCES, max(TRIAL_VALUES // bags.n_features, 20_000))
    if len(bags.instances) <= limit:
        return None
    order = np.random.default_rng(0).permutation(len(bags))
    order = order[np.argsort(~corpus.labelled[order], kind="stable")]
    count = max(int(np.searchsorted(np.cumsum(bags.sizes[order]), limit // 2)), 200)
    if 2 * count > len(bags):
        return None
    rows = np.sort(order[:count])
    return Corpus(bags[rows]), rows
