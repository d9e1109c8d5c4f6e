"""Learn readouts from the labels of whole bags, by gradient descent on a logistic loss of their soft maxima.

A step takes one *batch* of bags, and gives each output the intercept that is best for that batch. So an output
learns only from batches that have bags both with its label and without. The others are skipped, and a step costs
the same however many labels the corpus has.

The batches, their order and the number of steps are fixed beforehand, and nothing is decided by comparing losses.
So rounding, which blocks do change, can't send two fits different ways.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from daskmiml.features.readouts import ReadoutSpace
from daskmiml.kernels.soft_maximum import best_intercepts

STEPS = 32  # at least; twice as many have not ranked new bags better
FEWEST_EPOCHS = 6  # a rare label is in few batches, and needs some steps too
STEP_LENGTH = 6.0  # weights end about 30 long; short steps dwell on the bags' means, and fit their noise
PENALTY = 0.03  # on half the squared weights; three times as much keeps faint key instances from standing out
# Both are shorter memories than Adam's usual ones, since there are so few steps.
MOMENTUM = 0.7
SIZE_MEMORY = 0.9
LEAST_GRADIENT = 1e-3  # a smaller one is mostly rounding, and mustn't be blown up to a full step


class Source(Protocol):
    """A batch's instances, wherever they are. The methods are those of `Instances`, for whole bags."""

    @property
    def offsets(self) -> np.ndarray: ...

    def sums(self, readout: np.ndarray) -> np.ndarray: ...

    def gradient(self, readout: np.ndarray, factors: np.ndarray) -> np.ndarray: ...


class Targets(NamedTuple):
    """What one batch teaches."""

    outputs: np.ndarray  # those that have both a 0 and a 1 here
    values: np.ndarray  # (n_bags, len(outputs)), with NaN where the output mustn't learn from the bag


class Learned(NamedTuple):
    readout: np.ndarray  # (n_features, n_outputs)
    intercepts: np.ndarray  # for a label that half of all bags have


def descend(space: ReadoutSpace, sources: Sequence[Source], targets: Sequence[Targets], n_outputs: int) -> Learned:
    """`sources` and `targets` have an item for each batch."""
    optimiser = Adam(np.tile(space.start, (n_outputs, 1)))
    batches = [(source, own) for source, own in zip(sources, targets, strict=True) if len(own.outputs)]
    penalty = np.float32(PENALTY / len(sources))  # each batch bears its share
    n_epochs = max(math.ceil(STEPS / len(sources)), FEWEST_EPOCHS)
    intercept_sums = np.zeros(n_outputs)
    n_intercepts = np.zeros(n_outputs)
    for epoch in range(n_epochs):
        step_length = STEP_LENGTH * min(1, 2 * (1 - epoch / n_epochs))  # falls in the second half, to settle
        for source, own in batches:
            weights = optimiser.weights[own.outputs]
            loss = loss_gradient(source, space.readout(weights), own.values)
            optimiser.step(own.outputs, space.in_basis(loss.gradient) + penalty * weights, step_length)
            if epoch == n_epochs - 1:  # the weights hardly move any more
                intercept_sums[own.outputs] += loss.intercepts - logit(np.nanmean(own.values, axis=0))
                n_intercepts[own.outputs] += 1
    intercepts = intercept_sums / np.maximum(n_intercepts, 1)
    return Learned(space.readout(optimiser.weights), intercepts.astype(np.float32))


class LossGradient(NamedTuple):
    gradient: np.ndarray  # (n_outputs, n_features)
    intercepts: np.ndarray  # at which it was taken


def loss_gradient(source: Source, readout: np.ndarray, targets: np.ndarray) -> LossGradient:
    """Of one batch's summed logistic loss, with the best intercepts."""
    sums = source.sums(readout)
    logits = np.log(sums / np.diff(source.offsets)[:, None])
    intercepts = best_intercepts(logits, targets)
    errors = np.nan_to_num(expit(logits + intercepts) - targets)
    factors = (errors / sums).astype(np.float32)
    return LossGradient(source.gradient(readout, factors), intercepts)


class Adam:
    """Adam (Kingma and Ba, 2015), with one step size for each output, which keeps the geometry of the basis."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights  # (n_outputs, n_features)
        self._mean_gradients = np.zeros_like(self.weights)
        self._mean_squares = np.zeros(len(weights))
        self._n_steps = np.zeros(len(weights))

    def step(self, outputs: np.ndarray, gradients: np.ndarray, length: float) -> None:
        """Move these outputs' weights by up to about `length`."""
        squares = np.einsum("ij,ij->i", gradients, gradients)
        self._n_steps[outputs] += 1
        self._mean_gradients[outputs] = MOMENTUM * self._mean_gradients[outputs] + (1 - MOMENTUM) * gradients
        self._mean_squares[outputs] = SIZE_MEMORY * self._mean_squares[outputs] + (1 - SIZE_MEMORY) * squares

        # Both means start from zero, and are corrected for that.
        n_steps = self._n_steps[outputs]
        sizes = np.sqrt(self._mean_squares[outputs] / (1 - SIZE_MEMORY**n_steps))
        rates = length / (1 - MOMENTUM**n_steps) / (sizes + LEAST_GRADIENT)
        self.weights[outputs] -= rates.astype(np.float32)[:, None] * self._mean_gradients[outputs]
