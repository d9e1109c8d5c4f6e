"""A fitted ranker as the workflows use it: its scores come a block at a time, so they may exceed memory."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.ranges import Ranges
from daskmiml.members.member import Member, scores_of
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.ordering import finished_scores
from daskmiml.scoring.promise import Rule, TrackRecord


class HeldOutScores(NamedTuple):
    """A member's scores for labelled bags, each made without the labels of its group."""

    rows: np.ndarray
    scores: np.ndarray
    n_fitted_weights: int = 0  # of a blend that was chosen on these same bags, which flatters the scores

    @classmethod
    def none(cls, n_labels: int) -> "HeldOutScores":
        return cls(rows=np.empty(0, int), scores=np.empty((0, n_labels), np.float32))


class Fitted(NamedTuple):
    """What every ranker's fit comes to. The bags that it is given must have the model's features, in their order."""

    member: Member
    calibration: Calibration
    ranges: Ranges | None = None  # None where no bag is to count as unfamiliar, as in a model of the first release
    held_out: HeldOutScores | None = None  # that the calibration was fitted on; a model doesn't keep them
    track_record: TrackRecord | None = None  # made of those; None in a model of the first release

    def scores(self, bags: Bags, fitted_rows: np.ndarray | None = None) -> Array:
        """As the calibration's methods take them. `fitted_rows` is as in `BagFeatures`."""
        if len(bags) == 0:
            return self._nothing()
        if self.ranges is None:
            member_scores = scores_of(self.member, bags, fitted_rows)
            return Mapped((member_scores, np.zeros((len(bags), 1), bool)), finished_scores, self.calibration)
        familiarity = self.ranges.pool()
        pools = [*self.member.pools(), familiarity]
        features = BagFeatures(self.ranges.within(bags), pools, self.member.bytes_per_bag(), fitted_rows)
        is_strange = features.mapped(familiarity, np.equal, 0, 1)
        return Mapped((self.member.score(features), is_strange), finished_scores, self.calibration)

    def probabilities(self, bags: Bags) -> Array:
        return Mapped(self.scores(bags), self.calibration.probabilities)

    def accepted(self, bags: Bags, rule: Rule) -> Array:
        """Whether each label is predicted, and accepted by the rule."""
        return Mapped(self.scores(bags), _accepted, self.calibration, rule)

    def within_ranges(self, bags: Bags) -> Bags:
        """As the member is to see them."""
        return bags if self.ranges is None else self.ranges.within(bags)

    def evidence(self, bags: Bags) -> Array:
        """The member's. If it has none, an instance's is its probability as a bag of one."""
        if len(bags) == 0:
            return self._nothing()
        if self.member.has_evidence:
            return self.member.evidence(self.within_ranges(bags))
        return self.probabilities(bags.one_by_one())

    def _nothing(self) -> np.ndarray:
        return np.empty((0, len(self.calibration.frequencies)), np.float32)


def _accepted(scores: np.ndarray, calibration: Calibration, rule: Rule) -> np.ndarray:
    probabilities = calibration.probabilities(scores)
    return calibration.claims(scores) & rule.accepts(np.arange(scores.shape[1]), probabilities)
