"""The range that each feature has in the labelled bags, and what becomes of a value far beyond it.

A method that compares instances by distance is lost once one column, such as a day number, has moved on: every new
instance is then far from every labelled one. So a few such values of an instance are taken at the edge of their range,
as a decision tree would take them. An instance is *strange* if it has many, which are then left as they are, or if it
still lies much farther out than any labelled instance. A bag that has only strange instances is *unfamiliar*.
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
from daskmiml.kernels.scaling import Scaling, fit_scaling, lengths
from daskmiml.runtime.arrays import BLOCK_HEADROOM, Mapped, Spans, block, row_bytes
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import compute_in_order, constant, task

# A value is far beyond a range if it passes it by a margin, which is a share of the range's width.
LEAST_MARGIN = 0.25  # for a normal feature and a few thousand instances, that is five deviations from the mean
FEW_BAGS = 10  # fewer bags show less of a range: with so many the margin is a whole width, and it falls as more come
MOST_MOVED = 3  # values of an instance that are brought in: a day, a time and a row number may move on together
STRANGE_SHARE = 0.25  # of the features. A long document or a loud window passes the range of some, but not of so many.
SCALING_ROWS = 1024  # enough for means and deviations to within 3%
# A column has moved on within a corpus if the labelled bags all lie apart from a share of it that they can't have
# missed by chance.
MISSED_BAGS = 10  # the chance to expect so many in that share, and to find none, is 1 in 20,000
LEAST_MOVED_SHARE = 0.005  # less is a few broken values, which hardly change a fit


@component("feature-ranges")
class Ranges(NamedTuple):
    low: np.ndarray  # (n_features,)
    high: np.ndarray
    margin: float
    standard: Scaling
    largest_radius: float  # of an instance that isn't strange, once it is standardised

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
        slack = np.where(self._varies, self.margin * (self.high - self.low), np.inf)
        bounds = (np.stack([self.low - slack, self.high + slack]) - self.standard.centre) * self.standard.factor
        no_landmarks = Landmarks.at(np.zeros((1, len(slack)), np.float32), sharpness=1.0)
        return FamiliarityPool(
            map=LandmarkMap("standard, as the labelled bags are", self.standard, no_landmarks),
            bounds=bounds.astype(np.float32),
            n_tolerated=self.n_tolerated,
            largest_radius=self.largest_radius,
        )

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

    bounds: np.ndarray  # (2, n_features): beyond these, standardised values are far
    n_tolerated: int
    largest_radius: float

    kind = "familiarity"
    uses_affinities = False

    @property
    def n_maxima(self) -> int:
        return 1

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        n_far = np.count_nonzero((scaled < self.bounds[0]) | (scaled > self.bounds[1]), axis=1)
        is_familiar = (n_far <= self.n_tolerated) & (lengths(scaled) <= self.largest_radius)
        return is_familiar.astype(np.float32)[:, None]


def fit_ranges(workspace: Workspace, labels: Labels) -> Ranges:
    """From every labelled instance, since a sample would miss the few that carry a rare label."""
    bags = workspace.bags
    rows = np.flatnonzero(labels.labelled)
    members = Spans(bags.offsets[rows], offsets_of(bags.sizes[rows]))
    if len(rows) < FEW_BAGS:  # too few to say what is usual, so the unlabelled bags have a say
        sample = workspace.remembered(stages.sample)
    else:
        places = np.random.default_rng(0).choice(len(members), min(SCALING_ROWS, len(members)), replace=False)
        sample = bags.instance_column[members[places]]
    standard = fit_scaling("standard", sample)

    blocks = cut(len(members), BLOCK_HEADROOM * row_bytes(bags.instance_column)) if len(rows) else []
    tasks = (task(_survey, block(bags.instance_column, members[part]), constant(standard)) for part in blocks)
    surveys = list(compute_in_order(tasks, len(blocks)))
    extreme_rows = np.concatenate([_extremes(sample), *(survey.extremes for survey in surveys)])
    low = extreme_rows.min(axis=0)
    high = extreme_rows.max(axis=0)
    usual_radius = np.sqrt(bags.n_features)  # for standardised features
    radii = [survey.radius for survey in surveys]
    farthest = max([usual_radius, *radii])

    n_independent = len(np.unique(group_numbers(bags.groups, len(bags))[rows]))
    margin = max(FEW_BAGS / max(n_independent, 1), LEAST_MARGIN)
    largest_radius = float((1 + 2 * margin) * farthest)  # a radius is half of a width
    return Ranges(low=low, high=high, margin=margin, standard=standard, largest_radius=largest_radius)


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


class _Survey(NamedTuple):
    """Of a block of instances."""

    extremes: np.ndarray
    radius: float  # the largest


def _survey(x: np.ndarray, standard: Scaling) -> _Survey:
    return _Survey(extremes=_extremes(x), radius=float(lengths(standard.apply(x)).max()))


def _float_type(x: np.ndarray) -> np.dtype:
    return np.result_type(x.dtype, np.float32)


def _extremes(x: np.ndarray) -> np.ndarray:
    return np.stack([x.min(axis=0), x.max(axis=0)]).astype(float)
