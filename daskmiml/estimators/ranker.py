"""What every ranker offers, given a way to fit a member and its calibration."""

import warnings
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskmiml.data.bags import Bags
from daskmiml.data.detaching import detached
from daskmiml.data.labels import Empty, Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError, check_between, check_count, some
from daskmiml.estimators.coding import ClassCoding, Coding, MatrixCoding, coding_of
from daskmiml.estimators.explanation import Explanation
from daskmiml.estimators.fitted import Fitted
from daskmiml.estimators.held_out import with_its_track_record
from daskmiml.estimators.measuring import accuracy
from daskmiml.estimators.model import Model, are_bare_rows, check_learnable, labelled_bags
from daskmiml.estimators.ranker_display import ShownWhenFitted
from daskmiml.features.ranges import Ranges, fit_ranges, without_moved_columns
from daskmiml.kernels.offsets import bag_numbers
from daskmiml.members.member import Member, largest, scores_of
from daskmiml.runtime.arrays import Mapped, subset
from daskmiml.runtime.results import as_result
from daskmiml.scoring.calibration import Calibration
from daskmiml.scoring.ordering import weigh_instances
from daskmiml.scoring.promise import Promise, TrackRecord, promise
from daskmiml.storage.handover import handed_over, in_memory
from daskmiml.text.passages import TEXT_COLUMN


