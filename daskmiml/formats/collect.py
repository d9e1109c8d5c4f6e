"""Gather rows, as readers parse them, into bags: in memory, or straight into a store that is being written."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from psutil import virtual_memory

from daskmiml.data.bags import Bags
from daskmiml.data.instances import first_unusable
from daskmiml.data.labels import Labels, as_labels, unique_names
from daskmiml.errors import InputError
from daskmiml.formats.options import MOST_FEATURES, ReadOptions, check_limit, option
from daskmiml.formats.tags import Tag, Tags, to_labels
from daskmiml.runtime.arrays import TEXT, Array, Numbers, subset
from daskmiml.storage.writer import Writer

RUN_BYTES = 24_000_000


class Batch(NamedTuple):
    values: np.ndarray  # (rows, features)
    bags: tuple[np.ndarray, list[str]] | None  # each row's place in a list of ids; None makes each row a bag
    tags: Tags | None
    extras: dict[str, np.ndarray]  # "instance_ids", and "column-NAME" for each carried one
    lines: np.ndarray | None = None  # of the file, for messages; without them rows are counted


class Collector:
    """Rows wait until they fill a run, which is sorted by bag and set aside.

    If each bag's rows were adjacent, the runs are the instances. Otherwise each bag is a few stretches of them.
    """

    def __init__(self, options: ReadOptions, writer: Writer | None = None) -> None:
        self.options, self.writer, self.notes = options, writer, list[str]()
        self.feature_names: list[str] | None = None
        self.label_names: list[str] | None = None
        self._numbers: dict[str, int] = {}
        self._codes: dict[Tag | None, int] = {None: 0}
        self._tag_of = np.zeros(0, np.int32)  # by bag
        self._n_rows = self._n_bags = self._width = 0
        self._waiting: list[dict[str, np.ndarray]] = []
        self._runs: dict[str, list[np.ndarray]] = {}
        self._bag_runs: list[tuple[np.ndarray, np.ndarray]] = []  # the bags in each run, and their rows in it
        self._source_rows: list[np.ndarray | slice] = []

    def add(self, batch: Batch) -> None:
        n = len(batch.values)
        if n == 0:
            return
        if batch.bags is None:
            numbers, self._n_bags = self._n_bags + np.arange(n), self._n_bags + n
        else:
            known = self._numbers
            numbers = np.array([known.setdefault(name, len(known)) for name in batch.bags[1]])[batch.bags[0]]
            self._n_bags = len(known)
        values = self._checked(batch)
        if batch.tags is not None:
            self._tag(batch, numbers)
        self._waiting.append({"bags": numbers, "instances": values, **batch.extras})
        self._n_rows += n
        if sum(part["instances"].nbytes for part in self._waiting) >= RUN_BYTES:
            self._set_aside()

    def finish(self, *, explicit_zeros: bool = False) -> Bags:
        """`explicit_zeros` says that the format has another way to leave a bag unlabelled."""
        if self._n_rows == 0:
            raise InputError("has no rows of data")
        self._set_aside()
        if self.writer:
            self.writer.wait()
        arrays: dict[str, Array] = {
            name: self.writer.arrays[name] if self.writer else np.concatenate(parts)
            for name, parts in self._runs.items()
        }
        bags, sizes = map(np.concatenate, zip(*self._bag_runs, strict=True))
        if (np.diff(bags) < 0).any() or not all(isinstance(rows, slice) for rows in self._source_rows):
            order = np.argsort(np.repeat(bags, sizes), kind="stable")
            arrays = {name: subset(array, order) for name, array in arrays.items()}
            arrays.setdefault("instance_ids", np.r_[tuple(self._source_rows)][order])

        labels = Labels.none(self._n_bags)
        if len(self._codes) > 1 or self.label_names:
            tags = list(self._codes)
            codes = np.r_[self._tag_of, np.zeros(self._n_bags, np.int32)][: self._n_bags]
            labels = to_labels(tags, self.label_names).take(codes)
        if self.options.labels is None:
            labels = as_labels(labels, self._n_bags, empty=self.options.empty, doubt_zeros=not explicit_zeros)
        return Bags(
            arrays.pop("instances"),
            np.r_[0, np.cumsum(np.bincount(bags, sizes))].astype(np.int64),
            labels,
            np.array(list(self._numbers), TEXT) if self._numbers else Numbers(self._n_bags),
            arrays.pop("instance_ids", Numbers(self._n_rows)),
            self.feature_names and unique_names(self.feature_names, self._width, "feature"),
            {name.removeprefix("column-"): array for name, array in arrays.items()},
            self.notes,
        )

    def _place(self, batch: Batch, row: int) -> str:
        place = f"row {self._n_rows + row + 1}" if batch.lines is None else f"line {batch.lines[row]}"
        return place if batch.bags is None else f"{place} (bag {batch.bags[1][batch.bags[0][row]]!r})"

    def _checked(self, batch: Batch) -> np.ndarray:
        values, self._width = batch.values, self._width or batch.values.shape[1]
        check_limit(self._width, MOST_FEATURES, "features")
        if values.shape[1] != self._width or self._width == 0:
            raise InputError(f"{self._place(batch, 0)} has {values.shape[1]} features, but the first has {self._width}")
        if self.options.fill is not None and values.dtype.kind == "f":
            values = np.where(np.isnan(values), values.dtype.type(self.options.fill), values)
        if found := first_unusable(values):
            row, feature, problem = found
            name = repr(self.feature_names[feature]) if self.feature_names else feature
            problem = f"missing or NaN; mend it, or give a value to {option('fill')}" if problem == "NaN" else problem
            raise InputError(f"feature {name} of {self._place(batch, row)} is {problem}")
        return values

    def _tag(self, batch: Batch, numbers: np.ndarray) -> None:
        assert batch.tags is not None
        places, tags = batch.tags
        codes = np.array([self._codes.setdefault(tag, len(self._codes)) for tag in tags], np.int32)[places]
        if len(self._tag_of) < self._n_bags:
            self._tag_of = np.r_[self._tag_of, np.zeros(self._n_bags, np.int32)]
        saying = np.flatnonzero((codes > 0) & (self._tag_of[numbers] == 0))[::-1]  # so that the first row stands
        self._tag_of[numbers[saying]] = codes[saying]
        if (conflicts := (codes > 0) & (codes != self._tag_of[numbers])).any():
            raise InputError(
                f"{self._place(batch, int(conflicts.argmax()))} has other labels than the bag's earlier rows"
            )

    def _set_aside(self) -> None:
        if not self._waiting:
            return
        run = {name: _joined([part[name] for part in self._waiting]) for name in self._waiting[0]}
        self._waiting, numbers = [], run.pop("bags")
        rows: np.ndarray | slice = slice(self._n_rows - len(numbers), self._n_rows)
        if (np.diff(numbers) < 0).any():
            order = np.argsort(numbers, kind="stable")
            rows, run = self._n_rows - len(numbers) + order, {name: values[order] for name, values in run.items()}
        self._source_rows.append(rows)
        self._bag_runs.append(np.unique(numbers, return_counts=True))
        for name, values in run.items():
            parts = self._runs.setdefault(name, [])
            if self.writer:
                self.writer.extend_soon(name, values)
            else:
                parts.append(values)
        # Joining the runs takes as much memory again.
        if sum(part.nbytes for part in self._runs["instances"]) > virtual_memory().available:
            raise InputError("is too large to read into memory; `ingest` it into a store, and use that")


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
