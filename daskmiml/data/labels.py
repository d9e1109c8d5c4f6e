"""Which bags have which labels, held sparse. Unlabelled is not negative."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.label_cells import is_missing, parse_cell
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import index_by_rows
from daskmiml.storage.digests import digest
from daskmiml.storage.paths import is_path

Empty = Literal["unlabelled", "negative"] | None
DENSE_CELLS = 4_000_000  # of a dense label matrix, converted at a time


@component("labels")
@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """A (n_bags, n_labels) matrix. Indexing and `np.asarray` give 0 and 1, and NaN where unknown."""

    positive: sp.csr_array
    unknown: sp.csr_array  # single unknown cells of labelled bags
    labelled: np.ndarray
    names: list[str]
    listed: bool = False  # given as each bag's names, and not as columns: a labelled bag then has no other label

    ndim = 2
    dtype = np.dtype(np.float32)

    @classmethod
    def none(cls, n_bags: int) -> "Labels":
        nothing = sp.csr_array((n_bags, 0), dtype=bool)
        return cls(nothing, nothing, np.zeros(n_bags, bool), [], listed=True)

    @classmethod
    def from_names(cls, rows: Sequence[Iterable[str] | None], names: Sequence[str] | None = None) -> "Labels":
        """From each bag's label names; None is an unlabelled bag."""
        sets = [set() if row is None else {str(name) for name in row if not is_missing(name)} for row in rows]
        used = set().union(*sets)
        names = sorted(used) if names is None else unique_names(names, len(names))
        if strangers := used - set(names):
            raise InputError(f"the label {min(strangers)!r} isn't among label_names")
        column = {name: j for j, name in enumerate(names)}
        columns = np.array([j for row in sets for j in sorted(map(column.__getitem__, row))], np.int64)
        positive = from_columns(np.cumsum([0, *map(len, sets)]), columns, len(names))
        labelled = np.array([row is not None for row in rows], bool)
        return cls(positive, sp.csr_array(positive.shape, dtype=bool), labelled, names, listed=True)

    @property
    def shape(self) -> tuple[int, int]:
        return self.positive.shape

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
        return replace(self, positive=self.positive[rows], unknown=self.unknown[rows], labelled=self.labelled[rows])

    def take_columns(self, columns: slice | np.ndarray) -> "Labels":
        names = np.array(self.names, object)[columns].tolist()
        return Labels(self.positive[:, columns], self.unknown[:, columns], self.labelled, names, self.listed)

    def under(self, names: list[str]) -> "Labels":
        """With these columns, which must include its own. A labelled bag lacks the others."""
        column = {name: place for place, name in enumerate(names)}
        places = np.array([column[name] for name in self.names], int)
        positive, unknown = (
            from_columns(cells.indptr.copy(), places[cells.indices], len(names)).sorted_indices()
            for cells in (self.positive, self.unknown)
        )
        return Labels(positive, unknown, self.labelled, names, self.listed)

    def hiding(self, rows: np.ndarray) -> "Labels":
        """The same, with these bags unlabelled."""
        labelled = self.labelled.copy()
        labelled[rows] = False
        positive = in_rows(self.positive, labelled)
        return replace(self, positive=positive, unknown=in_rows(self.unknown, labelled), labelled=labelled)

    def digest(self) -> str:
        cells = (part.astype(np.int64) for m in (self.positive, self.unknown) for part in (m.indptr, m.indices))
        return digest(self.shape, self.labelled, *cells)

    def counts(self) -> np.ndarray:
        """How many bags have each label."""
        return np.bincount(self.positive.indices, minlength=self.shape[1])

    def frequencies(self) -> np.ndarray:
        """Each label's share of the bags for which it is known."""
        known = self.labelled.sum() - np.bincount(self.unknown.indices, minlength=self.shape[1])
        return (self.counts() / np.maximum(known, 1)).astype(np.float32)

    def targets(self) -> np.ndarray:
        """Dense values to learn from, zero for unlabelled bags. An unknown cell says nothing, the rest more."""
        targets = self.positive.astype(np.float32).toarray()
        if self.unknown.nnz:
            frequencies, n_unknown = self.frequencies(), np.bincount(self.unknown.indices, minlength=self.shape[1])
            emphasis = np.float32(self.labelled.sum() / np.maximum(self.labelled.sum() - n_unknown, 1))
            gaps = (targets - frequencies) * emphasis
            gaps[self.unknown.nonzero()] = 0
            targets = (frequencies + gaps) * self.labelled[:, None]
        return targets

    def rare_first(self, rng: np.random.Generator) -> np.ndarray:
        """The labelled rows in a random order that favours rare labels, so that a head of it covers them all."""
        sizes = np.diff(self.positive.indptr)
        rarest = np.full(len(self), np.count_nonzero(self.labelled & (sizes == 0)))
        starts = self.positive.indptr[:-1][sizes > 0]
        rarest[sizes > 0] = np.minimum.reduceat(self.counts()[self.positive.indices], starts)
        rows = np.flatnonzero(self.labelled)
        return rows[np.argsort(rng.exponential(size=len(rows)) * rarest[rows])]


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
    """Check labels in any of the forms that `Bags.from_arrays` takes."""
    if empty not in (None, "unlabelled", "negative"):
        raise InputError(f"empty must be 'unlabelled' or 'negative', got {empty!r}")
    if labelled is not None:
        labelled = np.asarray(labelled)
        if labelled.shape != (n_bags,) or not np.isin(labelled, (0, 1)).all():
            raise InputError(f"labelled must be {n_bags} booleans, one for each bag, got shape {labelled.shape}")
    if y is None:
        return Labels.none(n_bags)

    ambiguous = doubt_zeros
    if isinstance(y, Labels):
        labels = y if names is None else replace(y, names=unique_names(names, y.shape[1]))
    elif _holds_names(y):
        labels = Labels.from_names([parse_cell(cell) for cell in y], names)
        ambiguous = True
    else:
        labels, signed = _from_matrix(y, list(y.columns) if names is None and hasattr(y, "columns") else names)
        ambiguous = not signed  # -1 says "no" in so many words
    if len(labels) != n_bags:
        hint = "; transpose them" if labels.shape[1] == n_bags else ""
        raise InputError(f"there are {n_bags} bags but {len(labels)} rows of labels{hint}")

    blank = labels.labelled & (np.diff(labels.positive.indptr) == 0)
    if empty == "unlabelled":
        labels = labels.hiding(blank)
    if labelled is not None:
        return labels.hiding(~labelled.astype(bool))
    # With a single label, rows of zeros are simply its negatives.
    if ambiguous and empty is None and labels.shape[1] > 1 and labels.labelled.all() and 2 * blank.sum() > n_bags:
        raise InputError(
            f"{blank.sum()} of {n_bags} bags have no label and none is marked unlabelled; say what they are "
            'with empty="unlabelled" or empty="negative" (--empty on the command line)'
        )
    return labels


