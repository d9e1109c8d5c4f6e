"""The soft maximum of a linear score over a bag's instances, and the gradient of a logistic loss on it.

With features x and a readout w, a bag of n instances has the logit z = log(S / n), where S = Σ exp(x·w). That is
near the best instance's score where one stands out, and near the mean score where none does. Its gradient is
Σ exp(x·w) x / S. Both sums add up over the blocks of a bag, so the work takes two steps: `Instances.sums`, and
then, once each bag's S is whole, `Instances.gradient`.

A readout has a column for each *output*, and outputs never affect one another.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from daskmiml.kernels.jit import kernel
from daskmiml.kernels.offsets import bag_numbers

LARGEST_SCORE = 60  # float32 holds the sum of 2³² such exponentials, and their inverses aren't denormal
TILE_ROWS = 128  # their features stay in the processor's cache from one product to the next
BISECTIONS = 24  # they narrow the widest range of intercepts to about 1e-5


class Instances(NamedTuple):
    """The features of some instances, cut into bags. The first bag and the last may be partial."""

    features: np.ndarray  # (n_instances, width), in float32
    offsets: np.ndarray

    def sums(self, readout: np.ndarray) -> np.ndarray:
        """(n_bags, n_outputs): each bag's S."""
        bags = bag_numbers(self.offsets)
        sums = np.zeros((len(self.offsets) - 1, readout.shape[1]))
        for tile in self._tiles():
            _add_rows(exponentials(self.features[tile] @ readout), bags[tile], sums)
        return sums

    def gradient(self, readout: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """(n_outputs, width): the gradient of the bags' S, each times its row of `factors`."""
        bags = bag_numbers(self.offsets)
        gradient = np.zeros(readout.shape[::-1])
        for tile in self._tiles():
            weights = exponentials(self.features[tile] @ readout)
            weights *= factors[bags[tile]]
            gradient += weights.T @ self.features[tile]
        return gradient

    def _tiles(self) -> Iterator[slice]:
        return (slice(start, start + TILE_ROWS) for start in range(0, len(self.features), TILE_ROWS))


def exponentials(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE))


def best_intercepts(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each column, the intercept with the least logistic loss. NaN targets don't count; there must be a 0 and a 1.

    By bisection, because Newton's steps go astray where the logits already part the two kinds of bag.
    """
    is_known = ~np.isnan(targets)
    n_positive = np.nansum(targets, axis=0)
    margin = np.log(len(targets))  # this far beyond every logit, the chances add up to less than one bag
    low = -logits.max(axis=0, where=is_known, initial=-np.inf) - margin
    high = -logits.min(axis=0, where=is_known, initial=np.inf) + margin
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        is_too_high = (expit(logits + middle) * is_known).sum(axis=0) > n_positive
        low = np.where(is_too_high, low, middle)
        high = np.where(is_too_high, middle, high)
    return (low + high) / 2


@kernel
def _add_rows(rows: np.ndarray, bags: np.ndarray, sums: np.ndarray) -> None:
    for instance in range(len(rows)):
        total = sums[bags[instance]]
        for column in range(len(total)):
            total[column] += rows[instance, column]
