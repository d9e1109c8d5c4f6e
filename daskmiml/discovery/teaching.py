"""Learn from rows with true labels: the training, and those that come later."""

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.discovery.features import FeatureMap
from daskmiml.discovery.history import History
from daskmiml.discovery.known import calibration_of, choose_features, fit_known, with_sure_negatives
from daskmiml.discovery.learner import Learner, Ranker
from daskmiml.discovery.lessons import fit_lessons
from daskmiml.discovery.margins import hinge_weights_task
from daskmiml.discovery.names import Names
from daskmiml.discovery.repeats import is_original
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.sampling import decayed, in_fair_order, training_sample
from daskmiml.discovery.scorer import Scorer
from daskmiml.discovery.settings import StreamSettings
from daskmiml.discovery.shift import Shift
from daskmiml.runtime.tasks import compute, constant, task

REFIT_SHARE = 0.5  # of the labelled rows: so many taught ones call for a whole fit, whose cost is thus spread thin
MOST_TAUGHT = 3000  # so do these, since every lesson goes through all the rows taught since the last
EARLIER_ROWS = 200  # of the reference, among which a new label's sure negatives are sought


def start(bags: Bags, settings: StreamSettings, ranker: Ranker | None) -> Learner:
    """`ranker` has been fitted on the same bags."""
    reference = training_sample(bags, settings)
    features = choose_features(reference, settings.features, settings.seed, chooses_kernel=not settings.uses_buffer)
    settings = settings._replace(features=features)
    reference, scorer = _fit(reference, settings, settings.seed)
    is_whole = reference.bags.sizes[reference.is_labelled].sum() == bags.sizes[bags.labelled].sum()
    learner = Learner(
        settings=settings,
        names=Names(known=list(bags.label_names)),
        reference=reference,
        history=History(window=settings.history_size, settled=reference.take(slice(0))),
        scorer=scorer if ranker is None else scorer._replace(threshold=ranker.threshold),
        ranker=ranker,
        n_ranked=0 if is_whole else int(bags.labelled.sum()),
        shift=None if settings.uses_buffer else Shift.none(reference),
    )
    learner.fit_detector()
    return learner


def teach(learner: Learner, bags: Bags) -> None:
    """From labelled bags. A list of names says that a bag has no other label; a matrix speaks only of its columns."""
    learner.n_seen += len(bags)
    learner.n_taught += len(bags)
    all_names = list(dict.fromkeys([*learner.names.known, *bags.label_names]))
    labels = np.full((len(bags), len(all_names)), 0 if bags.labels.listed else np.nan, np.float32)
    labels[:, [all_names.index(name) for name in bags.label_names]] = np.asarray(bags.labels)
    rows = learner.rows_of(bags, labels)
    learner.names.known = all_names
    for theme in learner.names.themes().keys() & set(all_names):
        learner.names.promote(theme)

    n_earlier = 0 if learner.taught is None else learner.taught.size
    n_allowed = min(REFIT_SHARE * learner.reference.is_labelled.sum(), MOST_TAUGHT)
    needs_whole_fit = learner.scorer.calibration is None or n_earlier + rows.size >= n_allowed
    if not needs_whole_fit:
        rows = _with_untaught_probabilities(learner, rows)
    learner.taught = rows if learner.taught is None else learner.taught.with_more_labels(len(all_names)).then(rows)
    if needs_whole_fit:
        refit(learner)
    else:
        _learn_lessons(learner, learner.taught)


