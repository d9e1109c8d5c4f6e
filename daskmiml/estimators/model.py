"""The base of every estimator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from daskmiml.data.bag_like import as_bags
from daskmiml.data.bags import Bags
from daskmiml.data.documents import holds_texts
from daskmiml.data.features import match_features
from daskmiml.data.labels import Empty, Labels
from daskmiml.errors import InputError
from daskmiml.estimators.coding import MatrixCoding
from daskmiml.estimators.measuring import ranking_quality, true_labels
from daskmiml.storage.folders import writing
from daskmiml.storage.paths import PathLike, sizes_under
from daskmiml.storage.records import RECORD
from daskmiml.storage.trees import put_tree
from daskmiml.text.choosing import check_same_encoder
from daskmiml.text.encoder import Encoder

if TYPE_CHECKING:
    from daskmiml.formats.options import Request

KIND = "model"


class Model(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier of bags.

    Wherever bags are asked for, a list of 2-D arrays or a 3-D array will do, and so will a 2-D array, whose
    rows are bags of one. So will a list of texts, unless the model was fitted on other vectors than an encoder's.
    """

    _stored: ClassVar[tuple[str, ...]]  # the private attributes that are saved, beside the public fitted ones
    random_state: Any
    label_names_: list[str]
    n_features_in_: int
    feature_names_: list[str] | None
    encoder_: Encoder | None = None
    _text_columns: Sequence[str] = ()  # that its documents came from

    @abstractmethod
    def decision_function(self, X: Any) -> np.ndarray: ...

    def score(self, X: Any, y: Any = None) -> float:
        """Measure the model on the labelled bags.

        This is the average precision of each bag's ranking of the labels or, for a single label, of its ranking of
        the bags. For a ranker that was fitted on a 1-D `y` it is the accuracy. Labels that have names are matched by
        name, and those that the model lacks rank last.

        Parameters
        ----------
        X : bags, in any form that `fit` takes
        y : array-like, optional
            Their true labels. By default the bags' own.

        Returns
        -------
        float
            From 0 to 1.
        """
        bags = self._to_score(X, y)
        return self._measure(bags, true_labels(bags, y, self.label_names_))

    def save(self, path: PathLike, *, overwrite: bool = False) -> int:
        """Write a folder that `daskmiml.load` opens, and that needs no other file.

        Parameters
        ----------
        path : path
        overwrite : bool
            Replace a model, and never anything else.

        Returns
        -------
        int
            Its size in bytes.
        """
        check_is_fitted(self)
        with writing(path, KIND, overwrite=overwrite) as writer:
            put_tree(writer, self)
        array_bytes = sum(sum(sizes_under(array.location).values()) for array in writer.arrays.values())
        return array_bytes + (writer.location / RECORD).stat().st_size

    def _to_fields(self) -> dict[str, Any]:
        parameters = self.get_params()
        if not isinstance(parameters["random_state"], Integral):
            parameters["random_state"] = None
        stored = (*self._stored, "_text_columns")
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_") or name in stored}
        return {"parameters": parameters, "fitted": fitted}

    @classmethod
    def _from_fields(cls, parameters: dict[str, Any], fitted: dict[str, Any]) -> Self:
        model = cls(**parameters)
        model.__dict__.update(fitted)
        return model

    @property
    def classes_(self) -> np.ndarray:
        """0 and 1 for each label."""
        return MatrixCoding().classes(len(self.label_names_))

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = True
        tags.target_tags.required = False
        tags.input_tags.three_d_array = True
        tags.input_tags.sparse = True
        return tags

    def _remember_the_input(self, bags: Bags) -> None:
        """What later input must be like. With this the model counts as fitted, so it comes last."""
        self.feature_names_ = bags.feature_names
        self.encoder_ = bags.encoder
        self._text_columns = bags.schema.get("text", [])
        self.n_features_in_ = bags.n_features

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _measure(self, bags: Bags, truth: Labels) -> float:
        return ranking_quality(truth, self.decision_function(bags))

    def _to_score(self, X: Any, y: Any = None) -> Bags:
        return self._as_fitted(X, y)

    def _as_fitted(self, X: Any, y: Any = None) -> Bags:
        check_is_fitted(self)
        bags = input_bags(X, y, self)
        check_same_encoder(self.encoder_, bags.encoder, "the model")
        instances = match_features(bags.instance_column, bags.feature_names, self.n_features_in_, self.feature_names_)
        if instances is bags.instance_column:
            return bags
        return replace(bags, instance_column=instances, feature_names=self.feature_names_)


