"""A fitted ranker as the workflows use it: its scores come a block at a time, so they may exceed memory."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.members.member import Member, scores_of
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.ordering import fall_back


class Fitted(NamedTuple):
    """What every ranker's fit comes to. The bags that it is given must have the model's features, in their order."""

    member: Member
    calibration: Calibration

    def scores(self, bags: Bags, fitted_rows: np.ndarray | None = None) -> Array:
        """With the bags that nothing reaches ranked by label frequency. `fitted_rows` is as in `BagFeatures`."""
        if len(bags) == 0:
            return self._nothing()
        return Mapped(scores_of(self.member, bags, fitted_rows), fall_back, self.calibration.frequencies)

    def evidence(self, bags: Bags) -> Array:
        """The member's. If it has none, an instance's is its probability as a bag of one."""
        if len(bags) == 0:
            return self._nothing()
        if self.member.has_evidence:
            return self.member.evidence(bags)
        return Mapped(self.scores(bags.one_by_one()), self.calibration.probabilities)

    def _nothing(self) -> np.ndarray:
        return np.empty((0, len(self.calibration.frequencies)), np.float32)
