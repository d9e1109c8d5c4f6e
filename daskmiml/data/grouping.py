"""The labelled bags that must be held out together: those of one given group, and copies of one bag."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.data import workspace as stages
from daskmiml.data.groups import group_numbers, has_groups
from daskmiml.data.labels import Labels
from daskmiml.data.regroup import merge_by_bag, offsets_within
from daskmiml.data.workspace import Workspace
from daskmiml.kernels.copies import Pairs, connected, find_families
from daskmiml.kernels.fingerprints import MARKERS, Fingerprints, merge_fingerprints, partial_fingerprints
from daskmiml.kernels.offsets import first_places
from daskmiml.runtime.arrays import block, row_bytes
from daskmiml.runtime.blocks import cut_bags
from daskmiml.runtime.tasks import compute, constant, share, task

STAGE = "Finding copies"
FEWEST_INSTANCES = 20_000  # in a block; they are so quick to fingerprint that fewer would mostly be scheduling
FINGERPRINT_BYTES = 3 * 8 * MARKERS.stop  # for each instance: its columns, and their sums twice
DOUBTFUL_FAMILY = 4  # near-copies. Fewer are common, and do little harm if they are a cluster.
OTHERS_PER_BAG = 6  # with so many unlabelled bags, a cluster of that size has more than a family may
MOST_OTHERS = 20_000  # keeps the second look to about a second
# A blank slide that every patient has would join them all. Past the first share of the bags that is taken to have
# happened, and copies then join groups only up to the second, which leaves enough for five folds.
COLLAPSED_SHARE = 0.5
JOINED_SHARE = 0.2
# Past these, held-out scores would say more about the groups than about the model.
LARGEST_GROUP_SHARE = 0.9
CONFINED_SHARE = 0.5  # of the true cells
CONFINED = "Labels are largely found in one group each"


class Groups(NamedTuple):
    """Each array has, for each of `rows`, the place among them of the first bag that it goes with."""

    rows: np.ndarray  # of the workspace's bags that are labelled, or were before a fold hid them
    given: np.ndarray
    copies: np.ndarray
    joined: np.ndarray


def find_groups(workspace: Workspace, labelled: np.ndarray) -> Groups:
    """No label is used, only which bags have some."""
    is_wanted = workspace.labelled | labelled
    rows = np.flatnonzero(is_wanted)
    names = workspace.bags.groups
    given = group_numbers(None if names is None else names[rows], len(rows))
    copies = workspace.remembered(_copies, np.packbits(is_wanted).tobytes())
    return Groups(rows=rows, given=given, copies=copies, joined=_joined(given, copies))


def groups_for_a_fit(workspace: Workspace, labels: Labels) -> np.ndarray:
    """For each of the workspace's bags, a number that it shares with the labelled bags of its group.

    Where whole groups can't be held out it warns, and keeps only copies together, or failing that nothing.
    """
    groups = find_groups(workspace, labels.labelled)
    numbers = np.arange(len(labels))
    is_shown = labels.labelled[groups.rows]
    shown = labels.take(groups.rows[is_shown])
    obstacle = _obstacle_to_holding_out(groups.joined[is_shown], shown)
    if obstacle is None:
        numbers[groups.rows] = groups.rows[groups.joined]
        return numbers
    if is_shown.all():  # a cross-validation says so once, and not for each fold
        remark = " (copies of a bag count as a group)" if has_groups(groups.copies) else ""
        warnings.warn(
            f"{obstacle}{remark}, so the fit can't hold out whole groups. "
            "Its probabilities may be too sure for new ones.",
            stacklevel=2,
        )
    if _obstacle_to_holding_out(groups.copies[is_shown], shown) is None:
        numbers[groups.rows] = groups.rows[groups.copies]
    return numbers


def _obstacle_to_holding_out(groups: np.ndarray, labels: Labels) -> str | None:
    """Why too little would be left to learn from without a group, as the start of a sentence. All are labelled."""
    if not has_groups(groups):
        return None
    largest = int(np.bincount(groups).max())
    if largest > LARGEST_GROUP_SHARE * len(groups):
        return f"One group has {largest:,} of the {len(groups):,} labelled bags"
    return CONFINED if labels_are_confined(groups, labels) else None


def labels_are_confined(groups: np.ndarray, labels: Labels) -> bool:
    """Whether most of what these labelled bags teach is gone with one group, as when each class is one patient."""
    cells = labels.positive.astype(np.int64)
    if labels.shape[1] == 1:  # its absence must be learned too
        cells = sp.hstack([cells, sp.csr_array(np.asarray(labels) == 0)], format="csr")
    places = np.arange(len(groups))
    membership = sp.csr_array((np.ones(len(groups), np.int64), (groups, places)))
    n_groups = np.bincount((membership @ cells).indices, minlength=cells.shape[1])
    n_bags = np.bincount(cells.indices, minlength=cells.shape[1])
    is_repeated = n_bags > 1  # a label on a single bag can't be held out, with groups or without
    n_confined = n_bags[is_repeated & (n_groups == 1)].sum()
    return bool(n_confined > 0 and n_confined >= CONFINED_SHARE * n_bags[is_repeated].sum())


def _copies(workspace: Workspace, packed_mask: bytes) -> np.ndarray:
    """A stage for `Workspace.remembered`: the families among the bags of this mask."""
    is_wanted = np.unpackbits(np.frombuffer(packed_mask, np.uint8), count=len(workspace.bags)).astype(bool)
    sample = workspace.remembered(stages.sample)
    prints = _fingerprints(workspace, is_wanted)
    families = find_families(prints, sample)
    is_distinct = first_places(prints.checksums) == np.arange(len(families))
    if is_wanted.all() or np.bincount(families[is_distinct]).max() < DOUBTFUL_FAMILY:
        return families
    # They may be the labelled few of a dense cluster, which some unlabelled bags would show.
    with_others = Fingerprints.joined([prints, _fingerprints(workspace, _some_others(workspace, is_wanted))])
    return find_families(with_others, sample)[: len(families)]


def _some_others(workspace: Workspace, is_wanted: np.ndarray) -> np.ndarray:
    """A mask of unlabelled bags, in proportion to the labelled ones."""
    others = np.flatnonzero(~is_wanted)
    n_others = min(OTHERS_PER_BAG * int(is_wanted.sum()), MOST_OTHERS, len(others))
    is_drawn = np.zeros(len(is_wanted), bool)
    is_drawn[np.random.default_rng(0).choice(others, n_others, replace=False)] = True
    return is_drawn


def _fingerprints(workspace: Workspace, is_wanted: np.ndarray) -> Fingerprints:
    bags = workspace.bags if is_wanted.all() else workspace.bags[is_wanted]
    instances = bags.instance_column
    blocks = cut_bags(bags.offsets, row_bytes(instances) + FINGERPRINT_BYTES, least=FEWEST_INSTANCES)
    standard = share(workspace.remembered(stages.scaling, "standard"), len(blocks))
    pieces = [
        task(partial_fingerprints, block(instances, rows), offsets_within(bags.offsets, rows), standard)
        for rows in blocks
    ]
    merged = merge_by_bag(pieces, blocks, bags.offsets, merge_fingerprints)
    sizes = bags.sizes
    tasks = [
        task(Fingerprints.of, partial, constant(sizes[rows]))
        for rows, partial in zip(merged.ranges, merged.blocks, strict=True)
    ]
    return Fingerprints.joined(compute(tasks, STAGE))


def _joined(given: np.ndarray, copies: np.ndarray) -> np.ndarray:
    if not has_groups(given):
        return copies
    places = np.arange(len(given))
    joined = connected(len(given), [Pairs(places, given), Pairs(places, copies)])
    largest_before = max(np.bincount(given).max(), np.bincount(copies).max())
    # Two large groups may be joined, unless that leaves too little beside them.
    limit = np.clip(2 * largest_before, COLLAPSED_SHARE * len(given), LARGEST_GROUP_SHARE * len(given))
    has_collapsed = np.bincount(joined).max() > limit
    return _joined_up_to(int(JOINED_SHARE * len(given)), given, copies) if has_collapsed else joined


def _joined_up_to(most_bags: int, given: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """The given groups stay whole. Small families join them first, since large ones are likelier to be blanks."""
    sizes = np.bincount(given, minlength=len(given))
    parents = given.copy()

    def root(place: int) -> int:
        while parents[place] != place:
            parents[place] = parents[parents[place]]
            place = parents[place]
        return place

    bridges = np.flatnonzero(given != given[copies])
    family_sizes = np.bincount(copies)[copies[bridges]]
    for place in bridges[np.argsort(family_sizes, kind="stable")]:
        first = root(copies[place])
        second = root(place)
        if first != second and sizes[first] + sizes[second] <= most_bags:
            parents[second] = first
            sizes[first] += sizes[second]
    return connected(len(given), [Pairs(np.arange(len(given)), parents)])
