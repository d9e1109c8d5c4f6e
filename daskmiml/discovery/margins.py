"""The papers' classifier of the known labels: linear, with a hinge loss and a ranking loss."""

import math
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.discovery.known import KnownFit
from daskmiml.kernels.hinge import Penalties, fit_weights
from daskmiml.runtime.blocks import between
from daskmiml.runtime.tasks import constant, task

SWEEPS = 2  # the first ranks against the estimates, the second against real margins; each costs a whole fit
REMOTE_ROWS = 20  # more push the intercepts further below zero, at the expense of the real rows' fit
LABELS_PER_TASK = 8  # fewer spread over more threads, but each task has to be scheduled
MOST_TASKS = 64  # keeps the graph small with thousands of labels
RIVALS = 128  # labels that a row ranks each label against; all pairs would cost the square of their number


class Rivals(NamedTuple):
    """For each row, the labels that its others are ranked against."""

    signs: np.ndarray
    scores: np.ndarray


def penalties(n_labels: int) -> Penalties:
    """A row has a ranking term for each label, so the others grow to keep pace."""
    hinge = max(n_labels / 2, 1)
    return Penalties(hinge=hinge, weights=hinge, assignments=hinge)


def as_signs(labels: np.ndarray) -> np.ndarray:
    """From the scale of 0 and 1 to that of -1 and +1. NaN stays."""
    return 2 * labels - 1


def hinge_weights_task(fit: KnownFit) -> Delayed:
    """Equation 3 holds the other labels' scores fixed, so all labels are fitted side by side, in sweeps."""
    is_labelled = ~np.isnan(fit.labels).all(axis=1)
    n_remote = 0 if fit.map.landmark_map is None else REMOTE_ROWS
    # Rows near no landmark stand for all that is unlike the training, which must get no known label.
    remote_features = np.zeros((n_remote, fit.features.shape[1]), np.float32)
    remote_features[:, -1] = 1
    remote_padding = ((0, n_remote), (0, 0))
    features = constant(np.vstack([fit.features[is_labelled], remote_features]))
    signs = constant(as_signs(np.pad(fit.labels[is_labelled], remote_padding)))
    scores = constant(as_signs(np.pad(fit.ridge.estimates[is_labelled], remote_padding)))

    n_labels = fit.labels.shape[1]
    n_tasks = min(math.ceil(n_labels / LABELS_PER_TASK), MOST_TASKS)
    groups = between(np.linspace(0, n_labels, n_tasks + 1))
    for _ in range(SWEEPS):
        rivals = task(_rivals, signs, scores)
        weights = task(np.hstack, [task(_fit_labels, features, signs, rivals, group) for group in groups])
        scores = task(np.matmul, features, weights)
    return weights


def _rivals(signs: np.ndarray, scores: np.ndarray) -> Rivals:
    """Each row's own labels, then the false ones that score highest."""
    if signs.shape[1] <= RIVALS:
        return Rivals(signs=signs, scores=scores)
    sort_keys = np.where(signs == 1, -np.inf, -scores)
    kept = np.argpartition(sort_keys, RIVALS, axis=1)[:, :RIVALS]
    return Rivals(signs=np.take_along_axis(signs, kept, axis=1), scores=np.take_along_axis(scores, kept, axis=1))


def _fit_labels(features: np.ndarray, signs: np.ndarray, rivals: Rivals, labels: slice) -> np.ndarray:
    # A label differs from itself nowhere, so its own column adds no ranking term.
    costs = penalties(rivals.signs.shape[1])
    columns = [fit_weights(features, own_signs, rivals.signs, rivals.scores, costs) for own_signs in signs.T[labels]]
    return np.column_stack(columns)
