"""The given labels that held-out scores most contradict."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.grouping import find_groups
from daskmiml.data.groups import count_groups
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError, check_count
from daskmiml.runtime.arrays import block, natural_blocks
from daskmiml.runtime.tasks import compute_in_order, constant, task
from daskmiml.scoring.folds import HELD_OUT_FOLDS
from daskmiml.workflows.fold_plan import plan_folds
from daskmiml.workflows.guide import SAMPLE_BAGS, corpus_of, fit_guide, part_of, seed_of

LEAST_PROBABILITY = 1e-7  # float32 can't tell a probability nearer to 1


class Suspect(NamedTuple):
    """One label of one bag that may be wrong.

    Attributes
    ----------
    row : int
    id : str
    label : str
    given : bool
        True if the bag has the label and perhaps shouldn't. False if the label is perhaps missing.
    probability : float
        That the bag has the label, by a model that saw no label of the bag, its copies or its group.
    """

    row: int
    id: str
    label: str
    given: bool
    probability: float


class _Cell(NamedTuple):
    doubt: float  # first, since cells are sorted by it
    row: int
    label: int
    given: bool
    probability: float


def suspect_labels(bags: Any, count: int = 40, random_state: Any = 0) -> list[Suspect]:
    """List the given labels, wrong or missing, that held-out scores most contradict. It costs about five fits.

    Parameters
    ----------
    bags : Bags, a data frame, or the path of a store
    count : int
        How many labels at most. One that the model finds likelier right than wrong is never listed.
    random_state : int, Generator or None

    Returns
    -------
    list of Suspect
        The most doubtful first. Each has its bag's `row` and `id`, the `label`, whether that was `given` or is
        missing, and its held-out `probability`. A bag may be there for several labels.

    Examples
    --------
    >>> instances = np.random.default_rng(0).normal(size=(60, 4)) + np.repeat([0, 9], 30)[:, None]
    >>> labels = ["low"] * 31 + ["high"] * 29
    >>> bags = Bags.from_arrays(instances, np.arange(61), labels)
    >>> sorted((suspect.row, suspect.label, suspect.given) for suspect in suspect_labels(bags, 2))
    [(30, 'high', False), (30, 'low', True)]
    """
    check_count("count", count, 0)
    bags = corpus_of(bags)
    seed = seed_of(random_state)
    if count == 0:
        return []
    n_carriers = np.count_nonzero(np.diff(bags.labels.positive.indptr))
    if n_carriers < 2:
        raise InputError(f"to find suspect labels, at least two bags must have a label; got {n_carriers}")
    unlabelled = np.random.default_rng(seed).permutation(np.flatnonzero(~bags.labelled))
    rows = np.sort(np.r_[np.flatnonzero(bags.labelled), unlabelled[:SAMPLE_BAGS]])
    part = part_of(bags, rows)
    cells = heapq.nlargest(count, _doubted_cells(part, count, seed))
    return [
        Suspect(
            row=int(rows[cell.row]),
            id=part.ids[cell.row],
            label=bags.label_names[cell.label],
            given=cell.given,
            probability=cell.probability,
        )
        for cell in cells
    ]


def _doubted_cells(bags: Bags, most: int, seed: int) -> Iterator[_Cell]:
    """Up to `most` of each block of each fold."""
    workspace = Workspace(bags, is_shared=True)
    n_groups = count_groups(find_groups(workspace, bags.labelled).joined)
    n_folds = HELD_OUT_FOLDS if n_groups >= HELD_OUT_FOLDS else None  # or as many as there can be
    for split in plan_folds(workspace, bags, n_folds, seed).splits:
        fitted = fit_guide(workspace, bags.labels.hiding(split.hidden), seed)
        probabilities = fitted.probabilities(workspace.bags[split.test])
        frequencies = constant(fitted.calibration.frequencies)
        blocks = natural_blocks(probabilities)
        tasks = (
            task(
                _most_doubted,
                block(probabilities, places),
                constant(bags.labels.take(split.test[places])),
                constant(split.test[places]),
                frequencies,
                most,
            )
            for places in blocks
        )
        for cells in compute_in_order(tasks, len(blocks), "Scoring"):
            yield from cells


def _most_doubted(
    probabilities: np.ndarray, labels: Labels, rows: np.ndarray, frequencies: np.ndarray, most: int
) -> list[_Cell]:
    given = np.asarray(labels)
    doubts = _doubts(probabilities, given, frequencies)
    order = np.argsort(-doubts, axis=None, kind="stable")[: min(most, np.count_nonzero(doubts))]
    return [
        _Cell(
            doubt=float(doubts[place, label]),
            row=int(rows[place]),
            label=int(label),
            given=bool(given[place, label]),
            probability=float(probabilities[place, label]),
        )
        for place, label in zip(*np.unravel_index(order, doubts.shape), strict=True)
    ]


def _doubts(probabilities: np.ndarray, given: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The odds against each given yes or no; or 0 if those are even or less, or the fit had no idea of the label."""
    p = np.clip(probabilities.astype(float), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    odds = np.where(given == 1, (1 - p) / p, p / (1 - p))
    is_doubted = (odds > 1) & ~np.isnan(given) & (frequencies > 0)
    # A model misses a rare label far more often than a person adds it by mistake. To allow for that by the whole
    # frequency found fewer mistakes than by its root.
    weights = np.where(given == 1, np.sqrt(frequencies), 1)
    return np.where(is_doubted, weights * odds, 0)
