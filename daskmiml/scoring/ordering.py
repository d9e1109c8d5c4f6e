"""Put each bag's labels in order."""

from typing import NamedTuple

import numpy as np

from daskmiml.scoring.calibration import Calibration


class Ranked(NamedTuple):
    """One entry for each listed (bag, label)."""

    bag: np.ndarray
    rank: np.ndarray
    label: np.ndarray
    score: np.ndarray
    predicted: np.ndarray
    probability: np.ndarray


def fall_back(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Rank by label frequency the bags that nothing reaches. Their scores stay as good as zero."""
    return np.where(scores.any(axis=1, keepdims=True), scores, np.float32(1e-30) * frequencies)


def top_labels(scores: np.ndarray, calibration: Calibration, top: int) -> Ranked:
    """Each bag's `top` labels and any others that are predicted. Of equal scores the commoner label leads."""
    by_frequency = np.argsort(-calibration.frequencies, kind="stable")
    order = by_frequency[np.argsort(-scores[:, by_frequency], axis=1, kind="stable")]
    chances = calibration.probabilities(scores)
    predicted = np.take_along_axis(chances >= calibration.thresholds, order, axis=1)
    bag, place = np.nonzero(predicted | (np.arange(scores.shape[1]) < top))
    label = order[bag, place]
    return Ranked(bag, place + 1, label, scores[bag, label], predicted[bag, place], chances[bag, label])
