"""From any ranker's scores to probabilities and predicted labels, learned on held-out bags.

Probabilities come from the model in `logistic`. All labels share one threshold on them, so that a predicted label is
never less likely than one that isn't. It maximises the F1 that the probabilities expect, which is far steadier on a
rare label than the F1 of its few positives. Where labels are classes, the likeliest is predicted instead.

An unfamiliar bag, which is unlike all the labelled ones, has the labels' frequencies as its scores, and no other bag
does. So scores are all that any later stage needs.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.kernels.scaling import usual_maximum
from daskmiml.scoring import logistic
from daskmiml.scoring.correction import fit_correction
from daskmiml.scoring.logistic import Weights, fit_logistic, sigmoid

LOWEST_THRESHOLD = 0.04  # a label that can't be predicted would otherwise get its best F1 by going to most bags
LOGIT_SHARPNESS = 100  # the smooth logit leaves the true one within about 1/100 of 0 and of 1
FIRST_RELEASE_SHARPNESS = 20
LEAST_FREQUENCY = 1e-6  # keeps the logarithm finite for a label that no bag has
NOISE_WIDTHS = 3  # an estimate begins to stand out from 0, or from 1, at so many times the usual error there
UNKNOWN_NOISE = 0.2  # counts as one more bag's error, so that a few bags can't make every estimate stand out
SURE_LOGIT = 10  # beyond it logits grow slowly, so that float32 probabilities near 1 stay in order
TILT = 0.01  # of the way from even odds to the labels' frequencies: enough to keep an unfamiliar bag's in order
# Priors on how far weights shift and scale the log odds. On four corpora of text, half or twice these did as well.
REWEIGHTING_SPREADS = np.array([0.5, 0.2])
LEAST_SCALE = 0.25  # keeps the probabilities in the order of the scores


@component("calibration")
class Calibration(NamedTuple):
    frequencies: np.ndarray  # (n_labels,)
    factors: np.ndarray  # (n_labels,): scores times these roughly estimate the chance of each label
    cushion: float  # if positive, they do so only once divided by this plus the row's sum
    shared: np.ndarray  # (N_FEATURES,): the weights for all labels
    own: np.ndarray  # (N_OWN, n_labels): what each label adds to them
    thresholds: np.ndarray  # (n_labels,), on the probabilities; they differ only in a model of the first release
    # (2, n_labels): how far the estimates of bags that lack each label lie above 0, and of those that have it below 1.
    noise: np.ndarray | None = None  # None in a model of the first release
    picks_one: bool = False  # a bag gets its likeliest label or, if there is only one, the likelier of yes and no
    replaces_scores: bool = False  # the ranker's scores are the probabilities, and not the member's

    def ranker_scores(self, member_scores: np.ndarray, is_unfamiliar: np.ndarray) -> np.ndarray:
        """What the other methods take. `is_unfamiliar` has a value for each bag."""
        scores = self._calibrated(member_scores) if self.replaces_scores else member_scores.astype(np.float32)
        # A familiar bag that has just those scores by chance moves off them, by the least step.
        by_chance = self.is_unfamiliar(scores)
        scores[by_chance] = np.nextafter(scores[by_chance], np.float32(0))
        scores[is_unfamiliar] = self.frequencies
        return scores

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        probabilities = scores if self.replaces_scores else self._calibrated(scores)
        if self.noise is None:  # a model of the first release keeps the probabilities that it had
            return probabilities
        return np.where(self.is_unfamiliar(scores)[:, None], self._cautious_probabilities(), probabilities)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return self.decide(self.probabilities(scores)).astype(np.int8)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Whether each label is predicted."""
        if not self.picks_one:
            return probabilities >= self.thresholds
        if probabilities.shape[1] == 1:
            return probabilities > 0.5
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]

    def claims(self, scores: np.ndarray) -> np.ndarray:
        """Whether each label is predicted, and not just because an unfamiliar bag must have a class."""
        return self.decide(self.probabilities(scores)) & ~self.is_unfamiliar(scores)[:, None]

    def is_unfamiliar(self, scores: np.ndarray) -> np.ndarray:
        return (scores == self.frequencies).all(axis=1)

    def _cautious_probabilities(self) -> np.ndarray:
        """For an unfamiliar bag. They follow the labels' frequencies, but are never confident."""
        if self.picks_one:
            occurs = self.frequencies > 0
            even = occurs / max(occurs.sum(), 2 if len(occurs) == 1 else 1)
            return (even + TILT * (self.frequencies - even)).astype(np.float32)
        ceiling = (1 - TILT) * self.thresholds.min()
        return (self.frequencies * min(ceiling / self.frequencies.max(), 1)).astype(np.float32)

    def _calibrated(self, scores: np.ndarray) -> np.ndarray:
        logits = Weights(shared=self.shared, own=self.own).logits(self._features(scores))
        excess = np.maximum(np.abs(logits) - SURE_LOGIT, 0)
        logits -= np.sign(logits) * (excess - np.log1p(excess))
        probabilities = sigmoid(logits) * (self.frequencies > 0)
        if self.picks_one and scores.shape[1] > 1:
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities.astype(np.float32)

    def _estimates(self, scores: np.ndarray) -> np.ndarray:
        estimates = scores.astype(float) * self.factors
        if self.cushion:
            estimates /= estimates.sum(axis=1, keepdims=True) + self.cushion
        return estimates

    def _features(self, scores: np.ndarray) -> np.ndarray:
        """(N_FEATURES, n_bags, n_labels)."""
        estimates = self._estimates(scores)
        features = np.empty((logistic.N_FEATURES, *scores.shape), np.float32)
        features[logistic.INTERCEPT] = 1
        features[logistic.ESTIMATE] = estimates
        features[logistic.GAP_TO_TOP] = estimates - estimates.max(axis=1, keepdims=True)
        if self.noise is None:  # the first release had the whole logit and the label's log frequency in these places
            mean_frequency = max(self.frequencies.mean(), LEAST_FREQUENCY)
            features[logistic.TAILS] = _smooth_logit(estimates, FIRST_RELEASE_SHARPNESS)
            features[logistic.CONTRAST] = np.log(np.maximum(self.frequencies, LEAST_FREQUENCY) / mean_frequency)
        else:
            features[logistic.TAILS] = _tails(features[logistic.ESTIMATE])
            features[logistic.CONTRAST] = _contrasts(features[logistic.ESTIMATE], self.noise)
        return features


