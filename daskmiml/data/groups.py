"""Bags that belong together, such as one patient's slides. A bag that has no group has an empty name."""

from typing import Any

import numpy as np

from daskmiml.data.label_cells import is_missing, tidy
from daskmiml.errors import InputError
from daskmiml.kernels.offsets import first_places
from daskmiml.runtime.arrays import TEXT
from daskmiml.runtime.blocks import cut_whole_bags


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
    return np.where(groups == "", rows, first_places(groups))


def count_groups(numbers: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(numbers)))


def has_groups(numbers: np.ndarray) -> bool:
    """Whether any two bags have the same number."""
    return count_groups(numbers) < len(numbers)


def with_their_groups(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """These rows and all others of their groups, ascending."""
    return np.flatnonzero(np.isin(numbers, numbers[rows]))


def in_whole_groups(numbers: np.ndarray, size: int) -> list[np.ndarray]:
    """All places, in runs of about `size` that split no group."""
    order = np.argsort(numbers, kind="stable")
    _, starts = np.unique(numbers[order], return_index=True)
    offsets = np.r_[starts, len(order)]
    return [order[offsets[run.start] : offsets[run.stop]] for run in cut_whole_bags(offsets, size)]


def _group_name(cell: Any) -> str:
    if is_missing(cell):
        return ""
    is_whole = isinstance(cell, float) and cell.is_integer()  # pandas turns ids into floats where one is missing
    return tidy(str(int(cell) if is_whole else cell))
