"""The walk with restart, P ← (1 - α) Q P + α D, as sparse row-block products.

Q holds the normalised links, and D says where each label restarts: at the bags that have it. The state P has a row
for each bag, a column for each label, and a last column, the *mass*, for which every labelled bag restarts alike.
A label's column over the mass is its share of all that reaches a bag.

Labels don't interact, so they are walked in blocks of columns, each with its own copy of the mass. Where Q fits in
a task, one task takes all the steps of a block. Otherwise each step is a task for each block of Q's rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace, identity
from daskmiml.graph.links import LINK_BYTES, Graph, Linker
from daskmiml.kernels.links import step
from daskmiml.runtime.arrays import Array, Blocked
from daskmiml.runtime.blocks import between
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute, compute_in_order, constant, share, task
from daskmiml.storage.arrays import StoredArray

FAINT_MASS = 1e-6  # a bag that less reaches is ranked mostly by label frequency
BALANCED_TOLERANCE = 1e-2  # of the error that the steps leave; loose, since only shares of the mass are used
PAPER_TOLERANCE = 1e-8  # the paper's scores are P itself, which is wanted to the last digit of a float32
FEWEST_STEPS = 4  # so that labels travel a few links even where α is high

COPIES = 8  # of a block of columns, held while it is walked
COLUMNS = 63  # labels in a block, at most; with the mass they fill whole vector registers
GROUP_COLUMNS = 24  # up to here a step costs about the same however many columns it has, so narrow walks share it
HELD_STATE_BYTES = 32_000_000  # a larger state goes to disk, where tasks read it, and isn't sent to them
STATE_CHUNK_BYTES = 1_000_000  # smaller chunks waste less when few bags are wanted, but each costs a read
STAGE = "Spreading labels"

# The columns of a state.
LABELS = slice(None, -1)
MASS = slice(-1, None)

Multiply = Callable[[np.ndarray], np.ndarray]  # P -> Q P


class Walk(NamedTuple):
    labels: Labels
    alpha: float
    corrections: tuple[float, ...]  # weights of the second walk; the state is found for each of these
    rows: np.ndarray | slice = slice(None)  # whose state is wanted

    def take_columns(self, columns: slice) -> "Walk":
        return self._replace(labels=self.labels.take_columns(columns))


def run_walks(graph: Graph, walks: Sequence[Walk], stage: str) -> list[np.ndarray]:
    """Each walk's states, of shape (corrections, rows, n_labels + 1)."""
    column_blocks = _column_blocks(walks[0].labels)
    parts = [walk.take_columns(columns) for walk in walks for columns in column_blocks]
    results = _run(graph, parts, stage)
    states = []
    for _ in walks:
        own_results = islice(results, len(column_blocks))
        states.append(join_columns(*own_results))
    return states


def walk_all(graph: Graph, walk: Walk, workspace: Workspace) -> list[Array]:
    """The state of every bag, as blocks of columns that each end in the mass. A large one is kept on disk.

    The walk has a single correction.
    """
    n_bags, n_labels = walk.labels.shape
    parts = [walk.take_columns(columns) for columns in _column_blocks(walk.labels)]
    if 4 * n_bags * n_labels <= HELD_STATE_BYTES:
        return [states[0] for states in _run(graph, parts, STAGE)]
    workspace.scratch.require(4 * n_bags * (n_labels + len(parts)))
    return [_stored_state(graph, part, workspace) for part in parts]


def step_from(linker: Linker, bags: Bags, state: list[Array], alpha: float) -> tuple[Array, ...]:
    """The state of new bags: one step from each block of columns of the fitted state."""
    links = linker.link(bags)
    n_tasks = len(links.blocks)
    weights = share(linker.weights, n_tasks)
    balanced = linker.settings.balanced
    stepped = []
    for columns in state:
        # A task reads a stored block for itself, so that workers never hold more than one.
        shared_columns = share(columns, n_tasks)
        blocks = [task(_last_step, rows, shared_columns, weights, balanced, alpha) for rows in links.blocks]
        stepped.append(Blocked.over(links.ranges, blocks, columns.shape[1]))
    return tuple(stepped)


def join_columns(*parts: np.ndarray) -> np.ndarray:
    """One state from its blocks of columns, which all have the same mass."""
    label_columns = [part[..., LABELS] for part in parts]
    mass = parts[0][..., MASS]
    return np.concatenate([*label_columns, mass], axis=-1)


