"""Choose a search and a place for its results, and the public `nearest_neighbors`."""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import as_bags
from daskmiml.data.workspace import Workspace, identity
from daskmiml.errors import InputError, check_between, check_choice, check_count
from daskmiml.graph.approximate import Index, disk_needed, search_approximate
from daskmiml.graph.exact import fits_in_memory, search_exact
from daskmiml.graph.space import Space
from daskmiml.kernels.selection import neighbor_indices, squared_distances
from daskmiml.runtime.arrays import LazyArray, block, natural_blocks
from daskmiml.runtime.machine import active_client
from daskmiml.runtime.tasks import compute_in_order, task
from daskmiml.storage.scratch import Stage

SEARCHES = ("auto", "exact", "approximate")
EXACT_WORK = 2e12  # instances² × (features + 30), up to which "auto" is exact


@component("search-settings")
class Search(NamedTuple):
    method: str = "auto"
    recall: float = 0.95

    def check(self) -> "Search":
        check_choice("search", self.method, SEARCHES)
        check_between("recall", self.recall, 0, 1)
        return self

    def is_exact(self, n: int, width: int) -> bool:
        return self.method == "exact" or (self.method == "auto" and n**2 * (width + 30) <= EXACT_WORK)


class Neighbors(NamedTuple):
    keys: LazyArray  # (n, k), ascending in each row and padded with NO_LIMIT
    index: Index | None  # type: ignore[assignment]
    recall: float


def find_neighbors(workspace: Workspace, scaling: str, across_bags: bool, k: int, search: Search) -> Neighbors:
    space, scratch = workspace.remembered(Space.of, scaling, across_bags), workspace.scratch
    k, exact = max(min(k, len(space)), 1), search.is_exact(len(space), space.width)
    n_bytes = 8 * k * len(space) if exact else disk_needed(space, k)
    # A worker reads the cells that it needs for itself, so on a cluster they must be on disk.
    on_disk = not fits_in_memory(space, k) if exact else active_client() is not None
    if on_disk := on_disk or scratch.wants(n_bytes, lasting=True):
        scratch.require(n_bytes, lasting=True)

    def stages(name: str, lasting: bool) -> Stage | None:
        settings = scaling, across_bags, k, exact or search.recall
        return scratch.stage(name, workspace.remembered(identity), *settings, lasting=lasting) if on_disk else None

    if exact:
        return Neighbors(search_exact(space, k, stages("neighbors", True)), None, 1.0)
    return Neighbors(*search_approximate(space, k, search.recall, stages))


def with_self(keys: np.ndarray, rows: slice, k: int) -> np.ndarray:
    """The first k neighbours when each row counts as its own first. At distance 0 a key is just the index."""
    return np.column_stack([np.arange(rows.start, rows.stop), keys[:, : k - 1]])


def nearest_neighbors(
    x: Any, k: int, search: str = "auto", *, recall: float = 0.95, return_recall: bool = False
) -> Any:
    """The Euclidean distances to each row's k nearest rows, ascending, and their indices.

    Each row is its own first neighbour, and k counts it. In an exact search other ties go to the lower index.
    An approximate one finds at least the share `recall` of the true neighbours, as measured on a sample;
    `return_recall` adds that measurement to the result.

    >>> distances, indices = nearest_neighbors([[0.0], [3.0], [1.0]], 2)
    >>> indices.tolist(), distances[:, 1].tolist()
    ([[0, 2], [1, 2], [2, 0]], [1.0, 2.0, 1.0])
    """
    check_count("k", k)
    bags = as_bags(x)
    if k > (n := len(bags.instance_column)):
        raise InputError(f"k must be at most the number of rows, {n}, got {k}")
    workspace = Workspace(bags)
    found = find_neighbors(workspace, "none", False, k - 1, Search(search, recall).check())
    distances, indices, blocks = np.empty((n, k), np.float32), np.empty((n, k), np.int64), natural_blocks(found.keys)
    parts = compute_in_order((task(_decode, block(found.keys, rows), rows, k) for rows in blocks), len(blocks))
    for rows, part in zip(blocks, parts, strict=True):
        distances[rows], indices[rows] = part
    return (distances, indices, found.recall) if return_recall else (distances, indices)


def _decode(keys: np.ndarray, rows: slice, k: int) -> tuple[np.ndarray, np.ndarray]:
    keys = with_self(keys, rows, k)
    return np.sqrt(squared_distances(keys)), neighbor_indices(keys)
