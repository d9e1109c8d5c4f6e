"""Bags in memory with what a stream knows about each: the unit of a batch and of the model's history."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.runtime.arrays import TEXT


class Rows(NamedTuple):
    values: np.ndarray  # the instances
    sizes: np.ndarray
    ids: np.ndarray
    weights: np.ndarray  # for sampling; they decay as labels are added
    marks: np.ndarray  # for reference rows their labels, NaN where unknown; for stream rows their estimates
    topics: np.ndarray  # the discovered label that a row is a member of, or -1
    cells: np.ndarray  # each stream row's nearest landmark

    @classmethod
    def of(cls, bags: Bags, marks: np.ndarray, largest: int) -> "Rows":
        """Bags with more than `largest` instances are thinned evenly."""
        n, sizes = len(bags), np.minimum(bags.sizes, largest)
        members = np.repeat(bags.offsets[:-1], sizes) + _places(sizes) * np.repeat(bags.sizes, sizes) // np.repeat(
            sizes, sizes
        )
        ids = np.array(bags.ids, TEXT)
        return cls(bags.instances[members], sizes, ids, np.ones(n), marks, np.full(n, -1), np.zeros(n, int))

    @property
    def offsets(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.sizes)]

    @property
    def size(self) -> int:
        return len(self.sizes)

    def take(self, key: np.ndarray | slice) -> "Rows":
        sizes = self.sizes[key]
        members = np.repeat(self.offsets[:-1][key], sizes) + _places(sizes)
        return Rows(self.values.take(members, axis=0), *(field[key].copy() for field in self[1:]))

    def then(self, *others: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(self, *others, strict=True)))


def _places(sizes: np.ndarray) -> np.ndarray:
    """Each instance's place in its bag."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
