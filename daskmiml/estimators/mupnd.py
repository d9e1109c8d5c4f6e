"""MuPND: multi-label learning with several new labels at once."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import islice
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.detaching import detached
from daskmiml.data.label_vectors import refuse_class_numbers
from daskmiml.data.labels import Empty, as_labels, names_its_labels
from daskmiml.discovery import teaching
from daskmiml.discovery.batches import BatchResult, learn_from_batch
from daskmiml.discovery.prefetching import prefetched
from daskmiml.discovery.settings import FeatureSettings, ForestSettings, StreamSettings
from daskmiml.errors import InputError
from daskmiml.estimators.model import check_learnable, input_bags, labelled_bags
from daskmiml.estimators.stream_findings import StreamFindings
from daskmiml.estimators.stream_ranker import StreamRanker
from daskmiml.runtime.resources import thread_count
from daskmiml.runtime.turns import in_turn, turn_of
from daskmiml.storage.paths import PathLike

BATCHES_PER_THREAD = 4  # in flight; more keep the threads busier, but more are scored again when the model changes
PAPER_PRESET: dict[str, Any] = {
    "discovery": "dbscan",
    "scaling": "none",
    "n_landmarks": 0,
    "false_alarm_rate": None,
    "min_support": 5,  # DBSCAN's MinPts, so that hardly any of its clusters is too small
}


@component("mupnd")
class MuPND(StreamFindings):
    """Label a stream of rows or bags, and give each topic that no label covers a label of its own.

    Several threads may share one model. Their calls take turns.

    Parameters
    ----------
    discovery : "evidence", "dbscan" or "buffer"
        What becomes a label: a significant cluster that no known label accounts for; each DBSCAN cluster of a
        full buffer of flagged rows, as in MuPND's paper; or the whole buffer, as in MuENL.
    scaling : "auto", or a scaling of `MarkovMIML`
        "auto" takes the one in which the known labels are easiest to learn.
    n_landmarks : int
        The size of the kernel feature map before the linear classifier; 0 for none.
    false_alarm_rate : float or None
        The share of familiar rows to flag as novel. None flags by the paper's majority vote.
    significance : float
        For "evidence": the share of its findings that may be chance, however long the stream.
    min_support : int
        The fewest distinct rows that make a label or a theme.
    buffer_size : int
        For "dbscan" and "buffer": the flagged rows that fill the buffer.
    radius : float or None
        DBSCAN's. None takes the radius at which three in four rows of the buffer are core points.
    n_trees : int
        The size of the forest that measures novelty.
    tree_rows : int
        The rows that each tree grows on.
    history_size : int
        The recent rows that are remembered, beside a third as many strange ones from before. It bounds the memory,
        and how rare a topic may be.
    max_labels : int
        Discovery stops after this many labels, and as many themes.
    random_state : int, RandomState or None
        The same seed and batch size give the same model.

    Attributes
    ----------
    label_names_ : list of str
        Discovered labels come last.
    discoveries_ : dict of str to Discovery
        The discovered labels, by name.
    themes_ : dict of str to Discovery
        The new clusters inside one known label, which aren't labels until they are promoted.
    shift_ : float
        How far all rows have moved together since the training.
    drift_ : dict of str to float
        The known labels whose share of recent rows has clearly moved, and by what factor.
    n_seen_ : int
        The rows of the stream so far.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = np.eye(3)[np.arange(900) % 3] + rng.normal(0, 0.1, (900, 3))
    >>> train = np.flatnonzero(np.arange(600) % 3 < 2)  # never the third kind of row
    >>> model = MuPND().fit(x[train], [[["sea"], ["sky"]][row % 3] for row in train])
    >>> model.process(x[600:]).discovered
    ['new-1']
    >>> model.rename("new-1", "sand").predict(x[:3]).tolist()
    [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    """

    _stored = ("_learner",)

    def __init__(
        self,
        *,
        discovery: str = "evidence",
        scaling: str = "auto",
        n_landmarks: int = 500,
        false_alarm_rate: float | None = 0.05,
        significance: float = 0.05,
        min_support: int = 20,
        buffer_size: int = 200,
        radius: float | None = None,
        n_trees: int = 100,
        tree_rows: int = 256,
        history_size: int = 3000,
        max_labels: int = 50,
        random_state: Any = 0,
    ) -> None:
        self.discovery = discovery
        self.scaling = scaling
        self.n_landmarks = n_landmarks
        self.false_alarm_rate = false_alarm_rate
        self.significance = significance
        self.min_support = min_support
        self.buffer_size = buffer_size
        self.radius = radius
        self.n_trees = n_trees
        self.tree_rows = tree_rows
        self.history_size = history_size
        self.max_labels = max_labels
        self.random_state = random_state

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Make the paper's method: raw features, a majority vote, and DBSCAN over the buffer.

        Parameters
        ----------
        **overrides
            Any parameters of `MuPND`, in place of the preset's.

        Returns
        -------
        MuPND
            Not yet fitted.
        """
        return cls(**(PAPER_PRESET | overrides))

    @classmethod
    def muenl(cls, **overrides: Any) -> Self:
        """Make MuENL (Zhu, Ting and Zhou): as `paper`, but with each full buffer as one label.

        Parameters
        ----------
        **overrides
            Any parameters of `MuPND`, in place of the preset's.

        Returns
        -------
        MuPND
            Not yet fitted.
        """
        return cls.paper(**({"discovery": "buffer"} | overrides))

    @in_turn
    def fit(self, X: Any, y: Any = None, *, empty: Empty = None) -> Self:
        """Start afresh from labelled rows or bags. Unlabelled ones among them count as familiar.

        Parameters
        ----------
        X : Bags, a list of texts, a list of 2-D arrays, a 3-D array, a 2-D array or a data frame
            The rows of a 2-D array are bags of one instance.
        y : array-like, optional
            The labels, in any form that `Bags.from_arrays` takes. By default the bags' own.
        empty : {"unlabelled", "negative"}, optional
            What a row is whose labels are all 0.

        Returns
        -------
        self
        """
        refuse_class_numbers(y)
        bags = labelled_bags(X, y, empty)
        has_bags_of_several = len(bags.instance_column) > len(bags)
        # The mean of its passages is what shows a document's topic best.
        settings = self._settings(pooled=has_bags_of_several and not (bags.has_text and self.discovery == "evidence"))
        settings.check()
        check_learnable(bags.labels)
        if bags.labelled.sum() < 2:
            raise InputError("MuPND needs at least two labelled rows, got one")
        is_ranked = not settings.uses_buffer and (has_bags_of_several or bags.has_text)
        ranker = StreamRanker.fit(bags, settings.seed) if is_ranked else None
        self._learner = teaching.start(bags, settings, ranker)
        self._remember_the_input(bags)
        return self

    @in_turn
    def partial_fit(
        self, X: Any, y: Any = None, *, label_names: Sequence[str] | None = None, empty: Empty = None
    ) -> Self:
        """Learn from a batch, as `process` does. On a model that isn't fitted, this is `fit`.

        Parameters
        ----------
        X : rows or bags, in any form that `fit` takes
        y : array-like, optional
            True labels, new ones included: each row's label names, or a matrix. By default the bags' own.
        label_names : sequence of str, optional
            The columns of a matrix `y`; by default `label_names_`.
        empty : {"unlabelled", "negative"}, optional
            What a row is whose labels are all 0.

        Returns
        -------
        self
        """
        if self.__sklearn_is_fitted__():
            self.process(X, y, label_names=label_names, empty=empty)
            return self
        refuse_class_numbers(y)
        bags = input_bags(X, y)
        if y is not None:
            bags = bags.with_labels(y, label_names=label_names, empty=empty)
        return self.fit(bags)

    @in_turn
    def process(
        self, X: Any, y: Any = None, *, label_names: Sequence[str] | None = None, empty: Empty = None
    ) -> BatchResult:
        """Score a batch, then learn from it. Rows without ids get their positions in the stream.

        Parameters
        ----------
        X : rows or bags, in any form that `fit` takes
        y : array-like, optional
            True labels, new ones included: each row's label names, or a matrix. By default the bags' own.
        label_names : sequence of str, optional
            The columns of a matrix `y`; by default `label_names_`.
        empty : {"unlabelled", "negative"}, optional
            What a row is whose labels are all 0.

        Returns
        -------
        BatchResult
            The `scores`, `probabilities`, `predicted`, `novelty` and `flagged` from before it learned, and then
            what it `discovered` and any new `themes` or `drift`.
        """
        refuse_class_numbers(y)
        bags = self._as_fitted(X, y)
        if y is not None:
            if label_names is None and not names_its_labels(y):
                n_columns = as_labels(y, len(bags), empty="negative").shape[1]
                label_names = self._column_names(n_columns)
            bags = bags.with_labels(None).with_labels(y, label_names=label_names, empty=empty)
        return next(self.process_stream([bags]))

    def process_stream(self, batches: Iterable[Any], in_flight: int | None = None) -> Iterator[BatchResult]:
        """`process` each batch in turn, while later ones are read and scored as tasks.

        Where a batch changes the model, those after it are scored again, so the results are the same. A bad batch
        raises its error only once those before it have been yielded.

        Parameters
        ----------
        batches : iterable
            Of rows or bags, in any form that `fit` takes. It may be endless.
        in_flight : int, optional
            The most batches that are read ahead; by default four for each thread.

        Yields
        ------
        BatchResult
            One for each batch, in order.
        """
        check_is_fitted(self)
        batches = iter(batches)
        in_flight = in_flight or BATCHES_PER_THREAD * thread_count()
        waiting: list[Bags] = []
        fault = None
        while True:
            try:
                for X in islice(batches, in_flight - len(waiting)):
                    waiting.append(self._own_copy(X))
            except Exception as error:
                fault = error
                batches = iter(())
            if not waiting:
                break
            waiting = prefetched(waiting)
            with turn_of(self):
                scorer = self._learner.scorer
                scored_batches = self._learner.score(waiting)
            for scored in scored_batches:
                with turn_of(self):
                    if self._learner.scorer is not scorer:
                        break
                    result = learn_from_batch(self._learner, waiting.pop(0), scored)
                yield result  # outside the turn, which the caller mustn't hold while it pauses
        if fault is not None:
            raise fault

    @in_turn
    def decision_function(self, X: Any) -> np.ndarray:
        """Score every label for every row, without learning from it.

        Parameters
        ----------
        X : rows or bags, in any form that `fit` takes

        Returns
        -------
        ndarray of shape (n_rows, n_labels)
            Higher for likelier labels, in the order of `label_names_`.
        """
        learner = self._fitted()
        scored = learner.score_of_any_age(self._as_fitted(X), with_novelty=False)
        return learner.names.by_label(scored.scores)

    def predict(self, X: Any) -> np.ndarray:
        """Say which labels each row has, without learning from it.

        Parameters
        ----------
        X : rows or bags, in any form that `fit` takes

        Returns
        -------
        ndarray of shape (n_rows, n_labels)
            1 where the score is positive, and otherwise 0.
        """
        return (self.decision_function(X) > 0).astype(int)

    @in_turn
    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the chance of every label for every row, without learning from it.

        Parameters
        ----------
        X : rows or bags, in any form that `fit` takes

        Returns
        -------
        ndarray of shape (n_rows, n_labels)
            Calibrated on held-out rows for the known labels, except in the papers' presets, which only squash
            their margins. For a discovered label it rises from the threshold to about 0.95 for a typical member.
        """
        return self._fitted().scorer.probabilities(self.decision_function(X))

    @in_turn
    def novelty(self, X: Any) -> np.ndarray:
        """Say how unlike the familiar rows each row is, without learning from it.

        Parameters
        ----------
        X : rows or bags, in any form that `fit` takes

        Returns
        -------
        ndarray of shape (n_rows,)
            From 0 to 1: the share of familiar rows that are less strange or, without a `false_alarm_rate`, the
            share of trees that take the row for new.
        """
        return self._fitted().score_of_any_age(self._as_fitted(X), with_novelty=True).novelty

    @in_turn
    def save(self, path: PathLike, *, overwrite: bool = False) -> int:
        return super().save(path, overwrite=overwrite)

    @in_turn
    def __getstate__(self) -> dict[str, Any]:
        # A copy, since another thread may go on learning while this one pickles it.
        return deepcopy(super().__getstate__())

    def _as_fitted(self, X: Any, y: Any = None) -> Bags:
        """Documents are embedded now, since the ranker, the forest and the history would each do it again."""
        bags = super()._as_fitted(X, y)
        if bags.encoder is None:
            return bags
        from daskmiml.formats.documents import embedded

        return embedded(bags)

    def _own_copy(self, X: Any) -> Bags:
        """A batch that is read ahead may be a buffer, which its maker fills again for the next."""
        bags = self._as_fitted(X)
        return detached(bags) if isinstance(bags.instance_column, np.ndarray) else bags

    def _settings(self, pooled: bool) -> StreamSettings:
        forest = ForestSettings(n_trees=self.n_trees, tree_rows=self.tree_rows, false_alarm_rate=self.false_alarm_rate)
        return StreamSettings(
            discovery=self.discovery,
            features=FeatureSettings(scaling=self.scaling, n_landmarks=self.n_landmarks, pooled=pooled),
            forest=forest,
            history_size=self.history_size,
            buffer_size=self.buffer_size,
            radius=self.radius,
            significance=self.significance,
            min_support=self.min_support,
            max_labels=self.max_labels,
            seed=self._seed(),
        )

    def _column_names(self, n_columns: int) -> list[str]:
        """For a bare matrix: all labels, or the known ones, whichever it is as wide as. Further columns are new."""
        all_names = self.label_names_
        for names in (all_names, self._learner.names.known):
            if n_columns == len(names):
                return names
        if n_columns < len(all_names):
            raise InputError(f"y has {n_columns} columns for {len(all_names)} labels; give its label_names")
        return all_names + [str(column) for column in range(len(all_names), n_columns)]
