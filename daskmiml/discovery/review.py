"""The default way to discover labels: compare the remembered stream with the reference.

1. Find candidates among the rows that no label accounts for (`unexplained`), and where the stream has more rows
   than the reference explains (`excess`). Each way has its own test.
2. Give each candidate its verdict: drift, a theme or a label (`displacement`, `verdicts`). One that is like an
   earlier topic joins it.
3. Fit a classifier to every topic's members (`topics`).
"""

from typing import NamedTuple

import numpy as np

from daskmiml.discovery import verdicts
from daskmiml.discovery.comparison import Comparison, ReviewInput
from daskmiml.discovery.displacement import company_of
from daskmiml.discovery.evidence import drift_factors
from daskmiml.discovery.excess import ExcessTest, excess_candidates
from daskmiml.discovery.rows import NO_TOPIC
from daskmiml.discovery.topics import TopicFit, fit_topics
from daskmiml.discovery.unexplained import unexplained_candidates

FOUNDERS = 10  # few enough for a person to read when naming a topic
TWIN_FACTOR = 1.3  # times the joining cosine; more, since clusters that stayed apart have shown a difference


class Finding(NamedTuple):
    members: np.ndarray  # rows of the history, the most typical first
    within: int | None  # the known label, for a theme


class ReviewResult(NamedTuple):
    topics: np.ndarray  # of each row of the history; new ones are numbered after the old
    is_founder: np.ndarray
    findings: list[Finding]
    fit: TopicFit | None  # if there is any topic
    drift_factors: np.ndarray  # each known label's share of the stream over its share of the reference; 1 unless sure


def review(inputs: ReviewInput) -> ReviewResult:
    comparison = Comparison(inputs)
    restless = verdicts.is_restless(comparison)
    findings = []
    for members in unexplained_candidates(comparison, inputs.level / 2):
        findings += _settle(comparison, members, restless=restless)
    regions = excess_candidates(comparison, restless=restless)
    test = ExcessTest(comparison, inputs.level / 2, restless)
    for region in regions:
        if test.passes(region):
            findings += _settle(comparison, np.flatnonzero(region & comparison.is_stream), restless=restless)
    return ReviewResult(
        topics=comparison.topics[comparison.is_stream],
        is_founder=comparison.is_founder[comparison.is_stream],
        findings=findings,
        fit=fit_topics(comparison) if comparison.is_theme else None,
        drift_factors=_drift_factors(comparison),
    )


def _settle(comparison: Comparison, members: np.ndarray, *, restless: bool) -> list[Finding]:
    """Give a candidate's rows their topic, and return it if it is new."""
    company = company_of(comparison, members)
    if company.is_drift or verdicts.is_drift(comparison, members):
        return []
    members = np.union1d(members, company.others)
    earlier_topics = comparison.topics[members]
    most_common = int(np.bincount(earlier_topics + 1).argmax()) - 1
    if len(company.others) and most_common != NO_TOPIC:  # it is one label's part of a topic that cuts across
        comparison.topics[members[earlier_topics == NO_TOPIC]] = most_common
        return []
    members = _without_needed_founders(comparison, members)
    if len(members) < comparison.inputs.settings.min_support:
        return []
    within = verdicts.label_around(comparison, members, restless=restless)
    is_theme = within is not None
    twin = _twin(comparison, members, is_theme)
    if twin is not None:
        comparison.topics[members[comparison.topics[members] == NO_TOPIC]] = twin
        return []
    if comparison.is_theme.count(is_theme) >= comparison.inputs.settings.max_labels:
        return []
    members = comparison.directions.most_typical_first(members)
    comparison.topics[members] = len(comparison.is_theme)
    comparison.is_founder[members] = np.arange(len(members)) < FOUNDERS
    comparison.is_theme.append(is_theme)
    return [Finding(members=members - comparison.inputs.reference.size, within=within)]


def _without_needed_founders(comparison: Comparison, members: np.ndarray) -> np.ndarray:
    """A candidate may part from an old topic, but never with most of its founders."""
    founded = np.where(comparison.is_founder, comparison.topics, len(comparison.is_theme))
    n_founders = np.bincount(founded)
    n_taken = np.bincount(founded[members], minlength=len(n_founders))
    is_needed = comparison.is_founder[members] & (2 * n_taken > n_founders)[founded[members]]
    return members[~is_needed]


def _twin(comparison: Comparison, members: np.ndarray, is_theme: bool) -> int | None:
    """The earlier topic that these rows are more of. A label's rows never go to a mere theme."""
    others = comparison.topics.copy()
    others[members] = NO_TOPIC
    allowed = [topic for topic, is_a_theme in enumerate(comparison.is_theme) if is_theme or not is_a_theme]
    kin = [topic for topic in allowed if (others == topic).any()]
    directions = comparison.directions
    cosines = directions.cosines([members, *(np.flatnonzero(others == topic) for topic in kin)])[0, 1:]
    if cosines.max(initial=-1) > TWIN_FACTOR * directions.joining_cosine:
        return kin[cosines.argmax()]
    return None


def _drift_factors(comparison: Comparison) -> np.ndarray:
    """A theme's rows belong to its label, so they count."""
    in_a_theme = np.isin(comparison.topics, np.flatnonzero(comparison.is_theme))
    is_counted = comparison.is_free | (comparison.is_recent & in_a_theme)
    reference_estimates = comparison.estimates[~comparison.is_stream]
    factors = np.ones(comparison.rows.estimates.shape[1])
    factors[comparison.weighed_labels] = drift_factors(
        comparison.reference_labels, reference_estimates, comparison.estimates[is_counted]
    )
    return factors