def label_shares(state: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """For a balanced walk: each label's share of the mass that reaches a bag."""
    return (state[:, LABELS] + FAINT_MASS * frequencies) / (state[:, MASS] + FAINT_MASS)


def count_steps(alpha: float, balanced: bool) -> int:
    """Each step shrinks the error by 1 - α."""
    tolerance = BALANCED_TOLERANCE if balanced else PAPER_TOLERANCE
    n_steps = math.ceil(math.log(tolerance) / math.log1p(-alpha))
    return max(n_steps, FEWEST_STEPS)


def memory_needed(n_bags: int) -> int:
    """For the narrowest block of columns: one label, and the mass."""
    return 2 * _column_bytes(n_bags)


def _column_bytes(n_bags: int) -> int:
    """What one float32 column of the state takes while it is walked."""
    return COPIES * 4 * n_bags


def _column_blocks(labels: Labels) -> list[slice]:
    n_bags, n_labels = labels.shape
    n_fitting = memory_per_thread() // _column_bytes(n_bags) - 1  # one column is the mass
    width = int(np.clip(n_fitting, 1, COLUMNS))
    n_blocks = math.ceil(n_labels / width)
    return between(np.linspace(0, n_labels, n_blocks + 1))


def _stored_state(graph: Graph, walk: Walk, workspace: Workspace) -> StoredArray:
    """Walk one block of columns into a stage, unless an earlier run did."""
    stage = workspace.scratch.stage(
        "state",
        workspace.remembered(identity),
        graph.linker.settings,
        graph.linker.favoured,
        walk.alpha,
        walk.corrections,
        walk.labels.digest(),
    )
    n_bags, n_labels = walk.labels.shape
    stored = stage.array((n_bags, n_labels + 1), np.dtype(np.float32), STATE_CHUNK_BYTES)

    def write() -> None:
        states = next(_run(graph, [walk], STAGE))
        stored.write(states[0], 0)

    stage.remember("written", write)
    return stored


def _run(graph: Graph, walks: list[Walk], stage: str) -> Iterator[np.ndarray]:
    """The states of walks that have one α, and are each one block of columns."""
    balanced = graph.linker.settings.balanced
    n_bags, n_labels = walks[0].labels.shape
    most_columns = min(GROUP_COLUMNS, memory_per_thread() // _column_bytes(n_bags))
    n_groups = math.ceil(len(walks) / max(most_columns // (n_labels + 1), 1))
    groups = [walks[part] for part in between(np.linspace(0, len(walks), n_groups + 1))]
    weights = share(graph.linker.weights, n_groups)
    task_bytes = LINK_BYTES * graph.n_links + _column_bytes(n_bags) * (n_labels + 1) * max(map(len, groups))
    if task_bytes <= memory_per_thread() * 2 // 3:  # leaves a third for whatever else the worker holds
        tasks = (task(_solve_in_one_task, graph.blocks, weights, balanced, constant(group)) for group in groups)
        return chain.from_iterable(compute_in_order(tasks, n_groups, stage))
    multiply = partial(_multiply_by_tasks, graph, weights, stage)
    return chain.from_iterable(_solve(multiply, balanced, group) for group in groups)


def _solve(multiply: Multiply, balanced: bool, walks: list[Walk]) -> list[np.ndarray]:
    """For each walk, (corrections, rows, n_labels + 1)."""
    alpha = np.float32(walks[0].alpha)
    corrections = walks[0].corrections
    n_steps = count_steps(walks[0].alpha, balanced)

    def inflows_from(restarts: list[np.ndarray]) -> list[np.ndarray]:
        """P - α D: what a bag receives along its links, without its own restart. The walks go side by side."""
        restart = restarts[0] if len(restarts) == 1 else np.hstack(restarts)
        inflow = np.zeros_like(restart)
        for _ in range(n_steps):
            inflow = multiply((1 - alpha) * (inflow + alpha * restart))
        return np.split(inflow, np.cumsum([each.shape[1] for each in restarts])[:-1], axis=1)

    def states_from(restarts: list[np.ndarray], inflows: list[np.ndarray]) -> list[np.ndarray]:
        together = zip(walks, restarts, inflows, strict=True)
        return [(inflow + alpha * restart)[walk.rows] for walk, restart, inflow in together]

    restarts = [_restart_matrix(walk.labels, balanced) for walk in walks]
    inflows = inflows_from(restarts)
    states = states_from(restarts, inflows)
    if not any(corrections):
        return [np.stack([state] * len(corrections)) for state in states]

    # Walk again from what the neighbours get wrong: a label counts most where it is a surprise.
    for walk, restart, inflow in zip(walks, restarts, inflows, strict=True):
        _turn_into_residuals(restart, inflow, walk.labels)
    mends = states_from(restarts, inflows_from(restarts))
    return [
        np.stack([state + np.float32(weight) * mend for weight in corrections])
        for state, mend in zip(states, mends, strict=True)
    ]


def _turn_into_residuals(restart: np.ndarray, inflow: np.ndarray, labels: Labels) -> None:
    """In place, to save a copy."""
    restart[:, LABELS] -= label_shares(inflow, labels.frequencies())
    restart[~labels.labelled] = 0
    restart[labels.unknown.nonzero()] = 0
    restart[:, MASS] = 0


def _restart_matrix(labels: Labels, balanced: bool) -> np.ndarray:
    """D, with the mass. In the paper's, each column sums to 1."""
    label_columns = labels.targets() if balanced else labels.positive.toarray()
    restart = np.column_stack([label_columns, labels.labelled]).astype(np.float32)
    if not balanced:
        restart /= np.maximum(restart.sum(axis=0), 1)
    return restart


def _solve_in_one_task(
    blocks: list[sp.csr_array], weights: np.ndarray, balanced: bool, walks: list[Walk]
) -> list[np.ndarray]:
    def multiply(values: np.ndarray) -> np.ndarray:
        return np.concatenate([step(links, weights, balanced, values) for links in blocks])

    return _solve(multiply, balanced, walks)


def _multiply_by_tasks(graph: Graph, weights: Delayed, stage: str, values: np.ndarray) -> np.ndarray:
    balanced = graph.linker.settings.balanced
    shared_values = share(values, n_tasks=2)  # any number above 1 sends them now
    tasks = [task(step, links, weights, balanced, shared_values) for links in graph.blocks]
    return np.concatenate(compute(tasks, stage))


def _last_step(links: sp.csr_array, state: Array, weights: np.ndarray, balanced: bool, alpha: float) -> np.ndarray:
    """A new bag has no labels, and so no restart."""
    values = state.read() if isinstance(state, StoredArray) else np.asarray(state)
    return np.float32(1 - alpha) * step(links, weights, balanced, values)
