"""Line new data up with the features that a model or a store already has."""

import re
from functools import lru_cache

import numpy as np

from daskmiml.errors import InputError, some
from daskmiml.runtime.arrays import Array, Mapped


@lru_cache(maxsize=2**17)  # each of many columns is asked about several times
def folded(name: str) -> str:
    """A column's name without its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def match_features(instances: Array, names: list[str] | None, n_expected: int, expected: list[str] | None) -> Array:
    """The instances with their columns in the expected order: by name where both sides have names."""
    if names is not None and expected is not None and names != expected:
        spelling = {folded(name): name for name in expected}
        if len(spelling) == len(expected) and len(set(map(folded, names))) == len(names):
            names = [spelling.get(folded(name), name) for name in names]
        missing = sorted(set(expected) - set(names))
        extra = sorted(set(names) - set(expected))
        if missing or extra:
            found = {"lacks": missing, "has the extra": extra}
            faults = [f"{fault} {some(columns)}" for fault, columns in found.items() if columns]
            raise InputError(f"the features aren't the expected ones: the input {' and '.join(faults)}")
        place = {name: column for column, name in enumerate(names)}
        return picked_features(instances, np.array([place[name] for name in expected]))
    if instances.shape[1] != n_expected:
        raise InputError(f"the input has {instances.shape[1]} features, but {n_expected} are expected")
    return instances


def picked_features(instances: Array, places: np.ndarray) -> Array:
    return instances[:, places] if isinstance(instances, np.ndarray) else Mapped(instances, np.take, places, 1)
