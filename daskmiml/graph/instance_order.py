"""Bring neighbours that were found in the order of cells back into the order of the instances.

A *result* is an int64 row: an instance's index, and then its k keys. Results are grouped by ranges of the index, so
a reader fetches the few groups that cover its rows and sorts only those.
"""

import math

import numpy as np
from dask.delayed import Delayed

from daskmiml.errors import StoreError
from daskmiml.runtime.arrays import LazyArray, Rows, block, natural_blocks, row_numbers
from daskmiml.runtime.tasks import compute_in_order, constant, task
from daskmiml.storage.shuffle import Grouped, MadeBlock, count_groups

GROUP_ROWS = 2048  # larger groups need fewer counts from each block, but a reader fetches more that it doesn't want

# The columns of a result.
INDEX = 0
KEYS = slice(1, None)


def as_results(indices: np.ndarray, keys: np.ndarray, n_instances: int) -> MadeBlock:
    """One block of the array that `InInstanceOrder` reads."""
    order = np.argsort(indices)
    places = np.argsort(order)
    results = np.empty((len(keys), 1 + keys.shape[1]), np.int64)
    results[:, INDEX] = indices[order]
    results[places, KEYS] = keys  # scattered, since gathering would make another copy
    n_groups = math.ceil(n_instances / GROUP_ROWS)
    return MadeBlock(values=results, group_counts=count_groups(indices // GROUP_ROWS, n_groups))


class InInstanceOrder(LazyArray):
    """(n, k): the keys of each instance."""

    def __init__(self, results: Grouped) -> None:
        self.results = results
        self.shape = (len(results), results.shape[1] - 1)
        self.dtype = results.dtype

    def block(self, rows: Rows) -> Delayed:
        numbers = row_numbers(rows)
        first_group = int(numbers.min()) // GROUP_ROWS
        end_group = int(numbers.max()) // GROUP_ROWS + 1
        covering = slice(first_group * GROUP_ROWS, min(end_group * GROUP_ROWS, len(self)))
        return task(_keys_in_order, self.results.block(covering), covering, constant(rows))

    def sampled(self, rows: np.ndarray) -> np.ndarray:
        """The keys of some distinct rows from all over, in one pass that needs no regrouping."""
        stored = self.results.sorted_blocks
        ranges = natural_blocks(stored)
        tasks = (task(_results_of, block(stored, part), rows) for part in ranges)
        found = np.concatenate(list(compute_in_order(tasks, len(ranges), "Measuring recall")))
        ascending = found[np.argsort(found[:, INDEX])]
        ranks = np.argsort(np.argsort(rows))
        return ascending[ranks, KEYS]


def _results_of(results: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return results[np.isin(results[:, INDEX], rows)]


def _keys_in_order(results: np.ndarray, covering: slice, rows: Rows) -> np.ndarray:
    order = np.argsort(results[:, INDEX])
    if not np.array_equal(results[order, INDEX], row_numbers(covering)):
        raise StoreError("the neighbours on disk don't fit together; delete the scratch or cache folder")
    places = order[row_numbers(rows) - covering.start]
    return results[places, KEYS]
