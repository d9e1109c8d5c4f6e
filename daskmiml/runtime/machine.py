"""This process's own means: its memory, its threads, and the Dask client or worker that it belongs to."""

import functools
import importlib.util
import os
import runpy
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

if TYPE_CHECKING:
    from distributed import Client, Worker

_inside: ContextVar[bool] = ContextVar("inside", default=False)
_pool_thread = threading.local()
_clients_of_the_parent: WeakSet["Client"] = WeakSet()


def memory_limit() -> int:
    """The machine's memory, or the container's if that is less."""
    return getattr(sys.modules.get("distributed.system"), "MEMORY_LIMIT", None) or _limit_before_the_import()


@functools.cache
def _limit_before_the_import() -> int:
    """From Dask's one module for it. Importing its whole package would add half a second to every command."""
    package = importlib.util.find_spec("distributed")
    assert package is not None
    return runpy.run_path(str(Path(str(package.origin)).with_name("system.py")))["MEMORY_LIMIT"]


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
    get_worker = _from_distributed("get_worker")
    try:
        return get_worker and get_worker()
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
    client_type = _from_distributed("Client")
    try:
        return client_type and client_type.current()
    except ValueError:
        return None


def _from_distributed(name: str) -> Any:
    """None until the user's program has imported it. An import is slow, and in a forked child it may never end."""
    return getattr(sys.modules.get("distributed"), name, None)


def _forget_the_parents_threads() -> None:
    """A forked child has the parent's pools and client, but not the threads that serve them."""
    thread_pool.cache_clear()
    if (client := _current_client()) is not None:
        _clients_of_the_parent.add(client)


def after_fork(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=reset)


after_fork(_forget_the_parents_threads)
