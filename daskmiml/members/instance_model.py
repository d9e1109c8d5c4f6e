"""The instance model: a score for each instance, learned from whole bags through the soft maximum of their scores.

It finds labels that rest on a few instances among thousands, which every pool of a whole bag drowns. Beside the
model that is kept, one is learned without each *part* of the groups, for held-out scores. All are learned at once:
a model and a label make one output.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from daskmiml.components import component
from daskmiml.data import workspace as stages
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.pools import TILE_ROWS, Pool
from daskmiml.features.readouts import ReadoutPool, ReadoutSpace, kernel_space, linear_space
from daskmiml.members.batches import learn
from daskmiml.members.descent import Learned, Targets
from daskmiml.members.member import Member
from daskmiml.members.parts import (
    N_PARTS,
    fit_link,
    gathered,
    has_bags_over,
    has_large_bags,
    parts_by_row,
    pooled_by_part,
)
from daskmiml.members.training import Candidate, Training, Trial
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.runtime.tasks import compute, constant, task

N_MODELS = N_PARTS + 1
WHOLE = N_PARTS  # the number of the model that has every part
MOST_LANDMARKS = 500  # half as many rank worse, and twice as many no better
MOST_BAGS = 2000  # which bounds the time; they are picked so that rare labels are covered, and each is used whole
N_BATCHES = 4  # a quarter of the bags gives about as good a step as all of them
BATCH_LABELS = 64  # with more labels, batches shrink until each has about this many, since each is an output to score
FEWEST_BATCH_BAGS = 16  # a label is learned by comparing the bags of one batch
SMALL_BAG = 12  # instances. In a bag of no more, one key instance still moves the pools enough.
MOST_LABELS_BESIDE_THE_WITNESS = 32  # with more, it costs more than the witness and adds nothing to it
MOST_LINEAR_WEIGHTS = 5_000_000  # outputs × features, which then take 80 MB
BYTES_PER_WEIGHT = 16  # the weight, its mean gradient, its readout and a copy, in float32
SOLVED_ERROR = 0.2  # of that of guessing frequencies; a model below it leaves little for a costlier one to find
SOFTENING = 2.5  # of the logits. Sure chances tie in all but the first labels, and would spoil the blend's ranking.
STEEPEST_SLOPE = 4.0  # a steeper one would only have fitted the noise of a few bags


@component("instance-model")
@dataclass(frozen=True, eq=False)
class InstanceModel(Member):
    """A bag's score is `slope` times the softened chance that its soft maximum gives, plus `shifts`."""

    pool: ReadoutPool
    intercepts: np.ndarray
    slope: float
    shifts: np.ndarray

    has_evidence = True

    def pools(self) -> list[Pool]:
        return [self.pool]

    def bytes_per_bag(self) -> int:
        return 12 * len(self.shifts)  # the scores, and two temporaries like them

    def score(self, features: BagFeatures) -> Array:
        return features.mapped(self.pool, InstanceModel._bag_scores, self, len(self.shifts))

    def evidence(self, bags: Bags) -> Array:
        return Mapped(bags.instance_column, self._instance_evidence)

    def _bag_scores(self, soft_maxima: np.ndarray) -> np.ndarray:
        return self.slope * _softened(soft_maxima + self.intercepts) + self.shifts

    def _instance_evidence(self, x: np.ndarray) -> np.ndarray:
        tiles = np.array_split(x, len(x) // TILE_ROWS + 1)
        scores = np.concatenate([self.pool.features(tile) @ self.pool.readout for tile in tiles])
        return _softened(scores + self.intercepts)


class InstanceModels(Candidate):
    """Two on the features themselves and, for large bags, one on affinities to landmarks."""

    turn = 25

    def memory_needed(self, training: Training) -> int:
        if not _is_worth_trying(training):
            return 0
        return BYTES_PER_WEIGHT * _n_outputs(training) * _n_landmarks(training)

    def fit(self, training: Training, earlier: Sequence[Trial]) -> list[Trial]:
        if not _is_worth_trying(training):
            return []
        parts = parts_by_row(training)[training.labelled_rows]
        labels = training.labelled.labels
        chosen = np.sort(labels.rare_first(training.rng)[:MOST_BAGS])
        bags = gathered(training.labelled[chosen])
        places = _batch_places(bags.labels, training.rng)
        batches = [bags[own] for own in places]
        targets = [batch_targets(bags.labels.take(own), parts[chosen[own]]) for own in places]

        guessing_error = float(np.nansum((training.truth - labels.frequencies()) ** 2))
        trials = []
        for name, space in _spaces(training):
            learned = learn(space, batches, targets, _n_outputs(training))
            models = [_model(space.pool, learned, number, labels, parts) for number in range(N_MODELS)]
            trials.append(_trial(name, training, models, parts))
            if training.squared_error(trials[-1]) < SOLVED_ERROR * guessing_error:
                break
        return trials


def _is_worth_trying(training: Training) -> bool:
    """Unless the bags are large, it only adds what the witness can't see: directions that no landmark lies in."""
    labelled = training.labelled
    if has_large_bags(training):
        return True
    if labelled.has_text:
        return False  # the member for words does better
    return has_bags_over(training, SMALL_BAG) and labelled.labels.shape[1] <= MOST_LABELS_BESIDE_THE_WITNESS


def _n_outputs(training: Training) -> int:
    return N_MODELS * training.labels.shape[1]


def _n_landmarks(training: Training) -> int:
    return min(training.parameters["n_landmarks"], MOST_LANDMARKS)


def _spaces(training: Training) -> Iterator[tuple[str, ReadoutSpace]]:
    """With their names, the cheapest first."""
    remembered = training.workspace.remembered
    if _n_outputs(training) * training.labelled.n_features <= MOST_LINEAR_WEIGHTS:
        yield "linear instances", remembered(_linear_space, False)
        yield "odd instances", remembered(_linear_space, True)
    if has_large_bags(training):
        yield "kernel instances", remembered(_kernel_space, _n_landmarks(training))


def _kernel_space(workspace: Workspace, n_landmarks: int) -> ReadoutSpace:
    sample = constant(workspace.remembered(stages.sample))
    return compute([task(kernel_space, sample, n_landmarks)])[0]


def _linear_space(workspace: Workspace, favours_odd: bool) -> ReadoutSpace:
    sample = constant(workspace.remembered(stages.sample))
    return compute([task(linear_space, sample, favours_odd)])[0]


def _batch_places(labels: Labels, rng: np.random.Generator) -> list[np.ndarray]:
    """The bags of each batch."""
    n_batches = N_BATCHES
    if labels.shape[1] > BATCH_LABELS:
        n_batches = max(n_batches, math.ceil(labels.positive.nnz / BATCH_LABELS))
    n_batches = min(n_batches, math.ceil(len(labels) / FEWEST_BATCH_BAGS))
    return [np.sort(batch) for batch in np.array_split(rng.permutation(len(labels)), n_batches)]


def batch_targets(labels: Labels, parts: np.ndarray) -> Targets:
    """Each model's targets side by side. Those of the part that it is without are hidden."""
    present = np.flatnonzero(labels.counts())
    cells = np.asarray(labels.take_columns(present), np.float32)
    values = np.hstack([np.where((parts == model)[:, None], np.nan, cells) for model in range(N_MODELS)])
    outputs = np.concatenate([model * labels.shape[1] + present for model in range(N_MODELS)])
    teaches = (values == 0).any(axis=0) & (values == 1).any(axis=0)
    return Targets(outputs[teaches], values[:, teaches])


class _Model(NamedTuple):
    pool: ReadoutPool
    intercepts: np.ndarray


def _model(pool: ReadoutPool, learned: Learned, number: int, labels: Labels, parts: np.ndarray) -> _Model:
    """One model's outputs, with intercepts that suit the frequencies of the labels that it saw."""
    n_labels = labels.shape[1]
    outputs = slice(number * n_labels, (number + 1) * n_labels)
    frequencies = labels.hiding(np.flatnonzero(parts == number)).frequencies()
    least = 1 / (len(labels) + 2)  # Laplace's chance of what was never seen
    log_odds = logit(np.clip(frequencies, least, 1 - least))
    readout = np.ascontiguousarray(learned.readout[:, outputs])
    return _Model(replace(pool, readout=readout), learned.intercepts[outputs] + log_odds)


def _trial(name: str, training: Training, models: list[_Model], parts: np.ndarray) -> Trial:
    held_parts = parts[training.held_places]
    soft_maxima = pooled_by_part(training.labelled[training.held_places], held_parts, [model.pool for model in models])
    intercepts = np.stack([model.intercepts for model in models])
    chances = _softened(soft_maxima + intercepts[held_parts])
    link = fit_link(training, chances, STEEPEST_SLOPE)
    whole = models[WHOLE]
    build = partial(InstanceModel, whole.pool, whole.intercepts, link.slope, link.shifts)
    return Trial(name, InstanceModel, build, link.held_out)


def _softened(logits: np.ndarray) -> np.ndarray:
    return expit(logits / SOFTENING)
