"""Sums over bags from which every metric follows, so that blocks can be measured apart."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.labels import Labels
from daskmiml.kernels.jit import plain
from daskmiml.kernels.ranks import rank_measures
from daskmiml.scoring.calibration import Calibration

RANKING = ("one_error", "coverage", "ranking_loss", "average_precision")
PREDICTION = ("hamming_loss", "micro_f1", "macro_f1")
TITLES = {
    "one_error": "one-error",
    "coverage": "coverage",
    "ranking_loss": "ranking loss",
    "average_precision": "average precision",
    "hamming_loss": "Hamming loss",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
}
BINS = 10


class Tally(NamedTuple):
    """Those of two blocks add up."""

    ranking: np.ndarray  # the sums of RANKING, then the number of bags in them
    outcomes: np.ndarray  # (4, n_labels): true positives, false positives, false negatives, true negatives
    bins: np.ndarray  # (3, BINS): by probability, the cells, the sum of their probabilities, and the true ones

    @classmethod
    def of(
        cls, truth: np.ndarray, measures: np.ndarray, predicted: np.ndarray, chances: np.ndarray | None = None
    ) -> "Tally":
        """`measures` are the bags' `bag_measures`."""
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
    measures = bag_measures(truth, scores)
    return Tally.of(truth, measures, chances >= calibration.thresholds, chances), measures[:, -1], scores.argmax(axis=1)


def bag_measures(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """RANKING for each bag; NaN for a bag without a label."""
    return rank_measures(plain(truth.astype(np.float32, copy=False)), plain(scores.astype(float, copy=False)))
