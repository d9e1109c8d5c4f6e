"""Every tested bag's scores, each from the fold that hid it, and what is measured over all folds together."""

import os
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.data.groups import has_groups
from daskmiml.data.labels import Labels
from daskmiml.kernels.offsets import offsets_of
from daskmiml.runtime.arrays import SMALL_BYTES, TEXT
from daskmiml.runtime.blocks import between
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.intervals import Estimate, mean_share, ratio_of_sums
from daskmiml.scoring.label_measures import LabelMeasures, measure_label, top_label_precisions
from daskmiml.scoring.tallies import Tally, tally_block
from daskmiml.workflows.fold_plan import FoldPlan

TOP_LABELS = (1, 3, 5)  # the usual values of k where labels are many
BLOCK_CELLS = 1_000_000  # made dense at a time; their probabilities take about 50 MB to work out


class MeasuredBags(NamedTuple):
    """The labelled bags of the folds' test parts, one fold after another."""

    rows: np.ndarray
    ids: np.ndarray
    labels: Labels
    group_names: np.ndarray  # the given one, or else the id of the group's first bag
    groups: np.ndarray | None  # numbered from 0; None if each bag is on its own
    fold_offsets: np.ndarray

    @classmethod
    def of(cls, bags: Bags, plan: FoldPlan) -> "MeasuredBags":
        rows = np.concatenate([split.test for split in plan.splits])
        _, groups = np.unique(plan.groups[rows], return_inverse=True)
        names = np.asarray(bags.id_column[plan.groups[rows]]).astype(TEXT)
        if bags.groups is not None:
            names = np.where(bags.groups[rows] == "", names, bags.groups[rows])
        return cls(
            rows=rows,
            ids=np.asarray(bags.id_column[rows]).astype(TEXT),
            labels=bags.labels.take(rows),
            group_names=names,
            groups=groups if has_groups(groups) else None,
            fold_offsets=offsets_of(np.array([len(split.test) for split in plan.splits])),
        )

    def take(self, places: np.ndarray) -> "MeasuredBags":
        """`places` are ascending."""
        return MeasuredBags(
            rows=self.rows[places],
            ids=self.ids[places],
            labels=self.labels.take(places),
            group_names=self.group_names[places],
            groups=self.groups_of(places),
            fold_offsets=np.searchsorted(places, self.fold_offsets),
        )

    def groups_of(self, places: np.ndarray | slice) -> np.ndarray | None:
        return None if self.groups is None else self.groups[places]


class ConfusionCell(NamedTuple):
    true: str
    predicted: str
    n_bags: int


class Confusion(NamedTuple):
    """How often each class was taken for each other.

    Attributes
    ----------
    classes : list of str
        For a single yes-or-no label: "not" and its name, then its name.
    counts : ndarray of shape (n_classes, n_classes)
        Bags, with a row for each true class and a column for each predicted one.
    accuracy : Estimate
    """

    classes: list[str]
    counts: np.ndarray
    accuracy: Estimate

    def cells(self) -> list[ConfusionCell]:
        """Those that aren't zero."""
        return [
            ConfusionCell(self.classes[true], self.classes[predicted], int(self.counts[true, predicted]))
            for true, predicted in np.argwhere(self.counts)
        ]


class ScoredBlock(NamedTuple):
    places: slice  # among the tested bags
    fold: int
    truth: np.ndarray
    scores: np.ndarray
    calibration: Calibration


