"""What one cell of labels lists. Every source's cells, in files and in Python, are parsed here."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from daskmiml.errors import InputError

NO_LABEL = "(none)"  # as text, a bag that is known to have no label
BRACKETED = re.compile(r"\[[^|]*\]|\[\s*['\"].*\]|\{.*\}|\(\s*(['\"].*|[-\d\s,]*,[-\d\s]*)?\)|set\(\)", re.DOTALL)
BARE_LIST = re.compile(r"\[([^][{}()'\"]*)\]|\{([^][{}()'\":=]*)\}")  # as Spark and PostgreSQL print one
CODE = re.compile(r"(c|list|array|frozenset|np\.\w+|\w*Dict)\(.*\)|[\[{]\s*['\"{\[\\].*|#[A-Z/0]+[!?]", re.DOTALL)
QUOTED_NAME = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
NUMPY_NAMES = re.compile(rf"\[\s*(?:(?:{QUOTED_NAME})\s*)+\]")  # NumPy prints no commas
NUMPY_ITEM = re.compile(rf"np\.\w+\(({QUOTED_NAME}|[^()]*)\)|np\.(True|False)_")  # inside one of Python's lists
NUMBERS = re.compile(r"((?:[-+]?(?:\d+\.?\d*|\.\d+)|nan|True|False)(\s+|$))+")
# fastText's and Stack Exchange's ways to list names. The group is one name.
WRAPPED_NAMES = (re.compile(r"__label__(\S+)\s*"), re.compile(r"<([^<>\s]+)>"))

Items = tuple[Any, ...]  # names, or numbers whose meaning depends on the other cells


def tidy(text: Any) -> str:
    """One spelling for what looks the same: no spaces round it, and accents composed."""
    text = str(text).strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def is_missing(cell: Any) -> bool:
    """None, or what pandas puts for it."""
    return not isinstance(cell, str | Iterable) and str(cell) in ("None", "nan", "<NA>")


def is_printed_list(text: str) -> bool:
    return bool(BRACKETED.fullmatch(text.strip()))


def parse_cell(cell: Any, separator: str | None = None) -> Items | None:
    """The cell's items, or None if it says nothing. Text is names between bars, or a list as programs print one."""
    if isinstance(cell, bytes):
        cell = cell.decode()
    if is_missing(cell):
        return None
    if not isinstance(cell, str):
        return _items_of(cell, cell)
    text = cell.strip()
    if not text:
        return None
    if is_printed_list(text):
        return _items_of(_printed(text), text)
    if CODE.fullmatch(text):
        raise _unknown_structure(text)
    for wrapped in WRAPPED_NAMES:
        if not wrapped.sub("", text):
            return tuple(wrapped.findall(text))
    names = (name.strip() for name in text.split(separator or "|"))
    return tuple(name for name in names if name not in ("", NO_LABEL))


def as_cell(names: Sequence[str]) -> str:
    """The text that `parse_cell` reads as these names: between bars, or in JSON where that wouldn't come back."""
    plain = "|".join(names) or NO_LABEL
    with suppress(InputError):
        if parse_cell(plain) == tuple(names):
            return plain
    return json.dumps(list(names), ensure_ascii=False)


def _printed(text: str) -> Any:
    if text.startswith(("[np.", "(np.", "{np.")):
        text = NUMPY_ITEM.sub(lambda found: found[1] or found[2], text)
    if NUMPY_NAMES.fullmatch(text):
        text = "[" + ", ".join(re.findall(QUOTED_NAME, text)) + "]"
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    bare = BARE_LIST.fullmatch(text)
    if bare is None or "..." in text or "\\" in text:
        raise _unknown_structure(text)
    inside = (bare[1] or bare[2] or "").strip()
    spaced = inside.replace(",", " ")
    if NUMBERS.fullmatch(spaced):
        return [json.loads(word.lower()) if word in ("True", "False") else float(word) for word in spaced.split()]
    return [name.strip() for name in inside.split(",")]


def _items_of(value: Any, cell: Any) -> Items:
    if isinstance(value, Mapping):
        if value and set(value) != {"choices"}:  # Label Studio's wrapping is the only one known
            raise _unknown_structure(cell)
        value = value.get("choices") or ()
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if any(item is ... or (isinstance(item, Iterable) and not isinstance(item, str)) for item in items):
        raise _unknown_structure(cell)
    return items


def _unknown_structure(cell: Any) -> InputError:
    return InputError(
        f"the labels {str(cell)[:60]!r} have a structure that isn't known; give a list of names, or names between bars"
    )
