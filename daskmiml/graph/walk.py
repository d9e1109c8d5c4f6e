"""The walk with restart, P ← (1 - α) Q P + α D, as sparse row-block products.

The state P has a column for each label and a last one, the *mass*, for which every labelled bag restarts
alike. Labels don't interact, so they are walked in blocks of columns.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.graph.links import Graph, Linker
from daskmiml.kernels.links import step
from daskmiml.runtime.arrays import Array, Blocked, block
from daskmiml.runtime.blocks import between, memory_per_thread
from daskmiml.runtime.tasks import compute, compute_in_order, constant, task

FAINT_MASS = 1e-6  # a bag that less reaches is ranked mostly by label frequency
COLUMNS = 63  # labels in a block, at most

Multiply = Callable[[np.ndarray], np.ndarray]  # P -> Q P


class Walk(NamedTuple):
    labels: Labels
    alpha: float
    corrections: tuple[float, ...]  # the state is found for each of these
    rows: np.ndarray | slice = slice(None)  # whose state is wanted


def run_walks(graph: Graph, walks: Sequence[Walk], stage: str) -> list[np.ndarray]:
    """Each walk's states, of shape (corrections, rows, n_labels + 1)."""
    n_bags, n_labels = walks[0].labels.shape
    memory = memory_per_thread()
    width = int(np.clip(memory // 2 // (7 * 4 * n_bags) - 1, 1, COLUMNS))
    columns = between(np.linspace(0, n_labels, -(-n_labels // width) + 1))
    jobs = [walk._replace(labels=walk.labels.columns(block)) for walk in walks for block in columns]
    weights, balanced = graph.linker.weights, graph.linker.settings.balanced

    results: Iterator[np.ndarray]
    if 8 * graph.n_links <= memory // 2:  # a task holds Q, and needs no round trip for each step
        shared = constant(weights)
        results = compute_in_order(
            [task(_solve_here, graph.blocks, shared, balanced, constant(job)) for job in jobs], stage
        )
    else:
        results = (_solve(partial(_multiply_by_tasks, graph, stage), balanced, job) for job in jobs)
    states = []
    for _ in walks:
        parts = [next(results) for _ in columns]
        states.append(np.concatenate([*(part[..., :-1] for part in parts), parts[0][..., -1:]], axis=-1))
    next(results, None)  # lets the progress report end
    return states


def step_from(linker: Linker, bags: Bags, state: Array, alpha: float) -> Blocked:
    """The state of new bags: one step from the fitted state."""
    ranges, links = linker.link(bags)
    values, weights = block(state, slice(0, len(state))), constant(linker.weights)
    blocks = [task(_last_step, part, weights, linker.settings.balanced, values, alpha) for part in links]
    return Blocked.over(ranges, blocks, state.shape[1])


def label_shares(state: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """For a balanced walk: each label's share of the mass that reaches a bag."""
    return (state[:, :-1] + FAINT_MASS * frequencies) / (state[:, -1:] + FAINT_MASS)


def count_steps(alpha: float, balanced: bool) -> int:
    """Each step shrinks the error by 1 - α. Only the paper's walk needs P to the last digit."""
    return max(math.ceil(math.log(1e-2 if balanced else 1e-8) / math.log1p(-alpha)), 4)


def _solve(multiply: Multiply, balanced: bool, walk: Walk) -> np.ndarray:
    labels, alpha = walk.labels, np.float32(walk.alpha)
    steps = count_steps(walk.alpha, balanced)

    def received(restart: np.ndarray) -> np.ndarray:
        """P - α D."""
        inflow = np.zeros_like(restart)
        for _ in range(steps):
            inflow = multiply((1 - alpha) * (inflow + alpha * restart))
        return inflow

    seeds = labels.targets() if balanced else labels.positive.toarray()
    restart = np.column_stack([seeds, labels.labelled]).astype(np.float32)
    if not balanced:
        restart /= np.maximum(restart.sum(axis=0), 1)
    inflow = received(restart)
    state = (inflow + alpha * restart)[walk.rows]
    if not any(walk.corrections):
        return np.stack([state] * len(walk.corrections))

    # Walk again from what the neighbours get wrong: a label counts most where it is a surprise.
    restart[:, :-1] -= label_shares(inflow, labels.frequencies())
    restart[~labels.labelled] = restart[labels.unknown.nonzero()] = restart[:, -1] = 0
    mended = (received(restart) + alpha * restart)[walk.rows]
    return np.stack([state + np.float32(weight) * mended for weight in walk.corrections])


def _solve_here(blocks: list[sp.csr_array], weights: np.ndarray, balanced: bool, walk: Walk) -> np.ndarray:
    return _solve(lambda values: np.concatenate([step(q, weights, balanced, values) for q in blocks]), balanced, walk)


def _multiply_by_tasks(graph: Graph, stage: str, values: np.ndarray) -> np.ndarray:
    shared = constant(graph.linker.weights), graph.linker.settings.balanced, constant(values)
    return np.concatenate(compute([task(step, links, *shared) for links in graph.blocks], stage))


def _last_step(links: sp.csr_array, weights: np.ndarray, balanced: bool, state: np.ndarray, alpha: float) -> np.ndarray:
    return np.float32(1 - alpha) * step(links, weights, balanced, state)
