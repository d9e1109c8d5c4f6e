"""Which bags to label next."""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.workspace import Workspace
from daskmiml.errors import check_count
from daskmiml.estimators.auto import AutoMIML
from daskmiml.estimators.ranker import fit_in
from daskmiml.members.names import can_use_names
from daskmiml.workflows.suspects import Suspect, suspect_labels

RANDOM_SHARE = 0.2


class Round(NamedTuple):
    """The bags of one sheet: the unlabelled ones first, and then any that have suspect labels."""

    rows: np.ndarray
    chosen_by: list[str]  # for each row: "suggested", "random" or "suspect"
    suspects: list[list[Suspect]]  # for each row, its contradicted labels; none unless it is a "suspect"
    # These three are None where there is nothing to learn from yet: no label, and no label's name to read.
    probabilities: np.ndarray | None  # (n_rows, n_labels)
    proposed: np.ndarray | None  # (n_rows, n_labels) of bool; of a suspect, its given labels with the suspects turned
    model: AutoMIML | None  # lasts as long as the job does


def plan_round(bags: Bags, count: int, *, n_suspects: int = 0, random_state: Any = 0) -> Round:
    """Up to `count` unlabelled bags, and the bags of up to `n_suspects` suspect labels. Either may be 0."""
    check_count("count", count, 0)
    rng = np.random.default_rng(random_state)
    rows = rng.permutation(np.flatnonzero(~bags.labelled))
    n_random = int(RANDOM_SHARE * count)
    if bags.labels.positive.nnz == 0 and not can_use_names(bags, bags.labels):
        rows = rows[:count]
        return Round(rows, ["random"] * len(rows), [[] for _ in rows], None, None, None)
    model = AutoMIML(random_state=random_state)
    fitted = fit_in(model, Workspace(bags), bags.labels)
    probabilities = np.asarray(fitted.probabilities(bags[rows[n_random:]]))
    most_uncertain = np.argsort(-(probabilities * (1 - probabilities)).sum(axis=1))[: count - n_random]
    rows = np.r_[rows[:n_random], rows[n_random:][most_uncertain]]
    chosen_by = ["random" if place < n_random else "suggested" for place in range(len(rows))]
    suspects: list[list[Suspect]] = [[] for _ in rows]
    by_row: dict[int, list[Suspect]] = {}
    for suspect in suspect_labels(bags, n_suspects, random_state) if n_suspects else []:
        by_row.setdefault(suspect.row, []).append(suspect)
    rows = np.r_[rows, np.array(list(by_row), int)]
    chosen_by += ["suspect"] * len(by_row)
    suspects += by_row.values()
    probabilities = np.asarray(fitted.probabilities(bags[rows]))
    proposed = fitted.calibration.decide(probabilities)
    for place, own in enumerate(suspects):
        if own:
            proposed[place] = bags.labels[rows[place]] == 1
        for suspect in own:
            proposed[place, bags.label_names.index(suspect.label)] = not suspect.given
    return Round(rows, chosen_by, suspects, probabilities, proposed, model)
