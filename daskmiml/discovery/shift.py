"""Follow a shift of everything, such as a sensor's slow drift. The model takes it off every instance that arrives.

A new topic or a new mix of labels moves the stream's mean too. But taking that move off leaves most rows further from
the familiar ones, whereas taking a true shift off brings nearly all of them nearer.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.discovery.features import bag_means
from daskmiml.discovery.rows import Rows
from daskmiml.kernels.scaling import Scaling, fit_scaling

ANCHORS = 1000  # reference rows; more match a row more closely, but each check compares it with them all
FEWEST_ROWS = 50  # for a check
MOST_ROWS = 200  # the latest; more would lag further behind a drift
MOVED_ERRORS = 5.0  # by which the mean must have moved since the last check; many, as every batch is looked at
STEPS = 3  # of matching rows to anchors, each of which takes the estimate most of the remaining way
NEARER_SHARE = 0.75  # of the rows must come nearer to their anchors; by chance half do
LEAST_SPREAD_SHARE = 0.5  # of the reference's, along the directions that tell its labels apart
MOST_LABEL_AXES = 50  # the commonest labels are enough to show that spread


@component("stream-shift")
class Shift(NamedTuple):
    scaling: Scaling  # standardises a bag's mean, so that the shift is the same there for every row
    anchors: np.ndarray  # scaled means of reference bags
    labels: np.ndarray  # theirs
    offset: np.ndarray | None  # of instances, since the training
    checked_mean: np.ndarray  # scaled, at the last check, once the offset was taken off

    @classmethod
    def none(cls, reference: Rows) -> "Shift":
        sample = reference.take(slice(ANCHORS))
        means = bag_means(sample.bags.instance_column, sample.bags.offsets)
        scaling = fit_scaling("standard", means)
        anchors = scaling.apply(means)
        labels = np.where(np.isnan(sample.labels), sample.estimates, sample.labels)
        commonest = np.argsort(-labels.sum(axis=0), kind="stable")[:MOST_LABEL_AXES]
        return cls(scaling, anchors, labels[:, commonest], offset=None, checked_mean=anchors.mean(axis=0))

    @property
    def size(self) -> float:
        """In units of the rows' spread."""
        return 0.0 if self.offset is None else float(np.sqrt(np.mean((self.offset * self._factors) ** 2)))

    def checked(self, latest: Rows) -> "Shift":
        """With a new offset, if the latest rows have moved on. They have had the present one taken off."""
        rows = self.scaling.apply(bag_means(latest.bags.instance_column, latest.bags.offsets))
        mean = rows.mean(axis=0)
        if not self._has_moved(mean, len(rows)):
            return self
        step = self._common_step(rows) if spreads_over_the_labels(rows, self.anchors, self.labels) else None
        if step is None:
            return self._replace(checked_mean=mean)
        change = np.divide(step, self._factors, out=np.zeros(len(step)), where=self._factors > 0)
        return self._replace(offset=change if self.offset is None else self.offset + change, checked_mean=mean - step)

    @property
    def _factors(self) -> np.ndarray:
        assert self.scaling.factor is not None
        return self.scaling.factor

    def _has_moved(self, mean: np.ndarray, n_rows: int) -> bool:
        """By a chi-square statistic of the difference between two such means."""
        statistic = np.sum((mean - self.checked_mean) ** 2, dtype=float) * n_rows / 2
        return bool(statistic > len(mean) + MOVED_ERRORS * np.sqrt(2 * len(mean)))

    def _common_step(self, rows: np.ndarray) -> np.ndarray | None:
        """The move that best lays the rows on the anchors (iterative closest points), if nearly all gain by it."""
        before = np.sum((rows - self._nearest(rows)) ** 2, axis=1, dtype=float)
        step = rows.mean(axis=0) - self.anchors.mean(axis=0)
        for _ in range(STEPS):
            gaps = rows - self._nearest(rows - step)
            step = gaps.mean(axis=0)
        # Each row is judged by the others' step: its own share of it would bring any row nearer.
        after = np.sum((gaps - step) ** 2, axis=1, dtype=float) * (len(rows) / (len(rows) - 1)) ** 2
        return step if np.mean(after < before) >= NEARER_SHARE else None

    def _nearest(self, rows: np.ndarray) -> np.ndarray:
        half_squares = np.einsum("ij,ij->i", self.anchors, self.anchors) / 2
        return self.anchors[(rows @ self.anchors.T - half_squares).argmax(axis=1)]


def spreads_over_the_labels(points: np.ndarray, reference: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the points vary as a mix of the known labels does. A rush of one topic doesn't."""
    axes = (reference - reference.mean(axis=0)).T @ (labels - labels.mean(axis=0))
    spreads = (points @ axes).var(axis=0, dtype=float)
    usual = (reference @ axes).var(axis=0, dtype=float)
    weights = labels.mean(axis=0) * (usual > 0)
    ratios = np.minimum(spreads / np.where(usual > 0, usual, 1), 1)
    return bool(weights @ ratios > LEAST_SPREAD_SHARE * weights.sum())
