"""The given labels that held-out scores most contradict."""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.estimators.auto import AutoMIML
from daskmiml.workflows.cross_validation import evaluate


class Suspect(NamedTuple):
    """One label of one bag that may be wrong."""

    row: int
    id: str
    label: str
    given: bool  # True: the bag has the label, and probably shouldn't. False: the label is probably missing.
    probability: float  # that the bag has the label, by a model that didn't see the bag's labels


def suspect_labels(bags: Bags, count: int = 40, random_state: Any = 0) -> list[Suspect]:
    held_out = evaluate(AutoMIML(random_state=random_state), bags, 5, random_state, baseline=False).out_of_fold
    row_of = {bag: row for row, bag in enumerate(bags.ids.tolist())}
    found = []
    for block in held_out.blocks():
        probabilities = block.calibration.probabilities(block.scores)
        doubts = np.nan_to_num(np.abs(block.truth - probabilities))
        for cell in np.argsort(-doubts, axis=None)[:count]:
            place, label = np.unravel_index(cell, doubts.shape)
            bag = str(held_out.bags.ids[block.places][place])
            given = bool(block.truth[place, label])
            found.append(Suspect(row_of[bag], bag, bags.label_names[label], given, float(probabilities[place, label])))
    return sorted(found, key=lambda suspect: -abs(suspect.given - suspect.probability))[:count]
