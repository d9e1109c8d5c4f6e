"""Bags in memory with what a stream knows about each: the unit of a batch and of the model's history."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.concatenation import concatenated
from daskmiml.data.held import HeldBags

# In place of a topic's number
NO_TOPIC = -1
BUFFERED = -2  # flagged, and waiting for the papers' buffer to fill


@component("stream-rows")
class Rows(NamedTuple):
    """Every array has an entry for each bag."""

    bags: HeldBags
    weights: np.ndarray  # for sampling; they decay as labels are added
    labels: np.ndarray  # the known labels: true for reference rows, with NaN where unknown; estimated for stream rows
    topics: np.ndarray  # the topic that a row is a member of
    nearest_landmarks: np.ndarray  # of stream rows

    @classmethod
    def of(cls, bags: Bags, labels: np.ndarray, largest_bag: int) -> "Rows":
        """Bags with more than `largest_bag` instances are thinned evenly."""
        return cls(
            bags=HeldBags.copy_of(bags.thinned(largest_bag)),
            weights=np.ones(len(bags)),
            labels=labels,
            topics=np.full(len(bags), NO_TOPIC),
            nearest_landmarks=np.zeros(len(bags), int),
        )

    @property
    def size(self) -> int:
        return len(self.bags)

    @property
    def is_labelled(self) -> np.ndarray:
        return ~np.isnan(self.labels).all(axis=1)

    def take(self, key: np.ndarray | slice) -> "Rows":
        """A copy, so that a few rows never keep all the others alive."""
        return Rows(
            bags=self.bags.take(key),
            weights=self.weights[key].copy(),
            labels=self.labels[key].copy(),
            topics=self.topics[key].copy(),
            nearest_landmarks=self.nearest_landmarks[key].copy(),
        )

    def then(self, *others: "Rows") -> "Rows":
        """These rows, followed by the others."""
        parts = [self, *others]
        return Rows(
            bags=concatenated([part.bags for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            topics=np.concatenate([part.topics for part in parts]),
            nearest_landmarks=np.concatenate([part.nearest_landmarks for part in parts]),
        )
