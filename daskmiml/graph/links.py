"""W = B A Bᵀ: the affinities between instances, summed into links between bags."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.regroup import merge_by_bag, offsets_within
from daskmiml.graph.exact import Neighbors
from daskmiml.graph.neighbors import find_neighbors, with_self
from daskmiml.graph.space import Space
from daskmiml.kernels.links import REACH_RANK, Gaussian, link_all, link_neighbors, reaches
from daskmiml.kernels.scaling import usual_maximum
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import compute, constant, keep, task

REACH_SAMPLE = 100_000
SMOOTHING = 0.1  # of a balanced column's sum, as a share of the mean, so that a bag few link to isn't blown up


class GraphSettings(NamedTuple):
    scaling: str
    n_neighbors: int | None
    search: str
    balanced: bool  # links skip a bag's own instances, and the rows of Q sum to 1
    sigma: float | None  # None: each instance has its own, set by `sharpness`
    sharpness: float


@dataclass(frozen=True, eq=False)
class Linker:
    """All that is needed to link a new bag to the fitted ones."""

    space: Space
    settings: GraphSettings
    affinity: Gaussian
    weights: np.ndarray  # of the columns of W, in Q

    def link(self, bags: Bags) -> tuple[list[slice], list[Delayed]]:
        """Ranges of the new bags, and their rows of W."""
        queries, settings = self.space.queries(bags), self.settings
        found = None
        if settings.n_neighbors is not None or settings.sigma is None:
            found = find_neighbors(self.space, settings.n_neighbors or 3 * REACH_RANK, settings.search, queries)
        return _link(queries, self.space, found, settings, self.affinity)


class Graph(NamedTuple):
    linker: Linker
    bags: list[slice]
    blocks: list[Delayed]  # rows of W, as CSR
    n_links: int


def build_graph(corpus: Corpus, settings: GraphSettings) -> Graph:
    space = corpus.once(Space.of, settings.scaling, settings.balanced)
    search = settings.scaling, settings.balanced, settings.n_neighbors or 3 * REACH_RANK, settings.search
    found = corpus.once(_neighbors, *search) if settings.n_neighbors or settings.sigma is None else None
    if settings.sigma is None:
        affinity = Gaussian.local(settings.sharpness, corpus.once(_usual_reach, *search))
    else:
        affinity = Gaussian.fixed(settings.sigma)
    bags, blocks = _link(space, space, found, settings, affinity)
    blocks = keep(blocks, "Linking bags")
    groups = cut(len(blocks), 1, least=8)
    totals = compute([task(_column_sums, blocks[group]) for group in groups])
    sums, n_links = np.sum([total for total, _ in totals], axis=0), sum(count for _, count in totals)
    if settings.balanced:
        sums = sums + SMOOTHING * sums.mean()
    weights = (1 / np.maximum(sums, 1e-30)).astype(np.float32)
    return Graph(Linker(space, settings, affinity, weights), bags, blocks, n_links)


def _neighbors(corpus: Corpus, scaling: str, balanced: bool, k: int, search: str) -> Neighbors:
    return find_neighbors(corpus.once(Space.of, scaling, balanced), k if balanced else k - 1, search)


def _usual_reach(corpus: Corpus, *search: object) -> float:
    found = corpus.once(_neighbors, *search)
    stride = len(corpus.bags.instances) // REACH_SAMPLE + 1
    parts = [task(_every_reach, keys, -rows.start % stride, stride) for rows, keys in zip(*found, strict=True)]
    return usual_maximum(np.concatenate(compute(parts)))


def _every_reach(keys: np.ndarray, first: int, stride: int) -> np.ndarray:
    return reaches(keys[first::stride])


def _link(
    sources: Space, targets: Space, found: Neighbors | None, settings: GraphSettings, affinity: Gaussian
) -> tuple[list[slice], list[Delayed]]:
    rows = found.rows if found else sources.blocks(0)
    if settings.n_neighbors is None:
        pieces = _link_all(sources, targets, rows, found, affinity, settings.balanced)
    else:
        assert found is not None
        own = None if settings.balanced or sources.foreign else settings.n_neighbors
        target_offsets = constant(targets.offsets)
        pieces = [
            task(_link_block, keys, block, own, offsets_within(sources.offsets, block), target_offsets, affinity)
            for block, keys in zip(*found, strict=True)
        ]
    return merge_by_bag(pieces, rows, sources.offsets)


def _link_block(
    keys: np.ndarray, rows: slice, k_with_self: int | None, offsets: np.ndarray, target_offsets: np.ndarray,
    affinity: Gaussian,
) -> sp.csr_array:  # fmt: skip
    keys = keys if k_with_self is None else with_self(keys, rows, k_with_self)
    return link_neighbors(keys, offsets, target_offsets, affinity)


def _link_all(
    sources: Space, targets: Space, rows: list[slice], found: Neighbors | None, affinity: Gaussian, balanced: bool
) -> list[Delayed]:
    columns = cut(len(targets), 16_000)
    target_points = [targets.points(block) for block in columns]
    first_bags = np.searchsorted(targets.offsets, [block.start for block in columns], "right") - 1
    pieces = []
    for b, block in enumerate(rows):
        reach = task(reaches, found.keys[b]) if found else np.zeros(block.stop - block.start)
        source = sources.points(block), reach, offsets_within(sources.offsets, block)
        tiles = [
            task(link_all, *source, points, offsets_within(targets.offsets, column), affinity, balanced)
            for column, points in zip(columns, target_points, strict=True)
        ]
        pieces.append(task(_join_tiles, tiles, first_bags, len(targets.offsets) - 1))
    return pieces


def _join_tiles(tiles: list[np.ndarray], first_bags: np.ndarray, n_bags: int) -> sp.csr_array:
    links = np.zeros((len(tiles[0]), n_bags), np.float32)
    for tile, first in zip(tiles, first_bags, strict=True):
        links[:, first : first + tile.shape[1]] += tile
    return sp.csr_array(links)


def _column_sums(blocks: list[sp.csr_array]) -> tuple[np.ndarray, int]:
    sums = sum(np.bincount(links.indices, links.data, links.shape[1]) for links in blocks)
    return np.asarray(sums, float), sum(links.nnz for links in blocks)
