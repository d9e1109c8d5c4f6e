"""What every ranker makes of its held-out scores: probabilities that suit the whole corpus, and its track record."""

import numpy as np

from daskmiml.data.grouping import find_groups
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.estimators.fitted import Fitted, HeldOutScores
from daskmiml.runtime.arrays import Mapped
from daskmiml.scoring import weighting
from daskmiml.scoring.calibration import Calibration, reweighted
from daskmiml.scoring.ordering import finished_scores
from daskmiml.scoring.promise import TrackRecord

CORPUS_SAMPLE = 500  # unlabelled bags: about ten times what the weighted bags are worth, and quick to score


def with_its_track_record(learned: Fitted, workspace: Workspace, labels: Labels) -> Fitted:
    """Where a model suggested bags, the calibration changes too."""
    held = learned.held_out or HeldOutScores.none(labels.shape[1])
    truth = labels[held.rows]
    calibration = learned.calibration
    weights = np.ones(len(held.rows))
    n_fair_lacking = 0
    if weighting.needs_weights(labels) and len(held.rows):
        judged = weighting.Judged.of(truth, _ranker_scores(held, calibration), calibration)
        sample = weighting.unlabelled_sample(labels, CORPUS_SAMPLE)
        weights = weighting.bag_weights(labels, held.rows, judged, difficulties_at(learned, workspace, sample))
        calibration = reweighted(calibration, truth, held.scores, weights, labels.counts())
        n_fair = np.count_nonzero(labels.labelled & ~weighting.is_suggested(labels))
        n_fair_lacking = max(weighting.FEWEST_FAIR_BAGS - int(n_fair), 0)

    scores = _ranker_scores(held, calibration)
    probabilities = calibration.probabilities(scores)
    places, columns = np.nonzero(calibration.claims(scores) & ~np.isnan(truth))
    groups = _groups_of(held.rows, workspace, labels)
    record = TrackRecord(
        labels=columns.astype(np.int32),
        probabilities=probabilities[places, columns],
        is_true=truth[places, columns] == 1,
        weights=weights[places].astype(np.float32),
        groups=groups[places].astype(np.int32),
        n_labels=labels.shape[1],
        n_labelled=int(labels.labelled.sum()),
        is_grouped=workspace.bags.groups is not None,
        n_fair_lacking=n_fair_lacking,
        n_fitted_weights=held.n_fitted_weights,
    )
    return learned._replace(calibration=calibration, track_record=record)


def difficulties_at(fitted: Fitted, workspace: Workspace, rows: np.ndarray) -> np.ndarray:
    """Of some of the bags that the model was fitted among."""
    if len(rows) == 0:
        return np.empty((0, weighting.N_DIFFICULTIES), np.float32)
    scores = fitted.scores(workspace.bags[rows], fitted_rows=rows)
    return np.asarray(Mapped(scores, weighting.difficulties, fitted.calibration))


def _ranker_scores(held: HeldOutScores, calibration: Calibration) -> np.ndarray:
    return finished_scores(held.scores, np.zeros((len(held.rows), 1), bool), calibration)


def _groups_of(rows: np.ndarray, workspace: Workspace, labels: Labels) -> np.ndarray:
    """The true groups, even where the fit had to split them."""
    if len(rows) == 0:
        return rows
    found = find_groups(workspace, labels.labelled)
    _, numbers = np.unique(found.joined[np.searchsorted(found.rows, rows)], return_inverse=True)
    return numbers
