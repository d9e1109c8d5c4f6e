"""Make and run tasks: on the active `Client` if there is one, otherwise on threads."""

import functools
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

import dask
import dask.threaded
from dask.callbacks import Callback
from dask.delayed import Delayed, delayed
from threadpoolctl import ThreadpoolController

from daskmiml.runtime.machine import active_client, after_fork, is_inside_a_task, thread_pool
from daskmiml.runtime.progress import current_listener, enter_stage
from daskmiml.runtime.resources import thread_count

WINDOW_PER_THREAD = 4  # tasks run together on threads: more leave threads idle less often, and hold more results


def task(function: Callable[..., Any], *args: Any) -> Any:
    """A call to run later. Its key is new each time, so that a rewritten store never meets a stale result."""
    # Dask rebuilds the graphs of tasks that it finds in a list, and so lets go of kept results that they need.
    args = tuple(task(_listed, *arg) if isinstance(arg, list) else arg for arg in args)
    return delayed(function, name=function.__name__.strip("_"), pure=False)(*args)


def _listed(*items: Any) -> list[Any]:
    return list(items)


def constant(value: Any) -> Delayed:
    """A value that travels once, however many tasks use it."""
    return delayed(value, name=f"constant-{uuid.uuid4().hex}", traverse=False)


def share(value: Any, n_tasks: int) -> Delayed:
    """A constant that is sent now, so that many tasks can use it however they are submitted."""
    shared = constant(value)
    if n_tasks > 1 and active_client():
        return keep([shared])[0]
    return shared


def compute(tasks: Sequence[Delayed], stage: str | None = None) -> list[Any]:
    """Run tasks and bring their results here. A named stage reports its progress."""
    enter_stage(stage)
    client = active_client()
    if client is not None:
        from daskmiml.runtime.cluster import gather_from

        return gather_from(client, tasks, stage)
    if is_inside_a_task():
        return list(dask.compute(*tasks, scheduler=dask.get, callbacks=[]))
    with _single_threaded_blas(), _progress(stage):
        return list(dask.compute(*tasks, scheduler=_local_scheduler()))


def _local_scheduler() -> Any:
    """The user's choice in Dask's settings, unless that is threads, or a client that can't be used from here."""
    chosen = dask.config.get("scheduler", None)
    if chosen not in (None, "threads", "threading", "distributed", "dask.distributed"):
        return chosen
    return functools.partial(dask.threaded.get, pool=thread_pool(thread_count()))


def keep(tasks: Sequence[Delayed], stage: str | None = None) -> list[Any]:
    """Run tasks and leave their results where they are, for later tasks. A lost one is computed again."""
    client = active_client()
    if client is None:
        return [constant(result) for result in compute(tasks, stage)]
    from daskmiml.runtime.cluster import run_on

    enter_stage(stage)
    return run_on(client, tasks, stage)


def compute_in_order(
    tasks: Iterable[Delayed], total: int, stage: str | None = None, per_thread: int = WINDOW_PER_THREAD
) -> Iterator[Any]:
    """Yield the results of `total` tasks, making and holding at most a few for each thread at a time."""
    client = active_client()
    listener = current_listener()
    tasks = iter(tasks)
    if client is None:
        results = _compute_in_windows(tasks, per_thread * thread_count())
    else:
        from daskmiml.runtime.cluster import stream_from

        results = stream_from(client, tasks, total)
    for done in range(1, total + 1):
        enter_stage(stage)
        result = next(results)
        if listener and stage:
            listener(stage, done, total)
        yield result


def _compute_in_windows(tasks: Iterator[Delayed], size: int) -> Iterator[Any]:
    while True:
        window = list(islice(tasks, size))
        if not window:
            return
        results = compute(window)
        del window  # tasks hold their inputs, which can be large
        yield from results
        del results  # before the next window's are made


def _progress(stage: str | None) -> Any:
    listener = current_listener()
    if listener is None or stage is None:
        return nullcontext()

    def report(_key: Any, _result: Any, _graph: Any, state: dict[str, Any], _worker: Any) -> None:
        done = len(state["finished"])
        left = sum(len(state[part]) for part in ("ready", "waiting", "running"))
        listener(stage, done, done + left)

    return Callback(posttask=report)


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (the kernels use SciPy's BLAS, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


_limits: list[Any] = []  # the first caller's limit on BLAS, once for each caller that is still inside
_limits_lock = threading.Lock()


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    """Dask supplies the threads. The setting is the process's, so the last caller to leave restores it."""
    with _limits_lock:
        limit = _limits[0] if _limits else _blas().limit(limits=1)
        _limits.append(limit)
    try:
        yield
    finally:
        with _limits_lock:
            _limits.pop()
            if not _limits:
                limit.restore_original_limits()


def _renew_the_lock() -> None:
    """Another thread of the parent may have held it at the fork."""
    global _limits_lock
    _limits_lock = threading.Lock()


after_fork(_renew_the_lock)
