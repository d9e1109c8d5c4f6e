"""MuENLForest: trees that split rows by 2-means on a few random columns, and put a ball round each leaf.

A row is its features followed by its label scores. A 2-means split is kept as the plane between its centres.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.jit import plain, summing_kernel

HEIGHT = 9  # the most splits above a leaf: deeper trees have tighter balls, and take longer
LEAF_ROWS = 4  # at least: fewer give tighter balls, which more familiar rows fall outside
PICKED = 5  # features for each split, and as many label scores; a split's time grows with it
SPLIT_TRIES = 3  # draws of columns before a node is left as a leaf, since one draw may split it too unevenly
TWO_MEANS_ROUNDS = 6  # at most: more would settle the clusters further, but a random tree needs no exact split
BLOCK_ROWS = 1024  # that go down a tree together: more reuse a node for longer, fewer stay in the cache
RADIUS_SLACK = np.float32(1.0001)  # so that rounding never puts a leaf's own farthest row outside its ball

# The columns of `spans`, which holds each node's range in an array of row numbers.
START = 0
END = 1
DEPTH = 2


@component("forest")
class Trees(NamedTuple):
    """The first axis is the tree. A leaf is its own child, behind a plane that nothing is beyond."""

    columns: np.ndarray  # (trees, nodes, 2 PICKED): those that a node's plane looks at
    normals: np.ndarray  # (trees, nodes, 2 PICKED): zero past the columns that were picked
    offsets: np.ndarray  # (trees, nodes): a row is far if its product with the normal is more; infinite for a leaf
    children: np.ndarray  # (trees, nodes): the near child; the far one follows it
    leaves: np.ndarray  # (trees, nodes): each leaf's number
    centres: np.ndarray  # (trees, leaves, width)
    radii: np.ndarray  # (trees, leaves), squared


class Inspection(NamedTuple):
    """How strange each row is to a forest."""

    distances: np.ndarray  # to the centres of its leaves, on average
    votes: np.ndarray  # the share of their balls that it is outside


def grow(rows: np.ndarray, n_features: int, weights: np.ndarray, size: int, seeds: np.ndarray) -> Trees:
    """A tree for each seed, on `size` rows drawn by weight without replacement."""
    size = min(size, len(rows))
    n_trees = len(seeds)
    n_leaves = max(size // LEAF_ROWS, 1)
    n_nodes = 2 * n_leaves
    trees = Trees(
        columns=np.zeros((n_trees, n_nodes, 2 * PICKED), np.uint32),
        normals=np.zeros((n_trees, n_nodes, 2 * PICKED), np.float32),
        offsets=np.full((n_trees, n_nodes), np.inf, np.float32),
        children=np.zeros((n_trees, n_nodes), np.uint32),
        leaves=np.zeros((n_trees, n_nodes), np.uint32),
        centres=np.zeros((n_trees, n_leaves, rows.shape[1]), np.float32),
        radii=np.zeros((n_trees, n_leaves), np.float32),
    )
    samples = np.array([_weighted_sample(weights, size, seed) for seed in seeds])
    _grow(plain(rows), n_features, samples, plain(seeds), trees)
    return trees


def inspect(trees: Trees, rows: np.ndarray) -> Inspection:
    """Send `rows`, (n_rows, width), down every tree."""
    plain_trees = Trees(**{name: plain(array) for name, array in trees._asdict().items()})
    return _inspect(plain_trees, plain(rows))


def _weighted_sample(weights: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Row numbers, ascending. The least of exponential draws over weights are a draw by weight without replacement."""
    keys = np.random.default_rng(seed).standard_exponential(len(weights)) / weights
    return np.sort(np.argpartition(keys, size - 1)[:size])


# In the kernels, an index is made unsigned where that spares Numba's test for a negative one.


