"""Plan an approximate search from the true neighbours of a sample: its sketches, its cells, and how many to probe."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.graph.exact import scan_all
from daskmiml.graph.space import Space
from daskmiml.kernels import cells
from daskmiml.kernels.selection import NO_LIMIT, Sketcher, neighbor_indices, squared_distances
from daskmiml.runtime.arrays import block
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import compute, compute_in_order, constant, task

QUERIES, NEIGHBORS_EACH = 768, 8
ROWS_PER_CENTRE, KMEANS_VALUES, KMEANS_STEPS = 32, 12_000_000, 4
RANKS = (16, 24, 32, 48, 64, 96, 128, 192, 256)  # the numbers of axes to try
ERRORS = 2.0  # standard errors between the recall asked for and the one planned
STAGE = "Planning the search"


@component("search-plan")
class SearchPlan(NamedTuple):
    sketcher: Sketcher
    centres: np.ndarray
    n_probes: int
    queries: np.ndarray  # rows of the sample
    truth: np.ndarray  # the keys of their true neighbours

    def recall(self, found: np.ndarray) -> float:
        """Of the keys found for the sample. A neighbour as near as the true last one counts."""
        wanted = self.truth != NO_LIMIT
        hits = (found != NO_LIMIT) & (found >> 32 <= self.truth[:, -1:] >> 32)
        return float(hits.sum() / max(wanted.sum(), 1)) if wanted.any() else 1.0


def plan_search(space: Space, k: int, recall: float) -> SearchPlan:
    rng = np.random.default_rng(0)
    # The higher the recall, the rarer the misses that have to be counted.
    queries = space.sample_points(int(QUERIES * np.clip(0.05 / (1.0001 - recall), 1, 8)))
    (truth,) = compute([scan_all(constant(queries), space, k)], STAGE)
    x, found = space.sample[: len(truth)], (truth != NO_LIMIT).sum(axis=1, keepdims=True)
    ranks = (np.arange(NEIGHBORS_EACH) + rng.random((len(x), 1))) * found // NEIGHBORS_EACH
    keys = np.take_along_axis(truth, ranks.astype(int), 1)
    picked = np.where(found, neighbor_indices(keys), queries.indices[:, None])
    neighbors = space.scaling.apply(space.instances[picked.ravel()]).reshape(len(x), NEIGHBORS_EACH, -1)
    reach = squared_distances(truth[:, -1])

    cell_rows = int(max(256, 2 * k, 0.3 * np.sqrt(len(space))))
    arguments = map(constant, (space.sample, space.middle, neighbors, reach))
    ((sketcher, passes),) = compute([task(_choose_sketcher, *arguments, len(space), 60 * cell_rows, (1 - recall) / 8)])
    centres = _kmeans(space, sketcher, max(len(space) // cell_rows, 1), rng)
    (n_probes,) = compute([task(_count_probes, *map(constant, (sketcher, centres, x, neighbors, passes)), recall)])
    return SearchPlan(sketcher, centres, n_probes, queries.indices, truth)


def _choose_sketcher(
    sample: np.ndarray, middle: np.ndarray, neighbors: np.ndarray, reach: np.ndarray, n_rows: int, scanned: int,
    loss: float,
) -> tuple[Sketcher, np.ndarray]:  # fmt: skip
    """The sketches that cost least, and which of the true neighbours get past them.

    Fewer axes make the scan cheaper, but let more pairs through to be measured. The costs are rough nanoseconds.
    """
    width, n = sample.shape[1], len(neighbors)
    best, lowest = (Sketcher(middle), np.ones(neighbors.shape[:2], bool)), scanned * (0.2 + 0.009 * width)
    if width < 32 or not np.isfinite(reach).all():
        return best
    centred = sample[:4096] - middle
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    rotated, near = centred @ axes, (neighbors - middle) @ axes
    few, others = slice(min(n, 256)), slice(min(n, 256), None)

    def admitted(rank: int, rest: np.ndarray | float) -> float:
        """How many of all the rows a query's final limit lets through."""
        lengths = np.sum(rotated[:, :rank] ** 2, axis=1) + rest
        bounds = lengths[few, None] + lengths[others] - 2 * rotated[few, :rank] @ rotated[others, :rank].T
        return float(np.count_nonzero(bounds <= reach[few, None]) / max(bounds.size, 1) * n_rows)

    needed = admitted(width, 0)
    for rank in (r for r in RANKS if r < 0.75 * width):
        rest, near_rest = (np.einsum("...i,...i", part[..., rank:], part[..., rank:]) for part in (rotated, near))
        room = reach[:, None] - np.sum((near[..., :rank] - rotated[:n, None, :rank]) ** 2, axis=-1)
        shares = np.clip(room / np.maximum(rest[:n, None] + near_rest, 1e-30), 0, 1)
        share = float(np.quantile(shares, loss))
        cost = scanned * (0.2 + 0.009 * rank) + 4 * max(admitted(rank, share * rest) - needed, 0) * (5 + 0.08 * width)
        if cost < lowest:
            best, lowest = (Sketcher(middle, np.ascontiguousarray(axes[:, :rank]), share), shares >= share), cost
    return best


