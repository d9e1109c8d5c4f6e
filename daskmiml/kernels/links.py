"""From affinities between instances to links between bags, and one step along those links."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.kernels.jit import kernel, plain
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.kernels.selection import NO_LIMIT, Points, squared_distances

REACH_RANK = 30  # the neighbour whose distance is an instance's reach


@component("link-affinity")
class Gaussian(NamedTuple):
    """The affinity exp(-sharpness d² / r²), where r² is an instance's squared reach, held within bounds.

    Equal bounds make it the paper's kernel, with one σ for all.
    """

    sharpness: float
    lowest: float
    highest: float
    cutoff: float = np.inf  # an exponent past this makes no link

    @classmethod
    def fixed(cls, sigma: float) -> "Gaussian":
        return cls(0.5, sigma**2, sigma**2)

    @classmethod
    def local(cls, sharpness: float, usual_reach: float) -> "Gaussian":
        # The upper bound and the cutoff leave a bag that lies far from everything without links.
        return cls(sharpness, usual_reach / 1000, 2 * usual_reach, 10 * sharpness)

    def usual_sigma(self) -> float:
        """Of a local kernel: the σ of an instance with the usual reach."""
        return float(np.sqrt(self.highest / (4 * self.sharpness)))

    def __call__(self, squared: np.ndarray, reach: np.ndarray) -> np.ndarray:
        rates = self.sharpness / np.clip(reach.astype(float), self.lowest, self.highest)
        with np.errstate(over="ignore"):
            exponents = squared * np.clip(rates, 1e-37, 1e37).astype(squared.dtype)[:, None]
        return np.exp(-exponents) * (exponents < self.cutoff)


def reaches(keys: np.ndarray) -> np.ndarray:
    """Each instance's squared reach. In a tiny corpus the rank shrinks, lest it span the whole corpus."""
    found = (keys[:, : 3 * REACH_RANK] != NO_LIMIT).sum(axis=1)
    ranks = np.minimum(found // 3, REACH_RANK - 1)
    return np.where(found > 0, squared_distances(keys[np.arange(len(keys)), ranks]), 0)


def link_neighbors(
    keys: np.ndarray, offsets: np.ndarray, target_offsets: np.ndarray, affinity: Gaussian
) -> sp.csr_array:
    """Rows of W = B A Bᵀ for the bags that `offsets` cuts the rows of `keys` into."""
    affinities = affinity(squared_distances(keys), reaches(keys))
    n_targets = len(target_offsets) - 1
    parts = _sum_links(plain(keys), affinities, plain(offsets), bag_numbers(target_offsets), n_targets)
    return sp.csr_array(parts, shape=(len(offsets) - 1, n_targets))


def link_all(
    sources: Points, reach: np.ndarray, offsets: np.ndarray, targets: Points, target_offsets: np.ndarray,
    affinity: Gaussian, across_groups: bool,
) -> np.ndarray:  # fmt: skip
    """The dense tile of W between two blocks, from every pair of instances.

    Unless links run `across_groups` only, a group is one instance, whose affinity to itself is 1.
    """
    middle = targets.values.mean(axis=0, dtype=float)
    y = targets.values - middle
    y_squared, bags = np.einsum("ij,ij->i", y, y), bag_numbers(offsets)
    links = np.zeros((len(offsets) - 1, len(target_offsets) - 1))
    for start in range(0, len(bags), 128):
        rows = slice(start, start + 128)
        x = sources.values[rows] - middle
        squared = (-2 * x) @ y.T
        squared += y_squared
        squared += np.einsum("ij,ij->i", x, x)[:, None]
        tile = affinity(np.maximum(squared, 0).astype(np.float32), reach[rows])
        tile[sources.groups[rows, None] == targets.groups] = 0 if across_groups else 1
        np.add.at(links, bags[rows], np.add.reduceat(tile, target_offsets[:-1], axis=1))
    return links.astype(np.float32)


def strongest(links: sp.csr_array, labelled: np.ndarray, most: int) -> sp.csr_array:
    """Each row's `most` strongest links to labelled bags, half as many to the others, and any tied with the last."""
    to_labelled, kept = labelled[links.indices], np.ones(links.nnz, bool)
    for row in np.flatnonzero(np.diff(links.indptr) > most // 2):
        span = slice(links.indptr[row], links.indptr[row + 1])
        for kind, count in ((to_labelled[span], most), (~to_labelled[span], most // 2)):
            if len(data := links.data[span][kind]) > count:
                kept[span][kind] = data >= np.partition(data, -count)[-count]
    starts = np.r_[0, np.cumsum(kept)][links.indptr].astype(links.indptr.dtype)
    return sp.csr_array((links.data[kept], links.indices[kept], starts), shape=links.shape)


def step(links: sp.csr_array, weights: np.ndarray, average: bool, values: np.ndarray) -> np.ndarray:
    """Q @ values, where Q is `links` with its columns weighted and, to `average`, its rows summing to 1."""
    starts, columns = links.indptr.astype(np.int64), links.indices.astype(np.int32, copy=False)
    return _step(starts, plain(columns), plain(links.data), plain(weights), average, plain(values))


@kernel
def _sum_links(
    keys: np.ndarray, affinities: np.ndarray, offsets: np.ndarray, bag_of: np.ndarray, n_targets: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sums = np.zeros(n_targets)
    data, columns = np.empty(keys.size, np.float32), np.empty(keys.size + 1, np.int32)
    starts, end = np.zeros(len(offsets), np.int32), 0
    for bag in range(len(offsets) - 1):
        for row in range(offsets[bag], offsets[bag + 1]):
            for rank in range(keys.shape[1]):
                affinity = affinities[row, rank]
                if affinity > 0:
                    target = np.uint32(bag_of[np.uint32(keys[row, rank])])
                    columns[np.uint64(end)] = target
                    end += sums[target] == 0
                    sums[target] += affinity
        for place in range(starts[bag], end):
            data[place] = sums[columns[place]]
            sums[columns[place]] = 0
        starts[bag + 1] = end
    return data[:end].copy(), columns[:end].copy(), starts


@kernel
def _step(
    starts: np.ndarray, columns: np.ndarray, data: np.ndarray, weights: np.ndarray, average: bool,
    values: np.ndarray,
) -> np.ndarray:  # fmt: skip
    out = np.zeros((len(starts) - 1, values.shape[1]), np.float32)
    for row in range(len(out)):
        total, last = 0.0, starts[row + 1] - 1
        for link in range(starts[row], last + 1, 4):  # four links a pass over the row of `out`
            a, b, c, d = link, min(link + 1, last), min(link + 2, last), min(link + 3, last)
            ja, jb = np.uint32(columns[a]), np.uint32(columns[b])
            jc, jd = np.uint32(columns[c]), np.uint32(columns[d])
            qa = data[a] * weights[ja]
            qb = data[b] * weights[jb] * np.float32(b > a)
            qc = data[c] * weights[jc] * np.float32(c > b)
            qd = data[d] * weights[jd] * np.float32(d > c)
            total += qa + qb + qc + qd
            for label in range(values.shape[1]):
                out[row, label] += (
                    qa * values[ja, label] + qb * values[jb, label] + qc * values[jc, label] + qd * values[jd, label]
                )
        if average:
            out[row] *= 1 / total if total > 1e-30 else 0
    return out
