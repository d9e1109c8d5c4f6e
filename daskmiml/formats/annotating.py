"""Merge labels into a store, take a change back, and get at the labels that it had before."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data import history
from daskmiml.data.bags import Bags, open_store
from daskmiml.data.history import Revision
from daskmiml.data.label_merging import changed_rows, corrected, named_like, restored, under_these_names
from daskmiml.data.labels import Labels
from daskmiml.data.store import KIND, put_bags
from daskmiml.errors import InputError, StoreError, some
from daskmiml.formats import answers
from daskmiml.formats.label_files import LabelFile, relabelled
from daskmiml.formats.options import ReadOptions, Request, option, refuse_unused
from daskmiml.formats.output import write_label_file
from daskmiml.storage.folders import Folder, writing
from daskmiml.storage.paths import PathLike
from daskmiml.storage.writer import Writer


class Changes(NamedTuple):
    """What `annotate` did to a store."""

    added: list[str]  # the ids of the bags that were unlabelled before
    changed: list[str]  # of those whose labels are different now
    removed: list[str]  # of those that are unlabelled again, which only an undo makes them
    new_labels: list[str]
    notes: list[str]  # what was assumed in reading the file


class Stage(NamedTuple):
    """A store's present bags, with the labels that they had in one revision."""

    revision: Revision
    labels: Labels


def annotate(store: PathLike, labels: Any = None, *, undo: bool = False, **options: Any) -> Changes:
    """Merge labels into a store, all or nothing. The labels that it had stay in its history.

    A list of names replaces its bag's labels, and a 0/1 cell just that one label. A bag that isn't named, or
    whose cells are blank, keeps what it has.

    Parameters
    ----------
    store : path
    labels : path, data frame, series or dict
        A label file, or each bag's label names by its id.
    undo : bool
        Take back the last change to the labels instead. Each further call goes back one more.
    **options
        Those of `read` that apply to a label file.

    Returns
    -------
    Changes
        The ids of the bags that were `added`, `changed` and `removed`, and the `new_labels`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Bags.from_list([[[0.5]], [[2.5]]], [["sea"], None], ids=["a", "b"]).to_zarr(folder)
    ...     annotate(folder, {"b": ["sky"]}).added
    ['b']
    """
    if undo == (labels is not None) or (undo and ReadOptions.checked(options).given()):
        raise InputError("give either the labels to merge, or undo=True (--undo) alone")
    request = Request(ReadOptions.checked(options))
    if request.options.label_names is not None:
        raise InputError(f"{option('label_names')} doesn't apply to a label file")
    Folder(store, KIND)  # it must be there already
    with writing(store, KIND, overwrite=True) as writer:
        bags = open_store(store)
        notes: list[str] = []
        groups = bags.groups
        undone_to = _previous(writer, store) if undo else None
        if undone_to is not None:
            merged = _as_it_was(bags, undone_to, writer)
        else:
            given = _read_labels(bags, labels, request)
            merged = corrected(bags.labels, named_like(given.labels, bags.label_names))
            notes = given.notes
            groups = given.groups
        put_bags(writer, replace(bags, labels=merged, groups=groups), "undo" if undo else "annotate", undone_to)
    return _changes(bags, merged, notes)


def label_history(store: PathLike) -> list[tuple[Revision, Counter[str] | None]]:
    """Every revision, the oldest first, with how many bags were labelled in each way; None if it is damaged."""
    folder = Folder(store, KIND)

    def count(revision: Revision) -> Counter[str] | None:
        try:
            labels = _labels_of(revision, folder)
        except StoreError:
            return None
        return Counter(labels.chosen[labels.labelled].tolist())

    return [(revision, count(revision)) for revision in history.revisions(folder.details)]


def label_stages(store: PathLike, bags: Bags) -> list[Stage]:
    """The revisions that led to the store's present `bags`, the oldest first. What was undone didn't."""
    folder = Folder(store, KIND)
    revisions = history.revisions(folder.details)
    by_number = {revision.revision: revision for revision in revisions}
    stages = [Stage(revisions[-1], bags.labels)]
    while (number := stages[-1].revision.previous) is not None and not by_number[number].of_other_bags:
        revision = by_number[number]
        arrays = history.arrays_of(revision, folder.details, folder.arrays)
        # Bags that came later had no labels then.
        labels = restored(Labels.none(len(bags)), history.get_labels(revision, arrays), _rows_then(bags, arrays))
        stages.append(Stage(revision, under_these_names(labels, bags.label_names)))
    return stages[::-1]


def export_revision(store: PathLike, number: int, path: PathLike, *, overwrite: bool) -> int:
    """Write the labelled bags of one revision as a label file, and return how many there are."""
    folder = Folder(store, KIND)
    revisions = {revision.revision: revision for revision in history.revisions(folder.details)}
    if number not in revisions:
        raise InputError(f"{store} has no revision {number}, only {some(revisions, 20)}")
    labels = _labels_of(revisions[number], folder)
    ids = history.get_ids(history.arrays_of(revisions[number], folder.details, folder.arrays))
    rows = np.flatnonzero(labels.labelled)
    if len(rows) == 0:
        raise InputError(f"no bag is labelled in revision {number}, so there is nothing to export")
    write_label_file(ids[rows], labels.take(rows), path, overwrite=overwrite)
    return len(rows)


def _labels_of(revision: Revision, folder: Folder) -> Labels:
    return history.get_labels(revision, history.arrays_of(revision, folder.details, folder.arrays))


def _read_labels(bags: Bags, source: Any, request: Request) -> Bags:
    sheet = LabelFile.open(source, request.options)
    is_ours = answers.is_a_sheet(sheet.rows.column_names, request.options)
    refuse_unused(request, sheet.options & answers.OPTIONS if is_ours else sheet.options, "this label file")
    return relabelled(replace(bags, notes=[]), sheet, request)


def _previous(writer: Writer, store: PathLike) -> Revision:
    revisions = history.revisions(writer.old_details)
    for revision in revisions:
        if revision.revision == revisions[-1].previous:
            return revision
    raise InputError(f"{store} has no earlier labels to go back to")


def _as_it_was(bags: Bags, revision: Revision, writer: Writer) -> Labels:
    arrays = history.arrays_of(revision, writer.old_details, writer.old_arrays)
    rows = _rows_then(bags, arrays)
    if revision.of_other_bags or (rows < 0).all():
        raise InputError(
            "the earlier labels are of bags that have been replaced since; "
            f"`daskmiml history --export {revision.revision} FILE` saves them"
        )
    return restored(bags.labels, history.get_labels(revision, arrays), rows)


def _rows_then(bags: Bags, arrays: history.Arrays) -> np.ndarray:
    """Each bag's row in the arrays of an earlier revision, or -1."""
    row_of = {bag: row for row, bag in enumerate(history.get_ids(arrays).tolist())}
    return np.array([row_of.get(bag, -1) for bag in bags.ids.tolist()])


def _changes(before: Bags, after: Labels, notes: list[str]) -> Changes:
    old = before.labels
    is_different = changed_rows(old, after)
    old_names = set(old.names)
    return Changes(
        added=before.ids[after.labelled & ~old.labelled].tolist(),
        changed=before.ids[is_different & after.labelled & old.labelled].tolist(),
        removed=before.ids[old.labelled & ~after.labelled].tolist(),
        new_labels=[name for name in after.names if name not in old_names],
        notes=notes,
    )
