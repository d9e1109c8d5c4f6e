"""Cut novel points into topics, with no radius and no count given."""

import numpy as np
import scipy.linalg

GRAPH_ROWS = 400
MOST_PIECES = 20
ALIKE, ALIKE_DOUBT = 0.37, 0.6  # the excess cosine that joins two pieces, and how much lower it is for few rows
NEAR = 0.15  # of the reference's variance: centres this close join, whatever their directions
CHASM = 7.0  # standard deviations between two pieces that keep them apart, whatever their directions
WHITE_FEATURES = 600


def topic_space(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Centre on the reference, which is the first `len(labels)` points, and shrink what varies within a label.

    Whatever tells one example of a known label from another probably doesn't tell new labels apart either.
    """
    points = points - points[: len(labels)].mean(axis=0)
    if points.shape[1] > WHITE_FEATURES:
        return points
    reference, sizes = points[: len(labels)], labels.sum(axis=0) + 1
    sums, weights = labels.T @ reference, labels.sum(axis=1, keepdims=True) + 0.1
    # Other labels are among what varies within a label, so a topic isn't split by the labels that come with it.
    within = (weights * reference).T @ reference - (sums.T / sizes) @ sums
    variances, axes = np.linalg.eigh(within / weights.sum())
    return points @ (axes / np.sqrt(np.abs(variances) + variances.mean() + 1e-12)).astype(np.float32)


def cut_into_pieces(points: np.ndarray, least: int) -> list[np.ndarray]:
    """The rows of more pieces than there are topics, so that none holds two."""
    least = max(least, len(points) // MOST_PIECES)

    def split(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) >= 2 * least:
            side = _bisect(points[rows], least)
            if 0 < side.sum() < len(side):
                return split(rows[side]) + split(rows[~side])
        return [rows]

    return split(np.arange(len(points)))


def join_pieces(points: np.ndarray, pieces: list[np.ndarray], labels: np.ndarray) -> list[np.ndarray]:
    """Join the pieces that differ from the reference in the same direction. The largest cluster comes first."""
    variance, shares = points[: len(labels)].var(axis=0).sum(), labels.sum(axis=0) / max(labels.sum(), 1)
    # Unrelated topics have this cosine just because both lack the known labels; the fewer those, the higher.
    unrelated = shares @ shares / (1 + shares @ shares)
    alike = unrelated + ALIKE * (1 - unrelated)

    def likeness(a: np.ndarray, b: np.ndarray) -> float:
        """Positive for one topic."""
        here, there = points[a], points[b]
        centres = here.mean(axis=0, dtype=float), there.mean(axis=0, dtype=float)
        # The centre of few rows is lengthened by their noise.
        noise = [rows.var(axis=0).sum() / (len(rows) - 1) for rows in (here, there)]
        squares = [max(c @ c - n, 0.3 * c @ c, 1e-12) for c, n in zip(centres, noise, strict=True)]
        cosine = centres[0] @ centres[1] / np.sqrt(np.prod(squares))
        margin = cosine - alike + ALIKE_DOUBT / np.sqrt(min(len(a), len(b)))
        if np.sum((centres[0] - centres[1]) ** 2) < NEAR * variance:
            margin = max(margin, 1e-3)
        return -1.0 if margin > 0 and _separation(here, there) > CHASM else float(margin)

    clusters = dict(enumerate(pieces))
    pairs = {(a, b): likeness(pieces[a], pieces[b]) for b in clusters for a in range(b)}
    while pairs and pairs[best := max(pairs, key=pairs.__getitem__)] > 0:
        joined, name = np.concatenate([clusters.pop(c) for c in best]), max(*clusters, *best) + 1
        pairs = {pair: value for pair, value in pairs.items() if not set(pair) & set(best)}
        pairs |= {(other, name): likeness(rows, joined) for other, rows in clusters.items()}
        clusters[name] = joined
    return sorted(clusters.values(), key=len, reverse=True)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a - b.mean(axis=0), b - b.mean(axis=0)
    return np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T


def _bisect(points: np.ndarray, least: int) -> np.ndarray:
    """Each point's side of the best normalised cut along the Fiedler vector of a neighbour graph."""
    nodes = points[:: -(-len(points) // GRAPH_ROWS)].astype(float)
    n, least = len(nodes), min(least, len(nodes) // 2)
    distances = squared_distances(nodes, nodes) + np.diag(np.full(n, np.inf))
    k = int(np.clip(n // 10, min(5, n - 1), 20))
    links = np.full((n, n), 1e-6)  # keeps the graph in one piece
    np.put_along_axis(links, np.argpartition(distances, k - 1, axis=1)[:, :k], 1, axis=1)
    links += links.T
    degrees = links.sum(axis=1)
    fiedler = scipy.linalg.eigh(links / np.sqrt(np.outer(degrees, degrees)), subset_by_index=[n - 2, n - 2])[1][:, 0]
    order = np.argsort(fiedler / np.sqrt(degrees), kind="stable")
    volumes = np.cumsum(degrees[order])
    crossing = (volumes - 2 * np.cumsum(np.tril(links[np.ix_(order, order)], -1).sum(axis=1)))[least - 1 : n - least]
    cuts = crossing / volumes[least - 1 : n - least] + crossing / (volumes[-1] - volumes[least - 1 : n - least])
    side = np.argsort(order) < least + cuts.argmin()
    return side if n == len(points) else side[squared_distances(points, nodes).argmin(axis=1)]


def _separation(a: np.ndarray, b: np.ndarray) -> float:
    """Each point is placed by centres that leave it out: in many dimensions any two halves would look apart."""
    if min(len(a), len(b)) < 2:
        return 0.0

    def places(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        to_own = np.sum((own - own.mean(axis=0)) ** 2, axis=1, dtype=float) * (len(own) / (len(own) - 1)) ** 2
        return np.sum((own - other.mean(axis=0)) ** 2, axis=1, dtype=float) - to_own

    here, there = places(a, b), places(b, a)
    return float((here.mean() + there.mean()) / np.sqrt((here.var() + there.var()) / 2 + 1e-30))
