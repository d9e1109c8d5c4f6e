"""Which bags each fold of a cross-validation hides, and what is said about their groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.grouping import CONFINED, Groups, find_groups, labels_are_confined
from daskmiml.data.groups import count_groups, has_groups
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError, counted
from daskmiml.scoring.folds import folds_of
from daskmiml.scoring.weighting import needs_weights, unlabelled_sample

FOLDS = 10  # as in the papers
FEW_GROUPS = 30  # with fewer, the mean over folds is easily off by a tenth
LARGE_GROUP_SHARE = 0.5  # its fold then learns from fewer bags than it tests
CORPUS_SAMPLE = 1500  # unlabelled bags for all folds together, which adds little to their time or their error
GROUP_ROLES = ("group", "label file's group")  # in a schema

Folds = int | Sequence[tuple[Any, Any]] | None


class Split(NamedTuple):
    hidden: np.ndarray  # the rows whose labels the fit doesn't get: all but the training rows
    test: np.ndarray  # those that are measured, which are labelled
    corpus: np.ndarray  # unlabelled rows that are scored too, if the labelled ones are harder than the corpus


class Grouping(NamedTuple):
    """What a cross-validation kept together in one fold.

    Attributes
    ----------
    by : list of str
        The group column's name, or "the given groups" if there is no column; and "copies" if there are any.
    n_bags, n_groups : int
        The labelled bags, and their groups. A bag on its own counts as a group.
    n_copies : int
        The labelled bags that are a copy or near-copy of an earlier one.
    largest : int
        The bags of the largest group.
    cautions : list of str
        Why the figures may be too good, or say little.
    """

    by: list[str]
    n_bags: int
    n_groups: int
    n_copies: int
    largest: int
    cautions: list[str]

    def __str__(self) -> str:
        if not self.by:
            return "Not grouped: each labelled bag counts on its own."
        groups = f"{counted(self.n_groups, 'group')} of up to {counted(self.largest, 'bag')}"
        copies = f" Copies or near-copies of another bag: {self.n_copies:,}." if self.n_copies else ""
        return f"Grouped by {' and '.join(self.by)}: {groups}.{copies}"


class FoldPlan(NamedTuple):
    splits: list[Split]
    groups: np.ndarray  # for each bag, the row of the first labelled bag of its group
    grouping: Grouping
    leaks: list[str]  # those of its cautions that say that a group was split


def plan_folds(workspace: Workspace, bags: Bags, folds: Folds, random_state: Any) -> FoldPlan:
    labels = bags.labels
    n_labelled = int(labels.labelled.sum())
    if n_labelled < 2:
        raise InputError(f"cross-validation needs two labelled bags, but {n_labelled} of {len(labels)} are")
    found = find_groups(workspace, labels.labelled)
    leaks = []
    if count_groups(found.joined) == 1:
        found = _without_the_one_group(found)
        leaks.append(
            "All the labelled bags are in one group, which the folds had to split. "
            "The figures may be far too good for any other group."
        )
    groups = np.arange(len(labels))
    groups[found.rows] = found.rows[found.joined]

    if folds is None or isinstance(folds, int | np.integer):
        folds = folds_of(labels, _count_folds(folds, bags, found), random_state, groups)
    folds = list(folds)
    corpus = unlabelled_sample(labels, CORPUS_SAMPLE) if needs_weights(labels) else np.empty(0, int)
    splits = [_split(labels, train, test, corpus[fold :: len(folds)]) for fold, (train, test) in enumerate(folds)]
    if not any(len(split.test) for split in splits):
        raise InputError("the folds' test parts must have a labelled bag, but they have none")
    _check_learnable(labels, splits, groups)
    if any(_splits_a_group(split, groups, labels.labelled) for split in splits):
        leaks.append("The folds that were given split groups or copies, so the figures may be too good.")
    n_parted = int(np.count_nonzero(found.joined != found.joined[found.copies]))
    if n_parted:
        leaks.append(
            f"Copies would join most groups into one, so {counted(n_parted, 'bag')} stayed apart from a copy in "
            "another group. The figures may be too good."
        )
    grouping = Grouping(
        by=_sources(bags, found),
        n_bags=n_labelled,
        n_groups=count_groups(found.joined),
        n_copies=n_labelled - count_groups(found.copies),
        largest=int(np.bincount(found.joined).max()),
        cautions=leaks + _cautions(found, labels.take(found.rows)),
    )
    return FoldPlan(splits, groups, grouping, leaks)


def _count_folds(wanted: int | np.integer | None, bags: Bags, found: Groups) -> int:
    n_groups = count_groups(found.joined)
    if wanted is None:
        return min(FOLDS, n_groups)
    if wanted > n_groups and has_groups(found.joined):
        sources = " and ".join(_sources(bags, found))
        raise InputError(
            f"{wanted} folds need as many groups, but by {sources} the labelled bags make {n_groups}; ask for fewer"
        )
    return int(wanted)


def _split(labels: Labels, train: Any, test: Any, corpus: np.ndarray) -> Split:
    rows = np.arange(len(labels))
    test_rows = rows[test]
    hidden = np.union1d(np.delete(rows, train), test_rows)
    return Split(hidden=hidden, test=test_rows[labels.labelled[test_rows]], corpus=corpus)


def _without_the_one_group(found: Groups) -> Groups:
    apart = np.arange(len(found.rows))
    copies = found.copies if count_groups(found.copies) > 1 else apart
    return found._replace(given=apart, copies=copies, joined=copies)


def _check_learnable(labels: Labels, splits: list[Split], groups: np.ndarray) -> None:
    """Before any work. A fit would refuse too, but couldn't say that a group is the cause."""
    carriers = np.flatnonzero(np.diff(labels.positive.indptr))
    is_one_group = len(carriers) > 1 and count_groups(groups[carriers]) == 1
    if is_one_group and any(np.isin(carriers, split.hidden).all() for split in splits):
        raise InputError(
            f"all {len(carriers):,} bags that have a label are in one group, so its fold would have none to learn "
            "from; label bags of another group"
        )


def _splits_a_group(split: Split, groups: np.ndarray, labelled: np.ndarray) -> bool:
    is_shown = labelled.copy()
    is_shown[split.hidden] = False
    return bool(np.isin(groups[split.test], groups[is_shown]).any())


def _sources(bags: Bags, found: Groups) -> list[str]:
    sources = []
    if bags.groups is not None and has_groups(found.given):
        columns = [name for role in GROUP_ROLES for name in bags.schema.get(role, [])]
        sources += list(dict.fromkeys(columns)) or ["the given groups"]
    if has_groups(found.copies):
        sources.append("copies")
    return sources


def _cautions(found: Groups, labels: Labels) -> list[str]:
    cautions = []
    n_groups = count_groups(found.joined)
    largest = np.bincount(found.joined).max()
    if n_groups < FEW_GROUPS:
        few = counted(n_groups, "group" if has_groups(found.joined) else "labelled bag")
        cautions.append(f"With only {few}, every figure is very unsure. Go by the intervals, not by the folds' s.d.")
    if largest > LARGE_GROUP_SHARE * len(labels):
        cautions.append(
            f"One group has {largest:,} of the {len(labels):,} labelled bags. Its fold learns only from the rest, "
            "and makes up most of the figures that have intervals."
        )
    if labels_are_confined(found.joined, labels):
        cautions.append(f"{CONFINED}, and the fold that tests such a label can't have learned it.")
    return cautions
