"""The default way to discover labels: look for where recent rows outnumber the reference.

1. Reweigh the reference to the stream's mix of known labels, so that drift among them leaves no excess.
2. Smooth "stream less reference" over the feature space, and take the rows where it is high.
3. Cut those into clusters, and match the clusters with the topics found before.
4. Refine every topic's members in turns, each competing with the others.
5. Keep a new topic only if its excess is significant and mostly not explained by the reference.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskmiml.discovery.clusters import cut_into_pieces, join_pieces, topic_space
from daskmiml.discovery.evidence import difference_chance, excess_chance, label_shifts, shift_weights
from daskmiml.discovery.features import Classifier, FeatureMap, MapSettings, Smoother
from daskmiml.discovery.known import penalties
from daskmiml.discovery.rows import Rows
from daskmiml.kernels.hinge import fit_weights

RIDGE = 1.5
SEED_PURITY, MEMBER_PURITY, TOPIC_PURITY = 0.5, 0.5, 0.6  # shares of stream rows that the reference can't explain
ROUNDS = 4
WEIGHED_LABELS = 256
FLOOR = 0.25  # of a typical member's score, below which no row joins a topic
TOPIC_STRENGTH = 0.4
FRINGE, FRINGE_PURITY, FRINGE_ERRORS = 0.85, 0.25, 0.25
BALLS = (0.3, 0.6, 0.9)  # the shares of a candidate that they hold
ONSETS = (1, 2, 4, 8, 16)  # a topic may fill only the last half, quarter... of the window
SUPPORTING_CHANCE = 2e-3  # enough for a candidate when there is other evidence of something new


class Question(NamedTuple):
    reference: Rows
    estimates: np.ndarray  # of the reference rows' known labels
    history: Rows  # whose marks are the same estimates
    recent: np.ndarray  # the others are in the history only as members of a topic
    twins: np.ndarray  # for each topic so far, the known label that has its name, or -1
    room: int  # for new topics
    least: int  # rows in a topic
    significance: float
    settings: MapSettings
    seed: int

    @property
    def n_topics(self) -> int:
        return len(self.twins)

    def about(self, labels: np.ndarray) -> "Question":
        """With only these known labels, which are in order and include the twins."""
        return self._replace(
            reference=self.reference._replace(marks=self.reference.marks[:, labels]),
            estimates=self.estimates[:, labels],
            history=self.history._replace(marks=self.history.marks[:, labels]),
            twins=np.where(self.twins < 0, -1, np.searchsorted(labels, self.twins)),
        )

    def labels(self) -> np.ndarray:
        """The reference's, with estimates standing in where they are unknown."""
        return np.where(np.isnan(self.reference.marks), self.estimates.clip(0, 1), self.reference.marks)


class Scene:
    """Reference and history as one table of rows, the reference first."""

    def __init__(self, question: Question) -> None:
        self.question, n_reference = question, question.reference.size
        rows = question.reference.then(question.history)
        self.map, self.points = FeatureMap.fit(rows, question.settings, question.seed)
        self.features = self.map.features(self.points)
        self.smoother = Smoother(self.features, RIDGE)
        self.estimates = np.vstack([question.estimates, question.history.marks])
        self.stream = np.arange(rows.size) >= n_reference
        self.recent = np.r_[np.zeros(n_reference, bool), question.recent]
        self.topics = np.where(self.stream, rows.topics, -1)

    def expected(self, topics: np.ndarray) -> np.ndarray:
        """For each reference row, the familiar stream rows that it stands for; 0 for stream rows."""
        question, familiar = self.question, (self.recent & (topics < 0))[self.stream]
        weights = np.zeros(len(topics))
        if familiar.any():
            shifted = shift_weights(question.labels(), question.estimates, question.history.marks[familiar])
            weights[~self.stream] = shifted * familiar.sum() / len(shifted)
        return weights

    def differs(self, topics: np.ndarray) -> bool:
        """Whether the recent rows outside the topics differ from the reference by more than drift."""
        contrast = (self.recent & (topics < 0)) - self.expected(topics)
        return difference_chance(self.smoother, contrast, self.estimates) < self.question.significance / 2

    def top_rows(self, scores: np.ndarray, expected: np.ndarray, purity: float, among: np.ndarray) -> np.ndarray:
        """The best-scoring rows, down to where the reference explains too many of the stream's."""
        order = np.flatnonzero(among)[np.argsort(-scores[among], kind="stable")]
        gains = np.cumsum(np.r_[0, ((1 - purity) * self.stream - expected)[order]])
        return order[: gains.argmax()]


