"""Cross-validation that keeps every bag in the corpus and hides only labels."""

import time
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from daskmiml.baselines.bag_means import fit_bag_means
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError
from daskmiml.estimators.fitted import Fitted
from daskmiml.estimators.held_out import difficulties_at
from daskmiml.estimators.model import input_bags
from daskmiml.estimators.ranker import Ranker, check_size, fit_in, works_in_memory
from daskmiml.runtime.arrays import block, natural_blocks
from daskmiml.runtime.blocks import between
from daskmiml.runtime.machine import inside_a_task
from daskmiml.runtime.progress import current_listener
from daskmiml.runtime.tasks import compute_in_order, constant, share, task
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.tallies import TalliedBlock, Tally, tally_block
from daskmiml.workflows.comparison import Comparison
from daskmiml.workflows.evaluation import Evaluation, Fold, Miss
from daskmiml.workflows.fold_plan import FoldPlan, Folds, Split, plan_folds
from daskmiml.workflows.out_of_fold import MeasuredBags, OutOfFold, room_for_scores
from daskmiml.workflows.sampling import weighted

WORST_BAGS = 3  # of each fold

Learn = Callable[[Workspace, Labels], Fitted]


class SplitGroupsWarning(UserWarning):
    """Folds split a group. The result's `grouping` says so too."""


class Job(NamedTuple):
    """What the methods of one comparison share."""

    bags: Bags
    workspace: Workspace
    plan: FoldPlan
    measured: MeasuredBags


class FoldResult(NamedTuple):
    fold: Fold
    calibration: Calibration
    scores: np.ndarray  # (n_labels, n_test_bags)
    of_the_unlabelled: np.ndarray  # the difficulties of its split's `corpus` rows


def evaluate(
    model: Ranker, bags: Any, folds: Folds = None, random_state: Any = 0, *, baseline: bool = True
) -> Evaluation:
    """Hide each fold's labels in turn, fit a clone of `model` on all the bags, and measure the hidden ones.

    The bags of one group, and copies of one bag, are in the same fold. Work that needs no label, such as neighbour
    searches and bag features, is done once for all folds. Where `suggest` picked labelled bags for being hard, the
    figures are weighted to stand for the whole corpus.

    Parameters
    ----------
    model : ranker
    bags : Bags or data frame
        With labels. Unlabelled bags stay in the corpus, and aren't measured.
    folds : int or list of (train, test) row numbers, optional
        By default ten stratified folds, or one for each group if those are fewer. A list is used as it is.
    random_state : int, Generator or None
        Seeds the folds.
    baseline : bool
        Also measure ridge regression on each bag's mean instance.

    Returns
    -------
    Evaluation
        With each metric's `mean`, `std` and values `per_fold`; ROC AUC and average precision `per_label`;
        `precision_at`, `confusion`, `grouping`, `baseline` and the `seconds` taken; and `predictions()`.

    Warns
    -----
    UserWarning
        If the folds split a group, so that the figures may be too good.

    Examples
    --------
    >>> import daskmiml as dm
    >>> from daskmiml.data.digits import digit_bags
    >>> dm.evaluate(dm.MarkovMIML.paper(), digit_bags(), folds=3).mean["average_precision"] > 0.9
    True
    """
    name = type(model).__name__
    return compare({name: model}, bags, folds, random_state, baseline=baseline)[name]


def compare(
    models: Mapping[str, Ranker],
    bags: Any,
    folds: Folds = None,
    random_state: Any = 0,
    *,
    explain: bool = False,
    baseline: bool = True,
) -> Comparison:
    """`evaluate` several models on the same folds.

    Parameters
    ----------
    models : dict of rankers, by name
    bags : Bags or data frame
    folds : int or list of (train, test) row numbers, optional
        As in `evaluate`.
    random_state : int, Generator or None
        Seeds the folds.
    explain : bool
        Also find each fold's worst-ranked bags, for a report.
    baseline : bool
        As in `evaluate`. All the results have the same one.

    Returns
    -------
    dict of Evaluation, by name
        It prints as a table.
    """
    job = start_job(models.values(), bags, folds, random_state)
    results = {}
    for name, model in models.items():
        run = _folds_as_tasks if works_in_memory(model) else folds_in_turn
        results[name] = run(job, name, partial(fit_a_clone, model), explain)
    if not baseline:
        return Comparison(results)
    simple = folds_in_turn(job, "baseline", fit_bag_means, explain=False)
    return Comparison({name: replace(result, baseline=simple) for name, result in results.items()})


