"""ARFF as Weka, Mulan, MEKA and the Java MIML library write it.

Each row is cut into its id, its labels and the text of its numbers. Arrow then parses those a batch at a time.
"""

import math
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError, some
from daskmiml.formats.arff_roles import Roles, assign_roles
from daskmiml.formats.arff_syntax import read_header, split_cells, unquote
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.options import in_batches, left_out_note, open_lines
from daskmiml.formats.tags import ANSWERS, Tag, tidy
from daskmiml.runtime.arrays import TEXT

WEIGHT = re.compile(r",\s*\{[^{},]*\}$")
DENSE_VALUES = 2_000_000  # of sparse rows, expanded at a time

# A row's cells; each instance's features, as text between commas; and each one's cells, unless it has only features.
Row = tuple[list[str], list[str], list[list[str]]]


def read(path: str, collector: Collector) -> Bags:
    with open_lines(path, collector.options.encoding) as source:
        stripped = ((number, line.strip()) for number, line in enumerate(source, 1))
        lines = ((number, line) for number, line in stripped if line and line[0] != "%")
        roles = assign_roles(path, *read_header(lines), collector.options)
        collector.feature_names, collector.label_names = roles.feature_names(), roles.label_names() or None
        collector.notes += left_out_note(roles.left_out)
        parser, n_rows, most = Parser(roles), 0, DENSE_VALUES // len(roles.attributes) + 1
        for batch in in_batches(lines):
            for start in range(0, len(batch), most):
                collector.add(parser.parse(batch[start : start + most], n_rows + start))
            n_rows += len(batch)
    bags = collector.finish(explicit_zeros=True)
    if roles.bag is not None and len(bags) < n_rows:
        raise InputError(f"has {n_rows} bags but only {len(bags)} different ids")
    return bags


