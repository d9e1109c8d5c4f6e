"""Hausdorff distances between bags, and k-medoids on them."""

import numpy as np

from daskmiml.kernels.jit import kernel, plain

TILE_CELLS = 500_000  # distances at a time, 4 MB: more make for larger products, fewer stay in the cache
MOST_MEDOID_ROUNDS = 100  # a bound on the time, in case ties keep the medoids moving


def hausdorff(x: np.ndarray, offsets: np.ndarray, y: np.ndarray, y_offsets: np.ndarray) -> np.ndarray:
    """(n_bags of x, n_bags of y): the farthest that any instance of either bag is from the other bag."""
    middle = y.mean(axis=0, dtype=float)  # a large offset would swallow the differences
    x = x - middle
    y = y - middle
    # The product of a row of each is |x|² + |y|² - 2 x·y.
    left = np.column_stack([x, np.einsum("ij,ij->i", x, x), np.ones(len(x))])
    right = np.column_stack([-2 * y, np.ones(len(y)), np.einsum("ij,ij->i", y, y)])
    tile_rows = TILE_CELLS // len(y) + 1
    return _hausdorff(plain(left), plain(offsets), plain(right), plain(y_offsets), tile_rows)


def k_medoids(distances: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The medoids' rows in a square matrix of distances, ascending."""
    medoids = np.sort(rng.choice(len(distances), k, replace=False))
    for _ in range(MOST_MEDOID_ROUNDS):
        nearest = distances[:, medoids].argmin(axis=1)
        nearest[medoids] = np.arange(k)  # so that duplicates leave no cluster empty
        clusters = (np.flatnonzero(nearest == cluster) for cluster in range(k))
        moved = np.sort([_medoid(distances, rows) for rows in clusters])
        if np.array_equal(moved, medoids):
            break
        medoids = moved
    return medoids


def _medoid(distances: np.ndarray, rows: np.ndarray) -> int:
    totals = distances[np.ix_(rows, rows)].sum(axis=1)
    return rows[totals.argmin()]


@kernel
def _hausdorff(
    left: np.ndarray, offsets: np.ndarray, right: np.ndarray, y_offsets: np.ndarray, tile_rows: int
) -> np.ndarray:
    """`left @ right.T` holds the squared distances between instances. No bag may be empty."""
    farthest = np.zeros((len(offsets) - 1, len(y_offsets) - 1), np.float32)
    nearest = np.full(len(right), np.inf)  # from each instance of y to the rows so far of the current bag of x
    bag = 0
    for first_row in range(0, len(left), tile_rows):
        tile = np.dot(left[first_row : first_row + tile_rows], right.T)
        for row in range(len(tile)):
            ends_bag = first_row + row + 1 == offsets[bag + 1]
            for other in range(farthest.shape[1]):
                forward = np.inf  # from this row to the other bag
                backward = 0.0  # from the other bag's farthest instance to this bag, once that has ended
                for column in range(y_offsets[other], y_offsets[other + 1]):
                    forward = min(forward, tile[row, column])
                    nearest[column] = min(nearest[column], tile[row, column])
                    backward = max(backward, nearest[column])
                farthest[bag, other] = max(farthest[bag, other], forward, backward if ends_bag else 0.0)
            if ends_bag:
                nearest[:] = np.inf
                bag += 1
    return np.sqrt(farthest)
