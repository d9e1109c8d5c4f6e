"""W = B A Bᵀ: the affinities A between instances, summed over the members B of each bag into links between bags.

A block of instances gives a row of W for each bag in it, from the instances' neighbours or else from all pairs. The
rows of a bag that straddles blocks are then added up. W stays in blocks of rows, and is never normalised in place:
the walk's Q is W times a weight for each column, which a step applies as it goes.
"""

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
from daskmiml.graph.neighbors import NeighborSettings, Search, find_neighbors, with_self
from daskmiml.graph.space import BLOCKS_PER_THREAD, Space
from daskmiml.kernels.links import (
    SCALE_NEIGHBORS,
    SMALLEST_SUM,
    Gaussian,
    link_all,
    link_neighbors,
    local_scales,
    strongest,
)
from daskmiml.kernels.scaling import usual_maximum
from daskmiml.runtime.arrays import LazyArray, block, natural_blocks
from daskmiml.runtime.blocks import BLOCK_BYTES, between, cut, cut_bags
from daskmiml.runtime.tasks import compute_in_order, keep, share, task

SCALE_SAMPLE = 100_000  # instances from which the usual local scale is taken; plenty for one quantile
SCALE_SAMPLE_RUNS = 25  # more spread the sample better over the corpus, but each is a task
SMOOTHING = 0.1  # of a balanced column's sum, as a share of the mean, so that a bag few link to isn't blown up
PRUNED_BAGS = 50_000  # from this many on a balanced graph is pruned, which gives weak links for memory and time
MOST_LINKS = 160  # to labelled bags, in a pruned row; every step of the walk costs in proportion

LINK_BYTES = 8  # a float32 and its int32 column
BYTES_PER_NEIGHBOR = 16  # an int64 key, and the link that it may become
BYTES_PER_DENSE_LINK = 24  # an allowance for its copies: in a tile's sums, the tile, the joined rows and CSR
TARGET_BYTES = 8000  # an allowance for a target's column in the temporaries of `link_all`
STAGE = "Linking bags"


@component("graph-settings")
class GraphSettings(NamedTuple):
    scaling: str
    n_neighbors: int | None  # None links every pair of instances
    search: Search
    balanced: bool  # links skip a bag's own instances, and the rows of Q sum to 1
    sigma: float | None  # None: each instance has its own, set by `sharpness`
    sharpness: float

    def neighbors_needed(self) -> int:
        """For each instance: to link to, or else to find its local scale. It is 0 if nothing needs a search."""
        if self.n_neighbors:
            return self.n_neighbors
        return SCALE_NEIGHBORS if self.sigma is None else 0

    def neighbor_settings(self) -> NeighborSettings:
        """The search among the fitted instances. In the paper's graph each is its own first neighbour, unsearched."""
        k = self.neighbors_needed() if self.balanced else self.neighbors_needed() - 1
        return NeighborSettings(scaling=self.scaling, across_bags=self.balanced, k=k, search=self.search)


class LinkBlocks(NamedTuple):
    ranges: list[slice]  # of bags
    blocks: list[Delayed]  # their rows of W, as CSR


