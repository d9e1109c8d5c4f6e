"""Bags in memory with what a stream knows about each: the unit of a batch and of the model's history."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.held import HeldBags
from daskmiml.discovery.origins import origins, titles

# In place of a topic's number
NO_TOPIC = -1
BUFFERED = -2  # flagged, and waiting for the papers' buffer to fill


@component("stream-rows")
class Rows(NamedTuple):
    """Every array has an entry for each bag."""

    bags: HeldBags
    labels: np.ndarray  # the known ones: true for reference rows, with NaN where unknown; else their probabilities
    estimates: np.ndarray  # of the known labels by ridge regression, each made without that row
    novelty: np.ndarray  # also without that row
    nearest_landmarks: np.ndarray  # of stream rows
    weights: np.ndarray  # for sampling; they decay as labels are added
    topics: np.ndarray  # the topic that a row is a member of
    is_founder: np.ndarray  # whether it is one of the typical rows that its topic was announced with
    positions: np.ndarray  # in the stream
    origins: np.ndarray  # its date or its file
    titles: np.ndarray

    @classmethod
    def of(cls, bags: Bags, labels: np.ndarray, largest_bag: int) -> "Rows":
        """Bags with more than `largest_bag` instances are thinned evenly."""
        n_bags = len(bags)
        return cls(
            bags=HeldBags.copy_of(bags.thinned(largest_bag)),
            labels=labels,
            estimates=labels,
            novelty=np.zeros(n_bags),
            nearest_landmarks=np.zeros(n_bags, int),
            weights=np.ones(n_bags),
            topics=np.full(n_bags, NO_TOPIC),
            is_founder=np.zeros(n_bags, bool),
            positions=np.zeros(n_bags, int),
            origins=origins(bags),
            titles=titles(bags),
        )

    @property
    def size(self) -> int:
        return len(self.bags)

    @property
    def is_labelled(self) -> np.ndarray:
        return ~np.isnan(self.labels).all(axis=1)

    def take(self, key: np.ndarray | slice) -> "Rows":
        """A copy, so that a few rows never keep all the others alive."""
        rows = np.arange(self.size)[key]
        return Rows(bags=self.bags.take(rows), **{name: getattr(self, name)[rows] for name in _ARRAYS})

    def then(self, *others: "Rows") -> "Rows":
        """These rows, followed by the others."""
        parts = [self, *others]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        return Rows(bags=HeldBags.joined([part.bags for part in parts]), **arrays)

    def with_more_labels(self, n_labels: int) -> "Rows":
        """Nobody has checked these rows for the labels that are added, so those are unknown."""
        padding = ((0, 0), (0, n_labels - self.labels.shape[1]))
        labels = np.pad(self.labels, padding, constant_values=np.nan)
        return self._replace(labels=labels, estimates=np.pad(self.estimates, padding))


_ARRAYS = [name for name in Rows._fields if name != "bags"]