@summing_kernel
def _two_means(
    values: np.ndarray, count: int, normal: np.ndarray, sides: np.ndarray, centres: np.ndarray
) -> np.float32:
    """Cluster the first `count` points of `values`, (n_axes, n_points), and return the offset of the plane between.

    It fills in the plane's `normal`, and `sides` with 0 for a near point and 1 for a far one. `centres` is scratch
    space, (2, n_axes), for the near centre and the far.
    """
    first = np.random.randint(count)  # noqa: NPY002  (Numba keeps a generator for each thread)
    second = (first + 1 + np.random.randint(count - 1)) % count  # noqa: NPY002
    for axis in range(len(values)):
        centres[0, axis] = values[axis, first]
        centres[1, axis] = values[axis, second]
    offset = np.float32(0)
    n_far_before = np.float32(-1)
    for _ in range(TWO_MEANS_ROUNDS):
        # `sides` first holds each point's product with the normal.
        offset = np.float32(0)
        sides[:count] = 0
        for axis in range(len(values)):
            weight = centres[1, axis] - centres[0, axis]
            normal[axis] = weight
            offset += weight * (centres[1, axis] + centres[0, axis]) * np.float32(0.5)
            for place in range(count):
                sides[place] += weight * values[axis, place]
        n_far = np.float32(0)
        for place in range(count):
            sides[place] = sides[place] > offset
            n_far += sides[place]
        if n_far == n_far_before or not 0 < n_far < count:
            break
        n_far_before = n_far

        for axis in range(len(values)):
            far_sum = np.float32(0)
            near_sum = np.float32(0)
            for place in range(count):
                far_sum += values[axis, place] * sides[place]
                near_sum += values[axis, place] * (np.float32(1) - sides[place])
            centres[0, axis] = near_sum / (count - n_far)
            centres[1, axis] = far_sum / n_far
    return offset


@summing_kernel
def _fit_ball(rows: np.ndarray, members: np.ndarray, centre: np.ndarray) -> np.float32:
    """Add the members' mean into `centre`, which starts at zero, and return their largest squared distance from it."""
    width = rows.shape[1]
    share = np.float32(1 / len(members))
    for member in members:
        for column in range(width):
            centre[column] += rows[member, column] * share
    largest = np.float32(0)
    for member in members:
        squared = np.float32(0)
        for column in range(width):
            squared += (rows[member, column] - centre[column]) ** 2
        largest = max(largest, squared)
    return largest


@summing_kernel
def _grow(rows: np.ndarray, n_features: int, samples: np.ndarray, seeds: np.ndarray, trees: Trees) -> None:
    """Fill in `trees`, breadth first. `samples`, (n_trees, size), is reordered so that each node's rows are a range."""
    width = rows.shape[1]
    size = samples.shape[1]
    n_picked_features = min(PICKED, n_features)
    n_picked_scores = min(PICKED, width - n_features)
    values = np.empty((n_picked_features + n_picked_scores, size), np.float32)
    sides = np.empty(size, np.float32)
    means = np.empty((2, 2 * PICKED), np.float32)
    spans = np.empty((trees.offsets.shape[1], 3), np.int64)
    for tree in range(len(seeds)):
        np.random.seed(seeds[tree])  # noqa: NPY002
        sample = samples[tree]
        shuffled = np.arange(width)  # the features among themselves, and the label scores among themselves
        spans[0, START] = 0
        spans[0, END] = size
        spans[0, DEPTH] = 0
        n_nodes = 1
        n_leaves = 0
        node = 0
        while node < n_nodes:
            start = spans[node, START]
            end = spans[node, END]
            depth = spans[node, DEPTH]
            count = end - start
            middle = start  # where the far rows start, once the node is split
            can_split = depth < HEIGHT and count >= 2 * LEAF_ROWS
            for _ in range(SPLIT_TRIES if can_split else 0):
                # Draw columns without replacement, by the first steps of a shuffle, and copy out their values.
                for axis in range(len(values)):
                    is_feature = axis < n_picked_features
                    place = axis if is_feature else n_features + axis - n_picked_features
                    other = np.random.randint(place, n_features if is_feature else width)  # noqa: NPY002
                    shuffled[place], shuffled[other] = shuffled[other], shuffled[place]
                    column = np.uint64(shuffled[place])
                    trees.columns[tree, node, axis] = column
                    for member in range(count):
                        row = np.uint64(sample[np.uint64(start + member)])
                        values[axis, member] = rows[row, column]
                offset = _two_means(values, count, trees.normals[tree, node], sides, means)
                n_far = sides[:count].sum()
                if LEAF_ROWS <= n_far <= count - LEAF_ROWS:
                    trees.offsets[tree, node] = offset
                    # Move the near rows to the front, without a branch.
                    for member in range(count):
                        sample[start + member], sample[middle] = sample[middle], sample[start + member]
                        middle += sides[member] == 0
                    break

            if middle > start:
                near = n_nodes
                far = n_nodes + 1
                trees.children[tree, node] = near
                spans[near, START] = start
                spans[near, END] = middle
                spans[near, DEPTH] = depth + 1
                spans[far, START] = middle
                spans[far, END] = end
                spans[far, DEPTH] = depth + 1
                n_nodes += 2
            else:
                trees.children[tree, node] = node
                trees.leaves[tree, node] = n_leaves
                trees.radii[tree, n_leaves] = _fit_ball(rows, sample[start:end], trees.centres[tree, n_leaves])
                n_leaves += 1
            node += 1