class Verdict(NamedTuple):
    topics: np.ndarray  # of each row of the history; new ones are numbered after the old
    found: Classifier | None  # with a column for each topic, if there is any
    shifts: np.ndarray  # each known label's share of the stream over its share of the reference; 1 unless sure


def review(question: Question) -> Verdict:
    """Weighing known labels costs the cube of their number, so only the commonest in either sample take part."""
    shifts = np.ones(question.estimates.shape[1])
    if len(shifts) <= WEIGHED_LABELS:
        return _review(question)
    shares = np.maximum(question.estimates.mean(axis=0), question.history.marks.mean(axis=0))
    kept = np.union1d(np.argsort(-shares)[:WEIGHED_LABELS], question.twins[question.twins >= 0])
    verdict = _review(question.about(kept))
    shifts[kept] = verdict.shifts
    return verdict._replace(shifts=shifts)


def _review(question: Question) -> Verdict:
    scene = Scene(question)
    topics, doubtful = _find_topics(scene)
    familiar = (scene.recent & (topics < 0) & ~doubtful)[scene.stream]
    shifts = label_shifts(question.labels(), question.estimates, question.history.marks[familiar])
    if topics.max() < 0:
        return Verdict(topics[scene.stream], None, shifts)

    known_scores = 2 * scene.estimates - 1
    signs = np.sign(known_scores)
    signs[~scene.stream] = 2 * question.reference.marks - 1
    weights, expected = [], scene.expected(topics)
    for topic in range(max(topics.max() + 1, question.n_topics)):
        own = np.where(doubtful, np.nan, np.where(topics == topic, 1, -1))
        if topic < question.n_topics and question.twins[topic] >= 0:
            own[~scene.stream & (signs[:, question.twins[topic]] == 1)] = np.nan
        weights.append(fit_weights(scene.features, own, signs, known_scores, penalties(signs.shape[1], TOPIC_STRENGTH)))
        # The members are the surest rows, so move the boundary out for as long as the stream is still in excess.
        scores = scene.features @ weights[-1]
        fringe = scene.top_rows(scores, expected, FRINGE_PURITY, (scores < 0) & (scores > -FRINGE))
        unexplained = scene.stream[fringe].sum() - expected[fringe].sum()
        if unexplained > FRINGE_ERRORS * np.sqrt((scene.stream[fringe].sum() + 1) * (1 + expected.max())):
            weights[-1][-1] -= scores[fringe].min(initial=0)
    return Verdict(topics[scene.stream], scene.map.classifier(np.column_stack(weights)), shifts)


