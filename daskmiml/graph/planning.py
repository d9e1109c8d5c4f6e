"""Plan an approximate search from the true neighbours of a sample: its sketches, its cells, and how many to probe.

A true neighbour is found if its cell is probed and the sketches let it through. Both can be checked without
searching, so one exact search of a few hundred queries tells the recall of any number of probes. The same queries
measure the recall afterwards.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.graph.exact import scan_all
from daskmiml.graph.sketch_choice import SketchChoice, Truth, Workload, choose_sketcher
from daskmiml.graph.space import Space
from daskmiml.kernels import cells
from daskmiml.kernels.points import Sketcher, squared_lengths
from daskmiml.kernels.scaling import Scaling
from daskmiml.kernels.selection import DISTANCE_SHIFT, NO_LIMIT, neighbor_indices, squared_distances
from daskmiml.runtime.arrays import block
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import compute, compute_in_order, constant, task

SEED = 0  # fixed, so that the same instances always get the same plan

# The higher the recall, the rarer the misses that have to be counted, and the more queries that takes.
USUAL_QUERIES = 768  # more estimate the recall better, but each is searched exactly
USUAL_MISS_RATE = 0.05  # that of the default recall, which the usual queries serve
MOST_QUERIES_FACTOR = 8  # bounds the cost of planning for a recall near 1
NEARLY_ONE = 1.0001  # keeps the miss rate above 0
NEIGHBORS_EACH = 8  # checked for each query; not all k, since their rows must be fetched

# The misses that a recall allows are divided up.
SKETCH_LOSS_DIVISOR = 8  # the sketches may cause one in this many; more make them tighter, but need more probes
RESERVE_DIVISOR = 10  # one in this many is held back, since falling short means searching again
STANDARD_ERRORS = 2.0  # between the recall planned and the one asked for, for the same reason

# Smaller cells fit a neighbourhood better, but make smaller products and more centres to rank.
FEWEST_CELL_ROWS = 256  # so that a cell makes a product worth a BLAS call
CELL_ROWS_PER_NEIGHBOR = 2  # so that a query's own cell can fill its shortlist
CELL_ROWS_PER_ROOT = 0.3  # times √n, so that ranking the centres and scanning the cells grow alike
ASSUMED_PROBES = 60  # for the cost of the sketches, which are chosen before the probes can be counted

KMEANS_ROWS_PER_CENTRE = 32  # more place the centres better, and take longer
KMEANS_FEWEST_ROWS_PER_CENTRE = 8  # even past KMEANS_VALUES, lest the centres be little more than single rows
KMEANS_VALUES = 12_000_000  # bounds the sample, which the driver holds, to 48 MB
KMEANS_STEPS = 4  # few, since rough cells cost only probes, and never recall
KMEANS_FEWEST_BLOCK_ROWS = 4096  # so that a task outweighs its scheduling
STAGE = "Planning the search"


@component("search-plan")
class SearchPlan(NamedTuple):
    sketcher: Sketcher
    centres: np.ndarray  # (n_cells, n_axes)
    n_probes: int
    queries: np.ndarray  # (n_queries,): the instances whose true neighbours are known
    truth: np.ndarray  # (n_queries, k): the keys of those neighbours

    def recall(self, found: np.ndarray) -> float:
        """Of the keys found for the queries. A neighbour as near as the true last one counts."""
        n_wanted = np.count_nonzero(self.truth != NO_LIMIT)
        if n_wanted == 0:
            return 1.0
        farthest = self.truth[:, -1:] >> DISTANCE_SHIFT
        is_near_enough = (found >> DISTANCE_SHIFT) <= farthest
        n_hits = np.count_nonzero(is_near_enough & (found != NO_LIMIT))
        return float(n_hits / n_wanted)


def plan_search(space: Space, k: int, recall: float) -> SearchPlan:
    rng = np.random.default_rng(SEED)
    queries = space.sample_points(_count_queries(recall))
    (true_keys,) = compute([scan_all(constant(queries), space, k)], STAGE)
    truth = constant(_sample_truth(space, queries.indices, true_keys, rng))

    cell_rows = int(max(FEWEST_CELL_ROWS, CELL_ROWS_PER_NEIGHBOR * k, CELL_ROWS_PER_ROOT * np.sqrt(len(space))))
    workload = Workload(
        n_instances=len(space),
        scanned_per_query=ASSUMED_PROBES * cell_rows,
        allowed_loss=(1 - recall) / SKETCH_LOSS_DIVISOR,
    )
    (choice,) = compute([task(choose_sketcher, constant(space.sample), constant(space.middle), truth, workload)])
    n_cells = max(len(space) // cell_rows, 1)
    centres = _kmeans(space, choice.sketcher, n_cells, rng)
    (n_probes,) = compute([task(_count_probes, constant(choice), constant(centres), truth, recall)])
    return SearchPlan(
        sketcher=choice.sketcher, centres=centres, n_probes=n_probes, queries=queries.indices, truth=true_keys
    )


def _count_queries(recall: float) -> int:
    rarity = USUAL_MISS_RATE / (NEARLY_ONE - recall)
    return int(USUAL_QUERIES * np.clip(rarity, 1, MOST_QUERIES_FACTOR))


def _sample_truth(space: Space, query_rows: np.ndarray, true_keys: np.ndarray, rng: np.random.Generator) -> Truth:
    """For each query, neighbours at evenly spaced ranks from a random start."""
    n_queries = len(true_keys)
    n_found = (true_keys != NO_LIMIT).sum(axis=1, keepdims=True)
    positions = np.arange(NEIGHBORS_EACH) + rng.random((n_queries, 1))
    ranks = (positions * n_found // NEIGHBORS_EACH).astype(int)
    keys = np.take_along_axis(true_keys, ranks, axis=1)
    # A query without any neighbour stands in for its own.
    rows = np.where(n_found > 0, neighbor_indices(keys), query_rows[:, None])
    neighbors = space.scaling.apply(space.instances[rows.ravel()])
    return Truth(
        queries=space.sample[:n_queries],
        neighbors=neighbors.reshape(n_queries, NEIGHBORS_EACH, -1),
        radii=squared_distances(true_keys[:, -1]),
    )


def _kmeans(space: Space, sketcher: Sketcher, n_cells: int, rng: np.random.Generator) -> np.ndarray:
    """At most `n_cells` centres, in the coordinates of the sketches."""
    affordable = min(KMEANS_ROWS_PER_CENTRE * n_cells, KMEANS_VALUES // sketcher.n_axes)
    size = min(len(space), max(affordable, KMEANS_FEWEST_ROWS_PER_CENTRE * n_cells))
    rows = np.sort(rng.choice(len(space), size, replace=False))
    sample = _projected_rows(space, sketcher, rows)

    parts = cut(size, 4 * sketcher.n_axes, least=KMEANS_FEWEST_BLOCK_ROWS)
    blocks = [constant(sample[part]) for part in parts]
    centres = constant(sample[rng.choice(size, n_cells, replace=False)])
    for _ in range(KMEANS_STEPS):
        sums = [task(cells.cell_sums, coordinates, centres) for coordinates in blocks]
        centres = task(_cell_means, sums)
    (ordered,) = compute([task(cells.in_spatial_order, centres)], STAGE)
    return ordered


class _Projection(NamedTuple):
    scaling: Scaling
    sketcher: Sketcher


def _projected_rows(space: Space, sketcher: Sketcher, rows: np.ndarray) -> np.ndarray:
    projection = constant(_Projection(scaling=space.scaling, sketcher=sketcher))
    # The rows lie far apart, so a block is sized by the stretch that it is read from, at half that one's bytes.
    row_bytes = 2 * space.width * len(space) // len(rows)
    parts = cut(len(rows), row_bytes, least=KMEANS_FEWEST_BLOCK_ROWS)
    tasks = (task(_project, block(space.instances, rows[part]), projection) for part in parts)
    return np.concatenate(list(compute_in_order(tasks, len(parts), STAGE)))


def _project(x: np.ndarray, projection: _Projection) -> np.ndarray:
    return projection.sketcher.project(projection.scaling.apply(x))


def _cell_means(sums_by_block: list[np.ndarray]) -> np.ndarray:
    """An empty cell is dropped: it comes of duplicates, which no further centre would split."""
    totals = np.sum(sums_by_block, axis=0)
    sums = totals[:, :-1]
    counts = totals[:, -1]
    has_rows = counts > 0
    return (sums[has_rows] / counts[has_rows, None]).astype(np.float32)


def _count_probes(choice: SketchChoice, centres: np.ndarray, truth: Truth, recall: float) -> int:
    """The fewest probes whose recall, less its uncertainty, reaches the one asked for."""
    ranks = _ranks_of_home_cells(choice.sketcher, centres, truth)
    target = recall + (1 - recall) / RESERVE_DIVISOR
    for n_probes in np.unique(ranks) + 1:
        is_found = (ranks < n_probes) & choice.admitted
        recalls = is_found.mean(axis=1)
        uncertainty = STANDARD_ERRORS * recalls.std() / np.sqrt(len(recalls))
        if recalls.mean() - uncertainty >= target:
            return int(n_probes)
    return len(centres)


def _ranks_of_home_cells(sketcher: Sketcher, centres: np.ndarray, truth: Truth) -> np.ndarray:
    """(n_queries, n_each): how many cells a query probes before it comes to each neighbour's."""
    n_queries, n_each, n_features = truth.neighbors.shape
    neighbors = sketcher.project(truth.neighbors.reshape(-1, n_features))
    homes = cells.home_cells(neighbors, centres).reshape(n_queries, n_each)
    centre_lengths = squared_lengths(centres)
    ranks = np.empty(homes.shape, int)
    for row, query in enumerate(sketcher.project(truth.queries)):
        distances = centre_lengths - 2 * (centres @ query)  # less the query's own length, which changes no rank
        ranks[row] = (distances < distances[homes[row], None]).sum(axis=1)
    return ranks
