"""Bags that a model remembers: always in memory, and cheap to pick from many times a second."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.kernels.offsets import offsets_of, places_in_bags
from daskmiml.runtime.arrays import TEXT, Numbers
from daskmiml.text.passages import TEXT_COLUMN

CACHED_LENGTHS = 32  # a stream keeps meeting the same few: those of its batches and of its history


@component("held-bags")
class HeldBags(Bags):
    """Instances, offsets, text ids and any passages. Its tag has no large fields, so it is loaded whole."""

    instance_column: np.ndarray
    id_column: np.ndarray

    @classmethod
    def unchecked(
        cls, instances: np.ndarray, offsets: np.ndarray, ids: np.ndarray, passages: np.ndarray | None = None
    ) -> "HeldBags":
        """Wrap arrays that come from other bags, and so have been checked. Ids may repeat."""
        return cls(
            instance_column=instances,
            offsets=offsets,
            labels=_no_labels(len(ids)),
            id_column=ids,
            instance_id_column=Numbers(len(instances)),
            carried_columns={} if passages is None else {TEXT_COLUMN: passages},
        )

    @classmethod
    def copy_of(cls, bags: Bags) -> "HeldBags":
        ids = np.asarray(bags.id_column).astype(TEXT)
        passages = np.array(bags.carried_columns[TEXT_COLUMN]) if bags.has_text else None
        return cls.unchecked(np.array(bags.instance_column), bags.offsets.copy(), ids, passages)

    @classmethod
    def joined(cls, parts: Sequence["HeldBags"]) -> "HeldBags":
        """The bags of all parts, in order. Where only some have passages, the others' are blank."""
        instances = np.concatenate([part.instance_column for part in parts])
        sizes = np.concatenate([part.sizes for part in parts])
        ids = np.concatenate([part.id_column for part in parts])
        has_passages = any(part.carried_columns for part in parts)
        passages = np.concatenate([part.passages for part in parts]) if has_passages else None
        return cls.unchecked(instances, offsets_of(sizes), ids, passages)

    @property
    def passages(self) -> np.ndarray:
        """Each instance's text, or ""."""
        if TEXT_COLUMN in self.carried_columns:
            return np.asarray(self.carried_columns[TEXT_COLUMN])
        return np.zeros(len(self.instance_column), TEXT)

    def take(self, key: np.ndarray | slice) -> "HeldBags":
        """A copy of some bags. Unlike indexing, it spends nothing on sparse labels."""
        sizes = self.sizes[key]
        starts = self.offsets[:-1][key]
        members = np.repeat(starts, sizes) + places_in_bags(sizes)
        instances = self.instance_column.take(members, axis=0)
        passages = self.passages[members] if self.carried_columns else None
        return self.unchecked(instances, offsets_of(sizes), self.id_column[key].copy(), passages)


@lru_cache(maxsize=CACHED_LENGTHS)
def _no_labels(n_bags: int) -> Labels:
    """Shared, since even an empty sparse matrix is slow to make."""
    return Labels.none(n_bags)
