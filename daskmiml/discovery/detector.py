"""The novelty of each row, by a MuENLForest that is grown in parallel.

The forest measures how far a row is from familiar ones. Among embeddings all rows are about equally far apart, so by
default it is given only the part of each point that no label accounts for.
"""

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
LEAST_UNEXPLAINED = 0.25  # of a point, so that a row far from all others is novel whatever its labels
LEAST_DISTANCE = 1e-30  # only avoids a division by zero


@component("novelty-detector")
class Detector(NamedTuple):
    trees: Trees
    score_weight: float  # of the label scores beside the points
    familiar_distances: np.ndarray | None  # sorted, and from trees that never saw those rows; None for a vote
    threshold: float  # a higher novelty is flagged
    middle: np.ndarray | None = None  # toward which a point shrinks as labels explain it; None leaves it whole

    @property
    def is_calibrated(self) -> bool:
        return self.familiar_distances is not None

    def novelty(self, points: np.ndarray, scores: np.ndarray, explained: np.ndarray) -> np.ndarray:
        """From 0 to 1: the share of familiar rows that are less strange, or else of trees that vote "new"."""
        rows = _forest_rows(_unexplained(points, explained, self.middle), scores, self.score_weight)
        inspected = forest.inspect(self.trees, rows)
        distances = inspected.distances
        familiar = self.familiar_distances
        if familiar is None:
            return inspected.votes
        ranks = np.searchsorted(familiar, distances)
        # Rows past the last familiar one share a rank, and this keeps them in order.
        beyond = np.maximum(1 - familiar[-1] / np.maximum(distances, LEAST_DISTANCE), 0)
        return (ranks + beyond) / (len(familiar) + 1)


class DetectorFit(NamedTuple):
    detector: Detector
    novelty: np.ndarray  # of the rows that it was fitted on, by trees that never saw them; 0 for a vote


def fit_detector(
    points: np.ndarray,
    scores: np.ndarray,
    explained: np.ndarray | None,
    weights: np.ndarray,
    settings: ForestSettings,
    seed: int,
) -> DetectorFit:
    """Every tree's seed is fixed first, so the forest is the same however its tasks are shared out."""
    rng = np.random.default_rng(seed)
    tree_seeds = rng.integers(2**31, size=settings.n_trees)
    n_features = points.shape[1]
    if settings.false_alarm_rate is None:
        growing = _growing_tasks(np.hstack([points, scores]), n_features, weights, settings.tree_rows, tree_seeds)
        trees = _joined(compute(growing))
        detector = Detector(trees=trees, score_weight=1.0, familiar_distances=None, threshold=MAJORITY)
        return DetectorFit(detector=detector, novelty=np.zeros(len(points)))

    middle = None if explained is None else np.median(points, axis=0)
    points = _unexplained(points, explained, middle)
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
    results = compute(forests + distances)  # in a single run, so that no tree grows twice
    held_out = np.empty(len(rows))
    held_out[np.concatenate(halves[::-1])] = np.concatenate(results[len(forests) :])
    familiar_distances = np.sort(held_out)
    detector = Detector(
        trees=_joined(results[: len(forests)]),
        score_weight=score_weight,
        familiar_distances=familiar_distances,
        threshold=1 - settings.false_alarm_rate,
        middle=middle,
    )
    return DetectorFit(detector=detector, novelty=np.searchsorted(familiar_distances, held_out) / len(rows))


def _unexplained(points: np.ndarray, explained: np.ndarray | None, middle: np.ndarray | None) -> np.ndarray:
    if middle is None or explained is None:
        return points
    shares = 1 - (1 - LEAST_UNEXPLAINED) * explained
    return (points - middle) * shares[:, None]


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


def _joined(forests: list[Trees]) -> Trees:
    arrays = {name: np.concatenate([getattr(trees, name) for trees in forests]) for name in Trees._fields}
    return Trees(**arrays)
