"""From affinities between instances to links between bags, and one step along those links.

In the paper's letters, A holds the affinities between instances and B says which bag has which instance. The links
W = B A Bᵀ sum the affinities between two bags' instances, and the walk's Q is W, normalised.

An instance's *local scale* is the squared distance to one of its nearer neighbours. A kernel whose width follows it
links sparse regions as firmly as dense ones.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.kernels.jit import kernel, plain
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.kernels.points import Points, squared_lengths
from daskmiml.kernels.selection import NO_LIMIT, squared_distances

SCALE_RANK = 30  # the neighbour that sets the local scale; a nearer one is noisier, and a farther one less local
NEIGHBORS_PER_RANK = 3  # where few neighbours are found the rank shrinks, lest a scale span a whole tiny corpus
SCALE_NEIGHBORS = NEIGHBORS_PER_RANK * SCALE_RANK  # what the full rank needs

MOST_NARROWING = 1000  # of a local scale below the usual one, since duplicates have a scale of 0
# These two leave a bag that lies far from everything without links.
MOST_WIDENING = 2  # of a local scale above the usual one
FARTHEST_LINK = 10  # a squared distance, in local scales

SMALLEST_RATE = 1e-37  # in float32 a rate must not round to 0, whose product with an infinite distance is NaN
LARGEST_RATE = 1e37  # nor to infinity, whose product with a distance of 0 is NaN
SMALLEST_SUM = 1e-30  # links that add up to less aren't divided by their sum, which could overflow float32
TILE_ROWS = 128  # instances whose affinities to a whole block are held at once; more need more memory


@component("link-affinity")
class Gaussian(NamedTuple):
    """The affinity exp(-sharpness d² / r²), where r² is an instance's local scale, held within bounds.

    Equal bounds make it the paper's kernel, with one σ for all.
    """

    sharpness: float
    lowest: float  # of r²
    highest: float
    cutoff: float = np.inf  # an exponent past this makes no link

    @classmethod
    def fixed(cls, sigma: float) -> "Gaussian":
        """exp(-d²/2σ²)."""
        return cls(sharpness=0.5, lowest=sigma**2, highest=sigma**2)

    @classmethod
    def local(cls, sharpness: float, usual_scale: float) -> "Gaussian":
        return cls(
            sharpness=sharpness,
            lowest=usual_scale / MOST_NARROWING,
            highest=MOST_WIDENING * usual_scale,
            cutoff=FARTHEST_LINK * sharpness,
        )

    def usual_sigma(self) -> float:
        """Of a local kernel: the σ of an instance with the usual scale."""
        usual_scale = self.highest / MOST_WIDENING
        return float(np.sqrt(usual_scale / (2 * self.sharpness)))

    def __call__(self, squared: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The affinities for (n, m) squared distances from instances with (n,) local scales."""
        rates = self.sharpness / np.clip(scales.astype(float), self.lowest, self.highest)
        rates = np.clip(rates, SMALLEST_RATE, LARGEST_RATE).astype(squared.dtype)
        with np.errstate(over="ignore"):
            exponents = squared * rates[:, None]
        return np.exp(-exponents) * (exponents < self.cutoff)


class CsrArrays(NamedTuple):
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


