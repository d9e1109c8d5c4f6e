"""Measures of label rankings and of predicted label sets.

`truth` takes any form that labels do. Unlabelled bags and unknown cells are left out of everything. Bags
known to have no label are left out of the four ranking measures, and count in the others. Labels with equal
scores all take the worst of their ranks, so a tie never flatters.

>>> ranking_metrics([[1, 0, 1]], [[0.9, 0.5, 0.1]])
{'one_error': 0.0, 'coverage': 2.0, 'ranking_loss': 0.5, 'average_precision': 0.8333333333333333}
"""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.labels import Labels, as_labels
from daskmiml.errors import InputError
from daskmiml.kernels.jit import plain
from daskmiml.kernels.ranks import rank_measures
from daskmiml.scoring.calibration import Calibration

RANKING = ("one_error", "coverage", "ranking_loss", "average_precision")
PREDICTION = ("hamming_loss", "micro_f1", "macro_f1")
TITLES = dict(
    zip(
        RANKING + PREDICTION,
        ("one-error", "coverage", "ranking loss", "average precision", "Hamming loss", "micro F1", "macro F1"),
        strict=True,
    )
)
BINS = 10


class Tally(NamedTuple):
    """Sums over bags, from which every measure follows. Those of two blocks add up."""

    ranking: np.ndarray  # the sums of RANKING, then the number of bags in them
    outcomes: np.ndarray  # (4, n_labels): true positives, false positives, false negatives, true negatives
    bins: np.ndarray  # (3, BINS): by probability, the cells, the sum of their probabilities, and the true ones

    @classmethod
    def of(
        cls, truth: np.ndarray, scores: np.ndarray, predicted: np.ndarray, chances: np.ndarray | None = None
    ) -> "Tally":
        measures = bag_measures(truth, scores)
        judged = measures[~np.isnan(measures[:, 0])]
        yes, no, said = truth == 1, truth == 0, predicted > 0
        outcomes = [cells.sum(axis=0) for cells in (yes & said, no & said, yes & ~said, no & ~said)]
        bins = np.zeros((3, BINS))
        if chances is not None:
            places = np.minimum(chances[yes | no] * BINS, BINS - 1).astype(int)
            bins[:] = [np.bincount(places, values, BINS) for values in (None, chances[yes | no], yes[yes | no])]
        return cls(np.r_[judged.sum(axis=0), len(judged)], np.array(outcomes), bins)

    @classmethod
    def total(cls, tallies: list["Tally"]) -> "Tally":
        return cls(*(np.sum(parts, axis=0) for parts in zip(*tallies, strict=True)))

    def metrics(self) -> dict[str, float]:
        """NaN where there was nothing to measure."""
        hits, errors = self.outcomes[0], self.outcomes[1] + self.outcomes[2]
        occurs = hits + errors > 0
        with np.errstate(invalid="ignore"):
            values = [
                *(self.ranking[:-1] / self.ranking[-1]),
                errors.sum() / self.outcomes.sum(),
                2 * hits.sum() / (2 * hits + errors).sum(),
                (2 * hits / (2 * hits + errors))[occurs].sum() / occurs.sum(),
            ]
        return dict(zip(RANKING + PREDICTION, map(float, values), strict=True))


def tally_block(labels: Labels, scores: np.ndarray, calibration: Calibration) -> tuple[Tally, np.ndarray, np.ndarray]:
    """With each bag's average precision and top label."""
    truth, chances = np.asarray(labels), calibration.probabilities(scores)
    tally = Tally.of(truth, scores, chances >= calibration.thresholds, chances)
    return tally, bag_measures(truth, scores)[:, -1], scores.argmax(axis=1)


def bag_measures(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """RANKING for each bag; NaN for a bag without a label."""
    return rank_measures(plain(truth.astype(np.float32, copy=False)), plain(scores.astype(float, copy=False)))


def ranking_metrics(truth: Any, scores: Any) -> dict[str, float]:
    """The paper's four measures."""
    return {name: value for name, value in _measure(truth, scores).items() if name in RANKING}


def one_error(truth: Any, scores: Any) -> float:
    """The share of bags whose top label is wrong."""
    return _measure(truth, scores)["one_error"]


def coverage(truth: Any, scores: Any) -> float:
    """The rank of a bag's worst-ranked true label, less 1. scikit-learn's `coverage_error` is 1 more."""
    return _measure(truth, scores)["coverage"]


def ranking_loss(truth: Any, scores: Any) -> float:
    """The share of a bag's (true, false) label pairs that are out of order; 0 if it has every label."""
    return _measure(truth, scores)["ranking_loss"]


def average_precision(truth: Any, scores: Any) -> float:
    """The share of true labels among those ranked at or above each true label."""
    return _measure(truth, scores)["average_precision"]


def hamming_loss(truth: Any, predicted: Any) -> float:
    """The share of cells that are wrong."""
    return _measure(truth, predicted)["hamming_loss"]


def micro_f1(truth: Any, predicted: Any) -> float:
    """F1 over all cells."""
    return _measure(truth, predicted)["micro_f1"]


def macro_f1(truth: Any, predicted: Any) -> float:
    """The mean F1 of the labels that are true of, or predicted for, at least one bag."""
    return _measure(truth, predicted)["macro_f1"]


def _measure(truth: Any, values: Any) -> dict[str, float]:
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values, float)
    values = values[:, None] if values.ndim == 1 else values
    labels = as_labels(truth, len(values), empty="negative")
    if values.shape != labels.shape:
        raise InputError(f"the labels have the shape {labels.shape}, but the scores {values.shape}")
    if np.isnan(values).any():
        raise InputError(f"the scores of row {np.isnan(values).any(axis=1).argmax()} hold NaN")
    return Tally.of(np.asarray(labels), values, values).metrics()
