"""This process's own means: its memory, its threads, and the Dask client or worker that it belongs to."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from distributed import Client, Worker

_inside: ContextVar[bool] = ContextVar("inside", default=False)
_pool_thread = threading.local()
_clients_of_the_parent: WeakSet["Client"] = WeakSet()


def memory_limit() -> int:
    """The machine's memory, or the container's if that is less."""
    from distributed import system

    return system.MEMORY_LIMIT


def available_memory() -> int:
    import psutil

    return min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss)


@contextmanager
def inside_a_task() -> Iterator[None]:
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)


def is_inside_a_task() -> bool:
    """Then tasks run on the spot: waiting for others from within one could stall every thread."""
    return _inside.get() or hasattr(_pool_thread, "marked") or enclosing_worker() is not None


def enclosing_worker() -> "Worker | None":
    """The worker whose task is calling us, as under joblib's Dask backend."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def active_client() -> "Client | None":
    """The client to run tasks on, if there is one that can be waited for."""
    client = None if is_inside_a_task() else _current_client()
    if client is None or client in _clients_of_the_parent:
        return None
    # A thread that a task has started isn't known as a task, but it finds its worker's own client.
    return None if client.id.startswith("Client-worker-") else client


@functools.cache
def thread_pool(n_threads: int) -> ThreadPoolExecutor:
    """Our own, because Dask's has no threads left after a fork and doesn't know it."""
    return ThreadPoolExecutor(n_threads, "daskmiml", initializer=_mark_pool_thread)


def _mark_pool_thread() -> None:
    _pool_thread.marked = True


def _current_client() -> "Client | None":
    if "distributed" not in sys.modules:  # then there is none, and importing it is slow
        return None
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None


def _forget_the_parents_threads() -> None:
    """A forked child has the parent's pools and client, but not the threads that serve them."""
    thread_pool.cache_clear()
    if (client := _current_client()) is not None:
        _clients_of_the_parent.add(client)


def after_fork(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=reset)


after_fork(_forget_the_parents_threads)
