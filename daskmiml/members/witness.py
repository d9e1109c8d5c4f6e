"""The witness: a linear readout of an instance's affinities, learned from the labels of bags alone.

At first each instance inherits its bag's labels. Then, in turns, ridge regression fits the instances, and in
each bag a label stays with the instances that score nearly as high as the best, its *witnesses*.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.pools import Pool
from daskmiml.kernels.gaussian import JITTER
from daskmiml.kernels.jit import kernel, plain
from daskmiml.kernels.ridge import Ridge
from daskmiml.members.member import Member
from daskmiml.members.parts import N_PARTS, fit_link, has_large_bags, parts_by_row, pooled_by_part
from daskmiml.members.training import SAMPLE_INSTANCES, Candidate, Training, Trial
from daskmiml.runtime.arrays import Array, Mapped, block, places_by_value
from daskmiml.runtime.tasks import compute, constant, task

STRENGTH = 0.5  # of the penalty, on the kernel's own scale; about what the ridge heads choose
TEMPERATURE = 0.35  # an instance this far below its bag's best keeps a third of the label
ROUNDS = 5  # the witnesses hardly change after these
TILE_ROWS = 2048  # keeps the float64 copy of the affinities small
MOST_SHARED = 1.4  # times the sample's instances; taking more out of a shared Gram matrix would save little
SOFTNESS = 0.02  # of the bend by which evidence stays positive
STEEPEST_SLOPE = 2.0  # a steeper one would only have fitted the noise of a few bags


@component("witness-pool")
@dataclass(frozen=True, eq=False)
class BestInstancePool(Pool):
    """The highest score that any instance gets from the readout, before its intercept."""

    readout: np.ndarray  # (n_landmarks, n_labels)

    kind = "witness"

    @property
    def n_maxima(self) -> int:
        return self.readout.shape[1]

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return affinities @ self.readout


@component("witness")
@dataclass(frozen=True, eq=False)
class Witness(Member):
    """A bag's score is `slope` times its best instance's, plus `shifts`."""

    pool: BestInstancePool
    intercepts: np.ndarray
    slope: float
    shifts: np.ndarray

    has_evidence = True

    def pools(self) -> list[Pool]:
        return [self.pool]

    def bytes_per_bag(self) -> int:
        return 4 * len(self.shifts)

    def score(self, features: BagFeatures) -> Array:
        return features.mapped(self.pool, Witness._bag_scores, self, len(self.shifts))

    def evidence(self, bags: Bags) -> Array:
        return Mapped(bags.instance_column, self._instance_evidence)

    def _bag_scores(self, best: np.ndarray) -> np.ndarray:
        return self.slope * (best + self.intercepts) + self.shifts

    def _instance_evidence(self, x: np.ndarray) -> np.ndarray:
        tiles = np.array_split(x, len(x) // TILE_ROWS + 1)
        scores = np.concatenate([self.pool.map.affinities(tile) @ self.pool.readout for tile in tiles])
        scores += self.intercepts
        return (scores + np.hypot(scores, np.float32(SOFTNESS))) / 2  # positive, and in the same order


class WitnessCandidate(Candidate):
    """On the landmark map of the best member so far. On small bags it finds key instances best."""

    turn = 20

    def memory_needed(self, training: Training) -> int:
        n_instances = len(training.labelled.instance_column)
        n_landmarks = training.parameters["n_landmarks"]
        affinity_bytes = 4 * min(n_instances, SAMPLE_INSTANCES) * (n_landmarks + training.labelled.n_features)
        gram_bytes = 100 * min(n_landmarks, n_instances) ** 2  # a dozen such matrices in float64
        return affinity_bytes + gram_bytes

    def fit(self, training: Training, earlier: Sequence[Trial]) -> list[Trial]:
        if has_large_bags(training):
            return []  # thinning them would lose the very instances that it looks for
        if training.labelled.has_text:
            return []  # the member for words finds key passages better
        pools = (pool for trial in sorted(earlier, key=training.squared_error) for pool in trial.build().pools())
        feature_map = next(pools).map.without_whitening()
        readout = _fit_readout(training, feature_map)
        best = _best_of_held_bags(training, readout, feature_map)
        link = fit_link(training, best, STEEPEST_SLOPE)  # a maximum runs higher than the labels
        pool = BestInstancePool(feature_map, readout.weights[:-1].copy())
        build = partial(Witness, pool, readout.weights[-1].copy(), link.slope, link.shifts)
        return [Trial("witness", Witness, build, link.held_out)]


class Readout(NamedTuple):
    weights: np.ndarray  # as from `fit_weights`
    weights_without: np.ndarray  # for each part, those that were fitted without it
    rows: np.ndarray  # of the workspace's bags whose instances were at hand
    held_out: np.ndarray  # their best scores, each from the weights without its part


class Affinities(NamedTuple):
    """The label-free part of a part."""

    features: np.ndarray  # each instance's affinities, and a 1
    offsets: np.ndarray
    gram: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, offsets: np.ndarray, feature_map: LandmarkMap) -> "Affinities":
        features = np.ones((len(x), feature_map.n_landmarks + 1), np.float32)
        for start in range(0, len(x), TILE_ROWS):
            features[start : start + TILE_ROWS, :-1] = feature_map.affinities(x[start : start + TILE_ROWS])
        return cls(features, offsets, _gram(features))


class Part(NamedTuple):
    """Some bags, of which the labelled ones are ready to learn from."""

    features: np.ndarray
    offsets: np.ndarray
    gram: np.ndarray  # of the labelled bags alone
    positive_bags: np.ndarray  # with `positive_labels`, the cells that are true
    positive_labels: np.ndarray
    first_moments: np.ndarray  # with every instance a witness, which is where each readout starts

    @classmethod
    def of(cls, affinities: Affinities, labels: Labels) -> "Part":
        is_hidden = np.repeat(~labels.labelled, np.diff(affinities.offsets))
        bags, columns = labels.positive.nonzero()
        positive_bags = bags.astype(np.int64)
        positive_labels = columns.astype(np.int64)
        moments = np.zeros((labels.shape[1], affinities.features.shape[1]))
        arrays = map(plain, (affinities.features, affinities.offsets, positive_bags, positive_labels))
        _add_witnesses(*arrays, np.zeros(moments.shape, np.float32), moments)  # zero weights favour no instance
        return cls(
            features=affinities.features,
            offsets=affinities.offsets,
            gram=affinities.gram - _gram(affinities.features[is_hidden]) if is_hidden.any() else affinities.gram,
            positive_bags=positive_bags,
            positive_labels=positive_labels,
            first_moments=moments,
        )

    def best_scores(self, weights: np.ndarray) -> np.ndarray:
        """Each bag's highest instance score."""
        return np.maximum.reduceat(self.features @ weights, self.offsets[:-1])