def local_scales(keys: np.ndarray) -> np.ndarray:
    """(n,), from the (n, k) ascending keys of each instance's neighbours. It is 0 for an instance that has none."""
    n_found = (keys[:, :SCALE_NEIGHBORS] != NO_LIMIT).sum(axis=1)
    ranks = np.minimum(n_found // NEIGHBORS_PER_RANK, SCALE_RANK - 1)
    keys_at_rank = keys[np.arange(len(keys)), ranks]
    return np.where(n_found > 0, squared_distances(keys_at_rank), 0)


def link_neighbors(
    keys: np.ndarray, offsets: np.ndarray, target_offsets: np.ndarray, affinity: Gaussian
) -> sp.csr_array:
    """Rows of W for the bags that `offsets` cuts the rows of `keys` into."""
    affinities = affinity(squared_distances(keys), local_scales(keys))
    n_bags = len(offsets) - 1
    n_targets = len(target_offsets) - 1
    links = _sum_links(plain(keys), affinities, plain(offsets), bag_numbers(target_offsets), n_targets)
    return sp.csr_array((links.data, links.indices, links.indptr), shape=(n_bags, n_targets))


def link_all(
    sources: Points,
    scales: np.ndarray,
    offsets: np.ndarray,
    targets: Points,
    target_offsets: np.ndarray,
    affinity: Gaussian,
    across_groups: bool,
) -> np.ndarray:
    """The dense tile of W between two blocks, from every pair of instances. The `scales` are the sources'.

    Unless links run `across_groups` only, a group is one instance, whose affinity to itself is 1.
    """
    # Centred and in float64, since the distances come from a product.
    middle = targets.values.mean(axis=0, dtype=float)
    y = targets.values - middle
    y_squared = squared_lengths(y)
    bags = bag_numbers(offsets)
    links = np.zeros((len(offsets) - 1, len(target_offsets) - 1))
    for start in range(0, len(bags), TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        x = sources.values[rows] - middle
        squared = (-2 * x) @ y.T
        squared += y_squared
        squared += squared_lengths(x)[:, None]
        affinities = affinity(np.maximum(squared, 0).astype(np.float32), scales[rows])
        in_one_group = sources.groups[rows, None] == targets.groups
        affinities[in_one_group] = 0 if across_groups else 1
        by_target_bag = np.add.reduceat(affinities, target_offsets[:-1], axis=1)
        np.add.at(links, bags[rows], by_target_bag)
    return links.astype(np.float32)


def strongest(links: sp.csr_array, labelled: np.ndarray, most: int) -> sp.csr_array:
    """Each row's `most` strongest links to labelled bags, half as many to the others, and any tied with the last."""
    most_unlabelled = most // 2
    to_labelled = labelled[links.indices]
    is_kept = np.ones(links.nnz, bool)
    for row in np.flatnonzero(np.diff(links.indptr) > most_unlabelled):
        span = slice(links.indptr[row], links.indptr[row + 1])
        _drop_weakest(links.data[span], to_labelled[span], most, is_kept[span])
        _drop_weakest(links.data[span], ~to_labelled[span], most_unlabelled, is_kept[span])
    n_kept_before = np.r_[0, np.cumsum(is_kept)]
    indptr = n_kept_before[links.indptr].astype(links.indptr.dtype)
    return sp.csr_array((links.data[is_kept], links.indices[is_kept], indptr), shape=links.shape)


def _drop_weakest(strengths: np.ndarray, competes: np.ndarray, count: int, is_kept: np.ndarray) -> None:
    """Of the links that compete, clear `is_kept` for all that are weaker than the `count` strongest."""
    competing = strengths[competes]
    if len(competing) > count:
        weakest_kept = np.partition(competing, -count)[-count]
        is_kept[competes] = competing >= weakest_kept


def step(links: sp.csr_array, weights: np.ndarray, average: bool, values: np.ndarray) -> np.ndarray:
    """Q @ values, where Q is `links` with its columns weighted and, to `average`, its rows summing to 1."""
    indptr = links.indptr.astype(np.int64)
    indices = links.indices.astype(np.int32, copy=False)
    return _step(indptr, plain(indices), plain(links.data), plain(weights), average, plain(values))


@kernel
def _sum_links(
    keys: np.ndarray, affinities: np.ndarray, offsets: np.ndarray, bag_of: np.ndarray, n_targets: int
) -> CsrArrays:
    """Sum each bag's affinities in a dense row, of which only the places that were touched are read and cleared."""
    sums = np.zeros(n_targets)
    data = np.empty(keys.size, np.float32)
    indices = np.empty(keys.size + 1, np.int32)
    indptr = np.zeros(len(offsets), np.int32)
    end = 0
    for bag in range(len(offsets) - 1):
        for row in range(offsets[bag], offsets[bag + 1]):
            for rank in range(keys.shape[1]):
                affinity = affinities[row, rank]
                if affinity > 0:
                    neighbor = np.uint32(keys[row, rank])  # the low half of a key
                    target = np.uint32(bag_of[neighbor])
                    indices[np.uint64(end)] = target
                    end += sums[target] == 0  # kept only the first time, without a branch
                    sums[target] += affinity
        for place in range(indptr[bag], end):
            data[place] = sums[indices[place]]
            sums[indices[place]] = 0
        indptr[bag + 1] = end
    return CsrArrays(data=data[:end].copy(), indices=indices[:end].copy(), indptr=indptr)


@kernel
def _step(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, weights: np.ndarray, average: bool, values: np.ndarray
) -> np.ndarray:
    """Each pass over a row of the result adds four links, a to d, which saves three of four loads and stores.

    Past the end of a row its last link is repeated, with a weight of 0.
    """
    out = np.zeros((len(indptr) - 1, values.shape[1]), np.float32)
    for row in range(len(out)):
        total = 0.0
        last = indptr[row + 1] - 1
        for a in range(indptr[row], last + 1, 4):
            b = min(a + 1, last)
            c = min(a + 2, last)
            d = min(a + 3, last)
            ja = np.uint32(indices[a])
            jb = np.uint32(indices[b])
            jc = np.uint32(indices[c])
            jd = np.uint32(indices[d])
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
            out[row] *= 1 / total if total > SMALLEST_SUM else 0
    return out
