"""Which bags have which labels, held sparse. Unlabelled is not negative."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.choices import names_of
from daskmiml.data.label_cells import is_missing, parse_cell
from daskmiml.data.label_vectors import cells_of, class_name, class_names, holds_class_numbers
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import index_by_rows
from daskmiml.storage.digests import digest
from daskmiml.storage.paths import is_path

Empty = Literal["unlabelled", "negative"] | None
DENSE_CELLS = 4_000_000  # of a dense label matrix, converted at a time, so that its float32 copy takes only 16 MB


@component("labels")
@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """Which bags have which labels: the sparse (n_bags, n_labels) matrix that `bags.labels` is.

    Indexing and `np.asarray` give float32: 0 and 1, and NaN where unknown. An unlabelled bag's row is all NaN.

    Attributes
    ----------
    positive : scipy.sparse.csr_array of bool, of shape (n_bags, n_labels)
        True where a bag has a label.
    unknown : scipy.sparse.csr_array of bool, of shape (n_bags, n_labels)
        True for the single unknown cells of labelled bags. An unlabelled bag has none.
    labelled : ndarray of bool, of shape (n_bags,)
        Whether each bag is labelled. A labelled bag may be known to have no label.
    names : list of str
        The name of each column.
    listed : bool
        Whether the labels were given as each bag's names, and not as columns. A labelled bag is then known to lack
        every other label, even one that is added later.
    chosen : ndarray of str, of shape (n_bags,)
        How each bag came to be labelled: "given", "random" or "suggested", with "suspect" if it was looked at again.
    shape : tuple of int
        (n_bags, n_labels).

    Examples
    --------
    >>> labels = Labels.from_names([["cat", "dog"], ["dog"], None])
    >>> labels.names
    ['cat', 'dog']
    >>> np.asarray(labels)
    array([[ 1.,  1.],
           [ 0.,  1.],
           [nan, nan]], dtype=float32)
    >>> labels.counts().tolist()
    [1, 2]
    """

    positive: sp.csr_array
    unknown: sp.csr_array
    labelled: np.ndarray
    names: list[str]
    listed: bool = False
    choices: np.ndarray | None = None  # `chosen`, as the codes of `data.choices`; None if all were simply given

    ndim = 2
    dtype = np.dtype(np.float32)

    @classmethod
    def none(cls, n_bags: int) -> "Labels":
        """No label, and every bag unlabelled."""
        nothing = sp.csr_array((n_bags, 0), dtype=bool)
        return cls(positive=nothing, unknown=nothing, labelled=np.zeros(n_bags, bool), names=[], listed=True)

    @classmethod
    def from_names(cls, rows: Sequence[Iterable[str] | None], names: Sequence[str] | None = None) -> "Labels":
        """From each bag's label names; None is an unlabelled bag."""
        name_sets = [_name_set(row) for row in rows]
        used = set().union(*name_sets)
        names = sorted(used) if names is None else unique_names(names, len(names))
        unexpected = used - set(names)
        if unexpected:
            raise InputError(f"the label {min(unexpected)!r} isn't among label_names")
        column_of = {name: column for column, name in enumerate(names)}
        columns: list[int] = []
        for name_set in name_sets:
            columns += sorted(map(column_of.__getitem__, name_set))
        starts = np.cumsum([0, *map(len, name_sets)])
        positive = from_columns(starts, np.array(columns, np.int64), len(names))
        return cls(
            positive=positive,
            unknown=sp.csr_array(positive.shape, dtype=bool),
            labelled=np.array([row is not None for row in rows], bool),
            names=names,
            listed=True,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.positive.shape

    @property
    def chosen(self) -> np.ndarray:
        return np.where(self.labelled, names_of(self.choice_codes()), "")

    def choice_codes(self) -> np.ndarray:
        return np.zeros(len(self), np.uint8) if self.choices is None else self.choices

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dense = self.positive.astype(self.dtype).toarray()
        dense[self.unknown.nonzero()] = np.nan
        dense[~self.labelled] = np.nan
        return np.asarray(dense, dtype)

    def __getitem__(self, key: Any) -> Any:
        return index_by_rows(lambda rows: np.asarray(self.take(rows)), len(self), key)

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __repr__(self) -> str:
        return f"<{self.shape[1]} labels on {self.labelled.sum()} of {len(self)} bags>"

    def take(self, rows: np.ndarray | slice) -> "Labels":
        return replace(
            self,
            positive=self.positive[rows],
            unknown=self.unknown[rows],
            labelled=self.labelled[rows],
            choices=None if self.choices is None else self.choices[rows],
        )

    def take_columns(self, columns: slice | np.ndarray) -> "Labels":
        names = np.array(self.names, object)[columns].tolist()
        return replace(self, positive=self.positive[:, columns], unknown=self.unknown[:, columns], names=names)

    def under(self, names: list[str]) -> "Labels":
        """With these columns, which must include its own. A labelled bag lacks the others."""
        column_of = {name: column for column, name in enumerate(names)}
        new_columns = np.array([column_of[name] for name in self.names], int)

        def moved(cells: sp.csr_array) -> sp.csr_array:
            return from_columns(cells.indptr.copy(), new_columns[cells.indices], len(names)).sorted_indices()

        return replace(self, positive=moved(self.positive), unknown=moved(self.unknown), names=names)

    def hiding(self, rows: np.ndarray) -> "Labels":
        """The same, with these bags unlabelled."""
        labelled = self.labelled.copy()
        labelled[rows] = False
        positive = in_rows(self.positive, labelled)
        return replace(self, positive=positive, unknown=in_rows(self.unknown, labelled), labelled=labelled)

    def digest(self) -> str:
        """A hash of the cells and of how they were chosen, without the names."""
        indices = [self.positive.indptr, self.positive.indices, self.unknown.indptr, self.unknown.indices]
        if self.choices is not None:
            indices.append(self.choices[self.labelled])
        return digest(self.shape, self.labelled, *(part.astype(np.int64) for part in indices))

    def names_of(self, row: int) -> list[str]:
        """The labels that one bag is known to have."""
        return [self.names[column] for column in sorted(self.positive[[row]].indices)]

    def counts(self) -> np.ndarray:
        """How many bags have each label."""
        return np.bincount(self.positive.indices, minlength=self.shape[1])

    def are_classes(self) -> bool:
        """Whether there are several labels, and every labelled bag is known to have exactly one."""
        n_labels_of_each = np.diff(self.positive.indptr)[self.labelled]
        is_known = len(n_labels_of_each) > 0 and self.unknown.nnz == 0
        return self.shape[1] > 1 and is_known and bool((n_labels_of_each == 1).all())

    def frequencies(self) -> np.ndarray:
        """Each label's share of the bags for which it is known."""
        return (self.counts() / np.maximum(self._n_known(), 1)).astype(np.float32)

    def targets(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Dense values to learn from, zero for unlabelled bags. A row's don't depend on which others are asked for.

        An unknown cell takes its label's frequency. The label's known cells move away from that, to make up for it.
        """
        targets = self.positive[rows].astype(np.float32).toarray()
        if self.unknown.nnz:
            frequencies = self.frequencies()
            emphasis = np.float32(self.labelled.sum() / np.maximum(self._n_known(), 1))
            gaps = (targets - frequencies) * emphasis
            gaps[self.unknown[rows].nonzero()] = 0
            targets = (frequencies + gaps) * self.labelled[rows, None]
        return targets

    def rare_first(self, rng: np.random.Generator) -> np.ndarray:
        """The labelled rows in a random order that favours rare labels, so that a head of it covers them all."""
        has_label = np.diff(self.positive.indptr) > 0
        # How many bags share each bag's rarest label. Having none counts as a label of its own.
        rarest_count = np.full(len(self), np.count_nonzero(self.labelled & ~has_label))
        starts = self.positive.indptr[:-1][has_label]
        rarest_count[has_label] = np.minimum.reduceat(self.counts()[self.positive.indices], starts)
        rows = np.flatnonzero(self.labelled)
        keys = rng.exponential(size=len(rows)) * rarest_count[rows]
        return rows[np.argsort(keys)]

    def _n_known(self) -> np.ndarray:
        """For how many bags each label is known."""
        return self.labelled.sum() - np.bincount(self.unknown.indices, minlength=self.shape[1])


class ParsedMatrix(NamedTuple):
    labels: Labels
    is_signed: bool  # coded -1/+1


def from_columns(starts: np.ndarray, columns: np.ndarray, n_labels: int) -> sp.csr_array:
    """A boolean matrix from the columns that are true in each row."""
    return sp.csr_array((np.ones(len(columns), bool), columns, starts), shape=(len(starts) - 1, n_labels))


def as_labels(
    y: Any,
    n_bags: int,
    labelled: Any = None,
    names: Sequence[str] | None = None,
    empty: Empty = None,
    *,
    doubt_zeros: bool = False,
) -> Labels:
    """Check labels in any of the forms that `Bags.from_arrays` takes.

    Where most bags have no label and `empty` doesn't say what they are, they may be meant as unlabelled, so they are
    refused. `doubt_zeros` extends that to a `y` that is `Labels` already.
    """
    if empty not in (None, "unlabelled", "negative"):
        raise InputError(f"empty must be 'unlabelled' or 'negative', got {empty!r}")
    if labelled is not None:
        labelled = np.asarray(labelled)
        if labelled.shape != (n_bags,) or not np.isin(labelled, (0, 1)).all():
            raise InputError(f"labelled must be {n_bags} booleans, one for each bag, got shape {labelled.shape}")
    if y is None:
        return Labels.none(n_bags) if names is None else Labels.from_names([None] * n_bags, names)

    if isinstance(y, Labels):
        labels = y if names is None else replace(y, names=unique_names(names, y.shape[1]))
        zeros_are_ambiguous = doubt_zeros
    elif _holds_names(y):
        labels = Labels.from_names([parse_cell(cell) for cell in y], names)
        zeros_are_ambiguous = True
    elif holds_class_numbers(y):
        rows = [None if cell is None else [class_name(cell)] for cell in cells_of(y)]
        labels = Labels.from_names(rows, class_names(y) if names is None else names)
        zeros_are_ambiguous = False
    else:
        if names is None and hasattr(y, "columns"):
            names = list(y.columns)
        parsed = _from_matrix(y, names)
        labels = parsed.labels
        zeros_are_ambiguous = not parsed.is_signed  # -1 says "no" in so many words
    if len(labels) != n_bags:
        hint = "; transpose them" if labels.shape[1] == n_bags else ""
        raise InputError(f"there are {n_bags} bags but {len(labels)} rows of labels{hint}")

    blank = labels.labelled & (np.diff(labels.positive.indptr) == 0)
    if empty == "unlabelled":
        labels = labels.hiding(blank)
    if labelled is not None:
        return labels.hiding(~labelled.astype(bool))
    is_multi_label = labels.shape[1] > 1  # with a single label, rows of zeros are simply its negatives
    none_is_marked = empty is None and labels.labelled.all()
    most_are_blank = 2 * blank.sum() > n_bags
    if zeros_are_ambiguous and is_multi_label and none_is_marked and most_are_blank:
        raise InputError(
            f"{blank.sum()} of {n_bags} bags have no label and none is marked unlabelled; say what they are "
            'with empty="unlabelled" or empty="negative" (--empty on the command line)'
        )
    return labels


def names_its_labels(y: Any) -> bool:
    """Whether `y` is more than a bare matrix."""
    return isinstance(y, Labels | Mapping) or is_path(y) or hasattr(y, "columns") or _holds_names(y)


def _name_set(row: Iterable[str] | None) -> set[str]:
    if row is None:
        return set()
    return {str(name) for name in row if not is_missing(name)}


def _holds_names(y: Any) -> bool:
    """Whether `y` gives each bag's label names, going by its first value."""
    is_object_vector = getattr(y, "ndim", 0) == 1 and y.dtype.kind in "OUT"  # of objects, or of either kind of text
    if not isinstance(y, list | tuple) and not is_object_vector:
        return False
    if all(row is None for row in y):
        return True
    for row in y:
        if is_missing(row):
            continue
        cells = row if isinstance(row, Iterable) else [row]
        for cell in cells:
            if cell is not None:
                return isinstance(cell, str)
    return False


def _without_none_rows(y: Any) -> Any:
    """A list's rows of None become rows of NaN."""
    if not isinstance(y, list | tuple):
        return y
    first_row = next((row for row in y if row is not None), ())
    shape = np.shape(first_row)
    return [np.full(shape, np.nan) if row is None else row for row in y]


def _from_matrix(y: Any, names: Sequence[str] | None) -> ParsedMatrix:
    cells = _nonzero_cells(y)
    _check_coding(cells)
    n_labels = cells.shape[1]
    if names is None:
        names = [str(column) for column in range(n_labels)]
    unknown = _where(cells, np.isnan(cells.data))
    labelled = np.diff(unknown.indptr) < n_labels
    labels = Labels(
        positive=_where(cells, cells.data == 1),
        unknown=in_rows(unknown, labelled),
        labelled=labelled,
        names=unique_names(names, n_labels),
    )
    return ParsedMatrix(labels=labels, is_signed=bool((cells.data == -1).any()))


def _nonzero_cells(y: Any) -> sp.csr_array:
    """A float32 copy of a dense or sparse matrix, with each cell stored at most once."""
    if sp.issparse(y):
        cells = sp.csr_array(y.reshape(y.shape[0], -1), dtype=np.float32)
    else:
        matrix = _dense_matrix(y)
        parts = np.array_split(matrix, matrix.size // DENSE_CELLS + 1)
        cells = sp.vstack([sp.csr_array(part.astype(np.float32)) for part in parts], format="csr")
    cells = cells.copy()
    cells.sum_duplicates()
    cells.eliminate_zeros()
    return cells


def _dense_matrix(y: Any) -> np.ndarray:
    """Numbers in two dimensions. A vector is the column of a single label."""
    is_pandas = hasattr(y, "iloc")
    try:
        matrix = y.to_numpy(float, na_value=np.nan) if is_pandas else np.asarray(_without_none_rows(y))
        if matrix.dtype.kind not in "biuf":
            matrix = matrix.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"labels must be a matrix of 0 and 1, or each bag's label names as text: {error}") from error
    if matrix.ndim not in (1, 2):
        raise InputError(f"labels must have the shape (n_bags, n_labels), got {matrix.shape}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _check_coding(cells: sp.csr_array) -> None:
    is_minus = cells.data == -1
    is_valid = (cells.data == 1) | is_minus | np.isnan(cells.data)
    if not is_valid.all():
        place = int(is_valid.argmin())
        row = np.searchsorted(cells.indptr, place, "right") - 1
        hint = "; give class numbers as a 1-D array" if cells.shape[1] == 1 else ""
        found = f"row {row}, column {cells.indices[place]} is {cells.data[place]:g}"
        raise InputError(f"labels must be 0/1, -1/+1 or NaN, but {found}{hint}")
    has_zeros = cells.nnz < cells.shape[0] * cells.shape[1]
    if is_minus.any() and has_zeros:
        raise InputError("labels mix -1, 0 and 1; code them 0/1 or -1/+1, with NaN where unknown")


def _where(matrix: sp.csr_array, wanted: np.ndarray) -> sp.csr_array:
    """A boolean matrix of the stored cells that are `wanted`, a mask over `matrix.data`."""
    n_wanted_before = np.r_[0, np.cumsum(wanted)]
    return from_columns(n_wanted_before[matrix.indptr], matrix.indices[wanted], matrix.shape[1])


def in_rows(matrix: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """The matrix with nothing outside the rows of this mask."""
    return _where(matrix, np.repeat(rows, np.diff(matrix.indptr)))


def unique_names(names: Sequence[str], count: int, what: str = "label") -> list[str]:
    names = [str(name) for name in names]
    if len(names) != count:
        raise InputError(f"there are {count} {what}s but {len(names)} {what} names")
    if len(set(names)) < count:
        uses = Counter(names)
        commonest = max(uses, key=uses.__getitem__)
        raise InputError(f"the {what} name {commonest!r} is used more than once")
    return names
