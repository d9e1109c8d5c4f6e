"""Choose the walk's settings by its scores on held-out labelled bags."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from daskmiml.data.grouping import groups_for_a_fit
from daskmiml.data.groups import count_groups, has_groups
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.estimators.fitted import HeldOutScores
from daskmiml.graph.links import GraphSettings
from daskmiml.members.walk import HeldOut, Settings, held_out_scores
from daskmiml.scoring.folds import held_out_parts, held_out_size, split_labelled
from daskmiml.scoring.validation import choose_best
from daskmiml.storage.digests import digest

# Each scaling needs a search of its own, so a larger corpus than these allow is sampled, down to half of them.
TRIAL_INSTANCES = 100_000
TRIAL_VALUES = 12_000_000
FEWEST_TRIAL_INSTANCES = 20_000
FEWEST_TRIAL_BAGS = 200
FEWEST_INSTANCES_OF_A_BAG = 64
# A walk's cost grows with the labels, and the commonest say the most.
MANY_LABELS = 400
TRIAL_LABELS = 126
FEWEST_SHOWN = 200  # labelled bags that a trial on a sample spreads from


class Options(NamedTuple):
    """The values open to choice. The first of each stands unless another is clearly better."""

    graph: GraphSettings  # for the fields that aren't
    scaling: Sequence[str]
    sharpness: Sequence[float]
    alpha: Sequence[float]
    correction: Sequence[float]
    label_weighting: Sequence[float]

    def first(self) -> Settings:
        graph = self.graph._replace(scaling=self.scaling[0], sharpness=self.sharpness[0])
        return Settings(graph, self.alpha[0], self.correction[0], self.label_weighting[0])


class Choice(NamedTuple):
    settings: Settings
    held_out: HeldOutScores  # with these settings on the whole corpus


class TrialSample(NamedTuple):
    workspace: Workspace
    rows: np.ndarray  # of its bags in the whole corpus


class Trials:
    """Settings tried on one corpus with the same held-out bags."""

    def __init__(self, workspace: Workspace, labels: Labels, held: HeldOut, options: Options) -> None:
        self.workspace = workspace
        self.labels = labels
        self.held = held
        self.options = options
        self.truth = labels[np.concatenate(held.parts)]
        self.scores: dict[Settings, np.ndarray] = {}

    def best(self, default: Settings, candidates: list[Settings], stage: str = "Choosing settings") -> Settings:
        """The default must be among the candidates. Only the best walk's scores are kept."""
        for settings in candidates:
            self._walk(settings, stage)
        held_out = {variant: self.scores[variant] for settings in candidates for variant in self._variants(settings)}
        best = choose_best(self.truth, held_out, default)
        self.scores = {variant: self.scores[variant] for variant in self._variants(best)}
        return best

    def _variants(self, settings: Settings) -> list[Settings]:
        """Corrections and label weightings come free with each walk."""
        return [
            settings._replace(correction=correction, label_weighting=weighting)
            for correction, weighting in product(self.options.correction, self.options.label_weighting)
        ]

    def _walk(self, settings: Settings, stage: str) -> None:
        if settings not in self.scores:
            variants = self._variants(settings)
            scores = held_out_scores(self.workspace, self.labels, self.held, variants, stage)
            self.scores.update(zip(variants, scores, strict=True))


def choose(workspace: Workspace, labels: Labels, options: Options, seed: int) -> Choice:
    """Vary one costly setting at a time, on a sample of a large corpus; then the free ones on all of it."""
    best = options.first()
    groups = groups_for_a_fit(workspace, labels)
    parts = held_out_parts(labels, held_out_size(labels), seed, groups)
    if not parts:
        return Choice(best, HeldOutScores.none(labels.shape[1]))
    whole = Trials(workspace, labels, HeldOut(parts, groups), options)
    if max(len(options.scaling), len(options.sharpness), len(options.alpha)) > 1:
        trials = _affordable(whole, seed)
        best = trials.best(best, [_with_graph(best, scaling=name) for name in options.scaling])
        best = trials.best(best, [_with_graph(best, sharpness=sharpness) for sharpness in options.sharpness])
        best = trials.best(best, [best._replace(alpha=alpha) for alpha in options.alpha])
    if best not in whole.scores:
        best = whole.best(best, [best], "Learning thresholds")
    return Choice(best, HeldOutScores(np.concatenate(parts), whole.scores[best]))


