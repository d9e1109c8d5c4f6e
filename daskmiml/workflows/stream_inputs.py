"""The sources of a stream: a file, a store, or a folder of batch files; and marks that show when they change."""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.discovery.origins import dates_and_titles
from daskmiml.formats.documents import embedded
from daskmiml.formats.files import File, files_of, natural_order
from daskmiml.formats.sources import is_readable, is_store
from daskmiml.runtime.arrays import held_if_small, natural_blocks, total_bytes
from daskmiml.storage.digests import digest
from daskmiml.storage.paths import PathLike, Place, filesystem, is_path, locate, names_in
from daskmiml.storage.records import RECORD
from daskmiml.text.passages import SPAN_COLUMN, TEXT_COLUMN

STRETCH_BYTES = 16_000_000


@component("stream-source")
class Taken(NamedTuple):
    """How much of a source has been used, with checksums of those bags. None is one that isn't known."""

    n_bags: int = 0
    digest: int = 0  # of their instances
    stamp: str = ""  # of the source, once all of it was used; while it stands, the source needn't be read
    ids: int | None = None  # of their ids and sizes
    labels: int | None = None
    first: int | None = None  # of the first bag's instances, which rules out most other sources at once
    n_labels: int = 0  # that it had at first; a label that a store gains later is unknown for all earlier bags
    origin: str | None = None  # its first name, made unique, which bags without ids are called by
    is_in_the_ledger: bool = False  # format 1 had none
    is_a_correction: bool = False  # it gives earlier bags other labels, so all its labelled bags are taught

    def restarted(self, *, with_labels: bool) -> "Taken":
        return self._replace(n_bags=0, digest=0, stamp="", ids=0, labels=0 if with_labels else None, first=None)

    def then(self, bags: Bags) -> "Taken":
        """With the next bags of the source. The checksums don't depend on how it is cut into batches."""
        if len(bags) == 0:
            return self
        ids_and_sizes = zip(bags.ids.tolist(), bags.sizes.tolist(), strict=True)
        return self._replace(
            n_bags=self.n_bags + len(bags),
            digest=checksum(bags, self.digest),
            ids=None if self.ids is None else _of_items(ids_and_sizes, self.ids),
            labels=None if self.labels is None else _of_items(labels_by_bag(bags, self.n_labels), self.labels),
            first=self.first if self.n_bags else checksum(bags[:1]),
        )

    def has_the_bags_of(self, other: "Taken") -> bool:
        return (self.n_bags, self.digest) == (other.n_bags, other.digest) and _may_be_equal(self.ids, other.ids)

    def has_the_labels_of(self, other: "Taken") -> bool:
        return _may_be_equal(self.labels, other.labels)


class Listing(NamedTuple):
    sources: dict[str, Place]  # by the name that each is remembered under, in natural order
    passed_over: list[str]
    is_a_folder: bool


def list_sources(location: PathLike, leave_out: Iterable[PathLike]) -> Listing:
    place = locate(location)
    if not place.is_dir() or is_store(place):
        return Listing({place.name: place}, [], is_a_folder=False)
    others = {str(locate(path).resolve()) for path in leave_out}
    entries = {name: place / name for name in sorted(names_in(place), key=natural_order)}
    entries = {name: entry for name, entry in entries.items() if str(entry.resolve()) not in others}
    entries = {name: entry for name, entry in entries.items() if not File.at(entry).is_litter()}
    # A name that starts with a dot is how rsync and editors mark a file that isn't whole yet, and Spark has its own.
    waiting = {name for name in entries if name.startswith(".") or name == "_temporary"}
    sources = {name: entry for name, entry in entries.items() if name not in waiting and is_readable(entry)}
    return Listing(sources, [name for name in entries if name not in sources], is_a_folder=True)


def stamp(source: PathLike, options: dict[str, Any]) -> str:
    """Changes when reading might give something else: with any file of the source, its label file, or an option."""
    place = locate(source)
    beside = [options[name] for name in ("labels", "label_xml", "label_names") if is_path(options.get(name))]
    xml = File.at(place).sibling(".xml") if File.at(place).ending == ".arff" else None
    places = [place, *map(locate, beside), *([xml.place] if xml else [])]
    files = [file for each in places for file in _files_that_tell(each)]
    given = sorted((name, str(value)) for name, value in options.items() if value is not None)
    return digest(given, [filesystem(file).ukey(str(file)) for file in files if file.exists()])


def in_batches(bags: Bags, rows: np.ndarray, size: int) -> Iterator[Bags]:
    """The bags at `rows`. A store is read many batches at a time, so that few chunks are read twice."""
    step = size * max(STRETCH_BYTES * len(bags) // (size * total_bytes(bags.instance_column) + 1), 1)
    wanted = [*dates_and_titles(bags), *([TEXT_COLUMN, SPAN_COLUMN] if bags.has_text else [])]
    bags = replace(bags, carried_columns={name: bags.carried_columns[name] for name in wanted})
    for top in range(0, len(rows), step):
        stretch = embedded(bags[rows[top : top + step]])
        stretch = replace(
            stretch, instance_column=held_if_small(stretch.instance_column), carried_columns=dict(stretch.carried)
        )
        yield from (stretch[start : start + size] for start in range(0, len(stretch), size))


def checksum(bags: Bags, before: int = 0) -> int:
    """Of the instances. It can be carried on from `before`.

    For documents it is of their passages, so that those which were taken earlier needn't be embedded again.
    """
    if bags.has_text:
        passages = bags.carried_columns[TEXT_COLUMN]
        for rows in natural_blocks(passages):
            before = _of_items(passages[rows].tolist(), before)
        return before
    for rows in natural_blocks(bags.instance_column):
        before = zlib.crc32(np.ascontiguousarray(bags.instance_column[rows], "<f4").data, before)
    return before


def labels_by_bag(bags: Bags, n_labels: int) -> Iterator[list[list[str]] | None]:
    """Each bag's labels, and those of the first `n_labels` that are unknown for it."""
    names = bags.label_names

    def by_bag(cells: sp.csr_array) -> Iterator[list[str]]:
        columns = cells.indices.tolist()
        for start, stop in pairwise(cells.indptr.tolist()):
            yield sorted(names[column] for column in columns[start:stop])

    rows = zip(bags.labelled, by_bag(bags.labels.positive), by_bag(bags.labels.unknown[:, :n_labels]), strict=True)
    return ([positive, unknown] if is_labelled else None for is_labelled, positive, unknown in rows)


def _files_that_tell(place: Place) -> list[Place]:
    """A store's record changes with every write. A folder's own date says nothing of its files."""
    if is_store(place):
        return [place / RECORD]
    if not place.is_dir():
        return [place]
    with files_of(place) as files:
        return [file.place for file in files]


def _of_items(items: Iterable[Any], before: int) -> int:
    """The JSON of a list, without its brackets and with a last comma, so that two lists join into one."""
    return zlib.crc32(json.dumps(list(items))[1:-1].encode() + b", ", before)


def _may_be_equal(first: int | None, second: int | None) -> bool:
    return first is None or second is None or first == second
