"""Cluster rows by their directions from the reference, with the known labels as the measure of one topic."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from daskmiml.kernels.scaling import shortened

MOST_WHITENED_FEATURES = 1024  # whitening costs the cube of their number
FEWEST_EXAMPLES = 8  # of a known label whose cohesion counts
UNKNOWN_COHESION = 0.3  # where no label has so many; about that of news topics
MOST_COHESION = 0.7  # tight known labels mustn't tear a looser topic apart
LINKING_COHESION = 0.7  # of a known label's; lower merges neighbouring topics, and higher names each one later

PIECE_ROWS = 6  # on average; the direction of fewer is mostly noise
MOST_PIECES = 20  # more can part smaller topics, but split a varied one more often
FEWEST_PIECE_ROWS = 4
JOINING_COSINE = 0.35  # of the way from unrelated topics' cosine to 1; lower merges topics, higher splits them
LEAST_SIGNAL_SHARE = 0.3  # of a sum's squared length; taking more off as noise would blow the cosine up
TINY = 1e-12  # only avoids a division by zero


class Directions(NamedTuple):
    vectors: np.ndarray  # of unit length
    label_cohesion: float  # the usual mean cosine between two examples of a known label
    joining_cosine: float  # two clusters whose centres have a higher one are one topic

    def cohesion(self, rows: np.ndarray) -> float:
        """The mean cosine between two of these rows."""
        members = self.vectors[rows]
        return float(_mean_cosines(members.sum(axis=0, keepdims=True), np.array([len(members)]))[0])

    def cosines(self, clusters: list[np.ndarray]) -> np.ndarray:
        """Between the clusters' centres, without the noise that few rows add to a centre's length."""
        sizes = np.array([len(rows) for rows in clusters])
        sums = np.array([self.vectors[rows].sum(axis=0) for rows in clusters])
        products = sums @ sums.T
        squares = np.maximum(sizes**2 * _mean_cosines(sums, sizes), LEAST_SIGNAL_SHARE * products.diagonal() + TINY)
        return products / np.sqrt(np.outer(squares, squares))

    def most_typical_first(self, rows: np.ndarray) -> np.ndarray:
        members = self.vectors[rows]
        return rows[np.argsort(-members @ members.mean(axis=0), kind="stable")]


def directions_of(points: np.ndarray, labels: np.ndarray) -> Directions:
    """The reference is the first `len(labels)` points."""
    n_reference = len(labels)
    centred = points - points[:n_reference].mean(axis=0)
    if centred.shape[1] <= MOST_WHITENED_FEATURES:
        centred = centred @ _whitening_within_labels(centred[:n_reference], labels)
    vectors = shortened(centred)

    counts = labels.sum(axis=0)
    cohesions = _mean_cosines(labels.T @ vectors[:n_reference], counts)[counts >= FEWEST_EXAMPLES]
    cohesion = min(np.median(cohesions), MOST_COHESION) if len(cohesions) else UNKNOWN_COHESION
    # Unrelated topics have this cosine just because both lack the known labels; the fewer those, the higher.
    concentration = np.sum((counts / max(counts.sum(), 1)) ** 2)
    unrelated = concentration / (1 + concentration)
    return Directions(vectors, float(cohesion), float(unrelated + JOINING_COSINE * (1 - unrelated)))


def tight_clusters(directions: Directions, rows: np.ndarray) -> list[np.ndarray]:
    """Those that hang together nearly as well as a known label does, by average linkage. The largest comes first."""
    if len(rows) < 2:
        return []
    tree = linkage(_cosine_distances(directions.vectors[rows]), "average")
    numbers = fcluster(tree, 1 - LINKING_COHESION * directions.label_cohesion, "distance")
    return _by_number(rows, numbers)


def broad_clusters(directions: Directions, rows: np.ndarray) -> list[np.ndarray]:
    """Cut the rows into too many pieces, and join those that point the same way. The largest comes first."""
    if len(rows) < PIECE_ROWS:
        return []
    tree = linkage(np.sqrt(_cosine_distances(directions.vectors[rows])), "ward")
    clusters = _by_number(rows, fcluster(tree, min(len(rows) // PIECE_ROWS, MOST_PIECES), "maxclust"))
    while len(clusters) > 1:
        cosines = np.triu(directions.cosines(clusters), 1)
        first, second = np.unravel_index(cosines.argmax(), cosines.shape)
        if cosines[first, second] < directions.joining_cosine:
            break
        clusters[first] = np.concatenate([clusters[first], clusters.pop(second)])
    return sorted(clusters, key=len, reverse=True)


def label_effects(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(n_labels, width): what each label adds to a point, by ridge regression. Both must be centred."""
    gram = labels.T @ labels + np.eye(labels.shape[1], dtype=np.float32)
    return np.linalg.solve(gram, labels.T @ points)


def _whitening_within_labels(reference: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whatever tells one example of a known label from another probably doesn't tell new labels apart either."""
    centred_labels = labels - labels.mean(axis=0)
    residuals = reference - centred_labels @ label_effects(reference, centred_labels)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    deviations = np.sqrt(np.abs(variances) + variances.mean() + TINY)  # the mean keeps noise from growing
    return (axes / deviations).astype(np.float32)


def _mean_cosines(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Within each set of unit vectors, from its sum."""
    return (np.einsum("ij,ij->i", sums, sums) - sizes) / np.maximum(sizes * (sizes - 1), 1)


def _cosine_distances(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(1 - squareform(vectors @ vectors.T, checks=False), 0).astype(float)


def _by_number(rows: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
    large = np.flatnonzero(np.bincount(numbers) >= FEWEST_PIECE_ROWS)
    return sorted((rows[numbers == number] for number in large), key=len, reverse=True)
