"""Decide what each attribute of an ARFF file is for."""

import re
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats.arff_syntax import Attribute
from daskmiml.formats.columns import BAG_NAMES, IDENTIFIER, INDEX, pick
from daskmiml.formats.options import COMPRESSED, ReadOptions, option
from daskmiml.formats.tags import tidy

CARRIED = "column:"  # `export` starts the names of carried columns with this


class Roles(NamedTuple):
    """Attributes by their places in a row, or in an instance's cells. Without a relational one those are the same."""

    attributes: list[Attribute]
    labels: list[int]
    bag: int | None  # the relational attribute
    id: int | None
    of_instances: list[Attribute]
    features: list[int]
    extras: dict[str, int]  # as in `Batch`
    left_out: list[str]

    def feature_names(self) -> list[str]:
        """An attribute whose values are words becomes a 0/1 feature for each."""
        names = []
        for attribute in (self.of_instances[place] for place in self.features):
            names += [f"{attribute.name}={v}" for v in attribute.values] if attribute.has_words else [attribute.name]
        return names

    def classes(self) -> list[str]:
        """A lone class attribute is one label for each of its values."""
        if len(self.labels) != 1 or (target := self.attributes[self.labels[0]]).is_binary:
            return []
        return [tidy(value) for value in target.values]

    def label_names(self) -> list[str]:
        return self.classes() or [self.attributes[place].name for place in self.labels]


def assign_roles(path: str, relation: str, attributes: list[Attribute], options: ReadOptions) -> Roles:
    labels = _find_labels(path, relation, attributes, options)
    rest = sorted(set(range(len(attributes))) - set(labels))
    bags = [place for place in rest if attributes[place].kind == "relational"]
    if len(bags) > 1:
        raise InputError("has more than one relational attribute")
    bag = bags[0] if bags else None
    usual = (folded(options.bag_column),) if options.bag_column else BAG_NAMES
    ids = [place for place in rest if folded(attributes[place].name) in usual and place != bag]
    if not ids and bag is not None and rest[0] != bag:
        ids = rest[:1]
    rest = [place for place in rest if place not in (bag, *ids[:1])]

    if bag is None:
        of_instances, own, left_out = attributes, rest, []
    else:
        of_instances, left_out = list(attributes[bag].inner), [attributes[place].name for place in rest]
        own = list(range(len(of_instances)))
    names = [attribute.name for attribute in of_instances]
    extras = _find_extras(names, options)
    skipped = {*pick(names, options.ignore_columns, "ignore_columns"), *(names[place] for place in extras.values())}
    own = [place for place in own if names[place] not in skipped]
    if chosen := set(pick(names, options.feature_columns or (), "feature_columns")):
        features = [place for place in own if names[place] in chosen]
    else:
        features = [place for place in own if _is_feature(of_instances[place])]
        left_out += [names[place] for place in sorted(set(own) - set(features))]
    if not features:
        raise InputError("has no attribute that can be a feature")
    return Roles(attributes, labels, bag, ids[0] if ids else None, of_instances, features, extras, left_out)


def _find_extras(names: list[str], options: ReadOptions) -> dict[str, int]:
    carried = pick(names, options.carry_columns, "carry_columns") or [n for n in names if n.startswith(CARRIED)]
    extras = {f"column-{name.removeprefix(CARRIED)}": names.index(name) for name in carried}
    name, *_ = pick(names, options.instance_id_column or (), "instance_id_column") or ["instance_id"]
    if name in names:
        extras["instance_ids"] = names.index(name)
    return extras


def _is_feature(attribute: Attribute) -> bool:
    """Word counts are named by any word, so only names that can't be one are taken for ids."""
    name = folded(attribute.name)
    looks_like_id = name == "" or ("_" in name and (IDENTIFIER.fullmatch(name) or INDEX.fullmatch(name)))
    return attribute.kind in ("numeric", "nominal") and not looks_like_id


def _find_labels(path: str, relation: str, attributes: list[Attribute], options: ReadOptions) -> list[int]:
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
        is_class = attribute.kind == "nominal" and len(places) == 1
        if not (attribute.is_binary or attribute.kind == "numeric" or is_class):
            takes = some(attribute.values, 5) or attribute.kind
            raise InputError(f"the target {attribute.name!r} isn't binary: it takes {takes}")
    return places


def _xml_labels(path: Path) -> list[str]:
    def refuse(*_: object) -> None:
        raise InputError(f"{path.name} declares XML entities, which are never expanded")

    def note(tag: str, fields: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "label":
            names.append(fields.get("name", ""))

    names, parser = list[str](), expat.ParserCreate()
    parser.EntityDeclHandler, parser.StartElementHandler = refuse, note
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        raise InputError(f"{path.name} isn't well-formed XML: {error}") from error
    return [tidy(name) for name in names]
