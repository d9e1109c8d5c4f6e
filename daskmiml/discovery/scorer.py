"""All that scoring a batch needs, in a form that travels to workers and that they never change."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.regroup import block_of_bags
from daskmiml.discovery.detector import Detector
from daskmiml.discovery.features import Classifier
from daskmiml.runtime.blocks import cut_whole_bags
from daskmiml.runtime.tasks import task

BAG_COST, BLOCK_COST = 15, 16384  # in instances


class Seen(NamedTuple):
    points: np.ndarray  # under the newest map
    scores: np.ndarray
    estimates: np.ndarray
    cells: np.ndarray


class Scored(NamedTuple):
    scores: np.ndarray  # of the known labels, then of every topic
    estimates: np.ndarray  # of the known labels' chances
    cells: np.ndarray  # each row's nearest landmark
    novelty: np.ndarray


@component("stream-scorer")
class Scorer(NamedTuple):
    known: Classifier
    estimator: Classifier  # ridge regression on the same map: unlike margins, its scores estimate shares
    found: Classifier | None = None
    detector: Detector | None = None

    def see(self, instances: np.ndarray, offsets: np.ndarray) -> Seen:
        points = self.known.map.points(instances, offsets)
        raw = self.known.map.raw_features(points)
        scores, estimates, cells = self.known.scores(raw), self.estimator.scores(raw), raw.argmax(axis=1)
        if self.found is not None:
            points = self.found.map.points(instances, offsets)
            scores = np.hstack([scores, self.found.scores(self.found.map.raw_features(points))])
        return Seen(points, scores, estimates, cells)


def score_tasks(scorer: Delayed, bags: Bags) -> Delayed:
    """A task that gives the bags' `Scored`. Its blocks ignore the threads, so that even the rounding does."""
    ranges = cut_whole_bags(bags.offsets + BAG_COST * np.arange(len(bags) + 1), BLOCK_COST)
    parts = [task(_score, scorer, *block_of_bags(bags.instance_column, bags.offsets, rows)) for rows in ranges]
    return parts[0] if len(parts) == 1 else task(_join, parts)


def _score(scorer: Scorer, instances: np.ndarray, offsets: np.ndarray) -> Scored:
    points, scores, estimates, cells = scorer.see(instances, offsets)
    if (detector := scorer.detector) is None:
        return Scored(scores, estimates, cells, np.zeros(len(scores)))
    # Margins run higher on training rows than on new ones, which would spoil a calibration.
    novelty = detector.novelty(points, scores if detector.familiar is None else estimates)
    return Scored(scores, estimates, cells, novelty)


def _join(parts: list[Scored]) -> Scored:
    return Scored(*map(np.concatenate, zip(*parts, strict=True)))