@summing_kernel
def _inspect(trees: Trees, rows: np.ndarray) -> Inspection:
    """A block's rows go down together, a node at a time, so that its plane or ball stays in registers."""
    columns = trees.columns
    normals = trees.normals
    offsets = trees.offsets
    children = trees.children
    leaves = trees.leaves
    centres = trees.centres
    radii = trees.radii
    n_trees, most_nodes = offsets.shape
    width = rows.shape[1]
    distances = np.zeros(len(rows))
    votes = np.zeros(len(rows))
    order = np.empty(BLOCK_ROWS, np.uint32)  # the block's rows, arranged so that each node's are a range
    spans = np.empty((most_nodes, 2), np.int64)
    products = np.empty(BLOCK_ROWS, np.float32)
    for first_row in range(0, len(rows), BLOCK_ROWS):
        block = rows[first_row : first_row + BLOCK_ROWS]
        for tree in range(n_trees):
            order[: len(block)] = np.arange(len(block))
            spans[0, START] = 0
            spans[0, END] = len(block)
            n_nodes = 1
            node = 0
            while node < n_nodes:
                start = spans[node, START]
                end = spans[node, END]
                child = children[tree, node]
                if child == node:
                    leaf = leaves[tree, node]
                    for place in range(start, end):
                        row = order[np.uint64(place)]
                        squared = np.float32(0)
                        for column in range(width):
                            squared += (block[row, column] - centres[tree, leaf, column]) ** 2
                        distances[first_row + row] += np.sqrt(squared)
                        votes[first_row + row] += squared > radii[tree, leaf] * RADIUS_SLACK
                else:
                    offset = offsets[tree, node]
                    for place in range(start, end):
                        row = order[np.uint64(place)]
                        product = np.float32(0)
                        for axis in range(2 * PICKED):
                            product += normals[tree, node, axis] * block[row, columns[tree, node, axis]]
                        products[np.uint64(place)] = product
                    # Move the near rows to the front, without a branch.
                    middle = start
                    for place in range(start, end):
                        here = np.uint64(place)
                        there = np.uint64(middle)
                        order[here], order[there] = order[there], order[here]
                        middle += products[here] <= offset
                    spans[child, START] = start
                    spans[child, END] = middle
                    spans[child + 1, START] = middle
                    spans[child + 1, END] = end
                    n_nodes += 2
                node += 1
    return Inspection(distances=distances / n_trees, votes=votes / n_trees)
