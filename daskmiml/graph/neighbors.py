"""Choose a search, and the public `nearest_neighbors`."""

from typing import Any

import numpy as np

from daskmiml.data.bags import Bags, as_bags
from daskmiml.data.corpus import Corpus
from daskmiml.errors import InputError, check_choice, check_count
from daskmiml.graph.exact import Neighbors, search_exact
from daskmiml.graph.space import Space
from daskmiml.kernels.selection import neighbor_indices, squared_distances
from daskmiml.runtime.tasks import compute, task

SEARCHES = ("auto", "exact")


def find_neighbors(space: Space, k: int, search: str, queries: Space | None = None) -> Neighbors:
    return search_exact(space, max(min(k, len(space)), 1), queries)


def with_self(keys: np.ndarray, rows: slice, k: int) -> np.ndarray:
    """The first k neighbours when each row counts as its own first. At distance 0 a key is just the index."""
    return np.column_stack([np.arange(rows.start, rows.stop), keys[:, : k - 1]])


def nearest_neighbors(x: Any, k: int, search: str = "auto") -> tuple[np.ndarray, np.ndarray]:
    """The Euclidean distances to each row's k nearest rows, ascending, and their indices.

    Each row is its own first neighbour, and k counts it. Other ties go to the lower index.

    >>> distances, indices = nearest_neighbors([[0.0], [3.0], [1.0]], 2)
    >>> indices.tolist(), distances[:, 1].tolist()
    ([[0, 2], [1, 2], [2, 0]], [1.0, 2.0, 1.0])
    """
    check_choice("search", search, SEARCHES)
    check_count("k", k)
    bags: Bags = as_bags(x)
    if k > len(bags.instances):
        raise InputError(f"k must be at most the number of rows, {len(bags.instances)}, got {k}")
    found = find_neighbors(Space.of(Corpus(bags), "none", across_bags=False), k - 1, search)
    parts = compute([task(_decode, keys, rows, k) for rows, keys in zip(found.rows, found.keys, strict=True)])
    distances, indices = map(np.concatenate, zip(*parts, strict=True))
    return distances, indices


def _decode(keys: np.ndarray, rows: slice, k: int) -> tuple[np.ndarray, np.ndarray]:
    keys = with_self(keys, rows, k)
    return np.sqrt(squared_distances(keys)), neighbor_indices(keys)