class Parser:
    def __init__(self, roles: Roles) -> None:
        self.roles, self.feature_names = roles, roles.feature_names()
        self.classes, self.label_names = roles.classes(), roles.label_names()
        self.defaults = [attribute.values[0] if attribute.values else "0" for attribute in roles.attributes]
        self.worded = {place for place in roles.features if roles.of_instances[place].has_words}
        # Features that are one run of numbers needn't be split, only parted from the cells before and after them.
        first, end = roles.features[0], roles.features[-1] + 1
        is_run = end - first == len(roles.features) and not self.worded and not roles.extras
        self.margins = (first, len(roles.of_instances) - end) if is_run else None

    def parse(self, lines: list[tuple[int, str]], first_row: int) -> Batch:
        """Cells are dropped line by line, since holding a whole batch's is slower."""
        roles, numbers, instances = self.roles, list[str](), list[list[str]]()
        sizes, ids, codes = [], [], []
        places: dict[tuple[str, ...], int] = {}
        tags: list[Tag | None] = []
        for row, (number, line) in enumerate(lines, first_row):
            try:
                cells, own_numbers, own_instances = self._cut(line)
                said = tuple(cells[place] for place in roles.labels)
                if places.setdefault(said, len(places)) == len(tags):
                    tags.append(self._tag(said))
            except InputError as error:
                raise InputError(f"line {number} {error}") from None
            numbers += own_numbers
            instances += own_instances if roles.extras else []
            sizes.append(len(own_numbers))
            ids.append(str(row) if roles.id is None else tidy(unquote(cells[roles.id].strip())))
            codes.append(places[said])

        owners = np.repeat(np.arange(len(lines)), sizes)
        line_numbers = np.array([number for number, _ in lines])[owners]
        values = _to_matrix(numbers, self.feature_names, line_numbers)
        bags = None if roles.id is None and roles.bag is None else (owners, ids)
        return Batch(values, bags, (np.array(codes)[owners], tags), self._extras(instances), line_numbers)

    def _cut(self, line: str) -> Row:
        roles, line = self.roles, WEIGHT.sub("", line) if line.endswith("}") else line
        if roles.bag is None and self.margins and not ("'" in line or '"' in line or "{" in line):
            _check_count(line.count(",") + 1, len(roles.attributes))
            *before, rest = line.split(",", self.margins[0])
            numbers, *after = rest.rsplit(",", self.margins[1])
            return [*before, *[""] * len(roles.features), *after], [numbers], []
        cells = self._expand(line) if line.startswith("{") else split_cells(line)
        _check_count(len(cells), len(roles.attributes))
        return (cells, [self._numbers(cells)], [cells]) if roles.bag is None else self._cut_bag(cells, roles.bag)

    def _cut_bag(self, cells: list[str], place: int) -> Row:
        text = cells[place]
        only_numbers = self.margins == (0, 0) and text.count("\\") == text.count("\\n")
        only_numbers = only_numbers and "'" not in text[1:-1] and '"' not in text[1:-1]
        lines = text.strip("'\"").split("\\n") if only_numbers else unquote(text).split("\n")
        lines = [line for line in lines if line.strip()]
        if not lines or text == "?":
            raise InputError("is an empty bag")
        instances = [] if only_numbers else list(map(split_cells, lines))
        for count in [line.count(",") + 1 for line in lines] if only_numbers else map(len, instances):
            _check_count(count, len(self.roles.of_instances))
        return cells, lines if only_numbers else list(map(self._numbers, instances)), instances

    def _tag(self, cells: tuple[str, ...]) -> Tag | None:
        words = [unquote(cell.strip()) for cell in cells]
        if all(word == "?" for word in words):
            return None
        if self.classes and tidy(words[0]) in self.classes:
            return Tag(frozenset(map(tidy, words)))
        if odd := [word for word in words if self.classes or not word or word.lower() not in ANSWERS]:
            raise InputError(f"has the undeclared label value {some(odd, 1)}")
        answers = list(zip(self.label_names, (ANSWERS[word.lower()] for word in words), strict=True))
        return Tag(frozenset(n for n, a in answers if a > 0), frozenset(n for n, a in answers if math.isnan(a)))

    def _extras(self, instances: list[list[str]]) -> dict[str, np.ndarray]:
        extras = {}
        for name, place in self.roles.extras.items():
            extras[name] = np.array([unquote(cells[place]) for cells in instances], TEXT)
            if name == "instance_ids" and self.roles.of_instances[place].kind == "numeric":
                with suppress(ValueError, OverflowError):
                    extras[name] = extras[name].astype(np.int64)
        return extras

    def _expand(self, line: str) -> list[str]:
        """What a sparse row leaves out is 0, or a nominal attribute's first value."""
        cells = self.defaults.copy()
        if not line.endswith("}"):
            raise InputError("has a brace that isn't closed")
        for entry in filter(None, split_cells(line[1:-1])):
            place, *value = entry.split(maxsplit=1)
            if not (value and place.isdecimal() and len(place) < 10 and int(place) < len(cells)):
                raise InputError(f"has the sparse entry {entry[:40]!r}, not a place below {len(cells)} and a value")
            cells[int(place)] = value[0]
        return cells

    def _numbers(self, cells: list[str]) -> str:
        numbers = []
        for place in self.roles.features:
            cell, attribute = unquote(cells[place]), self.roles.of_instances[place]
            if place not in self.worded:
                numbers.append(cell if "," not in cell and "\n" not in cell and "\r" not in cell else "text")
            elif cell in attribute.values or cell == "?":
                numbers += ["?" if cell == "?" else "01"[cell == value] for value in attribute.values]
            else:
                raise InputError(f"has {cell[:40]!r} for {attribute.name!r}, which isn't declared")
        return ",".join(numbers)


def _to_matrix(texts: list[str], names: list[str], line_numbers: np.ndarray, threads: bool = True) -> np.ndarray:
    """All the numbers as one column, since Arrow is slow on thousands of short ones."""
    content = "\n".join(texts).replace(",", "\n").encode() + b"\n"
    try:
        column = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=threads, column_names=["x"]),
            pyarrow.csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={"x": pa.float64()}, null_values=["?", " ?", ""]),
        )["x"]
    except pa.ArrowInvalid as error:
        if threads:  # only a single thread counts rows
            return _to_matrix(texts, names, line_numbers, threads=False)
        found = re.search(r"Row #(\d+).*invalid value (.*)", str(error))
        row, place = divmod(int(found[1]) - 1, len(names)) if found else (0, 0)
        cell = found[2][:40] if found else "no number"
        raise InputError(f"line {line_numbers[row]} has {cell} for {names[place]!r}") from error
    return np.asarray(column).reshape(len(texts), len(names))


def _check_count(count: int, expected: int) -> None:
    if count != expected:
        raise InputError(f"has {count} values where {expected} are declared")
