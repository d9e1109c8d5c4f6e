"""The spaces in which instances are compared."""

from typing import NamedTuple

import numpy as np

SCALINGS = ("none", "unit", "standard", "cosine", "standard-cosine")
LARGEST = 1e15  # the squares of larger features could overflow float32


class Scaling(NamedTuple):
    """Subtract `centre`, multiply by `factor`, then divide each row by its length, up to `ceiling`."""

    centre: np.ndarray | None = None
    factor: np.ndarray | None = None
    ceiling: float | None = None

    def apply(self, x: np.ndarray) -> np.ndarray:
        # Narrow to float32 last: a large offset would swallow the differences.
        x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
        if self.centre is not None:
            x = x - self.centre
        if self.factor is not None:
            x = np.clip(x * self.factor, -LARGEST, LARGEST)
        if self.ceiling is not None:
            lengths = np.minimum(_lengths(x), self.ceiling)
            x = x / np.where(lengths > 0, lengths, 1).astype(x.dtype)[:, None]
        return x.astype(np.float32, copy=False)


def fit_scaling(name: str, sample: np.ndarray) -> Scaling:
    """Learn one of SCALINGS from rows in random order."""
    sample = sample.astype(np.result_type(sample.dtype, np.float32), copy=False)
    if name == "none":
        return Scaling() if sample.dtype == np.float32 else Scaling(typical_row(sample))
    if name == "unit":
        return Scaling(ceiling=np.inf)
    scaling = _standardise(sample) if name.startswith("standard") else Scaling()
    if name == "standard":
        return scaling
    # Unit length would pull a wild outlier in among the rest, so it keeps its excess length.
    return scaling._replace(ceiling=5 * usual_maximum(_lengths(scaling.apply(sample))))


def typical_row(sample: np.ndarray) -> np.ndarray:
    """Each feature's median, as a value that it really takes, so that subtracting it keeps integers exact."""
    rows = sample[:255]
    return np.sort(rows, axis=0)[len(rows) // 2]


def usual_maximum(values: np.ndarray) -> float:
    """The size that nine in ten of the positive values stay within, or 1 if there are none."""
    positive = values[values > 0]
    return float(np.quantile(positive, 0.9, method="lower")) if len(positive) else 1.0


def _lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float))


def _standardise(sample: np.ndarray) -> Scaling:
    """Zero mean and unit variance, leaving out the rows so wild that they would flatten all the others."""
    middle = typical_row(sample)
    gaps = (sample - middle).astype(float)
    usual_gaps = np.array([usual_maximum(np.abs(column)) for column in gaps[:1024].T])
    radii = _lengths(gaps / usual_gaps)
    gaps = gaps[radii <= 10 * usual_maximum(radii)]
    spread = gaps.std(axis=0)
    varies = spread > np.maximum(np.finfo(sample.dtype).eps * np.abs(middle), 1e-20)
    factor = 1 / np.where(varies, spread, 1)
    return Scaling((middle + gaps.mean(axis=0)).astype(sample.dtype), factor.astype(sample.dtype))
