"""How a model has improved over a store's revisions of its labels.

Every revision is tested on the same bags, folds and labels: today's. Its own labelled bags would give each a test of
its own, whose luck would drown the progress, and a correction would change the answers that it is judged by.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.bags import open_store
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.display import Display
from daskmiml.errors import InputError
from daskmiml.estimators.fitted import Fitted
from daskmiml.estimators.ranker import Ranker, check_can_learn
from daskmiml.formats.annotating import Stage, label_stages
from daskmiml.scoring.tallies import TITLES
from daskmiml.storage.paths import PathLike
from daskmiml.workflows.cross_validation import fit_a_clone, folds_in_turn, start_job
from daskmiml.workflows.evaluation import Evaluation
from daskmiml.workflows.fold_plan import Folds
from daskmiml.workflows.page import Section, new_figure, picture

MOST_REVISIONS = 8  # each costs a cross-validation, and these show a curve's shape
TITLE = "Learning curve"
TEXT = "A model learns from each revision's labels, and is tested on today's, which it never sees in that fold."


class CurvePoint(NamedTuple):
    """One revision of a store's labels, and the `Evaluation` of a model that learned from it."""

    revision: int
    time: str | None
    n_labelled: int
    result: Evaluation


class LearningCurve(list[CurvePoint]):
    """A point for each revision, the oldest first. It is a list that prints as a table."""

    def __repr__(self) -> str:
        return Display(TITLE, [curve_table(self)], [TEXT]).text()

    def _repr_html_(self) -> str:
        return Display(TITLE, [curve_table(self)], [TEXT]).html()


class _NothingToLearnError(Exception):
    """A fold has too little of an early revision."""


def learning_curve(model: Ranker, store: PathLike, folds: Folds = None, random_state: Any = 0) -> LearningCurve:
    """Measure what each round of labelling or correcting has gained.

    A clone of `model` learns from each revision of the store's labels, and is cross-validated against the present
    ones. The last point is what `evaluate` gives. Revisions that were undone, or that have too few labels to learn
    from, are left out. Of more than eight, eight are taken evenly.

    Parameters
    ----------
    model : ranker
    store : path
    folds : int or list of (train, test) row numbers, optional
        As in `evaluate`.
    random_state : int, Generator or None
        Seeds the folds.

    Returns
    -------
    list
        For each revision: its number as `revision`, its `time`, `n_labelled`, and the `result`, an `Evaluation`.

    Examples
    --------
    >>> import tempfile
    >>> import daskmiml as dm
    >>> from daskmiml.data.digits import digit_bags
    >>> bags = digit_bags()[:100]
    >>> with tempfile.TemporaryDirectory() as store:
    ...     _ = bags.with_labels(bags.labels, np.arange(100) < 20).to_zarr(store)
    ...     _ = bags.to_zarr(store, overwrite=True)
    ...     curve = dm.learning_curve(dm.MarkovMIML.paper(), store, folds=2)
    >>> [point.n_labelled for point in curve]
    [20, 100]
    """
    bags = open_store(store)
    job = start_job([model], bags, folds, random_state)
    stages = [stage for stage in label_stages(store, bags) if stage.labels.labelled.any()]
    curve = LearningCurve()
    for place in np.unique(np.linspace(0, len(stages) - 1, MOST_REVISIONS).round().astype(int)):
        stage = stages[place]
        learn = partial(fit_a_clone, model) if stage is stages[-1] else partial(_fit_on_earlier, model, stage)
        try:
            result = folds_in_turn(job, f"revision {stage.revision.revision}", learn, explain=False)
        except _NothingToLearnError:
            continue
        curve.append(CurvePoint(stage.revision.revision, stage.revision.time, int(stage.labels.labelled.sum()), result))
    return curve


def _fit_on_earlier(model: Ranker, stage: Stage, workspace: Workspace, shown: Labels) -> Fitted:
    labels = stage.labels.hiding(~shown.labelled)
    try:
        check_can_learn(model, workspace.bags, labels)
    except InputError as error:
        raise _NothingToLearnError from error
    return fit_a_clone(model, workspace, labels)


def curve_table(curve: LearningCurve) -> list[list[str]]:
    metrics = [name for name in ("macro_f1", "average_precision") if curve and name in curve[0].result.metrics]
    rows = [["revision", "labelled bags", "micro F1 (95% interval)", *(TITLES[name] for name in metrics)]]
    for point in curve:
        means = [f"{point.result.mean[name]:.3f}" for name in metrics]
        rows.append([str(point.revision), f"{point.n_labelled:,}", str(point.result.micro_f1), *means])
    return rows


def curve_section(method: str, curve: LearningCurve) -> Section:
    figure, (axes,) = new_figure(1, width=6)
    places = np.arange(len(curve))
    estimates = [point.result.micro_f1 for point in curve]
    axes.fill_between(places, [each.low for each in estimates], [each.high for each in estimates], alpha=0.15)
    axes.plot(places, [each.value for each in estimates], "o-")
    axes.set_xticks(places, [f"{point.revision}\n{point.n_labelled:,}" for point in curve])
    axes.set(xlabel="revision, and its labelled bags", ylabel=TITLES["micro_f1"])
    header, *rows = curve_table(curve)
    return Section(f"{TITLE}: {method}", TEXT, picture=picture(figure, TITLE), header=header, rows=rows)
