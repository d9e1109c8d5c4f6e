"""Cross-validation that keeps every bag in the corpus and hides only labels."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.errors import InputError
from daskmiml.ranking.base import Ranker
from daskmiml.runtime.arrays import block, natural_blocks
from daskmiml.runtime.progress import current_listener
from daskmiml.runtime.tasks import compute, constant, task
from daskmiml.scoring.folds import stratified_folds
from daskmiml.scoring.metrics import PREDICTION, RANKING, Tally, tally_block

FOLDS = 10


@dataclass(frozen=True)
class Evaluation:
    """`per_fold` maps each metric to its value in each fold: NaN where a fold gave nothing to measure."""

    per_fold: dict[str, np.ndarray]
    seconds: float

    @property
    def mean(self) -> dict[str, float]:
        return self._over_folds(np.mean)

    @property
    def std(self) -> dict[str, float]:
        return self._over_folds(np.std)

    def _over_folds(self, summary: Any) -> dict[str, float]:
        measured = {name: values[~np.isnan(values)] for name, values in self.per_fold.items()}
        return {name: float(summary(values)) if len(values) else np.nan for name, values in measured.items()}


def evaluate(
    model: Ranker, bags: Bags, folds: int | Sequence[tuple[Any, Any]] | None = None, random_state: Any = 0
) -> Evaluation:
    """Hide each fold's labels in turn, fit a clone of `model` on all the bags, and measure the hidden ones.

    `folds` is a number of stratified folds, by default ten, or (train, test) row numbers. Work that needs no
    label, such as each neighbour search, is done once for all folds.
    """
    labels, started = bags.labels, time.perf_counter()
    if labels.labelled.sum() < 2:
        raise InputError(f"cross-validation needs two labelled bags, but {labels.labelled.sum()} of {len(bags)} are")
    if folds is None:
        folds = min(FOLDS, int(labels.labelled.sum()))
    if isinstance(folds, int | np.integer):
        folds = stratified_folds(labels, folds, random_state)
    folds, corpus, everything = list(folds), Corpus(bags), np.arange(len(bags))
    results: list[dict[str, float]] = []
    listener = current_listener()
    for train, test in folds:
        if listener:
            listener("Folds", len(results), len(folds))
        test = everything[test]
        hidden = np.union1d(np.delete(everything, train), test)
        fitted = clone(model).fit_corpus(corpus, labels.hiding(hidden))
        scores, calibration = fitted.lazy_fitted_scores(test), constant(fitted.calibration_)
        tasks = [
            task(tally_block, constant(labels.take(test[rows])), block(scores, rows), calibration)
            for rows in natural_blocks(scores)
        ]
        results.append(Tally.total(compute(tasks)).metrics())
    per_fold = {name: np.array([result[name] for result in results]) for name in RANKING + PREDICTION}
    return Evaluation(per_fold, time.perf_counter() - started)
