"""Everything that needs `distributed`: starting or joining a cluster, and running tasks on one."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dask.delayed import Delayed
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, futures_of, wait
from distributed.diagnostics.progressbar import ProgressBar

from daskmiml.errors import ClusterError, InputError
from daskmiml.runtime.blocks import IMPORT_BYTES
from daskmiml.runtime.progress import Listener, current_listener


@contextmanager
def local_cluster(workers: int, memory_limit: str | None = None) -> Iterator[Client]:
    """Single-threaded worker processes that listen on loopback only."""
    try:
        limit = parse_bytes(memory_limit) if memory_limit else "auto"
    except ValueError:
        raise InputError(f"the memory limit must be a size such as 750MB, got {memory_limit!r}") from None
    if isinstance(limit, int) and limit < IMPORT_BYTES:
        raise InputError(f"a worker needs {IMPORT_BYTES // 10**6} MB just to start, but the limit is {memory_limit}")
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def connect(address: str) -> Client:
    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ClusterError(f"no Dask scheduler answers at {address}: {error}") from error


def run_on(client: Client, tasks: Sequence[Delayed], stage: str | None) -> list[Delayed]:
    """Run tasks to their end, raising the first failure."""
    with warnings.catch_warnings():
        # Arrays in memory travel in the graph on purpose: scattered ones would die with their worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        results = client.persist(list(tasks), optimize_graph=False)
    futures, listener = futures_of(results), current_listener()
    if listener and stage and futures:
        client.sync(_Feed(futures, stage, listener).listen)
    wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
    return results


def gather_from(client: Client, tasks: Sequence[Delayed], stage: str | None) -> list[Any]:
    return client.gather([futures_of(result)[0] for result in run_on(client, tasks, stage)])


class _Feed(ProgressBar):
    """Passes the scheduler's count of finished tasks to a listener."""

    def __init__(self, futures: list[Any], stage: str, listener: Listener) -> None:
        super().__init__(futures, futures[0].client.scheduler.address, interval="50ms")
        self.stage, self.listener = stage, listener

    def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
        self.listener(self.stage, all - remaining, all)
