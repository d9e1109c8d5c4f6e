"""The result of a cross-validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskmiml.scoring.intervals import Estimate
from daskmiml.scoring.label_measures import LabelMeasures
from daskmiml.scoring.tallies import PREDICTION, RANKING, TITLES, Tally
from daskmiml.storage.paths import PathLike
from daskmiml.workflows.fold_plan import Grouping
from daskmiml.workflows.out_of_fold import Confusion, OutOfFold
from daskmiml.workflows.prediction_file import prediction_tables, write_predictions
from daskmiml.workflows.sampling import Sampling, sampling_of


class Miss(NamedTuple):
    """A badly ranked bag."""

    average_precision: float
    bag_id: str
    true_labels: list[str]
    top_label: str
    key_instance: Any  # for the top label
    key_text: str  # of its carried columns


class Fold(NamedTuple):
    tally: Tally
    worst: list[Miss]
    seconds: float


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """What cross-validation measured.

    An `Estimate` has a `value`, and the `low` and `high` ends of a 95% interval that respects the groups.

    Attributes
    ----------
    mean, std : dict
        Each metric over the folds. A single label has no ranking, so there the four ranking measures are NaN.
        Where there is a `sampling`, the mean is of all folds' bags together, by their weights.
    per_fold : dict
        Each metric's value in each fold.
    per_label : dict
        For each label's name: `n_positive`, `n_negative`, and the estimates `roc_auc`, `average_precision` and
        `precision_at_k`, which is among the label's `k` best bags.
    micro_f1 : Estimate
        Of all folds together.
    precision_at : dict
        For k of 1, 3 and 5, the estimated share of a bag's k best labels that are true.
    confusion : Confusion or None
        The `classes`, `counts` and `accuracy`, where each bag has one class or there is a single label.
    grouping : Grouping
        What was kept together in one fold, and any `cautions`.
    sampling : Sampling or None
        Where a model suggested some of the labelled bags: `n_fair`, `n_suggested` and `n_effective`. The metrics
        then weigh the bags to stand for the whole corpus, and `per_label`, `precision_at` and `confusion` rest on
        the fairly drawn ones.
    baseline : Evaluation or None
        Of ridge regression on each bag's mean instance, on the same folds.
    seconds : float
    """

    method: str
    folds: list[Fold]
    grouping: Grouping
    out_of_fold: OutOfFold
    baseline: "Evaluation | None" = None

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names in `mean` that have a meaning for these labels."""
        return RANKING + PREDICTION if len(self.out_of_fold.scores) > 1 else PREDICTION

    @property
    def per_fold(self) -> dict[str, np.ndarray]:
        """Each metric's value in each fold: NaN where a fold gave nothing to measure."""
        results = [fold.tally.metrics() for fold in self.folds]
        measured = {name: np.array([result[name] for result in results]) for name in self.metrics}
        return {name: measured.get(name, np.full(len(results), np.nan)) for name in RANKING + PREDICTION}

    @property
    def mean(self) -> dict[str, float]:
        if self.sampling is None:
            return self._over_folds(np.mean)
        # A few bags have most of a fold's weight, so its own figures are ratios of too little.
        together = Tally.total([fold.tally for fold in self.folds]).metrics()
        return {name: together[name] if name in self.metrics else np.nan for name in RANKING + PREDICTION}

    @property
    def std(self) -> dict[str, float]:
        return self._over_folds(np.std)

    @property
    def seconds(self) -> float:
        """Of all folds, added up."""
        return sum(fold.seconds for fold in self.folds)

    @cached_property
    def sampling(self) -> Sampling | None:
        return sampling_of(self.out_of_fold)

    @property
    def remarks(self) -> list[str]:
        """What a reader of the figures should know."""
        return self.grouping.cautions + ([] if self.sampling is None else [str(self.sampling)])

    @cached_property
    def micro_f1(self) -> Estimate:
        return self.out_of_fold.micro_f1()

    @cached_property
    def per_label(self) -> dict[str, LabelMeasures]:
        """Over the scores of all folds together."""
        return self.out_of_fold.fair().label_measures()

    @cached_property
    def precision_at(self) -> dict[int, Estimate]:
        """Over the bags that have a label."""
        return self.out_of_fold.fair().precision_at()

    @cached_property
    def confusion(self) -> Confusion | None:
        """A bag counts for its most probable class, or for a single label if that is predicted."""
        return self.out_of_fold.fair().confusion()

    def predictions(self, top: int | None = None) -> pa.Table:
        """Give each tested bag's results, from the fold that hid its labels.

        Parameters
        ----------
        top : int, optional
            Keep only so many of a bag's best labels, and any others that are true or predicted. By default all.

        Returns
        -------
        pyarrow.Table
            A row for each bag and label, with the columns `bag_id`, `group`, `method`, `fold`, `label`, `truth`,
            `score`, `probability` and `predicted`. Its `to_pandas()` is a data frame.
        """
        return pa.concat_tables(prediction_tables(self.method, self.out_of_fold, top))

    def write_predictions(self, path: PathLike, top: int | None = None, *, overwrite: bool = False) -> None:
        """Write the `predictions` a block at a time.

        Parameters
        ----------
        path : path
            Ending in .csv or .parquet.
        top : int, optional
            As in `predictions`.
        overwrite : bool
            Replace an earlier file of predictions, and never anything else.
        """
        write_predictions({self.method: self.out_of_fold}, path, top, overwrite=overwrite)

    def __repr__(self) -> str:
        mean = self.mean
        std = self.std
        values = [f"{TITLES[name]} {mean[name]:.3f} ± {std[name]:.3f}" for name in self.metrics]
        if len(self.out_of_fold.scores) == 1:
            values = [f"ROC AUC {each.roc_auc}" for each in self.per_label.values()] + values
        grouped = f"; grouped by {' and '.join(self.grouping.by)}" if self.grouping.by else ""
        weighted = "" if self.sampling is None else "; weighted for the suggested bags"
        return f"<{len(self.folds)} folds: {', '.join(values)}{grouped}{weighted}>"

    def _repr_html_(self) -> str:
        from daskmiml.workflows.comparison import Comparison  # which is made of evaluations

        return Comparison({self.method: self})._repr_html_()

    def _over_folds(self, summary: Any) -> dict[str, float]:
        measured = {name: values[~np.isnan(values)] for name, values in self.per_fold.items()}
        return {name: float(summary(values)) if len(values) else np.nan for name, values in measured.items()}
