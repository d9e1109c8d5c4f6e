"""A blend of members, weighted by their errors on held-out bags."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.kept import Recipe, pools_of
from daskmiml.features.pools import Pool, RadiusPool
from daskmiml.kernels.ranks import above_zero
from daskmiml.kernels.scaling import lengths
from daskmiml.members.member import Member, MoveArrays
from daskmiml.members.training import Training, Trial
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.scoring.blending import RARE_BOOST, blend, boost_rare

MOST_MEMBERS = 7  # each costs scoring time, and more have not lowered the error
RADIUS = Recipe("standard", sharpness=1.0, pools=(RadiusPool,))
OUTLIER_FACTOR = 5  # times the farthest labelled instance, so that only broken data lies beyond


@component("weighted-member")
class WeightedMember(NamedTuple):
    member: Member
    weight: float  # 0 for one that is kept only for explanations


@component("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble(Member):
    members: list[WeightedMember]
    radius: Pool
    largest_radius: float  # a bag with no instance inside it is like nothing that was labelled
    frequencies: np.ndarray  # of the labels, which such a bag gets as its scores
    rare_boost: float = 0.0  # the power of `boost_rare`

    has_evidence = True
    has_contributions = True

    def pools(self) -> list[Pool]:
        return [self.radius, *(pool for each in self._scoring() for pool in each.member.pools())]

    def bytes_per_bag(self) -> int:
        own_bytes = 16 * len(self.frequencies)  # the blend, and three temporaries like it
        return own_bytes + sum(each.member.bytes_per_bag() for each in self._scoring())

    def score(self, features: BagFeatures) -> Array:
        is_outlier = features.mapped(self.radius, np.less, self.largest_radius, 1)
        scores = [each.member.score(features) for each in self._scoring()]
        weights = _Weights([each.weight for each in self._scoring()], self.frequencies, self.rare_boost)
        return Mapped((is_outlier, *scores), weights.blended)

    def evidence(self, instances: Array) -> Array:
        """From the heaviest member that has any."""
        able = [each for each in self.members if each.member.has_evidence]
        return max(able, key=lambda each: each.weight).member.evidence(instances)

    def contributions(self, bag: Bags, label: int) -> dict[str, float]:
        """The members that can trace their scores speak for the others too."""
        able = [each for each in self.members if each.member.has_contributions]
        total_weight = sum(each.weight for each in able)
        totals: dict[str, float] = defaultdict(float)
        for each in able:
            share = each.weight / total_weight if total_weight else 1 / len(able)
            for bag_id, term in each.member.contributions(bag, label).items():
                totals[bag_id] += share * term
        return dict(totals)

    def with_arrays(self, move: MoveArrays) -> Self:
        return replace(self, members=[each._replace(member=each.member.with_arrays(move)) for each in self.members])

    def _scoring(self) -> list[WeightedMember]:
        return [each for each in self.members if each.weight > 0]


class _Weights(NamedTuple):
    """All that blending a block needs, and so light enough to go with each task."""

    weights: list[float]
    frequencies: np.ndarray
    rare_boost: float

    def blended(self, is_outlier: np.ndarray, *scores: np.ndarray) -> np.ndarray:
        total = sum(np.float32(weight) * part for weight, part in zip(self.weights, scores, strict=True))
        positive = above_zero(np.asarray(total), self.frequencies)
        return np.where(is_outlier, self.frequencies, boost_rare(positive, self.frequencies, self.rare_boost))


class Blended(NamedTuple):
    ensemble: Ensemble
    weights: dict[str, float]  # by the members' names, the heaviest first
    held_out: np.ndarray


def fit_ensemble(training: Training, trials: list[Trial]) -> Blended:
    held_out = [trial.held_out for trial in trials]
    weights = blend(training.truth, held_out, [trial.price for trial in trials], MOST_MEMBERS)
    kept = np.flatnonzero(weights).tolist()
    kept += _stand_in(training, trials, kept, lambda kind: kind.has_evidence)
    kept += _stand_in(training, trials, kept, lambda kind: kind.has_contributions)
    members = [WeightedMember(trials[place].build(), float(weights[place])) for place in kept]

    frequencies = training.labels.frequencies()
    (radius,) = training.workspace.remembered(pools_of, (RADIUS,), 1)
    ensemble = Ensemble(members, radius, _largest_radius(radius, training.sample.bags), frequencies, RARE_BOOST)
    named = {trials[place].name: float(weights[place]) for place in np.argsort(-weights) if weights[place]}
    positive = above_zero(np.tensordot(weights, held_out, 1), frequencies)
    return Blended(ensemble, named, boost_rare(positive, frequencies, RARE_BOOST))


def _stand_in(
    training: Training, trials: list[Trial], kept: list[int], can_explain: Callable[[type[Member]], bool]
) -> list[int]:
    """If no kept member can give one kind of explanation: the best of the cheapest that can."""
    able = [place for place, trial in enumerate(trials) if can_explain(trial.kind)]
    if set(able) & set(kept):
        return []
    return sorted(able, key=lambda place: (trials[place].price, training.squared_error(trials[place])))[:1]


def _largest_radius(radius: Pool, labelled: Bags) -> float:
    farthest = lengths(radius.map.scaling.apply(np.asarray(labelled.instance_column))).max()
    usual = np.sqrt(labelled.n_features)  # for standardised features
    return OUTLIER_FACTOR * float(max(farthest, usual))
