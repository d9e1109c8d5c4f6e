"""Fit AutoMIML's candidate members, each with scores for labelled bags that it was not fitted on."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.labels import Labels
from daskmiml.embedding.ensemble import Witness
from daskmiml.embedding.heads import FITTING, exact_heads, fit_witnesses, landmark_heads
from daskmiml.embedding.pooled import Recipe, corpus_pools, embed_now
from daskmiml.graph.links import GraphSettings
from daskmiml.graph.neighbors import Search
from daskmiml.graph.walker import Settings, held_out_scores
from daskmiml.kernels.pooling import Pool, View
from daskmiml.kernels.ridge import Fit
from daskmiml.kernels.scaling import lengths
from daskmiml.scoring.blending import blend
from daskmiml.scoring.folds import held_out_size

RECIPES: tuple[Recipe, ...] = (
    ("rank", 3.0, ("mean", "max", "extremes")),
    ("cosine", 1.5, ("mean", "centroid", "extremes")),
    ("standard-cosine", 3.0, ("mean", "max")),
    ("root-cosine", 3.0, ("max", "centroid")),
    ("rank-white", 3.0, ("mean", "max")),
    ("white-cosine", 3.0, ("mean",)),
)
WHITE_FEATURES = 1024  # whitening is cubic in the number of features
TRIAL_BAGS, TRIAL_INSTANCES = 800, 100_000
LANDMARK_BAGS = 2000
WITNESS_INSTANCES, WITNESS_VALUES = 16_000, 8_000_000
WALK = Settings(GraphSettings("standard-cosine", 100, Search(), True, None, 4.0), 0.5, 1.0, 0.0)
WALK_FOLDS = 6
PRICE = 0.0005  # the share of the held-out error that a member must remove
REFITTED = 4  # members, at most, that go on from a trial to all the labelled bags


class Heads(NamedTuple):
    """All rows here are places among the labelled bags."""

    pools: list[Pool]
    fits: list[Fit]
    landmark_rows: np.ndarray
    held_rows: np.ndarray


def memory_needed(labelled: Bags, n_landmarks: int) -> int:
    """The bytes of the largest task: solving for a head, or fitting the witness."""
    n, n_labels = min(len(labelled), LANDMARK_BAGS), labelled.labels.shape[1]
    witness = min(len(labelled.instances), WITNESS_INSTANCES) * 4 * (n_landmarks + labelled.n_features)
    return max(48 * n * (n + n_labels // 2), witness + 100 * min(n_landmarks, len(labelled.instances)) ** 2)


def fit_heads(corpus: Corpus, labelled: Bags, n_landmarks: int, rng: np.random.Generator) -> Heads:
    """Try every recipe on a sample of the labelled bags, then fit the few that earn it on them all."""
    recipes = tuple(r for r in RECIPES if "white" not in r[0] or labelled.n_features <= WHITE_FEATURES)
    by_view = corpus.once(corpus_pools, recipes, n_landmarks)
    pools, order = [pool for group in by_view for pool in group], rng.permutation(len(labelled))
    affordable = max(int(np.searchsorted(np.cumsum(labelled.sizes[order]), TRIAL_INSTANCES)), 200)
    rows = np.sort(order[: min(TRIAL_BAGS, affordable)])
    trial = labelled[rows]
    fits = exact_heads(trial, pools, [None] * len(pools), "Trying members")
    if len(rows) == len(labelled):
        return Heads(pools, fits, rows, rows)

    weights = blend(np.asarray(trial.labels), [fit.held_out for fit in fits], [PRICE] * len(fits), REFITTED)
    chosen = np.flatnonzero(weights)
    pools, strengths = [pools[c] for c in chosen], [fits[c].head.strength for c in chosen]
    landmark_rows = np.sort(labelled.labels.rare_first(rng)[:LANDMARK_BAGS])
    held_rows = np.sort(order[: held_out_size(labelled.labels)])
    if len(labelled) <= LANDMARK_BAGS:
        fits = exact_heads(labelled, pools, strengths, FITTING)
        fits = [fit._replace(held_out=fit.held_out[held_rows]) for fit in fits]
    else:
        fits = landmark_heads(labelled, pools, strengths, landmark_rows, held_rows)
    return Heads(pools, fits, landmark_rows, held_rows)


def witness_sample(labelled: Bags, rng: np.random.Generator) -> tuple[Bags, np.ndarray]:
    """Labelled bags in random order, rare labels preferred and huge bags thinned, in memory; and their rows."""
    budget = int(np.clip(WITNESS_VALUES // labelled.n_features, 4000, WITNESS_INSTANCES))
    largest = max(budget // len(labelled), 64)
    order, sizes = labelled.labels.rare_first(rng), np.minimum(labelled.sizes, largest)
    rows = rng.permutation(order[: np.searchsorted(np.cumsum(sizes[order]), budget, "right")])
    sample = labelled[rows].thinned(largest)
    return Bags.from_arrays(np.asarray(sample.instances), sample.offsets, sample.labels), rows


def fit_witness(
    labelled: Bags, sample: Bags, rows: np.ndarray, view: View, held_rows: np.ndarray
) -> tuple[Witness, np.ndarray]:
    """The instance readout, with no weight yet, and its scores as a member for the held-out bags."""
    readout, intercepts, sample_best = fit_witnesses(sample, view)
    pool, place = Pool(view, "witness", readout), np.full(len(labelled), -1)
    place[rows] = np.arange(len(rows))
    best, unseen = sample_best[place[held_rows]], place[held_rows] < 0
    if unseen.any():
        best[unseen] = embed_now(labelled[held_rows[unseen]], [pool])[0] + intercepts

    # A maximum runs high, so bring it to the scale of the labels.
    truth, gaps = labelled.labels.take(held_rows).targets(), best - best.mean(axis=0)
    slope = float(np.clip(np.vdot(gaps, truth) / max(np.vdot(gaps, gaps), 1e-12), 0, 2))
    shifts = truth.mean(axis=0) - slope * best.mean(axis=0)
    # Leave each bag's own labels out of the shift.
    held_out = slope * best + shifts - (truth - truth.mean(axis=0)) / max(len(truth) - 1, 1)
    return Witness(pool, intercepts, slope, shifts, 0.0), held_out


def try_walk(corpus: Corpus, labels: Labels, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The walk's held-out scores for these rows of the corpus."""
    order = rng.permutation(len(rows))
    parts = np.array_split(rows[order], min(WALK_FOLDS, len(rows)))
    return held_out_scores(corpus, labels, parts, [WALK], "Trying the walk")[0][np.argsort(order)]


def horizon(corpus: Corpus, labelled: Bags) -> tuple[Pool, float]:
    """A pool that measures how far out a bag lies, and a distance well beyond any of these labelled instances."""
    ((pool,),) = corpus.once(corpus_pools, (("standard", 1.0, ("radius",)),), 1)
    usual = np.sqrt(labelled.n_features)  # for standardised features
    return pool, 5 * float(max(lengths(pool.view.scaling.apply(np.asarray(labelled.instances))).max(), usual))
