"""The novelty of each row, by a MuENLForest that is grown in parallel."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.kernels import forest
from daskmiml.kernels.forest import Trees
from daskmiml.runtime.resources import thread_count
from daskmiml.runtime.tasks import compute, constant, task

SCORE_SHARE = 0.25  # of the points' variance, that the label scores get in a calibrated detector


@component("forest-settings")
class ForestSettings(NamedTuple):
    n_trees: int
    tree_rows: int
    false_alarm_rate: float | None  # None: the paper's majority vote


@component("novelty-detector")
class Detector(NamedTuple):
    trees: Trees
    emphasis: float  # on the label scores
    familiar: np.ndarray | None  # the sorted distances of familiar rows, in trees that never saw them
    threshold: float

    def novelty(self, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """From 0 to 1: the share of familiar rows that are less strange, or else of trees that vote "new"."""
        distances, votes = forest.inspect(self.trees, np.hstack([points, np.float32(self.emphasis) * scores]))
        if self.familiar is None:
            return votes
        beyond = np.maximum(1 - self.familiar[-1] / np.maximum(distances, 1e-30), 0)  # keeps the strangest in order
        return (np.searchsorted(self.familiar, distances) + beyond) / (len(self.familiar) + 1)


def fit_detector(
    points: np.ndarray, scores: np.ndarray, weights: np.ndarray, settings: ForestSettings, seed: int
) -> Detector:
    """Every tree's seed is fixed first, so the forest is the same however its tasks are shared out."""
    rng, n_features = np.random.default_rng(seed), points.shape[1]
    seeds = rng.integers(2**31, size=settings.n_trees)
    if settings.false_alarm_rate is None:
        parts = _grow(np.hstack([points, scores]), n_features, weights, settings.tree_rows, seeds)
        return Detector(_join(compute(parts)), 1.0, None, 0.5)

    spreads = [float(part.var(axis=0).sum()) for part in (points, scores)]
    emphasis = float(np.sqrt(SCORE_SHARE * spreads[0] / max(spreads[1], 0.01)))
    rows = np.hstack([points, np.float32(emphasis) * scores])
    # Half the trees grow on each half of the rows, and measure the other half.
    halves, size = np.array_split(rng.permutation(len(rows)), 2), min(settings.tree_rows, len(rows) // 2)
    forests, measured = [], []
    for own, other, own_seeds in zip(halves, halves[::-1], np.array_split(seeds, 2), strict=True):
        forests.append(task(_join, _grow(rows[own], n_features, weights[own], size, own_seeds)))
        measured.append(task(forest.inspect, forests[-1], constant(rows[other]))[0])
    *grown, first, second = compute([*forests, *measured])
    return Detector(_join(grown), emphasis, np.sort(np.r_[first, second]), 1 - settings.false_alarm_rate)


def _grow(rows: np.ndarray, n_features: int, weights: np.ndarray, size: int, seeds: np.ndarray) -> list[Delayed]:
    """A tree takes a fraction of a millisecond, so each thread's trees share a task."""
    groups = np.array_split(seeds, min(thread_count(), len(seeds)))
    # The rows go inside each task: as a dependency they would draw all the tasks to one worker.
    return [task(forest.grow, rows, n_features, weights, size, group) for group in groups]


def _join(parts: list[Trees]) -> Trees:
    return Trees(*map(np.concatenate, zip(*parts, strict=True)))
