"""The paper's way to discover labels: cluster a full buffer of flagged rows, and learn each cluster in turn."""

import numpy as np

from daskmiml.discovery.features import Classifier, fit_feature_map
from daskmiml.discovery.margins import as_signs, penalties
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.scorer import Scorer
from daskmiml.discovery.settings import FeatureSettings
from daskmiml.discovery.smoother import Smoother
from daskmiml.kernels.hinge import fit_latent

MIN_POINTS = 5  # DBSCAN's MinPts; the paper gives none, and this is scikit-learn's default
CORE_SHARE = 0.75  # of the buffer, at the default radius; a higher share leaves less noise but joins more clusters
RADIUS_SLACK = 1e-9  # DBSCAN needs a positive radius, even for identical rows
TRANSFER_STRENGTH = 1e-3  # hardly any penalty: the old scores are to be copied, not smoothed


def topics_on_a_new_map(scorer: Scorer, rows: Rows, settings: FeatureSettings, seed: int) -> Classifier:
    """The classifier of the topics so far, on a map whose landmarks are drawn from these rows."""
    has_landmarks = settings.pooled or settings.n_landmarks > 0
    if not has_landmarks:
        return scorer.known.without_columns() if scorer.discovered is None else scorer.discovered
    feature_map, points = fit_feature_map(rows.bags, settings, seed)
    scores = scorer.classify(rows.bags.instance_column, rows.bags.offsets).scores
    topic_scores = scores[:, scorer.known.n_columns :]
    smoother = Smoother(feature_map.design(points), TRANSFER_STRENGTH)
    return feature_map.classifier(smoother.weights(topic_scores))


def dbscan(points: np.ndarray, radius: float | None, min_support: int) -> list[np.ndarray]:
    """The rows of each cluster, the largest first."""
    from sklearn.cluster import DBSCAN
    from sklearn.metrics import pairwise_distances

    distances = pairwise_distances(points.astype(float))
    if radius is None:
        radius = _default_radius(distances)
    numbers = DBSCAN(radius, min_samples=MIN_POINTS, metric="precomputed").fit_predict(distances)
    clusters = [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]
    supported = [rows for rows in clusters if len(rows) >= min_support]
    return sorted(supported, key=len, reverse=True)


def learn_cluster(scorer: Scorer, reference: Rows, others: Rows, cluster: Rows) -> Classifier:
    """Equations 4 to 6: one more column, learned beside all the labels before it."""
    assert scorer.discovered is not None
    rows = reference.then(others, cluster)
    classified = scorer.classify(rows.bags.instance_column, rows.bags.offsets)
    # Predictions stand in for the labels that nobody gave.
    signs = np.where(classified.scores > 0, 1, -1).astype(np.float32)
    signs[: reference.size, : scorer.known.n_columns] = as_signs(reference.labels)
    is_in_cluster = np.arange(rows.size) >= rows.size - cluster.size

    feature_map = scorer.discovered.map.whitened()
    features = feature_map.design(classified.points).features
    assigned = is_in_cluster.astype(float)
    costs = penalties(n_labels=signs.shape[1])
    weights = fit_latent(features, assigned, signs, classified.scores, costs).weights
    return scorer.discovered.beside(feature_map.classifier(weights[:, None]))


def _default_radius(distances: np.ndarray) -> float:
    n_neighbours = min(MIN_POINTS, len(distances))
    core_distances = np.sort(distances, axis=1)[:, n_neighbours - 1]
    return float(np.quantile(core_distances, CORE_SHARE)) + RADIUS_SLACK
