"""What every ranker offers, given a way to learn and a way to score."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.detaching import detached
from daskmiml.data.labels import Empty, Labels
from daskmiml.errors import InputError, check_count, some
from daskmiml.graph.walker import Walker
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.models.base import Model, check_learnable, labelled_bags
from daskmiml.runtime.arrays import Array, Mapped, Numbers, held_if_small, subset
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.ordering import fall_back, weigh_instances
from daskmiml.storage.handover import handed_over, in_memory


class Explanation(NamedTuple):
    """Why one bag has its score for one label. Its lists hold (id, value) pairs, the highest first."""

    label: str
    score: float
    probability: float
    instances: list[tuple[Any, float]]  # the bag's key instances, with their `instance_scores`
    bags: list[tuple[str, float]]  # labelled bags, with what each adds to the score
    carried: dict[str, list[str]]  # for each carried column, its text for the key instances


class Ranker(Model):
    """Subclasses set `calibration_` in `_learn`."""

    in_memory = False  # whether a fit is one task, not many
    calibration_: Calibration
    _bags: Bags | None = None  # those given to `fit`; they aren't saved
    _scores: Array | None = None
    _walker: Walker | None = None

    def fit(self, X: Any, y: Any = None, *, empty: Empty = None) -> Self:
        """Learn from bags, labelled and not.

        `y` defaults to the bags' own labels. It and `empty` are as in `Bags.from_arrays`.
        """
        bags = labelled_bags(X, y, empty)
        self._check_parameters()
        check_learnable(bags.labels)  # before the instances are copied
        bags = detached(bags)
        self.fit_corpus(Corpus(bags), bags.labels)
        if self._walker:
            self._walker = self._walker.with_arrays(handed_over)
        return self

    def fit_corpus(self, corpus: Corpus, labels: Labels) -> Self:
        """`fit`, reusing what other folds and models have found out about the same corpus.

        The model may use the corpus's arrays and scratch space, so it lasts only as long as the job.
        """
        self._check_parameters()
        check_learnable(labels)
        self.__dict__.pop("n_features_in_", None)  # a refit that fails mustn't leave half of each model
        self._learn(corpus, labels, self._seed())
        self._bags, self._scores = corpus.bags, None
        self.label_names_, self.feature_names_ = labels.names, corpus.bags.feature_names
        self.n_features_in_ = corpus.bags.n_features
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle outlives this process, and so holds what the model keeps in temporary files."""
        state = dict(super().__getstate__())
        if self._walker:
            state["_walker"] = self._walker.with_arrays(in_memory)
        if not isinstance(self._scores, np.ndarray):
            state.pop("_scores", None)
        return state

    @property
    def scores_(self) -> Array:
        """(n_bags, n_labels) for the bags given to `fit`, computed on first use; a lazy array if it is large."""
        check_is_fitted(self)
        if self._scores is None:
            self._scores = held_if_small(self._score_fitted(None))
        return self._scores

    def decision_function(self, X: Any) -> np.ndarray:
        """(n_bags, n_labels) scores, higher for likelier labels. No bag's scores depend on the others."""
        return np.asarray(self.lazy_scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n_bags, n_labels) probabilities, calibrated on held-out labelled bags."""
        return np.asarray(Mapped(self.lazy_scores(X), self.calibration_.probabilities))

    def predict(self, X: Any) -> np.ndarray:
        """(n_bags, n_labels) of 0 and 1, by thresholds learned on held-out labelled bags."""
        return np.asarray(Mapped(self.lazy_scores(X), self.calibration_.predict), int)

    def instance_scores(self, X: Any) -> Array:
        """(n_instances, n_labels): how much each instance carries each label; a lazy array if it is large.

        It is the instance's own evidence for the label, times the probability that its bag has the label.
        """
        bags = self._as_fitted(X)
        scores = subset(self.lazy_scores(bags), bag_numbers(bags.offsets))
        return held_if_small(Mapped((self.lazy_evidence(bags), scores), weigh_instances, self.calibration_))

    def explain(self, bag: Any, label: str | int, top: int = 5) -> Explanation:
        """The `top` key instances of one bag for a label, and the labelled bags that contribute most to it.

        `bag` is `bags[i]`, or a 2-D array of its instances. `label` is a name or a column number.
        """
        check_count("top", top)
        bag = self._as_fitted(bag if isinstance(bag, Bags) or np.ndim(bag) != 2 else Bags.from_list([bag]))
        if len(bag) != 1:
            raise InputError(f"explain takes one bag, such as bags[0], got {len(bag)}")
        if isinstance(label, int | np.integer) and 0 <= label < len(self.label_names_):
            label = self.label_names_[label]
        if label not in self.label_names_:
            raise InputError(f"the model has no label {label!r}, only {some(self.label_names_, 8)}")
        column, scores = self.label_names_.index(str(label)), self.decision_function(bag)
        carried = weigh_instances(np.asarray(self.lazy_evidence(bag)), scores, self.calibration_)[:, column]
        keys = np.argsort(-carried, kind="stable")[:top]
        helpers = sorted(self._contributions(bag, column).items(), key=lambda pair: -pair[1])
        return Explanation(
            str(label),
            float(scores[0, column]),
            float(self.calibration_.probabilities(scores)[0, column]),
            list(zip(bag.instance_id_column[keys].tolist(), carried[keys].tolist(), strict=True)),
            [pair for pair in helpers[:top] if pair[1] > 0],
            {name: column[keys].tolist() for name, column in bag.carried.items()},
        )

    def check_size(self, bags: Bags, labelled: np.ndarray) -> None:
        """Raise if the method can't take so much."""

    def summary(self) -> str:
        """What the fit chose, in a line."""
        check_is_fitted(self)
        return self._summary()

    def _summary(self) -> str:
        return "nothing: the method has fixed settings"

    def lazy_scores(self, X: Any) -> Array:
        """`decision_function`, a block at a time."""
        bags = self._as_fitted(X)
        return self._for_ranking(self._score(bags) if len(bags) else self._nothing())

    def lazy_fitted_scores(self, rows: np.ndarray) -> Array:
        """Those rows of `scores_`, a block at a time, with the bags that nothing reaches ranked by frequency."""
        return self._for_ranking(self._score_fitted(rows) if len(rows) else self._nothing())

    def lazy_evidence(self, X: Any) -> Array:
        """Each instance's non-negative evidence for each label, regardless of its bag, a block at a time."""
        bags = self._as_fitted(X)
        return self._evidence(bags) if len(bags) else self._nothing()

    def _for_ranking(self, scores: Array) -> Array:
        return Mapped(scores, fall_back, self.calibration_.frequencies)

    def _nothing(self) -> np.ndarray:
        return np.empty((0, len(self.label_names_)), np.float32)

    def _fitted_bags(self, rows: np.ndarray | None) -> Bags:
        if self._bags is None:
            raise AttributeError("a loaded model doesn't have the bags it was fitted on; use decision_function")
        return self._bags if rows is None else self._bags[rows]

    def _score_fitted(self, rows: np.ndarray | None) -> Array:
        return self._score(self._fitted_bags(rows))

    def _evidence(self, bags: Bags) -> Array:
        """By default an instance is scored as a bag of one."""
        n = len(bags.instances)
        alone = replace(bags, offsets=np.arange(n + 1), labels=Labels.none(n), id_column=Numbers(n))
        return Mapped(self._for_ranking(self._score(alone)), self.calibration_.probabilities)

    def _contributions(self, bag: Bags, label: int) -> dict[str, float]:
        """What labelled bags, by id, add to one bag's score."""
        return {}

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _learn(self, corpus: Corpus, labels: Labels, seed: int) -> None: ...

    @abstractmethod
    def _score(self, bags: Bags) -> Array: ...