def names_its_labels(y: Any) -> bool:
    """Whether `y` is more than a bare matrix."""
    return isinstance(y, Labels | Mapping) or is_path(y) or hasattr(y, "columns") or _holds_names(y)


def _holds_names(y: Any) -> bool:
    if not isinstance(y, list | tuple) and not (getattr(y, "ndim", 0) == 1 and y.dtype.kind in "OUT"):
        return False
    cells = (cell for row in y if not is_missing(row) for cell in (row if isinstance(row, Iterable) else [row]))
    return isinstance(next((cell for cell in cells if cell is not None), None), str)


def _without_none_rows(y: Any) -> Any:
    if not isinstance(y, list | tuple):
        return y
    shape = np.shape(next((row for row in y if row is not None), ()))
    return [np.full(shape, np.nan) if row is None else row for row in y]


def _from_matrix(y: Any, names: Sequence[str] | None) -> tuple[Labels, bool]:
    """The labels, and whether they were coded -1/+1."""
    if sp.issparse(y):
        cells = sp.csr_array(y.reshape(y.shape[0], -1), dtype=np.float32)
    else:
        try:
            y = y.to_numpy(float, na_value=np.nan) if hasattr(y, "iloc") else np.asarray(_without_none_rows(y))
            y = y if y.dtype.kind in "biuf" else y.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"labels must be a matrix of 0 and 1, or each bag's label names as text: {error}"
            ) from error
        if y.ndim not in (1, 2):
            raise InputError(f"labels must have the shape (n_bags, n_labels), got {y.shape}")
        y = y[:, None] if y.ndim == 1 else y
        parts = np.array_split(y, y.size // DENSE_CELLS + 1)
        cells = sp.vstack([sp.csr_array(part.astype(np.float32)) for part in parts], format="csr")
    cells = cells.copy()
    cells.sum_duplicates()
    cells.eliminate_zeros()

    unknown, minus = np.isnan(cells.data), cells.data == -1
    if (wrong := ~(unknown | minus | (cells.data == 1))).any():
        place = int(wrong.argmax())
        row = np.searchsorted(cells.indptr, place, "right") - 1
        hint = "; give class numbers as text" if cells.shape[1] == 1 else ""
        found = f"row {row}, column {cells.indices[place]} is {cells.data[place]:g}"
        raise InputError(f"labels must be 0/1, -1/+1 or NaN, but {found}{hint}")
    if minus.any() and cells.nnz < cells.shape[0] * cells.shape[1]:
        raise InputError("labels mix -1, 0 and 1; code them 0/1 or -1/+1, with NaN where unknown")
    unknown_cells = _where(cells, unknown)
    labelled = np.diff(unknown_cells.indptr) < cells.shape[1]
    names = [str(j) for j in range(cells.shape[1])] if names is None else unique_names(names, cells.shape[1])
    return Labels(_where(cells, cells.data == 1), in_rows(unknown_cells, labelled), labelled, names), bool(minus.any())


def _where(matrix: sp.csr_array, wanted: np.ndarray) -> sp.csr_array:
    return from_columns(np.r_[0, np.cumsum(wanted)][matrix.indptr], matrix.indices[wanted], matrix.shape[1])


def in_rows(matrix: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """The matrix with nothing outside the rows of this mask."""
    return _where(matrix, np.repeat(rows, np.diff(matrix.indptr)))


def unique_names(names: Sequence[str], count: int, what: str = "label") -> list[str]:
    names = [str(name) for name in names]
    if len(names) != count:
        raise InputError(f"there are {count} {what}s but {len(names)} {what} names")
    if len(set(names)) < count:
        raise InputError(f"the {what} name {Counter(names).most_common(1)[0][0]!r} is used more than once")
    return names
