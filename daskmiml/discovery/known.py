"""Learn the labels that came with true examples."""

import numpy as np

from daskmiml.discovery.features import FeatureMap, MapSettings, Smoother
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.scorer import Scorer
from daskmiml.kernels.hinge import Penalties, fit_weights
from daskmiml.runtime.blocks import between
from daskmiml.runtime.tasks import compute, constant, task
from daskmiml.scoring.validation import bag_quality, clear_gain

SCALINGS = ("standard", "standard-cosine", "root-cosine")
COSINE_FEATURES = 8  # with fewer, a direction alone would hide too much
TRIAL_ROWS = 1500
RIDGE = 0.5
SWEEPS = 2
REMOTE_ROWS = 20
LABELS_PER_TASK, MOST_TASKS = 8, 64
RIVALS = 128  # labels that a row ranks each label against


def penalties(n_labels: int, strength: float = 1.0) -> Penalties:
    """A row has a ranking term for each label, so the others grow to keep pace."""
    hinge = max(n_labels / 2, 1)
    return Penalties(hinge, strength * hinge, hinge)


def choose_scaling(reference: Rows, settings: MapSettings, seed: int) -> str:
    """The scaling in which the known labels are easiest to learn, since new ones are likely to be like them."""
    labelled = np.flatnonzero(~np.isnan(reference.marks).all(axis=1))
    if reference.values.shape[1] < COSINE_FEATURES:
        return SCALINGS[0]
    rows = constant(reference.take(np.random.default_rng(seed).permutation(labelled)[:TRIAL_ROWS]))
    quality = compute([task(_quality, rows, settings._replace(scaling=name), seed) for name in SCALINGS])
    return SCALINGS[int(np.argmax([clear_gain(each, quality[0]) for each in quality]))]


def fit_known(reference: Rows, settings: MapSettings, seed: int) -> tuple[Scorer, np.ndarray]:
    """The scorer, and held-out estimates of the rows' labels.

    Equation 3 holds the other labels' scores fixed, so all labels are fitted side by side, in sweeps.
    """
    ((fitted, features, estimator, estimates),) = compute([task(_prepare, constant(reference), settings, seed)])
    labelled = ~np.isnan(reference.marks).all(axis=1)
    # Rows near no landmark stand for all that is unlike the training, which must get no known label.
    n_labels, n_remote = reference.marks.shape[1], REMOTE_ROWS if settings.n_landmarks else 0
    remote = np.eye(1, features.shape[1], features.shape[1] - 1, np.float32).repeat(n_remote, axis=0)
    x = constant(np.vstack([features[labelled], remote]))
    signs, scores = (
        constant(2 * np.pad(y[labelled], ((0, n_remote), (0, 0))) - 1) for y in (reference.marks, estimates)
    )
    groups = between(np.linspace(0, n_labels, min(-(-n_labels // LABELS_PER_TASK), MOST_TASKS) + 1))
    for _ in range(SWEEPS):
        rivals = task(_rivals, signs, scores)
        weights = task(np.hstack, [task(_fit_labels, x, signs, rivals, group) for group in groups])
        scores = task(np.matmul, x, weights)
    tasks = [task(FeatureMap.classifier, constant(fitted), each) for each in (weights, estimator)]
    return Scorer(*compute(tasks, "Learning labels")), estimates


def _filled(marks: np.ndarray) -> np.ndarray:
    """Labels with each unknown cell set to its label's frequency."""
    unknown = np.isnan(marks)
    frequencies = np.nansum(marks, axis=0) / np.maximum((~unknown).sum(axis=0), 1)
    return np.where(unknown, frequencies, marks).astype(np.float32)


def _prepare(rows: Rows, settings: MapSettings, seed: int) -> tuple[FeatureMap, np.ndarray, np.ndarray, np.ndarray]:
    fitted, points = FeatureMap.fit(rows, settings, seed)
    features, labelled = fitted.features(points), ~np.isnan(rows.marks).all(axis=1)
    smoother, targets = Smoother(features[labelled], RIDGE), _filled(rows.marks[labelled])
    estimator = smoother.weights(targets)
    estimates = features @ estimator
    estimates[labelled] = smoother.held_out(targets)
    return fitted, features, estimator, estimates


def _quality(rows: Rows, settings: MapSettings, seed: int) -> np.ndarray:
    return bag_quality(rows.marks, _prepare(rows, settings, seed)[-1])


def _rivals(signs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's own labels, then the false ones that score highest: all pairs would cost the square of the labels."""
    if signs.shape[1] <= RIVALS:
        return signs, scores
    kept = np.argpartition(np.where(signs == 1, -np.inf, -scores), RIVALS, axis=1)[:, :RIVALS]
    return np.take_along_axis(signs, kept, axis=1), np.take_along_axis(scores, kept, axis=1)


def _fit_labels(x: np.ndarray, signs: np.ndarray, rivals: tuple[np.ndarray, np.ndarray], labels: slice) -> np.ndarray:
    # A label differs from itself nowhere, so its own column adds no ranking term.
    costs = penalties(rivals[0].shape[1])
    return np.column_stack([fit_weights(x, own, *rivals, costs) for own in signs.T[labels]])