def calibrate(
    truth: np.ndarray,
    scores: np.ndarray,
    frequencies: np.ndarray,
    factors: np.ndarray | None = None,
    as_shares: bool = False,
    counts: np.ndarray | None = None,
) -> Calibration:
    """Fit to the held-out `scores` of bags whose labels are `truth`, NaN where unknown.

    With `as_shares`, a score counts by its share of the bag's total. `counts` says how many bags have each label.
    """
    n_labels = len(frequencies)
    if factors is None:
        factors = np.ones(n_labels)
    cushion = 0.0
    if as_shares:
        # The fewer the labels, the less a share says: a single label would always have all of it.
        totals = (scores * factors).sum(axis=1, dtype=float)
        cushion = usual_maximum(totals) / n_labels**2
    prior = Weights.prior(n_labels)
    model = Calibration(
        frequencies=frequencies,
        factors=factors,
        cushion=cushion,
        shared=prior.shared,
        own=prior.own,
        thresholds=np.full(n_labels, 0.5),
    )
    estimates = model._estimates(scores)
    model = model._replace(noise=np.stack([_noise(estimates, truth == 0), _noise(1 - estimates, truth == 1)]))
    if len(truth) == 0:
        return model

    weights = fit_logistic(model._features(scores), truth == 1, _telling_cells(truth, frequencies, counts))
    model = model._replace(shared=weights.shared, own=weights.own)
    return model._replace(thresholds=np.full(n_labels, _threshold(model._calibrated(scores))))


def reweighted(
    model: Calibration, truth: np.ndarray, scores: np.ndarray, bag_weights: np.ndarray, counts: np.ndarray
) -> Calibration:
    """Shift and scale all log odds to suit the bags that the held-out ones stand for. No order changes."""
    logits = Weights(shared=model.shared, own=model.own).logits(model._features(scores))
    is_telling = _telling_cells(truth, model.frequencies, counts) & np.isfinite(logits)
    logits = logits[is_telling].astype(float)
    worth = bag_weights * bag_weights.sum() / (bag_weights @ bag_weights)  # sums to their effective number
    features = sp.csr_array(np.column_stack([np.ones(len(logits)), logits]))
    cell_weights = worth[is_telling.nonzero()[0]]
    correction = fit_correction(logits, features, truth[is_telling] == 1, cell_weights, REWEIGHTING_SPREADS)
    shift, scale_change = correction.coefficients
    scale = max(1 + scale_change, LEAST_SCALE)
    shared = scale * model.shared
    shared[logistic.INTERCEPT] += shift
    return model._replace(shared=shared, own=scale * model.own)


def _telling_cells(truth: np.ndarray, frequencies: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    is_telling = ~np.isnan(truth) & (frequencies > 0)
    if counts is not None:
        # A label's only example was scored without any, so it says nothing of how new bags will be.
        is_telling &= (truth == 0) | (counts != 1)
    return is_telling


def _noise(errors: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each label, the root mean square of the `counted` errors. One that overshoots the truth is none."""
    squares = np.sum(np.maximum(errors, 0) ** 2, axis=0, where=counted)
    return np.sqrt((squares + UNKNOWN_NOISE**2) / (counted.sum(axis=0) + 1)).astype(np.float32)


def _threshold(probabilities: np.ndarray) -> float:
    """The labels' own thresholds serve macro F1, and their common one micro F1. This lies between."""
    own_thresholds = _best_thresholds(probabilities)
    (common_threshold,) = _best_thresholds(probabilities.reshape(-1, 1))
    usual_threshold = own_thresholds[own_thresholds > 0].mean()
    return max(float(np.sqrt(usual_threshold * common_threshold)), LOWEST_THRESHOLD)


def _best_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """The threshold that maximises a column's expected F1 is half of that F1."""
    descending = np.sort(probabilities, axis=0)[::-1]
    true_positives = np.cumsum(descending, axis=0, dtype=float)  # expected, if the rows so far are predicted
    n_predicted = np.arange(1, len(descending) + 1)[:, None]
    n_positive = true_positives[-1]
    half_f1 = true_positives / (n_predicted + n_positive)
    return half_f1.max(axis=0)


def _contrasts(estimates: np.ndarray, noise: np.ndarray) -> np.ndarray:
    noise_at_zero, noise_at_one = NOISE_WIDTHS * noise
    above_zero = np.arcsinh(np.maximum(estimates, 0) / noise_at_zero)
    below_one = np.arcsinh(np.maximum(1 - estimates, 0) / noise_at_one)
    return above_zero - below_one


def _tails(estimates: np.ndarray) -> np.ndarray:
    line = logistic.MIDDLE_SLOPE * (np.clip(estimates, 0, 1) - 0.5)
    return _smooth_logit(estimates, LOGIT_SHARPNESS) - line


def _smooth_logit(p: np.ndarray, sharpness: float) -> np.ndarray:
    """Close to log(p / (1 - p)), but without poles, since an estimate may lie outside 0 to 1."""
    return np.arcsinh(sharpness * p) - np.arcsinh(sharpness * (1 - p))
