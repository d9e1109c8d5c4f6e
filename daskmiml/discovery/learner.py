"""MuPND's state, and how rows change it. All heavy steps are tasks that return new values."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels, as_labels
from daskmiml.discovery import buffer
from daskmiml.discovery.detector import ForestSettings, fit_detector
from daskmiml.discovery.features import MapSettings
from daskmiml.discovery.known import choose_scaling, fit_known
from daskmiml.discovery.names import Discovery, Names
from daskmiml.discovery.review import Question, review
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.schedule import Schedule
from daskmiml.discovery.scorer import Scorer, Seen
from daskmiml.runtime.tasks import compute, constant, task

DECAY = 0.8
BUFFERED = -2  # in place of a topic
KEPT_MEMBERS = 200  # of each topic, beyond the recent rows
TYPICAL_ROWS = 10
REFERENCE_FACTOR = 4  # the labelled rows kept, in units of the history's size
HISTORY_VALUES = 25_000_000


@component("stream-settings")
class Plan(NamedTuple):
    discovery: str
    map: MapSettings
    forest: ForestSettings
    history_size: int
    buffer_size: int
    radius: float | None
    significance: float
    min_support: int
    max_labels: int
    seed: int

    def largest_bag(self, n_features: int) -> int:
        """The instances of a bag that are remembered."""
        return int(np.clip(HISTORY_VALUES // (self.history_size * n_features), 8, 64))


@component("stream-learner")
@dataclass
class Learner:
    plan: Plan
    names: Names
    reference: Rows  # rows from training or with true labels, in an order whose head is a fair sample
    history: Rows
    scorer: Scorer
    estimates: np.ndarray  # of the reference rows' known labels, each made without that row
    shifts: dict[str, float] = field(default_factory=dict)
    n_seen: int = 0
    schedule: Schedule = field(default_factory=Schedule)

    @classmethod
    def start(cls, bags: Bags, plan: Plan) -> "Learner":
        rng = np.random.default_rng(plan.seed)
        unlabelled = rng.permutation(np.flatnonzero(~bags.labelled))[: plan.history_size]
        labelled = _fair_order(bags.labels, np.ones(len(bags)), plan.history_size, rng)
        labelled = labelled[bags.labelled[labelled]][: REFERENCE_FACTOR * plan.history_size]
        kept = bags[np.sort(np.r_[labelled, unlabelled])]
        reference = Rows.of(kept, np.asarray(kept.labels), plan.largest_bag(bags.n_features))
        if plan.map.scaling == "auto":
            plan = plan._replace(map=plan.map._replace(scaling=choose_scaling(reference, plan.map, plan.seed)))
        reference = _reordered(reference, plan.history_size, plan.seed)
        fitted = fit_known(reference, plan.map, plan.seed)
        learner = cls(plan, Names(list(bags.label_names)), reference, reference.take(slice(0)), *fitted)
        learner._fit_detector()
        return learner

    def teach(self, rows: Rows, names: list[str]) -> None:
        """Add rows whose marks are true labels of these names. Where a label isn't named, no row has it."""
        known = list(dict.fromkeys([*self.names.known, *names]))
        self.names.known = known
        old = self.reference._replace(weights=_decayed(self.reference.weights))
        parts = _with_columns(old, known[: old.marks.shape[1]], known), _with_columns(rows, names, known)
        self.reference = _reordered(parts[0].then(parts[1]), self.plan.history_size, self._seed())
        scorer, self.estimates = fit_known(self.reference, self.plan.map, self._seed())
        self.scorer = scorer._replace(found=self.scorer.found)
        seen = self._see(self.history)
        self.history = self.history._replace(marks=seen.estimates, cells=seen.cells)
        self.schedule.usual_cells = np.bincount(seen.cells)
        self._fit_detector()

    def observe(self, rows: Rows, flagged: np.ndarray) -> list[str]:
        """Remember unlabelled rows, whose marks are their estimates. Return the labels that they lead to."""
        if self.plan.discovery != "evidence":
            rows = rows._replace(topics=np.where(flagged, BUFFERED, -1))
        self.history = self.history.then(rows)
        self._forget()
        if self.plan.discovery == "evidence":
            self.schedule.n_flagged += int(flagged.sum())
            window, rate = self.plan.history_size, self.plan.forest.false_alarm_rate or 0
            due = self.schedule.is_due(self.n_seen, self.history.cells[-window:], window, rate)
            return self._review() if due else []
        full = np.count_nonzero(self.history.topics == BUFFERED) >= self.plan.buffer_size
        return self._empty_buffer() if full else []

    def _seed(self) -> int:
        return int(np.random.default_rng([self.plan.seed, self.n_seen, len(self.names.topics)]).integers(2**31))

    def _see(self, rows: Rows) -> Seen:
        scorer = constant(self.scorer._replace(detector=None))
        return compute([task(Scorer.see, scorer, constant(rows.values), rows.offsets)])[0]

    def _fair_sample(self) -> tuple[Rows, np.ndarray]:
        return self.reference.take(slice(self.plan.history_size)), self.estimates[: self.plan.history_size]

    def _fit_detector(self) -> None:
        """Familiar is what was trained on or has become a label; for the paper, all that has left the buffer."""
        reference, estimates = self._fair_sample()
        topics = self.history.topics
        learned = self.history.take(topics >= 0 if self.plan.discovery == "evidence" else topics != BUFFERED)
        rows = reference.then(learned)
        points, scores, *_ = self._see(rows)
        if self.plan.forest.false_alarm_rate is not None:
            scores = np.vstack([estimates, learned.marks])
        detector = fit_detector(points, scores, rows.weights, self.plan.forest, self._seed())
        self.scorer = self.scorer._replace(detector=detector)

    def _recent(self) -> np.ndarray:
        return np.arange(self.history.size) >= self.history.size - self.plan.history_size

    def _forget(self) -> None:
        """Keep the recent rows, the buffer, and the latest members of each topic."""
        kept = self._recent() | (self.history.topics == BUFFERED)
        for topic in range(len(self.names.topics)):
            kept[np.flatnonzero(self.history.topics == topic)[-KEPT_MEMBERS:]] = True
        if not kept.all():
            self.history = self.history.take(kept)

    def _review(self) -> list[str]:
        plan, n_old = self.plan, len(self.names.topics)
        level = plan.significance * self.schedule.spend(self.n_seen, self.history.cells[self._recent()])
        question = Question(
            *self._fair_sample(), self.history, self._recent(), self.names.twins(), plan.max_labels - n_old,
            plan.min_support, level, plan.map, self._seed(),
        )  # fmt: skip
        (verdict,) = compute([task(review, constant(question))])
        self.shifts = {name: float(s) for name, s in zip(self.names.known, verdict.shifts, strict=True) if s != 1}
        if verdict.found is None:
            return []
        self.history = self.history._replace(topics=verdict.topics)
        self.scorer = self.scorer._replace(found=verdict.found)
        names = self._record(len(verdict.found.intercepts))
        self._fit_detector()
        return names

    def _empty_buffer(self) -> list[str]:
        plan, names = self.plan, []
        reference, buffered = self._fair_sample()[0], np.flatnonzero(self.history.topics == BUFFERED)
        clusters = [np.arange(len(buffered))] if len(self.names.topics) < plan.max_labels else []
        if clusters and plan.discovery == "dbscan":
            clusters = buffer.dbscan(self._see(self.history.take(buffered)).points, plan.radius, plan.min_support)
        if clusters:
            rows = constant(reference.then(self.history))
            (found,) = compute([task(buffer.refreshed, constant(self.scorer), rows, plan.map, self._seed())])
            self.scorer = self.scorer._replace(found=found)
        for cluster in clusters[: plan.max_labels - len(self.names.topics)]:
            others, members = self.history.take(self.history.topics != BUFFERED), self.history.take(buffered[cluster])
            (found,) = compute([task(buffer.learn_cluster, *map(constant, (self.scorer, reference, others, members)))])
            self.scorer = self.scorer._replace(found=found)
            self.reference = self.reference._replace(weights=_decayed(self.reference.weights))
            weights = np.where(self.history.topics == BUFFERED, self.history.weights, _decayed(self.history.weights))
            topics = self.history.topics.copy()
            topics[buffered[cluster]] = len(self.names.topics)
            self.history = self.history._replace(weights=weights, topics=topics)
            names += self._record(len(self.names.topics) + 1)
            self._fit_detector()
        self.history = self.history._replace(topics=np.maximum(self.history.topics, -1))
        return names

    def _record(self, n_topics: int) -> list[str]:
        """Name the new topics, and bring every topic's typical rows up to date."""
        members, names = self.history.take(self.history.topics >= 0), []
        points = self._see(members).points
        for topic in range(n_topics):
            rows = np.flatnonzero(members.topics == topic)
            if topic == len(self.names.topics):
                names.append(self.names.add(Discovery(self.n_seen, len(rows), [])))
            if len(rows):
                spread = np.sum((points[rows] - points[rows].mean(axis=0)) ** 2, axis=1)
                typical = members.ids[rows[np.argsort(spread, kind="stable")[:TYPICAL_ROWS]]].tolist()
                self.names.records[topic] = self.names.records[topic]._replace(typical_ids=typical)
        return names


def _decayed(weights: np.ndarray) -> np.ndarray:
    return np.maximum(DECAY * weights, 1e-30)


def _reordered(reference: Rows, head: int, seed: int) -> Rows:
    labels = as_labels(reference.marks, reference.size, empty="negative")
    order = _fair_order(labels, reference.weights, head, np.random.default_rng(seed))
    return reference.take(order[: (REFERENCE_FACTOR + 1) * head])


def _fair_order(labels: Labels, weights: np.ndarray, head: int, rng: np.random.Generator) -> np.ndarray:
    """Rows in random order by weight, but for a few at the front that see to it that rare labels are there."""
    order = np.argsort(rng.standard_exponential(len(weights)) / weights)
    rare = labels.rare_first(rng)[: head // 20]
    return np.r_[rare, order[~np.isin(order, rare)]]


def _with_columns(rows: Rows, names: list[str], wanted: list[str]) -> Rows:
    marks = np.zeros((rows.size, len(wanted)), np.float32)
    marks[np.isnan(rows.marks).all(axis=1)] = np.nan
    marks[:, [wanted.index(name) for name in names]] = rows.marks
    return rows._replace(marks=marks)
