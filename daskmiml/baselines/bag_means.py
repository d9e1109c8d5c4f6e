"""What `evaluate` sets beside every model: ridge regression on each bag's mean instance.

It has no setting to choose, and ignores that a bag has parts. A model that doesn't beat it has gained nothing by them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.baselines.base import score_a_fifth
from daskmiml.data import workspace as stages
from daskmiml.data.grouping import groups_for_a_fit
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.estimators.fitted import Fitted
from daskmiml.features.bag_features import BagFeatures, features_now
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.pools import Pool
from daskmiml.kernels.ranks import above_zero
from daskmiml.kernels.ridge import Ridge
from daskmiml.kernels.scaling import Scaling, fit_scaling
from daskmiml.members.member import Member
from daskmiml.runtime.arrays import Array
from daskmiml.scoring.calibration import calibrate

# These keep a fold to a fraction of a second.
MOST_BAGS = 20_000
MOST_COLUMNS = 512  # more features are added into so many columns, with random signs
MOST_CALIBRATED_CELLS = 200_000
FEWEST_SHARED_BAGS = MOST_BAGS // 4  # a fold that shows fewer of the folds' common sample draws its own
LARGEST_VALUE = 10  # in standard deviations; one wild bag would otherwise decide the fit

DESCRIPTION: str = f"ridge regression on each bag's mean instance, learned from up to {MOST_BAGS:,} bags"


@dataclass(frozen=True, eq=False)
class MeanInstancePool(Pool):
    folding: sp.csr_array  # (n_features, n_columns)

    kind = "mean instance"
    uses_affinities = False

    @property
    def n_sums(self) -> int:
        return self.folding.shape[1] + 1  # the last counts the instances

    @property
    def width(self) -> int:
        return self.folding.shape[1]

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return np.column_stack([scaled @ self.folding, np.ones(len(scaled), np.float32)])

    def finish(self, partial: np.ndarray) -> np.ndarray:
        return partial[:, :-1] / partial[:, -1:]


class BagMeans(NamedTuple):
    """The label-free part, which all folds share."""

    pool: MeanInstancePool
    rows: np.ndarray  # of the workspace's bags
    means: np.ndarray
    scaling: Scaling  # of the means


@dataclass(frozen=True, eq=False)
class MeanRidge(Member):
    pool: MeanInstancePool
    scaling: Scaling
    weights: np.ndarray  # (n_columns, n_labels)
    intercepts: np.ndarray
    frequencies: np.ndarray

    @classmethod
    def fit(cls, pool: MeanInstancePool, scaling: Scaling, x: np.ndarray, labels: Labels) -> "MeanRidge":
        """`x` holds the labelled bags' `_standardised` means."""
        centre = x.mean(axis=0)
        centred = x - centre
        # A penalty of 1 on a kernel that is 1 on average, about what the ridge heads choose.
        system = (centred.T @ centred).astype(float) + x.shape[1] * np.eye(x.shape[1])
        targets = labels.targets() if labels.unknown.nnz else labels.positive
        weights = Ridge(system).solve((targets.T @ centred).T).astype(np.float32)
        frequencies = labels.frequencies()
        return cls(pool, scaling, weights, frequencies - centre @ weights, frequencies)

    def pools(self) -> list[Pool]:
        return [self.pool]

    def bytes_per_bag(self) -> int:
        return 16 * len(self.frequencies)  # the scores, and three temporaries like them

    def score(self, features: BagFeatures) -> Array:
        return features.mapped(self.pool, MeanRidge.scores, self, len(self.frequencies))

    def scores(self, means: np.ndarray) -> np.ndarray:
        return above_zero(_standardised(means, self.scaling) @ self.weights + self.intercepts, self.frequencies)


def fit_bag_means(workspace: Workspace, labels: Labels) -> Fitted:
    shared = workspace.remembered(_means_for_all_folds)
    if labels.labelled[shared.rows].sum() < min(labels.labelled.sum(), FEWEST_SHARED_BAGS):
        shared = _bag_means(workspace, labels.labelled)
    is_shown = labels.labelled[shared.rows]
    rows = shared.rows[is_shown]
    means = shared.means[is_shown]
    x = _standardised(means, shared.scaling)
    shown = labels.take(rows)
    member = MeanRidge.fit(shared.pool, shared.scaling, x, shown)

    def scores_without(held: np.ndarray) -> np.ndarray:
        others = np.delete(np.arange(len(rows)), held)
        return MeanRidge.fit(shared.pool, shared.scaling, x[others], shown.take(others)).scores(means[held])

    groups = groups_for_a_fit(workspace, labels)[rows]
    most_rows = max(MOST_CALIBRATED_CELLS // labels.shape[1], 1)
    held = score_a_fifth(shown, groups, 0, scores_without, most_rows)
    calibration = calibrate(shown[held.rows], held.scores, member.frequencies)
    return Fitted(member, calibration._replace(picks_one=labels.are_classes()))


def _standardised(means: np.ndarray, scaling: Scaling) -> np.ndarray:
    return np.clip(scaling.apply(means), -LARGEST_VALUE, LARGEST_VALUE)


def _means_for_all_folds(workspace: Workspace) -> BagMeans:
    return _bag_means(workspace, workspace.labelled)


def _bag_means(workspace: Workspace, labelled: np.ndarray) -> BagMeans:
    rng = np.random.default_rng(0)
    n_features = workspace.bags.n_features
    features = np.arange(n_features)
    signs = rng.choice(np.array([-1, 1], np.float32), n_features)
    folding = sp.csr_array((signs, (features, features % MOST_COLUMNS)))
    pool = MeanInstancePool(LandmarkMap.fit(workspace.remembered(stages.sample), 1, 1.0, "standard"), folding)
    rows = np.sort(rng.permutation(np.flatnonzero(labelled))[:MOST_BAGS])
    (means,) = features_now(workspace.bags[rows], [pool])
    return BagMeans(pool, rows, means, fit_scaling("standard", rng.permutation(means)))
