"""Tell whether a table holds raw documents, and in which column."""

import re
from statistics import mean

import pyarrow as pa

from daskmiml.errors import InputError, some
from daskmiml.formats import cells, names
from daskmiml.formats.families import largest_family
from daskmiml.formats.names import is_a
from daskmiml.formats.options import option
from daskmiml.formats.schema import Column

PROSE_LENGTH = 30  # characters in a cell, on average. Names, dates and categories have fewer.
PROSE = re.compile(r"\w\s+\w|[^\x00-\u0dff]{4}")  # words with spaces, or a script that needs none
MOST_NUMBERS_ABOUT_A_TEXT = 8  # more numeric columns than this are features, whatever stands beside them


def find_text_column(candidates: list[Column], numbers: list[Column], *, is_expected: bool) -> str | None:
    """`numbers` would be the features otherwise. Text `is_expected` if there is an encoder to read it with."""
    if not is_expected and _are_features(numbers):
        return None
    measured = [column.name for column in numbers if not column.holds_marks]
    in_doubt = [] if is_expected else [name for name in measured if not is_a(names.ABOUT_A_TEXT, name)]

    texts = list(filter(_holds_strings, candidates))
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