def _kmeans(space: Space, sketcher: Sketcher, n_cells: int, rng: np.random.Generator) -> np.ndarray:
    width = space.width if sketcher.axes is None else sketcher.axes.shape[1]
    size = min(len(space), max(min(ROWS_PER_CENTRE * n_cells, KMEANS_VALUES // width), 8 * n_cells))
    rows, how = np.sort(rng.choice(len(space), size, replace=False)), constant((space.scaling, sketcher))
    parts = cut(size, 8 * space.width * len(space) // size // 4, least=4096)
    tasks = (task(_project, block(space.instances, rows[part]), how) for part in parts)
    sample = np.concatenate(list(compute_in_order(tasks, len(parts), STAGE)))
    blocks = [constant(sample[part]) for part in cut(size, 4 * width, least=4096)]
    centres = constant(sample[rng.choice(size, n_cells, replace=False)])
    for _ in range(KMEANS_STEPS):
        centres = task(_move_centres, [task(cells.cell_sums, part, centres) for part in blocks])
    return compute([task(cells.in_tour_order, centres)], STAGE)[0]


def _project(x: np.ndarray, how: tuple) -> np.ndarray:
    scaling, sketcher = how
    return sketcher.project(scaling.apply(x))


def _move_centres(parts: list[np.ndarray]) -> np.ndarray:
    """An empty cell is dropped: it comes of duplicates, which no further centre would split."""
    sums = np.sum(parts, axis=0)
    sums = sums[sums[:, -1] > 0]
    return (sums[:, :-1] / sums[:, -1:]).astype(np.float32)


def _count_probes(
    sketcher: Sketcher, centres: np.ndarray, x: np.ndarray, neighbors: np.ndarray, passes: np.ndarray, recall: float
) -> int:
    """The fewest probes that reach the recall, less its uncertainty. A neighbour is found if its cell is probed."""
    homes = cells.home_cells(sketcher.project(neighbors.reshape(-1, x.shape[1])), centres).reshape(len(x), -1)
    ranks, lengths = np.empty(homes.shape, int), np.einsum("ij,ij->i", centres, centres)
    for row, (query, wanted) in enumerate(zip(sketcher.project(x), homes, strict=True)):
        distances = lengths - 2 * (centres @ query)
        ranks[row] = (distances < distances[wanted, None]).sum(axis=1)
    for count in np.unique(ranks) + 1:
        each = ((ranks < count) & passes).mean(axis=1)
        if each.mean() - ERRORS * each.std() / np.sqrt(len(each)) >= recall + (1 - recall) / 10:
            return int(count)
    return len(centres)
