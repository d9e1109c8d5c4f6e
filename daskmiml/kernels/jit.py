"""The project's one way to compile a kernel."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile without the GIL, so that Dask's threads run it side by side.

    Send workers a plain function that calls the kernel: a kernel sent itself loses its disk cache.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache is writable
        return numba.njit(**options)(function)


def plain(array: np.ndarray) -> np.ndarray:
    """The one layout that kernels are compiled for. An array from another worker may be read-only."""
    return np.require(array, requirements=("C", "A", "W"))
