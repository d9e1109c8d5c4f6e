"""Fit ridge heads on embeddings: exactly on a sample, or from blockwise Gram matrices on any number of bags."""

from collections.abc import Sequence

import numpy as np
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.embedding.pooled import embed
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.pooling import Pool
from daskmiml.kernels.ridge import fit_exact, fit_from_equations, normal_equations
from daskmiml.runtime.tasks import constant, keep, task, thread_count

SHARPNESS = {"mean": 0.5, "max": 0.5, "centroid": 1.0, "extremes": 1.0}  # of the kernel between bags


def exact_heads(bags: Bags, pools: Sequence[Pool]) -> list[Delayed]:
    """A task for each pool that gives its `Fit`, with every one of these labelled bags a landmark."""
    _, blocks = embed(bags, pools)
    targets = constant(bags.labels.targets())
    return [
        task(fit_exact, task(np.concatenate, [part[p] for part in blocks]), targets, SHARPNESS[pool.kind])
        for p, pool in enumerate(pools)
    ]


def landmark_heads(
    bags: Bags, pools: Sequence[Pool], strengths: Sequence[float], landmark_rows: np.ndarray, held_rows: np.ndarray
) -> list[Delayed]:
    """The same for any number of labelled bags. Both sets of rows ascend; `held_rows` get held-out scores."""
    ranges, blocks = embed(bags, pools, 12 * len(landmark_rows))
    blocks = keep(blocks, "Embedding")
    labels = [constant(bags.labels.take(rows)) for rows in ranges]
    held_targets = constant(bags.labels.take(held_rows).targets())
    fits = []
    for p, (pool, strength) in enumerate(zip(pools, strengths, strict=True)):
        landmarks = task(Landmarks.at, _pick(blocks, ranges, p, landmark_rows), SHARPNESS[pool.kind])
        # A few running sums, and not a matrix for each block, are all that is ever in memory.
        sums: list[Delayed | None] = [None] * min(-(-thread_count() // len(pools)), len(blocks))
        for b, part in enumerate(blocks):
            sums[b % len(sums)] = task(_add_equations, sums[b % len(sums)], part[p], labels[b], landmarks)
        held = _pick(blocks, ranges, p, held_rows)
        fits.append(task(fit_from_equations, task(sum, sums), landmarks, strength, held, held_targets))
    return fits


def _pick(blocks: list[Delayed], ranges: list[slice], pool: int, rows: np.ndarray) -> Delayed:
    cuts = np.split(rows, np.searchsorted(rows, [part.stop for part in ranges[:-1]]))
    parts = [task(_rows_of, b, pool, c - r.start) for b, r, c in zip(blocks, ranges, cuts, strict=True) if len(c)]
    return task(np.concatenate, parts)


def _rows_of(embeddings: list[np.ndarray], pool: int, rows: np.ndarray) -> np.ndarray:
    return embeddings[pool][rows]


def _add_equations(
    total: np.ndarray | None, embeddings: np.ndarray, labels: Labels, landmarks: Landmarks
) -> np.ndarray:
    equations = normal_equations(embeddings, labels.targets(), landmarks)
    return equations if total is None else np.add(equations, total, out=equations)
