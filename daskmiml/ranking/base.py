"""What every ranker offers, given a way to learn and a way to score."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from daskmiml.data.bags import Bags, as_bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.features import match_features
from daskmiml.data.labels import Empty, Labels
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.scoring import metrics
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.ordering import fall_back


class Ranker(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier of bags.

    Wherever bags are asked for, a list of 2-D arrays or a 3-D array will do, and so will a 2-D array, whose
    rows are bags of one. Subclasses set `scores_` and `calibration_` in `_learn`.
    """

    random_state: Any
    scores_: Array
    calibration_: Calibration

    def fit(self, X: Any, y: Any = None, *, empty: Empty = None) -> Self:
        """Learn from bags, labelled and not, and score them all in `scores_`.

        `y` defaults to the bags' own labels. It and `empty` are as in `Bags.from_arrays`.
        """
        bags = as_bags(X)
        if y is not None or empty is not None:
            bags = bags.with_labels(bags.labels if y is None else y, empty=empty)
        return self.fit_corpus(Corpus(bags), bags.labels)

    def fit_corpus(self, corpus: Corpus, labels: Labels) -> Self:
        """`fit`, reusing what other folds and models have found out about the same corpus."""
        self._check_parameters()
        if not labels.labelled.any():
            raise InputError(f"none of the {len(labels)} bags is labelled; at least one must be")
        if labels.positive.nnz == 0:
            raise InputError(f"none of the {labels.labelled.sum()} labelled bags has a label; at least one must")
        self._learn(corpus, labels, int(check_random_state(self.random_state).randint(2**31 - 1)))
        self.label_names_ = labels.names
        self.n_features_in_ = corpus.bags.n_features
        self.feature_names_ = corpus.bags.feature_names
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """(n_bags, n_labels) scores, higher for likelier labels. No bag's scores depend on the others."""
        return np.asarray(self.lazy_scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n_bags, n_labels) probabilities, calibrated on held-out labelled bags."""
        return np.asarray(Mapped(self.lazy_scores(X), self.calibration_.probabilities))

    def predict(self, X: Any) -> np.ndarray:
        """(n_bags, n_labels) of 0 and 1, by thresholds learned on held-out labelled bags."""
        return np.asarray(Mapped(self.lazy_scores(X), self.calibration_.predict), int)

    def score(self, X: Any, y: Any = None, sample_weight: None = None) -> float:
        """The average precision of the rankings of the labelled bags."""
        if sample_weight is not None:
            raise InputError("score doesn't take sample_weight")
        bags = as_bags(X)
        return metrics.average_precision(bags.labels if y is None else y, self.decision_function(bags))

    def lazy_scores(self, X: Any = None) -> Array:
        """`decision_function`, a block at a time; by default for the bags given to `fit`."""
        check_is_fitted(self, "calibration_")
        scores = self.scores_
        if X is not None:
            bags = self._as_fitted(X)
            scores = self._score(bags) if len(bags) else np.empty((0, len(self.label_names_)), np.float32)
        return Mapped(scores, fall_back, self.calibration_.frequencies)

    @property
    def classes_(self) -> np.ndarray:
        """0 and 1 for each label. scikit-learn's scorers would take one or two label numbers for binary classes."""
        return np.tile([0, 1], (len(self.label_names_), 1))

    def _as_fitted(self, X: Any) -> Bags:
        bags = as_bags(X)
        instances = match_features(bags.instances, bags.feature_names, self.n_features_in_, self.feature_names_)
        return replace(bags, instances=instances, feature_names=self.feature_names_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output, tags.target_tags.required = True, False
        tags.input_tags.three_d_array = True
        return tags

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _learn(self, corpus: Corpus, labels: Labels, seed: int) -> None: ...

    @abstractmethod
    def _score(self, bags: Bags) -> Array: ...
