"""Bags of the digit images that ship with scikit-learn (UCI optical digits, by Alpaydin and Kaynak)."""

from typing import Any

import numpy as np

from daskmiml.data.bags import Bags

N_DIGITS = 10
LARGEST_BAG = 4  # images: enough for several labels, while most digits stay absent from each bag


def digit_images() -> Bags:
    """Load the 1,797 digit images as bags of one instance, in a fixed random order.

    Returns
    -------
    Bags
        Each has an image's 64 pixels, from 0 to 16, and one of the labels "0" to "9". Its id is the image's number
        in scikit-learn's `load_digits`.

    Examples
    --------
    >>> images = digit_images()
    >>> len(images), images.instances.shape
    (1797, (1797, 64))
    """
    bags = digit_bags()
    digits = _load().target[bags.instance_ids]
    offsets = np.arange(len(digits) + 1)
    return Bags.from_arrays(bags.instance_column, offsets, _one_hot(digits), ids=bags.instance_ids)


def digit_bags(random_state: int = 0) -> Bags:
    """Load the 1,797 digit images, shared out at random into bags of one to four.

    Parameters
    ----------
    random_state : int, default=0
        Seeds the order of the images and the sizes of the bags.

    Returns
    -------
    Bags
        Each is labelled with the digits that it holds, "0" to "9". An instance is an image's 64 pixels, from 0 to
        16, and its id is the image's number in scikit-learn's `load_digits`.

    Examples
    --------
    >>> bags = digit_bags()
    >>> bags.instances.shape
    (1797, 64)
    >>> bags.label_names[:3]
    ['0', '1', '2']
    """
    dataset = _load()
    n_images = len(dataset.data)
    rng = np.random.default_rng(random_state)
    order = rng.permutation(n_images)
    sizes = rng.integers(1, LARGEST_BAG + 1, n_images)  # more than are needed
    ends = np.cumsum(sizes)
    offsets = np.r_[0, ends[ends < n_images], n_images]

    images = dataset.data[order].astype(np.uint8)
    labels = np.maximum.reduceat(_one_hot(dataset.target[order]), offsets[:-1])
    ids = [f"bag{number}" for number in range(len(labels))]
    return Bags.from_arrays(images, offsets, labels, ids=ids, instance_ids=order)


def _one_hot(digits: np.ndarray) -> np.ndarray:
    return np.eye(N_DIGITS)[digits]


def _load() -> Any:
    """scikit-learn's record, with the images as `data` and their digits as `target`."""
    from sklearn.datasets import load_digits

    return load_digits()
