"""Columns that are features together: numbered ones, a vector, or a vocabulary."""

from collections import Counter
from itertools import dropwhile

from daskmiml.data.features import folded
from daskmiml.errors import InputError, some
from daskmiml.formats import names
from daskmiml.formats.names import is_a, stem
from daskmiml.formats.options import option
from daskmiml.formats.schema import Column

VOCABULARY_WORDS = 30  # fewer columns named by plain words may well be measurements


def largest_family(columns: list[str]) -> list[str]:
    """The most columns whose names differ only in a number, if there are two."""
    sizes = Counter(stem(name) for name in columns)
    families = [family for family, size in sizes.most_common() if size > 1]
    if {"x#", "y#"} < set(families) and sizes["x#"] == sizes["y#"]:  # the corners of a box
        families = [family for family in families if family not in ("x#", "y#")]
    return [name for name in columns if stem(name) in families[:1]]


def the_vector(vectors: list[str], numbered: list[str]) -> str:
    usual = [name for name in vectors if folded(name.rpartition("/")[2]) in names.VECTOR_NAMES]
    candidates = usual or vectors + [name for name in numbered[:1] if not names.suggests_a_place(name)]
    if len(candidates) > 1:
        raise InputError(f"may have its features in any of {some(candidates, 6)}; give {option('feature_columns')}")
    return candidates[0]


def vocabulary(columns: list[Column]) -> set[str]:
    """Many columns that are named by words and mostly 0 are word counts, among which "bag" is just a word."""
    inner = list(dropwhile(_may_have_a_role, columns))
    inner = list(dropwhile(_may_have_a_role, reversed(inner)))
    words = [column for column in inner if column.kind == "number" and column.name.isalpha()]
    if len(words) < VOCABULARY_WORDS:
        return set()
    said = [cell for column in words[:VOCABULARY_WORDS] for cell in column.first_cells()]
    n_zeros = sum(not cell.strip("0.,") for cell in said)
    return {column.name for column in words} if 3 * n_zeros >= len(said) else set()


def _may_have_a_role(column: Column) -> bool:
    """Ids, labels and the like stand at either end of a table."""
    patterns = (names.ROW_NUMBER, names.BOOKKEEPING, names.TARGET, names.POSITION)
    is_named_so = names.names_a_role(column.name) or any(is_a(pattern, column.name) for pattern in patterns)
    return column.kind != "number" or is_named_so or names.suggests_an_id(column.name)
