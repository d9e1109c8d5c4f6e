"""Choose a search and a place for its results, and the public `nearest_neighbors`."""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bag_like import as_bags
from daskmiml.data.workspace import Workspace, identity
from daskmiml.errors import InputError, check_between, check_choice, check_count
from daskmiml.graph.approximate import LASTING, Neighbors, disk_needed, search_approximate
from daskmiml.graph.exact import fits_in_memory, search_exact
from daskmiml.graph.space import Space
from daskmiml.kernels.selection import neighbor_indices, squared_distances
from daskmiml.runtime.arrays import block, natural_blocks
from daskmiml.runtime.machine import active_client
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.scratch import Stage

SEARCHES = ("auto", "exact", "approximate")
PAIR_OVERHEAD = 30  # the work on a pair that doesn't grow with its features, counted in features
EXACT_WORK = 2e12  # up to which "auto" gives time for exactness: about 150,000 instances of 64 features


@component("search-settings")
class Search(NamedTuple):
    method: str = "auto"
    recall: float = 0.95

    def check(self) -> "Search":
        check_choice("search", self.method, SEARCHES)
        check_between("recall", self.recall, 0, 1)
        return self

    def is_exact(self, n_instances: int, n_features: int) -> bool:
        if self.method == "auto":
            return n_instances**2 * (n_features + PAIR_OVERHEAD) <= EXACT_WORK
        return self.method == "exact"


class NeighborSettings(NamedTuple):
    """All that decides the neighbours of a workspace's instances."""

    scaling: str
    across_bags: bool  # whether an instance's own bag is left out, and not just the instance
    k: int
    search: Search


def find_neighbors(workspace: Workspace, settings: NeighborSettings) -> Neighbors:
    """The neighbours of every instance. Each gets at least one key, and at most as many as there are instances."""
    space = workspace.remembered(Space.of, settings.scaling, settings.across_bags)
    scratch = workspace.scratch
    k = max(min(settings.k, len(space)), 1)
    is_exact = settings.search.is_exact(len(space), space.width)
    if is_exact:
        n_bytes = 8 * k * len(space)
        needs_disk = not fits_in_memory(space, k)
    else:
        n_bytes = disk_needed(space, k)
        needs_disk = active_client() is not None  # a worker reads for itself the cells that it needs
    on_disk = needs_disk or scratch.wants(n_bytes, lasting=True)
    if on_disk:
        scratch.require(n_bytes, lasting=True)

    def stages(name: str, lasting: bool) -> Stage | None:
        if not on_disk:
            return None
        instances = workspace.remembered(identity)
        accuracy = True if is_exact else settings.search.recall  # exact results serve any recall
        return scratch.stage(name, instances, settings.scaling, settings.across_bags, k, accuracy, lasting=lasting)

    if not is_exact:
        return search_approximate(space, k, settings.search.recall, stages)
    keys = search_exact(space, k, stages("neighbors", LASTING))
    return Neighbors(keys=keys, cell_index=None, recall=1.0)


def with_self(keys: np.ndarray, rows: slice, k: int) -> np.ndarray:
    """The first k neighbours when each row counts as its own first."""
    own_keys = np.arange(rows.start, rows.stop)  # at distance 0 a key is just the index
    return np.column_stack([own_keys, keys[:, : k - 1]])


def nearest_neighbors(
    x: Any, k: int, search: str = "auto", *, recall: float = 0.95, return_recall: bool = False
) -> Any:
    """Find each row's k nearest rows, by Euclidean distance.

    Each row is its own first neighbour, and k counts it. In an exact search other ties go to the lower index.
    The search runs on the active Dask `Client` if there is one, and otherwise on threads.

    Parameters
    ----------
    x : array-like of shape (n_rows, n_features), or Bags
        The rows, which aren't scaled. Those of bags are their instances, whichever bag they are in.
    k : int
        The number of neighbours, from 1 to n_rows.
    search : "auto", "exact" or "approximate"
        "auto" is exact up to about 150,000 rows of 64 features.
    recall : float in (0, 1)
        The share of true neighbours that an approximate search must find, as measured on a sample.
    return_recall : bool
        Whether to return that measurement too.

    Returns
    -------
    distances : float32 ndarray of shape (n_rows, k)
        Ascending in each row. They are measured directly, in an approximate search too.
    indices : int64 ndarray of shape (n_rows, k)
        The rows at those distances.
    measured_recall : float
        Only with `return_recall`. It is 1 after an exact search.

    Examples
    --------
    >>> x = [[0.0], [3.0], [1.0]]
    >>> distances, indices = nearest_neighbors(x, 2)
    >>> indices.tolist()
    [[0, 2], [1, 2], [2, 0]]
    >>> distances.tolist()
    [[0.0, 1.0], [0.0, 2.0], [0.0, 1.0]]

    An approximate search can say how much it found:

    >>> x = np.random.default_rng(0).normal(size=(2000, 4))
    >>> distances, indices, measured = nearest_neighbors(x, 10, "approximate", recall=0.9, return_recall=True)
    >>> measured >= 0.9
    True
    """
    check_count("k", k)
    bags = as_bags(x)
    n_rows = len(bags.instance_column)
    if k > n_rows:
        raise InputError(f"k must be at most the number of rows, {n_rows}, got {k}")
    checked_search = Search(method=search, recall=recall).check()
    settings = NeighborSettings(scaling="none", across_bags=False, k=k - 1, search=checked_search)
    workspace = Workspace(bags)  # held to the end, since a temporary scratch folder goes with it
    found = find_neighbors(workspace, settings)

    distances = np.empty((n_rows, k), np.float32)
    indices = np.empty((n_rows, k), np.int64)
    ranges = natural_blocks(found.keys)
    tasks = (task(_decode, block(found.keys, rows), rows, k) for rows in ranges)
    for rows, decoded in zip(ranges, compute_in_order(tasks, len(ranges)), strict=True):
        distances[rows] = decoded.distances
        indices[rows] = decoded.indices
    if return_recall:
        return distances, indices, found.recall
    return distances, indices


class _Decoded(NamedTuple):
    distances: np.ndarray
    indices: np.ndarray


def _decode(keys: np.ndarray, rows: slice, k: int) -> _Decoded:
    keys = with_self(keys, rows, k)
    return _Decoded(distances=np.sqrt(squared_distances(keys)), indices=neighbor_indices(keys))
