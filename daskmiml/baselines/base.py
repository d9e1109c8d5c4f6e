"""What the baselines share: scaling, a limit on size, and calibration on a held-out fifth."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.grouping import groups_for_a_fit
from daskmiml.data.groups import count_groups, has_groups
from daskmiml.data.labels import Labels
from daskmiml.data.regroup import block_of_bags
from daskmiml.data.workspace import SAMPLE_ROWS, Workspace
from daskmiml.errors import InputError, check_choice
from daskmiml.estimators.fitted import Fitted, HeldOutScores
from daskmiml.estimators.ranker import Ranker
from daskmiml.features.bag_features import BagFeatures
from daskmiml.kernels.scaling import SCALINGS, Scaling, fit_scaling
from daskmiml.members.member import Member
from daskmiml.runtime.arrays import Array, Blocked
from daskmiml.runtime.blocks import cut_whole_bags
from daskmiml.runtime.tasks import share, task
from daskmiml.scoring.calibration import calibrate
from daskmiml.scoring.folds import held_out_parts

# Of the labelled bags. Their distances or features then take about a gigabyte.
MOST_BAGS = 12_000
MOST_INSTANCES = 100_000
MOST_VALUES = 100_000_000
BLOCK_INSTANCES = 4096
FEWEST_HELD_OUT_GROUPS = 30  # a fifth with fewer says little however many bags it has, so further fifths follow


class Classifier(Protocol):
    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Roughly from 0 to 1, for the bags that `offsets` cuts the scaled instances into."""


@component("baseline-member")
@dataclass(frozen=True, eq=False)
class BaselineMember(Member):
    scaling: Scaling
    classifier: Classifier
    frequencies: np.ndarray

    def score(self, features: BagFeatures) -> Array:
        bags = features.bags
        ranges = cut_whole_bags(bags.offsets, BLOCK_INSTANCES)
        shared = share(self, len(ranges))
        blocks = [
            task(BaselineMember.scores, shared, *block_of_bags(bags.instance_column, bags.offsets, rows))
            for rows in ranges
        ]
        return Blocked.over(ranges, blocks, len(self.frequencies))

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        scores = self.classifier.scores(self.scaling.apply(x), offsets).astype(np.float32)
        below_all = np.minimum(scores.min(axis=1, keepdims=True), 0) - 1
        return np.where(self.frequencies > 0, scores, below_all)  # a label that no bag has ranks last


class Baseline(Ranker):
    """A ranker that learns from the labelled bags alone, in memory."""

    _works_in_memory = True
    scaling: str

    @abstractmethod
    def _fit(self, bags: Bags, rng: np.random.Generator) -> Classifier:
        """The bags are scaled and in memory. Their unknown cells are to be left out."""

    def _check_size(self, bags: Bags, labelled: np.ndarray) -> None:
        n_bags = int(labelled.sum())
        n_instances = int(bags.sizes[labelled].sum())
        most = min(MOST_INSTANCES, MOST_VALUES // bags.n_features)
        if n_bags > MOST_BAGS or n_instances > most:
            raise InputError(
                f"{type(self).__name__} works in memory, on up to {MOST_BAGS:,} labelled bags of {most:,} instances "
                f"in all, but there are {n_bags:,} of {n_instances:,}; use AutoMIML"
            )

    def _check_parameters(self) -> None:
        check_choice("scaling", self.scaling, SCALINGS)

    def _learn(self, workspace: Workspace, labels: Labels, seed: int) -> Fitted:
        self._check_size(workspace.bags, labels.labelled)
        rng = np.random.default_rng(seed)
        labelled = workspace.bags.with_labels(labels)[labels.labelled]
        x = np.asarray(labelled.instance_column)
        scaling = fit_scaling(self.scaling, x[rng.permutation(len(x))[:SAMPLE_ROWS]])
        bags = Bags.from_arrays(scaling.apply(x), labelled.offsets, labelled.labels)
        frequencies = labels.frequencies()
        member = BaselineMember(scaling, self._fit(bags, rng), frequencies)

        def scores_without(rows: np.ndarray) -> np.ndarray:
            others = bags[np.delete(np.arange(len(bags)), rows)]
            without = BaselineMember(Scaling(), self._fit(others, rng), frequencies)
            held = bags[rows]
            return without.scores(held.instances, held.offsets)

        groups = groups_for_a_fit(workspace, labels)[labels.labelled]
        held = score_a_fifth(bags.labels, groups, seed, scores_without)
        calibration = calibrate(bags.labels[held.rows], held.scores, frequencies)
        return Fitted(member, calibration, held_out=held._replace(rows=np.flatnonzero(labels.labelled)[held.rows]))


def score_a_fifth(
    labels: Labels,
    groups: np.ndarray,
    seed: int,
    scores_without: Callable[[np.ndarray], np.ndarray],
    most_rows: int | None = None,
) -> HeldOutScores:
    """All the bags are labelled. `scores_without(rows)` scores some by a fit on the others.

    About `most_rows` of each fifth are kept, if that is given.
    """
    parts = held_out_parts(labels, len(labels), seed, groups)
    n_wanted = FEWEST_HELD_OUT_GROUPS if has_groups(groups) else 1
    held = [HeldOutScores.none(labels.shape[1])]
    n_held = 0
    for rows in parts:
        kept = slice(None, None, 1 if most_rows is None else math.ceil(len(rows) / most_rows))
        held.append(HeldOutScores(rows[kept], scores_without(rows)[kept]))
        n_held += count_groups(groups[rows])
        if n_held >= n_wanted:
            break
    return HeldOutScores(np.concatenate([part.rows for part in held]), np.concatenate([part.scores for part in held]))
