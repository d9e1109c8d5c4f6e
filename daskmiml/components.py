"""The types that can be saved. Each has a tag and a version of its own, so its class and module may be renamed.

Loading builds only these, and so runs no code from a file.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

T = TypeVar("T", bound=type)


class Component(NamedTuple):
    tag: str
    version: int  # raise it whenever the fields change, and migrate the earlier ones
    type: type
    large_fields: tuple[str, ...]  # arrays that grow with the corpus, and stay on disk when loaded


BY_TAG: dict[str, Component] = {}
BY_TYPE: dict[type, Component] = {}


def component(tag: str, *, version: int = 1, large_fields: tuple[str, ...] = ()) -> Callable[[T], T]:
    """Mark a named tuple, a dataclass, or a class with `_to_fields` and `_from_fields`, as one that can be saved."""

    def register(cls: T) -> T:
        BY_TAG[tag] = BY_TYPE[cls] = Component(tag, version, cls, large_fields)
        return cls

    return register
