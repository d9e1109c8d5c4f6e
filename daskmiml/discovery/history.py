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
        self.arrivals.append(rows._replace(positions=self.n_added + np.arange(rows.size)))
        self.n_added += rows.size
        if sum(part.size for part in self.arrivals) >= self.window:
            self.rows()

    def rows(self) -> Rows:
        if self.arrivals:
            joined = self.settled.then(*self.arrivals)
            self.replace(joined.take(self._is_kept(joined)))
        return self.settled

    def replace(self, rows: Rows) -> None:
        self.settled = rows
        self.arrivals = []

    def latest(self, count: int) -> Rows:
        """Without joining the others."""
        parts = []
        for part in [*reversed(self.arrivals), self.settled]:
            parts.append(part.take(part.positions >= self.n_added - count))
            if parts[-1].size < part.size:
                break
        return parts[0] if len(parts) == 1 else parts[-1].then(*parts[-2::-1])

    def recent_landmarks(self) -> np.ndarray:
        settled = self.settled.nearest_landmarks[self.is_recent(self.settled)]
        return np.concatenate([settled, *(part.nearest_landmarks for part in self.arrivals)])

    def is_recent(self, rows: Rows) -> np.ndarray:
        return rows.positions >= self.n_added - self.window

    def windows_kept(self) -> float:
        """How many windows' worth of rows the strangest earlier ones were picked from."""
        return float(np.clip(self.n_added / self.window, 1, WINDOWS_KEPT) - 1)

    def _is_kept(self, rows: Rows) -> np.ndarray:
        is_kept = self.is_recent(rows) | (rows.topics == BUFFERED) | rows.is_founder
        for topic in range(rows.topics.max(initial=NO_TOPIC) + 1):
            members = np.flatnonzero(rows.topics == topic)
            is_kept[members[-KEPT_MEMBERS:]] = True
        is_fresh = rows.positions >= self.n_added - WINDOWS_KEPT * self.window
        earlier = np.flatnonzero(~is_kept & is_fresh & (rows.topics == NO_TOPIC))
        strangest_first = earlier[np.argsort(-rows.novelty[earlier], kind="stable")]
        is_kept[strangest_first[: self.window // ROWS_PER_STRANGE_ROW]] = True
        return is_kept
