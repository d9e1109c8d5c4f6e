"""A finished walk: the scores of its bags and of new ones, and where a score came from."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.labels import Labels
from daskmiml.graph.links import GraphSettings, Linker, build_graph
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
from daskmiml.runtime.arrays import Array, Mapped, subset
from daskmiml.runtime.tasks import compute

TRACED_STEPS, TRACED_BAGS, TRACED_INSTANCES = 4, 100, 2000


class Settings(NamedTuple):
    graph: GraphSettings
    alpha: float
    correction: float
    label_weighting: float


class Walker(NamedTuple):
    bags: Bags  # the fitted ones, with their labels
    linker: Linker
    state: list[Array]  # blocks of its columns
    alpha: float
    frequencies: np.ndarray
    factors: np.ndarray  # by which each label's scores are multiplied

    @classmethod
    def fit(cls, corpus: Corpus, labels: Labels, settings: Settings) -> "Walker":
        graph, frequencies = corpus.once(build_graph, settings.graph), labels.frequencies()
        state = walk_all(graph, Walk(labels, settings.alpha, (settings.correction,)), corpus)
        bags = replace(corpus.bags, labels=labels, carried={})
        return cls(bags, graph.linker, state, settings.alpha, frequencies, label_factors(frequencies, settings))

    def with_arrays(self, move: Callable[[list[Array]], list[Array]]) -> "Walker":
        """The same walk, after `move` has had the arrays that a fit may leave in scratch space."""
        index = self.linker.index
        if index is None:
            return self._replace(state=move(self.state))
        layout, *state = move([index.layout, *self.state])
        return self._replace(state=state, linker=replace(self.linker, index=index._replace(layout=layout)))

    def fitted_scores(self, rows: np.ndarray | None) -> Array:
        return self._scores(tuple(part if rows is None else subset(part, rows) for part in self.state))

    def score(self, bags: Bags) -> Array:
        return self._scores(step_from(self.linker, bags, self.state, self.alpha))

    def contributions(self, bag: Bags, label: int) -> dict[str, float]:
        """Follow the walk backwards from a bag, along the strongest links, to where the label restarts.

        Q isn't kept, so the few rows that matter are searched again. A correction isn't traced.
        """
        labels, balanced = self.bags.labels, self.linker.settings.balanced
        visits = flow = (1 - self.alpha) * self._rows_of_q(bag, None).toarray()[0]
        for _ in range(min(TRACED_STEPS, count_steps(self.alpha, balanced)) - 1):
            rows = np.argsort(-flow)[: min(TRACED_BAGS, np.count_nonzero(flow))]
            rows = np.sort(rows[np.cumsum(self.bags.sizes[rows]) <= TRACED_INSTANCES])
            if len(rows) == 0:
                break
            flow = (1 - self.alpha) * (flow[rows] @ self._rows_of_q(self.bags[rows], rows))
            visits = visits + flow
        carriers = labels.positive[:, [label]].nonzero()[0]
        divisor = visits[labels.labelled].sum() + FAINT_MASS / self.alpha if balanced else len(carriers) / self.alpha
        carriers = carriers[visits[carriers] > 0]
        amounts = visits[carriers] * self.factors[label] / divisor
        return dict(zip(map(str, self.bags.id_column[carriers]), amounts.tolist(), strict=True))

    def _rows_of_q(self, bags: Bags, own_rows: np.ndarray | None) -> sp.csr_array:
        links = sp.csr_array(sp.vstack(compute(self.linker.link(bags)[1])) * self.linker.weights.astype(float))
        if not self.linker.settings.balanced:
            return links
        if own_rows is not None:
            links.data[links.indices == np.repeat(own_rows, np.diff(links.indptr))] = 0
        return sp.csr_array(links / np.maximum(links.sum(axis=1), 1e-30)[:, None])

    def _scores(self, state: tuple[Array, ...]) -> Array:
        joined = Mapped(state, join_columns)
        return Mapped(joined, state_scores, self.frequencies, self.factors, self.linker.settings.balanced)


def held_out_scores(
    corpus: Corpus, labels: Labels, parts: list[np.ndarray], variants: list[Settings], stage: str
) -> list[np.ndarray]:
    """Each variant's scores for the bags in `parts`, each part hidden in turn. They share a graph and α."""
    graph, alpha = variants[0].graph, variants[0].alpha
    corrections = tuple({each.correction for each in variants})
    walks = [Walk(labels.hiding(rows), alpha, corrections, rows) for rows in parts]
    states = run_walks(corpus.once(build_graph, graph), walks, stage)
    folds = [(state, walk.labels.frequencies()) for state, walk in zip(states, walks, strict=True)]

    def scores(variant: Settings) -> np.ndarray:
        place = corrections.index(variant.correction)
        parts = [state_scores(state[place], f, label_factors(f, variant), graph.balanced) for state, f in folds]
        return np.concatenate(parts)

    return [scores(variant) for variant in variants]


def label_factors(frequencies: np.ndarray, settings: Settings) -> np.ndarray:
    """The paper's D already gives all labels the same weight; the balanced walk's keeps their frequencies."""
    exponent = -settings.label_weighting if settings.graph.balanced else 1 - settings.label_weighting
    return np.where(frequencies > 0, frequencies, 1).astype(np.float32) ** np.float32(exponent)


def state_scores(state: np.ndarray, frequencies: np.ndarray, factors: np.ndarray, balanced: bool) -> np.ndarray:
    return above_zero(label_shares(state, frequencies), frequencies) * factors if balanced else state[:, :-1] * factors
