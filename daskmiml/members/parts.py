"""What the witness and the instance model share. Neither has held-out scores in closed form, so both are refitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.features.bag_features import features_now
from daskmiml.features.pools import Pool
from daskmiml.members.training import FEWEST_INSTANCES_OF_A_BAG, Training
from daskmiml.runtime.arrays import places_by_value, total_bytes
from daskmiml.runtime.blocks import BLOCK_BYTES

N_PARTS = 4  # each costs one more model, and with fewer the held-out scores would undersell the one that is kept
LEAST_SQUARES = 1e-12  # keeps the slope finite where all bags score the same


def parts_by_row(training: Training) -> np.ndarray:
    """The part that each of the `shared_rows` is held out with. Folds that share work get the same parts."""
    groups = training.groups_by_row[training.shared_rows]
    _, first_places, group_of_bag, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    # Groups are dealt out whole: the largest first, which evens the parts, and otherwise in the rows' random order.
    turns = np.argsort(np.lexsort((first_places, -sizes)))
    parts = np.full(len(training.labels), -1)
    parts[training.shared_rows] = turns[group_of_bag] % N_PARTS
    return parts


def has_large_bags(training: Training) -> bool:
    """Whether most labelled instances lie in bags that the training's sample may thin."""
    return has_bags_over(training, FEWEST_INSTANCES_OF_A_BAG)


def has_bags_over(training: Training, size: int) -> bool:
    """Whether most labelled instances lie in bags of more than `size`."""
    sizes = training.labelled.sizes
    return bool(2 * sizes[sizes > size].sum() > sizes.sum())


def gathered(bags: Bags) -> Bags:
    """In memory, if they are small. Bags that lie all over a store would otherwise cost a reading for each subset."""
    if total_bytes(bags.instance_column) > BLOCK_BYTES:
        return bags
    return replace(bags, instance_column=np.asarray(bags.instance_column))


def pooled_by_part(bags: Bags, parts: np.ndarray, pools: Sequence[Pool]) -> np.ndarray:
    """Each bag's features from the pool of its own part."""
    bags = gathered(bags)
    features = np.empty((len(bags), pools[0].width), np.float32)
    for part in places_by_value(parts):
        (features[part.places],) = features_now(bags[part.places], [pools[part.value]])
    return features


class Link(NamedTuple):
    """`slope * raw + shifts` is on the scale of the labels."""

    slope: float
    shifts: np.ndarray
    held_out: np.ndarray


def fit_link(training: Training, raw: np.ndarray, steepest_slope: float) -> Link:
    """By least squares, from the `raw` held-out scores of the bags at the `held_places`."""
    targets = training.labelled.labels.take(training.held_places).targets()
    mean_raw = raw.mean(axis=0)
    gaps = raw - mean_raw
    evened = _without_part_offsets(gaps, parts_by_row(training)[training.labelled_rows[training.held_places]])
    slope = float(np.clip(np.vdot(evened, targets) / max(np.vdot(evened, gaps), LEAST_SQUARES), 0, steepest_slope))
    held_out = slope * gaps + _mean_of_other_groups(targets, training.groups[training.held_places])
    return Link(slope, targets.mean(axis=0) - slope * mean_raw, held_out)


def _without_part_offsets(gaps: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Each part's scores less their mean, taken as if it had one more bag at zero, so that a lone bag still counts.

    The part that has a rare label's bags is scored by the model that saw the fewest of them, and so the lowest. Over
    many rare labels that would flatten the slope to nothing.
    """
    evened = gaps.copy()
    for part in places_by_value(parts):
        evened[part.places] -= gaps[part.places].sum(axis=0) / (len(part.places) + 1)
    return evened


def _mean_of_other_groups(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each bag, the mean targets of the bags outside its group, or 0 if there are none."""
    _, group_of_bag, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    membership = sp.csr_array((np.ones(len(groups), np.float32), (group_of_bag, np.arange(len(groups)))))
    other_sums = targets.sum(axis=0) - membership @ targets
    n_others = np.maximum(len(groups) - sizes, 1).astype(np.float32)
    return (other_sums / n_others[:, None])[group_of_bag]
