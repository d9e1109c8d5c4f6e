"""Accept only those predicted labels whose precision, all together, can be promised.

The evidence is a model's *track record*: the labels that it predicted for held-out bags, and which were true. To
count those above a threshold wastes most of a small record, so a curve is fitted through it, with an offset for each
label. Cells are taken in the order of their corrected odds, as far as a lower bound on their precision allows.

A curve can be wrong, so the plain count must agree, and must be large enough to show such a precision at all.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from daskmiml.components import component
from daskmiml.errors import counted
from daskmiml.scoring.correction import Correction, fit_correction, log_odds
from daskmiml.scoring.intervals import effective_count

CONFIDENCE = 0.9
# In standard errors. The curve's margin is that of 95%, since a curve is only near the truth and a batch of new bags
# varies too: with the 1.28 of 90%, the promise held in about 80% of runs on four corpora of text.
CURVE_MARGIN = 1.645
COUNT_MARGIN = 0.84  # that of 80%; a wider one would undo what the curve gains
LABEL_MARGIN = 1.28  # a label is taken to be as bad as it may be with 90% confidence
# Priors, in log odds, on the curve's shift, on its change of slope, and on a label's offset. The first two are vague.
SHIFT_SPREAD = 2.0
SLOPE_SPREAD = 1.0
LABEL_SPREAD = 0.7  # results hardly change between 0.4 and 1.2
LEAST_SLOPE = 0.05  # so that a likelier cell of a label is always accepted first
FEWEST_HITS = 3  # of a label. One that was learned from a bag or two is often sure of itself, and wrong.
# No cell is accepted whose odds are so many times worse than the precision's, which is 0.6 for 0.9.
# Easy labels would otherwise pay for a hard one's mistakes.
WORST_ODDS = 6
MOST_CUTS = 200  # thresholds that are tried: half a percent of the record apart
GROWTHS = (1.25, 1.5, 2, 3, 5, 10)  # of the labelled bags, tried in order to say how many more are needed


class Rule(NamedTuple):
    """Which predicted cells are accepted: those whose corrected log odds reach the `cut`."""

    slope: float
    offsets: np.ndarray  # (n_labels,); minus infinity for a label that is never accepted
    cut: float  # infinity if nothing is

    def merits(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self.slope * log_odds(probabilities) + self.offsets[labels]

    def accepts(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self.merits(labels, probabilities) >= self.cut


@component("track-record")
class TrackRecord(NamedTuple):
    """Each array has a value for each cell that was predicted for a held-out bag, and whose truth is known."""

    labels: np.ndarray
    probabilities: np.ndarray
    is_true: np.ndarray
    weights: np.ndarray  # of its bag, as in `weighting`
    groups: np.ndarray  # a small number for its bag's group, or for the bag itself
    n_labels: int
    n_labelled: int  # the bags that the model learned from
    is_grouped: bool  # whether those were given groups
    n_fair_lacking: int  # bags that must be drawn at random before the record can be trusted
    # Of a blend that was chosen on the same bags. Each hides about one mistake: on five data sets of images, sound,
    # genes and text, the promise held in 79% of runs without that allowance, and in 90% with it.
    n_fitted_weights: int = 0

    def take(self, cells: np.ndarray) -> "TrackRecord":
        arrays = {name: field[cells] for name, field in self._asdict().items() if isinstance(field, np.ndarray)}
        return self._replace(**arrays)


class Prospects(NamedTuple):
    """What each of several cuts, from the highest down, would give on the track record."""

    rule: Rule  # without a cut
    cuts: np.ndarray
    shares: np.ndarray  # of the predicted cells that are accepted
    counted_precisions: np.ndarray
    counts: np.ndarray  # how many independent cells those rest on
    fitted_precisions: np.ndarray
    fitted_counts: np.ndarray  # how many independent cells would make a plain count as sure as those
    n_hidden_mistakes: int

    def promises(self, growth: float = 1) -> np.ndarray:
        """The precision that each cut can promise, with `growth` times the evidence."""
        counts = growth * self.counts
        flattery = self.n_hidden_mistakes / counts
        by_the_curve = _lower_bound(self.fitted_precisions - flattery, growth * self.fitted_counts, CURVE_MARGIN)
        by_the_count = _lower_bound(self.counted_precisions - flattery, counts, COUNT_MARGIN)
        were_all_true = (1 - CONFIDENCE) ** (1 / counts)
        by_the_worst_cell = expit(self.cuts + math.log(WORST_ODDS))
        return np.min([by_the_curve, by_the_count, were_all_true, by_the_worst_cell], axis=0)

    def widest(self, precision: float, growth: float = 1) -> int | None:
        """The place of the lowest cut that can promise the precision."""
        able = np.flatnonzero(self.promises(growth) >= precision)
        return int(able[-1]) if len(able) else None


class Promise(NamedTuple):
    precision: float
    rule: Rule
    shortfall: str | None  # why nothing is accepted


def promise(record: TrackRecord, precision: float) -> Promise:
    found = prospects(record)
    place = None if found is None else found.widest(precision)
    if found is not None and place is not None:
        return Promise(precision, found.rule._replace(cut=float(found.cuts[place])), shortfall=None)
    nothing = Rule(slope=1, offsets=np.zeros(record.n_labels), cut=np.inf)
    return Promise(precision, nothing, shortfall=_shortfall(record, found, precision))


def prospects(whole: TrackRecord) -> Prospects | None:
    """None if no label has a record to go by."""
    n_hits = np.bincount(whole.labels[whole.is_true], minlength=whole.n_labels)
    proven = np.flatnonzero(n_hits >= FEWEST_HITS)
    if len(proven) == 0 or whole.n_fair_lacking:
        return None
    record = whole.take(np.isin(whole.labels, proven))
    weights = record.weights.astype(float)
    weights *= weights.sum() / (weights @ weights)  # so that the priors count against what the cells are worth
    logits = log_odds(record.probabilities)
    of_labels = sp.eye_array(len(proven), format="csr")[np.searchsorted(proven, record.labels)]
    features = sp.hstack([sp.csr_array(np.column_stack([np.ones(len(logits)), logits])), of_labels], format="csr")
    spreads = np.r_[SHIFT_SPREAD, SLOPE_SPREAD, np.full(len(proven), LABEL_SPREAD)]
    curve = fit_correction(logits, features, record.is_true, weights, spreads)
    rule = _cautious_rule(curve, proven, record.n_labels)

    cuts = _Cuts.of(rule.merits(record.labels, record.probabilities), weights)
    # Cells of one bag or group tend to be wrong together. The curve would hide what a group's errors share.
    inflation = len(weights) / effective_count(record.is_true - record.probabilities, record.groups)
    counts = cuts.totals() / cuts.means(weights) / inflation
    fitted = cuts.means(curve.probabilities)
    variances = inflation * _variances(cuts, curve, features, weights)
    return Prospects(
        rule=rule,
        cuts=cuts.merits,
        shares=cuts.totals() / weights.sum() * record.weights.sum() / whole.weights.sum(),
        counted_precisions=cuts.means(record.is_true),
        counts=counts,
        fitted_precisions=fitted,
        # Where no cell is false, the curve's variance is only its prior's.
        fitted_counts=np.maximum(fitted * (1 - fitted) / variances, counts),
        n_hidden_mistakes=whole.n_fitted_weights,
    )


class _Cuts(NamedTuple):
    """Thresholds from the highest down, and sums over the cells that each accepts."""

    merits: np.ndarray
    added: sp.csr_array  # (n_cuts, n_cells): the weights of the cells that each accepts beyond the one before

    @classmethod
    def of(cls, cell_merits: np.ndarray, weights: np.ndarray) -> "_Cuts":
        merits = np.unique(np.quantile(cell_merits, np.linspace(0, 1, MOST_CUTS), method="lower"))[::-1]
        first_cuts = np.searchsorted(-merits, -cell_merits)
        return cls(merits=merits, added=sp.csr_array((weights, (first_cuts, np.arange(len(weights))))))

    def totals(self) -> np.ndarray:
        return np.cumsum(self.added.sum(axis=1))

    def means(self, values: np.ndarray) -> np.ndarray:
        return np.cumsum(self.added @ values) / self.totals()


def _variances(cuts: _Cuts, curve: Correction, features: sp.csr_array, weights: np.ndarray) -> np.ndarray:
    """Of each cut's fitted precision. It is unsure because the curve is, and because other bags have other cells."""
    chances = curve.probabilities
    slopes = features.multiply((chances * (1 - chances))[:, None])
    gradients = np.cumsum((cuts.added @ slopes).toarray(), axis=0) / cuts.totals()[:, None]
    of_the_curve = np.sum(gradients @ curve.covariance * gradients, axis=1)
    spreads = np.maximum(cuts.means(chances**2) - cuts.means(chances) ** 2, 0)
    of_the_cells = spreads * cuts.means(weights) / cuts.totals()
    return of_the_curve + of_the_cells


