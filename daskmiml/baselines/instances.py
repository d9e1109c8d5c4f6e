"""MIMLBoost and M3MIML, which learn classifiers of instances. Here those are linear in landmark features."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from daskmiml.baselines.base import Baseline
from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.errors import check_between, check_count
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.kernels.hinge import Penalties, fit_weights
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.kernels.ridge import Ridge

SHARPNESS = 2.0  # between the two that AutoMIML's maps use
BASE_STRENGTH = 0.3  # of the base learner's penalty: weak enough that each round still fits something
LARGEST_STEP = 10.0  # a round without errors would take an infinite one
SMALLEST_STEP = 1e-4  # a round that gets less is no better than chance
# M3MIML has a row for each negative instance, so its solver stops sooner than the stream's.
MARGIN_TOLERANCE = 0.005
MARGIN_SWEEPS = 100


@component("boosted-votes")
class Votes(NamedTuple):
    map: LandmarkMap
    weights: np.ndarray  # (rounds, n_features, n_labels)
    steps: np.ndarray

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        features = self.map.features(x)
        votes = sum(step * np.sign(features @ weights) for step, weights in zip(self.steps, self.weights, strict=True))
        # Dividing by the bag's size leaves its ranking as it is, and lets one threshold serve all bags.
        mean_votes = np.add.reduceat(votes, offsets[:-1]) / np.diff(offsets)[:, None]
        return (mean_votes / self.steps.sum() + 1) / 2


@component("best-instance")
class BestInstance(NamedTuple):
    map: LandmarkMap
    weights: np.ndarray

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        margins = np.maximum.reduceat(self.map.features(x) @ self.weights, offsets[:-1])
        return (margins + 1) / 2


@component("mimlboost")
class MIMLBoost(Baseline):
    """Boosting over (bag, label) pairs (Zhou and Zhang, 2006). The base learner is weighted ridge regression.

    Parameters
    ----------
    n_rounds : int
        Of boosting, at most.
    n_landmarks : int
        The instances whose affinities are the base learner's features.
    scaling : str
        One of those of `MarkovMIML`, but not "auto".
    random_state : int, RandomState or None
    """

    def __init__(
        self, *, n_rounds: int = 25, n_landmarks: int = 400, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.n_rounds = n_rounds
        self.n_landmarks = n_landmarks
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, bags: Bags, rng: np.random.Generator) -> Votes:
        check_count("n_rounds", self.n_rounds)
        feature_map = _fit_map(bags, self.n_landmarks, rng)
        features = feature_map.features(bags.instances)
        y = np.asarray(bags.labels)
        is_known = ~np.isnan(y)
        owners = bag_numbers(bags.offsets)
        sizes = bags.sizes[:, None]
        signs = np.where(y == 1, 1, -1)[owners].astype(np.float32)

        importance = is_known.astype(float)  # of each (bag, label) pair
        rounds: list[np.ndarray] = []
        steps = []
        for _ in range(self.n_rounds):
            shares = (importance / importance.mean() / sizes)[owners].astype(np.float32)
            by_label = [_weighted_ridge(features, signs[:, label], shares[:, label]) for label in range(y.shape[1])]
            weights = np.column_stack(by_label)
            errors = np.add.reduceat(np.sign(features @ weights) != signs, bags.offsets[:-1]) / sizes
            step = _best_step(importance, errors)
            if step < SMALLEST_STEP and rounds:
                break
            rounds.append(weights)
            steps.append(step)
            if (errors[is_known] < 0.5).all():  # the majority of every bag is right
                break
            importance *= np.exp((2 * errors - 1) * step)
        return Votes(feature_map, np.array(rounds), np.array(steps))


@component("m3miml")
class M3MIML(Baseline):
    """Maximum margin, with a bag scoring as its best instance (Zhang and Zhou, 2008), solved in the primal.

    Parameters
    ----------
    C : float
        The cost of an instance inside the margin.
    n_landmarks : int
        The instances whose affinities are the features.
    scaling : str
        One of those of `MarkovMIML`, but not "auto".
    random_state : int, RandomState or None
    """

    def __init__(
        self, *, C: float = 1.0, n_landmarks: int = 1000, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.C = C
        self.n_landmarks = n_landmarks
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, bags: Bags, rng: np.random.Generator) -> BestInstance:
        check_between("C", self.C, 0, np.inf)
        feature_map = _fit_map(bags, self.n_landmarks, rng)
        features = feature_map.features(bags.instances)
        owners = bag_numbers(bags.offsets)
        means = np.add.reduceat(features, bags.offsets[:-1]) / bags.sizes.astype(np.float32)[:, None]
        cost_of_a_bag = self.C * len(features) / len(bags)  # all weigh alike: C for each instance of a usual one
        weights = []
        for column in np.asarray(bags.labels).T:
            # The mean instance of a positive bag must clear the margin, and every instance of a negative one.
            positive_rows = means[column == 1]
            is_negative = (column == 0)[owners]
            rows = np.vstack([positive_rows, features[is_negative]])
            signs = np.where(np.arange(len(rows)) < len(positive_rows), 1, -1)
            costs = cost_of_a_bag / np.r_[np.ones(len(positive_rows)), bags.sizes[owners][is_negative]]
            no_other_labels = np.empty((len(rows), 0))
            penalties = Penalties(costs, 1, 0)
            weights.append(
                fit_weights(rows, signs, no_other_labels, no_other_labels, penalties, MARGIN_TOLERANCE, MARGIN_SWEEPS)
            )
        return BestInstance(feature_map, np.column_stack(weights))


def _fit_map(bags: Bags, n_landmarks: int, rng: np.random.Generator) -> LandmarkMap:
    check_count("n_landmarks", n_landmarks)
    rows = rng.permutation(len(bags.instances))[: 2 * n_landmarks]
    return LandmarkMap.fit(bags.instances[rows], n_landmarks, SHARPNESS).whitened()


def _weighted_ridge(features: np.ndarray, signs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    weighted = features * np.sqrt(shares)[:, None]
    system = (weighted.T @ weighted).astype(float) + BASE_STRENGTH * np.eye(features.shape[1])
    return Ridge(system).solve(features.T @ (shares * signs)).astype(np.float32)


def _best_step(importance: np.ndarray, errors: np.ndarray) -> float:
    def loss(step: float) -> float:
        return np.sum(importance * np.exp((2 * errors - 1) * step))

    return float(minimize_scalar(loss, bounds=(0, LARGEST_STEP)).x)
