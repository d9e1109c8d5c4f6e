"""Weigh held-out bags so that they stand for the whole corpus, although a model picked most of them for being hard.

The bags that were drawn at random would do alone, but they are few. A model's own scores say how hard it finds a
bag, and those are known for the unlabelled bags too. So all the held-out bags get weights, as even as they can be,
under which they are as hard as the corpus (entropy balancing; Hainmueller, 2012). A suggested bag then speaks only
for bags that are as hard as itself.

That is fair if suggested bags go wrong as often as random ones with the same scores. The random ones test it, and
the more clearly they deny it, the more of the weight goes to them.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from daskmiml.data.choices import DRAW, SUGGESTED
from daskmiml.data.labels import Labels
from daskmiml.scoring.calibration import Calibration

# How much more a suggested bag errs than a random one with its scores, in standard deviations of a bag's errors.
# So much is allowed for even if none is measured. On four corpora of text, more only made the estimates noisier.
USUAL_GAP = 0.05
LEAST_SPREAD = 1e-3  # a measure that all bags share is then balanced already, and no division by zero
N_DIFFICULTIES = 4
FEWEST_FAIR_BAGS = 10  # fewer can't show that the suggested bags mislead


class Judged(NamedTuple):
    """How a model does on some labelled bags that it didn't learn from."""

    difficulties: np.ndarray
    n_errors: np.ndarray  # each bag's labels that are wrongly predicted or missed

    @classmethod
    def of(cls, truth: np.ndarray, scores: np.ndarray, calibration: Calibration) -> "Judged":
        is_wrong = truth == 1 - calibration.predict(scores)
        return cls(difficulties=difficulties(scores, calibration), n_errors=is_wrong.sum(axis=1))

    @classmethod
    def joined(cls, parts: list["Judged"]) -> "Judged":
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls._fields})


def is_suggested(labels: Labels) -> np.ndarray:
    return labels.labelled & (labels.choice_codes() & DRAW == SUGGESTED)


def needs_weights(labels: Labels) -> bool:
    """A corpus that is labelled whole stands for itself."""
    return bool(is_suggested(labels).any() and not labels.labelled.all())


def unlabelled_sample(labels: Labels, size: int) -> np.ndarray:
    """Rows, ascending, whose scores will show how hard the corpus is."""
    rows = np.flatnonzero(~labels.labelled)
    return np.sort(np.random.default_rng(0).permutation(rows)[:size])


def difficulties(scores: np.ndarray, calibration: Calibration) -> np.ndarray:
    """For each bag: the hits, false alarms and misses that its probabilities expect, and its highest probability."""
    probabilities = calibration.probabilities(scores)
    predicted = calibration.decide(probabilities)
    hits = probabilities.sum(axis=1, where=predicted)
    false_alarms = predicted.sum(axis=1) - hits
    misses = probabilities.sum(axis=1, where=~predicted)
    return np.column_stack([hits, false_alarms, misses, probabilities.max(axis=1)]).astype(np.float32)


def bag_weights(labels: Labels, rows: np.ndarray, judged: Judged, of_the_unlabelled: np.ndarray) -> np.ndarray:
    """A weight for each of the `judged` bags, which are at `rows`. Their mean is 1.

    `of_the_unlabelled` has the `difficulties` of an `unlabelled_sample`.
    """
    suggested = is_suggested(labels)[rows]
    own = np.column_stack([judged.difficulties, suggested]).astype(float)
    others = np.column_stack([of_the_unlabelled, np.zeros(len(of_the_unlabelled))])
    labelled_share = labels.labelled.mean()
    of_the_corpus = labelled_share * own.mean(axis=0) + (1 - labelled_share) * others.mean(axis=0)

    # Each measure is scaled by how much an imbalance in it would bias a result.
    spreads = np.maximum(np.vstack([own, others]).std(axis=0), LEAST_SPREAD)
    importances = np.r_[1 / spreads[:-1], _unexplained_gap(judged, suggested)]
    return len(rows) * _balancing_shares((own - of_the_corpus) * importances)


def _balancing_shares(gaps: np.ndarray) -> np.ndarray:
    """Shares for the rows that bring each column's mean near 0, trading the bias left against their unevenness."""

    def dual(tilts: np.ndarray) -> tuple[float, np.ndarray]:
        exponents = gaps @ tilts
        value = logsumexp(exponents) + tilts @ tilts / (2 * len(gaps))
        return value, softmax(exponents) @ gaps + tilts / len(gaps)

    best = minimize(dual, np.zeros(gaps.shape[1]), jac=True, method="BFGS")
    return softmax(gaps @ best.x)


def _unexplained_gap(judged: Judged, suggested: np.ndarray) -> float:
    """By a regression of the bags' errors on their difficulties and on how they were chosen."""
    explanations = np.column_stack([np.ones(len(suggested)), judged.difficulties])
    both = np.column_stack([judged.n_errors, suggested]).astype(float)
    errors, choices = (both - explanations @ np.linalg.lstsq(explanations, both)[0]).T
    if min(errors.std(), choices.std()) < LEAST_SPREAD:
        return USUAL_GAP
    gap = (errors @ choices) / (choices @ choices) / errors.std()
    by_chance = 1 / (choices @ choices)  # what noise adds to the gap's square, on average
    return float(np.sqrt(USUAL_GAP**2 + max(gap**2 - by_chance, 0)))


def fair_sample(labels: Labels) -> np.ndarray:
    """A mask of labelled bags that is like a uniform draw: all the fair ones, and as large a share of the suggested."""
    suggested = is_suggested(labels)
    is_fair = labels.labelled & ~suggested
    share = is_fair.sum() / max(np.count_nonzero(~suggested), 1)
    return is_fair | (suggested & (np.random.default_rng(0).random(len(labels)) < share))
