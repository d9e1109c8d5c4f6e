"""The papers' way to learn from unlabelled rows: buffer the flagged ones, and make labels of a full buffer."""

import numpy as np

from daskmiml.discovery import buffer
from daskmiml.discovery.describing import describe
from daskmiml.discovery.learner import Learner
from daskmiml.discovery.review import FOUNDERS
from daskmiml.discovery.rows import BUFFERED, NO_TOPIC, Rows
from daskmiml.discovery.sampling import decayed
from daskmiml.runtime.tasks import compute, constant, task


def fill_buffer(learner: Learner, rows: Rows) -> list[str]:
    """Return the names of the labels that the rows lead to."""
    history = learner.history
    history.add(rows._replace(topics=np.where(learner.is_flagged(rows.novelty), BUFFERED, NO_TOPIC)))
    if np.count_nonzero(history.rows().topics == BUFFERED) < learner.settings.buffer_size:
        return []
    reference = learner.reference_sample()
    clusters = _clusters(learner)
    if clusters:
        _renew_topic_map(learner, reference)
    new_names = [_learn_cluster(learner, reference, cluster) for cluster in clusters]
    rows = history.rows()
    history.replace(rows._replace(topics=np.where(rows.topics == BUFFERED, NO_TOPIC, rows.topics)))
    return new_names


def _clusters(learner: Learner) -> list[np.ndarray]:
    """For each cluster that is to become a label, its rows of the history."""
    settings = learner.settings
    n_allowed = settings.max_labels - len(learner.names.topics)
    if n_allowed <= 0:
        return []
    history = learner.history.rows()
    buffered = np.flatnonzero(history.topics == BUFFERED)
    if settings.discovery == "buffer":
        return [buffered]
    points = learner.classify(history.take(buffered)).points
    clusters = buffer.dbscan(points, settings.radius, settings.min_support)
    return [buffered[cluster] for cluster in clusters[:n_allowed]]


def _renew_topic_map(learner: Learner, reference: Rows) -> None:
    """The new topics need landmarks among the stream's rows."""
    rows = constant(reference.then(learner.history.rows()))
    scorer = constant(learner.scorer)
    (classifier,) = compute([task(buffer.topics_on_a_new_map, scorer, rows, learner.settings.features, learner.seed())])
    learner.scorer = learner.scorer._replace(discovered=classifier)


def _learn_cluster(learner: Learner, reference: Rows, cluster: np.ndarray) -> str:
    history = learner.history.rows()
    is_buffered = history.topics == BUFFERED
    others = constant(history.take(~is_buffered))
    members = history.take(cluster)
    learning = task(buffer.learn_cluster, constant(learner.scorer), constant(reference), others, constant(members))
    (classifier,) = compute([learning])
    learner.scorer = learner.scorer._replace(discovered=classifier)

    # All older rows lose weight, so that the forest samples enough of the new label.
    learner.reference = learner.reference._replace(weights=decayed(learner.reference.weights))
    weights = np.where(is_buffered, history.weights, decayed(history.weights))
    topics = history.topics.copy()
    topics[cluster] = len(learner.names.topics)
    learner.history.replace(history._replace(weights=weights, topics=topics))

    points = learner.classify(members).points
    members = members.take(np.argsort(np.sum((points - points.mean(axis=0)) ** 2, axis=1), kind="stable"))
    members = members._replace(is_founder=np.arange(members.size) < FOUNDERS)
    name = learner.names.add(describe(members, reference, learner.names.known, learner.n_seen, within=None))
    learner.fit_detector()
    return name
