"""The work on a corpus that needs no label, done once however many folds and models ask for it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.kernels.scaling import Scaling, fit_scaling
from daskmiml.runtime.arrays import Array
from daskmiml.storage.digests import array_digest, digest
from daskmiml.storage.scratch import current_scratch

SAMPLE_ROWS = 8192
SAMPLE_VALUES = 4_000_000

T = TypeVar("T")


class Corpus:
    def __init__(self, bags: Bags) -> None:
        # Without the label values, nothing that is remembered here can carry one from fold to fold.
        self.bags, self.labelled = bags.with_labels(None), bags.labelled
        self.scratch = current_scratch()
        self._results: dict[Hashable, Any] = {}

    def once(self, stage: Callable[..., T], *settings: Hashable) -> T:
        """`stage(self, *settings)`, remembered."""
        key = (stage, *settings)
        if key not in self._results:
            self._results[key] = stage(self, *settings)
        return self._results[key]


def identity(corpus: Corpus) -> str:
    """Names the instances and their bags, on disk."""
    return digest(array_digest(corpus.bags.instances), corpus.bags.offsets)


def sample_rows(instances: Array) -> np.ndarray:
    """Rows in random order. They depend on the shape alone, not on blocks, workers or a model's seed."""
    size = min(len(instances), SAMPLE_ROWS, max(SAMPLE_VALUES // instances.shape[1], 1024))
    return np.random.default_rng(0).choice(len(instances), size, replace=False)


def sample(corpus: Corpus) -> np.ndarray:
    return corpus.bags.instances[sample_rows(corpus.bags.instances)]


def scaling(corpus: Corpus, name: str) -> Scaling:
    return fit_scaling(name, corpus.once(sample))
