"""Everything that needs `distributed`: starting or joining a cluster, and running tasks on one."""

import json
import logging
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import dask
from dask.delayed import Delayed
from dask.utils import parse_bytes
from distributed import Client, KilledWorker, LocalCluster, as_completed, futures_of

from daskmiml.errors import ClusterError, InputError
from daskmiml.runtime.progress import current_listener
from daskmiml.runtime.resources import IMPORT_BYTES, thread_count, workers

# Dask's own setting hands every freed array back to the system, and faulting it in again halves the speed.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": 8_000_000, "MALLOC_TRIM_THRESHOLD_": 32_000_000}
# Ctrl-C reaches the workers too. The driver stops them in good order.
IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
CONNECT_SECONDS = 10  # longer would wait out a slower scheduler, and be slower to report a wrong address
TASKS_PER_THREAD = 1.5  # under way at once: more than one so that no thread waits, and few since results take memory
MESSAGE_CHARACTERS = 200  # of Dask's own reason for a failure, which can be long


class Submitted(NamedTuple):
    task: Delayed  # held, since its inputs must outlive the scheduler's reading of it
    result: Delayed


@contextmanager
def local_cluster(n_workers: int, memory_limit: str | None = None) -> Iterator[Client]:
    """Single-threaded worker processes that listen on loopback only."""
    try:
        limit = parse_bytes(memory_limit) if memory_limit else "auto"
    except ValueError:
        raise InputError(f"the memory limit must be a size such as 750MB, got {memory_limit!r}") from None
    if isinstance(limit, int) and limit < IMPORT_BYTES:
        raise InputError(f"a worker needs {IMPORT_BYTES // 10**6} MB just to start, but the limit is {memory_limit}")
    with (
        dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in MALLOC.items()}),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            preload=[IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def connect(address: str | None, scheduler_file: str | None = None) -> Client:
    try:
        if scheduler_file:  # `Client` would wait for ever for a file that isn't there
            address = json.loads(Path(scheduler_file).read_text())["address"]
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, KeyError) as error:
        raise ClusterError(f"no Dask scheduler answers at {scheduler_file or address}: {error}") from error


def run_on(client: Client, tasks: Sequence[Delayed], stage: str | None) -> list[Delayed]:
    """Run tasks to their end, raising the first failure as soon as it happens."""
    results = _submit(client, tasks)
    futures = futures_of(results)
    listener = current_listener()
    with _plain_failures():
        # Only these tasks are counted. Dask's own progress feed counts their inputs too, but hangs if a worker dies.
        for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
            if future.status != "finished":
                future.result()
            if listener and stage:
                listener(stage, done, len(futures))
    return results


def gather_from(client: Client, tasks: Sequence[Delayed], stage: str | None) -> list[Any]:
    """Run tasks and bring their results here. Only to report progress is each one waited for."""
    results = run_on(client, tasks, stage) if stage and current_listener() else _submit(client, tasks)
    with _plain_failures():
        return client.gather([futures_of(result)[0] for result in results])


def stream_from(client: Client, tasks: Iterator[Delayed], total: int) -> Iterator[Any]:
    """Each result in turn, with just enough tasks under way to keep the threads busy as workers come and go."""
    under_way: deque[Submitted] = deque()
    for _ in range(total):
        wanted = int(TASKS_PER_THREAD * thread_count()) + 1
        fresh = list(islice(tasks, max(wanted - len(under_way), 0)))
        under_way.extend(Submitted(task=each, result=_submit(client, [each])[0]) for each in fresh)
        with _plain_failures():
            result = futures_of(under_way[0].result)[0].result()
        under_way.popleft()
        yield result


def _submit(client: Client, tasks: Sequence[Delayed]) -> list[Delayed]:
    workers(client)  # waits for one, and checks their versions
    with warnings.catch_warnings():
        # Arrays in memory travel in the graph on purpose: scattered ones would die with their worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.persist(list(tasks), optimize_graph=False)


@contextmanager
def _plain_failures() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(f"workers kept dying in the task {error.task}; they may need more memory") from error
    except CancelledError as error:
        reason = " ".join(str(error).split())
        raise ClusterError(f"the cluster dropped the job: {reason[:MESSAGE_CHARACTERS]}") from error
