"""A sheet as one HTML page that needs no server and no network. Its template, style and script are in `labeller/`."""

import base64
import hashlib
from importlib.resources import files
from typing import IO, Any

import jinja2

from daskmiml.data.bags import Bags
from daskmiml.formats.answers import CHOSEN, ID, KEY, LABELS, key_of
from daskmiml.formats.typed_labels import NEW
from daskmiml.storage.digests import digest
from daskmiml.storage.paths import Place
from daskmiml.workflows.page import HEAD_BYTES
from daskmiml.workflows.sheet_items import Item

MARK = b'<meta name="generator" content="sheet of daskmiml">'  # tells a sheet from a report and from other files
LONGEST_DOCUMENT = 60_000  # characters: most of an hour's reading
SCRIPTS = ("progress.js", "labels.js", "page.js")  # each uses those before it


def write_page(items: list[Item], bags: Bags, place: Place, file: IO[bytes]) -> None:
    sheet = {
        "fileName": saved_name(place),
        "columns": [ID, LABELS, CHOSEN, KEY],
        "newMark": NEW,
        "hasText": bags.has_text,
        "labels": [[name, bags.label_descriptions.get(name, "")] for name in bags.label_names],
        "bags": list(map(_for_the_script, items)),
    }
    # The browser keeps the answers under this name, so no other sheet may have it.
    sheet["id"] = digest(str(place), sheet)
    script = "\n".join(map(_source, SCRIPTS))
    template = jinja2.Template(_source("page.html"), autoescape=True)
    page = template.render(
        title=place.stem,
        sheet=sheet,
        style=_source("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    file.write(page.encode())


def saved_name(page: Place) -> str:
    """Of the file that the page saves."""
    return f"{page.stem}-labels.csv"


def is_page(file: IO[bytes]) -> bool:
    return MARK in file.read(HEAD_BYTES)


def _source(name: str) -> str:
    return files(__package__).joinpath("labeller", name).read_text("utf-8")


def _for_the_script(item: Item) -> dict[str, Any]:
    return {
        "id": item.id,
        "key": key_of(item.id),
        "chosen": item.chosen,
        "given": item.given,
        "proposal": item.proposal,
        "doubts": item.doubts,
        "likeliest": item.likeliest,
        "nInstances": item.n_instances,
        "parts": [{"before": part.before, "text": part.text, "keyFor": part.key_for} for part in item.parts],
    }
