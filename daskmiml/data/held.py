"""Bags that a model remembers: always in memory, and cheap to pick from many times a second."""

from functools import lru_cache

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.kernels.offsets import offsets_of, places_in_bags
from daskmiml.runtime.arrays import TEXT, Numbers

CACHED_LENGTHS = 32  # a stream keeps meeting the same few: those of its batches and of its history


@component("held-bags")
class HeldBags(Bags):
    """Instances, offsets and text ids, without labels. Its tag has no large fields, so it is loaded whole."""

    instance_column: np.ndarray
    id_column: np.ndarray

    @classmethod
    def unchecked(cls, instances: np.ndarray, offsets: np.ndarray, ids: np.ndarray) -> "HeldBags":
        """Wrap arrays that come from other bags, and so have been checked. Ids may repeat."""
        return cls(
            instance_column=instances,
            offsets=offsets,
            labels=_no_labels(len(ids)),
            id_column=ids,
            instance_id_column=Numbers(len(instances)),
        )

    @classmethod
    def copy_of(cls, bags: Bags) -> "HeldBags":
        ids = np.asarray(bags.id_column).astype(TEXT)
        return cls.unchecked(np.array(bags.instance_column), bags.offsets.copy(), ids)

    def take(self, key: np.ndarray | slice) -> "HeldBags":
        """A copy of some bags. Unlike indexing, it spends nothing on sparse labels."""
        sizes = self.sizes[key]
        starts = self.offsets[:-1][key]
        members = np.repeat(starts, sizes) + places_in_bags(sizes)
        instances = self.instance_column.take(members, axis=0)
        return self.unchecked(instances, offsets_of(sizes), self.id_column[key].copy())


@lru_cache(maxsize=CACHED_LENGTHS)
def _no_labels(n_bags: int) -> Labels:
    """Shared, since even an empty sparse matrix is slow to make."""
    return Labels.none(n_bags)
