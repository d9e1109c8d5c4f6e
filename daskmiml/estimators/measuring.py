"""The one figure that a model's `score` gives."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from daskmiml.data.bags import Bags
from daskmiml.data.label_index import in_order_of
from daskmiml.data.label_vectors import cells_of, class_name, holds_numbers
from daskmiml.data.labels import Labels, names_its_labels
from daskmiml.errors import InputError
from daskmiml.metrics import average_precision


def true_labels(bags: Bags, y: Any, model_names: list[str]) -> Labels:
    """`y`, or else the bags' own labels, in the model's columns. Those that the model lacks come after them."""
    if len(model_names) > 1 and holds_numbers(y):  # classes, even if only 0 and 1 occur here
        y = [None if cell is None else [class_name(cell)] for cell in cells_of(in_order_of(bags.id_column, y))]
    truth = bags.with_labels(bags.labels if y is None else y, empty="negative").labels
    is_bare = y is not None and not names_its_labels(y)
    # Columns without names get their numbers. Those are names only to a model that has the same ones.
    is_numbered = truth.names == [str(column) for column in range(len(truth.names))]
    seems_bare = is_numbered and not truth.listed and set(truth.names) != set(model_names)
    if (is_bare or seems_bare) and len(truth.names) == len(model_names):
        return truth
    if is_bare:
        raise InputError(f"y has {len(truth.names)} columns, but the model has {len(model_names)} labels")
    return truth.under(list(dict.fromkeys(model_names + truth.names)))


def ranking_quality(truth: Labels, scores: np.ndarray) -> float:
    if truth.shape[1] > 1:
        n_lacking = truth.shape[1] - scores.shape[1]
        return average_precision(truth, np.pad(scores, ((0, 0), (0, n_lacking)), constant_values=-np.inf))
    # A single label is first in every bag's ranking, so it is the bags that are ranked.
    if truth.positive.nnz == 0:
        return np.nan
    return float(average_precision_score(truth[truth.labelled, 0], scores[truth.labelled, 0]))


def accuracy(truth: Labels, predicted: np.ndarray) -> float:
    """The share of the labelled bags whose known labels are all predicted rightly."""
    if not truth.labelled.any():
        return np.nan
    n_lacking = truth.shape[1] - predicted.shape[1]
    cells = truth[truth.labelled]
    is_right = np.isnan(cells) | (cells == np.pad(predicted[truth.labelled], ((0, 0), (0, n_lacking))))
    return float(is_right.all(axis=1).mean())
