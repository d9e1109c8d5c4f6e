"""The default way to learn from unlabelled rows: remember them, follow any shift, and review them from time to time."""

from dataclasses import replace

import numpy as np

from daskmiml.discovery import shift
from daskmiml.discovery.comparison import ReviewInput, Standing
from daskmiml.discovery.describing import describe
from daskmiml.discovery.learner import Learner
from daskmiml.discovery.repeats import is_original
from daskmiml.discovery.review import Finding, ReviewResult, review
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.teaching import refit
from daskmiml.runtime.tasks import compute, constant, task


def follow(learner: Learner, rows: Rows) -> list[str]:
    """Return the names of the labels and themes that the rows lead to."""
    history = learner.history
    n_checks = history.n_added // shift.FEWEST_ROWS
    history.add(rows)
    if learner.scorer.calibration is None:  # a model of the first release
        refit(learner)
    if history.n_added // shift.FEWEST_ROWS > n_checks:
        _follow_shift(learner, max(rows.size, shift.FEWEST_ROWS))

    learner.schedule.count(rows.novelty, learner.novelty_threshold)
    false_alarm_rate = learner.settings.forest.false_alarm_rate or 0
    is_due = learner.schedule.is_due(learner.n_seen, history.recent_landmarks(), history.window, false_alarm_rate)
    return _review(learner) if is_due else []


def _follow_shift(learner: Learner, n_latest: int) -> None:
    assert learner.shift is not None
    latest = learner.history.latest(n_latest)
    if latest.size < shift.FEWEST_ROWS:  # a review has dropped repeats
        return
    check = learner.shift.checked(latest)
    learner.shift = check.shift
    if check.steps is None:
        return
    learner.scorer = learner.scorer._replace()  # so that batches which were scored ahead are scored again
    instances = latest.bags.instance_column
    steps = np.repeat(check.steps, latest.bags.sizes, axis=0).astype(instances.dtype)
    moved = latest._replace(bags=replace(latest.bags, instance_column=instances - steps))
    rows = learner.history.rows()
    learner.history.replace(rows.take(rows.positions < latest.positions[0]).then(learner.rescored(moved)))


def _review(learner: Learner) -> list[str]:
    if len(learner.names.known) > learner.scorer.known.n_columns:
        refit(learner)  # or the rows of a label that has just been taught would look new
    history = learner.history
    level = learner.settings.significance * learner.schedule.start_review(learner.n_seen, history.recent_landmarks())
    result = _reviewed(learner, level)
    # Looking for repeats costs as much as a review, so it waits until they could matter.
    if (result.findings or _drift_of(learner, result).keys() - learner.drift.keys()) and _drop_repeats(learner):
        if not history.is_recent(history.rows()).any():
            return []
        result = _reviewed(learner, level)

    learner.drift = _drift_of(learner, result)
    if result.fit is None:
        return []
    rows = history.rows()._replace(topics=result.topics, is_founder=result.is_founder)
    history.replace(rows)
    learner.scorer = learner.scorer._replace(discovered=result.fit.classifier, discounts=result.fit.discounts)
    if result.findings:
        learner.fit_detector()
    return [_announce(learner, rows, finding) for finding in result.findings]


def _reviewed(learner: Learner, level: float) -> ReviewResult:
    history = learner.history
    kinds = zip(learner.names.records, learner.names.known_label_of_topic(), strict=True)
    inputs = ReviewInput(
        reference=learner.reference_sample(),
        history=history.rows(),
        is_recent=history.is_recent(history.rows()),
        windows_kept=history.windows_kept(),
        topics=[Standing(is_theme=record.within is not None, known_label=label) for record, label in kinds],
        known_map=learner.scorer.known.map,
        level=level,
        settings=learner.settings,
        seed=learner.seed(),
    )
    (result,) = compute([task(review, constant(inputs))])
    return result


def _drift_of(learner: Learner, result: ReviewResult) -> dict[str, float]:
    factors = zip(learner.names.known, result.drift_factors.tolist(), strict=True)
    return {name: factor for name, factor in factors if factor != 1}


def _drop_repeats(learner: Learner) -> bool:
    """From the history: copies of its earlier rows, and of the reference's. Say whether there were any."""
    reference = learner.reference_sample()
    history = learner.history.rows()
    (is_first,) = compute([task(is_original, constant(reference.then(history).bags))])
    is_kept = is_first[reference.size :] | history.is_founder
    learner.history.replace(history.take(is_kept))
    return not is_kept.all()


def _announce(learner: Learner, history: Rows, finding: Finding) -> str:
    """A label is told from all familiar rows, and a theme from those of its label."""
    others = learner.reference_sample()
    if finding.within is not None:
        others = others.take(others.labels[:, finding.within] == 1)
    members = history.take(finding.members)
    learner.schedule.note_discovery()
    return learner.names.add(describe(members, others, learner.names.known, learner.n_seen, finding.within))
