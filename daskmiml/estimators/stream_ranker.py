"""AutoMIML as a stream's model of the known labels, where the stream is of bags or documents."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.estimators.auto import AutoMIML
from daskmiml.estimators.ranker import fitted


@component("stream-ranker")
class StreamRanker(NamedTuple):
    model: AutoMIML

    @classmethod
    def fit(cls, bags: Bags, seed: int) -> "StreamRanker":
        """Without the walk, whose graph would be as large as the training."""
        model = AutoMIML(walk=False, random_state=seed).fit(bags)
        return cls(AutoMIML._from_fields(**model._to_fields()))  # what would be saved, which lacks the bags

    @property
    def threshold(self) -> float:
        return float(fitted(self.model).calibration.thresholds[0])

    def probabilities(self, bags: Bags) -> np.ndarray:
        """A bag of a stream may have none of the known labels, even where each training bag had just one."""
        ranker = fitted(self.model)
        ranker = ranker._replace(calibration=ranker.calibration._replace(picks_one=False))
        return np.asarray(ranker.probabilities(self._as_its_own(bags)))

    def refitted(self, bags: Bags) -> "StreamRanker":
        return self.fit(self._as_its_own(bags), self.model.random_state)

    def _as_its_own(self, bags: Bags) -> Bags:
        """Remembered bags keep their passages, but not their encoder."""
        return replace(bags, encoder=self.model.encoder_)
