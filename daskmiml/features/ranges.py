"""The range that each feature has in the labelled bags, and what becomes of a value far beyond it.

A method that compares instances by distance is lost once one column, such as a day number, has moved on: every new
instance is then far from every labelled one. So a few such values of an instance are taken at the edge of their range,
as a decision tree would take them. An instance with many is *strange* and is left as it is, and a bag that has only
strange instances is *unfamiliar*.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data import workspace as stages
from daskmiml.data.bags import Bags
from daskmiml.data.groups import group_numbers
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.pools import Pool
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.offsets import offsets_of
from daskmiml.kernels.scaling import Scaling
from daskmiml.runtime.arrays import BLOCK_HEADROOM, Mapped, Spans, block, row_bytes
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import compute_in_order, task

# A value is far beyond a range if it passes it by a margin, which is a share of the range's width.
LEAST_MARGIN = 0.25  # for a normal feature and a few thousand instances, that is five deviations from the mean
FEW_BAGS = 10  # so many show about a third of what is possible, so the margin is this over their number
MOST_MOVED = 3  # values of an instance that are brought in: a day, a time and a row number may move on together
STRANGE_SHARE = 0.25  # of the features. A long document or a loud window passes the range of some, but not of so many.
# A column has moved on within a corpus if the labelled bags all lie apart from a share of it that they can't have
# missed by chance.
MISSED_BAGS = 10  # the chance to expect so many in that share, and to find none, is 1 in 20,000
LEAST_MOVED_SHARE = 0.005  # less is a few broken values, which hardly change a fit


@component("feature-ranges")
class Ranges(NamedTuple):
    low: np.ndarray  # (n_features,)
    high: np.ndarray
    margin: float

    def within(self, bags: Bags) -> Bags:
        return replace(bags, instance_column=Mapped(bags.instance_column, self.brought_in))

    def brought_in(self, x: np.ndarray) -> np.ndarray:
        """The instances, with the few farthest values of each at the edge of their range if they are far beyond it."""
        x = x.astype(_float_type(x), copy=False)
        if len(x) == 0 or not self._is_far(_extremes(x)).any():
            return x
        is_far = self._is_far(x)
        n_far = np.count_nonzero(is_far & self._varies, axis=1)
        is_far[n_far > self.n_tolerated] = False
        crowded = np.flatnonzero(np.count_nonzero(is_far, axis=1) > MOST_MOVED)
        if len(crowded):
            is_far[crowded] &= self._is_among_the_farthest(x[crowded])
        return np.where(is_far, np.clip(x, self.low.astype(x.dtype), self.high.astype(x.dtype)), x)

    def moved_shares(self, x: np.ndarray) -> np.ndarray:
        """For each feature, the share of these instances in which it is brought in."""
        return (self.brought_in(x) != x.astype(_float_type(x))).mean(axis=0)

    def pool(self) -> "FamiliarityPool":
        middle = (self.low + self.high) / 2
        reach = np.where(self._varies, (0.5 + self.margin) * (self.high - self.low), np.inf)
        no_landmarks = Landmarks.at(np.zeros((1, len(middle)), np.float32), sharpness=1.0)
        centring = LandmarkMap("middle of the range", Scaling(centre=middle), no_landmarks)
        return FamiliarityPool(centring, reach.astype(np.float32), self.n_tolerated)

    @property
    def n_tolerated(self) -> int:
        """An instance with more far values is strange. A feature that never varied gives no measure of how far."""
        n_varying = int(self._varies.sum())
        return min(max(int(STRANGE_SHARE * n_varying), MOST_MOVED), n_varying // 2)

    @property
    def _varies(self) -> np.ndarray:
        return self.high > self.low

    def _is_far(self, x: np.ndarray) -> np.ndarray:
        slack = self.margin * (self.high - self.low)
        return (x < self.low - slack) | (x > self.high + slack)

    def _is_among_the_farthest(self, x: np.ndarray) -> np.ndarray:
        widths = np.where(self._varies, self.high - self.low, 1)
        excess = np.maximum(self.low - x, x - self.high) / widths
        least = np.partition(excess, -MOST_MOVED, axis=1)[:, -MOST_MOVED]
        return excess >= least[:, None]


@dataclass(frozen=True, eq=False)
class FamiliarityPool(Pool):
    """1 for a bag with an instance that isn't strange, and otherwise 0. As a pool it needs no pass of its own."""

    reach: np.ndarray  # from the middle of each feature's range to where values are far
    n_tolerated: int

    kind = "familiarity"
    uses_affinities = False

    @property
    def n_maxima(self) -> int:
        return 1

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        n_far = np.count_nonzero(np.abs(scaled) > self.reach, axis=1)
        return (n_far <= self.n_tolerated).astype(np.float32)[:, None]


def fit_ranges(workspace: Workspace, labels: Labels) -> Ranges:
    """From every labelled instance, since a sample would miss the few that carry a rare label."""
    bags = workspace.bags
    rows = np.flatnonzero(labels.labelled)
    members = Spans(bags.offsets[rows], offsets_of(bags.sizes[rows]))
    blocks = cut(len(members), BLOCK_HEADROOM * row_bytes(bags.instance_column)) if len(rows) else []
    tasks = (task(_extremes, block(bags.instance_column, members[part])) for part in blocks)
    extremes = list(compute_in_order(tasks, len(blocks)))
    if len(rows) < FEW_BAGS:  # too few to say what is usual, so the unlabelled bags have a say
        extremes.append(_extremes(workspace.remembered(stages.sample)))
    low, high = _extremes(np.concatenate(extremes))
    n_independent = len(np.unique(group_numbers(bags.groups, len(bags))[rows]))
    return Ranges(low=low, high=high, margin=max(FEW_BAGS / max(n_independent, 1), LEAST_MARGIN))


def without_moved_columns(workspace: Workspace, labels: Labels, ranges: Ranges) -> Workspace:
    """The same workspace, unless a column has moved on in its unlabelled bags.

    Scalings, landmarks and links come from all the bags, so such a column would spoil the fit itself.
    """
    n_labelled = int(labels.labelled.sum())
    if n_labelled < MISSED_BAGS or n_labelled == len(labels):
        return workspace
    moved_shares = ranges.moved_shares(workspace.remembered(stages.sample))
    if moved_shares.max() < max(MISSED_BAGS / n_labelled, LEAST_MOVED_SHARE):
        return workspace
    return Workspace(replace(ranges.within(workspace.bags), labels=labels))


def _float_type(x: np.ndarray) -> np.dtype:
    return np.result_type(x.dtype, np.float32)


def _extremes(x: np.ndarray) -> np.ndarray:
    return np.stack([x.min(axis=0), x.max(axis=0)]).astype(float)
