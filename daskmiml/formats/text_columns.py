"""Tell whether a table holds raw documents, and in which column."""

import re
from statistics import mean
from typing import TYPE_CHECKING

import pyarrow as pa

from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats import cells, names
from daskmiml.formats.families import largest_family
from daskmiml.formats.names import is_a
from daskmiml.formats.options import OF_TEXT, option
from daskmiml.formats.schema import Column, as_list
from daskmiml.text.passages import SPAN_COLUMN, TEXT_COLUMN

if TYPE_CHECKING:
    from daskmiml.formats.resolving import Resolver


PROSE_LENGTH = 30  # characters in a cell, on average. Names, dates and categories have fewer.
PROSE = re.compile(r"\w\s+\w|[^\x00-\u0dff]{4}")  # words with spaces, or a script that needs none
MOST_NUMBERS_ABOUT_A_TEXT = 8  # more numeric columns than this are features, whatever stands beside them


def find_text(resolver: "Resolver") -> None:
    """Give the columns of raw documents their role, if the source has those and not features."""
    request = resolver.request
    of_text = (request.options.given() & OF_TEXT) - set(request.optional)
    of_features = request.options.given() & {"feature_columns", "fill"}
    text = resolver.picks["text_column"]
    if text and of_features:
        raise InputError(f"give {option('text_column')} or {option(min(of_features))}, not both")
    if not (text or of_features or resolver.known_features or resolver.declared.complete):
        text = _as_before(resolver) or as_list(
            _guess(resolver, is_expected=bool(of_text) or request.known_encoder is not None)
        )
    if not text and of_text and not resolver.declared.encoder:
        advice = f"if it has one, give {option('text_column')}"
        raise InputError(f"has no column of documents, so {option(min(of_text))} doesn't apply; {advice}")
    if not text:
        return

    schema = resolver.schema
    schema.text = resolver.take(text)
    schema.encoder = None  # of an export that is to be embedded anew
    # The passages are carried anyway, and their two names are taken.
    carried = {column: name for column, name in schema.carried.items() if column not in text}
    taken = (TEXT_COLUMN, SPAN_COLUMN)
    schema.carried = {column: f"{name}_" if name in taken else name for column, name in carried.items()}


def claim_the_documents_id(resolver: "Resolver") -> str | None:
    """A row is a document, so a column such as doc_id or filename can only name it."""

    first = next((name for name in resolver.columns if not is_a(names.GROUP_WORD, name)), None)

    def names_a_document(name: str) -> bool:
        column = resolver.columns[name]
        if is_a(names.ROW_NUMBER, name) or column.kind in ("vector", "blank") or resolver.is_a_label(name):
            return False
        is_of_several = is_a(names.GROUP_WORD, name) or is_a(names.ANNOTATION, name) or column.repeats()
        is_a_leading_id = name == first and is_a(names.IDENTIFIER, name)
        return is_a(names.DOCUMENT_ID, name) or (is_a_leading_id and not is_of_several)

    found = next(filter(names_a_document, resolver.guessable()), None)
    for name in resolver.take(as_list(found)):
        resolver.schema.notes.append(f"Took {name!r} for the documents' ids.")
    return found


def _as_before(resolver: "Resolver") -> list[str]:
    """The columns that the model's or the store's documents came from. A lone title of those isn't the document."""
    known = set(map(folded, resolver.request.known_text))
    present = [name for name in resolver.free if folded(name) in known and name not in resolver.picks.owners]
    return present if len(present) > 1 or len(present) == len(known) else []


def _guess(resolver: "Resolver", *, is_expected: bool) -> str | None:
    def is_open(name: str) -> bool:
        return name not in resolver.picks.owners and not resolver.is_a_label(name)

    data = [resolver.columns[name] for name in filter(is_open, resolver.data_columns())]
    numbers = [column for column in data if column.kind in ("number", "vector")]
    return _the_text(
        [resolver.columns[name] for name in filter(is_open, resolver.free)], numbers, is_expected=is_expected
    )


def _the_text(candidates: list[Column], numbers: list[Column], *, is_expected: bool) -> str | None:
    """`numbers` would be the features otherwise. Text `is_expected` if there is an encoder to read it with."""
    if not is_expected and _are_features(numbers):
        return None
    measured = [column.name for column in numbers if not column.holds_marks]
    in_doubt = [] if is_expected else [name for name in measured if not is_a(names.ABOUT_A_TEXT, name)]

    texts = [column for column in candidates if _holds_strings(column) and not column.holds_dates]
    named = [column for column in texts if is_a(names.TEXT, column.name)]
    found = [column.name for column in named if names.words(column.name) == "text"]
    found = found or [column.name for column in named if _is_prose(column)]
    if in_doubt:
        if found and any(_is_prose(column) for column in named):
            settle = f"give {option('text_column')} or {option('feature_columns')}"
            raise InputError(f"may be the documents in {found[0]!r}, or the features {some(in_doubt)}; {settle}")
        return None
    found = found or [column.name for column in texts if _is_prose(column)] or [column.name for column in named]
    found = [name for name in found if not is_a(names.TITLE, name)] or found
    if len(found) > 1:
        raise InputError(f"may have its documents in any of {some(found, 6)}; name them in {option('text_column')}")
    return next(iter(found), None)


def _are_features(numbers: list[Column]) -> bool:
    measured = [column for column in numbers if not column.holds_marks]
    has_vectors = any(column.kind == "vector" for column in numbers)
    has_a_family = bool(largest_family([column.name for column in numbers]))
    return has_vectors or has_a_family or len(measured) > MOST_NUMBERS_ABOUT_A_TEXT


def _holds_strings(column: Column) -> bool:
    if column.sample is None or column.kind not in ("text", "blank"):
        return False
    return cells.holds_strings(column.sample.type) or pa.types.is_null(column.sample.type)


def _is_prose(column: Column) -> bool:
    said = column.first_cells()
    n_of_words = sum(bool(PROSE.search(cell)) for cell in said)
    return bool(said) and mean(map(len, said)) >= PROSE_LENGTH and 2 * n_of_words >= len(said)