class Ranker(ShownWhenFitted, Model):
    """An estimator that scores every label for every bag."""

    _stored = ("_member", "_calibration", "_ranges", "_track_record", "_coding", "_has_bags_of_several")
    _member: Member
    _calibration: Calibration
    # The defaults of these four are for a model of the first release.
    _ranges: Ranges | None = None
    _track_record: TrackRecord | None = None
    _coding: Coding = MatrixCoding()
    _has_bags_of_several = False  # instances
    _works_in_memory = False  # whether a fit is one task, and not many
    # None of these is saved.
    _bags: Bags | None = None  # those given to `fit`
    _scores: Any = None
    _workspace: Workspace | None = None  # kept for a refit, where that is cheap

    def fit(self, X: Any, y: Any = None, *, empty: Empty = None) -> Self:
        """Learn from bags, labelled and not.

        A refit on the same instances, with other labels, reuses the work that needed none.

        Parameters
        ----------
        X : Bags, a list of texts, a list of 2-D arrays, a 3-D array, a 2-D array or a data frame
            The rows of a 2-D array are bags of one instance.
        y : array-like, optional
            The labels, in any form that `Bags.from_arrays` takes. By default the bags' own. Results take
            the form of `y`: a 1-D one, with a class or a yes or no for each bag, makes this an ordinary classifier.
        empty : {"unlabelled", "negative"}, optional
            What a bag is whose labels are all 0.

        Returns
        -------
        self
        """
        bags = labelled_bags(X, y, empty)
        self._check_parameters()
        self._check_learnable(bags, bags.labels)  # before the instances are copied
        bags = detached(bags)
        workspace = Workspace.for_a_fit(bags, self._workspace)
        self._workspace = None
        fit_in(self, workspace, bags.labels, coding_of(y, bags.labels))
        self._member = self._member.with_arrays(handed_over)
        self._workspace = workspace if workspace.can_outlive_its_job() else None
        for caution in cautions(self):
            warnings.warn(caution, stacklevel=2)
        return self

    @property
    def scores_(self) -> Any:
        """(n_bags, n_labels) for the bags given to `fit`, computed on first use; a Dask array past 256 MB."""
        check_is_fitted(self)
        if self._scores is None:
            bags = self._fitted_bags()
            rows = np.arange(len(bags))
            is_raw = self._keeps_raw_scores()
            self._scores = as_result(scores_of(self._member, bags, rows) if is_raw else fitted(self).scores(bags, rows))
        return self._scores

    @property
    def classes_(self) -> np.ndarray:
        """The sorted values of a 1-D `y`. Otherwise the no and the yes of each label, in a row for each."""
        check_is_fitted(self)
        if isinstance(self._coding, ClassCoding):
            return self._coding.classes()
        return self._coding.classes(len(self.label_names_))

    def decision_function(self, X: Any) -> np.ndarray:
        """Score every label for every bag. No bag's scores depend on the others.

        Parameters
        ----------
        X : bags, in any form that `fit` takes

        Returns
        -------
        ndarray of shape (n_bags, n_labels)
            Higher for likelier labels, in the order of `label_names_`. After a 1-D `y` they are the log probabilities
            of `classes_`; or, for two classes, the log odds of the second, of shape (n_bags,).
        """
        bags = self._to_score(X)
        if isinstance(self._coding, ClassCoding):
            return self._coding.decisions(np.asarray(fitted(self).probabilities(bags)))
        return np.asarray(fitted(self).scores(bags))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each label's probability, calibrated on held-out labelled bags.

        Parameters
        ----------
        X : bags, in any form that `fit` takes

        Returns
        -------
        ndarray of shape (n_bags, n_labels)
            Where every labelled bag had exactly one label, each row sums to 1. After a 1-D `y` the columns are
            `classes_`.
        """
        bags = self._to_score(X)
        probabilities = np.asarray(fitted(self).probabilities(bags))
        return self._coding.probabilities(probabilities) if isinstance(self._coding, ClassCoding) else probabilities

    def predict(self, X: Any, *, precision: float | None = None) -> np.ndarray:
        """Say which labels each bag has, by a threshold learned on held-out labelled bags.

        Where every labelled bag had exactly one label, each bag gets its likeliest.

        Parameters
        ----------
        X : bags, in any form that `fit` takes
        precision : float, optional
            Give only the predicted labels that can be accepted unseen: with 90% confidence, at least this share of
            them is true, on bags like those of the fit. The rest are to be reviewed, and nothing is promised of a no.

        Returns
        -------
        ndarray of shape (n_bags, n_labels)
            Of 0 and 1, or of the booleans or the -1 and +1 of `y`. After a 1-D `y`, one of `classes_` for each bag.
            Where none is accepted at the `precision`, that is None; or the no, if `y` was a yes or no.

        Warns
        -----
        UserWarning
            If too few bags were labelled to accept anything. It says about how many more are needed.
        """
        bags = self._to_score(X)
        if precision is not None:
            return self._coding.accepted(accepted_labels(self, bags, precision))
        if isinstance(self._coding, ClassCoding):
            return self._coding.predictions(np.asarray(fitted(self).probabilities(bags)))
        return self._coding.predictions(np.asarray(Mapped(fitted(self).scores(bags), self._calibration.predict)))

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Say which bags are unlike all the labelled ones, and so get no confident prediction.

        No label is predicted for such a bag. If it must have a class, it gets the commonest, at even odds.

        Parameters
        ----------
        X : bags, in any form that `fit` takes

        Returns
        -------
        ndarray of bool, of shape (n_bags,)
        """
        bags = self._to_score(X)
        return np.asarray(Mapped(fitted(self).scores(bags), self._calibration.is_unfamiliar))

    def instance_scores(self, X: Any) -> Any:
        """Say how much each instance carries each label.

        It is the instance's own evidence for the label, times the probability that its bag has the label.

        Parameters
        ----------
        X : bags, in any form that `fit` takes

        Returns
        -------
        ndarray of shape (n_instances, n_labels)
            A Dask array past 256 MB.
        """
        bags = self._to_score(X)
        probabilities = subset(fitted(self).probabilities(bags), bag_numbers(bags.offsets))
        return as_result(Mapped((fitted(self).evidence(bags), probabilities), weigh_instances))

    def explain(self, bag: Any, label: str | int, top: int = 5) -> Explanation:
        """Find one bag's key instances for a label, and the labelled bags that contribute most to its score.

        Parameters
        ----------
        bag : Bags, str or 2-D array
            One bag, such as `bags[0]`, or its text, or its instances.
        label : str or int
            A label's name or column. After a 1-D `y`, one of `classes_`; a yes or no is always explained as the yes.
        top : int
            How many instances, bags and words.

        Returns
        -------
        Explanation
            The `label`, its `score` and `probability`; the `instances` and `bags` as (id, value) pairs, the
            highest first; and the key instances' `carried` text. For a document, also its key `passage` and the
            `words` that counted most, each with what it adds to the log odds.
        """
        check_count("top", top)
        bag = [bag] if isinstance(bag, str) else bag
        bag = self._as_fitted(bag if isinstance(bag, Bags) or np.ndim(bag) != 2 else Bags.from_list([bag]))
        if len(bag) != 1:
            raise InputError(f"explain takes one bag, such as bags[0], got {len(bag)}")
        column = self._column_of(label)
        scores = np.asarray(fitted(self).scores(bag))
        probabilities = self._calibration.probabilities(scores)
        evidence = np.asarray(fitted(self).evidence(bag))
        instance_scores = weigh_instances(evidence, probabilities)[:, column]
        keys = np.argsort(-instance_scores, kind="stable")[:top]
        carried = {name: texts[keys].tolist() for name, texts in bag.carried_columns.items()}
        return Explanation(
            label=self.label_names_[column],
            score=float(scores[0, column]),
            probability=float(probabilities[0, column]),
            instances=list(zip(bag.instance_id_column[keys].tolist(), instance_scores[keys].tolist(), strict=True)),
            bags=largest(self._member.contributions(fitted(self).within_ranges(bag), column), top),
            carried=carried,
            passage=carried[TEXT_COLUMN][0] if bag.has_text else None,
            words=largest(self._member.key_words(bag, column), top),
        )

    def summary(self) -> str:
        """Say what the fit chose.

        Returns
        -------
        str
            One line.
        """
        check_is_fitted(self)
        return self._summary()

    def __getstate__(self) -> dict[str, Any]:
        # A pickle outlives this process, and so holds what the model keeps in temporary files.
        state = dict(super().__getstate__())
        state.pop("_workspace", None)
        if "_member" in state:
            state["_member"] = self._member.with_arrays(in_memory)
        if not isinstance(self._scores, np.ndarray):
            state.pop("_scores", None)
        return state

    def _to_score(self, X: Any, y: Any = None) -> Bags:
        bags = self._as_fitted(X, y)
        if self._has_bags_of_several and len(bags) > 1 and are_bare_rows(X, bags):
            raise InputError(
                f"the model was fitted on bags of several instances, so it isn't clear what these {len(bags):,} rows "
                "are; give [rows] for one bag, or rows[:, None] for a bag each"
            )
        return bags

    def _measure(self, bags: Bags, truth: Labels) -> float:
        if isinstance(self._coding, ClassCoding):
            return accuracy(truth, np.asarray(Mapped(fitted(self).scores(bags), self._calibration.predict)))
        return super()._measure(bags, truth)

    def _column_of(self, label: str | int) -> int:
        if isinstance(self._coding, ClassCoding) and label in self._coding.values:
            return self._coding.column_of(label)
        if isinstance(label, int | np.integer) and 0 <= label < len(self.label_names_):
            return int(label)
        if label not in self.label_names_:
            raise InputError(f"the model has no label {label!r}, only {some(self.label_names_, 8)}")
        return self.label_names_.index(str(label))

    def _fitted_bags(self) -> Bags:
        if self._bags is None:
            raise AttributeError("a loaded model doesn't have the bags it was fitted on; use decision_function")
        return self._bags

    def _summary(self) -> str:
        return "nothing: the method has fixed settings"

    def _keeps_raw_scores(self) -> bool:
        """Whether `scores_` must be the member's own, from the bags just as they are, to reproduce a paper."""
        return False

    def _cautions(self) -> list[str]:
        return []

    def _check_learnable(self, bags: Bags, labels: Labels) -> None:
        check_learnable(labels)

    def _check_size(self, bags: Bags, labelled: np.ndarray) -> None:
        """Raise if the method can't take so much."""

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _learn(self, workspace: Workspace, labels: Labels, seed: int) -> Fitted: ...


