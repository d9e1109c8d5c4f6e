"""Put two sets of labels together without making either say more than it did.

A list of names says that the bag has no other label. A 0/1 column speaks of its own label alone.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from daskmiml.data.labels import Labels, in_rows
from daskmiml.errors import InputError


def stacked(old: Labels, new: Labels) -> Labels:
    """The rows of both, with their labels matched by name."""
    old, new = _with_the_same_names(old, new)
    return Labels(
        positive=sp.vstack([old.positive, new.positive], "csr"),
        unknown=sp.vstack([old.unknown, new.unknown], "csr"),
        labelled=np.r_[old.labelled, new.labelled],
        names=old.names,
        listed=_both_listed(old, new),
        choices=_if_any(np.r_[old.choice_codes(), new.choice_codes()]),
    )


def corrected(old: Labels, new: Labels) -> Labels:
    """For the same bags: each cell that `new` knows, and otherwise the cell of `old`.

    `new` must have been `recorded` for those bags, since it says how the ones that it labels were chosen.
    """
    old, new = _with_the_same_names(old, new)
    untouched = ~new.labelled
    positive = new.positive + in_rows(old.positive, untouched) + old.positive.multiply(new.unknown)
    unknown = in_rows(old.unknown, untouched) + in_rows(new.unknown, ~old.labelled) + old.unknown.multiply(new.unknown)
    return Labels(
        positive=_canonical(positive),
        unknown=_canonical(unknown),
        labelled=old.labelled | new.labelled,
        names=old.names,
        listed=_both_listed(old, new),
        choices=_if_any(np.where(untouched, old.choice_codes(), new.choice_codes())),
    )


def restored(current: Labels, earlier: Labels, earlier_rows: np.ndarray) -> Labels:
    """Each bag's labels from its row of `earlier`. A bag that came later, whose row is -1, keeps its current ones."""
    later = current.take(np.flatnonzero(earlier_rows < 0))
    # A label that only the undone change brought in goes with it.
    was_there = np.isin(np.array(current.names, object), np.array(earlier.names, object))
    is_answered_later = later.unknown.sum(axis=0) < later.labelled.sum()
    came_with_later_bags = is_answered_later & (current.counts() == later.counts())
    in_use = was_there | came_with_later_bags | (later.counts() > 0)
    both = stacked(earlier, later.take_columns(np.flatnonzero(in_use)))
    rows = earlier_rows.copy()
    rows[earlier_rows < 0] = len(earlier) + np.arange(len(later))
    return both.take(rows)


def named_like(new: Labels, names: list[str]) -> Labels:
    """A bare 0/1 matrix has only numbers for names, so its columns are those of `names` in their order."""
    is_bare = not new.listed and new.names == [str(column) for column in range(len(new.names))]
    if not is_bare or not new.names or all(name.isdecimal() for name in names):
        return new
    if len(new.names) != len(names):
        raise InputError(
            f"the labels are {len(new.names)} columns without names, but the store has {len(names)} labels"
        )
    return replace(new, names=names)


def changed_rows(old: Labels, new: Labels) -> np.ndarray:
    """Whether each bag gained or lost a label, or an answer for one. `new` must have all the labels of `old`."""
    n_old = len(old.names)
    in_old_order = new.under(list(dict.fromkeys(old.names + new.names)))
    same_labels = in_old_order.take_columns(slice(n_old))
    differences = (old.positive != same_labels.positive) + (old.unknown != same_labels.unknown)
    gained = in_old_order.positive[:, n_old:]
    return (old.labelled != new.labelled) | (differences.sum(axis=1) > 0) | (gained.sum(axis=1) > 0)


def _with_the_same_names(old: Labels, new: Labels) -> tuple[Labels, Labels]:
    """Nobody was asked about a new column when the old bags were labelled, however their labels were written."""
    names = list(dict.fromkeys(old.names + new.names))
    return widened(old, names, lacks_others=old.listed and new.listed), widened(new, names, lacks_others=new.listed)


def widened(labels: Labels, names: list[str], *, lacks_others: bool) -> Labels:
    """With these columns. The new ones are unknown for a labelled bag, unless it `lacks_others`."""
    wide = labels.under(names)
    if lacks_others:
        return wide
    own = set(labels.names)
    other_columns = sp.csr_array(np.array([[name not in own for name in names]], bool))
    labelled_rows = sp.csr_array(labels.labelled[:, None])
    return replace(wide, unknown=_canonical(wide.unknown + labelled_rows @ other_columns))


def under_these_names(labels: Labels, names: list[str]) -> Labels:
    """With just these columns."""
    kept = labels.take_columns(np.flatnonzero(np.isin(np.array(labels.names, object), np.array(names, object))))
    return widened(kept, names, lacks_others=labels.listed)


def _both_listed(old: Labels, new: Labels) -> bool:
    return all(part.listed or not part.labelled.any() for part in (old, new))


def _if_any(codes: np.ndarray) -> np.ndarray | None:
    return codes if codes.any() else None


def _canonical(cells: sp.sparray) -> sp.csr_array:
    cells = sp.csr_array(cells, dtype=bool)
    cells.eliminate_zeros()
    cells.sort_indices()
    return cells
