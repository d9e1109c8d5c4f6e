"""Cross-validation that keeps every bag in the corpus and hides only labels."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError
from daskmiml.estimators.model import input_bags
from daskmiml.estimators.ranker import Ranker, check_size, fit_in, works_in_memory
from daskmiml.runtime.arrays import block, natural_blocks
from daskmiml.runtime.machine import inside_a_task
from daskmiml.runtime.progress import current_listener
from daskmiml.runtime.tasks import compute_in_order, constant, share, task
from daskmiml.scoring.folds import stratified_folds
from daskmiml.scoring.tallies import PREDICTION, RANKING, TITLES, Tally, tally_block

FOLDS = 10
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


class Fold(NamedTuple):
    tally: Tally
    worst: list[Miss]
    seconds: float


@dataclass(frozen=True, repr=False)
class Evaluation:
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
        mean, std = self.mean, self.std
        values = (f"{title} {mean[name]:.3f} ± {std[name]:.3f}" for name, title in TITLES.items())
        return f"<{len(self.folds)} folds: {', '.join(values)}>"

    def _over_folds(self, summary: Any) -> dict[str, float]:
        measured = {name: values[~np.isnan(values)] for name, values in self.per_fold.items()}
        return {name: float(summary(values)) if len(values) else np.nan for name, values in measured.items()}


def evaluate(model: Ranker, bags: Any, folds: Folds = None, random_state: Any = 0) -> Evaluation:
    """Hide each fold's labels in turn, fit a clone of `model` on all the bags, and measure the hidden ones.

    `folds` is a number of stratified folds, by default ten, or (train, test) row numbers. Work that needs no
    label, such as each neighbour search, is done once for all folds.
    """
    return compare({"": model}, bags, folds, random_state)[""]


def compare(
    models: Mapping[str, Ranker], bags: Any, folds: Folds = None, random_state: Any = 0, *, explain: bool = False
) -> dict[str, Evaluation]:
    """`evaluate` several models on the same folds. `explain` also finds each fold's worst-ranked bags.

    A model that works in memory runs a fold in each task. The others spread each fold over the workers.
    """
    if strangers := [model for model in models.values() if not isinstance(model, Ranker)]:
        raise InputError(f"cross-validation takes rankers, such as AutoMIML(), got {strangers[0]!r}")
    bags = input_bags(bags)
    labels, everything = bags.labels, np.arange(len(bags))
    if (n_labelled := int(labels.labelled.sum())) < 2:
        raise InputError(f"cross-validation needs two labelled bags, but {n_labelled} of {len(bags)} are")
    if folds is None or isinstance(folds, int | np.integer):
        folds = stratified_folds(labels, min(FOLDS, n_labelled) if folds is None else folds, random_state)
    splits = [(np.union1d(np.delete(everything, train), everything[test]), everything[test]) for train, test in folds]
    for model in models.values():
        check_size(model, bags)
    workspace, listener = Workspace(bags, is_shared=True), current_listener()

    def run(name: str, model: Ranker) -> Iterator[Fold]:
        if works_in_memory(model):
            rows = np.flatnonzero(labels.labelled)
            whole = share(_in_memory(bags[rows]), len(splits))
            places = ([np.flatnonzero(np.isin(rows, part)) for part in split] for split in splits)
            tasks = (task(_fold_as_task, constant(model), whole, *split, explain) for split in places)
            yield from compute_in_order(tasks, len(splits), f"Folds of {name}")
            return
        for done, (hidden, test) in enumerate(splits, 1):
            yield _fold(model, workspace, labels, hidden, test, explain)
            if listener:
                listener(f"Folds of {name}", done, len(splits))

    return {name: Evaluation(list(run(name, model))) for name, model in models.items()}


def _in_memory(bags: Bags) -> Bags:
    carried: Any = {name: np.asarray(column) for name, column in bags.carried_columns.items()}
    return Bags(np.asarray(bags.instance_column), bags.offsets, bags.labels, bags.ids, bags.instance_ids, None, carried)


def _fold_as_task(model: Ranker, bags: Bags, hidden: np.ndarray, test: np.ndarray, explain: bool) -> Fold:
    with inside_a_task():
        return _fold(model, Workspace(bags), bags.labels, hidden, test, explain)


def _fold(
    model: Ranker, workspace: Workspace, labels: Labels, hidden: np.ndarray, test: np.ndarray, explain: bool
) -> Fold:
    started = time.perf_counter()
    fitted = fit_in(clone(model), workspace, labels.hiding(hidden))
    scores, calibration = fitted.scores(workspace.bags[test], test), constant(fitted.calibration)
    blocks = natural_blocks(scores)
    tasks = (task(tally_block, constant(labels.take(test[rows])), block(scores, rows), calibration) for rows in blocks)
    tallies, precisions, tops = zip(*compute_in_order(tasks, len(blocks), "Scoring"), strict=True)
    seconds, precision, top = time.perf_counter() - started, np.concatenate(precisions), np.concatenate(tops)

    worst = []
    for place in np.argsort(precision)[: WORST_BAGS * explain]:
        if precision[place] < 1:
            bag = workspace.bags[test[place]]
            key = int(np.asarray(fitted.evidence(bag))[:, top[place]].argmax())
            true = [labels.names[label] for label in labels.positive[[test[place]]].indices]
            text = " ".join(column[key] for column in bag.carried_columns.values())
            top_label = labels.names[top[place]]
            worst.append(Miss(precision[place], bag.ids[0], true, top_label, bag.instance_ids[key], text))
    return Fold(Tally.total(list(tallies)), worst, seconds)
