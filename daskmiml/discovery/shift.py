"""Follow a shift of everything, such as a sensor's slow drift. The model takes it off every instance that arrives.

A new topic or a new mix of labels moves the stream's mean too. But taking that move off leaves most rows further from
the familiar ones, whereas taking a true shift off brings nearly all of them nearer.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.regroup import block_of_bags
from daskmiml.discovery.features import bag_means
from daskmiml.discovery.repeats import is_original
from daskmiml.discovery.rows import Rows
from daskmiml.kernels.scaling import Scaling, fit_scaling
from daskmiml.runtime.arrays import Mapped
from daskmiml.runtime.blocks import cut_whole_bags
from daskmiml.runtime.tasks import compute, constant, task

ANCHORS = 1000  # reference rows; more match a row more closely, but each check compares it with them all
FEWEST_ROWS = 50  # for a check
MOST_ROWS = 200  # evenly spaced; more would only cost time
MOVED_ERRORS = 5.0  # by which the mean must have moved since the last check; many, as every batch is looked at
STEPS = 3  # of matching rows to anchors, each of which takes the estimate most of the remaining way
NEARER_ERRORS = 3.5  # standard errors by which more than half of the rows must come nearer to their anchors
LEAST_SPREAD_SHARE = 0.5  # of the reference's, along the directions that tell its labels apart
LEAST_MIX_SHARE = 0.6  # of the usual labels must be there after the move, or new topics may just fit a few of them
LONGEST_TRAIL = 12  # offsets; a bag of unknown age is compared with the anchors under each
PRESENT_FACTOR = 0.9  # of its squared distance under the present offset, so that an earlier one must be clearly better
BLOCK_ROWS = 4096  # their products with the anchors take 16 MB
MOST_LABEL_AXES = 50  # the commonest labels are enough to show that spread


class Line(NamedTuple):
    """A shift that may grow steadily, as time goes from -1 to 1."""

    middle: np.ndarray
    slope: np.ndarray


class Check(NamedTuple):
    shift: "Shift"
    steps: np.ndarray | None  # what is still to be taken off each of the rows, if they have moved


@component("stream-shift")
class Shift(NamedTuple):
    scaling: Scaling  # standardises a bag's mean, so that the shift is the same there for every row
    anchors: np.ndarray  # scaled means of reference bags
    labels: np.ndarray  # theirs
    usual_gap: np.ndarray  # from an anchor's nearest neighbour to it, on average; skewed features make it more than 0
    offset: np.ndarray | None  # of instances, since the training
    trail: np.ndarray  # some of the earlier offsets, from none at all on
    checked_mean: np.ndarray  # scaled, at the last check, once the offset was taken off

    @classmethod
    def none(cls, reference: Rows) -> "Shift":
        sample = reference.take(slice(ANCHORS))
        means = bag_means(sample.bags.instance_column, sample.bags.offsets)
        scaling = fit_scaling("standard", means)
        anchors = scaling.apply(means)
        labels = np.where(np.isnan(sample.labels), sample.estimates, sample.labels)
        commonest = np.argsort(-labels.sum(axis=0), kind="stable")[:MOST_LABEL_AXES]
        trail = np.zeros((1, anchors.shape[1]))
        closeness = anchors @ anchors.T - np.einsum("ij,ij->i", anchors, anchors) / 2
        np.fill_diagonal(closeness, -np.inf)
        usual_gap = np.mean(anchors - anchors[closeness.argmax(axis=1)], axis=0)
        return cls(
            scaling,
            anchors,
            labels[:, commonest],
            usual_gap,
            offset=None,
            trail=trail,
            checked_mean=anchors.mean(axis=0),
        )

    @property
    def size(self) -> float:
        """In units of the rows' spread."""
        return 0.0 if self.offset is None else float(np.sqrt(np.mean((self.offset * self._factors) ** 2)))

    def checked(self, latest: Rows) -> Check:
        """Whether the latest rows have moved on. They have had the present offset taken off."""
        sampled = np.linspace(0, latest.size - 1, min(latest.size, MOST_ROWS)).astype(int)
        rows = self.scaling.apply(bag_means(latest.bags.instance_column, latest.bags.offsets)[sampled])
        mean = rows.mean(axis=0)
        if not self._has_moved(mean, len(rows)):
            return Check(shift=self, steps=None)
        times = np.linspace(-1, 1, latest.size, dtype=np.float32)[:, None]
        line = self._line(rows, times[sampled]) if spreads_over_the_labels(rows, self.anchors, self.labels) else None
        if line is not None:  # copies would agree on any line, so it is fitted again without them
            originals = np.flatnonzero(is_original(latest.bags.take(sampled)))
            if len(originals) < len(rows):
                line = self._line(rows[originals], times[sampled[originals]]) if len(originals) > 2 else None
        if line is None:
            return Check(shift=self._replace(checked_mean=mean), steps=None)
        units = np.divide(1, self._factors, out=np.zeros(len(mean)), where=self._factors > 0)
        steps = (line.middle + times * line.slope) * units
        offset = steps[-1] if self.offset is None else self.offset + steps[-1]
        shift = self._replace(offset=offset, trail=self._longer_trail(), checked_mean=mean - line.middle)
        return Check(shift=shift, steps=steps)

    @property
    def offsets(self) -> np.ndarray:
        """The present one, and then the trail."""
        return self.trail if self.offset is None else np.vstack([self.offset, self.trail])

    def ages(self, instances: np.ndarray, bag_offsets: np.ndarray) -> np.ndarray:
        """For each bag, the one of `offsets` under which it looks most familiar."""
        means = bag_means(instances, bag_offsets)
        distances = []
        for offset in self.offsets:
            rows = self.scaling.apply(means - offset)
            distances.append(np.sum((rows - self.anchors[self._nearest(rows)]) ** 2, axis=1, dtype=float))
        distances[0] *= PRESENT_FACTOR
        return np.argmin(distances, axis=0)

    def _longer_trail(self) -> np.ndarray:
        """With the present offset. Where that makes too many, the one that is nearest to the one before goes."""
        trail = self.trail if self.offset is None else np.vstack([self.trail, self.offset])
        if len(trail) <= LONGEST_TRAIL:
            return trail
        steps = np.linalg.norm(np.diff(trail, axis=0) * self._factors, axis=1)
        return np.delete(trail, steps.argmin() + 1, axis=0)

    @property
    def _factors(self) -> np.ndarray:
        assert self.scaling.factor is not None
        return self.scaling.factor

    def _has_moved(self, mean: np.ndarray, n_rows: int) -> bool:
        """By a chi-square statistic of the difference between two such means."""
        statistic = np.sum((mean - self.checked_mean) ** 2, dtype=float) * n_rows / 2
        return bool(statistic > len(mean) + MOVED_ERRORS * np.sqrt(2 * len(mean)))

    def _line(self, rows: np.ndarray, times: np.ndarray) -> Line | None:
        """The move that best lays the rows on the anchors (iterative closest points), if most clearly gain by it."""
        before = np.sum((rows - self.anchors[self._nearest(rows)] - self.usual_gap) ** 2, axis=1, dtype=float)
        line = _fit_line(rows - self.anchors.mean(axis=0), times)
        for _ in range(STEPS):
            nearest = self._nearest(rows - line.middle - times * line.slope)
            gaps = rows - self.anchors[nearest] - self.usual_gap
            line = _fit_line(gaps, times)
        usual_mix = self.labels.mean(axis=0)
        if np.minimum(self.labels[nearest].mean(axis=0), usual_mix).sum() < LEAST_MIX_SHARE * usual_mix.sum():
            return None
        # Each row is judged by the others' line: its own share of it would bring any row nearer.
        leverages = 1 / len(rows) + line.slope.any() * times**2 / np.sum(times**2)
        after = np.sum(((gaps - line.middle - times * line.slope) / (1 - leverages)) ** 2, axis=1, dtype=float)
        least_share = (1 + NEARER_ERRORS / np.sqrt(len(rows))) / 2
        return line if np.mean(after < before) >= least_share else None

    def _nearest(self, rows: np.ndarray) -> np.ndarray:
        half_squares = np.einsum("ij,ij->i", self.anchors, self.anchors) / 2
        return (rows @ self.anchors.T - half_squares).argmax(axis=1)


