"""MuPND's parameters and their limits, grouped by the part that reads them."""

from typing import NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.errors import check_between, check_choice, check_count
from daskmiml.kernels.scaling import SCALINGS

HISTORY_VALUES = 25_000_000  # 100 MB in float32; bags are thinned so that the recent rows stay near it
FEWEST_KEPT_INSTANCES = 8  # however wide they are, since a bag thinned further says little about the whole
MOST_KEPT_INSTANCES = 64  # however narrow they are, since every review pools them again
LEAST_MIN_SUPPORT = 4  # a piece of a cluster may have half as many rows, and needs a variance
FEWEST_TREES = 2  # each half of the forest measures the rows that the other grew on
SMALLEST_HISTORY = 100  # the shortest wait between reviews


@component("stream-feature-settings")
class FeatureSettings(NamedTuple):
    scaling: str
    n_landmarks: int  # 0 keeps the classifier linear in the points
    pooled: bool  # whether a bag's point has its affinities to landmark instances, and not just its mean
    sharpness: float = 1.3  # a sharper kernel outlines smaller topics, but generalises less from few rows


@component("forest-settings")
class ForestSettings(NamedTuple):
    n_trees: int
    tree_rows: int
    false_alarm_rate: float | None  # None: the paper's majority vote


@component("stream-settings")
class StreamSettings(NamedTuple):
    discovery: str
    features: FeatureSettings
    forest: ForestSettings
    history_size: int
    buffer_size: int
    radius: float | None
    significance: float
    min_support: int
    max_labels: int
    seed: int

    @property
    def uses_buffer(self) -> bool:
        """Whether labels come from a buffer of flagged rows, as in the papers, and not from reviews."""
        return self.discovery != "evidence"

    def check(self) -> None:
        check_choice("discovery", self.discovery, ("evidence", "dbscan", "buffer"))
        check_choice("scaling", self.features.scaling, ("auto", *SCALINGS))
        check_count("n_landmarks", self.features.n_landmarks, 0)
        check_count("min_support", self.min_support, LEAST_MIN_SUPPORT)
        check_count("buffer_size", self.buffer_size, 2)
        check_count("n_trees", self.forest.n_trees, FEWEST_TREES)
        check_count("tree_rows", self.forest.tree_rows, 1)
        check_count("history_size", self.history_size, SMALLEST_HISTORY)
        check_count("max_labels", self.max_labels, 0)
        check_between("significance", self.significance, 0, 1)
        if self.forest.false_alarm_rate is not None:
            check_between("false_alarm_rate", self.forest.false_alarm_rate, 0, 1)
        if self.radius is not None:
            check_between("radius", self.radius, 0, np.inf)

    def largest_bag(self, n_features: int) -> int:
        """How many instances of a bag are remembered."""
        affordable = HISTORY_VALUES // (self.history_size * n_features)
        return int(np.clip(affordable, FEWEST_KEPT_INSTANCES, MOST_KEPT_INSTANCES))
