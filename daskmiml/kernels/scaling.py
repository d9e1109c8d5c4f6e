"""The spaces in which instances are compared."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.jit import kernel, plain

SCALINGS = (
    *("none", "unit", "standard", "cosine", "standard-cosine"),
    *("root-cosine", "rank", "rank-white", "white-cosine"),
)
LARGEST = 1e15  # the squares of larger features could overflow float32
KNOTS = 16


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
    scaling = Scaling("root" in steps, _knots(sample) if "rank" in steps else None)
    if steps & {"standard", "rank", "white"}:
        centre, factor = _moments(scaling.apply(sample) if "rank" in steps else sample)
        scaling = scaling._replace(centre=centre, factor=factor)
    if "white" in steps:
        # Half way to white: correlated features stop counting many times over, yet noise isn't blown up.
        standard = scaling.apply(sample)
        standard = standard[lengths(standard) <= _far(standard)]
        variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
        scaling = scaling._replace(rotation=(axes * (np.maximum(variances, 0) + 0.01) ** -0.25).astype(np.float32))
    if "cosine" in steps:
        # Unit length would pull a wild outlier in among the rest, so it keeps its excess length.
        scaling = scaling._replace(ceiling=_far(scaling.apply(sample)))
    return scaling


def lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float))


def shortened(x: np.ndarray, ceiling: float = np.inf) -> np.ndarray:
    """Rows of unit length, but for those of length zero or above `ceiling`."""
    divisors = np.minimum(lengths(x), ceiling)
    return x / np.where(divisors > 0, divisors, 1).astype(x.dtype)[:, None]


def typical_row(sample: np.ndarray) -> np.ndarray:
    """Each feature's median, as a value that it really takes, so that subtracting it keeps integers exact."""
    rows = sample[:255]
    return np.sort(rows, axis=0)[len(rows) // 2]


def usual_maximum(values: np.ndarray) -> float:
    """The size that nine in ten of the positive values stay within, or 1 if there are none."""
    positive = values[values > 0]
    return float(np.quantile(positive, 0.9, method="lower")) if len(positive) else 1.0


def _far(x: np.ndarray) -> float:
    return 5 * usual_maximum(lengths(x))


def _moments(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and inverse deviations, leaving out the rows so wild that they would flatten all the others."""
    middle = typical_row(sample)
    gaps = sample - middle
    ordered = np.sort(np.abs(gaps[:1024]), axis=0)
    usual_gaps = ordered[-1 - (np.count_nonzero(ordered, axis=0) + 8) // 10 % len(ordered), np.arange(len(middle))]
    radii = lengths(gaps / np.where(usual_gaps > 0, usual_gaps.astype(float), 1))
    gaps = gaps[radii <= 10 * usual_maximum(radii)]
    spread = gaps.std(axis=0, dtype=float)
    varies = spread > np.maximum(np.finfo(sample.dtype).eps * np.abs(middle), 1e-20)
    factor = 1 / np.where(varies, spread, 1)
    return (middle + gaps.mean(axis=0, dtype=float)).astype(sample.dtype), factor.astype(sample.dtype)


def _knots(sample: np.ndarray) -> np.ndarray:
    """Quantiles of each feature, and of its distinct values, which are all that a sparse feature has."""
    knots, places = np.empty((sample.shape[1], 2, 2 * KNOTS)), np.linspace(0, 1, KNOTS)
    for feature, column in enumerate(np.sort(sample.T, axis=1)):
        distinct = column[np.r_[True, column[1:] > column[:-1]]]
        values = np.sort(np.r_[*(part[np.rint(places * (len(part) - 1)).astype(int)] for part in (column, distinct))])
        knots[feature] = values, (column.searchsorted(values) + column.searchsorted(values, "right")) / len(column)
    return knots


@kernel
def _interpolate(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    out = np.empty(x.shape, np.float32)
    for row in range(len(x)):
        for feature in range(x.shape[1]):
            value, low, stride = x[row, feature], 0, KNOTS
            for _ in range(5):  # a binary search without branches
                low += stride * (knots[feature, 0, np.uint64(low + stride)] <= value)
                stride >>= 1
            here, after = np.uint64(low), np.uint64(min(low + 1, 2 * KNOTS - 1))
            span = max(knots[feature, 0, after] - knots[feature, 0, here], 1e-200)
            share = max(value - knots[feature, 0, here], 0) / span
            out[row, feature] = knots[feature, 1, here] + share * (knots[feature, 1, after] - knots[feature, 1, here])
    return out
