"""When to review the evidence, and at what share of the significance.

A review costs as much as scoring tens of thousands of rows. So reviews grow rarer while the stream is calm, and
two cheap watches on every row call one as soon as it isn't.
"""

from dataclasses import dataclass, field

import numpy as np

from daskmiml.components import component
from daskmiml.discovery.evidence import crowding_chance

SHORTEST_WAIT, LONGEST_WAIT = 100, 100_000  # rows
ALARM_ERRORS = 4.0
CROWDING_CHANCE = 1e-7


@component("review-schedule")
@dataclass
class Schedule:
    n_reviews: int = 0
    reviewed_at: int = 0
    calm_since: int = 0
    n_flagged: int = 0  # since the last review
    usual_alarms: float = 0.0  # the share of rows flagged before it
    usual_cells: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # rows near each landmark, at it
    counted_at: int = 0  # where `n_flagged` starts

    def is_due(self, n_seen: int, recent_cells: np.ndarray, window: int, false_alarm_rate: float) -> bool:
        waited, calm, counted = n_seen - self.reviewed_at, self.reviewed_at - self.calm_since, n_seen - self.counted_at
        if waited < SHORTEST_WAIT:
            return False
        rate = max(self.usual_alarms, false_alarm_rate)
        rush = self.n_flagged > counted * rate + ALARM_ERRORS * np.sqrt(counted * rate * (1 + counted / window) + 1)
        if counted >= window:  # so that a late rush isn't lost among many calm rows
            self._restart_count(n_seen)
        spans = (min(waited, window), min(waited, window // 8))
        if rush or min(crowding_chance(recent_cells[-span:], self.usual_cells) for span in spans) < CROWDING_CHANCE:
            self.calm_since = max(self.calm_since, n_seen - window // 2)
            return True
        return waited >= (calm / 4 if calm < 2 * window else min(calm, LONGEST_WAIT))

    def spend(self, n_seen: int, recent_cells: np.ndarray) -> float:
        """Note a review, and return its share of the significance. The shares of an endless stream add up to 1."""
        self._restart_count(n_seen)
        self.n_reviews, self.reviewed_at, self.usual_cells = self.n_reviews + 1, n_seen, np.bincount(recent_cells)
        return 3 / ((self.n_reviews + 2) * (self.n_reviews + 3))

    def _restart_count(self, n_seen: int) -> None:
        if n_seen > self.counted_at:
            self.usual_alarms = self.n_flagged / (n_seen - self.counted_at)
        self.n_flagged, self.counted_at = 0, n_seen
