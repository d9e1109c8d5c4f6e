"""What there is to run on: threads, memory, and workers that are fit for the job."""

import logging
import pkgutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from daskmiml import __version__
from daskmiml.errors import ClusterError, InputError
from daskmiml.runtime.machine import active_client, enclosing_worker, memory_limit

if TYPE_CHECKING:
    from distributed import Client

IMPORT_BYTES = 270_000_000  # what a worker holds before its first task
USABLE = 0.8  # of a worker's limit: Dask pauses it there
FRESH_SECONDS = 1.0


@dataclass
class _Known:
    workers: dict[str, Any] = field(default_factory=dict)
    asked_at: float = -FRESH_SECONDS
    passed: set[tuple[str, str]] = field(default_factory=set)  # (check, worker)


_known: WeakKeyDictionary["Client", _Known] = WeakKeyDictionary()


def workers(client: "Client") -> dict[str, Any]:
    """The cluster's workers, once there is one: under a batch system they come later, and are replaced."""
    known = _known.setdefault(client, _Known())
    if time.monotonic() > known.asked_at + FRESH_SECONDS:
        while not (present := client.scheduler_info(n_workers=-1)["workers"]):
            logging.getLogger("daskmiml").warning("Waiting for the cluster to get a worker")
            # An adaptive cluster starts a worker only for a task, so waiting without one would never end.
            client.submit(int, pure=False).result()
        known.workers, known.asked_at = present, time.monotonic()
    for address, version in _ask(client, "version", pkgutil.resolve_name, "daskmiml:__version__").items():
        if version != __version__:
            theirs = f"daskmiml {version}" if isinstance(version, str) else f"no daskmiml ({version})"
            raise ClusterError(f"the worker {address} has {theirs}, but this is {__version__}")
        known.passed.add(("version", address))
    return known.workers


def check_on_workers(name: str, complaint: str, check: Callable[..., Any], *args: Any) -> None:
    """Raise at once if `check` fails on any worker. Each is asked once for each `name`."""
    if (client := active_client()) is None:
        return
    workers(client)
    for address, outcome in _ask(client, name, check, *args).items():
        if isinstance(outcome, Exception):
            check(*args)  # where it fails here too, the worker isn't at fault
            raise ClusterError(f"the worker {address} {complaint}, which all workers must share: {outcome}")
        _known[client].passed.add((name, address))


def thread_count() -> int:
    if enclosing_worker() is not None:
        return 1
    if (client := active_client()) is None:
        return dask.config.get("num_workers", None) or CPU_COUNT
    return sum(worker["nthreads"] for worker in workers(client).values())


def memory_per_thread() -> int:
    """The bytes that one task may count on, for its inputs and its temporaries."""
    limit, threads = _tightest()
    return max(int(limit * USABLE - IMPORT_BYTES) // threads, 1_000_000)


def require_memory(task_bytes: int, job: str) -> None:
    """Refuse a job whose largest task can't fit, before any work is done."""
    limit, threads = _tightest()
    if task_bytes > memory_per_thread():
        need = format_bytes(int((IMPORT_BYTES + threads * task_bytes) / USABLE))
        raise InputError(
            f"{job} needs {need} for each worker of {threads} thread(s), but the limit is {format_bytes(limit)}"
        )


def _tightest() -> tuple[int, int]:
    """The memory limit and threads of the worker with the least for each. On threads, about half of ours."""
    shared_limit = memory_limit() // 2
    if (worker := enclosing_worker()) is not None:
        return worker.memory_manager.memory_limit or shared_limit, worker.state.nthreads
    if (client := active_client()) is None:
        # In a small container, half of the limit would go on the imports alone.
        return min(memory_limit(), shared_limit + IMPORT_BYTES), thread_count()
    limits = [(w["memory_limit"] or shared_limit, w["nthreads"]) for w in workers(client).values()]
    return min(limits, key=lambda pair: (pair[0] * USABLE - IMPORT_BYTES) / pair[1])


def _ask(client: "Client", name: str, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    known = _known[client]
    new = [address for address in known.workers if (name, address) not in known.passed]
    # Asking a worker that has died would hang until the connection times out.
    new = new and [address for address in client.nthreads() if address in new]
    answers = client.run(function, *args, workers=new, on_error="return") if new else {}
    # A worker that has just died has nothing to answer for.
    return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}
