"""MIMLSVM and MIML-kNN: a bag becomes its Hausdorff distances to medoid bags (Zhou and Zhang, 2006)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from daskmiml.baselines.base import Baseline
from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.errors import check_between, check_count
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.hausdorff import hausdorff, k_medoids

SHARPNESS = 2.0  # of the SVM's kernel: it falls to exp(-2) at the usual distance between bags


class Medoids(NamedTuple):
    bags: Bags
    distances: np.ndarray  # from each training bag to them


@component("medoid-svm")
class MedoidSVM(NamedTuple):
    medoids: Bags
    landmarks: Landmarks
    duals: np.ndarray
    intercepts: np.ndarray

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        kernel = self.landmarks.affinities(_distances(x, offsets, self.medoids))
        return (kernel @ self.duals + self.intercepts + 1) / 2


@component("medoid-knn")
class MedoidKNN(NamedTuple):
    medoids: Bags
    features: np.ndarray
    labels: np.ndarray
    posteriors: np.ndarray  # (k + 1, n_labels): the chance of a label that so many neighbours have

    def scores(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        distances = cdist(_distances(x, offsets, self.medoids), self.features)
        votes = _votes(distances, self.labels, k=len(self.posteriors) - 1)
        return np.take_along_axis(self.posteriors, votes, axis=0)


@component("mimlsvm")
class MIMLSVM(Baseline):
    """One RBF SVM for each label, on the distances to medoids. A score of 0.5 is the SVM's boundary.

    Parameters
    ----------
    medoid_share : float in [0, 1]
        The share of the labelled bags that become medoids.
    C : float
        The SVM's cost of a bag inside the margin.
    scaling : str
        One of those of `MarkovMIML`, but not "auto".
    random_state : int, RandomState or None
    """

    def __init__(
        self, *, medoid_share: float = 0.2, C: float = 3.0, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.medoid_share = medoid_share
        self.C = C
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, bags: Bags, rng: np.random.Generator) -> MedoidSVM:
        from sklearn.svm import SVC  # a slow import, which loading a model doesn't need

        check_between("C", self.C, 0, np.inf)
        medoids = _find_medoids(bags, self.medoid_share, rng)
        landmarks = Landmarks.at(medoids.distances, SHARPNESS)
        kernel = landmarks.among_themselves()
        y = np.asarray(bags.labels)
        has_positives = (y == 1).any(axis=0)
        has_negatives = (y == 0).any(axis=0)
        duals = np.zeros(y.shape, np.float32)
        intercepts = np.where(has_positives, 1.0, -1.0)  # these stand for a label that has only one side
        for label in np.flatnonzero(has_positives & has_negatives):
            rows = np.flatnonzero(~np.isnan(y[:, label]))
            known = kernel if len(rows) == len(y) else kernel[np.ix_(rows, rows)]
            svm = SVC(C=self.C, kernel="precomputed").fit(known, y[rows, label])
            duals[rows[svm.support_], label] = svm.dual_coef_[0]
            intercepts[label] = svm.intercept_[0]
        return MedoidSVM(medoids.bags, landmarks, duals, intercepts)


@component("mimlknn")
class MIMLkNN(Baseline):
    """ML-kNN (Zhang and Zhou, 2007) on the distances to medoids, with Laplace smoothing.

    Parameters
    ----------
    n_neighbors : int
        The labelled bags that vote.
    medoid_share : float in [0, 1]
        The share of the labelled bags that become medoids.
    scaling : str
        One of those of `MarkovMIML`, but not "auto".
    random_state : int, RandomState or None
    """

    def __init__(
        self, *, n_neighbors: int = 10, medoid_share: float = 0.2, scaling: str = "cosine", random_state: Any = 0
    ) -> None:
        self.n_neighbors = n_neighbors
        self.medoid_share = medoid_share
        self.scaling = scaling
        self.random_state = random_state

    def _fit(self, bags: Bags, rng: np.random.Generator) -> MedoidKNN:
        check_count("n_neighbors", self.n_neighbors)
        medoids = _find_medoids(bags, self.medoid_share, rng)
        y = np.asarray(bags.labels)
        k = min(self.n_neighbors, len(y) - 1)
        distances = cdist(medoids.distances, medoids.distances)
        np.fill_diagonal(distances, np.inf)  # a bag is never its own neighbour
        has_so_many_votes = _votes(distances, y, k) == np.arange(k + 1)[:, None, None]

        def joint(side: np.ndarray) -> np.ndarray:
            """The smoothed prior of a side, times the likelihood on it of each number of votes."""
            count = side.sum(axis=0)
            likelihood = ((has_so_many_votes & side).sum(axis=1) + 1) / (count + k + 1)
            return (count + 1) * likelihood

        posteriors = joint(y == 1) / (joint(y == 1) + joint(y == 0))
        return MedoidKNN(medoids.bags, medoids.distances, y, posteriors)


def _find_medoids(bags: Bags, share: float, rng: np.random.Generator) -> Medoids:
    check_between("medoid_share", share, 0, 1, ends=True)
    distances = _distances(bags.instances, bags.offsets, bags)
    rows = k_medoids(distances, max(round(share * len(distances)), 1), rng)
    return Medoids(bags[rows].with_labels(None), distances[:, rows])


def _distances(x: np.ndarray, offsets: np.ndarray, others: Bags) -> np.ndarray:
    return hausdorff(x, offsets, np.asarray(others.instance_column), others.offsets)


def _votes(distances: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """For each label, how many have it of the k nearest bags for which it is known."""
    order = np.argsort(distances, axis=1, kind="stable")
    is_known = ~np.isnan(y)
    votes = (y == 1)[order[:, :k]].sum(axis=1)
    for label in np.flatnonzero(~is_known.all(axis=0)):
        among_known = order[is_known[order, label]].reshape(len(order), -1)
        votes[:, label] = y[among_known[:, :k], label].sum(axis=1)
    return votes
