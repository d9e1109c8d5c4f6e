"""MuPND: multi-label learning with several new labels at once."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.detaching import detached
from daskmiml.data.label_merging import stacked
from daskmiml.data.labels import Empty, as_labels, names_its_labels
from daskmiml.discovery.detector import ForestSettings
from daskmiml.discovery.features import MapSettings
from daskmiml.discovery.learner import Learner, Plan
from daskmiml.discovery.names import Discovery
from daskmiml.discovery.rows import Rows, fetched
from daskmiml.discovery.scorer import Scored, score_tasks
from daskmiml.errors import InputError, check_between, check_choice, check_count
from daskmiml.estimators.model import Model, check_learnable, input_bags, labelled_bags
from daskmiml.kernels.scaling import SCALINGS
from daskmiml.runtime.arrays import Numbers
from daskmiml.runtime.resources import thread_count
from daskmiml.runtime.tasks import compute, constant
from daskmiml.runtime.turns import in_turn, turn_of
from daskmiml.storage.paths import PathLike

PIECE_ROWS = 1000  # a larger batch is learned from in pieces


class BatchResult(NamedTuple):
    """What the model made of a batch before it learned from it, and what it then learned."""

    ids: np.ndarray
    label_names: list[str]
    scores: np.ndarray  # (n_rows, n_labels)
    predicted: np.ndarray
    novelty: np.ndarray  # (n_rows,), from 0 to 1
    flagged: np.ndarray
    discovered: list[str]  # the names of the labels that this batch led to
    drift: dict[str, float]  # known labels whose share has newly moved, and by what factor


@component("mupnd")
class MuPND(Model):
    """Label a stream of rows or bags, and give each topic that no label covers a label of its own.

    Several threads may share one model. Their calls take turns.

    Parameters
    ----------
    discovery : "evidence", "dbscan" or "buffer"
        What becomes a label: a significant excess of stream rows over training rows; each DBSCAN cluster of a
        full buffer of flagged rows, as in MuPND's paper; or the whole buffer, as in MuENL.
    scaling : "auto", or a scaling of `MarkovMIML`
    n_landmarks : int
        The size of the kernel feature map before the linear classifier; 0 for none.
    false_alarm_rate : float or None
        The share of familiar rows to flag as novel. None flags by the paper's majority vote.
    significance : float
        For "evidence": the level of its tests, shared out over the whole stream.
    min_support : int
        The fewest rows that make a label.
    buffer_size : int
    radius : float or None
        DBSCAN's. None takes the radius at which three in four rows of the buffer are core points.
    n_trees, tree_rows : int
        The size of the forest.
    history_size : int
        The recent rows that are remembered. It bounds the memory, and how rare a topic may be.
    max_labels : int
        Discovery stops after this many.
    random_state : int, RandomState or None

    Attributes
    ----------
    label_names_ : list of str; discovered labels come last
    discoveries_ : dict of `Discovery`, by name
    drift_ : dict
        The known labels whose share of recent rows has clearly moved, and by what factor.
    n_seen_ : int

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
        """The paper's method: raw features, a majority vote, and DBSCAN over the buffer."""
        preset: dict[str, Any] = {"discovery": "dbscan", "scaling": "none", "n_landmarks": 0, "false_alarm_rate": None}
        return cls(**{**preset, "min_support": 5, **overrides})

    @classmethod
    def muenl(cls, **overrides: Any) -> Self:
        """MuENL (Zhu, Ting and Zhou): the same, with each full buffer as one label."""
        return cls.paper(**{"discovery": "buffer", **overrides})

    @in_turn
    def fit(self, X: Any, y: Any = None, *, empty: Empty = None) -> Self:
        """Start afresh from labelled rows or bags. Unlabelled ones among them count as familiar."""
        bags = labelled_bags(X, y, empty)
        plan = self._plan(pooled=len(bags.instance_column) > len(bags))
        check_learnable(bags.labels)
        if bags.labelled.sum() < 2:
            raise InputError("MuPND needs at least two labelled rows, got one")
        self._learner = Learner.start(bags, plan)
        self.feature_names_, self.n_features_in_ = bags.feature_names, bags.n_features
        return self

    @in_turn
    def partial_fit(
        self, X: Any, y: Any = None, *, label_names: Sequence[str] | None = None, empty: Empty = None
    ) -> Self:
        """Learn from a batch, as `process` does. On a model that isn't fitted, this is `fit`."""
        if not self.__sklearn_is_fitted__():
            bags = input_bags(X, y)
            return self.fit(bags if y is None else bags.with_labels(y, None, label_names, empty=empty))
        self.process(X, y, label_names=label_names, empty=empty)
        return self

    @in_turn
    def process(
        self, X: Any, y: Any = None, *, label_names: Sequence[str] | None = None, empty: Empty = None
    ) -> BatchResult:
        """Score a batch, then learn from it. Rows without ids get their positions in the stream.

        Rows may come with true labels, new ones included: as the bags' own, as each row's label names, or as a
        matrix whose columns are `label_names`, by default `label_names_`.
        """
        bags = self._as_fitted(X, y)
        if y is not None:
            if label_names is None and not names_its_labels(y):
                label_names = self._column_names(as_labels(y, len(bags), empty="negative").shape[1])
            bags = bags.with_labels(None).with_labels(y, label_names=label_names, empty=empty)
        return next(self.process_stream([bags]))

    def process_stream(self, batches: Iterable[Any], in_flight: int | None = None) -> Iterator[BatchResult]:
        """`process` each batch in turn, while up to `in_flight` later ones are read and scored as tasks.

        Where a batch changes the model, those after it are scored again, so the results are the same.
        """
        check_is_fitted(self)
        batches, room = iter(batches), in_flight or 4 * thread_count()
        waiting: list[Bags] = []
        while waiting := waiting + fetched([self._own_copy(X) for X in islice(batches, room - len(waiting))]):
            with turn_of(self):
                scorer = self._learner.scorer
                scores = self._score(waiting, novelty=True)
            for scored in scores:
                with turn_of(self):
                    if self._learner.scorer is not scorer:
                        break
                    result = self._learn(waiting.pop(0), scored)
                yield result

    @in_turn
    def decision_function(self, X: Any) -> np.ndarray:
        """(n_rows, n_labels) scores, in the order of `label_names_`."""
        (scored,) = self._score([self._as_fitted(X)])
        return self._learner.names.by_label(scored.scores)

    def predict(self, X: Any) -> np.ndarray:
        return (self.decision_function(X) > 0).astype(int)

    @in_turn
    def novelty(self, X: Any) -> np.ndarray:
        """Each row's novelty, from 0 to 1, without learning from it."""
        return self._score([self._as_fitted(X)], novelty=True)[0].novelty

    @in_turn
    def rename(self, label: str, name: str) -> Self:
        """Give a discovered label a name."""
        self._fitted().names.rename(label, name)
        return self

    @in_turn
    def merge(self, label: str, into: str) -> Self:
        """Make a discovered label part of another label, known or discovered."""
        self._fitted().names.merge(label, into)
        return self

    @in_turn
    def reject(self, label: str) -> Self:
        """Drop a discovered label. Its topic isn't discovered again."""
        self._fitted().names.reject(label)
        return self

    @in_turn
    def export_labels(self, path: PathLike, training: Bags | None = None, *, overwrite: bool = False) -> int:
        """Write a label file for `fit` and `rank`, and return the number of bags in it.

        It has the remembered stream rows, model-labelled with every label that wasn't rejected, and the true
        labels of `training`, if given.
        """
        from daskmiml.formats.output import write_label_file

        rows = self._fitted().history
        if rows.size == 0:
            raise InputError("no stream row has been seen yet, so there is nothing to export")
        latest = {bag: row for row, bag in enumerate(rows.ids.tolist())}  # an id that came twice is written once
        rows = rows.take(np.array(list(latest.values())))
        predicted = self.predict(Bags.from_arrays(rows.values, rows.offsets))
        labels = as_labels(predicted, rows.size, names=self.label_names_, empty="negative")
        ids = rows.ids
        if training is not None:
            true = training[training.labelled]
            if clashes := [bag for bag in true.ids.tolist() if bag in latest]:
                raise InputError(f"the id {clashes[0]!r} is both in the training bags and in the stream")
            # The method takes the training bags to lack what it discovers, and so does the file.
            in_all_columns = true.labels.under(list(dict.fromkeys(self.label_names_ + true.label_names)))
            labels = stacked(labels, in_all_columns)
            ids = np.concatenate([ids, true.ids])
        write_label_file(ids, labels, path, overwrite=overwrite)
        return len(ids)

    @in_turn
    def save(self, path: PathLike, *, overwrite: bool = False) -> int:
        return super().save(path, overwrite=overwrite)

    @property
    def label_names_(self) -> list[str]:  # type: ignore[override]
        return self._fitted().names.labels()

    @property
    def discoveries_(self) -> dict[str, Discovery]:
        return self._fitted().names.discoveries()

    @property
    def drift_(self) -> dict[str, float]:
        return dict(self._fitted().shifts)

    @property
    def n_seen_(self) -> int:
        return self._fitted().n_seen

    @in_turn
    def __getstate__(self) -> dict[str, Any]:
        """A copy, since another thread may go on learning while this one pickles it."""
        return deepcopy(super().__getstate__())

    def _own_copy(self, X: Any) -> Bags:
        """A batch that is read ahead may be a buffer, which its maker fills again for the next."""
        bags = self._as_fitted(X)
        return detached(bags) if isinstance(bags.instance_column, np.ndarray) else bags

    def _fitted(self) -> Learner:
        check_is_fitted(self)
        return self._learner

    def _plan(self, pooled: bool) -> Plan:
        check_choice("discovery", self.discovery, ("evidence", "dbscan", "buffer"))
        check_choice("scaling", self.scaling, ("auto", *SCALINGS))
        least = {"n_landmarks": 0, "min_support": 4, "buffer_size": 2, "n_trees": 2, "tree_rows": 1}
        for name, value in {**least, "history_size": 100, "max_labels": 0}.items():
            check_count(name, getattr(self, name), value)
        check_between("significance", self.significance, 0, 1)
        for name, highest in {"false_alarm_rate": 1, "radius": np.inf}.items():
            if getattr(self, name) is not None:
                check_between(name, getattr(self, name), 0, highest)
        return Plan(
            self.discovery,
            MapSettings(self.scaling, self.n_landmarks, pooled),
            ForestSettings(self.n_trees, self.tree_rows, self.false_alarm_rate),
            history_size=self.history_size,
            buffer_size=self.buffer_size,
            radius=self.radius,
            significance=self.significance,
            min_support=self.min_support,
            max_labels=self.max_labels,
            seed=self._seed(),
        )

    def _column_names(self, width: int) -> list[str]:
        """For a bare matrix: all labels, or the known ones, whichever it is as wide as."""
        for names in (self.label_names_, self._learner.names.known):
            if width == len(names):
                return names
        if width < len(self.label_names_):
            raise InputError(f"y has {width} columns for {len(self.label_names_)} labels; give its label_names")
        return self.label_names_ + [str(column) for column in range(len(self.label_names_), width)]

    def _score(self, batches: list[Bags], novelty: bool = False) -> list[Scored]:
        scorer = constant(self._learner.scorer if novelty else self._learner.scorer._replace(detector=None))
        return compute([score_tasks(scorer, bags) for bags in batches])

    def _flags(self, scored: Scored) -> np.ndarray:
        assert self._learner.scorer.detector is not None
        return scored.novelty > self._learner.scorer.detector.threshold

    def _learn(self, bags: Bags, scored: Scored) -> BatchResult:
        learner, names = self._learner, self._learner.names
        if isinstance(bags.id_column, Numbers):
            bags = replace(bags, id_column=learner.n_seen + np.arange(len(bags)))
        scores, scorer, shifts = names.by_label(scored.scores), learner.scorer, learner.shifts
        predicted, flagged = (scores > 0).astype(int), self._flags(scored)
        result = BatchResult(bags.ids, names.labels(), scores, predicted, scored.novelty, flagged, [], {})
        for topic, count in enumerate((scored.scores[:, len(names.known) :] > 0).sum(axis=0).tolist()):
            names.records[topic] = names.records[topic]._replace(support=names.records[topic].support + count)

        largest, unlabelled = learner.plan.largest_bag(bags.n_features), np.flatnonzero(~bags.labelled)
        if len(unlabelled) < len(bags):
            true = bags[bags.labelled]
            learner.n_seen += len(true)
            learner.teach(Rows.of(true, np.asarray(true.labels), largest), true.label_names)
        size = PIECE_ROWS if self.discovery == "evidence" else min(self.buffer_size, PIECE_ROWS)
        for start in range(0, len(unlabelled), size):
            rows = unlabelled[start : start + size]
            piece = bags if len(rows) == len(bags) else bags[rows]
            current = learner.scorer is scorer
            seen = Scored(*(part[rows] for part in scored)) if current else self._score([piece], novelty=True)[0]
            learner.n_seen += len(rows)
            arrived = Rows.of(piece, seen.estimates, largest)._replace(cells=seen.cells)
            result.discovered.extend(learner.observe(arrived, self._flags(seen)))
        result.drift.update({name: factor for name, factor in learner.shifts.items() if name not in shifts})
        return result