def refit(learner: Learner) -> None:
    """The whole fit again, with the taught rows in the reference."""
    reference = learner.reference.with_more_labels(len(learner.names.known))
    if learner.taught is not None:
        reference = reference._replace(weights=decayed(reference.weights)).then(learner.taught)
    learner.taught = None
    learner.reference, scorer = _fit(reference, learner.settings, learner.seed())
    discounts = learner.scorer.discounts
    if discounts is None and not learner.settings.uses_buffer:  # as in a model of the first release
        discounts = np.zeros(len(learner.names.topics), np.float32)
    learner.scorer = scorer._replace(discovered=learner.scorer.discovered, discounts=discounts)
    if learner.ranker is not None:
        _refit_ranker(learner, learner.ranker)
    if not learner.settings.uses_buffer:
        shift = Shift.none(learner.reference)
        earlier = learner.shift or shift
        learner.shift = shift._replace(offset=earlier.offset, trail=earlier.trail)

    # The known labels have new landmarks, and perhaps new columns. So has the forest, once it has their estimates.
    history = learner.history.rows()
    learner.history.replace(learner.rescored(history))
    learner.fit_detector()
    learner.history.replace(learner.rescored(history))
    learner.schedule.usual_counts = np.bincount(learner.history.recent_landmarks())


def _fit(rows: Rows, settings: StreamSettings, seed: int) -> tuple[Rows, Scorer]:
    """The reference, with its held-out estimates, and a scorer of its labels."""
    if not settings.uses_buffer:
        rows = _without_repeats(rows)
    reference = in_fair_order(rows, settings.history_size, seed)
    (fit,) = compute([task(fit_known, constant(reference), settings.features, seed)], "Learning labels")
    reference = reference._replace(estimates=fit.ridge.estimates)
    estimator = fit.map.classifier(fit.ridge.weights)
    if settings.uses_buffer:
        (margins,) = compute([task(FeatureMap.classifier, constant(fit.map), hinge_weights_task(fit))])
        return reference, Scorer(known=margins, estimator=estimator)
    calibration = calibration_of(fit.labels, fit.ridge.estimates)
    threshold = float(calibration.thresholds[0])
    return reference, Scorer(known=estimator, estimator=estimator, calibration=calibration, threshold=threshold)


def _without_repeats(rows: Rows) -> Rows:
    """A copy would lend a row its own labels. The latest labelled one stands, since it may be a correction."""
    latest_first = np.argsort(rows.is_labelled, kind="stable")[::-1]
    kept = np.sort(latest_first[is_original(rows.bags.take(latest_first))])
    keeps_every_label = ((rows.labels[kept] == 1).any(axis=0) == (rows.labels == 1).any(axis=0)).all()
    return rows.take(kept) if keeps_every_label and rows.is_labelled[kept].sum() > 1 else rows


def _refit_ranker(learner: Learner, ranker: Ranker) -> None:
    if learner.n_ranked:
        # It knows more than the reference holds, so it stays, and the ridge speaks for the rows that came since.
        share = learner.n_ranked / (learner.n_ranked + learner.n_taught)
    else:
        reference = learner.reference
        labels = with_sure_negatives(reference.labels, learner.classify(reference).points)
        bags = reference.bags.with_labels(labels, label_names=learner.names.known, empty="negative")
        learner.ranker = ranker = ranker.refitted(bags)
        share = 1.0
    learner.scorer = learner.scorer._replace(ranker_share=share, threshold=ranker.threshold)


def _with_untaught_probabilities(learner: Learner, rows: Rows) -> Rows:
    """As their estimates: those of the whole fit, whose errors the lessons are to mend."""
    scorer = learner.scorer._replace(lessons=None, discovered=None, detector=None)
    (scored,) = learner.score_with(scorer, [rows.bags])
    estimates = np.zeros_like(rows.labels)
    estimates[:, : scored.scores.shape[1]] = scorer.probabilities(scored.scores)
    return rows._replace(estimates=estimates)


def _learn_lessons(learner: Learner, taught: Rows) -> None:
    known = learner.scorer.known
    n_labels = len(learner.names.known)
    n_earlier = EARLIER_ROWS if n_labels > known.n_columns else 0
    earlier = learner.reference.take(slice(n_earlier)).with_more_labels(n_labels)
    arguments = (constant(taught), constant(earlier), known.n_columns, constant(known.map), learner.settings.features)
    (lessons,) = compute([task(fit_lessons, *arguments, learner.seed())])
    learner.scorer = learner.scorer._replace(lessons=lessons)