def _gram(features: np.ndarray) -> np.ndarray:
    """In float64: affinities are so alike that float32 would lose their differences."""
    gram = np.zeros((features.shape[1], features.shape[1]))
    for start in range(0, len(features), TILE_ROWS):
        tile = features[start : start + TILE_ROWS].astype(float)
        gram += tile.T @ tile
    return gram


def _fit_readout(training: Training, feature_map: LandmarkMap) -> Readout:
    """From the training's sample, and once more without each part of it, for held-out scores."""
    rows = training.labelled_rows[training.sample.places]
    bags = training.sample.bags
    is_shared = _can_share_affinities(training)
    if is_shared:
        # Every fold takes the same bags, so that their affinities are computed once, and hides the extra ones.
        is_extra = ~np.isin(training.shared_rows, rows)
        rows = training.shared_rows
        bags = training.workspace.bags[rows].with_labels(training.labels.take(rows).hiding(is_extra))

    map_task = constant(feature_map)
    by_part = places_by_value(parts_by_row(training)[rows])
    runs = [bags[part.places] for part in by_part]

    def make_affinities(numbers: list[int]) -> list[Delayed]:
        return [task(Affinities.of, _instances(runs[n]), constant(runs[n].offsets), map_task) for n in numbers]

    numbers = list(range(len(runs)))
    penalty = task(_penalty, map_task)
    if is_shared:
        (penalty,) = training.shared_work("witness penalties", [feature_map.key], lambda _: [penalty])
        name = ("affinities", feature_map.key, *(rows[part.places].tobytes() for part in by_part))
        affinities = training.shared_work(name, numbers, make_affinities)
    else:
        affinities = make_affinities(numbers)
    parts = [task(Part.of, own, constant(run.labels)) for own, run in zip(affinities, runs, strict=True)]

    n_labels = bags.labels.shape[1]
    fits = [task(fit_weights, parts, penalty, n_labels)]
    best_scores = []
    for part in parts:
        others = [other for other in parts if other is not part]
        fits.append(task(fit_weights, others, penalty, n_labels))
        best_scores.append(task(Part.best_scores, part, fits[-1]))
    (weights, *part_weights), best = compute([task(list, fits), task(list, best_scores)], "Finding key instances")

    weights_without = np.stack([weights] * N_PARTS)  # a part with no bag at hand changed nothing
    weights_without[[part.value for part in by_part]] = part_weights
    rows_by_part = np.concatenate([rows[part.places] for part in by_part])
    return Readout(weights, weights_without, rows_by_part, np.concatenate(best))


