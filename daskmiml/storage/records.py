"""The two files that say what in a folder is ours: its record, and the journal of a write that is under way."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from daskmiml.errors import StoreError
from daskmiml.storage.files import remove_partials, write_file
from daskmiml.storage.paths import Place, read_file, remove_file, remove_if_empty, remove_tree

VERSION = 2
RECORD = "zarr.json"
JOURNAL = ".journal"

Record = dict[str, Any]  # docs/stored-formats.md has its keys


def read_record(folder: Place) -> Record | None:
    """The verified record, or None where the place isn't one of our folders."""
    try:
        text = read_file(folder / RECORD)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        record = json.loads(text).get("attributes", {}).get("daskmiml")
        if record is None:
            return None
        if record["version"] > VERSION:
            raise StoreError(
                f"{folder} has format version {record['version']}, newer than this daskmiml's {VERSION}; "
                "upgrade daskmiml"
            )
        if record.pop("checksum") != _checksum(record):
            raise ValueError("its checksum doesn't match")
        if not all(_is_a_name(entry["path"]) for entry in record["arrays"].values()):
            raise ValueError("it lists an array outside the folder")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StoreError(f"{folder / RECORD} is damaged: {error}") from error
    return record


def write_record(folder: Place, record: Record, *, sync: bool) -> None:
    record = {**record, "version": VERSION}
    attributes = {"daskmiml": {**record, "checksum": _checksum(record)}}
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_file(folder / RECORD, json.dumps(document, indent=1).encode(), sync=sync)


def write_journal(folder: Place, identities: dict[str, str]) -> None:
    """List, by their paths, the arrays that must go unless the record comes to list them."""
    write_file(folder / JOURNAL, json.dumps(identities).encode(), sync=False)


def sweep(folder: Place) -> None:
    """Remove the arrays that the journal lists and the record doesn't. Everything else may be the user's."""
    record = read_record(folder)
    kept = {entry["path"] for entry in record["arrays"].values()} if record else set()
    for name, identity in _read_journal(folder).items():
        if name not in kept and _is_a_name(name):
            _remove_array(folder / name, identity)
    remove_file(folder / JOURNAL)
    remove_partials(folder, RECORD)
    remove_partials(folder, JOURNAL)


def _read_journal(folder: Place) -> dict[str, str]:
    try:
        return json.loads(read_file(folder / JOURNAL))
    except (FileNotFoundError, ValueError):  # a power cut may leave it empty, which costs only some disk
        return {}


def _remove_array(place: Place, identity: str) -> None:
    if isinstance(place, Path) and place.is_symlink():  # what it points to may serve another store
        place.unlink()
        return
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        if json.loads(read_file(place / RECORD)).get("attributes", {}).get("identity") != identity:
            return
    if place.is_file():
        return
    remove_tree(place / "c")
    remove_file(place / RECORD)
    remove_partials(place, RECORD)
    remove_if_empty(place)


def _is_a_name(path: str) -> bool:
    return path not in ("", ".", "..") and not set(path) & set("/\\:")


def _checksum(record: Record) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
