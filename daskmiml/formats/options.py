"""What the caller asks of the readers, and the limits on what they accept."""

import codecs
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Literal, Self

from daskmiml.data.features import folded
from daskmiml.data.labels import Empty
from daskmiml.errors import InputError, check_choice, some
from daskmiml.text.encoder import Encoder

LONGEST_LINE = 16_000_000  # characters
MOST_FEATURES = MOST_LABELS = 100_000
BATCH_BYTES = 8_000_000
LEFT_OUT = "Left out"  # starts the notes that are also warnings

CHOICES = {
    "empty": ("unlabelled", "negative"),
    "blank": ("unknown", "negative"),
    "minus_one": ("unknown", "negative", "positive", "class"),
    "decimal": (".", ","),
}


@dataclass(frozen=True)
class ReadOptions:
    """The options of `daskmiml.read`, whose docstring explains them. None is an option that wasn't given."""

    labels: Any = None
    empty: Empty = None
    bag_column: str | None = None
    labels_column: str | None = None
    label_columns: Sequence[str] | None = None
    feature_columns: Sequence[str] | None = None
    ignore_columns: Sequence[str] | None = None
    instance_id_column: str | None = None
    carry_columns: Sequence[str] | None = None
    label_separator: str | None = None
    blank: str | None = None
    minus_one: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    fill: float | None = None
    label_xml: Any = None
    group_column: str | None = None
    text_column: Sequence[str] | None = None
    encoder: Any = None
    skip_empty: bool | None = None
    label_names: Any = None

    @classmethod
    def checked(cls, given: dict[str, Any]) -> "ReadOptions":
        known = [field.name for field in fields(cls)]
        if strangers := [name for name in given if name not in known]:
            raise InputError(f"there is no reading option {some(strangers)}, only {', '.join(known)}")
        options = cls(**{name: _checked(name, value) for name, value in given.items() if value is not None})
        if options.labels_column is not None and options.label_columns:
            raise InputError(f"give {option('labels_column')} or {option('label_columns')}, not both")
        return options

    def given(self) -> set[str]:
        """An empty list of columns asks for nothing that a source could fail to do."""
        return {name for name, value in vars(self).items() if value is not None and not _is_empty_list(value)}

    def named_columns(self) -> set[str]:
        """Folded."""
        single = [self.bag_column, self.labels_column, self.instance_id_column, self.group_column]
        several = [self.label_columns, self.feature_columns, self.ignore_columns, self.carry_columns, self.text_column]
        return {folded(name) for names in [single, *several] for name in names or () if name is not None}

    def only(self, names: Collection[str]) -> "ReadOptions":
        return replace(self, **dict.fromkeys(self.given() - set(names)))


@dataclass(frozen=True)
class Request:
    """The options, and what the caller knows besides."""

    options: ReadOptions
    other_columns: Sequence[str] = ()  # of the label file while the data is read, and the other way round
    known_features: Sequence[str] = ()  # of the model or store that the data is for
    known_encoder: Encoder | None = None  # likewise
    known_text: Sequence[str] = ()  # the columns that its documents came from
    known_carried: Collection[str] | None = None  # of the store that the data is for
    optional: Collection[str] = ()  # options that another source of the same command may be the one to use
    labels_apart: bool = False  # the labels come as `y`, so that a name such as "class" doesn't make one
    bags_are: Literal["rows", "files"] | None = None  # where the kind of source says so

    def only(self, names: Collection[str]) -> Self:
        return replace(self, options=self.options.only(names))

    @property
    def empty_of_own_labels(self) -> Empty:
        """Labels that a label file replaces raise no question."""
        return self.options.empty if self.options.labels is None else "negative"


# The options that sources can use, in the groups that they come in.
ANY_SOURCE = {"labels", "empty", "label_names"}
OF_TEXT = {"text_column", "encoder", "skip_empty"}
BY_FORMAT = {"header", "delimiter", "decimal", "encoding", "sheet", "label_xml"}
SELECTING: set[str] = {"feature_columns", "label_columns", "ignore_columns", "carry_columns"}
LABEL_CELLS = {"labels_column", "label_columns", "label_separator", "blank", "minus_one"}
LABEL_FILE = LABEL_CELLS | {"bag_column", "group_column", "ignore_columns"}
TABLE = SELECTING | LABEL_FILE | {"instance_id_column", "fill"}


def refuse_unused(request: Request, usable: Collection[str], what: str) -> None:
    for name in sorted(request.options.given() - {*ANY_SOURCE, *usable, *request.optional}):
        raise InputError(f"{option(name)} doesn't apply to {what}")


def option(name: str) -> str:
    """How a message names an option, for Python and the command line alike."""
    return "header= (--header, --no-header)" if name == "header" else f"{name}= (--{name.replace('_', '-')})"


def left_out_note(names: Sequence[str], why: str = "as not features") -> list[str]:
    return [f"{LEFT_OUT}, {why}: {some(names, 8)}."] if names else []


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"has {count:,} {what}, past the limit of {limit:,}")


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list) and not value


def _checked(name: str, value: Any) -> Any:
    if name in CHOICES:
        check_choice(name, value, CHOICES[name])
    elif name.endswith("_columns") or name == "text_column":
        return [str(value)] if isinstance(value, str | int) else [str(column) for column in value]
    elif name.endswith("_column") or name == "sheet":
        return str(value)
    elif name in ("header", "skip_empty") and not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, got {value!r}")
    elif name == "skip_empty":
        return value or None
    elif name == "fill" and not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"fill must be a finite number, got {value!r}")
    elif name == "label_separator" and not (isinstance(value, str) and value):
        raise InputError(f"the {option(name)} must be some text, got {value!r}")
    elif name == "delimiter":
        return _checked_delimiter(value)
    elif name == "encoding":
        return _checked_encoding(value)
    return value


def _checked_delimiter(value: Any) -> str:
    delimiter = "\t" if value in ("\\t", "tab") else str(value)
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(f"the {option('delimiter')} must be one character, got {value!r}")
    return delimiter


def _checked_encoding(value: Any) -> str:
    try:
        name = codecs.lookup(str(value)).name
    except LookupError:
        raise InputError(f"there is no {option('encoding')} called {value!r}") from None
    return "utf-8-sig" if name == "utf-8" else name
