"""The errors that a user can mend. Each message is one line that names the cause and the place."""

from collections.abc import Collection
from importlib import import_module
from itertools import islice
from numbers import Integral, Real
from typing import Any


class DaskMIMLError(Exception):
    """Base of the errors that the command line prints without a traceback."""


class InputError(DaskMIMLError, ValueError):
    """Data, labels, a parameter or a path can't be used as given."""


class StoreError(DaskMIMLError):
    """Something stored is missing, damaged, unfinished or too new."""


class ClusterError(DaskMIMLError):
    """The cluster can't be reached, or can't run the job."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")


def check_between(name: str, value: object, low: float, high: float, *, ends: bool = False) -> None:
    """`ends` admits the bounds themselves."""
    if not isinstance(value, Real) or not (low < float(value) < high or (ends and value in (low, high))):
        raise InputError(f"{name} must be a number between {low:g} and {high:g}, got {value!r}")


def some(names: Collection[object], most: int = 3) -> str:
    """The first few of many names, for a message."""
    shown = ", ".join(repr(str(name)[:60]) for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def require(module: str, extra: str) -> Any:
    """Import what an extra brings."""
    try:
        return import_module(module)
    except ImportError as error:
        raise DaskMIMLError(f'this needs {module}; in the daskmiml folder run: pip install ".[{extra}]"') from error


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
