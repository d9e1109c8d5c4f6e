"""A blend of members, weighted by their errors on held-out bags."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.pools import Pool
from daskmiml.kernels.ranks import above_zero
from daskmiml.members.member import Member, MoveArrays
from daskmiml.members.names import label_frequencies
from daskmiml.members.parts import has_large_bags
from daskmiml.members.training import Training, Trial
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.scoring.blending import blend

MOST_MEMBERS = 7  # each costs scoring time, and more have not lowered the error
# With fewer held-out documents, what the members for vectors seem to add to those for text is mostly luck.
# Long documents are the exception, since a whole one's words may drown its key passage.
FEWEST_BAGS_BESIDE_TEXT = 500
LEAST_READER_WEIGHT = 0.02  # too little to change the order of the other labels


@component("weighted-member")
class WeightedMember(NamedTuple):
    member: Member
    weight: float  # 0 for one that is kept only for explanations


@component("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble(Member):
    members: list[WeightedMember]
    # Only a model of the first release has a radius, for want of `Ranges`. It can't judge a bag that lies outside.
    radius: Pool | None
    largest_radius: float
    frequencies: np.ndarray  # of the labels

    has_evidence = True
    has_contributions = True

    def pools(self) -> list[Pool]:
        pools = [pool for each in self._scoring() for pool in each.member.pools()]
        return pools if self.radius is None else [self.radius, *pools]

    def bytes_per_bag(self) -> int:
        own_bytes = 16 * len(self.frequencies)  # the blend, and three temporaries like it
        return own_bytes + sum(each.member.bytes_per_bag() for each in self._scoring())

    def score(self, features: BagFeatures) -> Array:
        scores = [each.member.score(features) for each in self._scoring()]
        weights = _Weights([each.weight for each in self._scoring()], self.frequencies)
        blended = Mapped(tuple(scores), weights.blended)
        if self.radius is None:
            return blended
        return Mapped((features.mapped(self.radius, np.less, self.largest_radius, 1), blended), _without_outliers)

    def evidence(self, bags: Bags) -> Array:
        """From the heaviest member that has any."""
        able = [each for each in self.members if each.member.has_evidence]
        return max(able, key=lambda each: each.weight).member.evidence(bags)

    def key_words(self, bag: Bags, label: int) -> dict[str, float]:
        """From the heaviest member that has any."""
        heaviest_first = sorted(self.members, key=lambda each: -each.weight)
        return next(filter(None, (each.member.key_words(bag, label) for each in heaviest_first)), {})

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

    def blended(self, *scores: np.ndarray) -> np.ndarray:
        total = sum(np.float32(weight) * part for weight, part in zip(self.weights, scores, strict=True))
        return above_zero(np.asarray(total), self.frequencies)


def _without_outliers(is_outlier: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.where(is_outlier, np.float32(np.nan), scores)


class Blended(NamedTuple):
    ensemble: Ensemble
    weights: dict[str, float]  # by the members' names, the heaviest first
    held_out: np.ndarray


def fit_ensemble(training: Training, trials: list[Trial]) -> Blended:
    held_out = [trial.held_out for trial in trials]
    weights = _weights(training, trials)
    kept = np.flatnonzero(weights).tolist()
    kept += _stand_in(training, trials, kept, lambda kind: kind.has_evidence)
    kept += _stand_in(training, trials, kept, lambda kind: kind.has_contributions)
    members = [WeightedMember(trials[place].build(), float(weights[place])) for place in kept]

    frequencies = label_frequencies(training.workspace.bags, training.labels)
    ensemble = Ensemble(members, radius=None, largest_radius=np.inf, frequencies=frequencies)
    named = {trials[place].name: float(weights[place]) for place in np.argsort(-weights) if weights[place]}
    return Blended(ensemble, named, above_zero(np.tensordot(weights, held_out, 1), frequencies))


def _weights(training: Training, trials: list[Trial]) -> np.ndarray:
    """On text, a member that reads it always has a say: no other can rank a label that no bag has."""
    readers = [place for place, trial in enumerate(trials) if trial.kind.reads_text]
    has_few_labels = len(training.truth) < FEWEST_BAGS_BESIDE_TEXT and not has_large_bags(training)
    eligible = readers if readers and has_few_labels else list(range(len(trials)))
    held_out = [trials[place].held_out for place in eligible]
    weights = np.zeros(len(trials))
    weights[eligible] = blend(training.truth, held_out, [trials[place].price for place in eligible], MOST_MEMBERS)
    if readers and not weights[readers].any():
        weights *= 1 - LEAST_READER_WEIGHT
        weights[min(readers, key=lambda place: training.squared_error(trials[place]))] = LEAST_READER_WEIGHT
    return weights


def _stand_in(
    training: Training, trials: list[Trial], kept: list[int], can_explain: Callable[[type[Member]], bool]
) -> list[int]:
    """If no kept member can give one kind of explanation: the best of the cheapest that can."""
    able = [place for place, trial in enumerate(trials) if can_explain(trial.kind)]
    if set(able) & set(kept):
        return []
    return sorted(able, key=lambda place: (trials[place].price, training.squared_error(trials[place])))[:1]
