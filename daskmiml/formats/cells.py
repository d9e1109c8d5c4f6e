"""What an Arrow column holds, and its cells as numbers, vectors, ids or text."""

import json
import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import TEXT

Kind = Literal["number", "vector", "text", "blank"]

NOT_AVAILABLE: set[str] = {"na", "n/a", "#n/a", "<na>", "nan", "null", "?", "--"}
NOT_AVAILABLE |= {"[not available]", "[not applicable]", "[not evaluated]", "[unknown]"}  # as TCGA writes them
_NO_NUMBER = NOT_AVAILABLE | {"none"}
MISSING = ["", " ", "NaN", *sorted({form for word in _NO_NUMBER for form in (word, word.upper(), word.title())})]
NO_TEXT = {"NA", "#N/A", "<NA>", "NaN", "nan", "NULL"}  # as programs write it; "None" or "?" may be an answer
SAMPLED_CELLS = 60
MIXED = {b"daskmiml": b"mixed"}  # marks a column that is text only because its cells were of several kinds

_DIGITS = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
NUMBER = re.compile(rf"{_DIGITS}|[+-]?(?i:inf|infinity|nan)")
# With a unit, a sign or grouped digits. Such a column is still meant as numbers, and reading it names the cell.
LIKE_A_NUMBER = re.compile(r"[^\w\[]*[.,]?\d[\d\s.,'\u2019]*([eE][+-]?\d+)?[^\w\]]*|[+-]?inf")
DOTTED_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.(\d\d|\d{4})|\d{4}\.\d\d\.\d\d")
ONE_NUMBER = re.compile(r"[+-]?(\d+,\d+([eE][+-]?\d+)?|\d{1,3}((,\d{3})+(\.\d+)?|([ .\xa0]\d{3})+(,\d+)?))")
NUMBERS = re.compile(rf"[\[({{]\s*[\[(]?\s*[-+.\d][-+\d\s.,;eEnaif\[\]()]*[\])}}]|{_DIGITS}([\s,;]+{_DIGITS})+")

AMBIGUOUS_VECTORS = {r"[,;] ?[,;]": "a gap", r"^[^.,]*\d,\d+[ ;]+[-+\d]": "commas for decimal points"}


class RowError(InputError):
    """A fault in a row of one batch, whose place in the whole table only the caller knows."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    def placed(self, rows_before: int) -> InputError:
        return InputError(f"row {rows_before + self.row + 1} {self.problem}")


class Coded(NamedTuple):
    """A column as its distinct values, and each row's place among them."""

    codes: np.ndarray
    values: list[Any]

    def take(self, rows: np.ndarray) -> "Coded":
        return Coded(self.codes[rows], self.values)

    @classmethod
    def of(cls, cells: Any) -> "Coded":
        places: dict[Any, int] = {}
        codes = [places.setdefault(cell, len(places)) for cell in cells]
        return cls(np.array(codes, np.int64), list(places))


class Vectors(NamedTuple):
    values: np.ndarray  # (n_instances, n_features)
    sizes: np.ndarray | None  # each row's instances, where a row holds a whole bag


def kind_of(column: pa.ChunkedArray, *, untyped: bool) -> Kind:
    """From a column's first cells. In an `untyped` table, numbers are text too."""
    arrow_type = _plain_type(column.type)
    if pa.types.is_null(arrow_type) or column.null_count == len(column):
        return "blank"
    if getattr(column.type, "extension_name", "") == "pandas.period":
        return "text"
    if _is_numeric(arrow_type):
        return "number"
    if is_list(arrow_type):
        while is_list(arrow_type):
            arrow_type = _plain_type(arrow_type.value_type)
        return "vector" if _is_numeric(arrow_type) else "text"
    if not is_text(arrow_type):
        return "text"
    said = filled_cells(column[:SAMPLED_CELLS])
    said = said if len(said) == SAMPLED_CELLS else filled_cells(column)[:SAMPLED_CELLS]
    if not said:
        return "blank"
    n_vectors = sum(map(is_vector, said))
    if 2 * n_vectors > len(said):
        return "vector"
    n_numbers = sum(bool(LIKE_A_NUMBER.fullmatch(cell)) and not DOTTED_DATE.fullmatch(cell) for cell in said)
    return "number" if untyped and 2 * n_numbers >= len(said) else "text"


