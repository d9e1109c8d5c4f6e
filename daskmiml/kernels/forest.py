"""MuENLForest: trees that split rows by 2-means on a few random columns, and put a ball round each leaf.

A row is its features followed by its label scores. A 2-means split is kept as the plane between its centres.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.jit import plain, summing_kernel

HEIGHT = 9
LEAF_ROWS = 4
PICKED = 5  # features for each split, and as many label scores


@component("forest")
class Trees(NamedTuple):
    """The first axis is the tree. A leaf is its own child, behind a plane that nothing is beyond."""

    columns: np.ndarray  # (trees, nodes, 2 PICKED)
    normals: np.ndarray  # (trees, nodes, 2 PICKED)
    offsets: np.ndarray  # (trees, nodes)
    children: np.ndarray  # (trees, nodes): the near child; the far one follows it
    leaves: np.ndarray  # (trees, nodes): each leaf's number
    centres: np.ndarray  # (trees, leaves, width)
    radii: np.ndarray  # (trees, leaves), squared


def grow(rows: np.ndarray, n_features: int, weights: np.ndarray, size: int, seeds: np.ndarray) -> Trees:
    """A tree for each seed, on `size` rows drawn by weight without replacement."""
    size = min(size, len(rows))
    n_trees, n_leaves = len(seeds), max(size // LEAF_ROWS, 1)
    nodes = (n_trees, 2 * n_leaves)
    trees = Trees(
        np.zeros((*nodes, 2 * PICKED), np.uint32),
        np.zeros((*nodes, 2 * PICKED), np.float32),
        np.full(nodes, np.inf, np.float32),
        np.zeros(nodes, np.uint32),
        np.zeros(nodes, np.uint32),
        np.zeros((n_trees, n_leaves, rows.shape[1]), np.float32),
        np.zeros((n_trees, n_leaves), np.float32),
    )
    keys = (np.random.default_rng(seed).standard_exponential(len(rows)) / weights for seed in seeds)
    samples = np.array([np.sort(np.argpartition(key, size - 1)[:size]) for key in keys])
    _grow(plain(rows), n_features, samples, plain(seeds), trees)
    return trees


def inspect(trees: Trees, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its mean distance to the centres of its leaves, and the share of their balls that it is outside."""
    return _inspect(Trees(*map(plain, trees)), plain(rows))


@summing_kernel
def _two_means(
    values: np.ndarray, count: int, normal: np.ndarray, sides: np.ndarray, centres: np.ndarray
) -> np.float32:
    """Cluster the first `count` columns of `values`. Fill in `normal` and each one's side; return the offset."""
    first = np.random.randint(count)  # noqa: NPY002  (Numba keeps a generator for each thread)
    second = (first + 1 + np.random.randint(count - 1)) % count  # noqa: NPY002
    for axis in range(len(values)):
        centres[0, axis], centres[1, axis] = values[axis, first], values[axis, second]
    offset, before = np.float32(0), np.float32(-1)
    for _ in range(6):
        offset = np.float32(0)
        sides[:count] = 0
        for axis in range(len(values)):
            normal[axis] = weight = centres[1, axis] - centres[0, axis]
            offset += weight * (centres[1, axis] + centres[0, axis]) * np.float32(0.5)
            for place in range(count):
                sides[place] += weight * values[axis, place]
        n_far = np.float32(0)
        for place in range(count):
            sides[place] = sides[place] > offset
            n_far += sides[place]
        if n_far == before or not 0 < n_far < count:
            break
        before = n_far
        for axis in range(len(values)):
            far = near = np.float32(0)
            for place in range(count):
                far += values[axis, place] * sides[place]
                near += values[axis, place] * (np.float32(1) - sides[place])
            centres[0, axis], centres[1, axis] = near / (count - n_far), far / n_far
    return offset


