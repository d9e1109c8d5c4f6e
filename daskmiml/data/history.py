"""A store's labels, and every revision of them that it has had.

A write that changes the labels keeps the arrays of the old ones, so that nothing is copied and nothing is lost.
"""

from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data import choices
from daskmiml.data.labels import Labels, from_columns
from daskmiml.errors import StoreError
from daskmiml.runtime.arrays import TEXT, natural_blocks
from daskmiml.storage.arrays import StoredArray
from daskmiml.storage.writer import Writer

LABEL_ARRAYS = ("labelled", "positive_cells", "unknown_cells", "choices")  # the last is absent if all were given
EARLIER = "revision-"  # starts the names of the arrays of earlier revisions
Arrays = dict[str, StoredArray]


class Revision(NamedTuple):
    """What the record says of one state of the labels. Format 1 has only the first two."""

    names: list[str]
    revision: int
    listed: bool = True  # as in `Labels`
    action: str = "ingest"
    time: str | None = None
    previous: int | None = None  # the revision that an undo goes back to
    of_other_bags: bool = False  # bags without ids have been replaced since, so nothing says where these belong


def revisions(details: dict[str, Any]) -> list[Revision]:
    """The oldest first, and the current one last."""
    return [Revision(**entry) for entry in [*details.get("history", []), details["labels"]]]


def arrays_of(revision: Revision, details: dict[str, Any], arrays: Arrays) -> Arrays:
    """A revision's label arrays, and its bags' ids if they had any."""
    is_current = revision.revision == details["labels"]["revision"]
    prefix = "" if is_current else _prefix(revision)
    return {name: arrays[prefix + name] for name in (*LABEL_ARRAYS, "ids") if prefix + name in arrays}


def is_of_an_earlier_revision(array_name: str) -> bool:
    return array_name.startswith(EARLIER)


def get_labels(revision: Revision, arrays: Arrays) -> Labels:
    labelled = arrays["labelled"].read()
    n_labels = len(revision.names)

    def matrix(cells: StoredArray) -> Any:
        rows, columns = cells.read().T
        if ((columns < 0) | (columns >= n_labels)).any():
            raise StoreError(f"{cells.location} is damaged: it names a label that doesn't exist")
        return from_columns(np.searchsorted(rows, np.arange(len(labelled) + 1)), columns.copy(), n_labels)

    positive = matrix(arrays["positive_cells"])
    unknown = matrix(arrays["unknown_cells"])
    codes = arrays["choices"].read() if "choices" in arrays else None
    if codes is not None and not np.isin(codes, list(choices.NAMES)).all():
        raise StoreError(f"{arrays['choices'].location} is damaged: it has an unknown way of choosing a bag")
    return Labels(positive, unknown, labelled, revision.names, revision.listed, codes)


def get_ids(arrays: Arrays) -> np.ndarray:
    ids = arrays["ids"].read() if "ids" in arrays else np.arange(len(arrays["labelled"]))
    return ids.astype(TEXT)


def put_labels(writer: Writer, labels: Labels, action: str, undone_to: Revision | None = None) -> None:
    """Add the labels to a writer that has the bags' other arrays. An append continues the current revision."""
    writer.add("labelled", labels.labelled)
    writer.add("positive_cells", np.column_stack(labels.positive.nonzero()).astype(np.int64))
    writer.add("unknown_cells", np.column_stack(labels.unknown.nonzero()).astype(np.int64))
    codes = labels.choice_codes() * labels.labelled
    if codes.any():
        writer.add("choices", codes)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    new = Revision(labels.names, 0, labels.listed, action, now)
    earlier = revisions(writer.old_details) if writer.old_details else []
    if earlier and (action == "append" or (undone_to is None and _repeats(writer, earlier[-1], labels))):
        new = earlier.pop()._replace(names=labels.names, listed=labels.listed)
    elif earlier:
        previous = undone_to.previous if undone_to else earlier[-1].revision
        new = new._replace(revision=earlier[-1].revision + 1, previous=previous)
    writer.details["labels"] = new._asdict()
    writer.details["history"] = _keep(writer, earlier, may_have_other_bags=action == "ingest")


def _keep(writer: Writer, earlier: list[Revision], *, may_have_other_bags: bool) -> list[dict[str, Any]]:
    """List the arrays of the earlier revisions in the next record too, and return those revisions' entries."""
    has_the_same_bags = cache(lambda: not may_have_other_bags or _are_equal(writer, ("offsets", "instances")))
    entries = []
    for revision in earlier:
        arrays = arrays_of(revision, writer.old_details, writer.old_arrays)
        writer.arrays.update({_prefix(revision) + name: array for name, array in arrays.items()})
        joins_by_id = _has_own_ids(arrays) and _has_own_ids(writer.arrays)
        of_other_bags = revision.of_other_bags or not (joins_by_id or has_the_same_bags())
        entries.append(revision._replace(of_other_bags=of_other_bags)._asdict())
    return entries


def _has_own_ids(arrays: Arrays) -> bool:
    """Numbers are only the rows that the bags had in some source."""
    return "ids" in arrays and arrays["ids"].dtype == TEXT


def _prefix(revision: Revision) -> str:
    return f"{EARLIER}{revision.revision}-"


def _repeats(writer: Writer, current: Revision, labels: Labels) -> bool:
    """Whether the store has these very labels already, so that running a command again adds no revision."""
    return current.names == labels.names and _are_equal(writer, (*LABEL_ARRAYS, "ids"))


def _are_equal(writer: Writer, names: tuple[str, ...]) -> bool:
    """Whether the new arrays of these names hold what the old ones do."""
    try:
        return all(_is_equal(writer.old_arrays.get(name), writer.arrays.get(name)) for name in names)
    except StoreError:  # a damaged store may be overwritten too
        return False


def _is_equal(old: StoredArray | None, new: StoredArray | None) -> bool:
    if old is None or new is None:
        return old is new
    if old.shape != new.shape:
        return False
    if old.identity == new.identity:
        return True
    return all(np.array_equal(old.read(rows), new.read(rows)) for rows in natural_blocks(old))
