"""What the model's columns are called. Renaming, merging and rejecting change only this.

A column keeps its place for life, so a rejected or merged topic is still recognised and never found again.
"""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.errors import InputError, some

NAMES_IN_ERRORS = 8  # more would bury the message
KEY_MARK = "|"  # starts a topic's key, since no label's name has it


@component("discovery")
class Discovery(NamedTuple):
    """A label or a theme that the stream led to.

    Attributes
    ----------
    appeared : int
        How many rows of the stream had been seen when it was discovered.
    support : int
        The rows that it was discovered from, and those predicted to have it since.
    typical_ids : list of str
        The ids of its most typical rows, the most typical first.
    words : list of str
        For documents: the words that best tell its rows from the others.
    examples : list of str
        For documents: the title, or else the most typical passage, of each row in `typical_ids`.
    overlap : dict of str to float
        The share of its rows that have each known label, the greatest first, where that is a tenth or more.
    origin : str
        The date or the file of the first rows that it was discovered from, if they came with one.
    within : str or None
        For a theme: the known label that it lies in.
    """

    appeared: int
    support: int
    typical_ids: list[str]
    words: list[str]
    examples: list[str]
    overlap: dict[str, float]
    origin: str
    within: str | None


@component("stream-label-names")
@dataclass
class Names:
    known: list[str]
    topics: list[str | None] = field(default_factory=list)  # None is rejected; equal names are merged
    records: list[Discovery] = field(default_factory=list)  # one for each topic
    former_names: dict[str, int] = field(default_factory=dict)  # the topics, for results that were stored without keys

    def labels(self) -> list[str]:
        return list(dict.fromkeys([*self.known, *self._labelling_topics().values()]))

    def discoveries(self) -> dict[str, Discovery]:
        merged: dict[str, Discovery] = {}
        for topic, name in self._labelling_topics().items():
            record = self.records[topic]
            if name in merged:
                merged[name] = _with_more_support(merged[name], record.support)
            elif name not in self.known:
                merged[name] = record
        return merged

    def themes(self) -> dict[str, Discovery]:
        named = zip(self.topics, self.records, strict=True)
        return {name: record for name, record in named if name is not None and record.within is not None}

    def keys(self) -> list[str]:
        """For each label, a text that stands for it whatever it is called later."""
        topic_keys = {name: f"{KEY_MARK}{topic}" for topic, name in reversed(self._labelling_topics().items())}
        return [name if name in self.known else topic_keys[name] for name in self.labels()]

    def label_of_key(self, key: str) -> str | None:
        if key in self.known:
            return key
        topic = int(key.removeprefix(KEY_MARK)) if key.startswith(KEY_MARK) else self.former_names.get(key)
        return None if topic is None else self.topics[topic]

    def known_label_of_topic(self) -> list[int | None]:
        """For each topic, the column of the known label that has its name, if any has."""
        return [self.known.index(name) if name in self.known else None for name in self.topics]

    def by_label(self, column_scores: np.ndarray) -> np.ndarray:
        """For each label the highest of the columns that have its name."""
        labels = self.labels()
        n_known = len(self.known)
        lowest = column_scores.min(initial=0)
        scores = np.full((len(column_scores), len(labels)), lowest, column_scores.dtype)
        scores[:, :n_known] = column_scores[:, :n_known]
        for topic, name in self._labelling_topics().items():
            label_scores = scores[:, labels.index(name)]
            np.maximum(label_scores, column_scores[:, n_known + topic], out=label_scores)
        return scores

    def add(self, record: Discovery) -> str:
        """Name a new topic."""
        kind = "new" if record.within is None else "theme"
        taken = {*self.known, *self.topics, *self.former_names}
        name = next(f"{kind}-{number}" for number in count(1) if f"{kind}-{number}" not in taken)
        self.former_names[name] = len(self.topics)
        self.topics.append(name)
        self.records.append(record)
        return name

    def add_support(self, column_scores: np.ndarray) -> None:
        """Count the rows that are predicted to have each topic."""
        is_predicted = column_scores[:, len(self.known) :] > 0
        for topic, n_rows in enumerate(is_predicted.sum(axis=0).tolist()):
            self.records[topic] = _with_more_support(self.records[topic], n_rows)

    def rename(self, label: str, name: str) -> None:
        if not isinstance(name, str) or not name.strip() or "|" in name:
            raise InputError(f"a label's name must be text, not blank and without '|', got {name!r}")
        stripped = name.strip()
        if stripped in [*self.known, *self.topics] and stripped != label:
            raise InputError(f"there already is a label {name!r}; to join the two, merge them")
        self._set_name(label, stripped)

    def merge(self, label: str, into: str) -> None:
        if into not in self.labels() or into == label:
            choices = some(self.labels(), NAMES_IN_ERRORS)
            raise InputError(f"there is no other label {into!r} to merge into, only {choices}")
        if label in self.themes():
            self.promote(label)
        self._set_name(label, into)

    def promote(self, theme: str) -> None:
        if theme not in self.themes():
            choices = some(self.themes(), NAMES_IN_ERRORS) or "none"
            raise InputError(f"{theme!r} isn't a theme; those are {choices}")
        topic = self.topics.index(theme)
        self.records[topic] = self.records[topic]._replace(within=None)

    def reject(self, label: str) -> None:
        self._set_name(label, None)

    def _set_name(self, label: str, name: str | None) -> None:
        found = [*self.discoveries(), *self.themes()]
        if label not in found:
            choices = some(found, NAMES_IN_ERRORS) or "none"
            raise InputError(f"{label!r} isn't a discovered label or a theme; those are {choices}")
        self.topics = [name if old == label else old for old in self.topics]

    def _labelling_topics(self) -> dict[int, str]:
        """The names of the topics that are neither rejected nor themes."""
        named = enumerate(zip(self.topics, self.records, strict=True))
        return {topic: name for topic, (name, record) in named if name is not None and record.within is None}


def _with_more_support(record: Discovery, n_rows: int) -> Discovery:
    return record._replace(support=record.support + n_rows)
