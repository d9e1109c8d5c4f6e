"""What an ARFF file declares of its attributes, in the terms that every source's schema is resolved from."""

import re
from dataclasses import replace
from xml.etree.ElementTree import ParseError

import pyarrow as pa
from defusedxml import DefusedXmlException, ElementTree

from daskmiml.data.features import folded
from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError, some
from daskmiml.formats import layout, names
from daskmiml.formats.arff_syntax import Attribute, Header, unquote
from daskmiml.formats.files import File
from daskmiml.formats.marks import LETTERS
from daskmiml.formats.options import Request, option
from daskmiml.formats.resolving import resolve
from daskmiml.formats.schema import Column, Declared, Schema
from daskmiml.storage.paths import existing

CARRIED = "column:"  # `export` starts the names of carried columns with this
NOT_CATEGORIES = (names.IDENTIFIER, names.BAG_WORD, names.GROUP_WORD, names.BOOKKEEPING, names.POSITION)


class Attributes:
    """The file's columns. An instance's cells are its row's, and then its own in the relational attribute."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.outer = header.attributes
        relational = [place for place, attribute in enumerate(self.outer) if attribute.kind == "relational"]
        if len(relational) > 1:
            raise InputError("has more than one relational attribute")
        self.bag_place = relational[0] if relational else None
        self.inner = [] if self.bag_place is None else list(self.outer[self.bag_place].inner)

        spell = str if header.layout else tidy
        self.outer_names = [spell(attribute.name) for attribute in self.outer]
        taken = {name for place, name in enumerate(self.outer_names) if place != self.bag_place}
        inner_names = [spell(attribute.name) for attribute in self.inner]
        self.inner_names = [f"bag.{name}" if name in taken else name for name in inner_names]
        every = enumerate(self.outer_names + self.inner_names)
        self.named = [(name, place) for place, name in every if place != self.bag_place]
        self.place_of = dict(self.named)
        self._all = self.outer + self.inner

    def __getitem__(self, name: str) -> Attribute:
        return self._all[self.place_of[name]]


def schema_of(file: File, attributes: Attributes, sample: list[list[str]], request: Request, *, sparse: bool) -> Schema:
    """`sample` has the cells of the first rows."""
    saved = attributes.header.layout
    declared = layout.from_json(saved) if saved else _declared(file, attributes, request, sparse=sparse)
    columns = []
    for name, place in attributes.named:
        attribute = attributes[name]
        is_number = attribute.kind == "numeric" or (attribute.kind == "nominal" and not attribute.has_words)
        is_open = name not in declared.features and place < len(attributes.outer)
        cells = pa.chunked_array([[unquote(row[place]) for row in sample]], pa.string()) if is_open else None
        columns.append(Column(name, "number" if is_number else "text", cells))
    schema = resolve(columns, replace(request, bags_are="rows"), declared)
    _settle_labels(schema, attributes)
    return schema


def feature_names(schema: Schema, attributes: Attributes) -> list[str] | None:
    """An attribute whose values are words becomes a 0/1 feature for each."""
    if schema.unnamed_features:
        return None
    expanded = []
    for column, name in schema.features.items():
        attribute = attributes[column]
        expanded += [f"{name}={value}" for value in attribute.values] if attribute.has_words else [name]
    return expanded


def _declared(file: File, attributes: Attributes, request: Request, *, sparse: bool) -> Declared:
    labels = dict.fromkeys(_declared_labels(file, attributes, request))
    is_relational = attributes.bag_place is not None
    outer = [name for name, place in attributes.named if place < len(attributes.outer) and name not in labels]
    of_instances = attributes.inner_names if is_relational else outer
    bag = None
    if is_relational:
        by_name = [name for name in outer if folded(name) in names.BAG_NAMES]
        first = [name for name in outer[:1] if attributes.place_of[name] < (attributes.bag_place or 0)]
        bag = next(iter(by_name + first), None)
    features = [name for name in of_instances if _is_surely_a_feature(attributes[name], sparse=sparse)]
    if features and features[0] == of_instances[0] and folded(features[0]) in ("id", "bag_id"):
        features = features if attributes[features[0]].is_binary else features[1:]
    return Declared(
        bag=bag,
        label_columns={name: name for name in labels},
        features={name: name for name in features},
        carried={name: name.removeprefix(CARRIED) for name in of_instances if name.startswith(CARRIED)},
        index=outer if is_relational else (),
        zeros_are_meant=True,
    )


def _is_surely_a_feature(attribute: Attribute, *, sparse: bool) -> bool:
    """Word counts are named by any word, "bag" and "time" included. They are 0/1, or in sparse rows."""
    if attribute.is_binary or (sparse and attribute.kind == "numeric"):
        return True
    is_a_role = names.names_a_role(attribute.name) or any(names.is_a(each, attribute.name) for each in NOT_CATEGORIES)
    return attribute.kind == "nominal" and not is_a_role


def _declared_labels(file: File, attributes: Attributes, request: Request) -> list[str]:
    """By label XML, MEKA's -C, a relational file's last attributes, or Weka's last one, in that order."""
    options = request.options
    outer = attributes.outer_names
    xml = file.sibling(".xml") if options.label_xml is None else File.at(existing(options.label_xml))
    if xml is not None:
        listed = set(_xml_labels(xml))
        if strangers := sorted(listed - set(outer)):
            raise InputError(f"has no attribute {some(strangers)}, which {xml.name} lists")
        return [name for name in outer if name in listed]
    if stated := re.search(r"-C\s+(-?\d{1,9})\b", attributes.header.relation):
        count = int(stated[1])
        return outer[:count] if count >= 0 else outer[count:]
    if attributes.bag_place is not None:
        return outer[attributes.bag_place + 1 :]
    if options.label_columns is not None or options.labels_column or outer[-1] in request.known_features:
        return []
    last = attributes.outer[-2:]
    if len(last) == 2 and all(attribute.is_binary for attribute in last):
        settle = f"{option('label_xml')} or {option('label_columns')}"
        raise InputError(f"doesn't say which 0/1 attributes are labels; give its {settle}")
    return outer[-1:] if last[-1].kind == "nominal" else []


def _settle_labels(schema: Schema, attributes: Attributes) -> None:
    """A lone class attribute is one label for each of its values. Any other target must be binary."""
    for name in [*schema.label_columns, schema.labels]:
        if name is not None and attributes.place_of[name] >= len(attributes.outer):
            raise InputError(f"{name!r} is inside the relational attribute, but labels belong to whole bags")
    for name in list(schema.label_columns):
        attribute = attributes[name]
        is_lettered_class = len(schema.label_columns) == 1 and LETTERS.intersection(map(str.lower, attribute.values))
        if attribute.kind == "numeric" or (attribute.is_binary and not is_lettered_class):
            continue
        if attribute.kind != "nominal" or len(schema.label_columns) > 1:
            raise InputError(f"the target {name!r} isn't binary: it takes {some(attribute.values, 5) or 'text'}")
        schema.labels = name
        schema.label_columns = {}
    if schema.labels is not None and attributes[schema.labels].kind == "nominal":
        schema.class_names = list(dict.fromkeys(map(tidy, attributes[schema.labels].values)))


def _xml_labels(file: File) -> list[str]:
    try:
        with file.open() as source:
            tree = ElementTree.parse(source)
    except DefusedXmlException as error:
        raise InputError(f"{file.name} declares XML entities, which are never expanded") from error
    except ParseError as error:
        raise InputError(f"{file.name} isn't well-formed XML: {error}") from error
    return [tidy(label.get("name", "")) for label in tree.iterfind(".//{*}label")]
