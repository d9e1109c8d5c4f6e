"""Which rows of a stream's input are new: a file, a store, or a folder of batch files."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.formats.reading import is_readable, natural_order
from daskmiml.runtime.arrays import held_if_small, natural_blocks, total_bytes
from daskmiml.storage.arrays import absolute, is_remote
from daskmiml.storage.folders import filesystem

STRETCH_BYTES = 16_000_000


class Taken(NamedTuple):
    """How much of a source has been used."""

    n_bags: int = 0
    digest: int = 0  # of those bags' instances
    stamp: str = ""  # of the source, once all of it was used; while it stands, the source needn't be read


def list_sources(location: str, leave_out: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Each source by the name that it is remembered under, in natural order; and the names of other files."""
    place = absolute(location)
    if is_remote(place) or not Path(place).is_dir() or Path(place, "zarr.json").exists():
        return {Path(place).name: location}, []
    others = {Path(absolute(path)).resolve() for path in leave_out}
    entries = [path for path in Path(location).iterdir() if path.name[0] not in "._" and path.resolve() not in others]
    entries.sort(key=lambda path: natural_order(path.name))
    sources = {path.name: str(path) for path in entries if is_readable(path)}
    return sources, [path.name for path in entries if path.name not in sources]


def stamp(location: str) -> str:
    place = absolute(location)
    files = filesystem(place)
    return str(files.ukey(f"{place}/zarr.json" if files.isfile(f"{place}/zarr.json") else place))


def in_batches(bags: Bags, first: int, size: int) -> Iterator[Bags]:
    """The bags from `first` on. A store is read many batches at a time, so that few chunks are read twice."""
    step = size * max(STRETCH_BYTES * len(bags) // (size * total_bytes(bags.instances) + 1), 1)
    for top in range(first, len(bags), step):
        stretch = bags[top : top + step]
        stretch = replace(stretch, instances=held_if_small(stretch.instances))
        yield from (stretch[start : start + size] for start in range(0, len(stretch), size))


def digest(bags: Bags, before: int = 0) -> int:
    """A checksum of the instances that can be carried on from `before`."""
    for rows in natural_blocks(bags.instances):
        before = zlib.crc32(np.ascontiguousarray(bags.instances[rows], "<f4").data, before)
    return before
