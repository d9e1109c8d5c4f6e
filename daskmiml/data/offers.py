"""Remember which bags were offered for labelling, so that their labels are recorded as such when they come.

Bags share one `Offers` with their subsets and relabelled copies, and with all that this process opens from the same
store. So a loop of `suggest` and `with_labels` or `annotate` keeps the record by itself. Between processes, a sheet's
`chosen` column carries it.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from daskmiml.data import choices
from daskmiml.data.labels import Labels
from daskmiml.runtime.arrays import TEXT, Array

# Labels from elsewhere include some offered bags by chance. An answer has so many standard deviations more.
BEYOND_CHANCE = 3


class Offer(NamedTuple):
    ids: np.ndarray
    codes: np.ndarray


Offers = list[Offer]  # the oldest first

_of_stores: dict[tuple[str, str], Offers] = defaultdict(list)


class Offering(Protocol):
    """What this module needs of `Bags`."""

    @property
    def id_column(self) -> Array: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def offers(self) -> Offers: ...


def offers_of_store(location: str, lineage: str) -> Offers:
    """`lineage` is that of its instances, so a store that is written anew starts with none."""
    return _of_stores[location, lineage]


def remember_offer(bags: Offering, rows: np.ndarray, is_random: np.ndarray) -> None:
    """`is_random` says of each row whether it was drawn uniformly from the unlabelled bags, and not by a model."""
    codes = np.where(is_random, choices.RANDOM, choices.SUGGESTED).astype(np.uint8)
    bags.offers.append(Offer(ids=_ids(bags, rows), codes=codes))


def recorded(bags: Offering, labels: Labels, chosen: Any = None) -> Labels:
    """New labels for these bags, with how each was chosen.

    That is what `chosen` says; or else what the labels say themselves; or what the bags' present labels say; or
    how the bag was last offered.
    """
    old = bags.labels
    if chosen is None and not bags.offers and old.choices is None:
        return labels
    codes = np.where(old.labelled, old.choice_codes(), choices.GIVEN)
    new_rows = np.flatnonzero(labels.labelled & ~old.labelled)
    if labels.choices is not None:
        codes = labels.choices
    elif bags.offers and len(new_rows):
        codes[new_rows] = _as_offered(bags, new_rows)
    if chosen is not None:
        codes = choices.with_said(codes, choices.codes_of(chosen, len(labels)), old.labelled)
    codes = np.where(labels.labelled, codes, choices.GIVEN).astype(np.uint8)
    return replace(labels, choices=codes if codes.any() else None)


def _as_offered(bags: Offering, new_rows: np.ndarray) -> np.ndarray:
    """The codes of bags that are newly labelled."""
    open_ids = set(_ids(bags, np.flatnonzero(~bags.labels.labelled)).tolist())
    place_of = {bag: place for place, bag in enumerate(_ids(bags, new_rows).tolist())}
    codes = np.full(len(new_rows), choices.GIVEN, np.uint8)
    for offer in bags.offers:
        places = np.array([place_of.get(bag, -1) for bag in offer.ids.tolist()], int)
        is_answered = places >= 0
        n_open = len(open_ids.intersection(offer.ids.tolist()))
        if _is_taken_up(n_open, int(is_answered.sum()), len(new_rows), len(open_ids)):
            codes[places[is_answered]] = offer.codes[is_answered]
    return codes


def _is_taken_up(n_offered: int, n_answered: int, n_new: int, n_unlabelled: int) -> bool:
    """Whether new labels answer an offer, and don't just overlap it, as a random sample for comparison would."""
    if n_answered in (n_offered, n_new):
        return True
    share = n_new / n_unlabelled
    by_chance = n_offered * share
    return bool(n_answered > by_chance + BEYOND_CHANCE * np.sqrt(by_chance * (1 - share)))


def _ids(bags: Offering, rows: np.ndarray) -> np.ndarray:
    return np.asarray(bags.id_column[rows]).astype(TEXT)
