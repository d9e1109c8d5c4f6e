"""Pools that score each instance by a linear readout of its features, and give a bag the soft maximum of that."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.pools import TILE_ROWS, Pool
from daskmiml.kernels.algebra import inverse_root
from daskmiml.kernels.scaling import OUTLIER_LENGTHS, lengths, usual_maximum
from daskmiml.kernels.soft_maximum import exponentials

KERNEL_SCALING = "rank"  # no ridge head's choice, which on large bags is mere noise; this did best over all corpora
SHARPNESS = 2.0  # a little softer than the heads' maps, as it has fewer landmarks
# Directions that vary less than this many times the mean are left as the kernel has them, and the others are evened
# out. Common instances would otherwise hide the rare ones; with a much lower floor, noise is learned first.
VARIANCE_FLOOR = 2.0
SAMPLE_ROWS = 2048  # enough to find the directions that vary most
MOST_ODDNESS = 6  # odder instances count the same, so that it is their features that tell them apart
ODD_START = 3.0  # the first weight of oddness, in a space that favours it; at 1 the many still drown the few
LEAST_VARIANCE = 1e-6  # keeps the basis finite where all instances are the same


@dataclass(frozen=True, eq=False)
class ReadoutPool(Pool):
    """The logarithm of the mean exponential of the instances' scores."""

    readout: np.ndarray  # (n_features, n_outputs)

    @property
    def n_sums(self) -> int:
        return 1 + self.width  # the first counts the instances

    @property
    def width(self) -> int:
        return self.readout.shape[1]

    @property
    def n_features(self) -> int:
        return len(self.readout)

    def of_instances(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        scores = self._features(scaled, affinities) @ self.readout
        return np.column_stack([np.ones(len(scaled), np.float32), exponentials(scores)])

    def finish(self, partial: np.ndarray) -> np.ndarray:
        return np.log(partial[:, 1:] / partial[:, :1])

    def features(self, x: np.ndarray) -> np.ndarray:
        """(n_instances, n_features): what the readout reads."""
        features = np.empty((len(x), self.n_features), np.float32)
        for start in range(0, len(x), TILE_ROWS):
            tile = slice(start, start + TILE_ROWS)
            scaled = self.map.scaling.apply(x[tile])
            affinities = self.map.landmarks.affinities(scaled) if self.uses_affinities else scaled[:, :0]
            features[tile] = self._features(scaled, affinities)
        return features

    @abstractmethod
    def _features(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        """Centred, so that scores stay near zero."""


@component("kernel-readout-pool")
@dataclass(frozen=True, eq=False)
class KernelReadoutPool(ReadoutPool):
    """Reads the affinities to landmarks, and so can single out any region."""

    mean_affinities: np.ndarray

    kind = "kernel readout"

    def _features(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        return affinities - self.mean_affinities


@component("linear-readout-pool")
@dataclass(frozen=True, eq=False)
class LinearReadoutPool(ReadoutPool):
    """Reads the standardised features, and last the instance's *oddness*: by how much it is longer than usual.

    In a wide embedding it finds directions that no landmark lies in.
    """

    longest: float  # a longer instance is shortened to this, or a wild one would decide all that is learned
    usual_length: float
    length_spread: float  # the unit of oddness

    kind = "linear readout"
    uses_affinities = False

    def _features(self, scaled: np.ndarray, affinities: np.ndarray) -> np.ndarray:
        own_lengths = lengths(scaled).astype(np.float32)[:, None]
        features = np.empty((len(scaled), self.n_features), np.float32)
        np.multiply(scaled, self.longest / np.maximum(own_lengths, self.longest), out=features[:, :-1])
        oddness = (own_lengths - self.usual_length) / self.length_spread
        features[:, -1:] = np.clip(oddness, -MOST_ODDNESS, MOST_ODDNESS)
        return features


class ReadoutSpace(NamedTuple):
    """Where a readout is learned, which needs no label. In its basis, an instance's features have about unit length."""

    pool: ReadoutPool  # with no outputs yet
    basis: np.ndarray  # (n_features, n_features), or one number for all features
    start: np.ndarray  # (n_features,): the weights that the descent starts from

    def readout(self, weights: np.ndarray) -> np.ndarray:
        """(n_features, n_outputs), from weights in the basis, which have a row for each output."""
        return np.dot(self.basis, weights.T)

    def in_basis(self, rows: np.ndarray) -> np.ndarray:
        """Rows of features, or of gradients, in the basis."""
        return np.dot(rows.astype(np.float32), self.basis)


def kernel_space(sample: np.ndarray, n_landmarks: int) -> ReadoutSpace:
    """From instances in random order."""
    feature_map = LandmarkMap.fit(sample, n_landmarks, SHARPNESS, KERNEL_SCALING)
    affinities = feature_map.affinities(sample[-SAMPLE_ROWS:])  # the first rows are the landmarks themselves
    mean_affinities = affinities.mean(axis=0)
    whitening = feature_map.landmarks.whitening()
    white = (affinities - mean_affinities) @ whitening
    covariance = (white.T @ white).astype(float) / len(white)
    floor = VARIANCE_FLOOR * max(covariance.diagonal().mean(), LEAST_VARIANCE)
    evening = inverse_root(covariance + floor * np.eye(len(covariance))).astype(np.float32)
    basis = whitening @ evening / _usual_length(white @ evening)
    no_readout = np.empty((feature_map.n_landmarks, 0), np.float32)
    return ReadoutSpace(
        KernelReadoutPool(feature_map, no_readout, mean_affinities), basis, np.zeros(len(basis), np.float32)
    )


def linear_space(sample: np.ndarray, favours_odd: bool) -> ReadoutSpace:
    """From instances in random order.

    A descent from zero first sees only the bags' means, where five instances in thousands leave no trace. If it
    `favours_odd`, it starts from each bag's outliers instead, which misleads it where key instances aren't outliers.
    """
    feature_map = LandmarkMap.fit(sample, n_landmarks=1, sharpness=1.0, scaling_name="standard")  # only to scale
    rows = sample[:SAMPLE_ROWS]
    own_lengths = lengths(feature_map.scaling.apply(rows))
    usual_length = float(np.median(own_lengths))
    pool = LinearReadoutPool(
        map=feature_map,
        readout=np.empty((sample.shape[1] + 1, 0), np.float32),
        longest=OUTLIER_LENGTHS * usual_maximum(own_lengths),
        usual_length=usual_length,
        length_spread=usual_maximum(np.abs(own_lengths - usual_length)),
    )
    scale = _usual_length(pool.features(rows))
    start = np.zeros(pool.n_features, np.float32)
    start[-1] = ODD_START * scale if favours_odd else 0
    return ReadoutSpace(pool, np.array(1 / scale, np.float32), start)


def _usual_length(rows: np.ndarray) -> float:
    return float(np.sqrt(max(np.mean(lengths(rows) ** 2), LEAST_VARIANCE)))
