"""The novelty of each row, by a MuENLForest that is grown in parallel."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.discovery.settings import ForestSettings
from daskmiml.kernels import forest
from daskmiml.kernels.forest import Trees
from daskmiml.runtime.resources import thread_count
from daskmiml.runtime.tasks import compute, constant, task

MAJORITY = 0.5  # the papers flag a row when more than half of the trees do
SCORE_SHARE = 0.25  # of the points' variance, that the label scores get whatever their number and scale
LEAST_SCORE_VARIANCE = 0.01  # scores that hardly vary are noise, and mustn't be stretched to their full share
LEAST_DISTANCE = 1e-30  # only avoids a division by zero


@component("novelty-detector")
class Detector(NamedTuple):
    trees: Trees
    score_weight: float  # of the label scores beside the points
    familiar_distances: np.ndarray | None  # sorted, and from trees that never saw those rows; None for a vote
    threshold: float  # a higher novelty is flagged

    @property
    def is_calibrated(self) -> bool:
        return self.familiar_distances is not None

    def novelty(self, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """From 0 to 1: the share of familiar rows that are less strange, or else of trees that vote "new"."""
        rows = _forest_rows(points, scores, self.score_weight)
        inspected = forest.inspect(self.trees, rows)
        distances = inspected.distances
        familiar = self.familiar_distances
        if familiar is None:
            return inspected.votes
        ranks = np.searchsorted(familiar, distances)
        # Rows past the last familiar one share a rank, and this keeps them in order.
        beyond = np.maximum(1 - familiar[-1] / np.maximum(distances, LEAST_DISTANCE), 0)
        return (ranks + beyond) / (len(familiar) + 1)


def fit_detector(
    points: np.ndarray, scores: np.ndarray, weights: np.ndarray, settings: ForestSettings, seed: int
) -> Detector:
    """Every tree's seed is fixed first, so the forest is the same however its tasks are shared out."""
    rng = np.random.default_rng(seed)
    tree_seeds = rng.integers(2**31, size=settings.n_trees)
    n_features = points.shape[1]
    if settings.false_alarm_rate is None:
        growing = _growing_tasks(np.hstack([points, scores]), n_features, weights, settings.tree_rows, tree_seeds)
        trees = _joined(compute(growing))
        return Detector(trees=trees, score_weight=1.0, familiar_distances=None, threshold=MAJORITY)

    score_weight = _score_weight(points, scores)
    rows = _forest_rows(points, scores, score_weight)
    # Half the trees grow on each half of the rows, and measure the other half.
    halves = np.array_split(rng.permutation(len(rows)), 2)
    tree_rows = min(settings.tree_rows, len(rows) // 2)
    forests = []
    distances = []
    for own, other, own_seeds in zip(halves, reversed(halves), np.array_split(tree_seeds, 2), strict=True):
        half_forest = task(_joined, _growing_tasks(rows[own], n_features, weights[own], tree_rows, own_seeds))
        forests.append(half_forest)
        distances.append(task(_distances, half_forest, constant(rows[other])))
    trees, familiar_distances = _computed(forests, distances)
    return Detector(
        trees=trees,
        score_weight=score_weight,
        familiar_distances=familiar_distances,
        threshold=1 - settings.false_alarm_rate,
    )


def _score_weight(points: np.ndarray, scores: np.ndarray) -> float:
    point_variance = float(points.var(axis=0).sum())
    score_variance = max(float(scores.var(axis=0).sum()), LEAST_SCORE_VARIANCE)
    return float(np.sqrt(SCORE_SHARE * point_variance / score_variance))


def _forest_rows(points: np.ndarray, scores: np.ndarray, score_weight: float) -> np.ndarray:
    return np.hstack([points, np.float32(score_weight) * scores])


def _growing_tasks(
    rows: np.ndarray, n_features: int, weights: np.ndarray, tree_rows: int, seeds: np.ndarray
) -> list[Delayed]:
    """A tree takes a fraction of a millisecond, so each thread's trees share a task."""
    groups = np.array_split(seeds, min(thread_count(), len(seeds)))
    # The rows go inside each task: as a dependency they would draw all the tasks to one worker.
    return [task(forest.grow, rows, n_features, weights, tree_rows, group) for group in groups]


def _distances(trees: Trees, rows: np.ndarray) -> np.ndarray:
    distances, _ = forest.inspect(trees, rows)
    return distances


def _computed(forests: list[Delayed], distances: list[Delayed]) -> tuple[Trees, np.ndarray]:
    """One forest and its sorted distances, from a single run so that no tree grows twice."""
    results = compute(forests + distances)
    trees = _joined(results[: len(forests)])
    return trees, np.sort(np.concatenate(results[len(forests) :]))


def _joined(forests: list[Trees]) -> Trees:
    arrays = {name: np.concatenate([getattr(trees, name) for trees in forests]) for name in Trees._fields}
    return Trees(**arrays)
