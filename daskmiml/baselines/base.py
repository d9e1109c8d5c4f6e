"""What the baselines share: scaling, a limit on size, and calibration on a held-out fifth."""

from abc import abstractmethod
from typing import Any, Protocol

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.labels import Labels
from daskmiml.data.regroup import block_of_bags
from daskmiml.errors import InputError, check_choice
from daskmiml.kernels.scaling import SCALINGS, Scaling, fit_scaling
from daskmiml.ranking.base import Ranker
from daskmiml.runtime.arrays import Array, Blocked
from daskmiml.runtime.blocks import cut_whole_bags
from daskmiml.runtime.tasks import share, task
from daskmiml.scoring.calibration import calibrate
from daskmiml.scoring.folds import held_out_parts

MOST_BAGS, MOST_INSTANCES, MOST_VALUES = 12_000, 100_000, 100_000_000  # labelled
BLOCK_INSTANCES = 4096


class Fitted(Protocol):
    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Roughly from 0 to 1."""


class Baseline(Ranker):
    """It learns from the labelled bags alone."""

    _stored = ("_scaling", "_fitted")
    in_memory = True
    scaling: str

    @abstractmethod
    def _fit(self, x: np.ndarray, offsets: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fitted:
        """`y` is 0, 1, or NaN for a cell to leave out."""

    def check_size(self, bags: Bags, labelled: np.ndarray) -> None:
        n_bags, n_instances = int(labelled.sum()), int(bags.sizes[labelled].sum())
        most = min(MOST_INSTANCES, MOST_VALUES // bags.n_features)
        if n_bags > MOST_BAGS or n_instances > most:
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
            return self._fit(np.asarray(part.instances), part.offsets, np.asarray(part.labels), rng)

        self._fitted, frequencies = fit(bags), labels.frequencies()
        truth = scores = np.empty((0, len(frequencies)))
        for rows in held_out_parts(bags.labels, len(bags) // 5 + 1, seed)[:1]:
            held, without = bags[rows], fit(bags[np.delete(np.arange(len(bags)), rows)])
            truth = np.asarray(held.labels)
            scores = _scores(np.asarray(held.instances), held.offsets, (Scaling(), without, frequencies))
        self.calibration_ = calibrate(truth, scores, frequencies)

    def _score(self, bags: Bags) -> Array:
        ranges = cut_whole_bags(bags.offsets, BLOCK_INSTANCES)
        model = share((self._scaling, self._fitted, self.calibration_.frequencies), len(ranges))
        blocks = [task(_scores, *block_of_bags(bags.instances, bags.offsets, rows), model) for rows in ranges]
        return Blocked.over(ranges, blocks, len(self.label_names_))


def _scores(x: np.ndarray, offsets: np.ndarray, model: tuple[Scaling, Fitted, Any]) -> np.ndarray:
    scaling, fitted, frequencies = model
    scores = fitted.scores(scaling.apply(x), offsets).astype(np.float32)
    return np.where(frequencies > 0, scores, np.minimum(scores.min(axis=1, keepdims=True), 0) - 1)