@component("linker")
@dataclass(frozen=True, eq=False)
class Linker:
    """All that is needed to link a bag, a *source*, to the fitted ones, the *targets*."""

    space: Space  # of the targets
    index: Index | None  # None unless the search was approximate
    recall: float
    settings: GraphSettings
    affinity: Gaussian
    favoured: np.ndarray | None  # where rows are pruned: the labelled bags, whose links say the most
    weights: np.ndarray  # of the columns of W, in Q

    def link(self, bags: Bags) -> LinkBlocks:
        """The rows of W for new bags."""
        queries = self.space.queries(bags)
        keys = self._search_from(queries)
        ranges = queries.blocks(k=0) if keys is None else natural_blocks(keys)
        target_offsets = share(self.space.offsets, len(ranges))
        return self.rows_of_w(queries, keys, ranges, bags.offsets, target_offsets)

    def rows_of_w(
        self, sources: Space, keys: LazyArray | None, ranges: list[slice], offsets: np.ndarray, target_offsets: Delayed
    ) -> LinkBlocks:
        """For `ranges` of instances that together are the bags of `offsets`. `keys` is None if none were searched."""
        if keys is None or self.settings.n_neighbors is None:
            pieces = self._link_all_pairs(sources, keys, ranges)
        else:
            pieces = self._link_neighbors(sources, keys, ranges, offsets, target_offsets)
        bag_ranges, blocks = merge_by_bag(pieces, ranges, offsets)
        if self.favoured is not None:
            blocks = [task(strongest, links, self.favoured, MOST_LINKS) for links in blocks]
        return LinkBlocks(ranges=bag_ranges, blocks=blocks)

    def _search_from(self, queries: Space) -> LazyArray | None:
        k = min(self.settings.neighbors_needed(), len(self.space))
        if k == 0:
            return None
        if self.index is None:
            return search_from(queries, self.space, k)
        return self.index.search_from(queries, k)

    def _link_neighbors(
        self, sources: Space, keys: LazyArray, ranges: list[slice], offsets: np.ndarray, target_offsets: Delayed
    ) -> list[Delayed]:
        links_to_itself = not self.settings.balanced and not sources.foreign
        k_with_self = self.settings.n_neighbors if links_to_itself else None
        pieces = []
        for rows in ranges:
            own_offsets = offsets_within(offsets, rows)
            piece = task(_link_block, block(keys, rows), rows, own_offsets, k_with_self, target_offsets, self.affinity)
            pieces.append(piece)
        return pieces

    def _link_all_pairs(self, sources: Space, keys: LazyArray | None, ranges: list[slice]) -> list[Delayed]:
        target_ranges = cut(len(self.space), TARGET_BYTES)
        target_blocks = [_InstanceBlock.of(self.space, rows) for rows in target_ranges]
        first_bags = np.searchsorted(self.space.offsets, [rows.start for rows in target_ranges], "right") - 1
        pieces = []
        for rows in ranges:
            source = _InstanceBlock.of(sources, rows)
            # There are no keys only where σ is fixed, and then any scale will do.
            scales = np.zeros(rows.stop - rows.start) if keys is None else task(local_scales, block(keys, rows))
            tiles = [self._tile(source, scales, target) for target in target_blocks]
            pieces.append(task(_join_tiles, tiles, first_bags, self.space.n_bags))
        return pieces

    def _tile(self, source: "_InstanceBlock", scales: np.ndarray | Delayed, target: "_InstanceBlock") -> Delayed:
        across_bags = self.settings.balanced
        return task(
            link_all, source.points, scales, source.offsets, target.points, target.offsets, self.affinity, across_bags
        )


class _InstanceBlock(NamedTuple):
    points: Delayed
    offsets: np.ndarray  # of the bags, within the block

    @classmethod
    def of(cls, space: Space, rows: slice) -> "_InstanceBlock":
        return cls(points=space.points(rows), offsets=offsets_within(space.offsets, rows))


class Graph(NamedTuple):
    linker: Linker
    blocks: list[Delayed]  # rows of W, as CSR
    n_links: int


def build_graph(workspace: Workspace, settings: GraphSettings) -> Graph:
    space = workspace.remembered(Space.of, settings.scaling, settings.balanced)
    found = None
    if settings.neighbors_needed():
        found = workspace.remembered(find_neighbors, settings.neighbor_settings())
    is_pruned = settings.balanced and space.n_bags >= PRUNED_BAGS
    linker = Linker(
        space=space,
        index=None if found is None else found.cell_index,
        recall=1.0 if found is None else found.recall,
        settings=settings,
        affinity=_affinity(workspace, settings),
        favoured=workspace.labelled if is_pruned else None,
        weights=np.zeros(0),  # known only once W is
    )
    blocks = _link_fitted_bags(workspace, linker, keys=None if found is None else found.keys)

    column_sums = np.zeros(space.n_bags)
    n_links = 0
    for totals in compute_in_order((task(_totals, links) for links in blocks), len(blocks), STAGE):
        column_sums += totals.column_sums
        n_links += totals.n_links
    if settings.balanced:
        column_sums += SMOOTHING * column_sums.mean()
    weights = (1 / np.maximum(column_sums, SMALLEST_SUM)).astype(np.float32)
    return Graph(linker=replace(linker, weights=weights), blocks=blocks, n_links=n_links)


def _affinity(workspace: Workspace, settings: GraphSettings) -> Gaussian:
    if settings.sigma is not None:
        return Gaussian.fixed(settings.sigma)
    usual_scale = workspace.remembered(_usual_scale, settings.neighbor_settings())
    return Gaussian.local(settings.sharpness, usual_scale)


