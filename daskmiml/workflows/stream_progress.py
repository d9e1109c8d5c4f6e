"""Work out how much of each source a stream has taken already. That follows its content, and not its name."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError, counted
from daskmiml.runtime.arrays import Numbers
from daskmiml.storage.paths import Place
from daskmiml.workflows.stream_inputs import Listing, Taken, checksum
from daskmiml.workflows.stream_ledger import Fingerprints, Ledger


class Recognised(NamedTuple):
    taken: Taken
    earlier_name: str | None = None  # under which its bags were taken, if not its own


@dataclass
class Progress:
    """`taken`, `origins` and `ledger` are the checkpoint's, and are kept up to date."""

    taken: dict[str, Taken]
    origins: list[str]
    ledger: Ledger
    listing: Listing
    read: Callable[[Place], Bags]
    use_labels: bool
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        for name, taken in self.taken.items():
            if taken.origin is None:  # as in format 1
                self.taken[name] = taken._replace(origin=name)
                self.origins.append(name)

    def recognise(self, name: str, bags: Bags) -> Recognised:
        own = self._under_its_own_name(name, bags)
        other = self._under_another_name(bags, more_than=own.n_bags if own else 0)
        return other or Recognised(own or self._new(name, bags))

    def new_rows(self, name: str, bags: Bags, fingerprints: Fingerprints) -> np.ndarray:
        """Of a recognised source: the rows that are left to take, without those that other sources had."""
        taken = self.taken[name]
        assert taken.origin is not None
        if not taken.is_in_the_ledger:
            self.ledger.add(taken.origin, fingerprints.take(slice(taken.n_bags)))
        is_left = np.arange(len(bags)) >= taken.n_bags
        is_met = self.ledger.has_met(fingerprints) if fingerprints.has_ids else self._have_moved(name, fingerprints)
        is_corrected = is_left & is_met & self.ledger.has_new_labels(fingerprints)
        # Beside a corrected bag, the others say which bags lack its labels.
        is_a_correction = taken.is_a_correction or bool(is_corrected.any())
        is_taught_again = bags.labelled & is_a_correction & self.use_labels
        self.taken[name] = taken._replace(is_in_the_ledger=True, is_a_correction=is_a_correction)
        is_repeated = is_left & is_met & ~is_taught_again
        if is_repeated.any():
            self.say(f"Passed over {counted(int(is_repeated.sum()), 'bag')} of {name}, already taken from other files")
        return np.flatnonzero(is_left & ~is_repeated)

    def advance(self, name: str, bags: Bags, fingerprints: Fingerprints) -> None:
        """Past the next `bags` of a source. The fingerprints are those of all of it."""
        before = self.taken[name]
        assert before.origin is not None
        self.taken[name] = before.then(bags)
        self.ledger.add(before.origin, fingerprints.take(slice(before.n_bags, self.taken[name].n_bags)))

    def _have_moved(self, name: str, fingerprints: Fingerprints) -> np.ndarray:
        """For each row without an id, whether it was taken from a source that no longer has it."""
        taken = self.taken[name]
        have_moved = np.zeros(len(fingerprints.contents), bool)
        for run in self.ledger.runs_in(fingerprints):
            if run.origin == taken.origin or run.rows[-1] < taken.n_bags:
                continue
            if self._has_left(run.origin):
                have_moved[run.rows] = True
            else:
                repeated = counted(len(run.rows), "row")
                self.say(f"{name} repeats {repeated} of {run.origin}; without ids, they count as new while both exist")
        return have_moved

    def _has_left(self, origin: str) -> bool:
        """Whether the bags of that origin are no longer in the source that they were taken from."""
        sources = {name: then for name, then in self.taken.items() if name in self.listing.sources}
        return not any(then.origin == origin and self._starts_with(name, then) for name, then in sources.items())

    def _new(self, name: str, bags: Bags) -> Taken:
        used = set(self.origins)
        candidates = (name if number == 1 else f"{name}#{number}" for number in count(1))
        self.origins.append(next(origin for origin in candidates if origin not in used))
        taken = Taken(n_labels=len(bags.label_names), origin=self.origins[-1], is_in_the_ledger=True)
        return taken.restarted(with_labels=self.use_labels)

    def _as_it_is_now(self, then: Taken, bags: Bags) -> Taken:
        """Of as many bags as were taken then."""
        return then.restarted(with_labels=self.use_labels).then(bags[: then.n_bags])

    def _under_its_own_name(self, name: str, bags: Bags) -> Taken | None:
        then = self.taken.get(name)
        if then is None or then.n_bags == 0:
            return None
        now = self._as_it_is_now(then, bags)
        if not now.has_the_bags_of(then):
            self._set_aside(name)
            return None
        if not now.has_the_labels_of(then):
            raise InputError(
                f"the labels of the {then.n_bags:,} bags already taken from {self.listing.sources[name]} have changed; "
                "to teach them, give those bags again under a new file name; to pass over them, give --ignore-labels"
            )
        return now

    def _set_aside(self, name: str) -> None:
        """The source has other bags now. That is right only if the earlier ones have moved, as a log is rotated."""
        earlier = self.taken[name]
        if not any(self._starts_with(other, earlier) for other in self.listing.sources if other != name):
            raise InputError(
                f"the {earlier.n_bags:,} bags already taken from {self.listing.sources[name]} have changed; "
                "new ones need a new name"
            )
        del self.taken[name]
        self.taken[f"{name}/{earlier.origin}"] = earlier._replace(stamp="")  # no file has a slash in its name

    def _under_another_name(self, bags: Bags, more_than: int) -> Recognised | None:
        first = checksum(bags[:1])
        has_ids = not isinstance(bags.id_column, Numbers)
        for name, then in sorted(self.taken.items(), key=lambda entry: -entry[1].n_bags):
            is_gone = name not in self.listing.sources
            may_be_its_start = then.first == first or (then.first is None and (is_gone or then.n_bags == len(bags)))
            if not (may_be_its_start and more_than < then.n_bags <= len(bags)):
                continue
            # Rows without ids may well come twice, so they are the same ones only if they have left their old place.
            if not (has_ids or is_gone) and self._starts_with(name, then):
                continue
            now = self._as_it_is_now(then, bags)
            if now.has_the_bags_of(then) and now.has_the_labels_of(then):
                if is_gone:
                    del self.taken[name]
                return Recognised(now, name.partition("/")[0])
        return None

    def _starts_with(self, name: str, then: Taken) -> bool:
        try:
            return self._as_it_is_now(then, self.read(self.listing.sources[name])).has_the_bags_of(then)
        except InputError:  # which is reported when that source's turn comes
            return False
