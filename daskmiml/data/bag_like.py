"""Arrays and lists that stand for bags."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.instances import as_instances
from daskmiml.errors import InputError
from daskmiml.storage.paths import is_path


def as_bags(x: Any) -> Bags:
    """Bags, a list of 2-D arrays, a 3-D array, or a 2-D array whose rows are bags of one."""
    if isinstance(x, Bags):
        return x
    if is_path(x):
        raise InputError(f"expected bags, got the path {str(x)!r}; open it with daskmiml.read")
    if getattr(x, "ndim", None) == 3:
        n_bags, size, width = x.shape
        rows = x.reshape(n_bags * size, width) if hasattr(x, "reshape") else np.reshape(x, (-1, width))
        return Bags.from_arrays(rows, np.arange(n_bags + 1) * size)
    listed = isinstance(x, list | tuple) or (getattr(x, "ndim", None) == 1 and x.dtype == object)
    if listed and not (len(x) and all(_is_row(row) for row in x)):
        return Bags.from_list(list(x))
    names = list(x.columns) if hasattr(x, "columns") else None
    instances = as_instances(x)
    return Bags.from_arrays(instances, np.arange(len(instances) + 1), feature_names=names)


def _is_row(item: Any) -> bool:
    if hasattr(item, "ndim"):
        return item.ndim == 1
    return isinstance(item, Sequence) and bool(item) and np.isscalar(item[0])
