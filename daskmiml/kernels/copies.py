"""Which bags are copies or near-copies of one another, by their fingerprints.

A *family* is a bag with its copies. There are three kinds:

- the same instances, in any order;
- mostly the same instances, as when a passage was added to a document;
- slightly changed instances, as when a file was rounded or compressed.

Being close isn't enough for the last kind: two bags must be far closer to each other than to the bags around them.
That keeps dense clusters apart, and can't form a chain, whose links would all be about as long.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaln

from daskmiml.kernels.fingerprints import N_MARKERS, Fingerprints
from daskmiml.kernels.leaf_search import Neighbors, leaf_neighbors
from daskmiml.kernels.offsets import first_places

# A larger family of near-copies is taken for a cluster: a kind of bag that comes often.
LARGEST_FAMILY = 24
LARGEST_FAMILY_SHARE = 1 / 8  # of the bags, so that a few tight classes in a small corpus are clusters too
FEWEST_NEIGHBORS = 2  # a near-copy, and one more to compare it with
DIMENSION_NEIGHBORS = 8  # at least, so that most steps from one to the next aren't the gap after a near-copy

LARGEST_RATIO = 0.15  # to the next bag's distance; noise of a twentieth of the features' spread stays within it
CHANCE = 1e-6  # that a distinct bag is as close by luck. In d dimensions it is the ratio to the power of d.
ROUNDING_RATIO = 1e-5  # to the corpus's radius: bags as close differ by rounding, however many they are
LEAST_ROUNDING_DIMENSION = 4  # in fewer, a large corpus may really be that dense
LEAST_DISTANCE = 1e-7  # float32 waves can't tell less

LEAST_SHARED_MARKERS = 0.55 * N_MARKERS  # bags with two of their four instances in common have a third
LEAST_BAGS_PER_MARKER = 3  # that an instance may be in and still be rare, however small the corpus
CHANCE_REPEATS = 0.1  # the share of bags that may repeat by luck, before repeating stops meaning a copy


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray


def find_families(prints: Fingerprints, sample: np.ndarray) -> np.ndarray:
    """For each bag, the row of the first of its family. `sample` has some of the instances."""
    rows = np.arange(len(prints.sizes))
    eligible = rows[_can_be_told_apart(prints.sizes, sample)]
    originals = eligible[first_places(prints.checksums[eligible])]
    links = [Pairs(eligible, originals)]
    distinct = eligible[originals == eligible]
    if len(distinct) > FEWEST_NEIGHBORS:
        own = prints.take(distinct)
        for pairs in (_overlapping(own), _slightly_changed(own, sample.shape[1])):
            links.append(Pairs(distinct[pairs.first], distinct[pairs.second]))
    return connected(len(rows), links)


def connected(n_rows: int, links: list[Pairs]) -> np.ndarray:
    """For each row, the first one that links lead to."""
    first = np.concatenate([pairs.first for pairs in links])
    second = np.concatenate([pairs.second for pairs in links])
    graph = sp.coo_array((np.ones(len(first), bool), (first, second)), shape=(n_rows, n_rows))
    _, components = connected_components(graph, directed=False)
    return first_places(components)


def _can_be_told_apart(sizes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Whether so many bags of each size are possible that a repeat is no accident. Yes-or-no features allow few."""
    n_needed = len(sizes) / CHANCE_REPEATS
    n_instances = 1  # that the features' values can make up
    for column in sample.T:
        n_instances *= len(np.unique(column))
        if n_instances >= n_needed:
            return np.ones(len(sizes), bool)
    log_n_bags = gammaln(n_instances + sizes) - gammaln(n_instances) - gammaln(sizes + 1)  # multisets of that size
    return log_n_bags >= np.log(n_needed)


def _largest_family(n_bags: int) -> int:
    return int(np.clip(LARGEST_FAMILY_SHARE * n_bags, FEWEST_NEIGHBORS, LARGEST_FAMILY))


def _overlapping(prints: Fingerprints) -> Pairs:
    """Bags that have most of their instances in common, leaving aside those that many bags have."""
    rows = np.flatnonzero(prints.sizes > 1)
    markers = prints.markers[rows]
    most_bags = max(_largest_family(len(rows)), LEAST_BAGS_PER_MARKER)
    places = np.arange(len(rows))
    earlier = np.empty(markers.shape, np.int32)  # the first bag with the same marker, if that is rare
    is_rare = np.empty(markers.shape, bool)
    for column in range(N_MARKERS):
        firsts = first_places(markers[:, column])
        is_rare[:, column] = np.bincount(firsts)[firsts] <= most_bags
        earlier[:, column] = np.where(is_rare[:, column], firsts, places)

    originals = places.copy()
    n_seen_before = (earlier != places[:, None]).sum(axis=1)
    for place in np.flatnonzero(n_seen_before >= LEAST_SHARED_MARKERS):
        # Only an original can be joined, so that overlapping windows of one recording don't all become one family.
        candidates = originals[earlier[place][earlier[place] != place]]
        n_shared = ((markers[candidates] == markers[place]) & is_rare[place]).sum(axis=1)
        if n_shared.max() >= LEAST_SHARED_MARKERS:
            originals[place] = candidates[n_shared.argmax()]
    return Pairs(rows, rows[originals])


def _slightly_changed(prints: Fingerprints, n_features: int) -> Pairs:
    n_bags = len(prints.sizes)
    largest_family = _largest_family(n_bags)
    found = leaf_neighbors(prints.waves, min(max(largest_family, DIMENSION_NEIGHBORS), n_bags - 1))
    found = found._replace(distances=np.maximum(found.distances, LEAST_DISTANCE))
    dimension = min(_dimension(found), n_features * float(np.median(prints.sizes)))
    distances = found.distances[:, :largest_family]
    is_close = _before_a_gap(distances, min(LARGEST_RATIO, CHANCE ** (1 / dimension)))
    if dimension >= LEAST_ROUNDING_DIMENSION:
        radius = np.sqrt(prints.waves.var(axis=0, dtype=float).sum())
        is_close |= distances <= ROUNDING_RATIO * radius

    first, ranks = is_close.nonzero()
    second = found.rows[first, ranks]
    # Large bags from one source are close too, so near-copies must be far closer than two samples of it would be.
    variances = prints.sampling_variances()
    are_single = (prints.sizes[first] == 1) & (prints.sizes[second] == 1)
    beat_sampling = distances[first, ranks] <= LARGEST_RATIO * np.sqrt(variances[first] + variances[second])
    kept = are_single | beat_sampling
    return Pairs(first[kept], second[kept])


def _before_a_gap(distances: np.ndarray, ratio: float) -> np.ndarray:
    """(n_bags, k): the neighbours up to the last one that is within `ratio` of the next one's distance."""
    # Far from all others, ordinary neighbours would pass too. So no gap counts as wider than is usual.
    beyond = np.minimum(distances[:, 1:], np.median(distances[:, -1]))
    has_gap = np.pad(distances[:, :-1] <= ratio * beyond, ((0, 0), (0, 1)))
    return np.logical_or.accumulate(has_gap[:, ::-1], axis=1)[:, ::-1]


def _dimension(found: Neighbors) -> float:
    """In d dimensions, j log(r[j + 1] / r[j]) is exponential with the mean 1 / d (Levina and Bickel, 2004).

    Its median ignores the one wide gap that follows a bag's near-copies.
    """
    steps = np.diff(np.log(found.distances), axis=1) * np.arange(1, found.distances.shape[1], dtype=np.float32)
    median = float(np.median(steps))
    return np.log(2) / median if median > 0 else np.inf
