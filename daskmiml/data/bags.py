"""The container that every other part takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskmiml import hooks
from daskmiml.components import component
from daskmiml.data import documents, store
from daskmiml.data.checks import checked_ids, checked_instance_ids, checked_offsets
from daskmiml.data.features import folded
from daskmiml.data.groups import as_groups
from daskmiml.data.instances import as_instances, first_unusable
from daskmiml.data.label_cells import is_missing
from daskmiml.data.label_index import in_order_of
from daskmiml.data.labels import Empty, Labels, as_labels, names_its_labels, unique_names
from daskmiml.data.offers import Offers, recorded
from daskmiml.errors import InputError, counted
from daskmiml.kernels.offsets import offsets_of, places_in_bags
from daskmiml.runtime.arrays import TEXT, Array, Numbers, Spans, picked_rows, subset
from daskmiml.runtime.results import as_result
from daskmiml.storage.digests import array_digest, digest
from daskmiml.storage.folders import writing
from daskmiml.storage.paths import PathLike, is_path
from daskmiml.text.choosing import as_encoder
from daskmiml.text.embedding import Embedded, embed_into_memory
from daskmiml.text.encoder import Encoder
from daskmiml.text.passages import TEXT_COLUMN

LabelNames = Sequence[str] | Mapping[str, str] | None


@component("bags", large_fields=("instance_column", "id_column", "instance_id_column"))
@dataclass(frozen=True, eq=False, repr=False)
class Bags:
    """A corpus of bags: bag i is `instances[offsets[i]:offsets[i + 1]]`.

    Make one with `Bags.from_texts`, `from_arrays`, `from_list` or `daskmiml.read`. `len(bags)` counts the bags, and
    `bags[rows]` picks some by a number, a slice, numbers or a mask.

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

    @classmethod
    def from_texts(
        cls,
        texts: Any,
        labels: Any = None,
        ids: Any = None,
        encoder: Any = None,
        *,
        skip_empty: bool = False,
        **options: Any,
    ) -> "Bags":
        """Split documents into passages, and embed those.

        Parameters
        ----------
        texts : list
            Each is a string, or a list of its passages, which are then taken as they are. For a callable `encoder`
            it may be a list of objects of any kind, such as images.
        labels : array-like, optional
            As in `from_arrays`.
        ids : array-like, optional
            A distinct one for each text. By default their numbers.
        encoder : str, path or callable, optional
            A sentence model's name on huggingface.co, or its folder; "words", which needs no download; or a
            callable from a list of passages to a row of numbers for each. By default a small model of English.
        skip_empty : bool
            Leave out the texts that are blank or missing, which are otherwise an error.
        **options
            The others of `from_arrays`, such as `label_names` and `groups`.

        Returns
        -------
        Bags

        Examples
        --------
        >>> bags = Bags.from_texts([["Rates rose.", "Shares fell."], "A late goal."], ["money", None], encoder="words")
        >>> bags.sizes.tolist(), bags.carried["span"].tolist()
        ([2, 1], ['0:11', '12:24', '0:12'])
        """
        texts = documents.as_list_of_documents(texts)
        # Bags of a placeholder each, so that the labels and ids are checked before the slow work.
        checked = cls.from_arrays(np.zeros((len(texts), 1)), np.arange(len(texts) + 1), labels, ids=ids, **options)
        takes_objects = callable(encoder) or getattr(encoder, "takes_objects", False)
        found = documents.split_documents(texts, checked.id_column, takes_objects=takes_objects)
        is_empty = found.sizes == 0
        if is_empty.all() or (is_empty.any() and not skip_empty):
            name = documents.describe(int(is_empty.argmax()), checked.id_column)
            raise InputError("every text is empty" if skip_empty else f"{name} is empty; {documents.SKIP_ADVICE}")
        chosen = as_encoder(encoder, found.passages[0])
        return replace(
            checked[~is_empty] if is_empty.any() else checked,
            instance_column=embed_into_memory(Embedded(found.passages, chosen)),
            offsets=offsets_of(found.sizes[~is_empty]),
            instance_id_column=Numbers(len(found.passages)),
            carried_columns=found.carried,
            notes=documents.skipped_note([str(row) for row in np.flatnonzero(is_empty)]),
            encoder=chosen,
        )

    @classmethod
    def from_arrays(
        cls,
        instances: Any,
        offsets: Any,
        labels: Any = None,
        labelled: Any = None,
        label_names: LabelNames = None,
        ids: Any = None,
        instance_ids: Any = None,
        *,
        feature_names: Sequence[str] | None = None,
        groups: Any = None,
        empty: Empty = None,
    ) -> "Bags":
        """Check and wrap arrays, without copying dense instances.

        Parameters
        ----------
        instances : array of shape (n_instances, n_features)
            NumPy, SciPy sparse, zarr or Dask.
        offsets : array-like of shape (n_bags + 1,)
            Where each bag starts, and then where the last one ends.
        labels : array-like, optional
            A (n_bags, n_labels) matrix coded 0/1 or -1/+1, with NaN where unknown; or each bag's label names. A bag
            whose row is NaN or None is unlabelled.
        labelled : array-like of bool, optional
            False hides a bag's labels.
        label_names : list of str or dict, optional
            A label that no bag has yet may be among them. A dictionary gives each name a description.
        ids : array-like, optional
            A distinct one for each bag. By default their numbers.
        instance_ids : array-like, optional
        feature_names : list of str, optional
        groups : array-like, optional
            Each bag's patient, site or the like. No held-out score is made with a label of the bag's own group.
        empty : {"unlabelled", "negative"}, optional
            What a row of zeros means. It must be given if most rows are zeros and no bag is unlabelled.

        Returns
        -------
        Bags
        """
        if feature_names is None and hasattr(instances, "columns"):
            feature_names = list(instances.columns)
        instances = as_instances(instances)
        offsets = checked_offsets(offsets, len(instances))
        n_bags = len(offsets) - 1
        ids = Numbers(n_bags) if ids is None else checked_ids(ids, n_bags)
        bags = cls(
            instances,
            offsets,
            as_labels(in_order_of(ids, labels), n_bags, labelled, _names(label_names), empty),
            ids,
            Numbers(len(instances)) if instance_ids is None else checked_instance_ids(instance_ids, len(instances)),
            None if feature_names is None else unique_names(feature_names, instances.shape[1], "feature"),
            groups=as_groups(groups, n_bags),
            label_descriptions=_descriptions(label_names),
        )
        if not bags.sizes.all():
            raise InputError(f"bag {bags.ids[bags.sizes.argmin()]!r} is empty; every bag needs an instance")
        if isinstance(instances, np.ndarray) and (found := first_unusable(instances)):
            row, feature, problem = found
            name = repr(bags.feature_names[feature]) if bags.feature_names else feature
            bag = bags.ids[np.searchsorted(offsets, row, "right") - 1]
            raise InputError(f"feature {name} of instance {row}, in bag {bag!r}, is {problem}")
        return bags

    @classmethod
    def from_list(cls, bags: Sequence[Any], labels: Any = None, **options: Any) -> "Bags":
        """Join one array for each bag.

        Parameters
        ----------
        bags : list of arrays of shape (n_instances, n_features)
        labels : array-like, optional
            As in `from_arrays`.
        **options
            The others of `from_arrays`, such as `ids` and `groups`.

        Returns
        -------
        Bags

        Examples
        --------
        >>> Bags.from_list([[[0, 0], [1, 0]], [[5, 5]]], [["sea"], ["sea", "sky"]]).sizes.tolist()
        [2, 1]
        """
        if len(bags) == 0:
            raise InputError("there are no bags")
        arrays = []
        for number, bag in enumerate(bags):
            try:
                array = bag if sp.issparse(bag) else np.asarray(bag)
            except ValueError as error:
                raise InputError(f"the instances of bag {number} differ in width") from error
            if array.shape[:1] == (0,):
                raise InputError(f"bag {number} is empty; every bag needs an instance")
            if array.ndim != 2:
                raise InputError(f"bag {number} must have the shape (n_instances, n_features), got {array.shape}")
            arrays.append(array)
            if array.shape[1] != arrays[0].shape[1]:
                raise InputError(f"bag {number} has {array.shape[1]} features, but bag 0 has {arrays[0].shape[1]}")
        joined = sp.vstack(arrays) if any(map(sp.issparse, arrays)) else np.concatenate(arrays)
        return cls.from_arrays(joined, np.cumsum([0, *(array.shape[0] for array in arrays)]), labels, **options)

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
        """The bags picked by a number, a slice, numbers or a mask. A store's instances stay on disk."""
        if isinstance(key, tuple) and key[1:] in ((), (...,)):
            key = key[0]
        rows = np.atleast_1d(picked_rows(key, len(self)))
        starts = self.offsets[rows]
        offsets = offsets_of(self.offsets[rows + 1] - starts)
        return self._with_members(Spans(starts, offsets), offsets)._with_bags_at(rows)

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
            labels=recorded(self, as_labels(labels, len(self), labelled, _names(label_names), empty), chosen),
            label_descriptions=self.label_descriptions | _descriptions(label_names),
        )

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


def _names(label_names: LabelNames) -> list[str] | None:
    return None if label_names is None else list(label_names)


def _descriptions(label_names: LabelNames) -> dict[str, str]:
    if not isinstance(label_names, Mapping):
        return {}
    return {str(name): str(text) for name, text in label_names.items() if not is_missing(text)}


def _has_id_column(labels: Any) -> bool:
    """Whether a data frame is a label sheet, and not a bare matrix."""
    return any(folded(str(name)) in ("bag_id", "id") for name in getattr(labels, "columns", ()))