def _usual_scale(workspace: Workspace, settings: NeighborSettings) -> float:
    """The local scale that most instances stay within. Of many, it is taken from evenly spread runs."""
    keys = workspace.remembered(find_neighbors, settings).keys
    ranges = natural_blocks(keys)
    if len(keys) > SCALE_SAMPLE:
        run_rows = SCALE_SAMPLE // SCALE_SAMPLE_RUNS
        starts = range(0, len(keys) - run_rows, len(keys) // SCALE_SAMPLE_RUNS)
        ranges = [slice(start, start + run_rows) for start in starts]
    tasks = (task(local_scales, block(keys, rows)) for rows in ranges)
    scales = np.concatenate(list(compute_in_order(tasks, len(ranges), STAGE)))
    return usual_maximum(scales)


def _link_fitted_bags(workspace: Workspace, linker: Linker, keys: LazyArray | None) -> list[Delayed]:
    """All rows of W: held in memory, or if they are many, in a stage on disk."""
    space = linker.space
    k = linker.settings.n_neighbors
    n_bag_pairs = space.n_bags**2
    if k:
        row_bytes = BYTES_PER_NEIGHBOR * k
        n_bytes = LINK_BYTES * min(k * len(space), n_bag_pairs)
    else:
        row_bytes = space.point_bytes + BYTES_PER_DENSE_LINK * n_bag_pairs // len(space)
        n_bytes = LINK_BYTES * n_bag_pairs
    target_offsets = share(space.offsets, n_tasks=2)  # any number above 1 sends them now

    if not workspace.scratch.wants(n_bytes):
        if k and keys is not None:
            ranges = natural_blocks(keys)
        else:
            ranges = cut(len(space), row_bytes, per_thread=BLOCKS_PER_THREAD)
        return keep(linker.rows_of_w(space, keys, ranges, space.offsets, target_offsets).blocks, STAGE)

    def cut_into_whole_bags(bags: slice) -> list[slice]:
        ranges = cut_bags(space.offsets[bags.start : bags.stop + 1], row_bytes)
        first_bags = np.searchsorted(space.offsets, [rows.start for rows in ranges])
        return between(np.unique([*first_bags, bags.stop]))

    def links_of(bags: slice) -> Delayed:
        offsets = space.offsets[bags.start : bags.stop + 1]
        # These bags were cut to about one block already, so cut again only if a large bag made them far more.
        ranges = cut_bags(offsets, row_bytes, least=len(space), budget=2 * BLOCK_BYTES)
        return task(_stacked, linker.rows_of_w(space, keys, ranges, offsets, target_offsets).blocks)

    if not k:  # with neighbours, `n_bytes` is only an upper bound, and no ground to refuse
        workspace.scratch.require(n_bytes)
    stage = workspace.scratch.stage("links", workspace.remembered(identity), linker.settings, linker.favoured)
    _, blocks = stage.run(space.n_bags, cut_into_whole_bags, links_of, STAGE)
    return blocks


def _link_block(
    keys: np.ndarray,
    rows: slice,
    offsets: np.ndarray,
    k_with_self: int | None,
    target_offsets: np.ndarray,
    affinity: Gaussian,
) -> sp.csr_array:
    """`k_with_self` is None unless each instance links to itself too."""
    if k_with_self is not None:
        keys = with_self(keys, rows, k_with_self)
    return link_neighbors(keys, offsets, target_offsets, affinity)


def _stacked(blocks: list[sp.csr_array]) -> sp.csr_array:
    return blocks[0] if len(blocks) == 1 else sp.vstack(blocks, format="csr")


def _join_tiles(tiles: list[np.ndarray], first_bags: np.ndarray, n_bags: int) -> sp.csr_array:
    """Side by side. Two tiles share the column of a bag that straddles their blocks, so they are added."""
    links = np.zeros((len(tiles[0]), n_bags), np.float32)
    for tile, first in zip(tiles, first_bags, strict=True):
        links[:, first : first + tile.shape[1]] += tile
    return sp.csr_array(links)


class _Totals(NamedTuple):
    column_sums: np.ndarray  # (n_bags,)
    n_links: int


def _totals(links: sp.csr_array) -> _Totals:
    column_sums = np.bincount(links.indices, weights=links.data, minlength=links.shape[1])
    return _Totals(column_sums=column_sums, n_links=links.nnz)
