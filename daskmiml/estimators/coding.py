"""Give results in the form that `y` had: a matrix in its own values, or one class for each bag."""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.label_cells import parse_cell
from daskmiml.data.label_vectors import class_name, distinct_values, is_vector
from daskmiml.data.labels import Labels

LEAST_PROBABILITY = 1e-15  # keeps logarithms finite, even of one less a probability


@component("matrix-coding")
class MatrixCoding(NamedTuple):
    """A column for each label."""

    absent: int = 0  # or -1
    dtype: str = "int64"

    def classes(self, n_labels: int) -> np.ndarray:
        """For each label, since scikit-learn's scorers would take one or two label numbers for binary classes."""
        return np.tile(self.predictions(np.array([0, 1])), (n_labels, 1))

    def predictions(self, predicted: np.ndarray) -> np.ndarray:
        return np.where(predicted, 1, self.absent).astype(self.dtype)

    def accepted(self, of_labels: np.ndarray) -> np.ndarray:
        return self.predictions(of_labels)


@component("class-coding")
class ClassCoding(NamedTuple):
    """A 1-D `y`, with scikit-learn's conventions. The methods take the probabilities of the labels."""

    values: list[Any]  # sorted
    dtype: str
    columns: list[int]  # each value's label; but a yes or no has two values, and one label that stands for the second

    @property
    def is_yes_or_no(self) -> bool:
        return len(self.columns) < len(self.values)

    def classes(self) -> np.ndarray:
        return np.array(self.values, self.dtype)

    def column_of(self, value: Any) -> int:
        return 0 if self.is_yes_or_no else self.columns[self.values.index(value)]

    def probabilities(self, of_labels: np.ndarray) -> np.ndarray:
        chances = of_labels[:, self.columns].astype(float)
        if self.is_yes_or_no:
            return np.column_stack([1 - chances, chances])
        return chances / chances.sum(axis=1, keepdims=True)

    def predictions(self, of_labels: np.ndarray) -> np.ndarray:
        return self.classes()[self.probabilities(of_labels).argmax(axis=1)]

    def accepted(self, of_labels: np.ndarray) -> np.ndarray:
        """From whether each label is accepted. A bag without one gets the no or, among classes, None."""
        if self.is_yes_or_no:
            return self.classes()[of_labels[:, 0].astype(int)]
        of_classes = of_labels[:, self.columns]
        classes = np.array(self.values, object)[of_classes.argmax(axis=1)]
        classes[~of_classes.any(axis=1)] = None
        return classes

    def decisions(self, of_labels: np.ndarray) -> np.ndarray:
        """Log probabilities; for two classes, the log odds of the second."""
        probabilities = np.clip(self.probabilities(of_labels), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        if len(self.values) != 2:
            return np.log(probabilities)
        second = probabilities[:, 1]
        return np.log(second / (1 - second))


Coding = MatrixCoding | ClassCoding


def coding_of(y: Any, labels: Labels) -> Coding:
    """`labels` is what was made of `y`."""
    if not is_vector(y):
        return matrix_coding_of(y)
    values = [value for value in distinct_values(y) if not isinstance(value, str) or value.strip()]
    dtype = _dtype_for(y, values)
    if not any(isinstance(value, str) for value in values):
        columns = [0] if labels.shape[1] == 1 else [labels.names.index(class_name(value)) for value in values]
        return ClassCoding(values=values, dtype=dtype, columns=columns)

    value_of: dict[str, Any] = {}  # of two spellings of one name, the first
    for value in values:
        names = parse_cell(value) or ()
        if len(names) != 1:  # such as "sea|sunset"
            return MatrixCoding()
        value_of.setdefault(str(names[0]), value)
    return ClassCoding(values=list(value_of.values()), dtype=dtype, columns=list(map(labels.names.index, value_of)))


def matrix_coding_of(y: Any) -> MatrixCoding:
    """Booleans stay booleans, and -1 stays the no. Whatever isn't a matrix of numbers gets 0 and 1."""
    if hasattr(y, "tocsr"):
        cells = y.tocsr().data
    elif isinstance(y, list | tuple):
        rows = [row for row in y if row is not None]
        cells = np.array([cell for row in rows for cell in (row if np.iterable(row) else [row])])
    elif hasattr(y, "iloc") or isinstance(y, np.ndarray):
        cells = np.asarray(y)
    else:
        return MatrixCoding()
    if cells.dtype.kind not in "biuf":
        return MatrixCoding()
    dtype = "int64" if cells.dtype.kind == "f" else cells.dtype.name  # floats are there only to hold NaN
    return MatrixCoding(absent=-1 if (cells == -1).any() else 0, dtype=dtype)


def _dtype_for(y: Any, values: list[Any]) -> str:
    """That of `y` if it is one of NumPy's plain ones, or else one that holds the values."""
    dtype = getattr(y, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biufU"
    if is_plain:
        return str(dtype)
    is_text = any(isinstance(value, str) for value in values)
    return "object" if is_text and dtype is not None else str(np.array(values).dtype)
