"""The spaces in which instances are compared."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.jit import kernel, plain

SCALINGS = (
    "none",
    "unit",
    "standard",
    "cosine",
    "standard-cosine",
    "root-cosine",
    "rank",
    "rank-white",
    "white-cosine",
)
LARGEST = 1e15  # the squares of larger features could overflow float32
LEAST_SPREAD = 1e-20  # a feature that varies less is taken for constant, so that its factor fits float32

# A feature's ranks are interpolated between 2 * KNOTS knots. More would follow them closer, with a longer search.
KNOTS = 16  # a power of two, for the binary search
SEARCH_STEPS = KNOTS.bit_length()
LEAST_SPAN = 1e-200  # knots may be equal, and would divide by zero
VALUES = 0  # the two rows of a feature's knots
RANKS = 1

WHITENING_POWER = -0.25  # half way to white: correlated features stop counting many times over
VARIANCE_FLOOR = 0.01  # so that whitening doesn't blow up the directions that hold only noise

# Outliers are measured against `usual_maximum`. A lower factor resists more of them, and takes more sound rows for one.
USUAL_SHARE = 0.9  # so up to a tenth of the rows may be outliers
OUTLIER_LENGTHS = 5  # a longer row isn't shortened to unit length, nor used for whitening
OUTLIER_RADII = 10  # a row farther from the median is left out of the means and deviations

# Rough statistics sort only the head of a sample, which is in random order.
MEDIAN_ROWS = 255
SPREAD_ROWS = 1024


@component("scaling")
class Scaling(NamedTuple):
    """Steps to apply in this order, each of them optional."""

    root: bool = False  # signed square roots
    knots: np.ndarray | None = None  # (n_features, 2, n_knots): values, and their ranks
    centre: np.ndarray | None = None
    factor: np.ndarray | None = None
    rotation: np.ndarray | None = None
    ceiling: float | None = None  # divide each row by its length, or by this if that is less

    def apply(self, x: np.ndarray) -> np.ndarray:
        # Narrow to float32 last: a large offset would swallow the differences.
        x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
        if self.root:
            x = np.copysign(np.sqrt(np.abs(x)), x)
        if self.knots is not None:
            x = _interpolate(plain(x), plain(self.knots))
        if self.centre is not None:
            x = x - self.centre
        if self.factor is not None:
            x = np.clip(x * self.factor, -LARGEST, LARGEST)
        if self.rotation is not None:
            x = x.astype(np.float32, copy=False) @ self.rotation
        if self.ceiling is not None:
            x = shortened(x, self.ceiling)
        return x.astype(np.float32, copy=False)


def fit_scaling(name: str, sample: np.ndarray) -> Scaling:
    """Learn one of SCALINGS from rows in random order."""
    sample = sample.astype(np.result_type(sample.dtype, np.float32), copy=False)
    if name == "none":
        return Scaling() if sample.dtype == np.float32 else Scaling(centre=typical_row(sample))
    if name == "unit":
        return Scaling(ceiling=np.inf)
    steps = set(name.split("-"))
    scaling = Scaling(root="root" in steps)
    if "rank" in steps:
        scaling = scaling._replace(knots=_knots(sample))
    if steps & {"standard", "rank", "white"}:
        standard = _fit_standard(scaling.apply(sample) if "rank" in steps else sample)
        scaling = scaling._replace(centre=standard.centre, factor=standard.factor)
    if "white" in steps:
        scaling = scaling._replace(rotation=_whitening(scaling.apply(sample)))
    if "cosine" in steps:
        # Unit length would pull a wild outlier in among the rest, so it keeps its excess length.
        scaling = scaling._replace(ceiling=_outlier_length(scaling.apply(sample)))
    return scaling


def lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float))


def shortened(x: np.ndarray, ceiling: float = np.inf) -> np.ndarray:
    """Rows of unit length, but for those of length zero or above `ceiling`."""
    divisors = np.minimum(lengths(x), ceiling)
    return x / np.where(divisors > 0, divisors, 1).astype(x.dtype)[:, None]


def typical_row(sample: np.ndarray) -> np.ndarray:
    """Each feature's median, as a value that it really takes, so that subtracting it keeps integers exact."""
    rows = sample[:MEDIAN_ROWS]
    return np.sort(rows, axis=0)[len(rows) // 2]


def usual_maximum(values: np.ndarray) -> float:
    """The size that USUAL_SHARE of the positive values stay within, or 1 if there are none."""
    positive = values[values > 0]
    return float(np.quantile(positive, USUAL_SHARE, method="lower")) if len(positive) else 1.0


def _outlier_length(x: np.ndarray) -> float:
    return OUTLIER_LENGTHS * usual_maximum(lengths(x))


def _whitening(standard: np.ndarray) -> np.ndarray:
    """(n_features, n_features): the principal axes of standardised rows, each scaled by a power of its variance."""
    inliers = standard[lengths(standard) <= _outlier_length(standard)]
    variances, axes = np.linalg.eigh(inliers.T @ inliers / len(inliers))
    factors = (np.maximum(variances, 0) + VARIANCE_FLOOR) ** WHITENING_POWER
    return (axes * factors).astype(np.float32)


def _fit_standard(sample: np.ndarray) -> Scaling:
    """Means and inverse deviations, leaving out the rows so wild that they would flatten all the others."""
    median = typical_row(sample)
    gaps = sample - median
    radii = lengths(gaps / _usual_gaps(gaps[:SPREAD_ROWS]))
    gaps = gaps[radii <= OUTLIER_RADII * usual_maximum(radii)]

    centre = median + gaps.mean(axis=0, dtype=float)
    spread = gaps.std(axis=0, dtype=float)
    rounding = np.finfo(sample.dtype).eps * np.abs(median)
    varies = spread > np.maximum(rounding, LEAST_SPREAD)
    factor = 1 / np.where(varies, spread, 1)
    return Scaling(centre=centre.astype(sample.dtype), factor=factor.astype(sample.dtype))


def _usual_gaps(gaps: np.ndarray) -> np.ndarray:
    """The `usual_maximum` of each column's sizes, for all columns at once."""
    ordered = np.sort(np.abs(gaps), axis=0)
    n_positive = np.count_nonzero(ordered, axis=0)
    n_larger = (n_positive + 8) // 10  # a tenth of `n_positive - 1`, rounded up
    usual = ordered[-1 - n_larger, np.arange(gaps.shape[1])]
    return np.where(usual > 0, usual.astype(float), 1)


def _knots(sample: np.ndarray) -> np.ndarray:
    """Quantiles of each feature, and of its distinct values, which are all that a sparse feature has."""
    knots = np.empty((sample.shape[1], 2, 2 * KNOTS))
    shares = np.linspace(0, 1, KNOTS)

    def quantiles(ordered: np.ndarray) -> np.ndarray:
        return ordered[np.rint(shares * (len(ordered) - 1)).astype(int)]

    for feature, column in enumerate(np.sort(sample.T, axis=1)):
        is_new = np.r_[True, column[1:] > column[:-1]]
        values = np.sort(np.r_[quantiles(column), quantiles(column[is_new])])
        n_below = column.searchsorted(values, "left")
        n_up_to = column.searchsorted(values, "right")
        knots[feature, VALUES] = values
        knots[feature, RANKS] = (n_below + n_up_to) / len(column)  # from 0 to 2; ties share their middle rank
    return knots


@kernel
def _interpolate(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The rank of each value of `x`, (n_rows, n_features). Beyond a feature's knots it is that of the nearest."""
    out = np.empty(x.shape, np.float32)
    for row in range(len(x)):
        for feature in range(x.shape[1]):
            value = x[row, feature]
            # A binary search without branches, for the last knot that isn't above the value.
            low = 0
            stride = KNOTS
            for _ in range(SEARCH_STEPS):
                low += stride * (knots[feature, VALUES, np.uint64(low + stride)] <= value)
                stride >>= 1
            here = np.uint64(low)
            after = np.uint64(min(low + 1, 2 * KNOTS - 1))
            span = max(knots[feature, VALUES, after] - knots[feature, VALUES, here], LEAST_SPAN)
            share = max(value - knots[feature, VALUES, here], 0) / span
            rise = knots[feature, RANKS, after] - knots[feature, RANKS, here]
            out[row, feature] = knots[feature, RANKS, here] + share * rise
    return out
