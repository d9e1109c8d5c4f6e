"""ARFF as Weka, Mulan, MEKA and the Java MIML library write it.

Each row is cut into its id, its labels and the text of its numbers. Arrow then parses those a batch at a time.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv

from daskmiml.data.bags import Bags
from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats.arff_header import Attribute, find_labels, read_header, split_cells, unquote
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.columns import BAG_NAMES, IDENTIFIER, INDEX, pick
from daskmiml.formats.options import ReadOptions, in_batches, open_lines
from daskmiml.formats.tags import ANSWERS, Tag, tidy
from daskmiml.runtime.arrays import TEXT

WEIGHT = re.compile(r",\s*\{[^{},]*\}$")
DENSE_VALUES = 2_000_000  # of sparse rows, expanded at a time


class Layout:
    """What each attribute of a file is for."""

    def __init__(self, attributes: list[Attribute], labels: list[int], options: ReadOptions) -> None:
        self.attributes, self.labels = attributes, labels
        rest = (
            [place for place in range(len(attributes)) if place not in set(labels)]
            if labels
            else list(range(len(attributes)))
        )
        bags = [place for place in rest if attributes[place].kind == "relational"]
        if len(bags) > 1:
            raise InputError("has more than one relational attribute")
        self.bag = bags[0] if bags else None
        usual = (folded(options.bag_column),) if options.bag_column else BAG_NAMES
        named = [place for place in rest if folded(attributes[place].name) in usual and place != self.bag]
        self.id = named[0] if named else rest[0] if bags and rest[0] != self.bag else None
        # The attributes that describe an instance, and their places in its cells.
        self.source = list(attributes[bags[0]].inner) if bags else attributes
        own = list(range(len(self.source))) if bags else [place for place in rest if place != self.id]
        names = [attribute.name for attribute in self.source]
        carried = pick(names, options.carry_columns, "carry_columns") or [n for n in names if n.startswith("column:")]
        self.extras = {f"column-{name.removeprefix('column:')}": names.index(name) for name in carried}
        for name in pick(names, options.instance_id_column or (), "instance_id_column") or [
            n for n in names if n == "instance_id"
        ]:
            self.extras["instance_ids"] = names.index(name)
        skipped = {
            *pick(names, options.ignore_columns, "ignore_columns"),
            *(names[place] for place in self.extras.values()),
        }
        chosen = set(pick(names, options.feature_columns or (), "feature_columns"))
        own = [place for place in own if names[place] not in skipped]
        self.features = [
            place for place in own if (names[place] in chosen if chosen else _is_feature(self.source[place]))
        ]
        others = [attributes[place].name for place in rest if bags and place not in (self.bag, self.id)]
        self.left_out = others + ([] if chosen else [names[place] for place in sorted(set(own) - set(self.features))])
        self.coded = {place for place in self.features if not all(map(_is_number, self.source[place].values))}
        if not self.features:
            raise InputError("has no attribute that can be a feature")
        self.defaults = [attribute.values[0] if attribute.values else "0" for attribute in attributes]
        first, last = self.features[0], self.features[-1] + 1
        self.run = (first, len(self.source) - last) if last - first == len(self.features) and not self.coded else None

    def feature_names(self) -> list[str]:
        """An attribute whose values are words becomes a 0/1 feature for each."""
        parts = ((self.source[place], place in self.coded) for place in self.features)
        return [name for a, coded in parts for name in ([f"{a.name}={v}" for v in a.values] if coded else [a.name])]

    def label_names(self) -> list[str]:
        if self._has_classes():
            return [tidy(value) for value in self.attributes[self.labels[0]].values]
        return [self.attributes[place].name for place in self.labels]

    def cut(self, line: str) -> tuple[list[str], list[str], list[list[str]]]:
        """A row's cells, each of its instances' numbers as text, and their other cells."""
        line = WEIGHT.sub("", line) if line.endswith("}") else line
        if self.bag is None and self.run and not self.extras and not ("'" in line or '"' in line or "{" in line):
            before, after = self.run
            *head, rest = line.split(",", before)
            numbers, *tail = rest.rsplit(",", after)
            _check_count(line.count(",") + 1, len(self.attributes))
            return [*head, *[""] * len(self.features), *tail], [numbers], []
        cells = self._expand(line) if line.startswith("{") else split_cells(line)
        _check_count(len(cells), len(self.attributes))
        if self.bag is None:
            return cells, [self._numbers(cells)], [cells]
        text = cells[self.bag]
        plain = self.run == (0, 0) and text.count("\\") == text.count("\\n") and not any(m in text[1:-1] for m in "'\"")
        rows = [row for row in (text.strip("'\"").split("\\n") if plain else unquote(text).split("\n")) if row.strip()]
        if not rows or text == "?":
            raise InputError("is an empty bag")
        instances = [] if plain else list(map(split_cells, rows))
        for count in [row.count(",") + 1 for row in rows] if plain else map(len, instances):
            _check_count(count, len(self.source))
        return cells, rows if plain else list(map(self._numbers, instances)), instances

    def tag(self, cells: tuple[str, ...]) -> Tag | None:
        words, names = [unquote(cell.strip()) for cell in cells], self.label_names()
        if all(word == "?" for word in words):
            return None
        if self._has_classes() and tidy(words[0]) in names:
            return Tag(frozenset(map(tidy, words)))
        if self._has_classes() or (odd := [word for word in words if word.lower() not in ANSWERS or not word]):
            raise InputError(f"has the undeclared label value {some(words if self._has_classes() else odd, 1)}")
        answers = list(zip(names, (ANSWERS[word.lower()] for word in words), strict=True))
        return Tag(frozenset(n for n, a in answers if a > 0), frozenset(n for n, a in answers if np.isnan(a)))

    def _has_classes(self) -> bool:
        return (
            len(self.labels) == 1 and bool((target := self.attributes[self.labels[0]]).values) and not target.is_binary
        )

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
        for place in self.features:
            cell, values = unquote(cells[place]), self.source[place].values
            if place not in self.coded:
                numbers.append(cell if "," not in cell and "\n" not in cell and "\r" not in cell else "text")
            elif cell in values or cell == "?":
                numbers += ["?" if cell == "?" else "01"[cell == value] for value in values]
            else:
                raise InputError(f"has {cell[:40]!r} for {self.source[place].name!r}, which isn't declared")
        return ",".join(numbers)


def read(path: str, collector: Collector) -> Bags:
    with open_lines(path, collector.options.encoding) as source:
        stripped = ((number, line.strip()) for number, line in enumerate(source, 1))
        lines = ((number, line) for number, line in stripped if line and line[0] != "%")
        relation, attributes = read_header(lines)
        layout = Layout(attributes, find_labels(path, relation, attributes, collector.options), collector.options)
        collector.feature_names, collector.label_names = layout.feature_names(), layout.label_names() or None
        collector.notes += [f"Left out, as not features: {some(layout.left_out, 8)}."] * bool(layout.left_out)
        n_rows, most = 0, DENSE_VALUES // len(attributes) + 1
        for batch in in_batches(lines):
            for start in range(0, len(batch), most):
                collector.add(_parse(batch[start : start + most], layout, collector.feature_names, n_rows + start))
            n_rows += len(batch)
    bags = collector.finish(explicit_zeros=True)
    if layout.bag is not None and len(bags) < n_rows:
        raise InputError(f"has {n_rows} bags but only {len(bags)} different ids")
    return bags


def _parse(lines: list[tuple[int, str]], layout: Layout, names: list[str], first_row: int) -> Batch:
    numbers, sizes, ids, codes, instances = list[str](), [], [], [], []
    places: dict[tuple[str, ...], int] = {}
    tags: list[Tag | None] = []
    for row, (number, line) in enumerate(lines, first_row):
        try:
            cells, texts, own_cells = layout.cut(line)
            said = tuple(cells[place] for place in layout.labels)
            if places.setdefault(said, len(places)) == len(tags):
                tags.append(layout.tag(said))
        except InputError as error:
            raise InputError(f"line {number} {error}") from None
        numbers += texts
        instances += own_cells if layout.extras else []
        sizes.append(len(texts))
        ids.append(str(row) if layout.id is None else tidy(unquote(cells[layout.id].strip())))
        codes.append(places[said])

    rows = np.repeat(np.arange(len(lines)), sizes)
    line_numbers = np.array([number for number, _ in lines])[rows]
    extras = {
        name: np.array([unquote(cells[place]) for cells in instances], TEXT) for name, place in layout.extras.items()
    }
    if "instance_ids" in extras and layout.source[layout.extras["instance_ids"]].kind == "numeric":
        with suppress(ValueError, OverflowError):
            extras["instance_ids"] = extras["instance_ids"].astype(np.int64)
    bags = None if layout.id is None and layout.bag is None else (rows, ids)
    return Batch(_to_matrix(numbers, names, line_numbers), bags, (np.array(codes)[rows], tags), extras, line_numbers)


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
        raise InputError(
            f"line {line_numbers[row]} has {found[2][:40] if found else 'no number'} for {names[place]!r}"
        ) from error
    return np.asarray(column).reshape(len(texts), len(names))


def _check_count(count: int, expected: int) -> None:
    if count != expected:
        raise InputError(f"has {count} values where {expected} are declared")


def _is_feature(attribute: Attribute) -> bool:
    """Word counts are named by any word, so only names that can't be one are taken for ids."""
    name = folded(attribute.name)
    looks_like_id = name == "" or ("_" in name and (IDENTIFIER.fullmatch(name) or INDEX.fullmatch(name)))
    return attribute.kind in ("numeric", "nominal") and not looks_like_id


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text))
