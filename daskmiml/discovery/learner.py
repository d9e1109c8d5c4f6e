"""MuPND's state, and how rows change it. All heavy steps are tasks that return new values."""

from dataclasses import dataclass, field

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.discovery import buffer
from daskmiml.discovery.comparison import ReviewInput
from daskmiml.discovery.detector import fit_detector
from daskmiml.discovery.known import choose_scaling, fit_known
from daskmiml.discovery.names import Discovery, Names
from daskmiml.discovery.review import review
from daskmiml.discovery.rows import BUFFERED, NO_TOPIC, Rows
from daskmiml.discovery.sampling import decayed, in_fair_order, training_sample
from daskmiml.discovery.schedule import Schedule
from daskmiml.discovery.scorer import Classified, Scored, Scorer, scoring_task
from daskmiml.discovery.settings import StreamSettings
from daskmiml.runtime.tasks import compute, constant, task

KEPT_MEMBERS = 200  # of each topic, so that it can be learned again once it has left the window; more cost memory
TYPICAL_ROWS = 10  # few enough for a person to read when naming a topic


@component("stream-learner")
@dataclass
class Learner:
    settings: StreamSettings
    names: Names
    reference: Rows  # rows from training or with true labels, in an order whose head is a fair sample
    history: Rows
    scorer: Scorer  # replaced and never changed, so its identity tells whether earlier scores still hold
    reference_estimates: np.ndarray  # of the reference rows' known labels, each made without that row
    drift: dict[str, float] = field(default_factory=dict)
    n_seen: int = 0
    schedule: Schedule = field(default_factory=Schedule)

    @classmethod
    def start(cls, bags: Bags, settings: StreamSettings) -> "Learner":
        reference = training_sample(bags, settings)
        if settings.features.scaling == "auto":
            scaling = choose_scaling(reference, settings.features, settings.seed)
            settings = settings._replace(features=settings.features._replace(scaling=scaling))
        reference = in_fair_order(reference, settings.history_size, settings.seed)
        scorer, estimates = fit_known(reference, settings.features, settings.seed)
        learner = cls(
            settings=settings,
            names=Names(known=list(bags.label_names)),
            reference=reference,
            history=reference.take(slice(0)),
            scorer=scorer,
            reference_estimates=estimates,
        )
        learner._fit_detector()
        return learner

    def score(self, batches: list[Bags], *, with_novelty: bool) -> list[Scored]:
        scorer = constant(self.scorer if with_novelty else self.scorer.without_detector())
        return compute([scoring_task(scorer, bags) for bags in batches])

    def is_flagged(self, novelty: np.ndarray) -> np.ndarray:
        assert self.scorer.detector is not None
        return novelty > self.scorer.detector.threshold

    def learn_labelled(self, bags: Bags) -> None:
        """Add bags with true labels to the reference. Where a label isn't named, no row has it."""
        self.n_seen += len(bags)
        old_names = self.names.known
        all_names = list(dict.fromkeys([*old_names, *bags.label_names]))
        old_rows = _with_columns(self.reference, old_names, all_names)
        old_rows = old_rows._replace(weights=decayed(old_rows.weights))
        new_rows = Rows.of(bags, np.asarray(bags.labels), self.settings.largest_bag(bags.n_features))
        new_rows = _with_columns(new_rows, bags.label_names, all_names)
        self.names.known = all_names
        self.reference = in_fair_order(old_rows.then(new_rows), self.settings.history_size, self._seed())

        scorer, estimates = fit_known(self.reference, self.settings.features, self._seed())
        self.reference_estimates = estimates
        self.scorer = scorer._replace(discovered=self.scorer.discovered)
        self._reclassify_history()
        self._fit_detector()

    def learn_unlabelled(self, bags: Bags, scored: Scored) -> list[str]:
        """Add bags to the history, given their current scores. Return the names of the labels that they lead to."""
        self.n_seen += len(bags)
        is_flagged = self.is_flagged(scored.novelty)
        rows = Rows.of(bags, scored.estimates, self.settings.largest_bag(bags.n_features))
        rows = rows._replace(nearest_landmarks=scored.nearest_landmarks)
        if self.settings.uses_buffer:
            self._remember(rows._replace(topics=np.where(is_flagged, BUFFERED, NO_TOPIC)))
            return self._empty_buffer() if self._buffer_is_full() else []
        self._remember(rows)
        self.schedule.n_flagged += int(is_flagged.sum())
        return self._review() if self._review_is_due() else []

    # What both ways of discovery share

    @property
    def _n_topics(self) -> int:
        return len(self.names.topics)

    @property
    def _max_new_topics(self) -> int:
        return self.settings.max_labels - self._n_topics

    def _seed(self) -> int:
        """It follows from the state alone, so a model that was saved and loaded goes on in the same way."""
        rng = np.random.default_rng([self.settings.seed, self.n_seen, self._n_topics])
        return int(rng.integers(2**31))

    def _classify(self, rows: Rows) -> Classified:
        scorer = constant(self.scorer.without_detector())
        instances = constant(rows.bags.instance_column)
        (classified,) = compute([task(Scorer.classify, scorer, instances, rows.bags.offsets)])
        return classified

    def _reference_sample(self) -> Rows:
        return self.reference.take(slice(self.settings.history_size))

    def _sample_estimates(self) -> np.ndarray:
        return self.reference_estimates[: self.settings.history_size]

    def _is_recent(self) -> np.ndarray:
        return np.arange(self.history.size) >= self.history.size - self.settings.history_size

    def _remember(self, rows: Rows) -> None:
        """Add rows to the history, and keep only the recent ones, the buffer, and each topic's latest members."""
        self.history = self.history.then(rows)
        is_kept = self._is_recent() | (self.history.topics == BUFFERED)
        for topic in range(self._n_topics):
            members = np.flatnonzero(self.history.topics == topic)
            is_kept[members[-KEPT_MEMBERS:]] = True
        if not is_kept.all():
            self.history = self.history.take(is_kept)

    def _reclassify_history(self) -> None:
        """The known labels have new landmarks, and perhaps new columns."""
        classified = self._classify(self.history)
        nearest_landmarks = classified.nearest_landmarks
        self.history = self.history._replace(labels=classified.estimates, nearest_landmarks=nearest_landmarks)
        self.schedule.usual_counts = np.bincount(nearest_landmarks)

    def _fit_detector(self) -> None:
        """Familiar is what was trained on or has become a label; for the papers, all that has left the buffer."""
        topics = self.history.topics
        is_learned = topics != BUFFERED if self.settings.uses_buffer else topics != NO_TOPIC
        learned = self.history.take(is_learned)
        familiar = self._reference_sample().then(learned)
        classified = self._classify(familiar)
        if self.settings.forest.false_alarm_rate is None:
            scores = classified.scores
        else:  # a calibration needs scores that didn't see their rows
            scores = np.vstack([self._sample_estimates(), learned.labels])
        detector = fit_detector(classified.points, scores, familiar.weights, self.settings.forest, self._seed())
        self.scorer = self.scorer._replace(detector=detector)

    def _record_topics(self, n_topics: int) -> list[str]:
        """Name the new topics, and bring every topic's typical rows up to date. Return the new names."""
        members = self.history.take(self.history.topics >= 0)
        points = self._classify(members).points
        new_names = []
        for topic in range(n_topics):
            rows = np.flatnonzero(members.topics == topic)
            if topic == self._n_topics:
                discovery = Discovery(appeared=self.n_seen, support=len(rows), typical_ids=[])
                new_names.append(self.names.add(discovery))
            if len(rows):
                typical = rows[_most_central(points[rows])]
                self.names.set_typical_ids(topic, members.bags.id_column[typical].tolist())
        return new_names

    # Discovery by evidence

    def _recent_landmarks(self) -> np.ndarray:
        return self.history.nearest_landmarks[-self.settings.history_size :]

    def _review_is_due(self) -> bool:
        false_alarm_rate = self.settings.forest.false_alarm_rate or 0
        return self.schedule.is_due(self.n_seen, self._recent_landmarks(), self.settings.history_size, false_alarm_rate)

    def _review(self) -> list[str]:
        significance_share = self.schedule.start_review(self.n_seen, self._recent_landmarks())
        inputs = ReviewInput(
            reference=self._reference_sample(),
            reference_estimates=self._sample_estimates(),
            history=self.history,
            is_recent=self._is_recent(),
            known_label_of_topic=self.names.known_label_of_topic(),
            max_new_topics=self._max_new_topics,
            min_support=self.settings.min_support,
            significance=self.settings.significance * significance_share,
            features=self.settings.features,
            seed=self._seed(),
        )
        (result,) = compute([task(review, constant(inputs))])
        factors = zip(self.names.known, result.drift_factors.tolist(), strict=True)
        self.drift = {name: factor for name, factor in factors if factor != 1}
        if result.classifier is None:
            return []
        self.history = self.history._replace(topics=result.topics)
        self.scorer = self.scorer._replace(discovered=result.classifier)
        new_names = self._record_topics(result.classifier.n_columns)
        self._fit_detector()
        return new_names

    # Discovery from a buffer, as in the papers

    def _buffer_is_full(self) -> bool:
        n_buffered = int(np.count_nonzero(self.history.topics == BUFFERED))
        return n_buffered >= self.settings.buffer_size

    def _empty_buffer(self) -> list[str]:
        reference = self._reference_sample()
        clusters = self._buffer_clusters()
        if clusters:
            self._renew_topic_map(reference)
        new_names = []
        for cluster in clusters:
            new_names += self._learn_cluster(reference, cluster)
        topics = self.history.topics
        self.history = self.history._replace(topics=np.where(topics == BUFFERED, NO_TOPIC, topics))
        return new_names

    def _buffer_clusters(self) -> list[np.ndarray]:
        """For each cluster that is to become a label, its rows of the history."""
        if self._max_new_topics <= 0:
            return []
        buffered = np.flatnonzero(self.history.topics == BUFFERED)
        if self.settings.discovery == "buffer":
            return [buffered]
        points = self._classify(self.history.take(buffered)).points
        clusters = buffer.dbscan(points, self.settings.radius, self.settings.min_support)
        return [buffered[cluster] for cluster in clusters[: self._max_new_topics]]

    def _renew_topic_map(self, reference: Rows) -> None:
        """The new topics need landmarks among the stream's rows."""
        rows = constant(reference.then(self.history))
        renewing = task(buffer.topics_on_a_new_map, constant(self.scorer), rows, self.settings.features, self._seed())
        (classifier,) = compute([renewing])
        self.scorer = self.scorer._replace(discovered=classifier)

    def _learn_cluster(self, reference: Rows, cluster: np.ndarray) -> list[str]:
        is_buffered = self.history.topics == BUFFERED
        others = constant(self.history.take(~is_buffered))
        members = constant(self.history.take(cluster))
        learning = task(buffer.learn_cluster, constant(self.scorer), constant(reference), others, members)
        (classifier,) = compute([learning])
        self.scorer = self.scorer._replace(discovered=classifier)

        # All older rows lose weight, so that the forest samples enough of the new label.
        self.reference = self.reference._replace(weights=decayed(self.reference.weights))
        weights = np.where(is_buffered, self.history.weights, decayed(self.history.weights))
        topics = self.history.topics.copy()
        topics[cluster] = self._n_topics
        self.history = self.history._replace(weights=weights, topics=topics)
        new_names = self._record_topics(self._n_topics + 1)
        self._fit_detector()
        return new_names


def _with_columns(rows: Rows, names: list[str], all_names: list[str]) -> Rows:
    """A labelled row lacks the labels that it had no column for."""
    labels = np.zeros((rows.size, len(all_names)), np.float32)
    labels[~rows.is_labelled] = np.nan
    columns = [all_names.index(name) for name in names]
    labels[:, columns] = rows.labels
    return rows._replace(labels=labels)


def _most_central(points: np.ndarray) -> np.ndarray:
    squared_distances = np.sum((points - points.mean(axis=0)) ** 2, axis=1)
    return np.argsort(squared_distances, kind="stable")[:TYPICAL_ROWS]