def without_own_offsets(bags: Bags, shift: Shift) -> Bags:
    """For bags whose age is unknown, each of which is judged by itself."""
    shared_shift = constant(shift)
    blocks = [
        block_of_bags(bags.instance_column, bags.offsets, rows) for rows in cut_whole_bags(bags.offsets, BLOCK_ROWS)
    ]
    ages = compute([task(Shift.ages, shared_shift, block.instances, block.offsets) for block in blocks])
    instance_ages = np.repeat(np.concatenate(ages).astype(np.uint8), bags.sizes)
    offsets = shift.offsets.astype(np.result_type(bags.instance_column.dtype, np.float32))
    return replace(bags, instance_column=Mapped((bags.instance_column, instance_ages), _less_offsets, offsets))


def _less_offsets(instances: np.ndarray, ages: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return instances - offsets[ages]


def _fit_line(gaps: np.ndarray, times: np.ndarray) -> Line:
    """By least squares. A slope that is mostly noise is left out."""
    middle = gaps.mean(axis=0)
    squared_times = np.sum(times**2)
    slope = np.sum(times * (gaps - middle), axis=0) / squared_times
    noise = gaps.var(axis=0).sum() / squared_times
    return Line(middle=middle, slope=slope * (slope @ slope > 2 * noise))


def spreads_over_the_labels(points: np.ndarray, reference: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the points vary as a mix of the known labels does. A rush of one topic doesn't."""
    axes = (reference - reference.mean(axis=0)).T @ (labels - labels.mean(axis=0))
    spreads = (points @ axes).var(axis=0, dtype=float)
    usual = (reference @ axes).var(axis=0, dtype=float)
    weights = labels.mean(axis=0) * (usual > 0)
    ratios = np.minimum(spreads / np.where(usual > 0, usual, 1), 1)
    return bool(weights @ ratios > LEAST_SPREAD_SHARE * weights.sum())