def start_job(models: Collection[Ranker], bags: Any, folds: Folds, random_state: Any) -> Job:
    if strangers := [model for model in models if not isinstance(model, Ranker)]:
        raise InputError(f"cross-validation takes rankers, such as AutoMIML(), got {strangers[0]!r}")
    bags = input_bags(bags)
    for model in models:
        check_size(model, bags)
    workspace = Workspace(bags, is_shared=True)
    plan = plan_folds(workspace, bags, folds, random_state)
    for leak in plan.leaks:
        warnings.warn(leak, SplitGroupsWarning, stacklevel=3)
    return Job(bags, workspace, plan, MeasuredBags.of(bags, plan))


def fit_a_clone(model: Ranker, workspace: Workspace, labels: Labels) -> Fitted:
    return fit_in(clone(model), workspace, labels)


def folds_in_turn(job: Job, name: str, learn: Learn, explain: bool) -> Evaluation:
    """Each fold is spread over the workers."""
    listener = current_listener()
    splits = job.plan.splits
    scores = room_for_scores(job.measured)
    results = []
    for split, places in zip(splits, between(job.measured.fold_offsets), strict=True):
        results.append(_fold(learn, job.workspace, job.bags.labels, split, explain, scores[:, places]))
        if listener:
            listener(f"Folds of {name}", len(results), len(splits))
    return _evaluation(job, name, results, scores)


def _folds_as_tasks(job: Job, name: str, learn: Learn, explain: bool) -> Evaluation:
    """Each fold is one task, on the labelled bags and the few others that it scores."""
    splits = job.plan.splits
    rows = np.union1d(np.flatnonzero(job.bags.labelled), np.concatenate([split.corpus for split in splits]))
    labelled = share(_in_memory(job.bags[rows]), len(splits))

    def among_the_labelled(split: Split) -> Split:
        return Split(
            hidden=np.flatnonzero(np.isin(rows, split.hidden)),
            test=np.searchsorted(rows, split.test),
            corpus=np.searchsorted(rows, split.corpus),
        )

    tasks = (
        task(_fold_as_task, constant(learn), labelled, constant(among_the_labelled(split)), explain) for split in splits
    )
    results = list(compute_in_order(tasks, len(splits), f"Folds of {name}"))
    return _evaluation(job, name, results, np.hstack([result.scores for result in results]))


def _evaluation(job: Job, name: str, results: list[FoldResult], scores: np.ndarray) -> Evaluation:
    folds = [result.fold for result in results]
    out_of_fold = OutOfFold(job.measured, scores, [result.calibration for result in results])
    of_the_unlabelled = np.concatenate([result.of_the_unlabelled for result in results])
    if len(of_the_unlabelled):
        out_of_fold = weighted(out_of_fold, job.bags.labels, of_the_unlabelled)
        folds = [fold._replace(tally=tally) for fold, tally in zip(folds, out_of_fold.weighted_tallies(), strict=True)]
    return Evaluation(method=name, folds=folds, grouping=job.plan.grouping, out_of_fold=out_of_fold)


def _in_memory(bags: Bags) -> Bags:
    return replace(
        bags,
        instance_column=np.asarray(bags.instance_column),
        id_column=bags.ids,
        instance_id_column=bags.instance_ids,
        carried_columns=dict(bags.carried),
    )


def _fold_as_task(learn: Learn, bags: Bags, split: Split, explain: bool) -> FoldResult:
    scores = np.empty((bags.labels.shape[1], len(split.test)), np.float32)
    with inside_a_task():
        return _fold(learn, Workspace(bags), bags.labels, split, explain, scores)


def _fold(
    learn: Learn, workspace: Workspace, labels: Labels, split: Split, explain: bool, out: np.ndarray
) -> FoldResult:
    """The scores go into `out` a block at a time."""
    started = time.perf_counter()
    fitted = learn(workspace, labels.hiding(split.hidden))
    test_bags = workspace.bags[split.test]
    truth = labels.take(split.test)
    scores = fitted.scores(test_bags, fitted_rows=split.test)
    blocks = natural_blocks(scores)
    calibration = constant(fitted.calibration)
    tasks = (task(_tally_and_keep, constant(truth.take(rows)), block(scores, rows), calibration) for rows in blocks)
    tallied = []
    for rows, (part, block_scores) in zip(blocks, compute_in_order(tasks, len(blocks), "Scoring"), strict=True):
        tallied.append(part)
        out[:, rows] = block_scores.T
    seconds = time.perf_counter() - started

    worst = []
    if explain:
        precisions = np.concatenate([part.average_precisions for part in tallied])
        top_labels = np.concatenate([part.top_labels for part in tallied])
        worst = _worst(fitted, test_bags.with_labels(truth), precisions, top_labels)
    fold = Fold(Tally.total([part.tally for part in tallied]), worst, seconds)
    return FoldResult(fold, fitted.calibration, out, difficulties_at(fitted, workspace, split.corpus))


def _tally_and_keep(truth: Labels, scores: np.ndarray, calibration: Calibration) -> tuple[TalliedBlock, np.ndarray]:
    return tally_block(truth, scores, calibration), scores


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
