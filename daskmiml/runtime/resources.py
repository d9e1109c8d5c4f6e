"""What there is to run on: threads, memory, and workers that are fit for the job."""

import logging
import pkgutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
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
LEAST_TASK_BYTES = 1_000_000  # so that a limit which the imports use up still gives blocks a size
FRESH_SECONDS = 1.0  # the list of workers is reused this long: asking costs a round trip, but workers come and go


class Capacity(NamedTuple):
    """Of one process that runs tasks."""

    limit_bytes: int
    n_threads: int

    def bytes_per_thread(self) -> float:
        return (self.limit_bytes * USABLE - IMPORT_BYTES) / self.n_threads


class PassedCheck(NamedTuple):
    name: str
    address: str  # of the worker


@dataclass
class _ClusterState:
    """What is known of one client's cluster."""

    workers: dict[str, Any] = field(default_factory=dict)  # by address
    asked_at: float = -FRESH_SECONDS
    passed: set[PassedCheck] = field(default_factory=set)


_states: WeakKeyDictionary["Client", _ClusterState] = WeakKeyDictionary()


def workers(client: "Client") -> dict[str, Any]:
    """The cluster's workers, once there is one: under a batch system they come later, and are replaced."""
    state = _states.setdefault(client, _ClusterState())
    if time.monotonic() > state.asked_at + FRESH_SECONDS:
        state.workers = _wait_for_workers(client)
        state.asked_at = time.monotonic()
    versions = _run_on_unchecked(client, "version", pkgutil.resolve_name, "daskmiml:__version__")
    for address, version in versions.items():
        if version != __version__:
            theirs = f"daskmiml {version}" if isinstance(version, str) else f"no daskmiml ({version})"
            raise ClusterError(f"the worker {address} has {theirs}, but this is {__version__}")
        state.passed.add(PassedCheck(name="version", address=address))
    return state.workers


def check_on_workers(name: str, complaint: str, check: Callable[..., Any], *args: Any) -> None:
    """Raise at once if `check` fails on any worker. Each is asked once for each `name`."""
    client = active_client()
    if client is None:
        return
    workers(client)
    for address, outcome in _run_on_unchecked(client, name, check, *args).items():
        if isinstance(outcome, Exception):
            check(*args)  # where it fails here too, the worker isn't at fault
            raise ClusterError(f"the worker {address} {complaint}, which all workers must share: {outcome}")
        _states[client].passed.add(PassedCheck(name=name, address=address))


def thread_count() -> int:
    if enclosing_worker() is not None:
        return 1
    client = active_client()
    if client is None:
        return dask.config.get("num_workers", None) or CPU_COUNT
    return sum(worker["nthreads"] for worker in workers(client).values())


def memory_per_thread() -> int:
    """The bytes that one task may count on, for its inputs and its temporaries."""
    return max(int(_least_capacity().bytes_per_thread()), LEAST_TASK_BYTES)


def require_memory(task_bytes: int, job: str) -> None:
    """Refuse a job whose largest task can't fit, before any work is done."""
    capacity = _least_capacity()
    if task_bytes > memory_per_thread():
        needed_bytes = int((IMPORT_BYTES + capacity.n_threads * task_bytes) / USABLE)
        raise InputError(
            f"{job} needs {format_bytes(needed_bytes)} for each worker of {capacity.n_threads} thread(s), "
            f"but the limit is {format_bytes(capacity.limit_bytes)}"
        )


def _least_capacity() -> Capacity:
    """That of the worker with the least memory for each thread. On threads, about half of this process's limit."""
    half_limit = memory_limit() // 2
    enclosing = enclosing_worker()
    if enclosing is not None:
        limit = enclosing.memory_manager.memory_limit or half_limit
        return Capacity(limit_bytes=limit, n_threads=enclosing.state.nthreads)
    client = active_client()
    if client is None:
        # In a small container, half of the limit would go on the imports alone.
        limit = min(memory_limit(), half_limit + IMPORT_BYTES)
        return Capacity(limit_bytes=limit, n_threads=thread_count())
    capacities = [
        Capacity(limit_bytes=worker["memory_limit"] or half_limit, n_threads=worker["nthreads"])
        for worker in workers(client).values()
    ]
    return min(capacities, key=Capacity.bytes_per_thread)


def _wait_for_workers(client: "Client") -> dict[str, Any]:
    while True:
        present = client.scheduler_info(n_workers=-1)["workers"]
        if present:
            return present
        logging.getLogger("daskmiml").warning("Waiting for the cluster to get a worker")
        # An adaptive cluster starts a worker only for a task, so waiting without one would never end.
        client.submit(int, pure=False).result()


def _run_on_unchecked(client: "Client", name: str, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    """The result or exception of `function` on each worker that hasn't passed the check `name`, by address."""
    state = _states[client]
    unchecked = [address for address in state.workers if PassedCheck(name=name, address=address) not in state.passed]
    if not unchecked:
        return {}
    # Asking a worker that has died would hang until the connection times out.
    alive = [address for address in client.nthreads() if address in unchecked]
    if not alive:
        return {}
    answers = client.run(function, *args, workers=alive, on_error="return")
    # A worker that has just died has nothing to answer for.
    return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}
