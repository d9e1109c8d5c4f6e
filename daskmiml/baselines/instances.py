"""MIMLBoost and M3MIML, which learn classifiers of instances. Here those are linear in landmark features."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from daskmiml.baselines.base import Baseline
from daskmiml.errors import check_between, check_count
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.hinge import Penalties, fit_weights
from daskmiml.kernels.offsets import bag_numbers

SHARPNESS = 2.0
BASE_RIDGE = 0.3
LARGEST_STEP = 10.0


class InstanceMap(NamedTuple):
    landmarks: Landmarks
    whitening: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, n_landmarks: int, rng: np.random.Generator) -> "InstanceMap":
        check_count("n_landmarks", n_landmarks)
        landmarks = Landmarks.at(x[rng.permutation(len(x))[:n_landmarks]], SHARPNESS)
        return cls(landmarks, landmarks.whitening())

    def features(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([self.landmarks.affinities(x) @ self.whitening, np.ones(len(x), np.float32)])


class Votes(NamedTuple):
    map: InstanceMap
    weights: np.ndarray  # (rounds, n_features, n_labels)
    steps: np.ndarray

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        features = self.map.features(x)
        votes = sum(step * np.sign(features @ weights) for step, weights in zip(self.steps, self.weights, strict=True))
        # Dividing by the bag's size leaves its ranking as it is, and lets one threshold serve all bags.
        return (np.add.reduceat(votes, offsets[:-1]) / np.diff(offsets)[:, None] / self.steps.sum() + 1) / 2


class BestInstance(NamedTuple):
    map: InstanceMap
    weights: np.ndarray

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return (np.maximum.reduceat(self.map.features(x) @ self.weights, offsets[:-1]) + 1) / 2


class MIMLBoost(Baseline):
    """Boosting over (bag, label) pairs (Zhou and Zhang, 2006). The base learner is weighted ridge regression."""

    def __init__(
        self, *, n_rounds: int = 25, n_landmarks: int = 400, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.n_rounds = n_rounds
        self.n_landmarks = n_landmarks
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, x: np.ndarray, offsets: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Votes:
        check_count("n_rounds", self.n_rounds)
        fitted, bags, sizes = InstanceMap.fit(x, self.n_landmarks, rng), bag_numbers(offsets), np.diff(offsets)[:, None]
        features, known = fitted.features(x), ~np.isnan(y)
        signs, importance = np.where(y == 1, 1, -1)[bags].astype(np.float32), known.astype(float)
        rounds, steps = list[np.ndarray](), []
        for _ in range(self.n_rounds):
            shares = (importance / importance.mean() / sizes)[bags].astype(np.float32)
            weights = np.column_stack([_ridge(features, *pair) for pair in zip(signs.T, shares.T, strict=True)])
            errors = np.add.reduceat(np.sign(features @ weights) != signs, offsets[:-1]) / sizes
            step, perfect = _best_step(importance, errors), (errors[known] < 0.5).all()
            if step < 1e-4 and rounds:
                break
            rounds.append(weights)
            steps.append(step)
            if perfect:
                break
            importance *= np.exp((2 * errors - 1) * step)
        return Votes(fitted, np.array(rounds), np.array(steps))


class M3MIML(Baseline):
    """Maximum margin, with a bag scoring as its best instance (Zhang and Zhou, 2008), solved in the primal."""

    def __init__(
        self, *, C: float = 1.0, n_landmarks: int = 1000, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.C = C
        self.n_landmarks = n_landmarks
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, x: np.ndarray, offsets: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> BestInstance:
        check_between("C", self.C, 0, np.inf)
        fitted = InstanceMap.fit(x, self.n_landmarks, rng)
        features, bags, weights = fitted.features(x), bag_numbers(offsets), []
        means = np.add.reduceat(features, offsets[:-1]) / np.diff(offsets).astype(np.float32)[:, None]
        for positive, negative in zip(y.T == 1, y.T == 0, strict=True):
            # The mean instance of a positive bag must clear the margin, and every instance of a negative one.
            rows = np.vstack([means[positive], features[negative[bags]]])
            signs, none = np.where(np.arange(len(rows)) < positive.sum(), 1, -1), np.empty((len(rows), 0))
            # All bags weigh alike: C for each instance of a bag of the mean size.
            costs = self.C * len(x) / len(y) / np.r_[np.ones(positive.sum()), np.diff(offsets)[bags][negative[bags]]]
            weights.append(fit_weights(rows, signs, none, none, Penalties(costs, 1, 0), 0.005, 100))
        return BestInstance(fitted, np.column_stack(weights))


def _ridge(features: np.ndarray, signs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    weighted = features * np.sqrt(shares)[:, None]
    gram = (weighted.T @ weighted).astype(float) + BASE_RIDGE * np.eye(features.shape[1])
    return np.linalg.solve(gram, features.T @ (shares * signs)).astype(np.float32)


def _best_step(importance: np.ndarray, errors: np.ndarray) -> float:
    def loss(step: float) -> float:
        return np.sum(importance * np.exp((2 * errors - 1) * step))

    return float(minimize_scalar(loss, bounds=(0, LARGEST_STEP)).x)
