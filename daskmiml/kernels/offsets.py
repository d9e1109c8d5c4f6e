"""Bags as offsets: bag i is the rows from `offsets[i]` up to `offsets[i + 1]`."""

import numpy as np


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    return np.r_[0, np.cumsum(sizes)]


def bag_numbers(offsets: np.ndarray) -> np.ndarray:
    """The bag of each instance."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def places_in_bags(sizes: np.ndarray) -> np.ndarray:
    """Each instance's place in its bag."""
    return np.arange(sizes.sum()) - np.repeat(offsets_of(sizes)[:-1], sizes)


def first_places(values: np.ndarray) -> np.ndarray:
    """For each value, the first place that has it."""
    _, firsts, places = np.unique(values, return_index=True, return_inverse=True)
    return firsts[places]
