"""The container that every other part takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskmiml import hooks
from daskmiml.components import component
from daskmiml.data import constructors, store
from daskmiml.data.bag_display import bags_display
from daskmiml.data.constructors import LabelNames, descriptions_of, names_of
from daskmiml.data.features import folded
from daskmiml.data.label_frames import label_frame
from daskmiml.data.label_index import in_order_of
from daskmiml.data.labels import Empty, Labels, as_labels, names_its_labels
from daskmiml.data.lookup import holds_ids, rows_of_ids
from daskmiml.data.offers import Offers, recorded
from daskmiml.errors import InputError, counted
from daskmiml.kernels.offsets import offsets_of, places_in_bags
from daskmiml.runtime.arrays import TEXT, Array, Numbers, Spans, picked_rows, subset
from daskmiml.runtime.results import as_result
from daskmiml.storage.digests import array_digest, digest
from daskmiml.storage.folders import writing
from daskmiml.storage.paths import PathLike, is_path
from daskmiml.text.encoder import Encoder
from daskmiml.text.passages import TEXT_COLUMN


@component("bags", large_fields=("instance_column", "id_column", "instance_id_column"))
@dataclass(frozen=True, eq=False, repr=False)
class Bags:
    """A corpus of bags: bag i is `instances[offsets[i]:offsets[i + 1]]`.

    Make one with `Bags.from_texts`, `from_arrays`, `from_list` or `daskmiml.read`. `len(bags)` counts the bags, and
    `bags[rows]` picks some by a number, a slice, numbers, a mask, an id or a list of ids. Ids are always text.

    Attributes
    ----------
    instances : array of shape (n_instances, n_features)
        NumPy, or Dask for more than 256 MB that aren't in memory.
    offsets : ndarray of shape (n_bags + 1,)
    labels : Labels
        `np.asarray` and indexing give 0 and 1, and NaN where unknown.
    labelled : ndarray of bool
    label_names : list of str
    label_descriptions : dict
        By label name, for those that have one.
    ids, instance_ids : ndarray
    groups : ndarray or None
        Each bag's group, such as its patient, as text. It is empty for a bag that has none.
    feature_names : list of str or None
    carried : dict
        For each carried column, every instance's text. Documents carry each passage's `text`, and its `span` of
        characters as "start:stop".
    encoder : encoder or None
        What made the instances from raw documents.
    notes : list of str
        What the reader assumed or left out.
    schema : dict
        For each role, the source's columns that had it.

    Examples
    --------
    >>> bags = Bags.from_arrays([[0, 0], [1, 0], [5, 5]], [0, 2, 3], [["sea"], None], ids=["a", "b"])
    >>> bags
    <2 bags (1 labelled), 3 instances, 2 features and 1 label>
    >>> bags[~bags.labelled].ids.tolist()
    ['b']
    >>> bags["a"].sizes.tolist()
    [2]
    """

    # The columns may be lazy. The library works on them, and users get the properties of the same names.
    instance_column: Array
    offsets: np.ndarray
    labels: Labels
    id_column: Array
    instance_id_column: Array
    feature_names: list[str] | None = None
    carried_columns: dict[str, Array] = field(default_factory=dict)  # text beside each instance, for explanations
    notes: list[str] = field(default_factory=list)  # what the reader assumed or left out
    schema: dict[str, list[str]] = field(default_factory=dict)  # for each role, the source's columns that had it
    groups: np.ndarray | None = None
    encoder: Encoder | None = None
    label_descriptions: dict[str, str] = field(default_factory=dict)
    offers: Offers = field(default_factory=list, metadata={"saved": False})  # shared with the bags made of these

    from_texts = classmethod(constructors.from_texts)
    from_arrays = classmethod(constructors.from_arrays)
    from_list = classmethod(constructors.from_list)

    @cached_property
    def instances(self) -> Any:
        """(n_instances, n_features): a NumPy array, or a Dask array if they are over 256 MB and not in memory."""
        return as_result(self.instance_column)

    @cached_property
    def carried(self) -> dict[str, np.ndarray]:
        """For each carried column, every instance's text."""
        return {name: np.asarray(column) for name, column in self.carried_columns.items()}

    @cached_property
    def ids(self) -> np.ndarray:
        """The bags' ids as text; by default their numbers in the source."""
        return np.asarray(self.id_column).astype(TEXT, copy=False)

    @cached_property
    def instance_ids(self) -> np.ndarray:
        """By default the instances' row numbers in the source."""
        return np.asarray(self.instance_id_column)

    @property
    def labelled(self) -> np.ndarray:
        return self.labels.labelled

    @property
    def label_names(self) -> list[str]:
        return self.labels.names

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def n_features(self) -> int:
        return self.instance_column.shape[1]

    @property
    def has_text(self) -> bool:
        """Whether the bags are documents that carry their passages."""
        return self.encoder is not None and TEXT_COLUMN in self.carried_columns

    @property
    def shape(self) -> tuple[int]:
        """With this, scikit-learn indexes bags as an array and doesn't load them into a list."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, key: Any) -> "Bags":
        """The bags picked by a number, a slice, numbers, a mask or ids. A store's instances stay on disk."""
        if isinstance(key, tuple) and key[1:] in ((), (...,)):
            key = key[0]
        if holds_ids(key):
            key = rows_of_ids(key, self._row_of_id)
        rows = np.atleast_1d(picked_rows(key, len(self)))
        starts = self.offsets[rows]
        offsets = offsets_of(self.offsets[rows + 1] - starts)
        return self._with_members(Spans(starts, offsets), offsets)._with_bags_at(rows)

    def __contains__(self, bag_id: object) -> bool:
        return bag_id in self._row_of_id

    @cached_property
    def _row_of_id(self) -> dict[str, int]:
        return {bag_id: row for row, bag_id in enumerate(self.ids.tolist())}

    def _with_bags_at(self, rows: np.ndarray) -> "Bags":
        """Of what there is for each bag. The instances must have been picked already."""
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, labels=self.labels.take(rows), id_column=subset(self.id_column, rows), groups=groups)

    def thinned(self, largest: int) -> "Bags":
        """The same bags, each with at most `largest` of its instances, evenly spaced."""
        if self.sizes.max(initial=0) <= largest:
            return self
        sizes = np.minimum(self.sizes, largest)
        # For each instance that is kept, these are of its bag.
        starts = np.repeat(self.offsets[:-1], sizes)
        n_whole = np.repeat(self.sizes, sizes)
        n_kept = np.repeat(sizes, sizes)
        return self._with_members(starts + places_in_bags(sizes) * n_whole // n_kept, offsets_of(sizes))

    def with_instances_at(self, mask: np.ndarray) -> "Bags":
        """Only those instances, and only the bags that have one."""
        sizes = np.add.reduceat(mask, self.offsets[:-1], dtype=np.int64)
        picked = self._with_members(np.flatnonzero(mask), offsets_of(sizes[sizes > 0]))
        return picked._with_bags_at(np.flatnonzero(sizes))

    def one_by_one(self) -> "Bags":
        """Each instance as an unlabelled bag of its own."""
        count = len(self.instance_column)
        offsets = np.arange(count + 1)
        return replace(self, offsets=offsets, labels=Labels.none(count), id_column=Numbers(count), groups=None)

    def _with_members(self, members: np.ndarray | Spans, offsets: np.ndarray) -> "Bags":
        return replace(
            self,
            instance_column=subset(self.instance_column, members),
            offsets=offsets,
            instance_id_column=subset(self.instance_id_column, members),
            carried_columns={name: subset(column, members) for name, column in self.carried_columns.items()},
        )

    def __iter__(self) -> Iterator["Bags"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<{self.summary()}>"

    def _repr_html_(self) -> str:
        return bags_display(self).html()

    def summary(self) -> str:
        """How many there are of each thing, in a line."""
        bags = f"{counted(len(self), 'bag')} ({self.labelled.sum():,} labelled)"
        instances = counted(len(self.instance_column), "instance")
        features = counted(self.n_features, "feature")
        return f"{bags}, {instances}, {features} and {counted(len(self.label_names), 'label')}"

    def digest(self) -> str:
        """Changes whenever the instances, their bags and groups, the labels or any of their names do."""
        labels = (self.labels.digest(), self.label_names, self.label_descriptions)
        groups = None if self.groups is None else self.groups.tolist()
        return digest(array_digest(self.instance_column), self.feature_names, self.offsets, groups, *labels)

    def with_labels(
        self,
        labels: Any,
        labelled: Any = None,
        label_names: LabelNames = None,
        *,
        empty: Empty = None,
        chosen: Any = None,
    ) -> "Bags":
        """Give the same instances other labels.

        Parameters
        ----------
        labels : array-like, path, data frame or None
            In any form of `from_arrays`; or a label file, or a data frame with a column called bag_id or id.
        labelled : array-like of bool, optional
            False hides a bag's labels.
        label_names : list of str or dict, optional
            As in `from_arrays`. By default a bare matrix of the same width keeps the present ones.
        empty : {"unlabelled", "negative"}, optional
            What a row of zeros means.
        chosen : str or array-like of str, optional
            How all the bags, or each, came to be labelled, as in `Labels.chosen`. By default a bag keeps its record,
            and one that `suggest` offered from these bags is recorded as it was offered.

        Returns
        -------
        Bags
        """
        if is_path(labels) or _has_id_column(labels):
            if labelled is not None or label_names is not None or chosen is not None:
                raise InputError("a label file says itself which bags and labels it has; give none of those")
            return hooks.read(self, labels=labels, empty=empty)
        same_width = getattr(labels, "shape", ())[1:] == self.labels.shape[1:]
        if label_names is None and same_width and not names_its_labels(labels):
            label_names = self.label_names
        labels = in_order_of(self.id_column, labels)
        return replace(
            self,
            labels=recorded(self, as_labels(labels, len(self), labelled, names_of(label_names), empty), chosen),
            label_descriptions=self.label_descriptions | descriptions_of(label_names),
        )

    def to_frame(self) -> Any:
        """Give the labels as a pandas data frame, which `with_labels` takes back.

        Returns
        -------
        pandas.DataFrame
            A row for each bag, by its id, and a column for each label: 0 and 1, and NaN where unknown.
        """
        return label_frame(np.asarray(self.labels), self.ids, self.label_names)

    def to_zarr(self, path: PathLike, *, overwrite: bool = False) -> "Bags":
        """Write a store, all or nothing.

        Parameters
        ----------
        path : path
        overwrite : bool
            Replace a store, and never anything else. Its earlier labels stay in its history.

        Returns
        -------
        Bags
            The store, opened.
        """
        with writing(path, store.KIND, overwrite=overwrite) as writer:
            store.put_bags(writer, self, "ingest")
        return open_store(path)


def open_store(path: PathLike) -> Bags:
    return Bags(**store.read_contents(path))


def _has_id_column(labels: Any) -> bool:
    """Whether a data frame is a label sheet, and not a bare matrix."""
    return any(folded(str(name)) in ("bag_id", "id") for name in getattr(labels, "columns", ()))
