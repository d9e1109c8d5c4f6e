"""One step of a stream: report what the model made of a batch, and then learn from it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.discovery.buffering import fill_buffer
from daskmiml.discovery.following import follow
from daskmiml.discovery.learner import Learner
from daskmiml.discovery.scorer import Scored
from daskmiml.discovery.teaching import teach
from daskmiml.runtime.arrays import Numbers

PIECE_ROWS = 1000  # a larger batch is learned from in pieces, or its rows could leave the history unreviewed


class BatchResult(NamedTuple):
    """What the model made of a batch before it learned from it, and what it then learned.

    Attributes
    ----------
    ids : ndarray of shape (n_rows,)
        As text. Rows that came without ids have their positions in the stream.
    label_names : list of str
        The columns of `scores` and `predicted`: the labels as they were before the batch.
    scores : ndarray of shape (n_rows, n_labels)
        Higher for likelier labels.
    predicted : ndarray of shape (n_rows, n_labels)
        1 where the score is positive, and otherwise 0.
    novelty : ndarray of shape (n_rows,)
        From 0 to 1; higher for rows less like the familiar ones.
    flagged : ndarray of shape (n_rows,)
        Whether the novelty is past the model's threshold.
    discovered : list of str
        The names of the labels that this batch led to.
    drift : dict of str to float
        The known labels whose share has newly moved, and by what factor.
    probabilities : ndarray of shape (n_rows, n_labels)
        The chance of each label.
    themes : list of str
        The names of the themes that this batch led to.
    label_keys : list of str
        For each column, what `MuPND.label_of_key` takes to say what that label is called later.
    """

    ids: np.ndarray
    label_names: list[str]
    scores: np.ndarray
    predicted: np.ndarray
    novelty: np.ndarray
    flagged: np.ndarray
    discovered: list[str]
    drift: dict[str, float]
    probabilities: np.ndarray
    themes: list[str]
    label_keys: list[str]


def learn_from_batch(learner: Learner, bags: Bags, scored: Scored) -> BatchResult:
    """`scored` must come from the learner's current scorer."""
    if isinstance(bags.id_column, Numbers):
        bags = replace(bags, id_column=learner.n_seen + np.arange(len(bags)))
    label_names = learner.names.labels()
    label_keys = learner.names.keys()
    scores = learner.names.by_label(scored.scores)
    probabilities = learner.scorer.probabilities(scores)
    flagged = learner.is_flagged(scored.novelty)
    earlier_drift = learner.drift

    learner.names.add_support(scored.scores)
    discovered = _learn(learner, bags, scored)
    return BatchResult(
        ids=bags.ids,
        label_names=label_names,
        scores=scores,
        predicted=(scores > 0).astype(int),
        novelty=scored.novelty,
        flagged=flagged,
        discovered=[name for name in discovered if name not in learner.names.themes()],
        themes=[name for name in discovered if name in learner.names.themes()],
        probabilities=probabilities,
        label_keys=label_keys,
        drift={name: factor for name, factor in learner.drift.items() if name not in earlier_drift},
    )


def _learn(learner: Learner, bags: Bags, scored: Scored) -> list[str]:
    """From the labelled bags first, and then from the others. Return the names of the new labels and themes."""
    original_scorer = learner.scorer
    if bags.labelled.any():
        teach(learner, bags[bags.labelled])

    settings = learner.settings
    piece_rows = min(settings.buffer_size, PIECE_ROWS) if settings.uses_buffer else PIECE_ROWS
    unlabelled = np.flatnonzero(~bags.labelled)
    discovered = []
    for start in range(0, len(unlabelled), piece_rows):
        rows = unlabelled[start : start + piece_rows]
        piece = bags if len(rows) == len(bags) else bags[rows]
        if learner.scorer is original_scorer:
            piece_scored = scored.take(rows)
        else:
            (piece_scored,) = learner.score([piece])
        learner.n_seen += len(piece)
        arrivals = learner.with_scores(learner.rows_of(piece, piece_scored.estimates), piece_scored)
        discovered += fill_buffer(learner, arrivals) if settings.uses_buffer else follow(learner, arrivals)
    return discovered
