"""Where the descent finds its batches' instances: in one task, in blocks that workers keep, or read at each step."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.data.regroup import bags_within, offsets_within
from daskmiml.features.readouts import ReadoutPool, ReadoutSpace
from daskmiml.kernels.soft_maximum import Instances
from daskmiml.members.descent import Learned, Targets, descend
from daskmiml.runtime.arrays import block, row_bytes
from daskmiml.runtime.blocks import BLOCK_BYTES, BLOCKS_IN_MEMORY, cut_bags
from daskmiml.runtime.resources import memory_per_thread, thread_count
from daskmiml.runtime.tasks import compute, compute_in_order, constant, keep, share, task

KEPT_SHARE = 0.25  # of the threads' memory, for features; the rest is for the other candidates' work and for tasks
MOST_KEPT_BYTES = 1_000_000_000  # for each thread, however much it has, so that a fit never crowds out other programs
STAGE = "Learning from whole bags"


def learn(space: ReadoutSpace, batches: Sequence[Bags], targets: Sequence[Targets], n_outputs: int) -> Learned:
    """`descend`, in the quickest way that the memory allows. Every way gives the same result."""
    n_instances = sum(len(bags.instance_column) for bags in batches)
    feature_bytes = 4 * n_instances * space.pool.n_features
    instance_bytes = n_instances * row_bytes(batches[0].instance_column)
    if max(feature_bytes, instance_bytes) <= min(BLOCK_BYTES, memory_per_thread() // BLOCKS_IN_MEMORY):
        # Steps this small would take less time than their tasks.
        pool = constant(space.pool)
        held = [_instances(bags, slice(0, len(bags.instance_column)), pool) for bags in batches]
        (learned,) = compute([task(descend, constant(space), held, constant(targets), n_outputs)], STAGE)
        return learned

    room = thread_count() * min(KEPT_SHARE * memory_per_thread(), MOST_KEPT_BYTES)
    sources = [BlockedInstances(bags, space.pool, keeps_features=feature_bytes <= room) for bags in batches]
    return descend(space, sources, targets, n_outputs)


class BlockedInstances:
    """As `Instances`, with a task for each block. Blocks ignore bags, so no bag is too large."""

    def __init__(self, bags: Bags, pool: ReadoutPool, keeps_features: bool) -> None:
        self.offsets = bags.offsets
        self._bags = bags
        self._blocks = cut_bags(bags.offsets, row_bytes(bags.instance_column) + 4 * pool.n_features)
        self._pool = share(pool, len(self._blocks))
        self._kept = keep(list(self._read()), STAGE) if keeps_features else None

    def sums(self, readout: np.ndarray) -> np.ndarray:
        shared_readout = constant(readout)
        tasks = (task(Instances.sums, instances, shared_readout) for instances in self._instances())
        sums = np.zeros((len(self._bags), readout.shape[1]))
        for rows, part in zip(self._blocks, self._results(tasks), strict=True):
            sums[bags_within(self.offsets, rows)] += part
        return sums

    def gradient(self, readout: np.ndarray, factors: np.ndarray) -> np.ndarray:
        shared_readout = constant(readout)
        tasks = (
            task(Instances.gradient, instances, shared_readout, constant(factors[bags_within(self.offsets, rows)]))
            for rows, instances in zip(self._blocks, self._instances(), strict=True)
        )
        return sum(self._results(tasks), np.zeros(readout.shape[::-1]))

    def _instances(self) -> Iterator[Delayed]:
        return self._read() if self._kept is None else iter(self._kept)

    def _read(self) -> Iterator[Delayed]:
        return (_instances(self._bags, rows, self._pool) for rows in self._blocks)

    def _results(self, tasks: Iterator[Delayed]) -> Iterator[Any]:
        return compute_in_order(tasks, len(self._blocks), STAGE)


def _instances(bags: Bags, rows: slice, pool: Delayed) -> Delayed:
    features = task(ReadoutPool.features, pool, block(bags.instance_column, rows))
    return task(Instances, features, constant(offsets_within(bags.offsets, rows)))
