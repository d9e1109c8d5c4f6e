"""ARFF's syntax, and which of a file's attributes are its labels."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from daskmiml.errors import InputError, some
from daskmiml.formats.columns import pick
from daskmiml.formats.options import COMPRESSED, MOST_FEATURES, MOST_LABELS, ReadOptions, check_limit, option
from daskmiml.formats.tags import ANSWERS, tidy

QUOTED = r"""'[^'\\]*+(?:\\.[^'\\]*+)*+'|"[^"\\]*+(?:\\.[^"\\]*+)*+\""""
CELL = re.compile(rf"""\s*+((?:\d++\s++)?+(?:{QUOTED})|[^,'"][^,]*+|)\s*+(,|$)""", re.DOTALL)
ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]++)\s*+(\S.*)", re.IGNORECASE)
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Attribute(NamedTuple):
    name: str
    kind: str  # "numeric", "nominal", "text" or "relational"
    values: tuple[str, ...] = ()
    inner: tuple["Attribute", ...] = ()

    @property
    def is_binary(self) -> bool:
        return self.kind == "nominal" and len(self.values) <= 2 and all(v.lower() in ANSWERS for v in self.values)


def split_cells(text: str) -> list[str]:
    """The cells between commas, with any quotes still on."""
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    cells, place = [], 0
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


def read_header(lines: Iterator[tuple[int, str]]) -> tuple[str, list[Attribute]]:
    """The relation's name and the attributes, leaving `lines` at the data."""
    relation, attributes, bag = "", list[Attribute](), None
    inner: list[Attribute] = []
    for number, line in lines:
        word = line.split(maxsplit=1)[0].lower()
        if word == "@data" and bag is None and attributes:
            return relation, attributes
        if word == "@relation":
            relation = line[len(word) :]
        elif word == "@end" and bag is not None:
            attributes.append(bag._replace(inner=tuple(inner)))
            bag, inner = None, []
        elif (attribute := _attribute(number, line)).kind != "relational":
            (attributes if bag is None else inner).append(attribute)
            check_limit(len(attributes) + len(inner), MOST_FEATURES + MOST_LABELS, "attributes or more")
        elif bag is None:
            bag = attribute
        else:
            raise InputError(f"line {number} nests a relational attribute in another, past the limit of one level")
    raise InputError("has no @data line after its attributes")


def find_labels(path: str, relation: str, attributes: list[Attribute], options: ReadOptions) -> list[int]:
    """By option, label XML, MEKA's -C, a relational file's other attributes, or Weka's last one, in that order."""
    names, count = [attribute.name for attribute in attributes], re.search(r"-C\s+(-?\d{1,9})\b", relation)
    base = Path(path).with_suffix("") if Path(path).suffix.lower() in COMPRESSED else Path(path)
    xml = Path(options.label_xml) if options.label_xml else base.with_suffix(".xml")
    if options.label_columns is not None:
        wanted = set(pick(names, options.label_columns, "label_columns"))
    elif options.label_xml or xml.is_file():
        wanted = set(_xml_labels(xml))
        if strangers := sorted(wanted - set(names)):
            raise InputError(f"has no attribute {some(strangers)}, which {xml.name} lists")
    elif count:
        wanted = set(names[: int(count[1])] if int(count[1]) >= 0 else names[int(count[1]) :])
    elif bags := [place for place, attribute in enumerate(attributes) if attribute.kind == "relational"]:
        wanted = set(names[bags[0] + 1 :])
    elif len(attributes) > 1 and attributes[-1].is_binary and attributes[-2].is_binary:
        raise InputError(
            f"doesn't say which 0/1 attributes are labels; give its {option('label_xml')} or {option('label_columns')}"
        )
    else:
        wanted = {names[-1]} if attributes[-1].kind == "nominal" else set()
    places = [place for place, name in enumerate(names) if name in wanted]
    for attribute in (attributes[place] for place in places):
        # A lone class attribute is one label for each of its values.
        if not (
            attribute.is_binary or attribute.kind == "numeric" or (attribute.kind == "nominal" and len(places) == 1)
        ):
            raise InputError(
                f"the target {attribute.name!r} isn't binary: it takes {some(attribute.values, 5) or attribute.kind}"
            )
    return places


def _attribute(number: int, line: str) -> Attribute:
    found = ATTRIBUTE.match(line)
    if found is None:
        raise InputError(f"line {number} should declare an attribute, but is {line[:40]!r}")
    name, kind = tidy(unquote(found[1])), found[2].split()[0].split("%")[0].lower()
    if kind.startswith("{") and "}" in found[2]:
        return Attribute(name, "nominal", tuple(map(unquote, split_cells(found[2][1 : found[2].rindex("}")]))))
    kinds = {
        "numeric": "numeric",
        "real": "numeric",
        "integer": "numeric",
        "string": "text",
        "date": "text",
        "relational": "relational",
    }
    if kind not in kinds:
        raise InputError(f"line {number} has the unknown type {kind[:40]!r}")
    return Attribute(name, kinds[kind])


def _xml_labels(path: Path) -> list[str]:
    def refuse(*_: object) -> None:
        raise InputError(f"{path.name} declares XML entities, which are never expanded")

    names, parser = [], expat.ParserCreate()
    parser.EntityDeclHandler = refuse
    parser.StartElementHandler = lambda tag, fields: names.extend(
        [fields.get("name", "")] * (tag.rpartition(":")[2] == "label")
    )
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        raise InputError(f"{path.name} isn't well-formed XML: {error}") from error
    return [tidy(name) for name in names]
