"""The model that guides a round of labelling, and the bounded part of the corpus that it works on.

scikit-learn takes as long to import as a round on documents takes to fit, so it is imported only where it is needed.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import check_count
from daskmiml.estimators.auto_fit import fit_candidates
from daskmiml.estimators.fitted import Fitted
from daskmiml.formats.reading import read
from daskmiml.members.names import can_use_names
from daskmiml.members.words import TextCandidate
from daskmiml.runtime.arrays import held_if_small
from daskmiml.storage.paths import is_path

N_LANDMARKS = 500  # half of AutoMIML's: pooling is much of a round's time, and the words matter more
SAMPLE_BAGS = 2000  # unlabelled ones at a time. A round's time grows with these, and 40 picks need no more.


def corpus_of(source: Any) -> Bags:
    """From bags in any form that `fit` takes, or from a path."""
    if isinstance(source, Bags):
        return source
    if is_path(source):
        return read(source)
    from daskmiml.estimators.model import input_bags

    return input_bags(source)


def seed_of(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_count("random_state", random_state, 0)
    return int(random_state)


def part_of(bags: Bags, rows: np.ndarray) -> Bags:
    """These bags, in memory if they are small: they lie all over a store, and would be read many times."""
    part = bags[rows]
    instances = held_if_small(part.instance_column)
    if not isinstance(instances, np.ndarray):
        return part
    return replace(part, instance_column=instances, carried_columns=dict(part.carried))


def can_be_guided(bags: Bags, labels: Labels) -> bool:
    """Whether there is anything to learn from."""
    return labels.positive.nnz > 0 or can_use_names(bags, labels)


def fit_guide(workspace: Workspace, labels: Labels, seed: int) -> Fitted:
    """AutoMIML; or on documents just its member for words, which is all that it keeps until labels are many."""
    if workspace.bags.has_text:
        fitted = fit_candidates([TextCandidate()], workspace, labels, {"n_landmarks": N_LANDMARKS}, seed).fitted
        return fitted._replace(calibration=fitted.calibration._replace(picks_one=labels.are_classes()))
    from daskmiml.estimators.auto import AutoMIML
    from daskmiml.estimators.ranker import fit_in

    return fit_in(AutoMIML(n_landmarks=N_LANDMARKS, random_state=seed), workspace, labels)
