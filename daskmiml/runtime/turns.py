"""Let threads take turns on one object. Its lock is kept apart from it, so that it can still be pickled and cloned."""

import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from daskmiml.runtime.machine import after_fork

Method = TypeVar("Method", bound=Callable[..., Any])

_locks: WeakKeyDictionary[object, AbstractContextManager[bool]] = WeakKeyDictionary()
after_fork(_locks.clear)  # the threads that held them aren't in the child


def turn_of(owner: object) -> AbstractContextManager[bool]:
    return _locks.setdefault(owner, threading.RLock())


def in_turn(method: Method) -> Method:
    @functools.wraps(method)
    def wait_and_call(self: object, *args: Any, **options: Any) -> Any:
        with turn_of(self):
            return method(self, *args, **options)

    return cast(Method, wait_and_call)
