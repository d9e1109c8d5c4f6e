"""Check what a user has in Python, and make bags of it. These are the class methods of `Bags`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from daskmiml.data import documents
from daskmiml.data.checks import checked_ids, checked_instance_ids, checked_offsets
from daskmiml.data.groups import as_groups
from daskmiml.data.instances import as_instances, first_unusable
from daskmiml.data.label_cells import is_missing
from daskmiml.data.label_index import in_order_of
from daskmiml.data.labels import Empty, as_labels, unique_names
from daskmiml.errors import InputError
from daskmiml.kernels.offsets import offsets_of
from daskmiml.runtime.arrays import Numbers
from daskmiml.text.choosing import as_encoder
from daskmiml.text.embedding import Embedded, embed_into_memory

if TYPE_CHECKING:
    from daskmiml.data.bags import Bags

LabelNames = Sequence[str] | Mapping[str, str] | None


def from_texts(
    cls: type["Bags"],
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
    >>> from daskmiml import Bags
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


def from_arrays(
    cls: type["Bags"],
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
        as_labels(in_order_of(ids, labels), n_bags, labelled, names_of(label_names), empty),
        ids,
        Numbers(len(instances)) if instance_ids is None else checked_instance_ids(instance_ids, len(instances)),
        None if feature_names is None else unique_names(feature_names, instances.shape[1], "feature"),
        groups=as_groups(groups, n_bags),
        label_descriptions=descriptions_of(label_names),
    )
    if not bags.sizes.all():
        raise InputError(f"bag {bags.ids[bags.sizes.argmin()]!r} is empty; every bag needs an instance")
    if isinstance(instances, np.ndarray) and (found := first_unusable(instances)):
        row, feature, problem = found
        name = repr(bags.feature_names[feature]) if bags.feature_names else feature
        bag = bags.ids[np.searchsorted(offsets, row, "right") - 1]
        raise InputError(f"feature {name} of instance {row}, in bag {bag!r}, is {problem}")
    return bags


def from_list(cls: type["Bags"], bags: Sequence[Any], labels: Any = None, **options: Any) -> "Bags":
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
    >>> from daskmiml import Bags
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


def names_of(label_names: LabelNames) -> list[str] | None:
    return None if label_names is None else list(label_names)


def descriptions_of(label_names: LabelNames) -> dict[str, str]:
    if not isinstance(label_names, Mapping):
        return {}
    return {str(name): str(text) for name, text in label_names.items() if not is_missing(text)}
