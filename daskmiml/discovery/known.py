"""Learn the labels that came with true examples."""

import math
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.discovery.features import FeatureMap, fit_feature_map
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.scorer import Scorer
from daskmiml.discovery.settings import FeatureSettings
from daskmiml.discovery.smoother import Smoother
from daskmiml.kernels.hinge import Penalties, fit_weights
from daskmiml.runtime.blocks import between
from daskmiml.runtime.tasks import compute, constant, task
from daskmiml.scoring.validation import choose_best

DEFAULT_SCALING = "standard"
SCALINGS = (DEFAULT_SCALING, "standard-cosine", "root-cosine")
FEWEST_COSINE_FEATURES = 8  # with fewer, a direction alone would hide too much
TRIAL_ROWS = 1500  # more compare the scalings more surely, but each scaling is fitted on them all
ESTIMATOR_STRENGTH = 0.5  # of the ridge penalty; a stronger one gives steadier estimates, nearer the frequencies
SWEEPS = 2  # the first ranks against the estimates, the second against real margins; each costs a whole fit
REMOTE_ROWS = 20  # more push the intercepts further below zero, at the expense of the real rows' fit
LABELS_PER_TASK = 8  # fewer spread over more threads, but each task has to be scheduled
MOST_TASKS = 64  # keeps the graph small with thousands of labels
RIVALS = 128  # labels that a row ranks each label against; all pairs would cost the square of their number


class RidgeFit(NamedTuple):
    """Ridge regression of some rows' known labels."""

    map: FeatureMap
    features: np.ndarray
    weights: np.ndarray
    estimates: np.ndarray  # each made without that row


class Rivals(NamedTuple):
    """For each row, the labels that its others are ranked against."""

    signs: np.ndarray
    scores: np.ndarray


def penalties(n_labels: int, strength: float = 1.0) -> Penalties:
    """A row has a ranking term for each label, so the others grow to keep pace."""
    hinge = max(n_labels / 2, 1)
    return Penalties(hinge=hinge, weights=strength * hinge, assignments=hinge)


def as_signs(labels: np.ndarray) -> np.ndarray:
    """From the scale of 0 and 1 to that of -1 and +1. NaN stays."""
    return 2 * labels - 1


def choose_scaling(reference: Rows, settings: FeatureSettings, seed: int) -> str:
    """The scaling in which the known labels are easiest to learn, since new ones are likely to be like them."""
    if reference.bags.n_features < FEWEST_COSINE_FEATURES:
        return DEFAULT_SCALING
    labelled = np.random.default_rng(seed).permutation(np.flatnonzero(reference.is_labelled))
    sample = reference.take(labelled[:TRIAL_ROWS])
    shared_sample = constant(sample)
    trials = [task(_held_out_estimates, shared_sample, settings._replace(scaling=name), seed) for name in SCALINGS]
    held_out = dict(zip(SCALINGS, compute(trials), strict=True))
    return choose_best(sample.labels, held_out, DEFAULT_SCALING)


def fit_known(reference: Rows, settings: FeatureSettings, seed: int) -> tuple[Scorer, np.ndarray]:
    """A scorer of the known labels, and held-out estimates of the rows' labels."""
    (ridge,) = compute([task(_fit_ridge, constant(reference), settings, seed)])
    n_remote = REMOTE_ROWS if settings.n_landmarks else 0
    hinge_weights = _hinge_weights_task(reference, ridge, n_remote)
    shared_map = constant(ridge.map)
    classifiers = [task(FeatureMap.classifier, shared_map, weights) for weights in (hinge_weights, ridge.weights)]
    known, estimator = compute(classifiers, "Learning labels")
    return Scorer(known=known, estimator=estimator), ridge.estimates


def _fit_ridge(rows: Rows, settings: FeatureSettings, seed: int) -> RidgeFit:
    feature_map, points = fit_feature_map(rows.bags, settings, seed)
    features = feature_map.features(points)
    is_labelled = rows.is_labelled
    smoother = Smoother(features[is_labelled], ESTIMATOR_STRENGTH)
    targets = _filled(rows.labels[is_labelled])
    weights = smoother.weights(targets)
    estimates = features @ weights
    estimates[is_labelled] = smoother.held_out(targets)
    return RidgeFit(map=feature_map, features=features, weights=weights, estimates=estimates)


def _held_out_estimates(rows: Rows, settings: FeatureSettings, seed: int) -> np.ndarray:
    return _fit_ridge(rows, settings, seed).estimates


def _filled(labels: np.ndarray) -> np.ndarray:
    """Labels with each unknown cell set to its label's frequency."""
    is_unknown = np.isnan(labels)
    n_known = (~is_unknown).sum(axis=0)
    frequencies = np.nansum(labels, axis=0) / np.maximum(n_known, 1)
    return np.where(is_unknown, frequencies, labels).astype(np.float32)


def _hinge_weights_task(reference: Rows, ridge: RidgeFit, n_remote: int) -> Delayed:
    """Equation 3 holds the other labels' scores fixed, so all labels are fitted side by side, in sweeps."""
    is_labelled = reference.is_labelled
    # Rows near no landmark stand for all that is unlike the training, which must get no known label.
    remote_features = np.zeros((n_remote, ridge.features.shape[1]), np.float32)
    remote_features[:, -1] = 1
    remote_padding = ((0, n_remote), (0, 0))
    features = constant(np.vstack([ridge.features[is_labelled], remote_features]))
    signs = constant(as_signs(np.pad(reference.labels[is_labelled], remote_padding)))
    scores = constant(as_signs(np.pad(ridge.estimates[is_labelled], remote_padding)))

    n_labels = reference.labels.shape[1]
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
