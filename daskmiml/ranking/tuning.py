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
MANY_LABELS, TRIAL_LABELS = 400, 126
FEWEST_SHOWN = 200
FEWEST_INSTANCES = 64  # of a bag that is thinned
TRIAL_VALUES = 12_000_000


class Options(NamedTuple):
    """The values open to choice. The first of each stands unless another is clearly better."""

    graph: GraphSettings  # for the fields that aren't
    scaling: Sequence[str]
    sharpness: Sequence[float]
    alpha: Sequence[float]
    correction: Sequence[float]
    label_weighting: Sequence[float]


class Choice(NamedTuple):
    settings: Settings
    truth: np.ndarray  # of held-out bags
    scores: np.ndarray  # theirs, with these settings on the whole corpus


class Trials:
    """Settings tried on one corpus with the same held-out bags."""

    def __init__(self, corpus: Corpus, labels: Labels, parts: list[np.ndarray], options: Options) -> None:
        self.corpus, self.labels, self.parts, self.options = corpus, labels, parts, options
        self.truth = labels[np.concatenate(parts)]
        self.scores: dict[Settings, np.ndarray] = {}

    def variants(self, settings: Settings) -> list[Settings]:
        """Corrections and label weightings come free with each walk."""
        free = product(self.options.correction, self.options.label_weighting)
        return [Settings(settings.graph, settings.alpha, *values) for values in free]

    def walk(self, settings: Settings, stage: str) -> None:
        if settings not in self.scores:
            variants = self.variants(settings)
            found = held_out_scores(self.corpus, self.labels, self.parts, variants, stage)
            self.scores |= zip(variants, found, strict=True)

    def winner(self, holder: Settings, challengers: list[Settings], stage: str = "Choosing settings") -> Settings:
        """The holder must be among the challengers. Only the winning walk's scores are kept."""
        for settings in challengers:
            self.walk(settings, stage)
        held = bag_quality(self.truth, self.scores[holder])
        candidates = [variant for settings in challengers for variant in self.variants(settings)]
        gains = [clear_gain(bag_quality(self.truth, self.scores[each]), held) for each in candidates]
        best = candidates[int(np.argmax(gains))] if max(gains) > 0 else holder
        self.scores = {each: self.scores[each] for each in self.variants(best)}
        return best


def choose(corpus: Corpus, labels: Labels, options: Options, seed: int) -> Choice:
    """Vary one costly setting at a time, on a sample of a large corpus; then the free ones on all of it."""
    graph = options.graph._replace(scaling=options.scaling[0], sharpness=options.sharpness[0])
    best = Settings(graph, options.alpha[0], options.correction[0], options.label_weighting[0])
    parts = held_out_parts(labels, held_out_size(labels), seed)
    if not parts:
        return Choice(best, *np.empty((2, 0, labels.shape[1])))
    whole = Trials(corpus, labels, parts, options)
    if max(map(len, (options.scaling, options.sharpness, options.alpha))) > 1:
        few = labels
        if labels.shape[1] > MANY_LABELS:  # a walk's cost grows with them, and the commonest say the most
            few = labels.take_columns(np.sort(np.argsort(-labels.counts(), kind="stable")[:TRIAL_LABELS]))
        trials = _on_a_sample(corpus, few, options, seed)
        trials = trials or (whole if few is labels else Trials(corpus, few, parts, options))
        best = trials.winner(best, [best._replace(graph=graph._replace(scaling=name)) for name in options.scaling])
        graphs = [best.graph._replace(sharpness=sharpness) for sharpness in options.sharpness]
        best = trials.winner(best, [best._replace(graph=graph) for graph in graphs])
        best = trials.winner(best, [best._replace(alpha=alpha) for alpha in options.alpha])
    if best not in whole.scores:
        best = whole.winner(best, [best], "Learning thresholds")
    return Choice(best, whole.truth, whole.scores[best])


def _on_a_sample(corpus: Corpus, labels: Labels, options: Options, seed: int) -> Trials | None:
    """How far labels must spread depends on the share of bags that have them, so the sample keeps that share."""
    if (sample := corpus.once(trial_corpus)) is None:
        return None
    trial, rows = sample
    shown, labels = max(int(labels.labelled.mean() * len(rows)), FEWEST_SHOWN), labels.take(rows)
    spare = np.random.default_rng(seed).permutation(np.flatnonzero(labels.labelled))[shown:]
    if len(spare) < shown:
        parts = held_out_parts(labels, held_out_size(labels), seed)
        return Trials(trial, labels, parts, options) if parts else None
    held, unused = np.split(spare, [held_out_size(labels)])
    return Trials(trial, labels.hiding(unused), [np.sort(held)], options)


def trial_corpus(corpus: Corpus) -> tuple[Corpus, np.ndarray] | None:
    """For a large corpus, a sample of its bags, labelled ones first, and their rows."""
    bags = corpus.bags
    limit = min(TRIAL_INSTANCES, max(TRIAL_VALUES // bags.n_features, 20_000))
    if len(bags.instances) <= limit:
        return None
    order = np.random.default_rng(0).permutation(len(bags))
    order = order[np.argsort(~corpus.labelled[order], kind="stable")]
    count = max(int(np.searchsorted(np.cumsum(bags.sizes[order]), limit // 2)), 200)
    rows = np.sort(order[:count]) if 2 * count <= len(bags) else np.arange(len(bags))
    sample = bags[rows]
    if len(sample.instances) > limit:  # too few bags to leave any more out
        sample = sample.thinned(max(limit // 2 // len(rows), FEWEST_INSTANCES))
    return (Corpus(sample), rows) if 3 * len(sample.instances) <= 2 * len(bags.instances) else None
