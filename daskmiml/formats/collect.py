"""Gather rows, as readers parse them, into bags: in memory, or straight into a store that is being written."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.instances import first_unusable
from daskmiml.data.labels import unique_names
from daskmiml.errors import InputError
from daskmiml.formats.bag_groups import BagGroups
from daskmiml.formats.bag_labels import BagLabels
from daskmiml.formats.cells import Coded
from daskmiml.formats.faults import NoRowsError
from daskmiml.formats.options import MOST_FEATURES, ReadOptions, check_limit, option
from daskmiml.formats.schema import Schema
from daskmiml.runtime.arrays import TEXT, Array, Numbers, subset
from daskmiml.runtime.machine import available_memory
from daskmiml.storage.writer import Writer, common_type
from daskmiml.text.choosing import from_record

RUN_BYTES = 24_000_000
PASSAGE_BYTES = 300  # of a usual one's text and place
SURELY_FITS_BYTES = 50_000_000  # less isn't worth asking the system about


class Batch(NamedTuple):
    """Some instances, a row each."""

    values: np.ndarray  # (n_instances, n_features); or for raw documents, the cells of their text columns
    bags: Coded | None  # without ids each row of the source is a bag
    labels: Coded | None
    extras: dict[str, np.ndarray]  # "instance_ids", and "column-NAME" for each carried one
    rows: np.ndarray | None = None  # where one row of the source holds several instances: each one's row, from 0
    lines: np.ndarray | None = None  # of the file, for messages; without them rows are counted
    groups: Coded | None = None

    @property
    def n_rows(self) -> int:
        return len(self.values) if self.rows is None or len(self.rows) == 0 else int(self.rows[-1]) + 1


class Collector:
    """Instances wait until they fill a run, which is sorted by bag and set aside.

    If each bag's instances were adjacent, the runs are the result. Otherwise each bag is a few stretches of them.
    """

    def __init__(self, schema: Schema, options: ReadOptions, writer: Writer | None) -> None:
        self.schema = schema
        self.options = options
        self.writer = writer
        self.feature_names = schema.feature_names
        self.rows_in_file = 0  # for messages
        self.continued_bag: str | None = None  # the first that this file shares with an earlier one
        self._n_bags_before_file = 0
        self._bag_numbers: dict[str, int] = {}
        self._labels = BagLabels(schema, options)
        self._groups = BagGroups(schema, options)
        self._n_instances = self._n_bags = self._width = 0
        self._instance_bytes = PASSAGE_BYTES
        self._unit = "row"  # what the places in messages count
        self._waiting: list[dict[str, np.ndarray]] = []
        self._waiting_bytes = 0
        self._runs: dict[str, list[np.ndarray]] = {}
        self._bag_runs: list[tuple[np.ndarray, np.ndarray]] = []  # the bags in each run, and their rows in it
        self._source_rows: list[np.ndarray | slice] = []

    def start_file(self) -> None:
        self.rows_in_file = 0
        self.continued_bag = None
        self._n_bags_before_file = self._n_bags

    def add(self, batch: Batch) -> None:
        if len(batch.values) == 0:
            return
        rows = np.arange(len(batch.values)) if batch.rows is None else batch.rows
        if batch.bags is None:
            bags = self._n_bags + rows
            self._n_bags += batch.n_rows
        else:
            known = self._bag_numbers
            bags = np.array([known.setdefault(name, len(known)) for name in batch.bags.values])[batch.bags.codes]
            self._n_bags = len(known)
            if self.continued_bag is None and bags.min() < self._n_bags_before_file:
                self.continued_bag = batch.bags.values[batch.bags.codes[bags.argmin()]]
        places = self.rows_in_file + rows + 1 if batch.lines is None else batch.lines
        self._unit = "row" if batch.lines is None else "line"
        run = {"bags": bags, **batch.extras}
        if self.schema.features:
            run["instances"] = self._checked(batch, places)
            self._instance_bytes = run["instances"][0].nbytes
        if batch.groups is not None:
            self._groups.add(bags, batch.groups)
        if batch.labels is not None:
            self._labels.add(bags, batch.labels, places)
        self._waiting.append(run)
        self._n_instances += len(bags)
        self.rows_in_file += batch.n_rows
        self._waiting_bytes += len(bags) * self._instance_bytes
        if self._waiting_bytes >= RUN_BYTES:
            self._set_aside()

    def finish(self) -> Bags:
        if self._n_instances == 0:
            raise NoRowsError("has no rows of data")
        self._set_aside()
        if self.writer:
            self.writer.wait()
        arrays: dict[str, Array] = {
            name: self.writer.arrays[name] if self.writer else np.array(_joined(parts), copy=len(parts) == 1)
            for name, parts in self._runs.items()
        }
        bags, sizes = map(np.concatenate, zip(*self._bag_runs, strict=True))
        if (np.diff(bags) < 0).any() or not all(isinstance(rows, slice) for rows in self._source_rows):
            order = np.argsort(np.repeat(bags, sizes), kind="stable")
            arrays = {name: subset(array, order) for name, array in arrays.items()}
            arrays.setdefault("instance_ids", np.r_[tuple(self._source_rows)][order])

        ids: Array = np.array(list(self._bag_numbers), TEXT) if self._bag_numbers else Numbers(self._n_bags)
        notes = list(self.schema.notes)
        labels = self._labels.finish(ids, self._unit, notes)
        groups = self._groups.finish(ids, notes)
        return Bags(
            instance_column=arrays.pop("instances", np.empty((self._n_instances, 0))),  # passages have no features yet
            offsets=np.r_[0, np.cumsum(np.bincount(bags, sizes))].astype(np.int64),
            labels=labels,
            id_column=ids,
            instance_id_column=arrays.pop("instance_ids", Numbers(self._n_instances)),
            feature_names=self.feature_names and unique_names(self.feature_names, self._width, "feature"),
            carried_columns={name.removeprefix("column-"): array for name, array in arrays.items()},
            notes=notes,
            schema=self.schema.roles(),
            groups=groups,
            encoder=from_record(self.schema.encoder),
            label_descriptions=dict(self.schema.label_descriptions),
        )

    def _checked(self, batch: Batch, places: np.ndarray) -> np.ndarray:
        def place(instance: int) -> str:
            bag = "" if batch.bags is None else f" (bag {batch.bags.values[batch.bags.codes[instance]]!r})"
            return f"{self._unit} {places[instance]}{bag}"

        values = batch.values
        self._width = self._width or values.shape[1]
        check_limit(self._width, MOST_FEATURES, "features")
        if values.shape[1] != self._width or self._width == 0:
            raise InputError(f"{place(0)} has {values.shape[1]} features, but the first has {self._width}")
        if self.options.fill is not None and values.dtype.kind == "f":
            values = np.where(np.isnan(values), values.dtype.type(self.options.fill), values)
        if found := first_unusable(values):
            instance, feature, problem = found
            name = repr(self.feature_names[feature]) if self.feature_names else feature
            problem = f"missing or NaN; mend it, or give a value to {option('fill')}" if problem == "NaN" else problem
            raise InputError(f"feature {name} of {place(instance)} is {problem}")
        return values

    def _set_aside(self) -> None:
        if not self._waiting:
            return
        run = {name: _joined([part[name] for part in self._waiting]) for name in self._waiting[0]}
        self._waiting = []
        self._waiting_bytes = 0
        bags = run.pop("bags")
        first = self._n_instances - len(bags)
        if (np.diff(bags) < 0).any():
            order = np.argsort(bags, kind="stable")
            run = {name: values[order] for name, values in run.items()}
            self._source_rows.append(first + order)
        else:
            self._source_rows.append(slice(first, self._n_instances))
        self._bag_runs.append(np.unique(bags, return_counts=True))
        for name, values in run.items():
            parts = self._runs.setdefault(name, [])
            if self.writer:
                self.writer.extend_soon(name, values)
            else:
                parts.append(values)
        held_bytes = 0 if self.writer else self._n_instances * self._instance_bytes
        if held_bytes > SURELY_FITS_BYTES and held_bytes > available_memory():  # joining them takes as much again
            raise InputError("is too large to read into memory; `ingest` it into a store, and use that")


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Instance ids may be numbers in one part and text in another."""
    if len(parts) == 1:
        return parts[0]
    dtype = reduce(common_type, {part.dtype for part in parts})
    return np.concatenate([part.astype(dtype, copy=False) for part in parts])
