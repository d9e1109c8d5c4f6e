"""When to review the evidence, and at what share of the significance.

A review costs as much as scoring tens of thousands of rows. So reviews grow rarer while the stream is calm, and
two cheap checks on every row call one as soon as it isn't.
"""

from dataclasses import dataclass, field

import numpy as np

from daskmiml.components import component
from daskmiml.discovery.evidence import crowding_p_value

SHORTEST_WAIT = 100  # rows; a shorter wait names a topic sooner, but makes a restless stream slow
LONGEST_WAIT = 100_000  # rows; it bounds how long a topic that both checks miss goes without a review
SETTLING_WINDOWS = 2  # after so many calm windows, each wait is as long as the calm before it
SETTLING_WAIT = 0.25  # until then it is this share of the calm, while a faint topic may be filling the window
ALARM_ERRORS = 4.0  # standard errors of the number of flagged rows; many, as it is checked at every batch
ALARM_SHARES = np.array([1, 0.2])  # of the flagged rows; a small but clear topic stands out only among the strangest
CROWDING_P_VALUE = 1e-7  # small, as every landmark is checked at every batch
BURSTS_PER_WINDOW = 8  # crowding is also checked in the last such part, where a burst isn't diluted


@component("review-schedule")
@dataclass
class Schedule:
    """Its moments are numbers of stream rows."""

    n_reviews: int = 0
    reviewed_at: int = 0
    calm_since: int = 0
    counting_since: int = 0
    # For each of ALARM_SHARES: the rows as strange since `counting_since`, and their share in the count before
    n_flagged: np.ndarray = field(default_factory=lambda: np.zeros(len(ALARM_SHARES)))
    usual_flag_rate: np.ndarray = field(default_factory=lambda: np.zeros(len(ALARM_SHARES)))
    # The recent rows nearest to each landmark, at the last review
    usual_counts: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    discovered_at: list[int] = field(default_factory=list)  # the review of each discovery

    def count(self, novelty: np.ndarray, threshold: float) -> None:
        limits = 1 - (1 - threshold) * ALARM_SHARES
        self.n_flagged = self.n_flagged + np.count_nonzero(novelty[:, None] > limits, axis=0)

    def is_due(self, n_seen: int, nearest_landmarks: np.ndarray, window: int, false_alarm_rate: float) -> bool:
        """Run the checks on the recent rows, and note what they find."""
        waited = n_seen - self.reviewed_at
        if waited < SHORTEST_WAIT:
            return False
        too_many_flagged = self._too_many_flagged(n_seen, window, false_alarm_rate)
        if n_seen - self.counting_since >= window:  # so that a late rush isn't lost among many calm rows
            self._restart_count(n_seen)
        if too_many_flagged or self._is_crowded(nearest_landmarks, waited, window):
            # Half a window of calm is left standing, so that one alarm doesn't bring back the shortest waits.
            self.calm_since = max(self.calm_since, n_seen - window // 2)
            return True
        return waited >= self._calm_wait(window)

    def start_review(self, n_seen: int, nearest_landmarks: np.ndarray) -> float:
        """Note a review, and return its share of the significance.

        The start of the stream and each discovery give out one whole significance over the reviews that follow. That
        bounds the expected share of false discoveries (LORD, by Javanmard and Montanari).
        """
        self._restart_count(n_seen)
        self.n_reviews += 1
        self.reviewed_at = n_seen
        self.usual_counts = np.bincount(nearest_landmarks)
        waits = self.n_reviews - np.array([0, *self.discovered_at])
        return float(np.sum(3 / ((waits + 2) * (waits + 3))))  # 1/4 + 3/20 + 1/10 + ... = 1

    def note_discovery(self) -> None:
        self.discovered_at.append(self.n_reviews)

    def _too_many_flagged(self, n_seen: int, window: int, false_alarm_rate: float) -> bool:
        n_counted = n_seen - self.counting_since
        expected = n_counted * np.maximum(self.usual_flag_rate, false_alarm_rate * ALARM_SHARES)
        variance = expected * (1 + n_counted / window) + 1  # the rate is itself only an estimate
        return bool(np.any(self.n_flagged > expected + ALARM_ERRORS * np.sqrt(variance)))

    def _is_crowded(self, nearest_landmarks: np.ndarray, waited: int, window: int) -> bool:
        spans = (min(waited, window), min(waited, window // BURSTS_PER_WINDOW))
        p_values = (crowding_p_value(nearest_landmarks[-span:], self.usual_counts) for span in spans)
        return min(p_values) < CROWDING_P_VALUE

    def _calm_wait(self, window: int) -> float:
        calm_rows = self.reviewed_at - self.calm_since
        if calm_rows < SETTLING_WINDOWS * window:
            return SETTLING_WAIT * calm_rows
        return min(calm_rows, LONGEST_WAIT)

    def _restart_count(self, n_seen: int) -> None:
        if n_seen > self.counting_since:
            self.usual_flag_rate = self.n_flagged / (n_seen - self.counting_since)
        self.n_flagged = np.zeros(len(ALARM_SHARES))
        self.counting_since = n_seen