def input_bags(X: Any, y: Any = None, fitted: Model | None = None) -> Bags:
    """`fitted` is the model that they are for, if it has been fitted already."""
    if isinstance(X, Bags):
        return X
    encoder = None if fitted is None else fitted.encoder_
    if hasattr(X, "columns"):
        return _of_frame(X, y, fitted)
    if encoder is not None and (isinstance(X, str) or encoder.takes_objects):
        return Bags.from_texts(X, encoder=encoder)
    if not holds_texts(X):
        return as_bags(X)
    if fitted is not None and encoder is None:
        raise InputError("the model was fitted on vectors that no encoder of daskmiml's made, so it can't take text")
    return Bags.from_texts(X, encoder=encoder)


def labelled_bags(X: Any, y: Any, empty: Empty, fitted: Model | None = None) -> Bags:
    """The arguments of `fit` as one object."""
    bags = input_bags(X, y, fitted)
    return bags if y is None and empty is None else bags.with_labels(bags.labels if y is None else y, empty=empty)


def _of_frame(X: Any, y: Any, fitted: Model | None) -> Bags:
    """A data frame is read as a table, so that its ids never become features. No label is guessed."""
    from daskmiml.formats.options import ReadOptions, Request
    from daskmiml.formats.reading import read_aloud

    request = Request(
        ReadOptions(label_columns=[], ignore_columns=_shared_columns(X, y)),
        # Once a model is fitted, a name such as "time" no longer decides what is a feature.
        labels_apart=y is not None and (fitted is None or fitted.feature_names_ is None),
        bags_are="rows",
    )
    return read_aloud(X, for_the_model(request, fitted))


def for_the_model(request: "Request", model: Model | None) -> "Request":
    """So that a reader takes the columns, and the encoder, that a fitted model had."""
    if model is None:
        return request
    features = model.feature_names_ or ()
    return replace(request, known_features=features, known_encoder=model.encoder_, known_text=model._text_columns)


def are_bare_rows(X: Any, bags: Bags) -> bool:
    """Whether `X`, of which `bags` were made, has rows of numbers and doesn't say which bags they belong to."""
    if isinstance(X, Bags) or bags.encoder is not None or len(bags.instance_column) > len(bags):
        return False
    if hasattr(X, "columns"):
        return not bags.schema.get("bag")
    if getattr(X, "ndim", 1) > 1:
        return X.ndim == 2
    first = next(iter(X))
    return np.ndim(first) == 1 and isinstance(next(iter(first)), Real)


def _shared_columns(X: Any, y: Any) -> list[str]:
    """Those that `y` was taken from, as in `fit(frame, frame["class"])`."""
    if not (hasattr(X, "equals") and hasattr(y, "iloc")):
        return []
    targets = dict(y.items()) if y.ndim == 2 else {y.name: y}
    return [str(name) for name, column in targets.items() if name in X.columns and X[name].equals(column)]


def check_learnable(labels: Labels) -> None:
    if not labels.labelled.any():
        raise InputError(f"none of the {len(labels)} bags is labelled; at least one must be")
    if labels.positive.nnz == 0:
        raise InputError(f"none of the {labels.labelled.sum()} labelled bags has a label; at least one must")
