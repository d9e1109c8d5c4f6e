"""MuPND's state, and how it scores. All heavy steps are tasks that return new values."""

from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.discovery.detector import fit_detector
from daskmiml.discovery.history import History
from daskmiml.discovery.names import Names
from daskmiml.discovery.rows import BUFFERED, NO_TOPIC, Rows
from daskmiml.discovery.schedule import Schedule
from daskmiml.discovery.scorer import Classified, Scored, Scorer, scoring_task
from daskmiml.discovery.settings import StreamSettings
from daskmiml.discovery.shift import Shift, without_own_offsets
from daskmiml.runtime.arrays import Mapped
from daskmiml.runtime.tasks import compute, constant, task

USUAL_SHARE = 0.9  # of the reference rows are no more remote than is usual


class Ranker(Protocol):
    """A stronger and slower model of the known labels, for bags and documents."""

    @property
    def threshold(self) -> float: ...

    def probabilities(self, bags: Bags) -> np.ndarray: ...

    def refitted(self, bags: Bags) -> Self: ...


@component("stream-learner")
@dataclass
class Learner:
    """The rows that it holds have had the shift taken off."""

    settings: StreamSettings
    names: Names
    reference: Rows  # rows from training or with true labels, in an order whose head is a fair sample
    history: History
    scorer: Scorer  # replaced and never changed, so its identity tells whether earlier scores still hold
    taught: Rows | None = None  # rows with true labels that have come since the last whole fit
    ranker: Ranker | None = None
    n_ranked: int = 0  # the labelled bags that the ranker learned from, if the reference lacks any part of them
    n_taught: int = 0
    shift: Shift | None = None
    drift: dict[str, float] = field(default_factory=dict)
    n_seen: int = 0
    schedule: Schedule = field(default_factory=Schedule)

    def steadied(self, bags: Bags) -> Bags:
        """Bags that arrive, with the shift taken off."""
        if self.shift is None or self.shift.offset is None:
            return bags
        instances = bags.instance_column
        offset = self.shift.offset.astype(np.result_type(instances.dtype, np.float32))
        moved = instances - offset if isinstance(instances, np.ndarray) else Mapped(instances, np.subtract, offset)
        return replace(bags, instance_column=moved)

    def score(self, batches: list[Bags]) -> list[Scored]:
        """Of bags as they arrive."""
        return self.score_with(self.scorer, [self.steadied(bags) for bags in batches])

    def score_of_any_age(self, bags: Bags, *, with_novelty: bool) -> Scored:
        """Of bags that may be from before a shift, as well as from after it."""
        scorer = self.scorer if with_novelty else self.scorer.without_detector()
        if self.shift is not None and self.shift.offset is not None and len(bags):
            bags = without_own_offsets(bags, self.shift)
        (scored,) = self.score_with(scorer, [bags])
        return scored

    def score_with(self, scorer: Scorer, batches: list[Bags]) -> list[Scored]:
        """Of bags that are steady."""
        shared_scorer = constant(scorer)
        ranked = [None if self.ranker is None else self.ranker.probabilities(bags) for bags in batches]
        return compute([scoring_task(shared_scorer, *pair) for pair in zip(batches, ranked, strict=True)])

    def classify(self, rows: Rows) -> Classified:
        """Quickly, without the ranker."""
        scorer = constant(self.scorer.without_detector())
        instances = constant(rows.bags.instance_column)
        (classified,) = compute([task(Scorer.classify, scorer, instances, rows.bags.offsets)])
        return classified

    def rows_of(self, bags: Bags, labels: np.ndarray) -> Rows:
        """Of bags as they arrive."""
        return Rows.of(self.steadied(bags), labels, self.settings.largest_bag(bags.n_features))

    def with_scores(self, rows: Rows, scored: Scored) -> Rows:
        """Stream rows with what the model makes of them."""
        n_fitted = scored.estimates.shape[1]
        return rows._replace(
            labels=self.scorer.probabilities(scored.scores[:, :n_fitted]),
            estimates=scored.estimates,
            nearest_landmarks=scored.nearest_landmarks,
            novelty=scored.novelty,
        )

    def rescored(self, rows: Rows) -> Rows:
        (scored,) = self.score_with(self.scorer, [rows.bags])
        return self.with_scores(rows, scored)

    @property
    def novelty_threshold(self) -> float:
        assert self.scorer.detector is not None
        return self.scorer.detector.threshold

    def is_flagged(self, novelty: np.ndarray) -> np.ndarray:
        return novelty > self.novelty_threshold

    def seed(self) -> int:
        """It follows from the state alone, so a model that was saved and loaded goes on in the same way."""
        rng = np.random.default_rng([self.settings.seed, self.n_seen, len(self.names.topics)])
        return int(rng.integers(2**31))

    def reference_sample(self) -> Rows:
        return self.reference.take(slice(self.settings.history_size))

    def fit_detector(self) -> None:
        """Familiar is what was trained on or has become a topic; for the papers, all that has left the buffer."""
        history = self.history.rows()
        is_learned = history.topics != (BUFFERED if self.settings.uses_buffer else NO_TOPIC)
        sample = self.reference_sample()
        familiar = sample.then(history.take(is_learned))
        classified = self.classify(familiar)
        # A calibration needs scores that didn't see their rows.
        scores = classified.scores if self.settings.forest.false_alarm_rate is None else familiar.estimates
        explained = None
        if not self.settings.uses_buffer:
            usual_remoteness = np.quantile(classified.remoteness[: sample.size], USUAL_SHARE)
            self.scorer = self.scorer._replace(usual_remoteness=float(usual_remoteness))
            explained = self.scorer.explained(classified._replace(estimates=familiar.estimates))
        fit = fit_detector(classified.points, scores, explained, familiar.weights, self.settings.forest, self.seed())
        self.scorer = self.scorer._replace(detector=fit.detector)
        novelty = np.concatenate([fit.novelty[: sample.size], self.reference.novelty[sample.size :]])
        self.reference = self.reference._replace(novelty=novelty)
