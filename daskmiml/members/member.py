"""What a member is: one way to score bags. A ranker is one member and a calibration, and a blend is a member too."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.features.bag_features import BagFeatures
from daskmiml.features.pools import Pool
from daskmiml.runtime.arrays import Array

MoveArrays = Callable[[list[Array]], list[Array]]


class Member(ABC):
    """Fitted. It must have `score`, and may have `evidence`, `contributions` and `key_words`."""

    has_evidence: ClassVar[bool] = False
    has_contributions: ClassVar[bool] = False
    reads_text: ClassVar[bool] = False  # such a member also scores the labels that no bag has, by their names

    @abstractmethod
    def score(self, features: BagFeatures) -> Array:
        """(n_bags, n_labels), on about the scale of the labels' 0 and 1. A bag that it can't judge has NaN."""

    def evidence(self, bags: Bags) -> Array:
        """(n_instances, n_labels): each instance's non-negative evidence for each label, regardless of its bag."""
        raise NotImplementedError

    def contributions(self, bag: Bags, label: int) -> dict[str, float]:
        """What labelled bags, by their ids, add to one bag's score."""
        return {}

    def key_words(self, bag: Bags, label: int) -> dict[str, float]:
        """What the words of one document add to its score."""
        return {}

    def pools(self) -> list[Pool]:
        """The bag features that `score` will ask for."""
        return []

    def bytes_per_bag(self) -> int:
        """The memory that `score` needs beside those features."""
        return 0

    def with_arrays(self, move: MoveArrays) -> Self:
        """The same member, after `move` has had the arrays that a fit may leave in scratch space."""
        return self


def scores_of(member: Member, bags: Bags, fitted_rows: np.ndarray | None = None) -> Array:
    return member.score(BagFeatures(bags, member.pools(), member.bytes_per_bag(), fitted_rows))


def largest(amounts: dict[str, float], top: int) -> list[tuple[str, float]]:
    """Of those above zero."""
    descending = sorted(amounts, key=lambda name: -amounts[name])
    return [(name, amounts[name]) for name in descending[:top] if amounts[name] > 0]
