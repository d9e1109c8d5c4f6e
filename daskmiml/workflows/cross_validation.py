"""Cross-validation that keeps every bag in the corpus and hides only labels."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError
from daskmiml.estimators.fitted import Fitted
from daskmiml.estimators.model import input_bags
from daskmiml.estimators.ranker import Ranker, check_size, fit_in, works_in_memory
from daskmiml.runtime.arrays import block, natural_blocks
from daskmiml.runtime.machine import inside_a_task
from daskmiml.runtime.progress import current_listener
from daskmiml.runtime.tasks import compute_in_order, constant, share, task
from daskmiml.scoring.folds import stratified_folds
from daskmiml.scoring.tallies import PREDICTION, RANKING, TITLES, Tally, tally_block

FOLDS = 10  # as in the papers
WORST_BAGS = 3  # of each fold

Folds = int | Sequence[tuple[Any, Any]] | None


class Miss(NamedTuple):
    """A badly ranked bag."""

    average_precision: float
    bag_id: str
    true_labels: list[str]
    top_label: str
    key_instance: Any  # for the top label
    key_text: str  # of its carried columns


class Split(NamedTuple):
    hidden: np.ndarray  # the rows whose labels the fit doesn't get: all but the training rows
    test: np.ndarray


class Fold(NamedTuple):
    tally: Tally
    worst: list[Miss]
    seconds: float


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What cross-validation measured.

    Attributes
    ----------
    mean, std : dict
        Each metric over the folds.
    per_fold : dict
        Each metric's value in each fold.
    seconds : float
    """

    folds: list[Fold]

    @property
    def per_fold(self) -> dict[str, np.ndarray]:
        """Each metric's value in each fold: NaN where a fold gave nothing to measure."""
        results = [fold.tally.metrics() for fold in self.folds]
        return {name: np.array([result[name] for result in results]) for name in RANKING + PREDICTION}

    @property
    def mean(self) -> dict[str, float]:
        return self._over_folds(np.mean)

    @property
    def std(self) -> dict[str, float]:
        return self._over_folds(np.std)

    @property
    def seconds(self) -> float:
        """Of all folds, added up."""
        return sum(fold.seconds for fold in self.folds)

    def __repr__(self) -> str:
        mean = self.mean
        std = self.std
        values = (f"{title} {mean[name]:.3f} ± {std[name]:.3f}" for name, title in TITLES.items())
        return f"<{len(self.folds)} folds: {', '.join(values)}>"

    def _over_folds(self, summary: Any) -> dict[str, float]:
        measured = {name: values[~np.isnan(values)] for name, values in self.per_fold.items()}
        return {name: float(summary(values)) if len(values) else np.nan for name, values in measured.items()}


def evaluate(model: Ranker, bags: Any, folds: Folds = None, random_state: Any = 0) -> Evaluation:
    """Hide each fold's labels in turn, fit a clone of `model` on all the bags, and measure the hidden ones.

    Work that needs no label, such as neighbour searches and bag features, is done once for all folds.

    Parameters
    ----------
    model : ranker
    bags : Bags or data frame
        With labels. Unlabelled bags stay in the corpus, and aren't measured.
    folds : int or list of (train, test) row numbers, optional
        By default ten stratified folds.
    random_state : int, Generator or None
        Seeds the folds.

    Returns
    -------
    Evaluation
        With each metric's `mean`, `std` and values `per_fold`, and the `seconds` taken.

    Examples
    --------
    >>> import daskmiml as dm
    >>> from daskmiml.data.digits import digit_bags
    >>> dm.evaluate(dm.MarkovMIML.paper(), digit_bags(), folds=3).mean["average_precision"] > 0.9
    True
    """
    return compare({"": model}, bags, folds, random_state)[""]


def compare(
    models: Mapping[str, Ranker], bags: Any, folds: Folds = None, random_state: Any = 0, *, explain: bool = False
) -> dict[str, Evaluation]:
    """`evaluate` several models on the same folds.

    Parameters
    ----------
    models : dict of rankers, by name
    bags : Bags or data frame
    folds : int or list of (train, test) row numbers, optional
        By default ten stratified folds.
    random_state : int, Generator or None
        Seeds the folds.
    explain : bool
        Also find each fold's worst-ranked bags, for a report.

    Returns
    -------
    dict of Evaluation, by name
    """
    if strangers := [model for model in models.values() if not isinstance(model, Ranker)]:
        raise InputError(f"cross-validation takes rankers, such as AutoMIML(), got {strangers[0]!r}")
    bags = input_bags(bags)
    splits = _splits(bags.labels, folds, random_state)
    for model in models.values():
        check_size(model, bags)
    workspace = Workspace(bags, is_shared=True)
    results = {}
    for name, model in models.items():
        stage = f"Folds of {name}"
        if works_in_memory(model):
            measured = _folds_as_tasks(model, bags, splits, stage, explain)
        else:
            measured = _folds_in_turn(model, workspace, bags.labels, splits, stage, explain)
        results[name] = Evaluation(list(measured))
    return results


