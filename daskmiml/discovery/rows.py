"""Bags in memory with what a stream knows about each: the unit of a batch and of the model's history."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.kernels.offsets import offsets_of, places_in_bags
from daskmiml.runtime.arrays import TEXT, Subset, block, total_bytes
from daskmiml.runtime.tasks import compute

FETCHED_BYTES = 8_000_000


@component("stream-memory")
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
        n, kept = len(bags), bags.thinned(largest)
        values, ids = np.array(kept.instance_column), np.array(bags.ids, TEXT)
        return cls(values, kept.sizes, ids, np.ones(n), marks, np.full(n, -1), np.zeros(n, int))

    @property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.sizes)

    @property
    def size(self) -> int:
        return len(self.sizes)

    def take(self, key: np.ndarray | slice) -> "Rows":
        sizes = self.sizes[key]
        members = np.repeat(self.offsets[:-1][key], sizes) + places_in_bags(sizes)
        return Rows(self.values.take(members, axis=0), *(field[key].copy() for field in self[1:]))

    def then(self, *others: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(self, *others, strict=True)))


def fetched(batches: list[Bags]) -> list[Bags]:
    """Small batches of a store, read together: the model remembers their rows, and each trip to a cluster is slow."""
    wanted = {
        (place, name): block(array, slice(0, len(array)))
        for place, bags in enumerate(batches)
        for name in ("instance_column", "id_column")
        if isinstance(array := getattr(bags, name), Subset) and total_bytes(array) <= FETCHED_BYTES
    }
    batches = batches.copy()
    for (place, name), values in zip(wanted, compute(list(wanted.values())) if wanted else (), strict=True):
        batches[place] = replace(batches[place], **{name: values})
    return batches
