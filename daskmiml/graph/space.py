"""Instances as the search kernel sees them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data import workspace as stages
from daskmiml.data.bags import Bags
from daskmiml.data.workspace import Workspace
from daskmiml.kernels.scaling import Scaling, typical_row
from daskmiml.kernels.selection import Points, Sketcher
from daskmiml.runtime.arrays import Array, Rows, block, row_numbers
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import constant, task


@component("search-space", large_fields=("instances",))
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
    def of(cls, workspace: Workspace, scaling_name: str, across_bags: bool) -> "Space":
        bags, scaling = workspace.bags, workspace.remembered(stages.scaling, scaling_name)
        sample = scaling.apply(workspace.remembered(stages.sample))
        rows = stages.sample_rows(bags.instance_column)
        return cls(bags.instance_column, bags.offsets, scaling, typical_row(sample), rows, sample, across_bags)

    def queries(self, bags: Bags) -> "Space":
        return replace(self, instances=bags.instance_column, offsets=bags.offsets, foreign=True)

    def __len__(self) -> int:
        return len(self.instances)

    @property
    def width(self) -> int:
        return self.instances.shape[1]

    def blocks(self, k: int, rows: slice | None = None) -> list[slice]:
        """Two blocks a thread keep the pairs of blocks evenly spread."""
        return cut(rows or len(self), 8 * self.width + 24 * k, per_thread=2)

    def points(self, rows: Rows, sketcher: Sketcher | None = None) -> Delayed:
        """A task that reads, scales and sketches these rows."""
        sketcher = sketcher or Sketcher(self.middle)
        return task(_points, block(self.instances, rows), constant((self.scaling, sketcher, self._naming(rows))))

    def sample_points(self, size: int) -> Points:
        return Sketcher(self.middle).points(self.sample[:size], *self._naming(self.sample_rows[:size]).numbers())

    def _naming(self, rows: Rows) -> "_Naming":
        if self.foreign or not self.across_bags:
            return _Naming(rows, None, 0, self.foreign)
        if isinstance(rows, slice):  # a task needs only the offsets inside its block
            first, last = np.searchsorted(self.offsets, (rows.start, rows.stop), "right")
            return _Naming(rows, self.offsets[first:last], int(first), False)
        return _Naming(rows, self.offsets, 0, False)


class _Naming(NamedTuple):
    rows: Rows
    offsets: np.ndarray | None
    first: int
    foreign: bool

    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index and group."""
        indices = row_numbers(self.rows)
        if self.offsets is None:
            return indices, np.full(len(indices), -1) if self.foreign else indices
        return indices, self.first + np.searchsorted(self.offsets, indices, "right")


def _points(x: np.ndarray, how: tuple[Scaling, Sketcher, _Naming]) -> Points:
    scaling, sketcher, naming = how
    return sketcher.points(scaling.apply(x), *naming.numbers())
