"""What one row says of its bag's labels, and the labels of all the bags from that."""

import ast
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.labels import NO_LABEL, Labels
from daskmiml.errors import InputError
from daskmiml.formats.options import MOST_LABELS, check_limit, option

BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?"}
ANSWERS = {
    **dict.fromkeys(("1", "+1", "1.0", "1,0", "true", "yes"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no"), 0.0),
    **dict.fromkeys(("-1", "-1.0"), -1.0),
    **dict.fromkeys(BLANKS, np.nan),
}


class Tag(NamedTuple):
    positive: frozenset[str]
    unknown: frozenset[str] = frozenset()


Tags = tuple[np.ndarray, list[Tag | None]]  # each row's place in a list of distinct tags; None says nothing


def tidy(text: Any) -> str:
    """One spelling for what looks the same: no spaces round it, and accents composed."""
    text = str(text).strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def parse_cell(cell: Any, separator: str | None) -> Tag | None:
    """A list of names, or text: names between bars, or a list as Python or JSON prints it."""
    if isinstance(cell, str) and cell.strip()[:1] == "[" and cell.strip()[-1] == "]" and separator is None:
        try:
            cell = list(ast.literal_eval(cell.strip().replace("' '", "', '")))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = cell.strip()
    if cell is None or isinstance(cell, list | tuple):
        return None if cell is None else Tag(frozenset(tidy(name) for name in cell if name is not None) - {""})
    if tidy(cell).lower() in BLANKS:
        return None
    return Tag(frozenset(map(tidy, str(cell).split(separator or "|"))) - {"", NO_LABEL})


def check_separator(cells: Iterable[Any]) -> None:
    """Commas or semicolons may part names or be inside one. Only a bar somewhere settles it."""
    texts = [cell for cell in cells if isinstance(cell, str) and not cell.strip().startswith("[")]
    if not any("|" in text for text in texts) and (odd := [text for text in texts if "," in text or ";" in text]):
        raise InputError(f"the labels {odd[0][:60]!r} may be one name or several; give the {option('label_separator')}")


def matrix_tags(values: np.ndarray, names: Sequence[str]) -> Tags:
    """From rows of 1, 0 or -1, and NaN."""
    states = np.ascontiguousarray(np.where(np.isnan(values), 2, values > 0), np.uint8)
    distinct, codes = np.unique(states.view(f"V{len(names)}").ravel(), return_inverse=True)
    named, tags = np.array(names, object), list[Tag | None]()
    for row in distinct.view(np.uint8).reshape(len(distinct), len(names)):
        tags.append(None if (row == 2).all() else Tag(frozenset(named[row == 1]), frozenset(named[row == 2])))
    return codes, tags


def to_labels(tags: Sequence[Tag | None], names: Sequence[str] | None) -> Labels:
    labels = Labels.from_names([tag and tag.positive for tag in tags], names)
    check_limit(len(labels.names), MOST_LABELS, "labels")
    if not any(tag and tag.unknown for tag in tags):
        return labels
    return replace(labels, unknown=Labels.from_names([tag and tag.unknown for tag in tags], labels.names).positive)
