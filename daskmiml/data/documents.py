"""Documents in Python as passages, before they have vectors."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.label_cells import is_missing
from daskmiml.errors import InputError, counted, some
from daskmiml.runtime.arrays import TEXT, Array
from daskmiml.text.passages import SPAN_COLUMN, TEXT_COLUMN, Passage, as_given, check_length, split

SKIP_ADVICE = "mend it, or leave out all such with skip_empty=True (--skip-empty)"


class Documents(NamedTuple):
    passages: np.ndarray  # text, or objects of any other kind
    carried: dict[str, Array]
    sizes: np.ndarray  # 0 for a document that is empty


def as_list_of_documents(texts: Any) -> list[Any]:
    if isinstance(texts, str | bytes | PurePath):
        raise InputError("expected a list of texts, got a single one; put it in a list, or open a file with `read`")
    if not isinstance(texts, Iterable) or isinstance(texts, Mapping | set) or hasattr(texts, "columns"):
        raise InputError(f"expected a list of texts, got {type(texts).__name__}; `read` takes tables")
    return texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)


def holds_texts(x: Any) -> bool:
    """Whether `x` lists documents, going by the first that isn't missing."""
    if not isinstance(x, list | tuple) and (getattr(x, "ndim", None) != 1 or x.dtype.kind not in "OUT"):
        return False
    return _is_text(next((each for each in x if not _is_absent(each)), None))


def split_documents(documents: list[Any], names: Array, *, takes_objects: bool) -> Documents:
    """`names` has the ids, for messages. With `takes_objects`, what isn't text is an instance, or a list of them."""
    if takes_objects and not holds_texts(documents):
        return _of_objects(documents)
    for row, document in enumerate(documents):
        if not (_is_absent(document) or _is_text(document)):
            kind = type(document).__name__
            raise InputError(f"{describe(row, names)} is a {kind}, and neither a string nor a list of strings")
        if not _is_absent(document):
            check_length(document, partial(describe, row, names))
    by_document = [passages_of(document) for document in documents]
    for row, passages in enumerate(by_document):
        if fault := fault_in(passages):
            raise InputError(f"{describe(row, names)} {fault}")
    carried = carried_columns([passage for passages in by_document for passage in passages])
    return Documents(carried[TEXT_COLUMN], dict(carried), np.array(list(map(len, by_document)), np.int64))


def passages_of(document: Any, start: int = 0) -> list[Passage]:
    """Of a text, or of a list of passages. None at all if it is missing or blank."""
    if _is_absent(document):
        return []
    if isinstance(document, str):
        return split(document, start)
    texts = ["" if is_missing(text) else text for text in document]
    return as_given(texts, start) if any(map(str.strip, texts)) else []


def fault_in(passages: list[Passage]) -> str | None:
    """The end of a sentence about their document."""
    for number, passage in enumerate(passages):
        if not passage.text.strip():
            return f"has no text in its passage {number}; take that out"
        try:
            passage.text.encode()
        except UnicodeEncodeError as error:
            return f"has a broken character at {passage.start + error.start}"
    return None


def carried_columns(passages: list[Passage]) -> dict[str, np.ndarray]:
    return {
        TEXT_COLUMN: np.array([passage.text for passage in passages], TEXT),
        SPAN_COLUMN: np.array([passage.span for passage in passages], TEXT),
    }


def skipped_note(names: list[str]) -> list[str]:
    return [f"Left out, as empty: {counted(len(names), 'text')}, {some(names, 8)}."] if names else []


def describe(row: int, names: Array) -> str:
    name = str(names[row])
    return f"text {row}" if name == str(row) else f"text {row} ({name!r})"


def _is_absent(document: Any) -> bool:
    return is_missing(document) or (isinstance(document, list | tuple) and not document)


def _is_text(document: Any) -> bool:
    if isinstance(document, list | tuple) or getattr(document, "ndim", None) == 1:
        starts_with_text = len(document) > 0 and isinstance(next(iter(document)), str)
        return starts_with_text and all(isinstance(passage, str) or is_missing(passage) for passage in document)
    return isinstance(document, str)


def _of_objects(documents: list[Any]) -> Documents:
    def instances_of(document: Any) -> list[Any]:
        if document is None:
            return []
        return list(document) if isinstance(document, list | tuple) else [document]

    by_document = list(map(instances_of, documents))
    objects = np.fromiter((instance for instances in by_document for instance in instances), object)
    return Documents(objects, {}, np.array(list(map(len, by_document)), np.int64))
