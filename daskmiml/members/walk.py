"""The walk as a member: the scores of its own bags and of new ones, and where a score came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.groups import count_groups, has_groups, with_their_groups
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.features.bag_features import BagFeatures
from daskmiml.graph.links import GraphSettings, Linker, build_graph
from daskmiml.graph.neighbors import Search
from daskmiml.graph.walk import (
    FAINT_MASS,
    Walk,
    count_steps,
    join_columns,
    label_shares,
    run_walks,
    step_from,
    walk_all,
)
from daskmiml.kernels.ranks import above_zero
from daskmiml.members.member import Member, MoveArrays
from daskmiml.members.training import USUAL_PRICE, Candidate, Training, Trial
from daskmiml.runtime.arrays import Array, Mapped, subset
from daskmiml.runtime.tasks import compute
from daskmiml.scoring.folds import split_labelled

# An explanation searches again for each bag that it passes through, so it follows only the strongest links.
TRACED_STEPS = 4
TRACED_BAGS = 100
TRACED_INSTANCES = 2000


class Settings(NamedTuple):
    graph: GraphSettings
    alpha: float
    correction: float
    label_weighting: float


class HeldOut(NamedTuple):
    """Each part is scored in turn, with the labels of its bags' whole groups hidden."""

    parts: list[np.ndarray]  # of rows
    groups: np.ndarray  # a number for each bag


@component("walk", large_fields=("state",))
@dataclass(frozen=True, eq=False)
class Walker(Member):
    bags: Bags  # the fitted ones, with their labels
    linker: Linker
    state: list[Array]  # blocks of its columns
    alpha: float
    frequencies: np.ndarray
    factors: np.ndarray  # by which each label's scores are multiplied

    has_contributions = True

    @classmethod
    def fit(cls, workspace: Workspace, labels: Labels, settings: Settings) -> "Walker":
        graph = workspace.remembered(build_graph, settings.graph)
        frequencies = labels.frequencies()
        return cls(
            bags=replace(workspace.bags, labels=labels, carried_columns={}),
            linker=graph.linker,
            state=walk_all(graph, Walk(labels, settings.alpha, (settings.correction,)), workspace),
            alpha=settings.alpha,
            frequencies=frequencies,
            factors=label_factors(frequencies, settings),
        )

    def score(self, features: BagFeatures) -> Array:
        """A bag of the walk has its state already, and a new one takes one step into it."""
        rows = features.fitted_rows
        if rows is None:
            state = step_from(self.linker, features.bags, self.state, self.alpha)
        elif np.array_equal(rows, np.arange(len(self.bags))):
            state = tuple(self.state)
        else:
            state = tuple(subset(columns, rows) for columns in self.state)
        joined = Mapped(state, join_columns)
        return Mapped(joined, state_scores, self.frequencies, self.factors, self.linker.settings.balanced)

    def contributions(self, bag: Bags, label: int) -> dict[str, float]:
        """Follow the walk backwards from a bag to where the label restarts. A correction isn't traced."""
        labels = self.bags.labels
        visits = self._visits(bag)
        carriers = labels.positive[:, [label]].nonzero()[0]
        if self.linker.settings.balanced:
            divisor = visits[labels.labelled].sum() + FAINT_MASS / self.alpha
        else:
            divisor = len(carriers) / self.alpha
        reached = carriers[visits[carriers] > 0]
        amounts = visits[reached] * self.factors[label] / divisor
        return dict(zip(map(str, self.bags.id_column[reached]), amounts.tolist(), strict=True))

    def with_arrays(self, move: MoveArrays) -> Self:
        index = self.linker.index
        if index is None:
            return replace(self, state=move(self.state))
        layout, *state = move([index.layout, *self.state])
        return replace(self, state=state, linker=replace(self.linker, index=index._replace(layout=layout)))

    def _visits(self, bag: Bags) -> np.ndarray:
        """How often a walk from the bag is expected at each fitted bag, over its first few steps."""
        flow = (1 - self.alpha) * self._transitions(bag, None).toarray()[0]
        visits = flow
        for _ in range(min(TRACED_STEPS, count_steps(self.alpha, self.linker.settings.balanced)) - 1):
            strongest = np.argsort(-flow)[: min(TRACED_BAGS, np.count_nonzero(flow))]
            rows = np.sort(strongest[np.cumsum(self.bags.sizes[strongest]) <= TRACED_INSTANCES])
            if len(rows) == 0:
                break
            flow = (1 - self.alpha) * (flow[rows] @ self._transitions(self.bags[rows], rows))
            visits = visits + flow
        return visits

    def _transitions(self, bags: Bags, own_rows: np.ndarray | None) -> sp.csr_array:
        """These bags' rows of the paper's Q, which isn't kept."""
        _, blocks = self.linker.link(bags)
        links = sp.csr_array(sp.vstack(compute(blocks)) * self.linker.weights.astype(float))
        if not self.linker.settings.balanced:
            return links
        if own_rows is not None:
            links.data[links.indices == np.repeat(own_rows, np.diff(links.indptr))] = 0
        return sp.csr_array(links / np.maximum(links.sum(axis=1), 1e-30)[:, None])


