"""What true labels have taught since the last whole fit. It is fitted on the taught rows alone, and so is cheap.

For an old label it learns the whole fit's errors, and is trusted as far as held-out rows bear it out. A new label is
learned from the rows that were checked for it.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.discovery.features import Classifier, FeatureMap
from daskmiml.discovery.known import calibration_of, fit_ridge, with_sure_negatives
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.settings import FeatureSettings
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.logistic import log_odds, sigmoid

LANDMARKS = 200  # more would fit finer, but their cube is most of a lesson's cost
USUAL_TRUST = 4.0  # log odds for each unit of error: the logit's slope at even odds
MOST_TRUST = 12.0  # enough to overturn a sure answer, where all the rows nearby say that it is wrong
LEAST_PRIORITY = 0.1  # so that rows which were scored rightly become landmarks too


@component("stream-lessons")
class Lessons(NamedTuple):
    classifier: Classifier  # corrections to the old labels' log odds, and then estimates of the new labels
    calibration: Calibration | None  # of those estimates, if there are any

    def applied(self, probabilities: np.ndarray, instances: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The old labels' probabilities as corrected, and then the new labels'."""
        n_old = probabilities.shape[1]
        scores = self.classifier.scores_of_bags(instances, offsets)
        corrected = sigmoid(log_odds(probabilities) + scores[:, :n_old])
        if self.calibration is None:
            return corrected
        return np.hstack([corrected, self.calibration.probabilities(scores[:, n_old:])])


def fit_lessons(
    taught: Rows, earlier: Rows, n_old: int, known_map: FeatureMap, settings: FeatureSettings, seed: int
) -> Lessons:
    """The `estimates` of the taught rows are the whole fit's probabilities. `earlier` is a few of its rows."""
    rows = taught.then(earlier)
    points = known_map.points(rows.bags.instance_column, rows.bags.offsets)
    labels = with_sure_negatives(rows.labels, points)
    labels[taught.size :, :n_old] = np.nan  # the whole fit has learned those
    errors = labels - rows.estimates
    priorities = np.nan_to_num(np.abs(errors)).max(axis=1) + LEAST_PRIORITY
    small = settings._replace(n_landmarks=LANDMARKS)
    feature_map = known_map.with_landmarks(points, small, np.random.default_rng(seed), priorities)
    ridge = fit_ridge(feature_map.design(points), errors, has_intercept=False)

    old = slice(None, n_old)
    new = slice(n_old, None)
    ridge.weights[:, old] *= _trust(errors[:, old], ridge.estimates[:, old], rows.estimates[:, old])
    has_new_labels = labels.shape[1] > n_old
    calibration = calibration_of(labels[:, new], ridge.estimates[:, new]) if has_new_labels else None
    return Lessons(classifier=feature_map.classifier(ridge.weights), calibration=calibration)


def _trust(errors: np.ndarray, held_out: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each label, the factor from a predicted error to log odds: one Newton step on the held-out log loss."""
    is_known = ~np.isnan(errors)
    slope = np.sum(errors * held_out, axis=0, where=is_known)
    curvature = np.sum(probabilities * (1 - probabilities) * held_out**2, axis=0, where=is_known)
    return np.clip(slope / (curvature + 1 / USUAL_TRUST), 0, MOST_TRUST)
