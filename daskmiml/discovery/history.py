"""The stream rows that a model remembers: a window of the latest, and a bounded number of earlier ones."""

from dataclasses import dataclass, field

import numpy as np

from daskmiml.components import component
from daskmiml.discovery.rows import BUFFERED, NO_TOPIC, Rows

KEPT_MEMBERS = 200  # of each topic, so that it can be learned again once it has left the window; more cost memory
ROWS_PER_STRANGE_ROW = 3  # of the window; the strangest earlier rows are kept too, as evidence of rare topics
WINDOWS_KEPT = 10  # for so long: a topic in one row of 500 then has 60 rows, and old outliers make room in the end


@component("stream-history")
@dataclass
class History:
    """Positions count the unlabelled rows."""

    window: int
    settled: Rows
    arrivals: list[Rows] = field(default_factory=list)  # joined only when needed, since that copies every row
    n_added: int = 0

    def add(self, rows: Rows) -> None:
        if sum(part.size for part in self.arrivals) >= self.window:
            self.rows()
        self.arrivals.append(rows._replace(positions=self.n_added + np.arange(rows.size)))
        self.n_added += rows.size

    def rows(self) -> Rows:
        if self.arrivals:
            parts = [self.settled, *self.arrivals]
            is_kept = np.split(self._is_kept(parts), np.cumsum([part.size for part in parts[:-1]]))
            first, *others = [part if own.all() else part.take(own) for part, own in zip(parts, is_kept, strict=True)]
            self.replace(first.then(*others))
        return self.settled

    def replace(self, rows: Rows) -> None:
        self.settled = rows
        self.arrivals = []

    def latest(self, count: int) -> Rows:
        """Without joining the others."""
        if self.arrivals and self.arrivals[-1].size == count:
            return self.arrivals[-1]
        parts = []
        for part in [*reversed(self.arrivals), self.settled]:
            parts.append(part.take(part.positions >= self.n_added - count))
            if parts[-1].size < part.size:
                break
        return parts[0] if len(parts) == 1 else parts[-1].then(*parts[-2::-1])

    def recent_landmarks(self) -> np.ndarray:
        return np.concatenate([part.nearest_landmarks[self.is_recent(part)] for part in (self.settled, *self.arrivals)])

    def is_recent(self, rows: Rows) -> np.ndarray:
        return rows.positions >= self.n_added - self.window

    def windows_kept(self) -> float:
        """How many windows' worth of rows the strangest earlier ones were picked from."""
        return float(np.clip(self.n_added / self.window, 1, WINDOWS_KEPT) - 1)

    def _is_kept(self, parts: list[Rows]) -> np.ndarray:
        ages = self.n_added - np.concatenate([part.positions for part in parts])
        topics = np.concatenate([part.topics for part in parts])
        novelty = np.concatenate([part.novelty for part in parts])
        is_kept = (ages <= self.window) | (topics == BUFFERED) | np.concatenate([part.is_founder for part in parts])
        for topic in range(topics.max(initial=NO_TOPIC) + 1):
            members = np.flatnonzero(topics == topic)
            is_kept[members[-KEPT_MEMBERS:]] = True
        earlier = np.flatnonzero(~is_kept & (ages <= WINDOWS_KEPT * self.window) & (topics == NO_TOPIC))
        strangest_first = earlier[np.argsort(-novelty[earlier], kind="stable")]
        is_kept[strangest_first[: self.window // ROWS_PER_STRANGE_ROW]] = True
        return is_kept
