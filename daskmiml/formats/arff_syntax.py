"""ARFF's header, cells and quotes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from daskmiml.errors import InputError
from daskmiml.formats.marks import Mark, mark_of
from daskmiml.formats.options import MOST_FEATURES, MOST_LABELS, check_limit

QUOTED = r"""'[^'\\]*+(?:\\.[^'\\]*+)*+'|"[^"\\]*+(?:\\.[^"\\]*+)*+\""""
CELL = re.compile(rf"""\s*+((?:\d++\s++)?+(?:{QUOTED})|[^,'"][^,]*+|)\s*+(,|$)""", re.DOTALL)
ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]++)\s*+(\S.*)", re.IGNORECASE)
LAYOUT = "% daskmiml layout: "  # starts the comment in which an export says what its attributes are
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
KINDS = {
    **dict.fromkeys(("numeric", "real", "integer"), "numeric"),
    **dict.fromkeys(("string", "date"), "text"),
    "relational": "relational",
}


class Attribute(NamedTuple):
    name: str
    kind: str  # "numeric", "nominal", "text" or "relational"
    values: tuple[str, ...] = ()
    inner: tuple["Attribute", ...] = ()

    @property
    def is_binary(self) -> bool:
        answers = {mark_of(value) for value in self.values}
        is_yes_or_no = answers <= {Mark.YES, Mark.NO, Mark.MINUS_ONE, Mark.DASH} and len(answers) == len(self.values)
        return self.kind == "nominal" and len(self.values) <= 2 and is_yes_or_no

    @property
    def has_words(self) -> bool:
        return not all(map(NUMBER.fullmatch, self.values))


class Header(NamedTuple):
    relation: str
    attributes: list[Attribute]
    layout: str | None  # of an export, as JSON


def split_cells(text: str) -> list[str]:
    """The cells between commas, with any quotes still on."""
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    cells = []
    place = 0
    while found := CELL.match(text, place):
        cells.append(found[1].strip())
        if not found[2]:
            return cells
        place = found.end()
    raise InputError("has a quote that isn't closed, or text straight after one")


def unquote(cell: str) -> str:
    if cell[:1] not in ("'", '"'):
        return cell
    return re.sub(r"\\(.)", lambda found: ESCAPES.get(found[1], found[1]), cell[1:-1], flags=re.DOTALL)


def quote(text: str) -> str:
    for plain, escaped in {"\\": "\\", "'": "'", '"': '"', "\n": "n", "\r": "r", "\t": "t"}.items():
        text = text.replace(plain, "\\" + escaped)
    return f"'{text}'"


def read_header(lines: Iterator[tuple[int, str]]) -> Header:
    """Leaves `lines` at the data."""
    relation = ""
    layout = None
    attributes: list[Attribute] = []
    bag = None
    inner: list[Attribute] = []
    for number, line in lines:
        if line.startswith("%"):
            layout = line.removeprefix(LAYOUT) if line.startswith(LAYOUT) else layout
            continue
        word = line.split(maxsplit=1)[0].lower()
        if word == "@data" and bag is None and attributes:
            return Header(relation, attributes, layout)
        if word == "@relation":
            relation = line[len(word) :]
        elif word == "@end" and bag is not None:
            attributes.append(bag._replace(inner=tuple(inner)))
            bag = None
            inner = []
        elif (attribute := _attribute(number, line)).kind != "relational":
            (attributes if bag is None else inner).append(attribute)
            check_limit(len(attributes) + len(inner), MOST_FEATURES + MOST_LABELS, "attributes or more")
        elif bag is None:
            bag = attribute
        else:
            raise InputError(f"line {number} nests a relational attribute in another, past the limit of one level")
    raise InputError("has no @data line after its attributes")


def _attribute(number: int, line: str) -> Attribute:
    found = ATTRIBUTE.match(line)
    if found is None:
        raise InputError(f"line {number} should declare an attribute, but is {line[:40]!r}")
    name = unquote(found[1])
    kind = found[2].split()[0].split("%")[0].lower()
    if kind.startswith("{") and "}" in found[2]:
        return Attribute(name, "nominal", tuple(map(unquote, split_cells(found[2][1 : found[2].rindex("}")]))))
    if kind not in KINDS:
        raise InputError(f"line {number} has the unknown type {kind[:40]!r}")
    return Attribute(name, KINDS[kind])
