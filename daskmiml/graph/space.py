"""Instances as the search kernel sees them: scaled, sketched, and each with an index and a group.

The kernel never makes two points of one group neighbours. So a group is a bag where neighbours must lie in other
bags, and otherwise the instance alone. Queries from outside are in no group.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.workspace import Workspace, sample, sample_rows
from daskmiml.data.workspace import scaling as fitted_scaling
from daskmiml.kernels.points import NO_GROUP, Points, Sketcher
from daskmiml.kernels.scaling import Scaling, typical_row
from daskmiml.runtime.arrays import Array, Rows, block, row_numbers
from daskmiml.runtime.blocks import cut
from daskmiml.runtime.tasks import constant, task

POINT_BYTES_PER_FEATURE = 8  # a float32 among the values, and one in the sketch
SEARCH_BYTES_PER_NEIGHBOR = 24  # two int64 places in a shortlist, and one in the result
BLOCKS_PER_THREAD = 2  # keeps the pairs of blocks evenly spread


@component("search-space", large_fields=("instances",))
@dataclass(frozen=True, eq=False)
class Space:
    """Instances with their scaling, and the rule for who may be whose neighbour."""

    instances: Array  # (n, n_features), not yet scaled
    offsets: np.ndarray  # (n_bags + 1,)
    scaling: Scaling
    middle: np.ndarray  # a typical scaled instance, on which sketches are centred
    sample_rows: np.ndarray  # in random order, so that any prefix is a random sample too
    sample: np.ndarray  # those rows, scaled
    across_bags: bool  # whether an instance's own bag is left out, and not just the instance
    foreign: bool = False  # whether these are queries from outside, to which every instance may be a neighbour

    @classmethod
    def of(cls, workspace: Workspace, scaling_name: str, across_bags: bool) -> "Space":
        bags = workspace.bags
        scaling = workspace.remembered(fitted_scaling, scaling_name)
        scaled_sample = scaling.apply(workspace.remembered(sample))
        return cls(
            instances=bags.instance_column,
            offsets=bags.offsets,
            scaling=scaling,
            middle=typical_row(scaled_sample),
            sample_rows=sample_rows(bags.instance_column),
            sample=scaled_sample,
            across_bags=across_bags,
        )

    def queries(self, bags: Bags) -> "Space":
        """New bags, scaled and sketched as these instances are."""
        return replace(self, instances=bags.instance_column, offsets=bags.offsets, foreign=True)

    def __len__(self) -> int:
        return len(self.instances)

    @property
    def width(self) -> int:
        return self.instances.shape[1]

    @property
    def n_bags(self) -> int:
        return len(self.offsets) - 1

    @property
    def point_bytes(self) -> int:
        return POINT_BYTES_PER_FEATURE * self.width

    def blocks(self, k: int, rows: slice | None = None) -> list[slice]:
        """Cut `rows`, by default all, for a search of k neighbours."""
        row_bytes = self.point_bytes + SEARCH_BYTES_PER_NEIGHBOR * k
        return cut(len(self) if rows is None else rows, row_bytes, per_thread=BLOCKS_PER_THREAD)

    def points(self, rows: Rows, sketcher: Sketcher | None = None) -> Delayed:
        """A task that reads, scales and sketches these rows. By default the sketch keeps every feature."""
        if sketcher is None:
            sketcher = Sketcher(middle=self.middle)
        preparation = _Preparation(scaling=self.scaling, sketcher=sketcher, numbering=self._numbering(rows))
        return task(_points, block(self.instances, rows), constant(preparation))

    def sample_points(self, size: int) -> Points:
        numbering = self._numbering(self.sample_rows[:size])
        return numbering.points(self.sample[:size], Sketcher(middle=self.middle))

    def _numbering(self, rows: Rows) -> "_Numbering":
        if self.foreign or not self.across_bags:
            return _Numbering(rows=rows, foreign=self.foreign)
        if not isinstance(rows, slice):
            return _Numbering(rows=rows, bag_offsets=self.offsets)
        # A task needs only the offsets inside its block.
        first = int(np.searchsorted(self.offsets, rows.start, "right"))
        end = int(np.searchsorted(self.offsets, rows.stop, "right"))
        return _Numbering(rows=rows, bag_offsets=self.offsets[first:end], n_earlier_offsets=first)


class _Numbering(NamedTuple):
    """What a task needs to give some rows their indices and groups, which are larger than this to send."""

    rows: Rows
    bag_offsets: np.ndarray | None = None  # None where the groups aren't bags
    n_earlier_offsets: int = 0  # left off the front of `bag_offsets`
    foreign: bool = False

    def points(self, scaled: np.ndarray, sketcher: Sketcher) -> Points:
        indices = row_numbers(self.rows)
        return sketcher.points(scaled, indices=indices, groups=self._groups(indices))

    def _groups(self, indices: np.ndarray) -> np.ndarray:
        if self.foreign:
            return np.full(len(indices), NO_GROUP)
        if self.bag_offsets is None:
            return indices
        return self.n_earlier_offsets + np.searchsorted(self.bag_offsets, indices, "right")


class _Preparation(NamedTuple):
    scaling: Scaling
    sketcher: Sketcher
    numbering: _Numbering


def _points(x: np.ndarray, preparation: _Preparation) -> Points:
    scaled = preparation.scaling.apply(x)
    return preparation.numbering.points(scaled, preparation.sketcher)
