"""AutoMIML's fit, apart from the estimator, so that a quick job needn't import scikit-learn."""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.estimators.fitted import Fitted, HeldOutScores
from daskmiml.members.ensemble import fit_ensemble
from daskmiml.members.names import label_frequencies, names_alone
from daskmiml.members.training import Candidate, Training, Trial
from daskmiml.runtime.resources import require_memory
from daskmiml.scoring.calibration import calibrate


class AutoFit(NamedTuple):
    fitted: Fitted
    weights: dict[str, float]  # by the members' names, the heaviest first


def fit_candidates(
    candidates: list[Candidate], workspace: Workspace, labels: Labels, parameters: dict[str, Any], seed: int
) -> AutoFit:
    """`parameters` are AutoMIML's. Where no bag has a label, the labels' names stand alone."""
    frequencies = label_frequencies(workspace.bags, labels)
    if labels.positive.nnz == 0:
        names = names_alone(workspace, labels, parameters["n_landmarks"])
        nothing = np.empty((0, len(frequencies)))
        return AutoFit(Fitted(names, calibrate(nothing, nothing, frequencies)), {"label names": 1.0})

    training = Training(workspace, labels, parameters, seed)
    require_memory(max(candidate.memory_needed(training) for candidate in candidates), "AutoMIML on this corpus")
    trials: list[Trial] = []
    for candidate in candidates:
        trials += candidate.fit(training, trials)
    blended = fit_ensemble(training, trials)
    calibration = calibrate(training.truth, blended.held_out, frequencies, counts=labels.counts())
    held_rows = training.labelled_rows[training.held_places]
    held_out = HeldOutScores(held_rows, blended.held_out, n_fitted_weights=len(blended.weights) - 1)  # they sum to 1
    # Calibration corrects each label's bias, so the probabilities rank better than the blend does.
    fitted = Fitted(blended.ensemble, calibration._replace(replaces_scores=True), held_out=held_out)
    return AutoFit(fitted, blended.weights)
