"""Features that a workspace keeps, so that each bag's are computed once for all folds and refits."""

import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.data import workspace as stages
from daskmiml.data.workspace import Workspace
from daskmiml.features.bag_features import FeatureBlocks, feature_blocks
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.pools import MeanPool, Pool
from daskmiml.runtime.arrays import SMALL_BYTES, places_by_value
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.resources import memory_per_thread, thread_count
from daskmiml.runtime.tasks import compute, constant, keep, task

POOLING = "Pooling bags"


class Recipe(NamedTuple):
    """Pools on one landmark map."""

    scaling: str
    sharpness: float  # of its affinities
    pools: tuple[type[Pool], ...]


def fit_pools(sample: np.ndarray, recipe: Recipe, n_landmarks: int) -> list[Pool]:
    feature_map = LandmarkMap.fit(sample, n_landmarks, recipe.sharpness, recipe.scaling)
    return [kind(feature_map.whitened() if kind is MeanPool else feature_map) for kind in recipe.pools]


def pools_of(workspace: Workspace, recipes: tuple[Recipe, ...], n_landmarks: int) -> list[Pool]:
    """A stage for `Workspace.remembered`."""
    sample = constant(workspace.remembered(stages.sample))
    tasks = [task(fit_pools, sample, constant(recipe), n_landmarks) for recipe in recipes]
    return [pool for pools in compute(tasks, "Choosing landmarks") for pool in pools]


def kept_features(workspace: Workspace, rows: np.ndarray, pools: Sequence[Pool]) -> list[Delayed]:
    """For each pool, a task that gives the features of a few of the workspace's bags."""
    shelf = workspace.remembered(Shelf, False)
    if shelf.n_bytes > min(SMALL_BYTES, memory_per_thread() * thread_count() // 4):
        shelf = Shelf(workspace, False)  # the workspace's is full, and this one lasts only for these tasks
    shelf.fill(workspace, rows, pools)
    return [shelf.features(pool, rows) for pool in pools]


def kept_blocks(
    workspace: Workspace, rows: np.ndarray, pools: Sequence[Pool], bag_bytes: int, budget: int
) -> FeatureBlocks:
    """As `feature_blocks`, for any number of the workspace's bags. A single fit reads them once, and keeps none."""
    if not workspace.is_shared:
        return feature_blocks(workspace.bags[rows], pools, bag_bytes, budget)
    feature_bytes = 4 * sum(pool.width for pool in pools)
    # Each fold may pick other pools, so leave room for as many again.
    shelf = workspace.remembered(Shelf, workspace.scratch.wants(2 * len(rows) * feature_bytes))
    shelf.fill(workspace, rows, pools)
    ranges = cut(len(rows), 2 * feature_bytes + bag_bytes, budget=budget)
    tasks = [task(list, [shelf.features(pool, rows[part]) for pool in pools]) for part in ranges]
    return FeatureBlocks(ranges, tasks)


class _Block(NamedTuple):
    rows: np.ndarray  # of the workspace's bags, ascending
    result: Delayed  # their features, by pool
    place: int  # of the pool in that result


class Shelf:
    """The blocks of features that have been computed so far: in the workers' memory, or in scratch space."""

    def __init__(self, workspace: Workspace, on_disk: bool) -> None:
        self.on_disk = on_disk
        self.n_bytes = 0
        self._blocks: dict[Pool, list[_Block]] = {}

    def fill(self, workspace: Workspace, rows: np.ndarray, pools: Sequence[Pool]) -> None:
        """Compute what is missing. Pools that lack the same bags share one pass over them."""
        groups: dict[bytes, list[Pool]] = {}
        for pool in pools:
            groups.setdefault(np.setdiff1d(rows, self._rows_of(pool)).tobytes(), []).append(pool)
        for key, group in groups.items():
            missing = np.frombuffer(key, rows.dtype)
            if len(missing):
                self._add(workspace, missing, group)

    def features(self, pool: Pool, rows: np.ndarray) -> Delayed:
        blocks = self._blocks[pool]
        present = self._rows_of(pool)
        order = np.argsort(present, kind="stable")
        positions = order[np.searchsorted(present, rows, sorter=order)]
        starts = np.cumsum([0, *(len(block.rows) for block in blocks)])
        sources = []
        picks = []
        for number, targets in places_by_value(np.searchsorted(starts, positions, "right") - 1):
            sources.append(blocks[number].result)
            picks.append(_Pick(blocks[number].place, positions[targets] - starts[number], targets))
        return task(_gather, sources, constant(picks), len(rows), pool.width)

    def _rows_of(self, pool: Pool) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(block.rows for block in self._blocks.get(pool, []))])

    def _add(self, workspace: Workspace, rows: np.ndarray, pools: list[Pool]) -> None:
        blocks = feature_blocks(workspace.bags[rows], pools)
        n_bytes = 4 * len(rows) * sum(pool.width for pool in pools)
        results = _saved(workspace, blocks, n_bytes) if self.on_disk else keep(blocks.tasks, POOLING)
        for place, pool in enumerate(pools):
            new = [_Block(rows[part], result, place) for part, result in zip(blocks.ranges, results, strict=True)]
            self._blocks.setdefault(pool, []).extend(new)
        self.n_bytes += n_bytes


class _Pick(NamedTuple):
    place: int  # of the pool in a block
    rows: np.ndarray  # of that block
    targets: np.ndarray  # their rows in the result


def _saved(workspace: Workspace, blocks: FeatureBlocks, n_bytes: int) -> list[Delayed]:
    workspace.scratch.require(n_bytes)
    stage = workspace.scratch.stage("features", uuid.uuid4())  # a later run asks for other bags, so none is resumed
    by_start = {rows.start: features for rows, features in zip(blocks.ranges, blocks.tasks, strict=True)}

    def same_ranges(_unfinished: slice) -> list[slice]:
        return blocks.ranges  # the stage is new, so all of it is unfinished

    def features_to_save(rows: slice) -> Delayed:
        return task(tuple, by_start[rows.start])

    n_bags = blocks.ranges[-1].stop
    _, loads = stage.run(n_bags, same_ranges, features_to_save, POOLING)
    return loads


def _gather(sources: list[Any], picks: list[_Pick], n_rows: int, width: int) -> np.ndarray:
    features = np.empty((n_rows, width), np.float32)
    for source, pick in zip(sources, picks, strict=True):
        features[pick.targets] = source[pick.place][pick.rows]
    return features
