"""Each bag's labels, from what its rows say."""

from typing import Any

import numpy as np

from daskmiml.data.labels import Labels, as_labels
from daskmiml.errors import InputError
from daskmiml.formats.cells import Coded
from daskmiml.formats.options import ReadOptions
from daskmiml.formats.schema import Schema
from daskmiml.formats.tags import Tag, interpret
from daskmiml.runtime.arrays import Array


class BagLabels:
    """One row may give a bag's labels, but two mustn't disagree. With `adds_up`, rows of names each add theirs."""

    def __init__(self, schema: Schema, options: ReadOptions, *, adds_up: bool = False) -> None:
        self.schema = schema
        self.options = options
        self.adds_up = adds_up
        self._codes: dict[Any, int] = {}  # of the distinct cells
        self._statements: list[np.ndarray] = []  # rows of (bag, cell, place in the file)

    def add(self, bags: np.ndarray, cells: Coded, places: np.ndarray) -> None:
        codes = np.array([self._codes.setdefault(cell, len(self._codes)) for cell in cells.values])[cells.codes]
        _, firsts = np.unique(bags * len(self._codes) + codes, return_index=True)
        firsts.sort()
        self._statements.append(np.column_stack([bags[firsts], codes[firsts], places[firsts]]))

    def finish(self, ids: Array, unit: str, notes: list[str]) -> Labels:
        """`unit` is what the places count: rows or lines."""
        if not self._statements:
            return Labels.none(len(ids))
        tags = interpret(list(self._codes), self.schema, self.options, notes)
        distinct = Coded.of([None, *tags.by_cell])  # so that tag 0 says nothing
        bags, cells, places = np.concatenate(self._statements).T
        said = distinct.codes[1:][cells]
        tag_of_bag = np.zeros(len(ids), np.int64)
        last_first = np.flatnonzero(said)[::-1]  # so that the first row stands
        tag_of_bag[bags[last_first]] = said[last_first]

        others = np.flatnonzero((said > 0) & (said != tag_of_bag[bags]))
        if len(others) and not (self.adds_up and tags.listed):
            bag = str(ids[bags[others[0]]])
            raise InputError(f"{unit} {places[others[0]]} (bag {bag!r}) has other labels than the bag's earlier rows")
        values = distinct.values
        for bag_number, tag in zip(bags[others].tolist(), said[others].tolist(), strict=True):
            values.append(Tag(values[tag_of_bag[bag_number]].positive | values[tag].positive))
            tag_of_bag[bag_number] = len(values) - 1
        labels = tags.labels(values).take(tag_of_bag)
        return as_labels(labels, len(ids), empty=self.options.empty, doubt_zeros=not tags.zeros_are_meant)
