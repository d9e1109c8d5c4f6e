"""Bags that belong together, such as one patient's slides. A bag that has no group has an empty name."""

from typing import Any

import numpy as np

from daskmiml.data.label_cells import is_missing, tidy
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import TEXT


def as_groups(groups: Any, n_bags: int) -> np.ndarray | None:
    """Each bag's group as text."""
    if groups is None:
        return None
    cells = np.asarray(groups, object)
    if cells.shape != (n_bags,):
        raise InputError(f"there are {n_bags} bags but groups of shape {cells.shape}")
    return np.array([_group_name(cell) for cell in cells], TEXT)


def group_numbers(groups: np.ndarray | None, n_bags: int) -> np.ndarray:
    """For each bag, the row of the first bag of its group."""
    rows = np.arange(n_bags)
    if groups is None:
        return rows
    _, first_rows, places = np.unique(groups, return_index=True, return_inverse=True)
    return np.where(groups == "", rows, first_rows[places])


def _group_name(cell: Any) -> str:
    if is_missing(cell):
        return ""
    is_whole = isinstance(cell, float) and cell.is_integer()  # pandas turns ids into floats where one is missing
    return tidy(str(int(cell) if is_whole else cell))
