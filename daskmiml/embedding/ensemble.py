"""Score bags and instances with fitted heads."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.embedding.pooled import embed, embed_now
from daskmiml.kernels.pooling import Pool
from daskmiml.kernels.ranks import above_zero
from daskmiml.kernels.ridge import Head
from daskmiml.runtime.arrays import Blocked
from daskmiml.runtime.tasks import share, task


class Member(NamedTuple):
    pool: Pool
    head: Head
    weight: float


class Witness(NamedTuple):
    """The instance readout. As a member, a bag's score is `slope` times its best instance's, plus `shifts`."""

    pool: Pool
    intercepts: np.ndarray
    slope: float
    shifts: np.ndarray
    weight: float

    def evidence(self, x: np.ndarray) -> np.ndarray:
        parts = [self.pool.view.affinities(part) @ self.pool.matrix for part in np.array_split(x, len(x) // 2048 + 1)]
        scores = np.concatenate(parts) + self.intercepts
        return (scores + np.hypot(scores, np.float32(0.02))) / 2  # positive, and in the same order


class Ensemble(NamedTuple):
    members: list[Member]
    witness: Witness
    radius: Pool
    horizon: float  # a bag with no instance inside this radius is like nothing that was labelled
    landmark_ids: np.ndarray
    landmark_labels: Labels

    def score(self, bags: Bags) -> Blocked:
        """The weighted sum of the members' scores; NaN for a bag beyond the horizon."""
        pools = [self.radius, *(member.pool for member in self.members)]
        pools += [self.witness.pool] if self.witness.weight else []
        n_landmarks, n_labels = self.landmark_labels.shape
        ranges, blocks = embed(bags, pools, 4 * n_landmarks + 16 * n_labels)
        heads = [(member.head, member.weight) for member in self.members]
        shared = share((heads, self.witness[1:], self.horizon), len(blocks))
        return Blocked.over(ranges, [task(_score, part, shared) for part in blocks], n_labels)

    def contributions(self, bag: Bags, label: int) -> dict[str, float]:
        """The heads' scores are weighted sums of the labels of the landmark bags: these are the terms."""
        embeddings = embed_now(bag, [member.pool for member in self.members])
        # Where only the witness has weight, the best head is kept to speak for it.
        weights = np.array([member.weight or 1.0 for member in self.members])
        weights *= (sum(member.weight for member in self.members) + self.witness.weight) / weights.sum()
        terms = np.dot(weights, [m.head.influences(e) for m, e in zip(self.members, embeddings, strict=True)])
        carriers = self.landmark_labels.positive[:, [label]].nonzero()[0]
        return dict(zip(map(str, self.landmark_ids[carriers]), terms[carriers].tolist(), strict=True))


def finish_scores(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores), frequencies, above_zero(scores, frequencies))


def add_weighted(scores: np.ndarray, others: np.ndarray, weight: float) -> np.ndarray:
    return scores + np.float32(weight) * others


def _score(embeddings: list[np.ndarray], model: tuple) -> np.ndarray:
    (radii, *pooled), (heads, (intercepts, slope, shifts, weight), horizon) = embeddings, model
    scores = np.sum([share * head.scores(part) for (head, share), part in zip(heads, pooled, strict=False)], axis=0)
    if weight:
        scores += weight * (slope * (pooled[-1] + intercepts) + shifts)
    return np.where(radii > horizon, np.float32(np.nan), scores)
