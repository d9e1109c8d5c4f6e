"""Cluster novel points with no radius and no count given: cut them into too many pieces, then join the pieces."""

import math

import numpy as np
import scipy.linalg

# The space
MOST_WHITENED_FEATURES = 600  # whitening costs the cube of their number
UNLABELLED_WEIGHT = 0.1  # a row counts once for each of its labels, and this keeps one without any in the covariance

# Cutting
MOST_PIECES = 20  # more can part smaller topics, but joining compares every pair
GRAPH_ROWS = 400  # the graph is dense, and its eigenvector costs the cube of its rows
ROWS_PER_NEIGHBOUR = 10  # a row links to one in so many, so that its links can stay inside a small topic
FEWEST_NEIGHBOURS = 5  # with fewer, one topic's graph falls apart by chance
MOST_NEIGHBOURS = 20  # with more, the links of the smallest topics must reach outside them
FAINT_LINK = 1e-6  # between all rows; it keeps the graph in one piece

# Joining
JOINING_COSINE = 0.37  # of the way from unrelated topics' cosine to 1; lower merges topics, higher splits them
COSINE_NOISE = 0.6  # over the root of the smaller piece's rows, it is the allowance for a noisy direction
LEAST_SIGNAL_SHARE = 0.3  # of a centre's squared length; taking more off as noise would blow the cosine up
NEAR_SHARE = 0.15  # of the reference's variance: centres this close join, whatever their directions
NEAR_MARGIN = 1e-3  # just positive, so that such pairs join last
DISTINCT_SEPARATION = 7.0  # standard deviations: so wide a gap keeps two pieces apart, whatever their directions

# These only avoid divisions by zero.
TINY_SQUARE = 1e-12
TINY_VARIANCE = 1e-30