def _cautious_rule(curve: Correction, proven: np.ndarray, n_labels: int) -> Rule:
    """The coefficients are the shift, the change of slope, and the offset of each `proven` label."""
    shift, slope_change, *label_offsets = curve.coefficients
    covariance = curve.covariance
    # What is unsure about all labels alike is left to the bound on the whole.
    own_variances = covariance.diagonal()[2:] - covariance[0, 2:] ** 2 / covariance[0, 0]
    offsets = np.full(n_labels, -np.inf)
    offsets[proven] = shift + np.array(label_offsets) - LABEL_MARGIN * np.sqrt(own_variances)
    return Rule(slope=max(1 + float(slope_change), LEAST_SLOPE), offsets=offsets, cut=np.inf)


def _lower_bound(shares: np.ndarray, counts: np.ndarray, margin: float) -> np.ndarray:
    """Wilson's."""
    shares = np.clip(shares, 0, 1)
    pull = margin**2 / counts
    width = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4)
    return (shares + pull / 2 - width) / (1 + pull)


def _shortfall(record: TrackRecord, found: Prospects | None, precision: float) -> str:
    labelled = counted(record.n_labelled, "labelled bag")
    start = f"Nothing is accepted: {labelled} can't promise a precision of {precision:g}."
    if record.n_fair_lacking:
        more = counted(record.n_fair_lacking, "more bag")
        return f"{start} Nearly all were suggested; label at least {more}, drawn at random."
    where = ", from other groups" if record.is_grouped else ""
    for growth in GROWTHS:
        if found is not None and found.widest(precision, growth) is not None:
            return f"{start} Label about {_rounded_up((growth - 1) * record.n_labelled):,} more{where}."
    # The model is too seldom right as it is. It will improve, by how much nobody knows, and then it needs so many.
    n_flawless = math.log(1 - CONFIDENCE) / math.log(precision)
    at_least = _rounded_up(max(n_flawless, record.n_labelled))
    return f"{start} Label at least {at_least:,} more{where}, or ask for less."


def _rounded_up(count: float) -> int:
    return 10 * math.ceil(count / 10)