def filled_cells(column: pa.ChunkedArray) -> list[str]:
    """As text, without those that are blank or say that the value is missing."""
    cells = (str(cell).strip() for cell in column.to_pylist() if cell is not None)
    return [cell for cell in cells if cell and cell.lower() not in _NO_NUMBER]


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(NUMBER.fullmatch(cell.strip().replace(",", ".", 1))) and cell.strip().lower() != "nan"


def is_vector(cell: str) -> bool:
    return bool(NUMBERS.fullmatch(cell.strip())) and not ONE_NUMBER.fullmatch(cell.strip())


def is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def holds_strings(arrow_type: pa.DataType) -> bool:
    """One in each cell, or a list of them."""
    plain = _plain_type(arrow_type)
    return is_text(_plain_type(plain.value_type) if is_list(plain) else plain)


def is_list(arrow_type: pa.DataType) -> bool:
    return hasattr(arrow_type, "value_field")


def distinct(column: pa.ChunkedArray) -> Coded:
    """Single values become text, and lists and structures their JSON."""
    if pa.types.is_nested(_plain_type(column.type)):
        return Coded.of(None if cell is None else json.dumps(cell, default=str) for cell in column.to_pylist())
    if column.type == pa.uuid():
        return Coded.of(cell and str(cell) for cell in column.to_pylist())
    if _plain_type(column.type) in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(column.type):
        return Coded.of(cell and cell.decode(errors="backslashreplace") for cell in column.to_pylist())
    coded = column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
    return Coded(coded.indices.to_numpy(), coded.dictionary.to_pylist())


def ids(column: pa.ChunkedArray, *, verbatim: bool) -> Coded:
    cells = distinct(whole_if_possible(column))
    if not column.null_count and (verbatim or _are_tidy(column)):
        return cells
    names = ["" if cell is None else tidy(cell) for cell in cells.values]
    if "" in names:
        raise RowError(int(np.argmax(cells.codes == names.index(""))), "has no bag id")
    return Coded(cells.codes, names)


def groups(column: pa.ChunkedArray, *, verbatim: bool) -> Coded:
    return group_names(distinct(whole_if_possible(column)), verbatim=verbatim)


def group_names(cells: Coded, *, verbatim: bool) -> Coded:
    """Empty where a cell names no group."""
    names = [cell or "" for cell in cells.values]
    if not verbatim:
        names = ["" if name.lower() in _NO_NUMBER else name for name in map(tidy, names)]
    return Coded(cells.codes, names)


def documents(table: pa.Table, name: str) -> np.ndarray:
    """Objects: a string, a list of strings or None for each row."""
    column = table[name]
    cells = column.to_pylist() if holds_strings(column.type) else texts(column).tolist()
    if table.schema.field(name).metadata == MIXED:
        cells = list(map(_list_of_passages, cells))
    said = (None if isinstance(cell, str) and cell in NO_TEXT else cell for cell in cells)
    return np.fromiter(said, object, len(cells))


def _list_of_passages(cell: str | None) -> Any:
    """Among strings, a list has become its JSON."""
    if cell is None or not cell.startswith(('["', "[]")):
        return cell
    try:
        return [passage if passage is None else str(passage) for passage in json.loads(cell)]
    except ValueError:
        return cell


def instance_ids(column: pa.ChunkedArray, *, verbatim: bool) -> np.ndarray:
    if pa.types.is_integer(column.type) and column.type != pa.uint64() and not column.null_count:
        return column.to_numpy().astype(np.int64)
    return texts(column) if verbatim else np.strings.strip(texts(column))


