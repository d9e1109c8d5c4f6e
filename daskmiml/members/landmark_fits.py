"""Ridge heads on any number of labelled bags: each block's features are added into the normal equations.

A held-out bag's whole group must be taken out of them again. A small group is taken out in closed form, which is cubic
in its bags. A large one's own equations are subtracted, and the rest solved anew. So the cost stays linear.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.data.groups import in_whole_groups, with_their_groups
from daskmiml.features.bag_features import FeatureBlocks, feature_blocks
from daskmiml.features.kept import kept_blocks, kept_features
from daskmiml.features.pools import Pool
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.members.kernel_ridge import Equations, Fit, Solution, fit_from_equations, scores_without
from daskmiml.members.training import Training
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute, compute_in_order, constant, keep, share, task

EQUATION_BLOCK_BYTES = 130_000_000  # a block's equations are as large however few bags it has, so blocks are large
LARGE_GROUP = 1000  # bags; about here the two ways to take a group out cost the same
RUN_BAGS = 2000  # of small groups, whose features are in memory together: as many as the landmarks' were
FITTING = "Fitting members"


class Head(NamedTuple):
    """What is settled before the labels are fitted."""

    pool: Pool
    landmarks: Landmarks
    strength: float


def fit_on_landmarks(training: Training, heads: list[Head]) -> list[Fit]:
    """With held-out scores for the training's `held_places`."""
    blocks = kept_blocks(training.workspace, training.labelled_rows, _pools(heads), *_block_bytes(heads))
    equations = _summed_equations(training, heads, np.arange(len(training.labelled)), blocks)
    related = with_their_groups(training.held_places, training.groups)
    group_sizes = np.bincount(training.groups)[training.groups[related]]
    if group_sizes.max() == 1:
        return _fits_without_groups(training, heads, equations)

    totals = [share(each, 2) for each in equations]
    held_out = np.empty((len(heads), *training.truth.shape), np.float32)
    is_large = group_sizes > LARGE_GROUP
    for group in np.unique(training.groups[related[is_large]]):
        is_own = training.groups[training.held_places] == group
        held_out[:, is_own] = _without_a_large_group(training, heads, totals, group)

    solves = [
        task(Solution.of, total, constant(head.landmarks), head.strength)
        for head, total in zip(heads, totals, strict=True)
    ]
    solutions = keep(solves, FITTING)
    in_small_groups = related[~is_large]
    for run in in_whole_groups(training.groups[in_small_groups], RUN_BAGS) if len(in_small_groups) else []:
        places = np.sort(in_small_groups[run])
        is_own = np.isin(training.held_places, places)
        held_out[:, is_own] = _without_small_groups(training, heads, solutions, places)
    models = compute([task(Solution.model, solution) for solution in solutions])
    return list(map(Fit, models, held_out))


def _fits_without_groups(training: Training, heads: list[Head], equations: list[Equations]) -> list[Fit]:
    features = _features(training, heads, training.held_places)
    targets = constant(training.labelled.labels.targets(training.held_places))
    tasks = [
        task(fit_from_equations, constant(total), constant(head.landmarks), head.strength, own, targets)
        for head, total, own in zip(heads, equations, features, strict=True)
    ]
    return compute(tasks, FITTING)


def _without_small_groups(
    training: Training, heads: list[Head], solutions: list[Delayed], places: np.ndarray
) -> list[np.ndarray]:
    """Each head's scores for the held-out ones among these places, which make up whole groups."""
    targets = constant(training.labelled.labels.targets(places))
    groups = constant(training.groups[places])
    tasks = [
        task(Solution.held_out, solution, features, targets, groups)
        for solution, features in zip(solutions, _features(training, heads, places), strict=True)
    ]
    is_held = np.isin(places, training.held_places)
    return [scores[is_held] for scores in compute(tasks, FITTING)]


def _without_a_large_group(
    training: Training, heads: list[Head], totals: list[Delayed], group: int
) -> list[np.ndarray]:
    """Each head's scores for the group's held-out bags."""
    places = np.flatnonzero(training.groups == group)
    blocks = feature_blocks(training.labelled[places], _pools(heads), *_block_bytes(heads))
    equations = _summed_equations(training, heads, places, blocks)
    features = _features(training, heads, np.intersect1d(places, training.held_places))
    tasks = [
        task(scores_without, total, constant(part), constant(head.landmarks), head.strength, own)
        for head, total, part, own in zip(heads, totals, equations, features, strict=True)
    ]
    return compute(tasks, FITTING)


def _pools(heads: list[Head]) -> list[Pool]:
    return [head.pool for head in heads]


def _features(training: Training, heads: list[Head], places: np.ndarray) -> list[Delayed]:
    return kept_features(training.workspace, training.labelled_rows[places], _pools(heads))


def _block_bytes(heads: list[Head]) -> tuple[int, int]:
    """What each bag's row of the kernel takes, and the most for a block."""
    budget = min(memory_per_thread() // 6, EQUATION_BLOCK_BYTES)  # the rest is for the equations themselves
    return 8 * len(heads[0].landmarks.partners), budget


def _summed_equations(
    training: Training, heads: list[Head], places: np.ndarray, blocks: FeatureBlocks
) -> list[Equations]:
    """Of the labelled bags at `places`, whose features are in `blocks`."""
    labels = training.labelled.labels

    def targets(rows: slice) -> sp.csr_array | np.ndarray:
        return labels.targets(places[rows]) if labels.unknown.nnz else labels.positive[places[rows]]

    shared_landmarks = share([head.landmarks for head in heads], 2)
    tasks = (
        task(_equations, features, constant(targets(rows)), shared_landmarks)
        for rows, features in zip(blocks.ranges, blocks.tasks, strict=True)
    )
    results = compute_in_order(tasks, len(blocks.tasks), FITTING, per_thread=1)
    totals = [Equations(np.array(first.gram), np.array(first.moments)) for first in next(results)]
    for parts in results:
        for total, part in zip(totals, parts, strict=True):
            total.gram[:] += part.gram
            total.moments[:] += part.moments
    return totals


def _equations(
    features: list[np.ndarray], targets: sp.csr_array | np.ndarray, landmarks: list[Landmarks]
) -> list[Equations]:
    return [Equations.of(own, targets, marks) for own, marks in zip(features, landmarks, strict=True)]
