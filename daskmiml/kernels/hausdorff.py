"""Hausdorff distances between bags, and k-medoids on them."""

import numpy as np

from daskmiml.kernels.jit import kernel, plain

TILE_CELLS = 500_000


def hausdorff(x: np.ndarray, offsets: np.ndarray, y: np.ndarray, y_offsets: np.ndarray) -> np.ndarray:
    """The farthest that any instance of either bag is from the other bag."""
    middle = y.mean(axis=0, dtype=float)
    x, y = x - middle, y - middle
    left = np.column_stack([x, np.einsum("ij,ij->i", x, x), np.ones(len(x))])
    right = np.column_stack([-2 * y, np.ones(len(y)), np.einsum("ij,ij->i", y, y)])
    return _hausdorff(plain(left), plain(offsets), plain(right), plain(y_offsets), TILE_CELLS // len(y) + 1)


def k_medoids(distances: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    medoids = np.sort(rng.choice(len(distances), k, replace=False))
    for _ in range(100):
        nearest = distances[:, medoids].argmin(axis=1)
        nearest[medoids] = np.arange(k)  # so that duplicates leave no cluster empty
        clusters = (np.flatnonzero(nearest == cluster) for cluster in range(k))
        moved = np.sort([rows[distances[np.ix_(rows, rows)].sum(axis=1).argmin()] for rows in clusters])
        if np.array_equal(moved, medoids):
            break
        medoids = moved
    return medoids


@kernel
def _hausdorff(
    left: np.ndarray, offsets: np.ndarray, right: np.ndarray, y_offsets: np.ndarray, size: int
) -> np.ndarray:
    worst = np.zeros((len(offsets) - 1, len(y_offsets) - 1), np.float32)
    nearest, bag = np.full(len(right), np.inf), 0  # for each instance of y, within the current bag of x
    for top in range(0, len(left), size):
        tile = np.dot(left[top : top + size], right.T)
        for row in range(len(tile)):
            ends = top + row + 1 == offsets[bag + 1]
            for other in range(worst.shape[1]):
                best, back = np.inf, 0.0
                for column in range(y_offsets[other], y_offsets[other + 1]):
                    best = min(best, tile[row, column])
                    nearest[column] = min(nearest[column], tile[row, column])
                    back = max(back, nearest[column])
                worst[bag, other] = max(worst[bag, other], best, back if ends else 0.0)
            if ends:
                nearest[:], bag = np.inf, bag + 1
    return np.sqrt(worst)
