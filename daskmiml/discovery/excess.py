"""Candidates where stream rows outnumber the reference. These may come with known labels, and look familiar.

Such a region is picked for its excess, so its own rows can't test it. It is picked again from half of the rows, and
must then show an excess in the other half.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskmiml.discovery.clusters import broad_clusters
from daskmiml.discovery.comparison import Comparison
from daskmiml.discovery.evidence import two_sample_p_value
from daskmiml.discovery.rows import NO_TOPIC
from daskmiml.discovery.topics import regions_of

EXCESS_PURITY = 0.35  # rows are clustered for as long as the reference leaves this share of them unexplained
FAMILIAR_SHARES = (0.3, 2.0)  # bounds on a noisy correction, which could otherwise make every row look new
MOST_CLUSTERED = 1500  # of the rows in excess, and the topics' members; it costs the square of their number
MOST_CANDIDATES = 10  # at one review
PURITY = 0.68  # the share of a candidate's rows that the reference mustn't explain; lower finds more mere drift
LEAST_COHESION = 0.8  # of a known label's; a looser cluster is the odds and ends of several topics
SUPPORTED_P_VALUE = 0.1  # enough for a candidate once the stream is known to hold something new


class Excess(NamedTuple):
    clusters: list[np.ndarray]  # of the rows in excess, with the topics' founders and earlier members
    expected: np.ndarray  # for each reference row, the familiar stream rows that it stands for


class Trial(NamedTuple):
    """A region that was picked from half of the rows."""

    region: np.ndarray
    is_held_out: np.ndarray
    weight: float  # most of the level goes to the regions with the greatest excess where they were picked


def find_excess(comparison: Comparison, is_used: np.ndarray) -> Excess:
    """From only some of the rows. It ignores the topics so far, or an early mistake would last."""
    is_recent = comparison.is_recent
    among = is_used & (is_recent | ~comparison.is_stream)

    def beyond(expected: np.ndarray) -> np.ndarray:
        scores = comparison.smoother.held_out((is_recent - expected) * is_used)
        return among & (scores >= comparison.lowest_score(scores, expected, EXCESS_PURITY, among))

    # New rows make the reference stand for more rows than are familiar, so it is weighed again without them.
    is_beyond = beyond(comparison.expected_counts(is_recent))
    expected = comparison.expected_counts(is_recent & ~is_beyond)
    is_outside = among & ~is_beyond
    n_familiar = np.count_nonzero(is_outside & is_recent)
    expected *= np.clip(n_familiar / max(expected[is_outside].sum(), 1), *FAMILIAR_SHARES)
    is_earlier_member = (comparison.topics != NO_TOPIC) & ~is_recent
    rows = np.flatnonzero(is_used & ((beyond(expected) & is_recent) | is_earlier_member | comparison.is_founder))
    if len(rows) > MOST_CLUSTERED:
        priorities = comparison.rng.random(len(rows)) + comparison.is_founder[rows]
        rows = np.sort(rows[np.argsort(-priorities)[:MOST_CLUSTERED]])
    return Excess(clusters=broad_clusters(comparison.directions, rows), expected=expected)


def excess_candidates(comparison: Comparison, *, restless: bool) -> list[np.ndarray]:
    """The region of each cluster that no topic has. On the way it brings the topics' members up to date."""
    n_old = len(comparison.is_theme)
    everywhere = np.ones(comparison.n_rows, bool)
    excess = find_excess(comparison, everywhere)
    # A topic stays with the cluster that holds most of its founders, which is how a label keeps its meaning.
    founders = np.where(comparison.is_founder, comparison.topics, NO_TOPIC)
    holdings = np.array([np.bincount(founders[rows] + 1, minlength=n_old + 1)[1:] for rows in excess.clusters])
    seeds = founders.copy()
    n_topics = n_old
    for number, rows in enumerate(excess.clusters):
        owners = np.flatnonzero((holdings.argmax(axis=0) == number) & (holdings[number] > 0))
        # In a restless stream much is in excess, and the rest of a topic's cluster may be anything.
        if len(owners) == 1 and not restless:
            seeds[rows[seeds[rows] == NO_TOPIC]] = owners[0]
        elif len(owners) > 0:
            seeds[rows] = comparison.topics[rows]
        elif n_topics < n_old + MOST_CANDIDATES:
            seeds[rows] = n_topics
            n_topics += 1

    regions = regions_of(comparison, seeds, n_topics, excess.expected, everywhere)
    is_settled = comparison.is_stream & (regions < n_old) & ~comparison.is_founder
    comparison.topics[is_settled] = regions[is_settled]
    return [regions == candidate for candidate in range(n_old, n_topics)]


