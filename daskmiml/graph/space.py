"""Instances as the search kernel sees them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.data import corpus as stages
from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.kernels.scaling import Scaling, typical_row
from daskmiml.kernels.selection import Points, as_points
from daskmiml.runtime.arrays import Array, Rows, block, row_numbers
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import constant, task


@dataclass(frozen=True, eq=False)
class Space:
    """Scaled instances, and the rule for who may be whose neighbour."""

    instances: Array
    offsets: np.ndarray
    scaling: Scaling
    middle: np.ndarray
    sample_rows: np.ndarray
    sample: np.ndarray  # scaled
    across_bags: bool  # whether an instance's own bag is left out, and not just the instance
    foreign: bool = False  # whether these are queries from outside, to which every instance may be a neighbour

    @classmethod
    def of(cls, corpus: Corpus, scaling_name: str, across_bags: bool) -> "Space":
        bags, scaling = corpus.bags, corpus.once(stages.scaling, scaling_name)
        sample = scaling.apply(corpus.once(stages.sample))
        rows = stages.sample_rows(bags.instances)
        return cls(bags.instances, bags.offsets, scaling, typical_row(sample), rows, sample, across_bags)

    def queries(self, bags: Bags) -> "Space":
        return replace(self, instances=bags.instances, offsets=bags.offsets, foreign=True)

    def __len__(self) -> int:
        return len(self.instances)

    def blocks(self, k: int) -> list[slice]:
        """Two blocks a thread keep the pairs of blocks evenly spread."""
        return cut(len(self), 8 * self.instances.shape[1] + 24 * k, per_thread=2)

    def points(self, rows: Rows) -> Delayed:
        """A task that reads, scales and sketches these rows."""
        return task(_points, block(self.instances, rows), rows, self._view)

    def sample_points(self, size: int) -> Points:
        return _points(self.sample[:size], self.sample_rows[:size], self._describe()._replace(scaling=Scaling()))

    @cached_property
    def _view(self) -> Delayed:
        return constant(self._describe())

    def _describe(self) -> "_View":
        return _View(self.scaling, self.middle, self.offsets if self.across_bags else None, self.foreign)


class _View(NamedTuple):
    scaling: Scaling
    middle: np.ndarray
    offsets: np.ndarray | None
    foreign: bool


def _points(x: np.ndarray, rows: Rows, view: _View) -> Points:
    groups = indices = row_numbers(rows)
    if view.foreign:
        groups = np.full(len(x), -1)
    elif view.offsets is not None:
        groups = np.searchsorted(view.offsets, indices, "right")
    return as_points(view.scaling.apply(x), view.middle, indices, groups)
