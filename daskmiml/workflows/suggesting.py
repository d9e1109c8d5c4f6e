"""Which bags to label next.

A round works on the labelled bags and on a *pool* of unlabelled ones, drawn anew each time. So only the reading of
them grows with the corpus. A long list, or a corpus that is nearly all copies, takes several pools.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.offers import remember_offer
from daskmiml.data.workspace import Workspace
from daskmiml.errors import check_count
from daskmiml.estimators.fitted import Fitted
from daskmiml.workflows.guide import SAMPLE_BAGS, can_be_guided, corpus_of, fit_guide, part_of, seed_of
from daskmiml.workflows.leads import find_leads
from daskmiml.workflows.picking import Beliefs, Picker
from daskmiml.workflows.suspects import Suspect, suspect_labels

RANDOM_SHARE = 0.2  # five rounds of 40 then give 40 bags to measure on, and each still teaches as a random one does
PICKS_OF_A_POOL = 200  # a tenth of it, which leaves a real choice; more only where the pools would run out
POOL_CELLS = 16_000_000  # bags × labels, so that their probabilities take 64 MB
SMALLEST_POOL = 500


class Round(NamedTuple):
    """The bags of one sheet: the unlabelled ones first, and then any that have suspect labels."""

    rows: np.ndarray
    chosen_by: list[str]  # for each row: "suggested", "random" or "suspect"
    suspects: list[list[Suspect]]  # for each row, its contradicted labels; none unless it is a "suspect"
    # These three are None where there is nothing to learn from yet: no label, and no label's name to read.
    probabilities: np.ndarray | None  # (n_rows, n_labels)
    proposed: np.ndarray | None  # (n_rows, n_labels) of bool; of a suspect, its given labels with the suspects turned
    model: Fitted | None  # lasts as long as the job does


class Offered(NamedTuple):
    rows: np.ndarray
    is_random: np.ndarray
    probabilities: np.ndarray  # (n_rows, n_labels); zero without a model
    model: Fitted | None  # None too if there was no bag to pick


def suggest(bags: Any, count: int = 40, random_state: Any = 0) -> np.ndarray:
    """Pick the unlabelled bags whose labels would teach the most. No bag needs to be labelled yet.

    They are varied, typical of what a model is unsure about, and likely to have the rare labels and those that are
    only named so far. A fifth are drawn at random instead, so that progress can be measured honestly. The bags
    remember which were which, and `with_labels` and `annotate` record that with their labels.

    Parameters
    ----------
    bags : Bags, in any form that `fit` takes, or the path of a store
    count : int
        How many. There are fewer only if the other unlabelled bags are all copies or near-copies of a labelled or
        a picked one.
    random_state : int, Generator or None

    Returns
    -------
    ndarray of int
        Row numbers, the most useful first, with the random ones spread among them.

    Examples
    --------
    >>> bags = Bags.from_texts(["Rates rose.", "A late goal.", "A late goal!", "Rain is due."], encoder="words")
    >>> len(suggest(bags, 4))
    3
    """
    check_count("count", count, 0)
    return _offer(corpus_of(bags), count, seed_of(random_state)).rows


def plan_round(bags: Bags, count: int, *, n_suspects: int = 0, random_state: Any = 0) -> Round:
    """Up to `count` unlabelled bags, and the bags of up to `n_suspects` suspect labels. Either may be 0."""
    seed = seed_of(random_state)
    suspects_by_row: dict[int, list[Suspect]] = {}
    for suspect in suspect_labels(bags, n_suspects, seed):
        suspects_by_row.setdefault(suspect.row, []).append(suspect)
    offered = _offer(bags, count, seed)
    suspect_rows = np.array(list(suspects_by_row), int)
    rows = np.r_[offered.rows, suspect_rows]
    chosen_by = np.where(offered.is_random, "random", "suggested").tolist() + ["suspect"] * len(suspects_by_row)
    suspects = [*([] for _ in offered.rows), *suspects_by_row.values()]

    model = offered.model
    if model is None and suspects_by_row:
        labelled = part_of(bags, np.flatnonzero(bags.labelled))
        model = fit_guide(Workspace(labelled), labelled.labels, seed)
    if model is None:
        return Round(rows, chosen_by, suspects, probabilities=None, proposed=None, model=None)
    probabilities = np.vstack([offered.probabilities, np.asarray(model.probabilities(bags[suspect_rows]))])
    proposed = model.calibration.decide(probabilities)
    for place, (row, doubted) in enumerate(suspects_by_row.items(), len(offered.rows)):
        proposed[place] = bags.labels[row] == 1
        for suspect in doubted:
            proposed[place, bags.label_names.index(suspect.label)] = not suspect.given
    return Round(rows, chosen_by, suspects, probabilities, proposed, model)


def _offer(bags: Bags, count: int, seed: int) -> Offered:
    rng = np.random.default_rng([seed, int(bags.labelled.sum())])  # so that one seed gives each round another pool
    pools = _pools(bags, rng)
    leads = find_leads(bags, rng) if len(pools) > 1 and count else np.empty(0, int)
    no_probabilities = np.empty((0, len(bags.label_names)), np.float32)
    offered = Offered(rows=np.empty(0, int), is_random=np.empty(0, bool), probabilities=no_probabilities, model=None)
    n_left = int((~bags.labelled).sum())  # in this pool and the later ones
    for pool in pools:
        n_lacking = count - len(offered.rows)
        if n_lacking == 0:
            break
        n_picks = min(n_lacking, max(PICKS_OF_A_POOL, math.ceil(n_lacking * len(pool) / n_left)))
        offered = _with_more(offered, n_picks, bags, pool, leads, rng)
        n_left -= len(pool)
    if len(offered.rows) == 0:
        return offered
    remember_offer(bags, offered.rows, offered.is_random)
    order = _interleaved(offered.is_random)
    return Offered(offered.rows[order], offered.is_random[order], offered.probabilities[order], offered.model)


def _pools(bags: Bags, rng: np.random.Generator) -> list[np.ndarray]:
    """All the unlabelled rows, in random order."""
    rows = rng.permutation(np.flatnonzero(~bags.labelled))
    size = int(np.clip(POOL_CELLS // max(len(bags.label_names), 1), SMALLEST_POOL, SAMPLE_BAGS))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _with_more(
    earlier: Offered, count: int, bags: Bags, pool: np.ndarray, leads: np.ndarray, rng: np.random.Generator
) -> Offered:
    """Up to `count` more, from one pool and the leads. The model is fitted beside the first pool."""
    drawn = pool[~np.isin(pool, earlier.rows)]
    candidates = np.r_[drawn, np.setdiff1d(leads, np.r_[drawn, earlier.rows])]
    if len(candidates) == 0:
        return earlier
    part_rows = np.sort(np.r_[np.flatnonzero(bags.labelled), earlier.rows, candidates])
    part = part_of(bags, part_rows)
    rows_in_part = part_rows.searchsorted(np.asarray(candidates))
    workspace = Workspace(part)
    model = earlier.model
    if model is None and can_be_guided(part, part.labels):
        model = fit_guide(workspace, part.labels, int(rng.integers(2**31)))
    if model is None:
        probabilities = np.zeros((len(candidates), len(bags.label_names)), np.float32)
    else:
        probabilities = np.asarray(model.probabilities(part[rows_in_part]))

    picker = Picker(workspace, rows_in_part, rng)
    share = int(RANDOM_SHARE * min(count, len(drawn)) + rng.random())  # rounded at random, for rounds of one bag
    picker.pick_at_random(share, len(drawn))
    n_random = len(picker.places)
    picker.pick_instructive(count - n_random, None if model is None else Beliefs(probabilities, part.labels))
    return Offered(
        rows=np.r_[earlier.rows, candidates[picker.places]],
        is_random=np.r_[earlier.is_random, np.arange(len(picker.places)) < n_random],
        probabilities=np.vstack([earlier.probabilities, probabilities[picker.places]]),
        model=model,
    )


def _interleaved(is_random: np.ndarray) -> np.ndarray:
    """An order in which somebody who stops halfway has labelled half of each kind."""
    progress = np.empty(len(is_random))
    for is_of_kind in (is_random, ~is_random):
        n_of_kind = int(is_of_kind.sum())
        progress[is_of_kind] = (np.arange(n_of_kind) + 0.5) / max(n_of_kind, 1)
    return np.argsort(progress, kind="stable")