@summing_kernel
def _grow(rows: np.ndarray, n_features: int, samples: np.ndarray, seeds: np.ndarray, trees: Trees) -> None:
    width, size = rows.shape[1], samples.shape[1]
    n_picked, n_scores = min(PICKED, n_features), min(PICKED, width - n_features)
    values, sides = np.empty((n_picked + n_scores, size), np.float32), np.empty(size, np.float32)
    means = np.empty((2, 2 * PICKED), np.float32)
    spans = np.empty((trees.offsets.shape[1], 3), np.int64)  # each node's first row, end and depth
    for tree in range(len(seeds)):
        np.random.seed(seeds[tree])  # noqa: NPY002
        sample, deck = samples[tree], np.arange(width)
        spans[0, 0], spans[0, 1], spans[0, 2] = 0, size, 0
        node, n_nodes, n_leaves = 0, 1, 0
        while node < n_nodes:
            start, end, depth = spans[node, 0], spans[node, 1], spans[node, 2]
            count, middle = end - start, start
            for _ in range(3 if depth < HEIGHT and count >= 2 * LEAF_ROWS else 0):
                for axis in range(len(values)):
                    place, top = (axis, n_features) if axis < n_picked else (n_features + axis - n_picked, width)
                    other = np.random.randint(place, top)  # noqa: NPY002
                    deck[place], deck[other] = deck[other], deck[place]
                    trees.columns[tree, node, axis] = picked = np.uint64(deck[place])
                    for member in range(count):
                        values[axis, member] = rows[np.uint64(sample[np.uint64(start + member)]), picked]
                offset = _two_means(values, count, trees.normals[tree, node], sides, means)
                if LEAF_ROWS <= sides[:count].sum() <= count - LEAF_ROWS:
                    trees.offsets[tree, node] = offset
                    for member in range(count):
                        sample[start + member], sample[middle] = sample[middle], sample[start + member]
                        middle += sides[member] == 0
                    break
            if middle > start:
                trees.children[tree, node] = n_nodes
                spans[n_nodes, 0], spans[n_nodes, 1], spans[n_nodes, 2] = start, middle, depth + 1
                spans[n_nodes + 1, 0], spans[n_nodes + 1, 1], spans[n_nodes + 1, 2] = middle, end, depth + 1
                n_nodes += 2
            else:
                trees.children[tree, node], trees.leaves[tree, node] = node, n_leaves
                centre, share = trees.centres[tree, n_leaves], np.float32(1 / count)
                for member in sample[start:end]:
                    for column in range(width):
                        centre[column] += rows[member, column] * share
                for member in sample[start:end]:
                    squared = np.float32(0)
                    for column in range(width):
                        squared += (rows[member, column] - centre[column]) ** 2
                    trees.radii[tree, n_leaves] = max(trees.radii[tree, n_leaves], squared)
                n_leaves += 1
            node += 1


@summing_kernel
def _inspect(trees: Trees, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns, normals, offsets, children, leaves, centres, radii = trees
    distances, outside = np.zeros(len(rows)), np.zeros(len(rows))
    n_trees, width = len(offsets), rows.shape[1]
    order = np.empty(1024, np.uint32)
    spans, sides = np.empty((offsets.shape[1], 2), np.int64), np.empty(1024, np.float32)
    for top in range(0, len(rows), 1024):
        block = rows[top : top + 1024]
        for tree in range(n_trees):
            # Rows go down together, a node at a time, so that its plane or ball stays in registers.
            order[: len(block)] = np.arange(len(block))
            spans[0, 0], spans[0, 1] = 0, len(block)
            node, n_nodes = 0, 1
            while node < n_nodes:
                start, end, child = spans[node, 0], spans[node, 1], children[tree, node]
                if child == node:
                    leaf = leaves[tree, node]
                    for place in range(start, end):
                        row, squared = order[np.uint64(place)], np.float32(0)
                        for column in range(width):
                            squared += (block[row, column] - centres[tree, leaf, column]) ** 2
                        distances[top + row] += np.sqrt(squared)
                        outside[top + row] += squared > radii[tree, leaf] * np.float32(1.0001)
                else:
                    middle, offset = start, offsets[tree, node]
                    for place in range(start, end):
                        row, side = order[np.uint64(place)], np.float32(0)
                        for axis in range(2 * PICKED):
                            side += normals[tree, node, axis] * block[row, columns[tree, node, axis]]
                        sides[np.uint64(place)] = side
                    for place in range(start, end):
                        here, there = np.uint64(place), np.uint64(middle)
                        order[here], order[there] = order[there], order[here]
                        middle += sides[here] <= offset
                    spans[child, 0], spans[child, 1] = start, middle
                    spans[child + 1, 0], spans[child + 1, 1] = middle, end
                    n_nodes += 2
                node += 1
    return distances / n_trees, outside / n_trees
