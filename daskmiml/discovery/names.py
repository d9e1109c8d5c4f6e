"""What the model's columns are called. Renaming, merging and rejecting change only this.

A column keeps its place for life, so a rejected or merged topic is still recognised and never found again.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.errors import InputError, some


@component("discovery")
class Discovery(NamedTuple):
    appeared: int  # how many rows of the stream had been seen when it was discovered
    support: int  # the rows that it was discovered from, and those predicted to have it since
    typical_ids: list[str]  # the most typical first


@component("stream-label-names")
@dataclass
class Names:
    known: list[str]
    topics: list[str | None] = field(default_factory=list)  # None is rejected; equal names are merged
    records: list[Discovery] = field(default_factory=list)

    def labels(self) -> list[str]:
        return [name for name in dict.fromkeys([*self.known, *self.topics]) if name is not None]

    def discoveries(self) -> dict[str, Discovery]:
        merged: dict[str, Discovery] = {}
        for name, record in zip(self.topics, self.records, strict=True):
            if name in merged:
                merged[name] = merged[name]._replace(support=merged[name].support + record.support)
            elif name is not None and name not in self.known:
                merged[name] = record
        return merged

    def twins(self) -> np.ndarray:
        """For each topic, the known label that has its name, or -1."""
        return np.array([self.known.index(name) if name in self.known else -1 for name in self.topics], int)

    def by_label(self, columns: np.ndarray) -> np.ndarray:
        """For each label the highest of the columns that have its name."""
        labels, n_known = self.labels(), len(self.known)
        merged = np.full((len(columns), len(labels)), columns.min(initial=0), columns.dtype)
        merged[:, :n_known] = columns[:, :n_known]
        for column, name in enumerate(self.topics, n_known):
            if name is not None:
                np.maximum(merged[:, labels.index(name)], columns[:, column], out=merged[:, labels.index(name)])
        return merged

    def add(self, record: Discovery) -> str:
        name = f"new-{len(self.topics) + 1}"
        while name in self.known or name in self.topics:
            name += "'"
        self.topics.append(name)
        self.records.append(record)
        return name

    def rename(self, label: str, name: str) -> None:
        if not isinstance(name, str) or not name.strip() or "|" in name:
            raise InputError(f"a label's name must be text, not blank and without '|', got {name!r}")
        if name.strip() in self.labels() and name.strip() != label:
            raise InputError(f"there already is a label {name!r}; to join the two, merge them")
        self._call(label, name.strip())

    def merge(self, label: str, into: str) -> None:
        if into not in self.labels() or into == label:
            raise InputError(f"there is no other label {into!r} to merge into, only {some(self.labels(), 8)}")
        self._call(label, into)

    def reject(self, label: str) -> None:
        self._call(label, None)

    def _call(self, label: str, name: str | None) -> None:
        if label not in self.discoveries():
            raise InputError(f"{label!r} isn't a discovered label; those are {some(self.discoveries(), 8) or 'none'}")
        self.topics = [name if old == label else old for old in self.topics]
