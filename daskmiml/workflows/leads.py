"""Search a whole corpus for documents on the labels that are only named so far. A random pool could lack them all."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.features.bag_features import feature_blocks
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.features.names import NamePool, says_something
from daskmiml.kernels.scaling import shortened
from daskmiml.members.names import described
from daskmiml.runtime.tasks import compute_in_order, constant, task

LEADS_OF_A_LABEL = 5  # the model chooses among them, and some may be copies
MOST_LABELS = 60  # in a round, which then tries only a few; others have their turn in later rounds


class _Best(NamedTuple):
    """Each (n_leads, n_labels)."""

    rows: np.ndarray
    cosines: np.ndarray


def find_leads(bags: Bags, rng: np.random.Generator) -> np.ndarray:
    """The rows of the unlabelled documents that have a passage nearest to such a label's name."""
    names = [
        name.replace("_", " ")
        for name, count in zip(described(bags, bags.labels), bags.labels.counts(), strict=True)
        if count == 0 and says_something(name)
    ]
    if not names or not bags.has_text or bags.encoder is None or not bags.encoder.can_embed_text:
        return np.empty(0, int)
    vectors = shortened(bags.encoder.embed(rng.permutation(names)[:MOST_LABELS].tolist()))
    unit_length = LandmarkMap.fit(vectors, n_landmarks=1, sharpness=1.0, scaling_name="unit")
    blocks = feature_blocks(bags, [NamePool(unit_length, vectors)])
    tasks = (
        task(_best_of_block, features, constant(bags.labelled[rows]), rows.start)
        for rows, features in zip(blocks.ranges, blocks.tasks, strict=True)
    )
    parts = list(compute_in_order(tasks, len(blocks.ranges), "Looking for named labels"))
    best = _best(np.vstack([part.rows for part in parts]), np.vstack([part.cosines for part in parts]))
    return np.unique(best.rows[best.cosines > 0])


def _best_of_block(features: list[np.ndarray], is_labelled: np.ndarray, first_row: int) -> _Best:
    (cosines,) = features
    rows = first_row + np.arange(len(cosines))
    return _best(np.broadcast_to(rows[:, None], cosines.shape), np.where(is_labelled[:, None], 0, cosines))


def _best(rows: np.ndarray, cosines: np.ndarray) -> _Best:
    order = np.argsort(-cosines, axis=0, kind="stable")[:LEADS_OF_A_LABEL]
    return _Best(np.take_along_axis(rows, order, axis=0), np.take_along_axis(cosines, order, axis=0))