def _splits(labels: Labels, folds: Folds, random_state: Any) -> list[Split]:
    n_labelled = int(labels.labelled.sum())
    if n_labelled < 2:
        raise InputError(f"cross-validation needs two labelled bags, but {n_labelled} of {len(labels)} are")
    if folds is None or isinstance(folds, int | np.integer):
        folds = stratified_folds(labels, min(FOLDS, n_labelled) if folds is None else folds, random_state)
    rows = np.arange(len(labels))
    return [Split(hidden=np.union1d(np.delete(rows, train), rows[test]), test=rows[test]) for train, test in folds]


def _folds_in_turn(
    model: Ranker, workspace: Workspace, labels: Labels, splits: list[Split], stage: str, explain: bool
) -> Iterator[Fold]:
    """Each fold is spread over the workers."""
    listener = current_listener()
    for done, split in enumerate(splits, 1):
        yield _fold(model, workspace, labels, split, explain)
        if listener:
            listener(stage, done, len(splits))


def _folds_as_tasks(model: Ranker, bags: Bags, splits: list[Split], stage: str, explain: bool) -> Iterator[Fold]:
    """Each fold is one task, on the labelled bags alone."""
    rows = np.flatnonzero(bags.labelled)
    labelled = share(_in_memory(bags[rows]), len(splits))

    def among_the_labelled(split: Split) -> Split:
        return Split(np.flatnonzero(np.isin(rows, split.hidden)), np.flatnonzero(np.isin(rows, split.test)))

    tasks = (
        task(_fold_as_task, constant(model), labelled, constant(among_the_labelled(split)), explain) for split in splits
    )
    return compute_in_order(tasks, len(splits), stage)


def _in_memory(bags: Bags) -> Bags:
    return replace(
        bags,
        instance_column=np.asarray(bags.instance_column),
        id_column=bags.ids,
        instance_id_column=bags.instance_ids,
        carried_columns=dict(bags.carried),
    )


def _fold_as_task(model: Ranker, bags: Bags, split: Split, explain: bool) -> Fold:
    with inside_a_task():
        return _fold(model, Workspace(bags), bags.labels, split, explain)


def _fold(model: Ranker, workspace: Workspace, labels: Labels, split: Split, explain: bool) -> Fold:
    started = time.perf_counter()
    fitted = fit_in(clone(model), workspace, labels.hiding(split.hidden))
    test_bags = workspace.bags[split.test]
    truth = labels.take(split.test)
    scores = fitted.scores(test_bags, fitted_rows=split.test)
    blocks = natural_blocks(scores)
    calibration = constant(fitted.calibration)
    tasks = (task(tally_block, constant(truth.take(rows)), block(scores, rows), calibration) for rows in blocks)
    tallied = list(compute_in_order(tasks, len(blocks), "Scoring"))
    seconds = time.perf_counter() - started

    worst = []
    if explain:
        precisions = np.concatenate([part.average_precisions for part in tallied])
        top_labels = np.concatenate([part.top_labels for part in tallied])
        worst = _worst(fitted, test_bags.with_labels(truth), precisions, top_labels)
    return Fold(Tally.total([part.tally for part in tallied]), worst, seconds)


def _worst(fitted: Fitted, bags: Bags, precisions: np.ndarray, top_labels: np.ndarray) -> list[Miss]:
    misses = []
    for row in np.argsort(precisions)[:WORST_BAGS]:
        if not precisions[row] < 1:
            continue
        bag = bags[row]
        key = int(np.asarray(fitted.evidence(bag))[:, top_labels[row]].argmax())
        miss = Miss(
            average_precision=precisions[row],
            bag_id=bag.ids[0],
            true_labels=[bag.label_names[label] for label in bag.labels.positive.indices],
            top_label=bag.label_names[top_labels[row]],
            key_instance=bag.instance_ids[key],
            key_text=" ".join(texts[key] for texts in bag.carried_columns.values()),
        )
        misses.append(miss)
    return misses
