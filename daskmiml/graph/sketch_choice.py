"""Choose the sketches of an approximate search: on how many principal axes, and with what share of the residual.

Fewer axes make the scan cheaper, but loosen its bounds, so that more pairs have to be measured. Adding a share of
what the axes miss, the *residual*, tightens the bounds again, at the price of a few true neighbours. For each number
of axes we take the largest share that loses no more than is allowed, estimate the cost, and keep the cheapest.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.kernels.points import Sketcher

AXIS_COUNTS = (16, 24, 32, 48, 64, 96, 128, 192, 256)  # to try; finer steps would take longer to plan
FEWEST_FEATURES = 32  # with fewer, even the fewest axes would save little of the scan
LARGEST_AXIS_SHARE = 0.75  # of the features; more would save too little to repay storing the sketches
FITTED_ROWS = 4096  # of the sample; more give steadier axes and counts, and take longer
COUNTING_QUERIES = 256  # of those rows, whose bounds to all the others are counted; a like trade
TINY = 1e-30  # keeps points without a residual from dividing by zero

# A model of the cost, in rough nanoseconds. Only the ratios matter.
SCAN_COST_PER_PAIR = 0.2  # to compare a bound
SCAN_COST_PER_AXIS = 0.009  # to compute it
MEASURE_COST_PER_PAIR = 5  # to fetch a point and offer it to a shortlist
MEASURE_COST_PER_FEATURE = 0.08  # to compute its distance
LOOSE_LIMIT_FACTOR = 4  # pairs are counted at a query's final limit, but its earlier ones let more through


class Truth(NamedTuple):
    """Some true neighbours of each query. The queries are the first rows of the sample. All are scaled."""

    queries: np.ndarray  # (n_queries, n_features)
    neighbors: np.ndarray  # (n_queries, n_each, n_features)
    radii: np.ndarray  # (n_queries,): the squared distance to the k-th neighbour, infinite if there are fewer


class Workload(NamedTuple):
    n_instances: int
    scanned_per_query: int
    allowed_loss: float  # the share of true neighbours that the sketches may rule out


class SketchChoice(NamedTuple):
    sketcher: Sketcher
    admitted: np.ndarray  # (n_queries, n_each): whether the sketches let each true neighbour through


def choose_sketcher(sample: np.ndarray, middle: np.ndarray, truth: Truth, workload: Workload) -> SketchChoice:
    """The sketches that cost least. Those that keep every feature lose no neighbour."""
    n_queries, n_each, n_features = truth.neighbors.shape
    best = SketchChoice(sketcher=Sketcher(middle=middle), admitted=np.ones((n_queries, n_each), bool))
    if n_features < FEWEST_FEATURES or not np.isfinite(truth.radii).all():
        return best
    lowest_cost = _scan_cost(workload, n_features)

    n_rows = max(FITTED_ROWS, n_queries)  # every query must be among them
    centred = sample[:n_rows] - middle
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1]  # the principal one first
    rotated = _Rotated(sample=centred @ axes, neighbors=(truth.neighbors - middle) @ axes, radii=truth.radii)
    n_unavoidable = rotated.admitted_share(n_features, 0) * workload.n_instances
    measure_cost = MEASURE_COST_PER_PAIR + MEASURE_COST_PER_FEATURE * n_features

    for n_axes in AXIS_COUNTS:
        if n_axes >= LARGEST_AXIS_SHARE * n_features:
            break
        residuals = _residuals(rotated.sample, n_axes)
        safe_shares = rotated.safe_shares(n_axes, residuals)
        share = float(np.quantile(safe_shares, workload.allowed_loss))
        n_admitted = rotated.admitted_share(n_axes, share * residuals) * workload.n_instances
        n_needless = max(n_admitted - n_unavoidable, 0)
        cost = _scan_cost(workload, n_axes) + LOOSE_LIMIT_FACTOR * n_needless * measure_cost
        if cost < lowest_cost:
            sketcher = Sketcher(middle=middle, axes=np.ascontiguousarray(axes[:, :n_axes]), residual_share=share)
            best = SketchChoice(sketcher=sketcher, admitted=safe_shares >= share)
            lowest_cost = cost
    return best


class _Rotated(NamedTuple):
    """The sample and the truth on the principal axes, where a projection is just the first columns."""

    sample: np.ndarray
    neighbors: np.ndarray
    radii: np.ndarray

    def safe_shares(self, n_axes: int, residuals: np.ndarray) -> np.ndarray:
        """For each true neighbour, the largest share of the residuals that leaves it within its query's radius."""
        n_queries = len(self.radii)
        gaps = self.neighbors[..., :n_axes] - self.sample[:n_queries, None, :n_axes]
        slack = self.radii[:, None] - np.sum(gaps**2, axis=-1)
        pair_residuals = residuals[:n_queries, None] + _residuals(self.neighbors, n_axes)
        return np.clip(slack / np.maximum(pair_residuals, TINY), 0, 1)

    def admitted_share(self, n_axes: int, added_lengths: np.ndarray | float) -> float:
        """The share of all pairs whose bound is within the query's radius."""
        n_queries = min(len(self.radii), COUNTING_QUERIES)
        queries = slice(None, n_queries)
        others = slice(n_queries, None)
        projected = self.sample[:, :n_axes]
        lengths = np.sum(projected**2, axis=1) + added_lengths
        bounds = lengths[queries, None] + lengths[others] - 2 * projected[queries] @ projected[others].T
        n_admitted = np.count_nonzero(bounds <= self.radii[queries, None])
        return float(n_admitted / max(bounds.size, 1))


def _residuals(rotated: np.ndarray, n_axes: int) -> np.ndarray:
    """The squared length of what the first axes miss of each point."""
    missed = rotated[..., n_axes:]
    return np.einsum("...i,...i", missed, missed)


def _scan_cost(workload: Workload, n_axes: int) -> float:
    return workload.scanned_per_query * (SCAN_COST_PER_PAIR + SCAN_COST_PER_AXIS * n_axes)
