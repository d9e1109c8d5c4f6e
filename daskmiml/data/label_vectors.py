"""Labels as one value for each bag: a class's name or number, or a yes or no."""

from numbers import Real
from typing import Any

import numpy as np

from daskmiml.data.label_cells import is_missing
from daskmiml.errors import InputError

YES_OR_NO = {-1, 0, 1}


def is_vector(y: Any) -> bool:
    """Whether `y` is 1-D, with a single value or nothing for each bag."""
    if isinstance(y, list | tuple | range):
        return all(isinstance(cell, str) or not np.iterable(cell) for cell in y)
    if hasattr(y, "__array__") and not hasattr(y, "ndim"):
        y = np.asarray(y)
    if getattr(y, "ndim", None) != 1 or hasattr(y, "tocsr"):
        return False
    return y.dtype.kind != "O" or is_vector(list(y))


def cells_of(y: Any) -> list[Any]:
    """A vector's values as Python's own, with None for those that are missing."""
    cells = np.asarray(y, object).tolist()
    return [None if is_missing(cell) else cell.item() if isinstance(cell, np.generic) else cell for cell in cells]


def distinct_values(y: Any) -> list[Any]:
    """Of a vector, sorted."""
    is_numeric = isinstance(y, np.ndarray) and y.dtype.kind in "biuf"
    values = set(cells_of(np.unique(y) if is_numeric else y)) - {None}
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def holds_numbers(y: Any) -> bool:
    """Whether `y` is a vector of numbers or booleans."""
    return is_vector(y) and all(isinstance(value, Real) for value in distinct_values(y))


def holds_class_numbers(y: Any) -> bool:
    """Whether `y` is a vector of numbers that say more than yes or no."""
    return holds_numbers(y) and not set(distinct_values(y)) <= YES_OR_NO


def class_name(value: Any) -> str:
    """Of a class number. pandas turns those into floats where one is missing."""
    if not float(value).is_integer():
        raise InputError(f"labels must be 0/1, -1/+1 or whole class numbers, but they are continuous: got {value}")
    return str(int(value))


def class_names(y: Any) -> list[str]:
    """Those of a vector of class numbers, in the order of the numbers."""
    values = distinct_values(y)
    if values[0] == -1:
        raise InputError(
            "labels mix -1 with other class numbers, and -1 often means unlabelled; "
            "give NaN for an unlabelled bag, or the classes as text"
        )
    return list(map(class_name, values))


def refuse_class_numbers(y: Any) -> None:
    """For a stream, in which a batch with only the classes 0 and 1 would look like a yes or no."""
    if holds_class_numbers(y):
        raise InputError("the labels of a stream must be 0/1, -1/+1 or names; give class numbers as text")
