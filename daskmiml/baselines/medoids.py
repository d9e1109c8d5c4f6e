"""MIMLSVM and MIML-kNN: a bag becomes its Hausdorff distances to medoid bags (Zhou and Zhang, 2006)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from daskmiml.baselines.base import Baseline
from daskmiml.errors import check_between, check_count
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.hausdorff import hausdorff, k_medoids
from daskmiml.runtime.arrays import Spans


class Medoids(NamedTuple):
    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def find(
        cls, x: np.ndarray, offsets: np.ndarray, share: float, rng: np.random.Generator
    ) -> tuple["Medoids", np.ndarray]:
        """The medoids, and the bags' distances to them."""
        distances = hausdorff(x, offsets, x, offsets)
        rows = k_medoids(distances, max(round(share * len(distances)), 1), rng)
        own = np.r_[0, np.cumsum(np.diff(offsets)[rows])]
        return cls(x[Spans(offsets[rows], own)[slice(0, own[-1])]], own), distances[:, rows]


class MedoidSVM(NamedTuple):
    medoids: Medoids
    landmarks: Landmarks
    duals: np.ndarray
    intercepts: np.ndarray

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return (self.landmarks.affinities(hausdorff(x, offsets, *self.medoids)) @ self.duals + self.intercepts + 1) / 2


class MedoidKNN(NamedTuple):
    medoids: Medoids
    features: np.ndarray
    labels: np.ndarray
    posteriors: np.ndarray  # (k + 1, n_labels): the chance of a label that so many neighbours have

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        distances = cdist(hausdorff(x, offsets, *self.medoids), self.features)
        return np.take_along_axis(self.posteriors, _votes(distances, self.labels, len(self.posteriors) - 1), axis=0)


class MIMLSVM(Baseline):
    """One RBF SVM for each label, on the distances to medoids. A score of 0.5 is the SVM's boundary."""

    def __init__(
        self, *, medoid_share: float = 0.2, C: float = 3.0, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.medoid_share = medoid_share
        self.C = C
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, x: np.ndarray, offsets: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> MedoidSVM:
        check_between("medoid_share", self.medoid_share, 0, 1, ends=True)
        check_between("C", self.C, 0, np.inf)
        medoids, features = Medoids.find(x, offsets, self.medoid_share, rng)
        landmarks = Landmarks.at(features, 2.0)
        kernel, duals = landmarks.among_themselves(), np.zeros(y.shape, np.float32)
        some_yes, some_no = (y == 1).any(axis=0), (y == 0).any(axis=0)
        intercepts = np.where(some_yes, 1.0, -1.0)
        for label in np.flatnonzero(some_yes & some_no):
            rows = np.flatnonzero(~np.isnan(y[:, label]))
            known = kernel if len(rows) == len(y) else kernel[np.ix_(rows, rows)]
            svm = SVC(C=self.C, kernel="precomputed").fit(known, y[rows, label])
            duals[rows[svm.support_], label], intercepts[label] = svm.dual_coef_[0], svm.intercept_[0]
        return MedoidSVM(medoids, landmarks, duals, intercepts)


class MIMLkNN(Baseline):
    """ML-kNN (Zhang and Zhou, 2007) on the distances to medoids, with Laplace smoothing."""

    def __init__(
        self, *, n_neighbors: int = 10, medoid_share: float = 0.2, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.n_neighbors = n_neighbors
        self.medoid_share = medoid_share
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, x: np.ndarray, offsets: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> MedoidKNN:
        check_between("medoid_share", self.medoid_share, 0, 1, ends=True)
        check_count("n_neighbors", self.n_neighbors)
        medoids, features = Medoids.find(x, offsets, self.medoid_share, rng)
        k, distances = min(self.n_neighbors, len(y) - 1), cdist(features, features)
        np.fill_diagonal(distances, np.inf)  # a bag is never its own neighbour
        votes = _votes(distances, y, k) == np.arange(k + 1)[:, None, None]

        def joint(side: np.ndarray) -> np.ndarray:
            return (side.sum(axis=0) + 1) * ((votes & side).sum(axis=1) + 1) / (side.sum(axis=0) + k + 1)

        return MedoidKNN(medoids, features, y, joint(y == 1) / (joint(y == 1) + joint(y == 0)))


def _votes(distances: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """For each label, how many have it of the k nearest bags for which it is known."""
    order, known = np.argsort(distances, axis=1, kind="stable"), ~np.isnan(y)
    votes = (y == 1)[order[:, :k]].sum(axis=1)
    for label in np.flatnonzero(~known.all(axis=0)):
        among_known = order[known[order, label]].reshape(len(order), -1)
        votes[:, label] = y[among_known[:, :k], label].sum(axis=1)
    return votes
