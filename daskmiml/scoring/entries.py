"""The (bag, label) entries that a ranking lists, and the scores of their instances.

A score for every instance and every label would be far too many where labels are many. So an instance is scored
only for the labels that are listed for its bag.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskmiml.kernels.offsets import bag_numbers, places_in_bags
from daskmiml.scoring.ordering import Ranked, weigh_instances


class Entries(NamedTuple):
    """What is kept of a whole ranking once it is written. Its types are narrow, since bags may be millions."""

    bag: np.ndarray
    label: np.ndarray
    probability: np.ndarray
    predicted: np.ndarray
    unfamiliar: np.ndarray

    @classmethod
    def of(cls, ranked: Ranked) -> "Entries":
        return cls(
            bag=ranked.bag.astype(np.uint32),
            label=ranked.label.astype(np.int32),
            probability=ranked.probability,
            predicted=ranked.predicted,
            unfamiliar=ranked.unfamiliar,
        )

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        """In the order of their bags."""
        entries = cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls._fields})
        return entries.take(np.argsort(entries.bag, kind="stable"))

    def take(self, places: np.ndarray | slice) -> "Entries":
        return Entries(**{name: column[places] for name, column in self._asdict().items()})


class InstanceScores(NamedTuple):
    """One row for each instance and each label that is listed for its bag."""

    entry: np.ndarray
    instance: np.ndarray
    score: np.ndarray


def score_instances(evidence: np.ndarray, offsets: np.ndarray, entries: Entries) -> InstanceScores:
    """For a block of instances, which `offsets` cuts into bags. `entries` has those bags' own, and each has some."""
    _, first_entries, n_entries = np.unique(entries.bag, return_index=True, return_counts=True)
    bags = bag_numbers(offsets)
    instance = np.repeat(np.arange(len(evidence)), n_entries[bags])
    entry = first_entries[bags[instance]] + places_in_bags(n_entries[bags])
    score = weigh_instances(evidence[instance, entries.label[entry]], entries.probability[entry])
    return InstanceScores(entry=entry, instance=instance, score=score)
