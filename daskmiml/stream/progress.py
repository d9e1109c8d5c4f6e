"""Work out how much of each source a stream has taken already. That follows its content, and not its name."""

from collections.abc import Callable
from typing import NamedTuple

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError
from daskmiml.runtime.arrays import Numbers
from daskmiml.stream.inputs import Listing, Taken, checksum


class Recognised(NamedTuple):
    taken: Taken
    earlier_name: str | None = None  # under which its bags were taken, if not its own


class Progress:
    """`taken` is the checkpoint's, and is kept up to date. `read` gives a source's bags by its name."""

    def __init__(
        self, taken: dict[str, Taken], listing: Listing, read: Callable[[str], Bags], use_labels: bool
    ) -> None:
        self.taken = taken
        self.listing = listing
        self.read = read
        self.use_labels = use_labels

    def recognise(self, name: str, bags: Bags) -> Recognised:
        own = self.taken.get(name)
        if own is not None and own.n_bags:
            now = self._start_of(bags, own.n_bags)
            if now.has_the_bags_of(own):
                self._check_labels(name, now, own)
                return Recognised(now)
            self._set_aside(name)
        return self._under_another_name(bags) or Recognised(self._start_of(bags, 0))

    def _start_of(self, bags: Bags, n_bags: int) -> Taken:
        return Taken.of(bags[:n_bags], with_labels=self.use_labels)

    def _check_labels(self, name: str, now: Taken, then: Taken) -> None:
        if not now.has_the_labels_of(then):
            raise InputError(
                f"the labels of the {then.n_bags:,} bags already taken from {self.listing.sources[name]} have changed; "
                "to teach them, give those bags again under a new file name; to pass over them, give --ignore-labels"
            )

    def _set_aside(self, name: str) -> None:
        """The source has other bags now. That is right only if the earlier ones have moved, as a log is rotated."""
        earlier = self.taken[name]
        if not any(self._starts_with(other, earlier) for other in self.listing.sources if other != name):
            raise InputError(
                f"the {earlier.n_bags:,} bags already taken from {self.listing.sources[name]} have changed; "
                "new ones need a new name"
            )
        self.taken[f"{name}/{len(self.taken)}"] = earlier._replace(stamp="")  # no file has a slash in its name
        self.taken[name] = Taken()

    def _under_another_name(self, bags: Bags) -> Recognised | None:
        first = checksum(bags[:1])
        has_ids = not isinstance(bags.id_column, Numbers)
        for name, then in sorted(self.taken.items(), key=lambda entry: -entry[1].n_bags):
            may_be_its_start = then.first == first or (then.first is None and then.n_bags == len(bags))
            if not may_be_its_start or not (has_ids or self._has_moved(name, then)):
                continue
            now = self._start_of(bags, then.n_bags)
            if now.has_the_bags_of(then) and now.has_the_labels_of(then):
                if name not in self.listing.sources:
                    del self.taken[name]
                return Recognised(now, name.partition("/")[0])
        return None

    def _has_moved(self, name: str, then: Taken) -> bool:
        """Rows without ids may well come twice, so they are the same ones only if they have left their old place."""
        return name not in self.listing.sources or not self._starts_with(name, then)

    def _starts_with(self, name: str, then: Taken) -> bool:
        try:
            return self._start_of(self.read(name), then.n_bags).has_the_bags_of(then)
        except InputError:  # which is reported when that source's turn comes
            return False
