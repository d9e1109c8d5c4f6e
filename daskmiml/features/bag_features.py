"""The features of bags as Dask tasks, a block of instances at a time."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.regroup import merge_by_bag, offsets_within
from daskmiml.features.pools import Pool, finish_block, maximum_columns, merge_partials, pool_block
from daskmiml.runtime.arrays import Blocked, block, row_bytes
from daskmiml.runtime.blocks import cut_bags
from daskmiml.runtime.tasks import compute, share, task

FEWEST_INSTANCES = 2048  # in a block; fewer would spend more time on scheduling than on affinities


class FeatureBlocks(NamedTuple):
    ranges: list[slice]  # of bags
    tasks: list[Any]  # for each range, a list with each pool's features


def feature_blocks(bags: Bags, pools: Sequence[Pool], bag_bytes: int = 0, budget: int = 0) -> FeatureBlocks:
    """`bag_bytes` is the memory that the caller's own task will need for each bag. `budget` is as in `cut`."""
    is_maximum = maximum_columns(pools)
    bytes_per_bag = 8 * len(is_maximum) + bag_bytes  # the partial results and the finished ones, in float32
    bytes_per_instance = row_bytes(bags.instance_column) + int(bytes_per_bag / bags.sizes.mean())
    blocks = cut_bags(bags.offsets, bytes_per_instance, least=FEWEST_INSTANCES, budget=budget)
    shared_pools = share(list(pools), len(blocks))
    pieces = [
        task(pool_block, block(bags.instance_column, rows), offsets_within(bags.offsets, rows), shared_pools)
        for rows in blocks
    ]
    merge = partial(merge_partials, is_maximum)
    merged = merge_by_bag(pieces, blocks, bags.offsets, merge)
    finished = [task(finish_block, partials, shared_pools) for partials in merged.blocks]
    return FeatureBlocks(merged.ranges, finished)


def features_now(bags: Bags, pools: Sequence[Pool]) -> list[np.ndarray]:
    """Each pool's features of a few bags, in this process."""
    blocks = compute(feature_blocks(bags, pools).tasks)
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


class BagFeatures:
    """Bags that are to be scored, with the features that any member wants. All come from one pass over the bags."""

    def __init__(self, bags: Bags, pools: Sequence[Pool], bag_bytes: int, fitted_rows: np.ndarray | None) -> None:
        self.bags = bags
        self.fitted_rows = fitted_rows  # their rows among the bags that the model was fitted on; None if they are new
        self._pools = list(pools)
        self._bag_bytes = bag_bytes

    def mapped(self, pool: Pool, function: Callable[[Any, np.ndarray], np.ndarray], model: Any, width: int) -> Blocked:
        """`function(model, features)` for each block of the pool's features. The model travels only once."""
        place = self._pools.index(pool)
        shared_model = share(model, len(self._blocks.tasks))
        results = [task(_apply, function, shared_model, features, place) for features in self._blocks.tasks]
        return Blocked.over(self._blocks.ranges, results, width)

    @cached_property
    def _blocks(self) -> FeatureBlocks:
        return feature_blocks(self.bags, self._pools, self._bag_bytes)


def _apply(function: Callable[[Any, np.ndarray], np.ndarray], model: Any, features: list[Any], place: int) -> Any:
    return function(model, features[place])
