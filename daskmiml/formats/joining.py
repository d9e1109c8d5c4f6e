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
from daskmiml.formats.marks import holds_marks
from daskmiml.formats.names import is_a
from daskmiml.formats.options import option
from daskmiml.formats.schema import Column

# Bags are often named by their files, and a sheet by the file that those were made from.
FILE_ENDINGS = "npy|npz|h5|hdf5|pt|svs|ome|tiff?|ndpi|mrxs|scn|czi|dcm|nii|gz|png|jpe?g|wav|mp3|flac|ogg|mp4|txt|md|pdf"
FILE_NAME = re.compile(rf"(.*[/\\])?(.+?)(?:\.(?:{FILE_ENDINGS}))+", re.IGNORECASE)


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
        spellings = [name]
        if file_name:
            folders = (file_name[1] or "").replace("\\", "/")
            spellings += [folders + file_name[2], file_name[2]]
        if whole_number:
            spellings.append(whole_number[1])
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
                f"the bags' ids are {some(self._number_of)}; "
                f"mend or remove those rows, or give the {option('bag_column')}"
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


def find_bag_column(columns: Sequence[Column], finder: BagFinder, data_bag: Sequence[str]) -> str:
    """The column that is called as the data's is, or else the one that matches the bags.

    Text doesn't match by chance. Numbers do, so among those the names count too. If nothing matches, the likeliest
    column is returned, and joining on it names the ids that match no bag.
    """
    usual = [folded(name) for name in (*data_bag, "bag_id")]
    for wanted in usual:
        for column in columns:
            if folded(column.name) == wanted != "id":
                return column.name
    columns = [column for column in columns if column.kind != "vector" and not is_a(names.ANNOTATION, column.name)]
    has_plain_ids = any(folded(column.name) == "id" for column in columns)
    columns = [column for column in columns if not _is_a_label(column, beside_ids=has_plain_ids)]
    if not columns:
        raise InputError(f"has no column of bag ids; call one bag_id, or name it in {option('bag_column')}")
    matching = {column.name: rows for column in columns if (rows := _bags_by_row(column, finder)) is not None}
    texts = [column.name for column in columns if column.name in matching and not _are_numbers(column)]
    if texts:
        return _the_only([name for name in texts if not is_a(names.GROUP_WORD, name)] or texts, matching)

    every = [column.name for column in columns]
    bag_words = [name for name in every if is_a(names.BAG_WORD, name)]
    plain_ids = [name for name in every if folded(name) == "id"]
    if named := [name for name in bag_words + plain_ids if name in matching]:
        if bag_words and set(bag_words).isdisjoint(matching) and "id" not in usual:
            raise _by_chance(bag_words[0], named[0])
        return _the_only(named, matching)
    if unmatched := bag_words + plain_ids:
        for name in filter(names.suggests_an_id, matching):
            raise _by_chance(unmatched[0], name)
        return unmatched[0]

    others = [name for name in every if not is_a(names.ROW_NUMBER, name)]
    likely = [name for name in others if names.suggests_an_id(name) and name in matching] or every[:1]
    likely = [name for name in likely if not is_a(names.GROUP_WORD, name)] or likely
    if likely[0] not in matching:
        return next(filter(names.suggests_an_id, others), likely[0])
    n_bags = {name: len(np.unique(rows)) for name, rows in matching.items()}
    is_row_number = is_a(names.ROW_NUMBER, likely[0])
    rivals = [name for name in others if name in matching and n_bags[name] + is_row_number > n_bags[likely[0]]]
    return _the_only(list(dict.fromkeys(likely + rivals)), matching)


def _is_a_label(column: Column, *, beside_ids: bool) -> bool:
    """Its 0 and 1 would match the first two bags."""
    assert column.sample is not None
    if is_a(names.IDENTIFIER, column.name):
        return False
    return holds_marks(column.sample, beside_others=True) and (beside_ids or column.repeats())


def _the_only(candidates: list[str], matching: dict[str, np.ndarray]) -> str:
    if any(not np.array_equal(matching[name], matching[candidates[0]]) for name in candidates):
        raise InputError(
            f"has several columns that match the bags, {some(candidates)}; name one in {option('bag_column')}"
        )
    return candidates[0]


def _by_chance(unmatched: str, matched: str) -> InputError:
    return InputError(
        f"its column {unmatched!r} doesn't match the bags, and {matched!r} may do so by chance; "
        f"name one in {option('bag_column')}"
    )


def _are_numbers(column: Column) -> bool:
    return all(map(cells.is_number, column.first_cells()))


def _bags_by_row(column: Column, finder: BagFinder) -> np.ndarray | None:
    """None unless at least half of the column's distinct cells name a bag."""
    assert column.sample is not None
    distinct, numbers = finder.matches(column.sample)
    return numbers[distinct.codes] if 2 * np.count_nonzero(numbers >= 0) >= len(numbers) else None