def texts(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_integer(column.type) and not column.null_count:
        return column.to_numpy().astype(TEXT)
    return np.array(["" if cell is None else str(cell) for cell in column.to_pylist()], TEXT)


def numbers(column: pa.ChunkedArray, name: str, decimal: str = ".") -> pa.ChunkedArray:
    """As float64, with null where a value is missing."""
    if not is_text(_plain_type(column.type)):
        if not (_is_numeric(_plain_type(column.type)) or pa.types.is_null(column.type)):
            raise RowError(0, f"has {column.type} values in {name!r}, which aren't numbers")
        return column.cast(_plain_type(column.type)).cast(pa.float64(), safe=False)
    text = pc.utf8_trim(column.cast(pa.string()), " \t")
    text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
    pattern = NUMBER.pattern if decimal == "." else NUMBER.pattern.replace(r"\.", ",")
    first_wrong = pc.index(pc.match_substring_regex(text, f"^({pattern})$"), False).as_py()
    if first_wrong >= 0:
        raise RowError(first_wrong, f"has {text[first_wrong].as_py()[:40]!r} in {name!r}, which isn't a number")
    return pc.replace_substring(text, ",", ".").cast(pa.float64())


def vectors(column: pa.ChunkedArray, name: str) -> Vectors:
    """From a list of numbers in each row, or a list of such lists, or either as text."""
    cells = column.combine_chunks()
    if isinstance(cells.type, pa.FixedShapeTensorType) and len(cells.type.shape) == 2 and not cells.null_count:
        tensor = cells.to_numpy_ndarray()
        return Vectors(_floats(tensor.reshape(-1, tensor.shape[2])), np.full(len(cells), tensor.shape[1]))
    cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    cells = cells if is_list(cells.type) else _split(cells.cast(pa.string()), name)
    if not is_list(cells.type.value_type):
        return Vectors(_matrix(cells, np.arange(len(cells)), name), None)
    sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
    if not sizes.all():
        raise RowError(int(sizes.argmin()), f"has no instance in {name!r}; every bag needs one")
    return Vectors(_matrix(cells.flatten(), np.repeat(np.arange(len(cells)), sizes), name), sizes)


def _split(text: pa.Array, name: str) -> pa.Array:
    for pattern, problem in AMBIGUOUS_VECTORS.items():
        row = pc.index(pc.match_substring_regex(text, pattern), True).as_py()
        if row >= 0:
            raise RowError(row, f"has {problem} in the vector in {name!r}")

    def numbers_in(cells: pa.Array) -> pa.Array:
        inside = pc.utf8_trim(cells, "[](){}, \t\r\n")
        for separator in ",;":  # several times faster than splitting at a pattern
            inside = pc.replace_substring(inside, separator, " ")
        return pc.ascii_split_whitespace(inside)

    if not pc.any(pc.match_substring_regex(text, r"^\s*\[\s*\[")).as_py():
        return numbers_in(text)
    instances = pc.split_pattern_regex(text.fill_null(""), r"\][\s,]*\[")
    return pa.ListArray.from_arrays(instances.offsets, numbers_in(instances.flatten()))


def _matrix(lists: pa.Array, rows: np.ndarray, name: str) -> np.ndarray:
    """`rows` has each list's row in the table, for messages."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    odd = (lengths != lengths[:1]) | (lengths == 0)
    if odd.any():
        raise RowError(int(rows[odd.argmax()]), f"has {lengths[odd.argmax()]} numbers in {name!r}, unlike the others")
    width = int(lengths.max(initial=0))
    flat = lists.flatten()
    if not pa.types.is_floating(flat.type):
        try:
            flat = _as_numbers(flat, name)
        except RowError as error:
            raise RowError(int(rows[error.row // width]), error.problem) from None
    return flat.to_numpy(zero_copy_only=False).reshape(len(lists), width)


def _as_numbers(flat: pa.Array, name: str) -> pa.Array:
    try:
        return flat.cast(pa.float64(), safe=False)
    except pa.ArrowException:  # the careful way allows for missing values, and finds the cell
        return numbers(pa.chunked_array([flat]), name).combine_chunks()


def _are_tidy(column: pa.ChunkedArray) -> bool:
    """As most ids are, which spares a look at each."""
    if not is_text(column.type):
        return pa.types.is_integer(column.type)
    return pc.all(pc.match_substring_regex(column.cast(pa.string()), "^[!-~](?:[ -~]*[!-~])?$")).as_py()


def _floats(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "f" else values.astype(float)


def whole_if_possible(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas turns ids into floats where one is missing, and Arrow would print a large one as 1e+10."""
    try:
        return column.cast(pa.int64()) if pa.types.is_floating(column.type) else column
    except pa.ArrowInvalid:
        return column


def _plain_type(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(arrow_type):
        return arrow_type.value_type
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def _is_numeric(arrow_type: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(arrow_type) for test in tests)