def _find_topics(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Each row's topic, and the rows that are neither members nor safe as negatives."""
    question, stream = scene.question, scene.stream
    n_old = question.n_topics
    expected = scene.expected(scene.topics)
    unexplained = scene.recent & (scene.topics < 0)
    differs = scene.differs(scene.topics)

    excess = scene.smoother.held_out(stream - expected)
    ordinary = excess < np.median(excess[~stream])
    if differs or n_old:  # where novel rows are many, the familiar ones are fewer than it seemed
        expected *= np.clip((unexplained & ordinary).sum() / max(expected[ordinary].sum(), 1e-9), 0.3, 1)
    novel = scene.top_rows(excess, expected, SEED_PURITY, np.ones(len(stream), bool))
    novel = novel[stream[novel]]
    if len(novel) < question.least and not n_old:
        return scene.topics, np.zeros(len(stream), bool)
    topics = _seed(scene.topics, n_old, _clusters(scene, novel, expected))
    n_all = max(topics.max() + 1, n_old)
    topics, regions = _refine(scene, topics, n_all, expected)

    new, settled = list[int](), scene.topics
    for topic in sorted(range(n_old, n_all), key=lambda topic: -np.count_nonzero(topics == topic)):
        if len(new) < question.room and _convinces(scene, regions == topic, differs, not n_old and not new):
            # What one topic explains is no evidence for the next.
            new, settled = [*new, topic], np.where(topics == topic, topic, settled)
            differs = differs and scene.differs(settled)
    numbers = np.full(n_all + 1, -1)
    numbers[[*range(n_old), *new]] = np.arange(n_old + len(new))
    doubtful = (regions >= 0) & (numbers[topics] < 0) & stream
    # A topic keeps its members where the review would leave it with too few, and so do rows cut from it in vain.
    final = np.where((topics >= n_old) & (numbers[topics] < 0), scene.topics, numbers[topics])
    for topic in range(n_old):
        if np.count_nonzero(final == topic) < question.least:
            final[scene.topics == topic] = topic
    return final, doubtful & (final < 0)


def _clusters(scene: Scene, novel: np.ndarray, expected: np.ndarray) -> list[np.ndarray]:
    """Refining the pieces sheds the familiar rows, which would otherwise bridge topics."""
    least, space = scene.question.least, topic_space(scene.points, scene.question.labels())
    pieces, numbers = cut_into_pieces(space[novel], least), np.full(len(space), -1)
    for number, rows in enumerate(pieces):
        numbers[novel[rows]] = number
    numbers, _ = _refine(scene, numbers, len(pieces), expected)
    pieces = [rows for number in range(len(pieces)) if len(rows := np.flatnonzero(numbers == number)) > least // 2]
    return join_pieces(space, pieces, scene.question.labels())


def _seed(old: np.ndarray, n_old: int, clusters: list[np.ndarray]) -> np.ndarray:
    """Each old topic takes the cluster that holds most of it. Clusters left over become candidates."""
    overlap = np.array([np.bincount(old[rows] + 1, minlength=n_old + 1)[1:] for rows in clusters])
    overlap = overlap.reshape(len(clusters), n_old)
    owners = {c: t for c, t in zip(*linear_sum_assignment(-overlap), strict=True) if overlap[c, t]}
    # A topic that got no cluster keeps its rows, even inside another's: the user may know why they differ.
    topics, fresh = np.where(np.isin(old, list(owners.values())), -1, old), iter(range(n_old, n_old + len(clusters)))
    for number, rows in enumerate(clusters):
        free = rows[topics[rows] < 0]
        if number in owners:
            topics[free] = owners[number]
        elif 2 * len(free) > len(rows):
            topics[free] = next(fresh)
    return topics


def _refine(scene: Scene, topics: np.ndarray, n_topics: int, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each stream row's topic, and the topic in whose region each row of either kind lies."""
    regions = topics
    for _ in range(ROUNDS if n_topics else 0):
        scores = scene.smoother.held_out(topics[:, None] == np.arange(n_topics))
        leading, regions = scores.argmax(axis=1), np.full(len(topics), -1)
        for topic in np.unique(topics[topics >= 0]):
            near = (leading == topic) & (scores[:, topic] > FLOOR * np.median(scores[topics == topic, topic]))
            regions[scene.top_rows(scores[:, topic], expected, MEMBER_PURITY, near)] = topic
        topics = np.where(scene.stream, regions, -1)
    return topics, regions


def _convinces(scene: Scene, region: np.ndarray, differs: bool, first: bool) -> bool:
    """Judge a candidate against a reference that has been given every chance to explain it as drift."""
    question = scene.question
    n_stream = int(np.count_nonzero(region & scene.recent))
    offshoot = 2 * np.count_nonzero(scene.topics[region] >= 0) > n_stream  # of a topic that has proved itself
    expected = scene.expected(scene.topics if offshoot else np.where(region, -1, scene.topics))
    if not expected.any():  # every recent row is in a topic
        return n_stream >= question.least
    odds = expected.sum() / question.reference.size
    # The rest of the stream shows how many familiar rows a reference row stands for.
    rest = max(expected.sum() - (0 if offshoot else n_stream), 1) / max(expected[~region].sum(), 1)
    explained = expected[region].sum() * min(rest, 1)
    if n_stream < question.least or explained > (1 - TOPIC_PURITY) * n_stream:
        return False
    chance = _chance(scene, region, expected, odds)
    if offshoot or (differs and first):
        return chance < SUPPORTING_CHANCE
    if differs and chance < SUPPORTING_CHANCE / 50:  # the difference may be only what other topics left behind
        return True
    # Alone, it must stand out from all the regions that could have been picked, and so must a plain ball in it:
    # its own outline may have wound its way round the reference rows.
    gaps = np.sum((scene.points - scene.points[region & scene.recent].mean(axis=0)) ** 2, axis=1)
    balls = [(scene.topics < 0) & (gaps <= radius) for radius in np.quantile(gaps[region & scene.recent], BALLS)]
    plain = min(_chance(scene, ball, expected, odds) for ball in balls)
    return chance < question.significance / 2 / len(region) and plain < question.significance


def _chance(scene: Scene, region: np.ndarray, expected: np.ndarray, odds: float) -> float:
    """Of so many recent rows in the region, over the whole window or since some onset in it."""
    arrivals, weights = region[scene.recent], expected[region & ~scene.stream] / odds
    parts = [part for part in ONSETS if part <= len(arrivals)]
    chances = [excess_chance(int(arrivals[-(len(arrivals) // part) :].sum()), weights, odds / part) for part in parts]
    return min(2 * chances[0], 2 * len(chances) * min(chances))
