"""Make a cross-validation speak for the whole corpus, where a model suggested many of the labelled bags."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.labels import Labels
from daskmiml.errors import counted
from daskmiml.scoring import weighting
from daskmiml.workflows.out_of_fold import OutOfFold


class Sampling(NamedTuple):
    """How the tested bags were chosen, and what they are worth together.

    Attributes
    ----------
    n_fair : int
        Those that were drawn at random, or simply given.
    n_suggested : int
    n_effective : int
        A random sample of so many bags would have weights as even as theirs.
    """

    n_fair: int
    n_suggested: int
    n_effective: int

    def __str__(self) -> str:
        text = (
            f"{self.n_suggested:,} of the {counted(self.n_fair + self.n_suggested, 'tested bag')} were suggested as "
            "hard ones, so the means are weighted to stand for the whole corpus. "
            f"They are about as sure as from {counted(self.n_effective, 'random bag')}."
        )
        if self.n_fair < weighting.FEWEST_FAIR_BAGS:
            return f"{text} Too few were drawn at random to check that, or to measure each label fairly."
        return f"{text} Accuracy, precision at k and each label's figures rest on the fairly drawn bags."


def weighted(out_of_fold: OutOfFold, labels: Labels, of_the_unlabelled: np.ndarray) -> OutOfFold:
    """`labels` are the whole corpus's, and `of_the_unlabelled` the difficulties of a sample of it."""
    rows = out_of_fold.bags.rows
    parts = [weighting.Judged.of(block.truth, block.scores, block.calibration) for block in out_of_fold.blocks()]
    weights = weighting.bag_weights(labels, rows, weighting.Judged.joined(parts), of_the_unlabelled)
    is_fair = weighting.fair_sample(labels)[rows]
    has_enough = is_fair.sum() >= weighting.FEWEST_FAIR_BAGS
    return out_of_fold._replace(weights=weights, fair_places=np.flatnonzero(is_fair) if has_enough else None)


def sampling_of(out_of_fold: OutOfFold) -> Sampling | None:
    weights = out_of_fold.weights
    if weights is None:
        return None
    n_suggested = int(weighting.is_suggested(out_of_fold.bags.labels).sum())
    n_effective = round(weights.sum() ** 2 / (weights @ weights))
    return Sampling(n_fair=len(weights) - n_suggested, n_suggested=n_suggested, n_effective=n_effective)