def topic_space(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Centre on the reference, which is the first `len(labels)` points, and shrink what varies within a label.

    Whatever tells one example of a known label from another probably doesn't tell new labels apart either.
    """
    n_reference = len(labels)
    centred = points - points[:n_reference].mean(axis=0)
    if centred.shape[1] > MOST_WHITENED_FEATURES:
        return centred
    variances, axes = np.linalg.eigh(_covariance_within_labels(centred[:n_reference], labels))
    deviations = np.sqrt(np.abs(variances) + variances.mean() + TINY_SQUARE)  # the mean keeps noise from growing
    return centred @ (axes / deviations).astype(np.float32)


def cut_into_pieces(points: np.ndarray, min_support: int) -> list[np.ndarray]:
    """The rows of more pieces than there are topics, so that none holds two."""
    smallest_piece = max(min_support, len(points) // MOST_PIECES)

    def split(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) < 2 * smallest_piece:
            return [rows]
        side = _bisect(points[rows], smallest_piece)
        if side.all() or not side.any():
            return [rows]
        return split(rows[side]) + split(rows[~side])

    return split(np.arange(len(points)))


def join_pieces(points: np.ndarray, pieces: list[np.ndarray], labels: np.ndarray) -> list[np.ndarray]:
    """Join the pieces that differ from the reference in the same direction. The largest cluster comes first."""
    near_distance = NEAR_SHARE * points[: len(labels)].var(axis=0).sum()
    cosine_threshold = _cosine_threshold(labels)

    def margin(first: np.ndarray, second: np.ndarray) -> float:
        return _joining_margin(points[first], points[second], cosine_threshold, near_distance)

    clusters = dict(enumerate(pieces))
    margins = {(first, second): margin(pieces[first], pieces[second]) for second in clusters for first in range(second)}
    next_number = len(pieces)
    while margins:
        best_pair = max(margins, key=margins.__getitem__)
        if not margins[best_pair] > 0:
            break
        joined = np.concatenate([clusters.pop(number) for number in best_pair])
        margins = {pair: value for pair, value in margins.items() if set(pair).isdisjoint(best_pair)}
        for number, rows in clusters.items():
            margins[number, next_number] = margin(rows, joined)
        clusters[next_number] = joined
        next_number += 1
    return sorted(clusters.values(), key=len, reverse=True)


def _covariance_within_labels(reference: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Other labels are among what varies within a label, so a topic isn't split by the labels that come with it."""
    weights = labels.sum(axis=1, keepdims=True) + UNLABELLED_WEIGHT
    label_sums = labels.T @ reference
    label_sizes = labels.sum(axis=0) + 1  # a label may have no rows
    total_scatter = (weights * reference).T @ reference
    scatter_between_labels = (label_sums.T / label_sizes) @ label_sums
    return (total_scatter - scatter_between_labels) / weights.sum()


def _bisect(points: np.ndarray, smallest_piece: int) -> np.ndarray:
    """Each point's side of the best normalised cut along the Fiedler vector of a neighbour graph."""
    stride = math.ceil(len(points) / GRAPH_ROWS)
    nodes = points[::stride].astype(float)
    links = _neighbour_graph(nodes)
    order = _fiedler_order(links)
    n_before_cut = _best_cut(links, order, min(smallest_piece, len(nodes) // 2))
    side = np.argsort(order) < n_before_cut
    if stride == 1:
        return side
    nearest_nodes = _squared_distances(points, nodes).argmin(axis=1)
    return side[nearest_nodes]


def _neighbour_graph(nodes: np.ndarray) -> np.ndarray:
    n_nodes = len(nodes)
    distances = _squared_distances(nodes, nodes)
    np.fill_diagonal(distances, np.inf)
    fewest = min(FEWEST_NEIGHBOURS, n_nodes - 1)
    n_neighbours = int(np.clip(n_nodes // ROWS_PER_NEIGHBOUR, fewest, MOST_NEIGHBOURS))
    neighbours = np.argpartition(distances, n_neighbours - 1, axis=1)[:, :n_neighbours]
    links = np.full((n_nodes, n_nodes), FAINT_LINK)
    np.put_along_axis(links, neighbours, 1, axis=1)
    return links + links.T


def _fiedler_order(links: np.ndarray) -> np.ndarray:
    degrees = links.sum(axis=1)
    normalised = links / np.sqrt(np.outer(degrees, degrees))
    second_largest = len(links) - 2
    _, vectors = scipy.linalg.eigh(normalised, subset_by_index=[second_largest, second_largest])
    return np.argsort(vectors[:, 0] / np.sqrt(degrees), kind="stable")


def _best_cut(links: np.ndarray, order: np.ndarray, smallest_side: int) -> int:
    """How many nodes of the order come before its least normalised cut."""
    volumes = np.cumsum(links.sum(axis=1)[order])
    links_to_earlier = np.tril(links[np.ix_(order, order)], -1).sum(axis=1)
    crossing = volumes - 2 * np.cumsum(links_to_earlier)
    allowed = slice(smallest_side - 1, len(order) - smallest_side)
    costs = crossing[allowed] / volumes[allowed] + crossing[allowed] / (volumes[-1] - volumes[allowed])
    return smallest_side + int(costs.argmin())


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    middle = second.mean(axis=0)  # centring keeps a large offset from swallowing the differences
    first = first - middle
    second = second - middle
    first_squares = np.einsum("ij,ij->i", first, first)
    second_squares = np.einsum("ij,ij->i", second, second)
    return first_squares[:, None] + second_squares - 2 * first @ second.T


def _cosine_threshold(labels: np.ndarray) -> float:
    shares = labels.sum(axis=0) / max(labels.sum(), 1)
    concentration = shares @ shares
    # Unrelated topics have this cosine just because both lack the known labels; the fewer those, the higher.
    unrelated = concentration / (1 + concentration)
    return unrelated + JOINING_COSINE * (1 - unrelated)


def _joining_margin(first: np.ndarray, second: np.ndarray, cosine_threshold: float, near_distance: float) -> float:
    """Positive where two sets of points are one topic. `near_distance` is squared."""
    first_centre = first.mean(axis=0, dtype=float)
    second_centre = second.mean(axis=0, dtype=float)
    squared_lengths = _denoised_square(first_centre, first) * _denoised_square(second_centre, second)
    cosine = first_centre @ second_centre / np.sqrt(squared_lengths)
    allowance = COSINE_NOISE / np.sqrt(min(len(first), len(second)))
    margin = cosine - cosine_threshold + allowance
    if np.sum((first_centre - second_centre) ** 2) < near_distance:
        margin = max(margin, NEAR_MARGIN)
    if margin > 0 and _separation(first, second) > DISTINCT_SEPARATION:
        return -1.0
    return float(margin)


def _denoised_square(centre: np.ndarray, points: np.ndarray) -> float:
    """The centre's squared length, less what the noise of few points adds to it."""
    square = centre @ centre
    noise = points.var(axis=0).sum() / (len(points) - 1)
    return max(square - noise, LEAST_SIGNAL_SHARE * square, TINY_SQUARE)


def _separation(first: np.ndarray, second: np.ndarray) -> float:
    """The gap between two sets of points along the line through their centres, in standard deviations."""
    if min(len(first), len(second)) < 2:
        return 0.0
    first_margins = _margins_to_own_centre(first, second)
    second_margins = _margins_to_own_centre(second, first)
    gap = first_margins.mean() + second_margins.mean()
    variance = (first_margins.var() + second_margins.var()) / 2
    return float(gap / np.sqrt(variance + TINY_VARIANCE))


def _margins_to_own_centre(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each point's own centre leaves it out: in many dimensions any two halves would look apart."""
    leaving_out = (len(own) / (len(own) - 1)) ** 2
    to_own = np.sum((own - own.mean(axis=0)) ** 2, axis=1, dtype=float) * leaving_out
    to_other = np.sum((own - other.mean(axis=0)) ** 2, axis=1, dtype=float)
    return to_other - to_own
