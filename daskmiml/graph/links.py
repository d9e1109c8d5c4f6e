"""W = B A Bᵀ: the affinities between instances, summed into links between bags."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.regroup import merge_by_bag, offsets_within
from daskmiml.data.workspace import Workspace, identity
from daskmiml.graph.approximate import Index
from daskmiml.graph.exact import search_from
from daskmiml.graph.neighbors import Neighbors, Search, find_neighbors, with_self
from daskmiml.graph.space import Space
from daskmiml.kernels.links import REACH_RANK, Gaussian, link_all, link_neighbors, reaches, strongest
from daskmiml.kernels.scaling import usual_maximum
from daskmiml.runtime.arrays import LazyArray, block, natural_blocks
from daskmiml.runtime.blocks import BLOCK_BYTES, between, cut, cut_bags
from daskmiml.runtime.tasks import compute_in_order, keep, share, task

REACH_SAMPLE = 100_000
SMOOTHING = 0.1  # of a balanced column's sum, as a share of the mean, so that a bag few link to isn't blown up
PRUNED_BAGS, MOST_LINKS = 50_000, 160  # from this many bags on, the rows of a balanced graph are pruned
STAGE = "Linking bags"


@component("graph-settings")
class GraphSettings(NamedTuple):
    scaling: str
    n_neighbors: int | None
    search: Search
    balanced: bool  # links skip a bag's own instances, and the rows of Q sum to 1
    sigma: float | None  # None: each instance has its own, set by `sharpness`
    sharpness: float

    def searched(self) -> int:
        """The neighbours that each instance needs, or 0."""
        return self.n_neighbors or (3 * REACH_RANK if self.sigma is None else 0)


@component("linker")
@dataclass(frozen=True, eq=False)
class Linker:
    """All that is needed to link a bag to the fitted ones."""

    space: Space
    index: Index | None
    recall: float
    settings: GraphSettings
    affinity: Gaussian
    favoured: np.ndarray | None  # where rows are pruned: the labelled bags, whose links say the most
    weights: np.ndarray  # of the columns of W, in Q

    def link(self, bags: Bags) -> tuple[list[slice], list[Delayed]]:
        """Ranges of new bags, and their rows of W."""
        queries, k = self.space.queries(bags), min(self.settings.searched(), len(self.space))
        keys = None
        if k:
            keys = search_from(queries, self.space, k) if self.index is None else self.index.search_from(queries, k)
        rows = queries.blocks(0) if keys is None else natural_blocks(keys)
        return self.rows_of_w(queries, keys, rows, bags.offsets, share(self.space.offsets, len(rows)))

    def rows_of_w(
        self, sources: Space, keys: LazyArray | None, rows: list[slice], offsets: np.ndarray, target_offsets: Delayed
    ) -> tuple[list[slice], list[Delayed]]:
        """For blocks of instances that together are the bags of `offsets`."""
        settings = self.settings
        if keys is None or settings.n_neighbors is None:
            pieces = self._link_all(sources, keys, rows)
        else:
            own = None if settings.balanced or sources.foreign else settings.n_neighbors
            shared = own, target_offsets, self.affinity
            pieces = [task(_link_block, block(keys, r), r, offsets_within(offsets, r), *shared) for r in rows]
        ranges, blocks = merge_by_bag(pieces, rows, offsets)
        if self.favoured is not None:
            blocks = [task(strongest, part, self.favoured, MOST_LINKS) for part in blocks]
        return ranges, blocks

    def _link_all(self, sources: Space, keys: LazyArray | None, rows: list[slice]) -> list[Delayed]:
        targets, columns = self.space, cut(len(self.space), 8000)
        tiles = [(targets.points(column), offsets_within(targets.offsets, column)) for column in columns]
        first_bags = np.searchsorted(targets.offsets, [column.start for column in columns], "right") - 1
        pieces = []
        for part in rows:
            reach = np.zeros(part.stop - part.start) if keys is None else task(reaches, block(keys, part))
            source = sources.points(part), reach, offsets_within(sources.offsets, part)
            linked = [task(link_all, *source, *tile, self.affinity, self.settings.balanced) for tile in tiles]
            pieces.append(task(_join_tiles, linked, first_bags, len(targets.offsets) - 1))
        return pieces


class Graph(NamedTuple):
    linker: Linker
    blocks: list[Delayed]  # rows of W, as CSR
    n_links: int


def build_graph(workspace: Workspace, settings: GraphSettings) -> Graph:
    space, k = workspace.remembered(Space.of, settings.scaling, settings.balanced), settings.searched()
    search = settings.scaling, settings.balanced, k if settings.balanced else k - 1, settings.search
    keys, index, recall = workspace.remembered(find_neighbors, *search) if k else (None, None, 1.0)
    if settings.sigma is None:
        affinity = Gaussian.local(settings.sharpness, workspace.remembered(_usual_reach, *search))
    else:
        affinity = Gaussian.fixed(settings.sigma)
    favoured = workspace.labelled if settings.balanced and len(workspace.bags) >= PRUNED_BAGS else None
    linker = Linker(space, index, recall, settings, affinity, favoured, np.zeros(0))
    blocks = _all_rows(workspace, linker, keys)

    sums, n_links = np.zeros(len(workspace.bags)), 0
    for part, count in compute_in_order((task(_column_sums, links) for links in blocks), len(blocks), STAGE):
        sums, n_links = sums + part, n_links + count
    if settings.balanced:
        sums += SMOOTHING * sums.mean()
    return Graph(replace(linker, weights=(1 / np.maximum(sums, 1e-30)).astype(np.float32)), blocks, n_links)


def _all_rows(workspace: Workspace, linker: Linker, keys: LazyArray | None) -> list[Delayed]:
    space, k, n_bags = linker.space, linker.settings.n_neighbors, len(workspace.bags)
    offsets, shared = space.offsets, share(space.offsets, 2)
    row_bytes = 16 * k if k else 8 * space.width + 24 * n_bags * n_bags // len(space)
    n_bytes = 8 * (min(k * len(space), n_bags**2) if k else n_bags**2)
    if not workspace.scratch.wants(n_bytes):
        rows = natural_blocks(keys) if k and keys is not None else cut(len(space), row_bytes, per_thread=2)
        return keep(linker.rows_of_w(space, keys, rows, offsets, shared)[1], STAGE)

    def cut_into_bags(gap: slice) -> list[slice]:
        starts = [part.start for part in cut_bags(offsets[gap.start : gap.stop + 1], row_bytes)]
        return between(np.unique([*np.searchsorted(offsets, starts), gap.stop]))

    def make(bags: slice) -> Delayed:
        own = offsets[bags.start : bags.stop + 1]
        rows = cut_bags(own, row_bytes, least=len(space), budget=2 * BLOCK_BYTES)
        return task(_stacked, linker.rows_of_w(space, keys, rows, own, shared)[1])

    if not k:
        workspace.scratch.require(n_bytes)
    stage = workspace.scratch.stage("links", workspace.remembered(identity), linker.settings, linker.favoured)
    return stage.run(n_bags, cut_into_bags, make, STAGE)[1]


def _usual_reach(workspace: Workspace, *search: object) -> float:
    """From runs of instances spread over the corpus."""
    found: Neighbors = workspace.remembered(find_neighbors, *search)
    n = len(found.keys)
    blocks = natural_blocks(found.keys)
    if n > REACH_SAMPLE:
        blocks = [slice(start, start + REACH_SAMPLE // 25) for start in range(0, n - REACH_SAMPLE // 25, n // 25)]
    tasks = (task(reaches, block(found.keys, rows)) for rows in blocks)
    return usual_maximum(np.concatenate(list(compute_in_order(tasks, len(blocks), STAGE))))


def _link_block(
    keys: np.ndarray, rows: slice, offsets: np.ndarray, k_with_self: int | None, target_offsets: np.ndarray,
    affinity: Gaussian,
) -> sp.csr_array:  # fmt: skip
    keys = keys if k_with_self is None else with_self(keys, rows, k_with_self)
    return link_neighbors(keys, offsets, target_offsets, affinity)


def _stacked(blocks: list[sp.csr_array]) -> sp.csr_array:
    return blocks[0] if len(blocks) == 1 else sp.vstack(blocks, format="csr")


def _join_tiles(tiles: list[np.ndarray], first_bags: np.ndarray, n_bags: int) -> sp.csr_array:
    links = np.zeros((len(tiles[0]), n_bags), np.float32)
    for tile, first in zip(tiles, first_bags, strict=True):
        links[:, first : first + tile.shape[1]] += tile
    return sp.csr_array(links)


def _column_sums(links: sp.csr_array) -> tuple[np.ndarray, int]:
    return np.bincount(links.indices, links.data, links.shape[1]), links.nnz
