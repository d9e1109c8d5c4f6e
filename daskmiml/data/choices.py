"""How each labelled bag came to be labelled, which says whether it is a fair sample of the corpus.

A model suggests the bags that it finds hard, so what is measured on those is too low. Bags that were drawn at
random stand for the rest, and so do those that were simply given, since nothing better is known of them.

Looking again at a suspect label doesn't change how its bag was drawn, so that is recorded beside it. To drop such
bags from the fair sample would leave only those that the model agrees with.
"""

from typing import Any

import numpy as np

from daskmiml.data.label_cells import is_missing
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import TEXT

# A bag's code is one of the first three, plus RECHECKED if it was shown again as a suspect. Stores keep these numbers.
GIVEN = 0
RANDOM = 1
SUGGESTED = 2
RECHECKED = 4
DRAW = RECHECKED - 1  # the bits that say how the bag was drawn

NAMES = {
    GIVEN: "given",
    RANDOM: "random",
    SUGGESTED: "suggested",
    GIVEN | RECHECKED: "suspect",
    RANDOM | RECHECKED: "random suspect",
    SUGGESTED | RECHECKED: "suggested suspect",
}
UNSAID = 255  # while codes are put together: a cell that is blank


def names_of(codes: np.ndarray) -> np.ndarray:
    by_code = np.array([NAMES.get(code, "") for code in range(max(NAMES) + 1)], TEXT)
    return by_code[codes]


def codes_of(chosen: Any, n_bags: int) -> np.ndarray:
    """From one name for all bags, or one for each. A blank one is `UNSAID`."""
    cells = np.asarray(chosen, object)
    if cells.shape not in ((), (n_bags,)):
        raise InputError(f"there are {n_bags} bags but `chosen` has the shape {cells.shape}")
    code_of = {name: code for code, name in NAMES.items()} | {"": UNSAID}
    codes = []
    for cell in cells.ravel():
        name = "" if is_missing(cell) else " ".join(str(cell).lower().split())
        if name not in code_of:
            raise InputError(f"`chosen` must be given, random, suggested, suspect or blank, got {str(cell)[:60]!r}")
        codes.append(code_of[name])
    return np.broadcast_to(np.array(codes, np.uint8), n_bags)


def with_said(codes: np.ndarray, said: np.ndarray, was_labelled: np.ndarray) -> np.ndarray:
    """What is `said` replaces a bag's code, except that "suspect" leaves the way in which it was drawn."""
    # A suspect that had no label was picked by a model all the same.
    as_suspects = np.where(was_labelled | (codes != GIVEN), codes, SUGGESTED) | RECHECKED
    return np.select([said == UNSAID, said == RECHECKED], [codes, as_suspects], said).astype(np.uint8)