def _with_graph(settings: Settings, **changes: object) -> Settings:
    return settings._replace(graph=settings.graph._replace(**changes))  # type: ignore[arg-type]


def _affordable(whole: Trials, seed: int) -> Trials:
    """The same trials, with fewer labels or bags if there are too many."""
    labels = whole.labels
    if labels.shape[1] > MANY_LABELS:
        commonest = np.argsort(-labels.counts(), kind="stable")[:TRIAL_LABELS]
        labels = labels.take_columns(np.sort(commonest))
    on_a_sample = _on_a_sample(whole, labels, seed)
    if on_a_sample is not None:
        return on_a_sample
    return whole if labels is whole.labels else Trials(whole.workspace, labels, whole.held, whole.options)


def _on_a_sample(whole: Trials, labels: Labels, seed: int) -> Trials | None:
    """How far labels must spread depends on the share of bags that have them, so the sample keeps that share."""
    sample = whole.workspace.remembered(trial_sample, digest(whole.workspace.labelled))
    if sample is None:
        return None
    n_shown = max(int(labels.labelled.mean() * len(sample.rows)), FEWEST_SHOWN)
    labels = labels.take(sample.rows)
    groups = whole.held.groups[sample.rows]
    if count_groups(groups[labels.labelled]) < 2:
        return None
    if labels.labelled.sum() < 2 * n_shown:
        parts = held_out_parts(labels, held_out_size(labels), seed, groups)
        return Trials(sample.workspace, labels, HeldOut(parts, groups), whole.options)
    shown, spare = _shown_and_spare(labels, groups, n_shown, seed)
    held = np.sort(spare[: held_out_size(labels)])
    unused = np.setdiff1d(np.flatnonzero(labels.labelled), np.r_[shown, held])
    return Trials(sample.workspace, labels.hiding(unused), HeldOut([held], groups), whole.options)


def _shown_and_spare(labels: Labels, groups: np.ndarray, n_shown: int, seed: int) -> list[np.ndarray]:
    """Two sets of labelled rows in random order, which have no group in common."""
    rng = np.random.default_rng(seed)
    if not has_groups(groups[labels.labelled]):
        return np.split(rng.permutation(np.flatnonzero(labels.labelled)), [n_shown])
    first, second = split_labelled(labels, 2, rng, groups)
    return [rng.permutation(first)[:n_shown], rng.permutation(second)]


def trial_sample(workspace: Workspace, _which_are_labelled: str) -> TrialSample | None:
    """For a large corpus, a sample of its bags, the labelled ones first."""
    bags = workspace.bags
    n_instances = len(bags.instance_column)
    limit = min(TRIAL_INSTANCES, max(TRIAL_VALUES // bags.n_features, FEWEST_TRIAL_INSTANCES))
    if n_instances <= limit:
        return None
    order = np.random.default_rng(0).permutation(len(bags))
    order = order[np.argsort(~workspace.labelled[order], kind="stable")]
    n_bags = max(int(np.searchsorted(np.cumsum(bags.sizes[order]), limit // 2)), FEWEST_TRIAL_BAGS)
    rows = np.sort(order[:n_bags]) if 2 * n_bags <= len(bags) else np.arange(len(bags))
    sample = bags[rows]
    if len(sample.instance_column) > limit:  # too few bags to leave any more out
        sample = sample.thinned(max(limit // 2 // len(rows), FEWEST_INSTANCES_OF_A_BAG))
    saves_enough = 3 * len(sample.instance_column) <= 2 * n_instances
    return TrialSample(Workspace(sample), rows) if saves_enough else None
