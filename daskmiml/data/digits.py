"""Bags of the digit images that ship with scikit-learn (UCI optical digits, by Alpaydin and Kaynak)."""

import numpy as np

from daskmiml.data.bags import Bags


def digit_images() -> Bags:
    """The images in random order as bags of one, with their numbers in the data set as ids."""
    bags = digit_bags()
    n, digits = len(bags.instance_column), _load()[1][bags.instance_ids]
    return Bags.from_arrays(bags.instance_column, np.arange(n + 1), np.eye(10)[digits], ids=bags.instance_ids)


def digit_bags(random_state: int = 0) -> Bags:
    """Each image goes into one bag of one to four, which is labelled with the digits that it holds."""
    images, digits = _load()
    rng = np.random.default_rng(random_state)
    order, ends = rng.permutation(len(images)), np.cumsum(rng.integers(1, 5, len(images)))
    offsets = np.r_[0, ends[ends < len(images)], len(images)]
    labels = np.maximum.reduceat(np.eye(10)[digits[order]], offsets[:-1])
    ids = [f"bag{number}" for number in range(len(labels))]
    return Bags.from_arrays(images[order].astype(np.uint8), offsets, labels, ids=ids, instance_ids=order)


def _load() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)
