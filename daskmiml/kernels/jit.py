"""The project's one way to compile a kernel."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def kernel(function: Callable[..., Any], reorder_sums: bool = False) -> Callable[..., Any]:
    """Compile without the GIL, so that Dask's threads run it side by side.

    Send workers a plain function that calls the kernel: a kernel sent itself loses its disk cache.
    """
    # Full fastmath would break the tests for NaN and infinity.
    fastmath = {"contract", "reassoc"} if reorder_sums else {"contract"}
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache is writable
        return numba.njit(**options)(function)


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose sums may be added up in any order, which lets them use vector instructions."""
    return kernel(function, reorder_sums=True)


def plain(array: np.ndarray) -> np.ndarray:
    """The one layout that kernels are compiled for. An array from another worker may be read-only."""
    return np.require(array, requirements=("C", "A", "W"))