class WalkCandidate(Candidate):
    """With the settings that MarkovMIML starts from. AutoMIML's `walk` says whether to try it."""

    turn = 30

    N_FOLDS = 6  # hiding a sixth of the labels changes the walk little, and all six share one graph
    PRICE = 0.01  # high, because it makes a model as large as its corpus
    # Past these it would take longer than all the other members together.
    MOST_SEARCH_WORK = 6e10  # instances² × (features + 50)
    MOST_CELLS = 2e6  # instances × labels

    def fit(self, training: Training, earlier: Sequence[Trial]) -> list[Trial]:
        wanted = training.parameters["walk"]
        is_promising = self._is_cheap(training) and not training.labelled.has_text  # it knows no words
        if len(training.labelled) < 2 or not (is_promising if wanted == "auto" else wanted):
            return []
        graph = GraphSettings(
            scaling="standard-cosine", n_neighbors=100, search=Search(), balanced=True, sigma=None, sharpness=4.0
        )
        settings = Settings(graph, alpha=0.5, correction=1.0, label_weighting=0.0)
        rows = training.labelled_rows[training.held_places]
        places = self._parts(training)
        held = HeldOut([rows[part] for part in places], training.groups_by_row)
        (scores,) = held_out_scores(training.workspace, training.labels, held, [settings], "Trying the walk")
        build = partial(Walker.fit, training.workspace, training.labels, settings)
        price = self.PRICE if wanted == "auto" else USUAL_PRICE
        return [Trial("walk", Walker, build, scores[np.argsort(np.concatenate(places))], price)]

    def _parts(self, training: Training) -> list[np.ndarray]:
        """Places among the held-out bags."""
        groups = training.groups[training.held_places]
        n_parts = min(self.N_FOLDS, count_groups(groups))
        if not has_groups(groups):
            return np.array_split(training.rng.permutation(len(groups)), n_parts)
        return split_labelled(training.labelled.labels.take(training.held_places), n_parts, training.rng, groups)

    def _is_cheap(self, training: Training) -> bool:
        n_instances, n_features = training.workspace.bags.instance_column.shape
        search_work = n_instances**2 * (n_features + 50)
        return search_work <= self.MOST_SEARCH_WORK and n_instances * training.labels.shape[1] <= self.MOST_CELLS


def held_out_scores(
    workspace: Workspace, labels: Labels, held: HeldOut, variants: list[Settings], stage: str
) -> list[np.ndarray]:
    """Each variant's scores for the bags that are held out. The variants share a graph and α."""
    shared = variants[0]
    corrections = tuple({variant.correction for variant in variants})
    walks = []
    for rows in held.parts:
        shown = labels.hiding(with_their_groups(rows, held.groups))
        walks.append(Walk(shown, shared.alpha, corrections, rows))
    states = run_walks(workspace.remembered(build_graph, shared.graph), walks, stage)
    frequencies = [walk.labels.frequencies() for walk in walks]

    def scores(variant: Settings) -> np.ndarray:
        place = corrections.index(variant.correction)
        by_part = [
            state_scores(state[place], own, label_factors(own, variant), shared.graph.balanced)
            for state, own in zip(states, frequencies, strict=True)
        ]
        return np.concatenate(by_part)

    return [scores(variant) for variant in variants]


def label_factors(frequencies: np.ndarray, settings: Settings) -> np.ndarray:
    """The paper's D already gives all labels the same weight; the balanced walk's keeps their frequencies."""
    exponent = -settings.label_weighting if settings.graph.balanced else 1 - settings.label_weighting
    return np.where(frequencies > 0, frequencies, 1).astype(np.float32) ** np.float32(exponent)


def state_scores(state: np.ndarray, frequencies: np.ndarray, factors: np.ndarray, balanced: bool) -> np.ndarray:
    if balanced:
        return above_zero(label_shares(state, frequencies), frequencies) * factors
    return state[:, :-1] * factors
