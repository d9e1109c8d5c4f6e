"""Ridge heads: kernel ridge regression on one pool's bag features each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.delayed import Delayed

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.features.bag_features import BagFeatures, features_now
from daskmiml.features.kept import Recipe, kept_features, pools_of
from daskmiml.features.pools import CentroidPool, ExtremesPool, HistogramPool, MaxPool, MeanPool, Pool, RelativeMaxPool
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.members.kernel_ridge import BagKernel, Fit, KernelRidge, fit_exact
from daskmiml.members.landmark_fits import FITTING, Head, fit_on_landmarks
from daskmiml.members.member import Member
from daskmiml.members.parts import has_large_bags
from daskmiml.members.training import USUAL_PRICE, Candidate, Training, Trial
from daskmiml.runtime.arrays import Array
from daskmiml.runtime.blocks import between
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import compute, constant, task
from daskmiml.scoring.blending import blend

# No scaling or pool is best on every corpus, so these differ as much as they can, and the blend picks among them.
RECIPES = (
    Recipe("rank", sharpness=3.0, pools=(MeanPool, RelativeMaxPool, ExtremesPool)),
    Recipe("cosine", sharpness=1.5, pools=(MeanPool, CentroidPool, ExtremesPool)),
    Recipe("standard-cosine", sharpness=3.0, pools=(MeanPool, MaxPool)),
    Recipe("root-cosine", sharpness=3.0, pools=(MaxPool, CentroidPool, HistogramPool)),
    Recipe("rank-white", sharpness=3.0, pools=(MaxPool,)),
    Recipe("white-cosine", sharpness=3.0, pools=(MeanPool,)),
)
MOST_WHITENED_FEATURES = 1024  # whitening is cubic in the number of features
LANDMARK_BAGS = 2000  # solving is cubic in these, and scoring linear
MOST_REFITTED = 4  # heads that go on from the trial to all the labelled bags, where each costs far more
BYTES_PER_LANDMARK_PAIR = 48  # while one head is solved: its Gram matrix, system and factor in float64, and copies


@component("ridge-head")
@dataclass(frozen=True, eq=False)
class RidgeHead(Member):
    pool: Pool
    model: KernelRidge
    landmark_ids: np.ndarray
    landmark_labels: Labels

    has_contributions = True

    def pools(self) -> list[Pool]:
        return [self.pool]

    def bytes_per_bag(self) -> int:
        return 4 * self.landmark_labels.shape[1]

    def score(self, features: BagFeatures) -> Array:
        return features.mapped(self.pool, KernelRidge.scores, self.model, self.landmark_labels.shape[1])

    def contributions(self, bag: Bags, label: int) -> dict[str, float]:
        """The scores are weighted sums of the labels of the landmark bags, and these are the terms."""
        (features,) = features_now(bag, [self.pool])
        carriers = self.landmark_labels.positive[:, [label]].nonzero()[0]
        terms = self.model.influences(features)[carriers]
        return dict(zip(map(str, self.landmark_ids[carriers]), terms.tolist(), strict=True))


class RidgeHeads(Candidate):
    """Try every pool on a sample of the labelled bags, then fit the few that earn it on them all."""

    turn = 10

    def memory_needed(self, training: Training) -> int:
        is_exact = len(training.labelled) <= LANDMARK_BAGS
        n_landmarks = len(training.shared_rows) if is_exact else LANDMARK_BAGS
        return BYTES_PER_LANDMARK_PAIR * n_landmarks * (n_landmarks + training.labels.shape[1] // 2)

    def fit(self, training: Training, earlier: Sequence[Trial]) -> list[Trial]:
        labelled = training.labelled
        # Whitening costs most for each instance, and on large bags the instance model needs that time more.
        can_whiten = labelled.n_features <= MOST_WHITENED_FEATURES and not has_large_bags(training)
        recipes = tuple(recipe for recipe in RECIPES if can_whiten or "white" not in recipe.scaling)
        pools = training.workspace.remembered(pools_of, recipes, training.parameters["n_landmarks"])
        fits = _exact_fits(training, training.shared_trial_rows, pools, [None] * len(pools), "Trying members")
        if training.is_small:
            return _trials(labelled, pools, fits, training.trial_places)

        trial_truth = labelled.labels[training.trial_places]
        weights = blend(trial_truth, [fit.held_out for fit in fits], [USUAL_PRICE] * len(fits), MOST_REFITTED)
        chosen = np.flatnonzero(weights)
        pools = [pools[place] for place in chosen]
        strengths = [fits[place].model.strength for place in chosen]
        landmark_places = np.sort(labelled.labels.rare_first(training.rng)[:LANDMARK_BAGS])
        if len(labelled) <= LANDMARK_BAGS:
            fits = _exact_fits(training, training.shared_rows, pools, strengths, FITTING)
            fits = [fit._replace(held_out=fit.held_out[training.held_places]) for fit in fits]
        else:
            fits = _landmark_fits(training, landmark_places, pools, strengths)
        return _trials(labelled, pools, fits, landmark_places)


def bag_sharpness(pool: Pool) -> float:
    """Of the kernel between bags. Pools of affinities have been through one kernel already, and need a softer one."""
    return 0.5 if pool.uses_affinities else 1.0


def _trials(labelled: Bags, pools: list[Pool], fits: list[Fit], landmark_places: np.ndarray) -> list[Trial]:
    ids = labelled.id_column[landmark_places]
    labels = labelled.labels.take(landmark_places)
    return [
        Trial(pool.name, RidgeHead, partial(RidgeHead, pool, fit.model, ids, labels), fit.held_out)
        for pool, fit in zip(pools, fits, strict=True)
    ]


def _exact_fits(
    training: Training, shared_rows: np.ndarray, pools: list[Pool], strengths: Sequence[float | None], stage: str
) -> list[Fit]:
    """With each labelled one of these bags a landmark. A strength of None is chosen."""
    shared_rows = np.sort(shared_rows)

    def make_kernels(wanted: list[Pool]) -> list[Delayed]:
        features = kept_features(training.workspace, shared_rows, wanted)
        return [
            task(BagKernel, own, bag_sharpness(pool), training.keeps_work)
            for pool, own in zip(wanted, features, strict=True)
        ]

    kernels = training.shared_work(("bag kernels", shared_rows.tobytes()), pools, make_kernels)
    rows_of_the_kernel = constant(np.flatnonzero(training.labels.labelled[shared_rows]))
    places = training.places_of(shared_rows)
    targets = constant(training.labelled.labels.take(places).targets())
    groups = constant(training.groups[places])
    tasks = [
        task(fit_exact, kernel, rows_of_the_kernel, targets, strength, groups)
        for kernel, strength in zip(kernels, strengths, strict=True)
    ]
    return compute(tasks, stage)


def _landmark_fits(
    training: Training, landmark_places: np.ndarray, pools: list[Pool], strengths: list[float]
) -> list[Fit]:
    """For any number of labelled bags."""
    # All the heads at once where memory allows, which keeps the threads busy; otherwise one by one.
    fit_together = memory_per_thread() > MOST_REFITTED * BYTES_PER_LANDMARK_PAIR * len(landmark_places) ** 2
    fits: list[Fit] = []
    for batch in [slice(None)] if fit_together else between(np.arange(len(pools) + 1)):
        features = kept_features(training.workspace, training.labelled_rows[landmark_places], pools[batch])
        sharpnesses = map(bag_sharpness, pools[batch])
        landmarks = compute([task(Landmarks.at, *pair) for pair in zip(features, sharpnesses, strict=True)])
        fits += fit_on_landmarks(training, list(map(Head, pools[batch], landmarks, strengths[batch])))
    return fits
