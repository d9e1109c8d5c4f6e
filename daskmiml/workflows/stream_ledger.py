"""A fingerprint of every bag that a stream has met, so that none is taken twice when files are merged or cut.

A bag with an id is known by that and its instances, wherever it turns up. Rows without ids may well come twice, so
they are known only in runs: a whole earlier source within a file, or a whole file within an earlier source.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.data.bags import Bags
from daskmiml.kernels.fingerprints import row_hashes
from daskmiml.runtime.arrays import Mapped, Numbers, block, natural_blocks, row_numbers
from daskmiml.runtime.tasks import compute_in_order
from daskmiml.text.passages import TEXT_COLUMN
from daskmiml.workflows.stream_inputs import labels_by_bag
from daskmiml.workflows.stream_parts import Parts

HASH_BYTES = 8  # two of a hundred million bags then share a fingerprint in one stream of about 4,000
NO_LESSON = 0
ACCIDENT_CHANCE = 1e-3  # three distinct rows of six pass; with less, short files would be taken twice


class Fingerprints(NamedTuple):
    """For each bag of a source."""

    contents: np.ndarray  # of its instances, and of its id if it has one
    lessons: np.ndarray  # of those and its true labels; NO_LESSON if it has none to teach
    has_ids: bool

    @classmethod
    def of(cls, bags: Bags, *, with_labels: bool) -> "Fingerprints":
        has_ids = not isinstance(bags.id_column, Numbers)
        contents = _instance_hashes(bags)
        if has_ids:
            contents += _text_hashes(bags.ids)
        lessons = np.full(len(bags), NO_LESSON, np.uint64)
        if with_labels and bags.labelled.any():
            labels = labels_by_bag(bags[bags.labelled], len(bags.label_names))
            lessons[bags.labelled] = contents[bags.labelled] + _hashes(map(json.dumps, labels))
        return cls(contents=contents, lessons=lessons, has_ids=has_ids)

    def take(self, rows: slice) -> "Fingerprints":
        return self._replace(contents=self.contents[rows], lessons=self.lessons[rows])


class Run(NamedTuple):
    """Rows of a source that an earlier one had, in the same order."""

    origin: str
    rows: np.ndarray


class Ledger:
    """It reads its parts only once a source has something new, and then holds eight bytes for each bag."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._is_loaded = False
        self._known = [np.empty(0, np.uint64)]  # the contents of bags with ids, and all lessons
        self._runs: dict[str, bytearray] = defaultdict(bytearray)  # by origin: the contents of rows without ids

    def add(self, origin: str, fingerprints: Fingerprints) -> None:
        """The next bags of a source, whether they were taken or passed over."""
        if len(fingerprints.contents) == 0:
            return
        self._load()
        origin_of_rows = pa.scalar(None if fingerprints.has_ids else origin, pa.string())
        columns = {
            "origin": pa.repeat(origin_of_rows, len(fingerprints.contents)),
            "content": fingerprints.contents,
            "lesson": fingerprints.lessons,
        }
        self._parts.waiting.append(pa.table(columns))
        # Rows without ids aren't held, since their source won't leave its place during this run.
        if fingerprints.has_ids:
            self._known.append(fingerprints.contents)
        self._add_lessons(fingerprints.lessons)

    def has_met(self, fingerprints: Fingerprints) -> np.ndarray:
        """For each bag that has an id."""
        self._load()
        return self._knows(fingerprints.contents)

    def runs_in(self, fingerprints: Fingerprints) -> Iterator[Run]:
        """For rows without ids: the earlier sources that they repeat."""
        self._load()
        contents = fingerprints.contents.tobytes()
        for origin, earlier in self._runs.items():
            if contents in earlier and _is_no_accident(contents, earlier):
                yield Run(origin=origin, rows=np.arange(len(fingerprints.contents)))
            elif earlier in contents and _is_no_accident(earlier, contents):
                yield Run(origin=origin, rows=_rows_of(earlier, contents))

    def has_new_labels(self, fingerprints: Fingerprints) -> np.ndarray:
        """For each bag, whether it has true labels that it hasn't come with before."""
        self._load()
        return (fingerprints.lessons != NO_LESSON) & ~self._knows(fingerprints.lessons)

    def _knows(self, hashes: np.ndarray) -> np.ndarray:
        self._known = [np.concatenate(self._known)]
        known = pa.array(self._known[0])
        # The source is usually much the smaller, so it is the one to make a set of.
        shared = known.filter(pc.is_in(known, pa.array(hashes)))
        return np.isin(hashes, shared.to_numpy())

    def _add_lessons(self, lessons: np.ndarray) -> None:
        self._known.append(lessons[lessons != NO_LESSON])

    def _load(self) -> None:
        if self._is_loaded:
            return
        for table in self._parts:
            origins = table["origin"]
            self._known.append(table["content"].filter(origins.is_null()).to_numpy())
            self._add_lessons(table["lesson"].to_numpy())
            for origin in origins.drop_null().unique():
                contents = table["content"].filter(pc.equal(origins, origin))
                self._runs[origin.as_py()] += contents.to_numpy().tobytes()
        self._is_loaded = True


def _is_no_accident(part: bytes | bytearray, whole: bytes | bytearray) -> bool:
    """Rows with few possible values, such as ratings, also repeat by chance. The whole shows how readily."""
    _, counts = np.unique(np.frombuffer(whole, np.uint64), return_counts=True)
    n_rows = counts.sum()
    n_equal_pairs = np.sum(counts * (counts - 1)) + 1  # the one stands for what a short source can't rule out
    chance_for_a_row = n_equal_pairs / n_rows**2
    return bool(n_rows * chance_for_a_row ** (len(part) // HASH_BYTES) < ACCIDENT_CHANCE)


def _rows_of(part: bytearray, whole: bytes) -> np.ndarray:
    """Wherever it occurs."""
    rows = []
    start = whole.find(part)
    while start >= 0:
        stop = start + len(part)
        rows.append(np.arange(start // HASH_BYTES, stop // HASH_BYTES))
        start = whole.find(part, stop)
    return np.concatenate(rows)


def _instance_hashes(bags: Bags) -> np.ndarray:
    """For each bag the sum over its instances. Documents go by their passages, so that they needn't be embedded."""
    if bags.has_text:
        hashes = Mapped(bags.carried_columns[TEXT_COLUMN], _text_hashes)
    else:
        hashes = Mapped(bags.instance_column, row_hashes)
    blocks = natural_blocks(hashes)
    computed = compute_in_order((block(hashes, rows) for rows in blocks), len(blocks))
    sums = np.zeros(len(bags), np.uint64)
    for rows, part in zip(blocks, computed, strict=True):
        owners = np.searchsorted(bags.offsets, row_numbers(rows), "right") - 1
        np.add.at(sums, owners, part)
    return sums


def _text_hashes(texts: np.ndarray) -> np.ndarray:
    return _hashes(texts.tolist())


def _hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(text.encode(), digest_size=HASH_BYTES).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")