class ExcessTest:
    """Tests the candidates of one review, each against the rows that earlier ones have left."""

    def __init__(self, comparison: Comparison, level: float, is_restless: bool) -> None:
        self.comparison = comparison
        self.level = level
        self.is_restless = is_restless

    def passes(self, region: np.ndarray) -> bool:
        comparison = self.comparison
        is_member = region & comparison.is_recent
        support = np.count_nonzero(is_member)
        directions = comparison.directions
        if support < comparison.inputs.settings.min_support:
            return False
        if directions.cohesion(is_member) < LEAST_COHESION * directions.label_cohesion:
            return False
        # Its rows count as familiar, so that the reference is given every chance to explain them.
        is_familiar = comparison.is_free | is_member
        expected = comparison.expected_counts(is_familiar)
        # The rest of the stream shows how many familiar rows a reference row really stands for.
        correction = min(np.count_nonzero(is_familiar & ~is_member) / max(expected[~region].sum(), 1), 1)
        if correction * expected[region].sum() > (1 - PURITY) * support:
            return False

        trials = [trial for trial in self._trials if _overlaps(trial.region & comparison.is_recent, is_member)]
        p_values = [comparison.excess_p_value(trial.region & trial.is_held_out, expected) for trial in trials]
        unit = self.level / 2 / max(sum(trial.weight for trial in self._trials), 1)
        if any(p_value < trial.weight * unit for trial, p_value in zip(trials, p_values, strict=True)):
            return True
        if min(p_values, default=1) >= SUPPORTED_P_VALUE:
            return False
        splits_a_topic = np.count_nonzero(comparison.topics[is_member] != NO_TOPIC) > support / 2
        return bool(splits_a_topic) or self._samples_differ(is_familiar - expected)

    def _samples_differ(self, contrast: np.ndarray) -> bool:
        """A restless stream always differs from the reference, so there that supports no candidate."""
        comparison = self.comparison
        if self.is_restless:
            return False
        return two_sample_p_value(comparison.smoother, contrast, comparison.estimates) < self.level / 2

    @cached_property
    def _trials(self) -> list[Trial]:
        comparison = self.comparison
        n_old = len(comparison.is_theme)
        is_first_half = comparison.rng.random(comparison.n_rows) < 0.5
        trials = []
        for is_used in (is_first_half, ~is_first_half):
            excess = find_excess(comparison, is_used)
            seeds = np.full(comparison.n_rows, NO_TOPIC)
            for number, rows in enumerate(excess.clusters, n_old):
                seeds[rows] = number
            regions = regions_of(comparison, seeds, n_old + len(excess.clusters), excess.expected, is_used)
            for number in range(n_old, n_old + len(excess.clusters)):
                region = regions == number
                is_picked = region & is_used & comparison.is_free
                excess_rows = max(np.count_nonzero(is_picked) - excess.expected[region & is_used].sum(), 0)
                trials.append(Trial(region=region, is_held_out=~is_used, weight=excess_rows**2))
        return trials


def _overlaps(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.count_nonzero(first & second) > min(first.sum(), second.sum()) / 2)
