"""Tell whoever listens how far each stage has come, and how long it took. By default nobody does."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]  # the stage, its finished tasks, all its tasks

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def current_listener() -> Listener | None:
    return _listener.get()


class Clock:
    """The seconds spent in each stage. A stage lasts until the next one starts."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._stage = "Opening"
        self._since = time.perf_counter()

    def enter(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[self._stage] = self.seconds.get(self._stage, 0) + now - self._since
        self._stage = stage
        self._since = now


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


@contextmanager
def timing() -> Iterator[Clock]:
    clock = Clock()
    token = _clock.set(clock)
    try:
        yield clock
    finally:
        clock.enter("")  # ends the last stage
        _clock.reset(token)


def enter_stage(stage: str | None) -> None:
    clock = _clock.get()
    if stage and clock:
        clock.enter(stage)
