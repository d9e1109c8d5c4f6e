"""Match the ids in a label file to bags, and find the column that has them."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from daskmiml.data.features import folded
from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError, counted, some
from daskmiml.formats import cells, names
from daskmiml.formats.names import is_a
from daskmiml.formats.options import option
from daskmiml.formats.schema import Column

# Bags are often named by their files, and a sheet by the file that those were made from.
FILE_ENDINGS = "npy|npz|h5|hdf5|pt|svs|ome|tiff?|ndpi|mrxs|scn|czi|dcm|png|jpe?g|wav|mp3|flac|ogg|mp4|txt|md|pdf"
FILE_NAME = re.compile(rf"(?:.*[/\\])?(.+?)(?:\.(?:{FILE_ENDINGS}))+", re.IGNORECASE)


class BagFinder:
    def __init__(self, ids: np.ndarray) -> None:
        self._number_of: dict[str, int] = {name: number for number, name in enumerate(ids.tolist())}

    def number(self, cell: str | None) -> int:
        """The bag that a cell names, or -1."""
        if cell is None:
            return -1
        if cell in self._number_of:
            return self._number_of[cell]
        name = tidy(cell)
        file_name = FILE_NAME.fullmatch(name)
        whole_number = re.fullmatch(r"(\d+)\.0", name)  # as pandas writes a column that has a gap
        spellings = [name, *(found[1] for found in (file_name, whole_number) if found)]
        return next((self._tidied[each] for each in spellings if each in self._tidied), -1)

    def matches(self, column: pa.ChunkedArray) -> tuple[cells.Coded, np.ndarray]:
        """The distinct cells, and the bag of each."""
        distinct = cells.distinct(cells.whole_if_possible(column))
        return distinct, np.array([self.number(cell) for cell in distinct.values], np.int64)

    def numbers(self, column: pa.ChunkedArray) -> np.ndarray:
        """Each row's bag. All must have one."""
        distinct, numbers = self.matches(column)
        by_row = numbers[distinct.codes]
        if (by_row < 0).any():
            row = int(np.argmax(by_row < 0))
            if not tidy(distinct.values[distinct.codes[row]] or ""):
                raise cells.RowError(row, "has no bag id")
            strangers = [distinct.values[place] for place in np.flatnonzero(numbers < 0)]
            raise InputError(
                f"no bag matches {counted(len(strangers), 'id')}, from row {row + 1} on: {some(strangers)}; "
                f"the bags' ids are {some(self._number_of)}"
            )
        self._check_are_not_confused(distinct.values, numbers)
        return by_row

    @cached_property
    def _tidied(self) -> dict[str, int]:
        """Where tidying makes two ids one, that spelling names neither."""
        tidied: dict[str, int] = {}
        for name, number in self._number_of.items():
            tidied[tidy(name)] = -1 if tidy(name) in tidied else number
        return tidied

    def _check_are_not_confused(self, spellings: list[str], numbers: np.ndarray) -> None:
        """train/1.png and test/1.png are two files, although both are the bag 1."""
        paths: dict[int, str] = {}
        for spelling, number in zip(spellings, numbers.tolist(), strict=True):
            if re.search(r"[/\\]", spelling) and tidy(paths.setdefault(number, spelling)) != tidy(spelling):
                raise InputError(f"both {paths[number]!r} and {spelling!r} would be the same bag")


def find_bag_column(columns: Sequence[Column], finder: BagFinder, usual: Sequence[str]) -> str:
    """One of the `usual` names, or else the column that matches the bags. Numbers match by chance, so names count."""
    for wanted in usual:
        for column in columns:
            if folded(column.name) == folded(wanted) and (folded(wanted) != "id" or len(columns) == 1):
                return column.name
    named = [column for column in columns if not is_a(names.ROW_NUMBER, column.name)]
    id_like = [column for column in named if _is_named_like_an_id(column.name)]
    # A number such as an age is no id, unless it comes first.
    first = [column for column in named[:1] if not (column.holds_marks and column.repeats())]
    plausible = [column.name for column in id_like or first]
    if not id_like and columns and columns[0].name.startswith(("Unnamed", "__index")):
        plausible = [columns[0].name, *plausible]
    matching = {
        column.name: rows
        for column in columns
        if (rows := _bags_by_row(column, finder, may_be_numbers=column.name in plausible)) is not None
    }
    if not matching:
        if not plausible:
            raise InputError(f"has no column of bag ids; give one the name bag_id, or use {option('bag_column')}")
        return plausible[0]  # and joining it names the ids that match no bag
    finest = [name for name in matching if not is_a(names.GROUP_WORD, name)] or list(matching)
    if any(not np.array_equal(matching[name], matching[finest[0]]) for name in finest):
        raise InputError(f"has several columns that match the bags, {some(finest)}; name one in {option('bag_column')}")
    finer = [column.name for column in id_like if is_a(names.BAG_WORD, column.name) and column.name not in matching]
    if finer and _are_numbers(next(column for column in columns if column.name == finest[0])):
        raise InputError(
            f"its column {finer[0]!r} doesn't match the bags, and {finest[0]!r} may do so by chance; "
            f"name one in {option('bag_column')}"
        )
    return finest[0]


def _is_named_like_an_id(name: str) -> bool:
    return any(is_a(pattern, name) for pattern in (names.IDENTIFIER, names.BAG_WORD, names.GROUP_WORD))


def _are_numbers(column: Column) -> bool:
    assert column.sample is not None
    return all(map(cells.is_number, cells.filled_cells(column.sample[: cells.SAMPLED_CELLS])))


def _bags_by_row(column: Column, finder: BagFinder, *, may_be_numbers: bool) -> np.ndarray | None:
    """None unless at least half of the column's distinct cells name a bag."""
    assert column.sample is not None
    if column.kind == "vector" or (not may_be_numbers and _are_numbers(column)):
        return None
    distinct, numbers = finder.matches(column.sample)
    return numbers[distinct.codes] if 2 * np.count_nonzero(numbers >= 0) >= len(numbers) else None