def _can_share_affinities(training: Training) -> bool:
    """Only if the sample has whole bags, and most of those of all the folds."""
    sizes = training.workspace.bags.sizes
    n_sampled = len(training.sample.bags.instance_column)
    is_thinned = sizes[training.labelled_rows[training.sample.places]].sum() > n_sampled
    return training.shares_work and not is_thinned and sizes[training.shared_rows].sum() <= MOST_SHARED * n_sampled


def _instances(bags: Bags) -> Delayed:
    return block(bags.instance_column, slice(0, len(bags.instance_column)))


def _best_of_held_bags(training: Training, readout: Readout, feature_map: LandmarkMap) -> np.ndarray:
    """Each from the weights without its part: even a bag that wasn't at hand may have one of its group that was."""
    held_rows = training.labelled_rows[training.held_places]
    place_in_readout = np.full(len(training.labels), -1)
    place_in_readout[readout.rows] = np.arange(len(readout.rows))
    places = place_in_readout[held_rows]
    best = readout.held_out[places]
    is_outside = places < 0
    if is_outside.any():
        parts = parts_by_row(training)[held_rows[is_outside]]
        pools = [BestInstancePool(feature_map, weights[:-1]) for weights in readout.weights_without]
        outside = pooled_by_part(training.labelled[training.held_places[is_outside]], parts, pools)
        best[is_outside] = outside + readout.weights_without[parts, -1]
    return best


def _penalty(feature_map: LandmarkMap) -> np.ndarray:
    """The kernel's own norm of the readout, which leaves the intercept nearly free."""
    penalty = np.pad(feature_map.landmarks.among_themselves(JITTER), (0, 1))
    penalty[-1, -1] = JITTER
    return STRENGTH * penalty


def fit_weights(parts: list[Part], penalty: np.ndarray, n_labels: int) -> np.ndarray:
    """(n_landmarks + 1, n_labels), with the intercepts last."""
    system = penalty.copy()
    moments = np.zeros((n_labels, len(penalty)))
    for part in parts:
        system += part.gram
        moments += part.first_moments
    ridge = Ridge(system)
    by_label = np.ascontiguousarray(ridge.solve(moments.T).T, np.float32)
    for _ in range(ROUNDS):
        moments[:] = 0
        for part in parts:
            arrays = map(plain, (part.features, part.offsets, part.positive_bags, part.positive_labels))
            _add_witnesses(*arrays, by_label, moments)
        by_label = np.ascontiguousarray(ridge.solve(moments.T).T, np.float32)
    return by_label.T


@kernel
def _add_witnesses(
    features: np.ndarray,
    offsets: np.ndarray,
    bags: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    moments: np.ndarray,
) -> None:
    """For each label, add up its instances' features times their targets. Only a bag's own labels are scored."""
    for cell in range(len(bags)):
        instances = features[offsets[bags[cell]] : offsets[bags[cell] + 1]]
        label = labels[cell]
        scores = np.dot(instances, weights[label])
        targets = np.exp((scores - scores.max()) / np.float32(TEMPERATURE))
        weighted = np.dot(targets, instances)
        for column in range(len(weighted)):
            moments[label, column] += weighted[column]