# What the workflows need of a ranker. These aren't methods, so that `help` on a model shows only what users call.


def fit_in(model: Ranker, workspace: Workspace, labels: Labels, coding: Coding | None = None) -> Fitted:
    """`fit`, in a job's workspace. The model may use its arrays and files, so it lasts only as long as the job."""
    model._check_parameters()
    model._check_learnable(workspace.bags, labels)
    if model.__sklearn_is_fitted__():
        del model.n_features_in_  # a refit that fails mustn't leave half of each model
    ranges = fit_ranges(workspace, labels)
    steady = workspace if model._keeps_raw_scores() else without_moved_columns(workspace, labels, ranges)
    learned = model._learn(steady, labels, model._seed())
    picks_one = labels.are_classes() or isinstance(coding, ClassCoding)
    # A document on a topic that is only named is rightly unlike the labelled ones.
    ranks_unseen_labels = (learned.calibration.frequencies[labels.counts() == 0] > 0).any()
    calibration = learned.calibration._replace(picks_one=picks_one)
    learned = learned._replace(calibration=calibration, ranges=None if ranks_unseen_labels else ranges)
    learned = with_its_track_record(learned, steady, labels)
    model._member = learned.member
    model._calibration = learned.calibration
    model._ranges = learned.ranges
    model._track_record = learned.track_record
    model._coding = MatrixCoding() if coding is None else coding
    model._has_bags_of_several = len(workspace.bags.instance_column) > len(workspace.bags)
    model._bags = workspace.bags
    model._scores = None
    model.label_names_ = labels.names
    model._remember_the_input(workspace.bags)
    return fitted(model)


def fitted(model: Ranker) -> Fitted:
    check_is_fitted(model)
    return Fitted(model._member, model._calibration, model._ranges, track_record=model._track_record)


def promise_of(model: Ranker, precision: float) -> Promise:
    check_between("precision", precision, 0, 1)
    record = fitted(model).track_record
    if record is None:
        raise InputError("the model was saved by an earlier daskmiml, and can't promise a precision; fit it again")
    return promise(record, precision)


def accepted_labels(model: Ranker, bags: Bags, precision: float) -> np.ndarray:
    """Whether each is. If none can be, it warns the caller of the public function."""
    promised = promise_of(model, precision)
    if promised.shortfall:
        warnings.warn(promised.shortfall, stacklevel=3)
    return np.asarray(fitted(model).accepted(bags, promised.rule))


def cautions(model: Ranker) -> list[str]:
    """What any reader of its results should know."""
    return model._cautions()


def with_its_features(model: Ranker, bags: Any) -> Bags:
    return model._to_score(bags)


def works_in_memory(model: Ranker) -> bool:
    return model._works_in_memory


def check_size(model: Ranker, bags: Bags) -> None:
    model._check_size(bags, bags.labelled)


def check_can_learn(model: Ranker, bags: Bags, labels: Labels) -> None:
    model._check_learnable(bags, labels)
