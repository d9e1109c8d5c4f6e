"""The walk with restart, P ← (1 - α) Q P + α D, as sparse row-block products.

The state P has a column for each label and a last one, the *mass*, for which every labelled bag restarts
alike. Labels don't interact, so they are walked in blocks of columns.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace, identity
from daskmiml.graph.links import Graph, Linker
from daskmiml.kernels.links import step
from daskmiml.runtime.arrays import Array, Blocked
from daskmiml.runtime.blocks import between
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute, compute_in_order, constant, share, task
from daskmiml.storage.arrays import StoredArray

FAINT_MASS = 1e-6  # a bag that less reaches is ranked mostly by label frequency
COPIES = 8  # of a block of columns, held while it is walked
HELD_STATE_BYTES = 32_000_000
COLUMNS = 63  # labels in a block, at most

Multiply = Callable[[np.ndarray], np.ndarray]  # P -> Q P


class Walk(NamedTuple):
    labels: Labels
    alpha: float
    corrections: tuple[float, ...]  # the state is found for each of these
    rows: np.ndarray | slice = slice(None)  # whose state is wanted


def run_walks(graph: Graph, walks: Sequence[Walk], stage: str) -> list[np.ndarray]:
    """Each walk's states, of shape (corrections, rows, n_labels + 1)."""
    columns = _column_blocks(walks[0].labels)
    jobs = [walk._replace(labels=walk.labels.take_columns(part)) for walk in walks for part in columns]
    results = _run(graph, jobs, stage)
    return [join_columns(*islice(results, len(columns))) for _ in walks]


def walk_all(graph: Graph, walk: Walk, workspace: Workspace) -> list[Array]:
    """The state of every bag, as blocks of columns that each end in the mass. A large one is kept on disk."""
    title, (n_bags, n_labels) = "Spreading labels", walk.labels.shape
    jobs = [walk._replace(labels=walk.labels.take_columns(part)) for part in _column_blocks(walk.labels)]
    if 4 * n_bags * n_labels <= HELD_STATE_BYTES:
        return [result[0] for result in _run(graph, jobs, title)]
    workspace.scratch.require(4 * n_bags * (n_labels + len(jobs)))
    parts: list[Array] = []
    for job in jobs:
        settings = graph.linker.settings, graph.linker.favoured, job.alpha, job.corrections, job.labels.digest()
        stage = workspace.scratch.stage("state", workspace.remembered(identity), *settings)
        stored = stage.array((n_bags, job.labels.shape[1] + 1), np.dtype(np.float32), 1_000_000)
        stage.remember("written", partial(_walk_into, stored, graph, job, title))
        parts.append(stored)
    return parts


def step_from(linker: Linker, bags: Bags, state: list[Array], alpha: float) -> tuple[Array, ...]:
    """The state of new bags: one step from each block of columns of the fitted state."""
    ranges, links = linker.link(bags)
    how, stepped = (share(linker.weights, len(links)), linker.settings.balanced, alpha), []
    for part in state:
        # A task reads a stored block for itself, so that workers never hold more than one.
        values = share(part, len(links))
        stepped.append(Blocked.over(ranges, [task(_last_step, rows, values, *how) for rows in links], part.shape[1]))
    return tuple(stepped)


def join_columns(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([*(part[..., :-1] for part in parts), parts[0][..., -1:]], axis=-1)


def memory_needed(n_bags: int) -> int:
    """For the narrowest block of columns."""
    return 2 * COPIES * 4 * n_bags


def _walk_into(stored: StoredArray, graph: Graph, job: Walk, stage: str) -> None:
    stored.write(next(_run(graph, [job], stage))[0], 0)


def _column_blocks(labels: Labels) -> list[slice]:
    n_bags, n_labels = labels.shape
    width = int(np.clip(memory_per_thread() // (COPIES * 4 * n_bags) - 1, 1, COLUMNS))
    return between(np.linspace(0, n_labels, -(-n_labels // width) + 1))


def _run(graph: Graph, jobs: list[Walk], stage: str) -> Iterator[np.ndarray]:
    balanced, weights = graph.linker.settings.balanced, share(graph.linker.weights, len(jobs))
    state_bytes = COPIES * 4 * len(jobs[0].labels) * (jobs[0].labels.shape[1] + 1)
    if 8 * graph.n_links + state_bytes <= memory_per_thread() * 2 // 3:  # a task holds Q, and takes all the steps
        tasks = (task(_solve_here, graph.blocks, weights, balanced, constant(job)) for job in jobs)
        return compute_in_order(tasks, len(jobs), stage)
    return (_solve(partial(_multiply_by_tasks, graph, weights, stage), balanced, job) for job in jobs)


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


def _multiply_by_tasks(graph: Graph, weights: Delayed, stage: str, values: np.ndarray) -> np.ndarray:
    shared = weights, graph.linker.settings.balanced, share(values, 2)
    return np.concatenate(compute([task(step, links, *shared) for links in graph.blocks], stage))


def _last_step(links: sp.csr_array, state: Array, weights: np.ndarray, balanced: bool, alpha: float) -> np.ndarray:
    values = state.read() if isinstance(state, StoredArray) else np.asarray(state)
    return np.float32(1 - alpha) * step(links, weights, balanced, values)
