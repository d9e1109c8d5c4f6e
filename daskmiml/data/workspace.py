"""A corpus with the work on it that needs no label, done once however many folds, models and refits ask for it.

A workspace belongs to one job: an `evaluate`, a command, a `dm.scratch` block or else a single fit. Its files are in
that job's scratch space, and go when the job ends. Only a small one that has no files outlives its job, with the
model that was fitted in it.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.detaching import have_the_same_instances
from daskmiml.kernels.scaling import Scaling, fit_scaling
from daskmiml.runtime.arrays import Array
from daskmiml.runtime.machine import active_client
from daskmiml.storage.digests import array_digest, digest
from daskmiml.storage.scratch import current_scratch

SAMPLE_ROWS = 8192  # enough for quantiles and for several thousand landmarks
SAMPLE_VALUES = 4_000_000  # so that wide rows still make a small sample
FEWEST_SAMPLE_ROWS = 1024
PORTABLE_INSTANCES = 50_000  # the graphs and features of more would make an idle model hold hundreds of megabytes

T = TypeVar("T")


class Workspace:
    """`is_shared` says that several fits will follow, so that even large results are worth keeping."""

    def __init__(self, bags: Bags, *, is_shared: bool = False) -> None:
        # Without the label values, nothing that is remembered here can carry one from fold to fold.
        self.bags = bags.with_labels(None)
        self.labelled = bags.labelled
        self.is_shared = is_shared
        self.scratch = current_scratch()
        self._client = active_client()
        self._results: dict[Hashable, Any] = {}

    @classmethod
    def for_a_fit(cls, bags: Bags, earlier: "Workspace | None") -> "Workspace":
        """Takes over the work of the job's last fit, or of the model's `earlier` one, if it had the same instances."""
        workspace = cls(bags)
        scratch = workspace.scratch
        wants_files = scratch.always or scratch.cache is not None
        for other in (scratch.last_workspace, None if wants_files else earlier):
            if other is not None and other._client is workspace._client and have_the_same_instances(other.bags, bags):
                workspace.bags = replace(workspace.bags, instance_column=other.bags.instance_column)
                workspace.is_shared = True
                workspace._results = other._results
                break
        if scratch.has_an_end:
            scratch.last_workspace = workspace
        return workspace

    def remembered(self, stage: Callable[..., T], *settings: Hashable) -> T:
        """`stage(self, *settings)`, computed the first time that it is asked for."""
        key = (stage, *settings)
        if key not in self._results:
            self._results[key] = stage(self, *settings)
        return self._results[key]

    def can_outlive_its_job(self) -> bool:
        is_small = len(self.bags.instance_column) <= PORTABLE_INSTANCES
        return is_small and self._client is None and not self.scratch.has_stages


def identity(workspace: Workspace) -> str:
    """Names the instances and their bags, on disk."""
    return digest(array_digest(workspace.bags.instance_column), workspace.bags.offsets)


def sample_rows(instances: Array) -> np.ndarray:
    """Rows in random order. They depend on the shape alone, not on blocks, workers or a model's seed."""
    affordable = max(SAMPLE_VALUES // instances.shape[1], FEWEST_SAMPLE_ROWS)
    size = min(len(instances), SAMPLE_ROWS, affordable)
    return np.random.default_rng(0).choice(len(instances), size, replace=False)


def sample(workspace: Workspace) -> np.ndarray:
    instances = workspace.bags.instance_column
    return instances[sample_rows(instances)]


def scaling(workspace: Workspace, name: str) -> Scaling:
    return fit_scaling(name, workspace.remembered(sample))
