"""How well held-out scores order the bags for one label, and the labels for each bag, with intervals.

ROC AUC and average precision each get the wider of two intervals. A score interval rests on the numbers of bags,
and holds where those are few or the order is perfect. The other rests on each bag's influence, which for the AUC is
DeLong's method with Obuchowski's sums by group, and holds whatever the scores' distribution.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.scoring.intervals import (
    UNMEASURED,
    Estimate,
    effective_count,
    influence_interval,
    mean_share,
    score_interval,
    wilson_interval,
)

TOP_BAGS = 10  # about as many as one would look through by hand


class LabelMeasures(NamedTuple):
    """One label's. The estimates are NaN unless some bags have it and some lack it."""

    n_positive: int
    n_negative: int
    roc_auc: Estimate
    average_precision: Estimate
    k: int  # TOP_BAGS, or the bags that have the label if those are fewer
    precision_at_k: Estimate  # the share of the k best-scored bags that have it


class _Order(NamedTuple):
    """Where each bag stands among the bags that have the label."""

    is_true: np.ndarray
    n_true_below: np.ndarray
    n_true_up_to: np.ndarray  # those below, and those tied with it
    groups: np.ndarray | None

    def effective_count(self, values: np.ndarray, side: np.ndarray) -> float:
        """Of the values of the bags in the mask `side`."""
        return effective_count(values, None if self.groups is None else self.groups[side])


def measure_label(is_true: np.ndarray, scores: np.ndarray, groups: np.ndarray | None) -> LabelMeasures:
    """For the bags of which the label is known. `groups` is as in `mean_share`."""
    n_positive = int(is_true.sum())
    n_negative = len(is_true) - n_positive
    k = min(TOP_BAGS, n_positive)
    if n_positive == 0 or n_negative == 0:
        return LabelMeasures(n_positive, n_negative, UNMEASURED, UNMEASURED, k, UNMEASURED)
    ascending = np.sort(scores[is_true])
    order = _Order(is_true, ascending.searchsorted(scores, "left"), ascending.searchsorted(scores, "right"), groups)
    return LabelMeasures(
        n_positive=n_positive,
        n_negative=n_negative,
        roc_auc=_roc_auc(order),
        average_precision=_average_precision(order),
        k=k,
        precision_at_k=_precision_of_the_best(is_true, scores, groups, k),
    )


def top_label_precisions(truth: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
    """For each bag, the share of its k best labels that are true; NaN for a bag without a label.

    Unknown cells are left out, and a tie goes to the false label.
    """
    known_scores = np.where(np.isnan(truth), -np.inf, scores)
    last_scores = np.partition(known_scores, -k, axis=1)[:, -k, None]
    is_true = truth == 1
    n_true_above = (is_true & (known_scores > last_scores)).sum(axis=1)
    n_false_within = ((truth == 0) & (known_scores >= last_scores)).sum(axis=1)
    n_places = np.clip((~np.isnan(truth)).sum(axis=1), 1, k)
    hits = np.maximum(n_true_above, n_places - n_false_within)
    return np.where(is_true.any(axis=1), hits / n_places, np.nan)


def _roc_auc(order: _Order) -> Estimate:
    is_true = order.is_true
    is_false = ~is_true
    n_true = int(is_true.sum())
    n_false = len(is_true) - n_true
    # Each bag's *placement* is the share of the other side that it is on the right side of. A tie counts half.
    false_below = order.n_true_below[is_false]
    false_up_to = order.n_true_up_to[is_false]
    false_placements = 1 - (false_below + false_up_to) / (2 * n_true)
    n_passed = np.bincount(false_below, minlength=n_true + 1) + np.bincount(false_up_to, minlength=n_true + 1)
    true_placements = n_passed.cumsum()[order.n_true_below[is_true]] / (2 * n_false)
    auc = float(true_placements.mean())

    true_count = order.effective_count(true_placements, is_true)
    false_count = order.effective_count(false_placements, is_false)

    def variance_at(true: float) -> float:
        """Hanley and McNeil's, made symmetric (Newcombe, 2006)."""
        shape = (1 - true) / (2 - true) + true / (1 + true)
        return true * (1 - true) * (1 + ((true_count + false_count) / 2 - 1) * shape) / (true_count * false_count)

    influences = np.empty(len(is_true))
    influences[is_true] = (true_placements - auc) / n_true
    influences[is_false] = (false_placements - auc) / n_false
    return score_interval(auc, variance_at).widened(influence_interval(auc, influences, order.groups))


def _average_precision(order: _Order) -> Estimate:
    is_true = order.is_true
    n_true = int(is_true.sum())
    # These three are for each true bag, from the lowest score up.
    n_below = np.sort(order.n_true_below[is_true])
    n_retrieved = len(is_true) - np.bincount(order.n_true_up_to, minlength=n_true + 1).cumsum()[n_below]
    precisions = (n_true - n_below) / n_retrieved
    mean = float(precisions.mean())

    # A bag moves the precision at every true bag that doesn't score higher: up if it is true, and otherwise down.
    gains = np.r_[0, np.cumsum((1 - precisions) / n_retrieved)]
    losses = np.r_[0, np.cumsum(precisions / n_retrieved)]
    own_precisions = precisions[order.n_true_below[is_true]]
    influences = -losses[order.n_true_up_to]
    influences[is_true] = gains[order.n_true_up_to[is_true]] + own_precisions - mean
    by_count = wilson_interval(mean, order.effective_count(own_precisions, is_true))
    return by_count.widened(influence_interval(mean, influences / n_true, order.groups))


def _precision_of_the_best(is_true: np.ndarray, scores: np.ndarray, groups: np.ndarray | None, k: int) -> Estimate:
    """A tie goes to the bag that lacks the label."""
    contenders = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    best = contenders[np.lexsort((is_true[contenders], -scores[contenders]))[:k]]
    return mean_share(is_true[best].astype(float), None if groups is None else groups[best])
