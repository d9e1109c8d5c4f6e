"""What the baselines share: scaling, a limit on size, and calibration on a held-out fifth."""

from abc import abstractmethod
from typing import Any, Protocol

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.labels import Labels
from daskmiml.errors import InputError, check_choice
from daskmiml.kernels.scaling import SCALINGS, Scaling, fit_scaling
from daskmiml.ranking.base import Ranker
from daskmiml.runtime.arrays import Array, Blocked, block
from daskmiml.runtime.blocks import between
from daskmiml.runtime.tasks import share, task
from daskmiml.scoring.calibration import calibrate
from daskmiml.scoring.folds import held_out_parts

MOST_BAGS, MOST_INSTANCES, MOST_VALUES = 12_000, 100_000, 100_000_000  # labelled
BLOCK_INSTANCES = 4096


class Fitted(Protocol):
    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Roughly from 0 to 1."""


class Baseline(Ranker):
    """It learns from the labelled bags alone. An unknown cell counts as negative."""

    _stored = ("_scaling", "_fitted")
    in_memory = True
    scaling: str

    @abstractmethod
    def _fit(self, x: np.ndarray, offsets: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fitted: ...

    def check_size(self, bags: Bags, labelled: np.ndarray) -> None:
        n_bags, n_instances = int(labelled.sum()), int(bags.sizes[labelled].sum())
        if n_bags > MOST_BAGS or n_instances > min(MOST_INSTANCES, MOST_VALUES // bags.n_features):
            most = min(MOST_INSTANCES, MOST_VALUES // bags.n_features)
            raise InputError(
                f"{type(self).__name__} works in memory, on up to {MOST_BAGS:,} labelled bags of {most:,} instances "
                f"in all, but there are {n_bags:,} of {n_instances:,}; use AutoMIML"
            )

    def _check_parameters(self) -> None:
        check_choice("scaling", self.scaling, SCALINGS)

    def _learn(self, corpus: Corpus, labels: Labels, seed: int) -> None:
        self.check_size(corpus.bags, labels.labelled)
        rng, bags = np.random.default_rng(seed), corpus.bags.with_labels(labels)[labels.labelled]
        x = np.asarray(bags.instances)
        self._scaling = fit_scaling(self.scaling, x[rng.permutation(len(x))[:8192]])
        bags = Bags.from_arrays(self._scaling.apply(x), bags.offsets, bags.labels)

        def fit(part: Bags) -> Fitted:
            return self._fit(np.asarray(part.instances), part.offsets, part.labels.positive.toarray(), rng)

        self._fitted, frequencies = fit(bags), labels.frequencies()
        truth = scores = np.empty((0, len(frequencies)))
        for rows in held_out_parts(bags.labels, len(bags) // 5 + 1, seed)[:1]:
            held = bags[rows]
            scores = _scores(
                np.asarray(held.instances),
                held.offsets,
                (Scaling(), fit(bags[np.delete(np.arange(len(bags)), rows)]), frequencies),
            )
            truth = np.asarray(held.labels)
        self.calibration_ = calibrate(truth, scores, frequencies)

    def _score(self, bags: Bags) -> Array:
        offsets = bags.offsets
        ranges = between(
            np.unique(np.r_[np.searchsorted(offsets, np.arange(0, offsets[-1], BLOCK_INSTANCES)), len(bags)])
        )
        model, blocks = share((self._scaling, self._fitted, self.calibration_.frequencies), len(ranges)), []
        for rows in ranges:
            own = offsets[rows.start : rows.stop + 1]
            blocks.append(task(_scores, block(bags.instances, slice(own[0], own[-1])), own - own[0], model))
        return Blocked.over(ranges, blocks, len(self.label_names_))


def _scores(x: np.ndarray, offsets: np.ndarray, model: tuple[Scaling, Fitted, Any]) -> np.ndarray:
    scaling, fitted, frequencies = model
    scores = fitted.scores(scaling.apply(x), offsets).astype(np.float32)
    return np.where(frequencies > 0, scores, np.minimum(scores.min(axis=1, keepdims=True), 0) - 1)