class OutOfFold(NamedTuple):
    bags: MeasuredBags
    scores: np.ndarray  # (n_labels, n_bags), since most is measured a label at a time
    calibrations: list[Calibration]  # of each fold
    # These two are None unless a model suggested some of the bags.
    weights: np.ndarray | None = None  # by which they stand for the whole corpus
    fair_places: np.ndarray | None = None  # those of them that are like a uniform draw, if there are enough

    def fair(self) -> "OutOfFold":
        """For the measures that take no weights."""
        if self.fair_places is None:
            return self
        return OutOfFold(self.bags.take(self.fair_places), self.scores[:, self.fair_places], self.calibrations)

    def blocks(self) -> Iterator[ScoredBlock]:
        size = max(BLOCK_CELLS // len(self.scores), 1)
        for fold, own in enumerate(between(self.bags.fold_offsets)):
            for start in range(own.start, own.stop, size):
                places = slice(start, min(start + size, own.stop))
                scores = np.ascontiguousarray(self.scores[:, places].T)
                yield ScoredBlock(places, fold, self.bags.labels[places], scores, self.calibrations[fold])

    def weighted_tallies(self) -> list[Tally]:
        """For each fold."""
        assert self.weights is not None
        nothing = np.empty((0, len(self.scores)), np.float32)
        by_fold = [[tally_block(nothing, nothing, calibration).tally] for calibration in self.calibrations]
        for block in self.blocks():
            tallied = tally_block(block.truth, block.scores, block.calibration, self.weights[block.places])
            by_fold[block.fold].append(tallied.tally)
        return [Tally.total(tallies) for tallies in by_fold]

    def micro_f1(self) -> Estimate:
        n_bags = len(self.bags.ids)
        hits = np.empty(n_bags)
        errors = np.empty(n_bags)
        for block in self.blocks():
            predicted = block.calibration.predict(block.scores)
            hits[block.places] = ((block.truth == 1) & (predicted == 1)).sum(axis=1)
            errors[block.places] = (block.truth == 1 - predicted).sum(axis=1)
        weights = np.ones(n_bags) if self.weights is None else self.weights
        return ratio_of_sums(weights * 2 * hits, weights * (2 * hits + errors), self.bags.groups)

    def label_measures(self) -> dict[str, LabelMeasures]:
        labels = self.bags.labels
        positive = labels.positive.tocsc()
        unknown = labels.unknown.tocsc()

        def column(cells: sp.csc_array, label: int) -> np.ndarray:
            mask = np.zeros(len(labels), bool)
            mask[cells.indices[cells.indptr[label] : cells.indptr[label + 1]]] = True
            return mask

        measures = {}
        for label, name in enumerate(labels.names):
            is_unknown = column(unknown, label)
            known = ~is_unknown if is_unknown.any() else slice(None)
            scores = np.asarray(self.scores[label])
            measures[name] = measure_label(column(positive, label)[known], scores[known], self.bags.groups_of(known))
        return measures

    def precision_at(self) -> dict[int, Estimate]:
        """Only for a k that can tell models apart: one below the number of labels, and 1 alone for classes."""
        wanted = TOP_LABELS[:1] if self.bags.labels.are_classes() else TOP_LABELS
        by_bag = {k: np.empty(len(self.bags.ids)) for k in wanted if k < len(self.scores)}
        for block in self.blocks():
            for k, precisions in by_bag.items():
                precisions[block.places] = top_label_precisions(block.truth, block.scores, k)
        has_label = np.diff(self.bags.labels.positive.indptr) > 0
        return {k: mean_share(each[has_label], self.bags.groups_of(has_label)) for k, each in by_bag.items()}

    def confusion(self) -> Confusion | None:
        labels = self.bags.labels
        if len(labels.names) == 1:
            classes = [f"not {labels.names[0]}", labels.names[0]]
            true = np.diff(labels.positive.indptr)
            predictions = [block.calibration.predict(block.scores)[:, 0] for block in self.blocks()]
        elif labels.are_classes():
            classes = labels.names
            true = labels.positive.indices
            predictions = [block.calibration.probabilities(block.scores).argmax(axis=1) for block in self.blocks()]
        else:
            return None
        predicted = np.concatenate(predictions)
        counts = np.zeros((len(classes), len(classes)), np.int32)
        np.add.at(counts, (true, predicted), 1)
        return Confusion(classes, counts, mean_share((true == predicted).astype(float), self.bags.groups))


def room_for_scores(bags: MeasuredBags) -> np.ndarray:
    """An array for `OutOfFold.scores`. A large one lies in a temporary file, which goes when the array does."""
    shape = (bags.labels.shape[1], len(bags.ids))
    n_bytes = 4 * shape[0] * shape[1]
    if n_bytes <= SMALL_BYTES:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile(prefix="daskmiml-") as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, and no crash later
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        return np.memmap(file, np.float32, "w+", shape=shape)
