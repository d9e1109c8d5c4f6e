"""The paper's way to discover labels: cluster a full buffer of flagged rows, and learn each cluster in turn."""

import numpy as np

from daskmiml.discovery.features import Classifier, FeatureMap, MapSettings, Smoother
from daskmiml.discovery.known import penalties
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.scorer import Scorer
from daskmiml.kernels.hinge import fit_latent

CORE_ROWS = 5  # DBSCAN's MinPts


def refreshed(scorer: Scorer, rows: Rows, settings: MapSettings, seed: int) -> Classifier:
    """The classifier of the topics so far, on a map whose landmarks include the stream's."""
    if not settings.pooled and not settings.n_landmarks:  # no landmarks to refresh
        return scorer.found or Classifier(scorer.known.map, scorer.known.slopes[:, :0], scorer.known.intercepts[:0])
    fitted, points = FeatureMap.fit(rows, settings, seed)
    scores = scorer.see(rows.values, rows.offsets).scores[:, len(scorer.known.intercepts) :]
    return fitted.classifier(Smoother(fitted.features(points), 1e-3).weights(scores))


def dbscan(points: np.ndarray, radius: float | None, least: int) -> list[np.ndarray]:
    """The rows of each cluster, the largest first. The default radius makes three in four points core points."""
    from sklearn.cluster import DBSCAN
    from sklearn.metrics import pairwise_distances

    distances = pairwise_distances(points.astype(float))
    if radius is None:
        radius = float(np.quantile(np.sort(distances, axis=1)[:, min(CORE_ROWS, len(points)) - 1], 0.75)) + 1e-9
    numbers = DBSCAN(radius, min_samples=CORE_ROWS, metric="precomputed").fit_predict(distances)
    clusters = [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]
    return sorted((rows for rows in clusters if len(rows) >= least), key=len, reverse=True)


def learn_cluster(scorer: Scorer, reference: Rows, others: Rows, cluster: Rows) -> Classifier:
    """Equations 4 to 6: one more column, learned beside all the labels before it."""
    assert scorer.found is not None
    rows = reference.then(others, cluster)
    points, scores, *_ = scorer.see(rows.values, rows.offsets)
    signs = np.where(scores > 0, 1, -1).astype(np.float32)
    signs[: reference.size, : reference.marks.shape[1]] = 2 * reference.marks - 1
    assigned = (np.arange(rows.size) >= rows.size - cluster.size).astype(float)
    fitted = scorer.found.map
    if fitted.landmarks is not None:
        fitted = fitted._replace(whitening=fitted.landmarks.whitening())
    weights, _ = fit_latent(fitted.features(points), assigned, signs, scores, penalties(scores.shape[1]))
    return scorer.found.beside(fitted.classifier(weights[:, None]))
