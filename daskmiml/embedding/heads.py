"""Fit ridge heads on embeddings, exactly or from blockwise Gram matrices, and the readout of instances."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.embedding.pooled import embed, embed_now
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.pooling import Pool, View
from daskmiml.kernels.ridge import Equations, Fit, fit_exact, fit_from_equations
from daskmiml.kernels.witness import Fold, fit_readout, readout_penalty
from daskmiml.runtime.blocks import between
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute, compute_in_order, constant, share, task

SHARPNESS = {"mean": 0.5, "max": 0.5, "centroid": 1.0, "extremes": 1.0}  # of the kernel between bags
WITNESS_FOLDS = 4
EQUATION_BLOCK_BYTES = 130_000_000
FITTING = "Fitting members"


def exact_heads(bags: Bags, pools: Sequence[Pool], strengths: Sequence[float | None], stage: str) -> list[Fit]:
    """Each pool's head, with every one of these labelled bags a landmark. A strength of None is chosen."""
    _, blocks = embed(bags, pools)
    targets = constant(bags.labels.targets())
    embeddings = (task(np.concatenate, [part[p] for part in blocks]) for p in range(len(pools)))
    tasks = [
        task(fit_exact, x, targets, SHARPNESS[pool.kind], strength)
        for x, pool, strength in zip(embeddings, pools, strengths, strict=True)
    ]
    return compute(tasks, stage)


def landmark_heads(
    bags: Bags, pools: Sequence[Pool], strengths: Sequence[float], landmark_rows: np.ndarray, held_rows: np.ndarray
) -> list[Fit]:
    """The same for any number of labelled bags, of which `held_rows` get held-out scores.

    No embedding is kept: each block's are made, added into the normal equations and dropped.
    """
    held_targets = constant(bags.labels.take(held_rows).targets())
    rows = np.union1d(landmark_rows, held_rows)
    at_landmarks, at_held = np.searchsorted(rows, landmark_rows), np.searchsorted(rows, held_rows)
    # All the members at once where memory allows, which keeps the threads busy; otherwise one by one.
    together = memory_per_thread() > 200 * len(landmark_rows) ** 2
    fits: list[Fit] = []
    for group in [slice(None)] if together else between(np.arange(len(pools) + 1)):
        points = embed_now(bags[rows], pools[group])
        marks = [
            Landmarks.at(x[at_landmarks], SHARPNESS[pool.kind]) for x, pool in zip(points, pools[group], strict=True)
        ]
        sums = _summed_equations(bags, pools[group], marks)
        solves = [
            task(fit_from_equations, constant(total), constant(landmarks), strength, constant(x[at_held]), held_targets)
            for total, landmarks, strength, x in zip(sums, marks, strengths[group], points, strict=True)
        ]
        fits += compute(solves, FITTING)
    return fits


def fit_witnesses(bags: Bags, view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The instance readout, its intercepts, and each bag's best score from a readout that never saw the bag.

    The bags must be in memory and in random order: the folds are runs of them.
    """
    shared, n_labels = constant(view), bags.labels.shape[1]
    parts = (bags[rows] for rows in between(np.linspace(0, len(bags), min(WITNESS_FOLDS, len(bags)) + 1)))
    folds = [task(Fold.of, *map(constant, (p.instances, p.offsets, p.labels.positive)), shared) for p in parts]
    penalty = task(readout_penalty, shared)
    held_out = [
        task(Fold.best_scores, fold, task(fit_readout, folds[:f] + folds[f + 1 :], penalty, n_labels))
        for f, fold in enumerate(folds)
    ]
    readout, *best = compute([task(fit_readout, folds, penalty, n_labels), *held_out], "Finding key instances")
    return np.ascontiguousarray(readout[:-1]), readout[-1].copy(), np.concatenate(best)


def _summed_equations(bags: Bags, pools: Sequence[Pool], marks: list[Landmarks]) -> list[Equations]:
    """A block's equations are as large however few bags it has, so these blocks are larger than most."""
    budget = min(memory_per_thread() // 6, EQUATION_BLOCK_BYTES)
    ranges, blocks = embed(bags, pools, 8 * len(marks[0].partners), budget)
    shared = share(marks, 2)
    tasks = (task(_equations, x, constant(bags.labels.take(r)), shared) for r, x in zip(ranges, blocks, strict=True))
    results = compute_in_order(tasks, len(blocks), FITTING, per_thread=1)
    totals = [Equations(*map(np.array, first)) for first in next(results)]
    for parts in results:
        for total, part in zip(chain(*totals), chain(*parts), strict=True):
            total += part
    return totals


def _equations(embeddings: list[np.ndarray], labels: Labels, marks: list[Landmarks]) -> list[Equations]:
    targets = labels.targets() if labels.unknown.nnz else labels.positive
    return [Equations.of(x, targets, landmarks) for x, landmarks in zip(embeddings, marks, strict=True)]
