"""ARFF as Weka, Mulan, MEKA and the Java MIML library write it.

Each row is cut into its id, its labels and the text of its numbers. Arrow then parses those a batch at a time.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from daskmiml.data.bags import Bags
from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError
from daskmiml.formats import cells
from daskmiml.formats.arff_schema import Attributes, feature_names, schema_of
from daskmiml.formats.arff_syntax import read_header, split_cells, unquote
from daskmiml.formats.cells import Coded
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.files import File, in_batches
from daskmiml.formats.marks import mark_of
from daskmiml.formats.options import TABLE, Request
from daskmiml.formats.schema import Schema, as_list
from daskmiml.runtime.arrays import TEXT
from daskmiml.storage.writer import Writer

OPTIONS = (TABLE | {"encoding", "label_xml"}) - {"blank"}
WEIGHT = re.compile(r",\s*\{[^{},]*\}$")
DENSE_VALUES = 2_000_000  # of sparse rows, expanded at a time
SAMPLE_ROWS = 12


class Row(NamedTuple):
    cells: list[str]
    numbers: list[str]  # each instance's features, as text between commas
    instances: list[list[str]]  # each one's cells, unless nothing but its features is wanted


def read(file: File, request: Request, writer: Writer | None) -> Bags:
    with file.open_lines(request.options.encoding) as source:
        stripped = ((number, line.strip()) for number, line in enumerate(source, 1))
        filled = ((number, line) for number, line in stripped if line)
        attributes = Attributes(read_header(filled))
        lines = ((number, line) for number, line in filled if not line.startswith("%"))
        first_lines = list(islice(lines, SAMPLE_ROWS))
        schema = _schema(file, attributes, first_lines, request)
        parser = Parser(attributes, schema)
        collector = Collector(schema, request.options, writer)
        collector.feature_names = feature_names(schema, attributes)
        most_rows = DENSE_VALUES // len(attributes.outer) + 1
        n_rows = 0
        for batch in in_batches(chain(first_lines, lines)):
            for start in range(0, len(batch), most_rows):
                collector.add(parser.parse(batch[start : start + most_rows]))
            n_rows += len(batch)
    bags = collector.finish()
    if attributes.bag_place is not None and request.options.bag_column is None and len(bags) < n_rows:
        raise InputError(f"has {n_rows} bags but only {len(bags)} different ids")
    return bags


def _schema(file: File, attributes: Attributes, first_lines: list[tuple[int, str]], request: Request) -> Schema:
    splitter = Splitter(attributes)
    sample = []
    for number, line in first_lines:
        with _at_line(number):
            sample.append(splitter.cells(line))
    is_sparse = any(line.startswith("{") for _, line in first_lines)
    return schema_of(file, attributes, sample, request, sparse=is_sparse)


class Splitter:
    def __init__(self, attributes: Attributes) -> None:
        # What a sparse row leaves out is 0, or a nominal attribute's first value.
        self.defaults = [attribute.values[0] if attribute.values else "0" for attribute in attributes.outer]

    def cells(self, line: str) -> list[str]:
        line = WEIGHT.sub("", line) if line.endswith("}") else line
        row = self._expanded(line) if line.startswith("{") else split_cells(line)
        _check_count(len(row), len(self.defaults))
        return row

    def _expanded(self, line: str) -> list[str]:
        row = self.defaults.copy()
        if not line.endswith("}"):
            raise InputError("has a brace that isn't closed")
        for entry in filter(None, split_cells(line[1:-1])):
            place, *value = entry.split(maxsplit=1)
            if not (value and place.isdecimal() and len(place) < 10 and int(place) < len(row)):
                raise InputError(f"has the sparse entry {entry[:40]!r}, not a place below {len(row)} and a value")
            row[int(place)] = value[0]
        return row


class Parser:
    def __init__(self, attributes: Attributes, schema: Schema) -> None:
        self.attributes = attributes
        self.schema = schema
        self.splitter = Splitter(attributes)
        place_of = attributes.place_of
        self.features = [(place_of[name], attributes[name]) for name in schema.features]
        self.worded = {place for place, attribute in self.features if attribute.has_words}
        self.names = [
            attribute.name for _, attribute in self.features for _ in (attribute.values if attribute.has_words else "1")
        ]
        self.label_columns = as_list(schema.labels) or schema.mark_columns
        self.label_places = [place_of[name] for name in self.label_columns]
        self.id_place = None if schema.bag is None else place_of[schema.bag]
        if self.id_place is not None and self.id_place >= len(attributes.outer):
            raise InputError(f"{schema.bag!r} is inside the relational attribute, so it can't be the bags' ids")
        self.extras = {f"column-{name}": column for column, name in schema.carried.items()}
        if schema.instance_id is not None:
            self.extras["instance_ids"] = schema.instance_id
        if schema.group is not None:
            self.extras["group"] = schema.group

        # Features that are one run of numbers needn't be split, only parted from the cells before and after them.
        self.first = self.features[0][0]
        self.stop = self.features[-1][0] + 1
        is_run = self.stop - self.first == len(self.features) and not self.worded and not self.extras
        n_outer = len(attributes.outer)
        self.rows_have_a_run = is_run and attributes.bag_place is None
        self.bags_are_a_run = is_run and (self.first, self.stop) == (n_outer, n_outer + len(attributes.inner))

    def parse(self, lines: list[tuple[int, str]]) -> Batch:
        """Cells are dropped line by line, since holding a whole batch's is slower."""
        numbers: list[str] = []
        instances: list[list[str]] = []
        sizes = []
        ids = []
        codes = []
        code_of: dict[tuple[str, ...], int] = {}
        label_cells: list[str | bytes | None] = []
        for number, line in lines:
            try:
                row = self._cut(line)
                said = tuple(row.cells[place] for place in self.label_places)
                if code_of.setdefault(said, len(code_of)) == len(label_cells):
                    label_cells.append(self._label_cell(said))
                if self.id_place is not None:
                    ids.append(self._id(row.cells[self.id_place]))
            except InputError as error:
                raise InputError(f"line {number} {error}") from None
            numbers += row.numbers
            instances += row.instances if self.extras else []
            sizes.append(len(row.numbers))
            codes.append(code_of[said])

        rows = np.repeat(np.arange(len(lines)), sizes)
        line_numbers = np.array([number for number, _ in lines])[rows]
        extras = self._extras(instances)
        groups = Coded.of(extras.pop("group").tolist()) if "group" in extras else None
        return Batch(
            values=_to_matrix(numbers, self.names, line_numbers),
            bags=Coded(rows, ids) if ids else None,
            labels=Coded(np.array(codes)[rows], label_cells) if self.label_places else None,
            extras=extras,
            rows=rows,
            lines=line_numbers,
            groups=groups and cells.group_names(groups, verbatim=self.schema.verbatim),
        )

    def _cut(self, line: str) -> Row:
        n_cells = len(self.attributes.outer)
        if self.rows_have_a_run and not ("'" in line or '"' in line or "{" in line):
            _check_count(line.count(",") + 1, n_cells)
            *before, rest = line.split(",", self.first)
            numbers, *after = rest.rsplit(",", n_cells - self.stop)
            return Row([*before, *[""] * len(self.features), *after], [numbers], [])
        row = self.splitter.cells(line)
        if self.attributes.bag_place is None:
            return Row(row, [self._numbers(row)], [row])
        return self._cut_bag(row, row[self.attributes.bag_place])

    def _cut_bag(self, row: list[str], text: str) -> Row:
        has_only_numbers = text.count("\\") == text.count("\\n") and "'" not in text[1:-1] and '"' not in text[1:-1]
        is_run = self.bags_are_a_run and has_only_numbers
        lines = text.strip("'\"").split("\\n") if is_run else unquote(text).split("\n")
        lines = [line for line in lines if line.strip()]
        if not lines or text == "?":
            raise InputError("is an empty bag")
        own_cells = [] if is_run else [split_cells(line) for line in lines]
        for count in [line.count(",") + 1 for line in lines] if is_run else map(len, own_cells):
            _check_count(count, len(self.attributes.inner))
        instances = [row + own for own in own_cells]
        return Row(row, lines if is_run else [self._numbers(instance) for instance in instances], instances)

    def _id(self, cell: str) -> str:
        if cell.strip() in ("", "?"):
            raise InputError("has no bag id")
        name = unquote(cell.strip())
        return name if self.schema.verbatim else tidy(name)

    def _label_cell(self, said: tuple[str, ...]) -> str | bytes | None:
        """As a table's would be."""
        words = [unquote(cell.strip()) for cell in said]
        classes = self.schema.class_names
        if self.schema.labels is None:
            marks = [mark_of(word) if word else None for word in words]
            if None in marks:
                raise InputError(f"has the undeclared label value {words[marks.index(None)][:40]!r}")
            return bytes(mark for mark in marks if mark is not None)
        if words[0] == "?":
            return None
        if classes is not None and tidy(words[0]) not in classes:
            raise InputError(f"has the undeclared label value {words[0][:40]!r}")
        return words[0] if classes is None else json.dumps(words)  # a class is one name, whatever signs it has

    def _extras(self, instances: list[list[str]]) -> dict[str, np.ndarray]:
        extras = {}
        for name, column in self.extras.items():
            place = self.attributes.place_of[column]
            extras[name] = np.array([unquote(instance[place]) for instance in instances], TEXT)
            if name == "instance_ids" and self.attributes[column].kind == "numeric":
                with suppress(ValueError, OverflowError):
                    extras[name] = extras[name].astype(np.int64)
        return extras

    def _numbers(self, instance: list[str]) -> str:
        numbers = []
        for place, attribute in self.features:
            cell = unquote(instance[place])
            if place not in self.worded:
                numbers.append(cell if "," not in cell and "\n" not in cell and "\r" not in cell else "text")
            elif cell in attribute.values or cell == "?":
                numbers += ["?" if cell == "?" else "01"[cell == value] for value in attribute.values]
            else:
                raise InputError(f"has {cell[:40]!r} for {attribute.name!r}, which isn't declared")
        return ",".join(numbers)


def _to_matrix(texts: list[str], names: list[str], line_numbers: np.ndarray) -> np.ndarray:
    """All the numbers as one column, since Arrow is slow on thousands of short ones."""
    content = "\n".join(texts).replace(",", "\n") + "\n"
    try:
        column = pyarrow.csv.read_csv(
            pa.BufferReader(content.encode()),
            pyarrow.csv.ReadOptions(column_names=["x"]),
            pyarrow.csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={"x": pa.float64()}, null_values=["?", " ?", ""]),
        )["x"]
    except pa.ArrowInvalid:  # the careful way finds the cell
        words = content.split("\n")[:-1]
        try:
            column = cells.numbers(pa.chunked_array([words]), "x")
        except cells.RowError as error:
            row, place = divmod(error.row, len(names))
            raise InputError(f"line {line_numbers[row]} has {words[error.row][:40]!r} for {names[place]!r}") from None
    return np.asarray(column).reshape(len(texts), len(names))


@contextmanager
def _at_line(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"line {number} {error}") from None


def _check_count(count: int, expected: int) -> None:
    if count != expected:
        raise InputError(f"has {count} values where {expected} are declared")
