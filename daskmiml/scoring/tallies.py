"""Sums over bags from which every metric follows, so that blocks can be measured apart."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.labels import Labels
from daskmiml.kernels.jit import plain
from daskmiml.kernels.ranks import AVERAGE_PRECISION, rank_measures
from daskmiml.scoring.calibration import Calibration

RANKING = ("one_error", "coverage", "ranking_loss", "average_precision")  # the columns of `rank_measures`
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
BINS = 10  # of equal width, for the calibration plot: more would show finer detail, with fewer cells in each


class Tally(NamedTuple):
    """Those of two blocks add up, field by field."""

    ranking_sums: np.ndarray  # of each measure in RANKING
    n_ranked: float  # the bags in those sums: the ones that have a label
    outcomes: np.ndarray  # (4, n_labels): true positives, false positives, false negatives, true negatives
    bin_cells: np.ndarray  # (BINS,): the known cells whose probability is in each bin
    bin_probabilities: np.ndarray  # (BINS,): the sum of their probabilities
    bin_positives: np.ndarray  # (BINS,): how many of them are true

    @classmethod
    def of(
        cls,
        truth: np.ndarray,
        measures: np.ndarray,
        predicted: np.ndarray,
        probabilities: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Tally":
        """`measures` are the bags' `bag_measures`. Without `probabilities` the bins stay empty.

        With `weights`, each bag counts so many times.
        """

        def total(by_bag: np.ndarray) -> np.ndarray:
            return by_bag.sum(axis=0) if weights is None else weights @ by_bag

        is_ranked = ~np.isnan(measures[:, AVERAGE_PRECISION])
        is_true = truth == 1
        is_false = truth == 0
        is_predicted = predicted > 0
        outcomes = [
            total(is_true & is_predicted),
            total(is_false & is_predicted),
            total(is_true & ~is_predicted),
            total(is_false & ~is_predicted),
        ]
        tally = cls(
            ranking_sums=total(np.where(is_ranked[:, None], measures, 0)),
            n_ranked=float(total(is_ranked)),
            outcomes=np.array(outcomes),
            bin_cells=np.zeros(BINS),
            bin_probabilities=np.zeros(BINS),
            bin_positives=np.zeros(BINS),
        )
        if probabilities is not None:
            is_known = is_true | is_false
            known = probabilities[is_known]
            counts = np.ones(len(known), np.float32) if weights is None else weights[is_known.nonzero()[0]]
            bins = np.minimum(known * BINS, BINS - 1).astype(int)
            tally.bin_cells[:] = np.bincount(bins, weights=counts, minlength=BINS)
            tally.bin_probabilities[:] = np.bincount(bins, weights=counts * known, minlength=BINS)
            tally.bin_positives[:] = np.bincount(bins, weights=counts * is_true[is_known], minlength=BINS)
        return tally

    @classmethod
    def total(cls, tallies: list["Tally"]) -> "Tally":
        sums = {name: np.sum([getattr(tally, name) for tally in tallies], axis=0) for name in cls._fields}
        return cls(**sums)

    @property
    def true_positives(self) -> np.ndarray:
        return self.outcomes[0]

    @property
    def false_positives(self) -> np.ndarray:
        return self.outcomes[1]

    @property
    def false_negatives(self) -> np.ndarray:
        return self.outcomes[2]

    def metrics(self) -> dict[str, float]:
        """Those of RANKING and PREDICTION. NaN where there was nothing to measure."""
        hits = self.true_positives
        errors = self.false_positives + self.false_negatives
        occurs = hits + errors > 0
        with np.errstate(invalid="ignore"):
            metrics = dict(zip(RANKING, self.ranking_sums / self.n_ranked, strict=True))
            metrics["hamming_loss"] = errors.sum() / self.outcomes.sum()
            metrics["micro_f1"] = _f1(hits.sum(), errors.sum())
            metrics["macro_f1"] = _f1(hits, errors)[occurs].sum() / occurs.sum()
        return {name: float(value) for name, value in metrics.items()}


def _f1(true_positives: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return 2 * true_positives / (2 * true_positives + errors)


class TalliedBlock(NamedTuple):
    tally: Tally
    average_precisions: np.ndarray  # of each bag; NaN for one without a label
    top_labels: np.ndarray  # of each bag


def tally_block(
    labels: Labels | np.ndarray, scores: np.ndarray, calibration: Calibration, weights: np.ndarray | None = None
) -> TalliedBlock:
    truth = np.asarray(labels)
    measures = bag_measures(truth, scores)
    probabilities = calibration.probabilities(scores)
    predicted = calibration.predict(scores)
    return TalliedBlock(
        tally=Tally.of(truth, measures, predicted, probabilities, weights),
        average_precisions=measures[:, AVERAGE_PRECISION],
        top_labels=scores.argmax(axis=1),
    )


def bag_measures(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(n_bags, 4): RANKING for each bag; NaN for a bag without a label."""
    truth = plain(truth.astype(np.float32, copy=False))
    scores = plain(scores.astype(float, copy=False))
    return rank_measures(truth, scores)
