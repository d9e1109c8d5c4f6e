"""Gather the ids and labels that a stream hands on to a ranker."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.label_merging import stacked
from daskmiml.data.labels import Labels, as_labels
from daskmiml.discovery.learner import Learner
from daskmiml.discovery.rows import NO_TOPIC
from daskmiml.errors import InputError


class LabelledIds(NamedTuple):
    ids: np.ndarray
    labels: Labels


def labelled_history(learner: Learner) -> LabelledIds:
    """The remembered stream rows with their predicted labels. Of an id that came twice, the later row stands."""
    rows = learner.history.rows()
    history = rows.bags.take(learner.history.is_recent(rows) | (rows.topics != NO_TOPIC))
    if len(history) == 0:
        raise InputError("no stream row has been seen yet, so there is nothing to export")
    latest_rows = {bag_id: row for row, bag_id in enumerate(history.id_column.tolist())}
    bags = history.take(np.array(list(latest_rows.values())))
    (scored,) = learner.score_with(learner.scorer.without_detector(), [bags])
    predicted = learner.names.by_label(scored.scores) > 0
    labels = as_labels(predicted, len(bags), names=learner.names.labels(), empty="negative")
    return LabelledIds(ids=bags.id_column, labels=labels)


def with_training(stream: LabelledIds, training: Bags) -> LabelledIds:
    """The stream's rows, followed by the labelled training bags."""
    labelled = training[training.labelled]
    stream_ids = set(stream.ids.tolist())
    for bag_id in labelled.ids.tolist():
        if bag_id in stream_ids:
            raise InputError(f"the id {bag_id!r} is both in the training bags and in the stream")
    # The method takes the training bags to lack what it discovers, and so does the export.
    all_names = list(dict.fromkeys(stream.labels.names + labelled.label_names))
    labels = stacked(stream.labels, labelled.labels.under(all_names))
    return LabelledIds(ids=np.concatenate([stream.ids, labelled.ids]), labels=labels)
