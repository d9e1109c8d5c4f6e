"""Points as the neighbour search takes them: their values, and a *sketch* that bounds their distances cheaply.

Since |x - y|² = |x|² + |y|² - 2 x·y, one product gives a squared distance if its rows are (x, |x|², 1) and
(-2y, 1, |y|²). The first is a sketch, and the second a *partner* sketch. In float32 that sum loses many digits, so
each squared length is lowered by more than the rounding can add. The product is then a lower bound, good for
ruling pairs out. Projecting the points on fewer axes only shortens distances, and so keeps it a bound.
"""

import math
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.kernels.jit import plain

# The features in one vector operation. It is compiled into `selection`, whose Numba cache won't notice a change.
LANES = 16
TILE_ROWS = 512  # sketched at once, so that the temporaries stay in the processor's cache
NO_GROUP = -1  # of a query from outside, to which every point may be a neighbour

# The columns of a sketch.
COORDINATES = slice(None, -2)
SQUARED_LENGTH = -2
ONE = -1
N_EXTRA_COLUMNS = 2  # beside the coordinates


class Points(NamedTuple):
    values: np.ndarray  # (n, a multiple of LANES) float32, padded with zeros
    sketch: np.ndarray  # (n, n_axes + 2) float32: coordinates, their squared length less a margin, and 1
    indices: np.ndarray  # (n,) int64, below 2**32
    groups: np.ndarray  # (n,) int64; two points of one group are never neighbours

    @classmethod
    def concatenate(cls, parts: list["Points"]) -> "Points":
        return cls(
            values=np.concatenate([part.values for part in parts]),
            sketch=np.concatenate([part.sketch for part in parts]),
            indices=np.concatenate([part.indices for part in parts]),
            groups=np.concatenate([part.groups for part in parts]),
        )

    @property
    def n_points(self) -> int:
        return len(self.values)

    @property
    def coordinates(self) -> np.ndarray:
        """(n, n_axes): the points, centred and projected."""
        return self.sketch[:, COORDINATES]

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(
            values=self.values[rows],
            sketch=self.sketch[rows],
            indices=self.indices[rows],
            groups=self.groups[rows],
        )

    def put(self, rows: slice, part: "Points") -> None:
        self.values[rows] = part.values
        self.sketch[rows] = part.sketch
        self.indices[rows] = part.indices
        self.groups[rows] = part.groups

    def empty_like(self, n_points: int) -> "Points":
        """Room for `n_points` of the same widths."""
        return Points(
            values=np.empty((n_points, self.values.shape[1]), self.values.dtype),
            sketch=np.empty((n_points, self.sketch.shape[1]), self.sketch.dtype),
            indices=np.empty(n_points, self.indices.dtype),
            groups=np.empty(n_points, self.groups.dtype),
        )

    def for_a_kernel(self) -> "Points":
        return Points(
            values=plain(self.values),
            sketch=plain(self.sketch),
            indices=plain(self.indices),
            groups=plain(self.groups),
        )

    def as_partners(self, n_padding_rows: int) -> "Points":
        """With partner sketches, followed by rows of zeros."""
        n = self.n_points
        partners = np.empty((n + n_padding_rows, self.sketch.shape[1]), np.float32)
        np.multiply(self.coordinates, -2, out=partners[:n, COORDINATES])
        # Swapped, so that in a product each squared length meets a 1.
        partners[:n, SQUARED_LENGTH] = self.sketch[:, ONE]
        partners[:n, ONE] = self.sketch[:, SQUARED_LENGTH]
        partners[n:] = 0
        return self._replace(sketch=partners)


@component("sketcher")
class Sketcher(NamedTuple):
    """How to bound distances. The nearer the points lie to `middle`, the tighter the bounds.

    On fewer `axes` the bounds are cheaper. What the axes miss of two points adds `residual_share` of its squared
    lengths: above 0 that makes the bound an estimate, which may lose a neighbour.
    """

    middle: np.ndarray  # (n_features,)
    axes: np.ndarray | None = None  # (n_features, n_axes), orthonormal; None keeps every feature
    residual_share: float = 0.0

    @property
    def n_features(self) -> int:
        return len(self.middle)

    @property
    def n_axes(self) -> int:
        return self.n_features if self.axes is None else self.axes.shape[1]

    def project(self, x: np.ndarray) -> np.ndarray:
        centred = x - self.middle
        return centred if self.axes is None else centred @ self.axes

    def points(self, x: np.ndarray, indices: np.ndarray, groups: np.ndarray) -> Points:
        sketch = np.ones((len(x), self.n_axes + N_EXTRA_COLUMNS), np.float32)
        margin = _rounding_margin(x.shape[1])
        for start in range(0, len(x), TILE_ROWS):
            rows = slice(start, start + TILE_ROWS)
            centred = x[rows] - self.middle
            whole = squared_lengths(centred)
            if self.axes is None:
                coordinates = centred
                on_axes = whole
            else:
                coordinates = centred @ self.axes
                on_axes = squared_lengths(coordinates)
            sketch[rows, COORDINATES] = coordinates
            sketch[rows, SQUARED_LENGTH] = on_axes + self.residual_share * (whole - on_axes) - margin * whole
        return Points(values=padded(x), sketch=sketch, indices=indices, groups=groups)


def padded(x: np.ndarray) -> np.ndarray:
    """As float32, with columns of zeros up to a multiple of LANES."""
    n_features = x.shape[1]
    values = np.empty((len(x), math.ceil(n_features / LANES) * LANES), np.float32)
    values[:, :n_features] = x
    values[:, n_features:] = 0
    return values


def squared_lengths(x: np.ndarray) -> np.ndarray:
    """Of each row, in the rows' own dtype."""
    return np.einsum("ij,ij->i", x, x)


def _rounding_margin(n_features: int) -> np.floating:
    """The share of a squared length that covers the worst rounding of both the product and the measured distance."""
    n_roundings = n_features + 8  # one for each term of a sum, and a few for the steps around it
    return 2 * n_roundings * np.finfo(np.float32).eps
