"""Run a stream from files, so that it can be killed at any moment and carried on.

Results go into numbered parts in the state folder. A checkpoint holds the model, how much of each source it has
taken and which parts count, all in one atomic write. The output file is put together from those parts.
"""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import tee
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from daskmiml.data.bags import Bags
from daskmiml.errors import DaskMIMLError, InputError, StoreError
from daskmiml.formats.output import check_ranking_file, ranking_table, write_tables
from daskmiml.formats.reading import read
from daskmiml.models.saving import STATE, find_type
from daskmiml.runtime.arrays import TEXT, Numbers
from daskmiml.runtime.progress import current_listener, enter_stage
from daskmiml.scoring.ordering import listed
from daskmiml.storage.arrays import absolute
from daskmiml.storage.files import check_exists
from daskmiml.storage.folders import Folder, check_destination, filesystem, locked, writing
from daskmiml.storage.trees import get_tree, put_tree
from daskmiml.stream.inputs import Taken, digest, in_batches, list_sources, stamp
from daskmiml.stream.model import BatchResult, MuPND

CHECKPOINT_SECONDS = 2.0
FOLLOWING = "Following the stream"


@dataclass
class Checkpoint:
    model: MuPND
    training: Taken
    taken: dict[str, Taken] = field(default_factory=dict)
    parts: list[int] = field(default_factory=list)  # their checksums
    outputs: list[str] = field(default_factory=list)  # the files that this stream may replace

    @classmethod
    def load(cls, place: str) -> "Checkpoint":
        return get_tree(Folder(place, STATE), find_type)

    def save(self, place: str) -> None:
        with writing(place, STATE, overwrite=True) as writer:
            put_tree(writer, self)


@contextmanager
def editing(state: str) -> Iterator[MuPND]:
    """The model of a state folder, saved again afterwards."""
    Folder(state, STATE)  # the lock mustn't create a folder where there is none
    with locked(absolute(state)):
        checkpoint = Checkpoint.load(state)
        yield checkpoint.model
        checkpoint.save(state)


@dataclass
class Run:
    state: str
    out: str
    batch_size: int
    top: int
    use_labels: bool
    reading: dict[str, Any]
    tell: Callable[[MuPND, BatchResult], None]

    def follow(self, model: MuPND, training: str, source: str) -> tuple[MuPND, int, list[str]]:
        """Take what is new in `source`. Return the model, the rows taken, and the files that were passed over."""
        self._place, self._saved_at = absolute(self.state), time.monotonic()
        self._waiting: list[pa.Table] = []
        record = check_destination(self.state, STATE, overwrite=True)
        if record is None:  # fail before there is a folder to leave behind
            check_ranking_file(self.out, overwrite=False)
            check_exists(training)
            check_exists(source)
        with locked(self._place):
            self._checkpoint = checkpoint = self._open(model, training)
            before = checkpoint.model.n_seen_
            sources, passed_over = list_sources(source, (training, self.state, self.out))
            for name, path in sources.items():
                try:
                    bags, mark = self._unseen(name, path)
                except DaskMIMLError:
                    self._finish()  # the batches before the bad one stand
                    raise
                if bags is not None:
                    self._take(name, bags, mark, prefix=f"{name}:" if path != source else "")
            self._finish()
        return checkpoint.model, checkpoint.model.n_seen_ - before, passed_over

    def tables(self) -> Iterator[pa.Table]:
        """All results so far, a part at a time."""
        for number, checksum in enumerate(self._checkpoint.parts):
            path = self._part(number)
            content = filesystem(path).cat_file(path) if filesystem(path).exists(path) else b""
            if zlib.crc32(content) != checksum:
                raise StoreError(f"{path} is missing or damaged")
            yield pyarrow.parquet.read_table(pa.BufferReader(content))

    def _open(self, model: MuPND, training: str) -> Checkpoint:
        record = check_destination(self.state, STATE, overwrite=True)
        if record is None or not record["complete"]:
            bags = read(training, **self.reading)
            checkpoint = Checkpoint(model.fit(bags), Taken(len(bags), digest(bags), stamp(training)))
        else:
            checkpoint = Checkpoint.load(self.state)
            if checkpoint.model.get_params() != model.get_params():
                raise InputError(
                    f"{self.state} was started with another preset or seed; give the same, or a new folder"
                )
            known = checkpoint.training
            if stamp(training) != known.stamp and digest(read(training, **self.reading)) != known.digest:
                raise InputError(f"{self.state} was started from other training data than {training}")
        ours = absolute(self.out) in checkpoint.outputs
        check_ranking_file(self.out, overwrite=ours)
        if not ours:
            checkpoint.outputs.append(absolute(self.out))
            checkpoint.save(self.state)
        return checkpoint

    def _unseen(self, name: str, path: str) -> tuple[Bags | None, str]:
        """The source, unless it is as it was when all of it had been taken; and its stamp."""
        taken = self._checkpoint.taken.get(name, Taken())
        check_exists(path)
        if (mark := stamp(path)) == taken.stamp:
            return None, mark
        empty = self.reading.get("empty") or (None if self.use_labels else "unlabelled")
        bags = read(path, **{**self.reading, "labels": None, "empty": empty})
        try:
            self._checkpoint.model.decision_function(bags[:1])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if taken.n_bags and (len(bags) < taken.n_bags or digest(bags[: taken.n_bags]) != taken.digest):
            raise InputError(
                f"the {taken.n_bags:,} bags already taken from {path} have changed; new ones need a new name"
            )
        return bags if self.use_labels else bags.with_labels(None), mark

    def _take(self, name: str, bags: Bags, mark: str, prefix: str) -> None:
        checkpoint, listener = self._checkpoint, current_listener()
        if prefix and isinstance(bags.id_column, Numbers):
            bags = replace(bags, id_column=np.strings.add(prefix, np.arange(len(bags)).astype(TEXT)))
        elif not isinstance(bags.id_column, Numbers):
            bags = replace(bags, id_column=bags.ids)
        taken = checkpoint.taken.get(name, Taken())
        enter_stage(FOLLOWING)
        batches, fed = tee(in_batches(bags, taken.n_bags, self.batch_size))
        for batch, result in zip(batches, checkpoint.model.process_stream(fed), strict=True):
            checkpoint.taken[name] = taken = Taken(taken.n_bags + len(batch), digest(batch, taken.digest))
            enter_stage(FOLLOWING)  # again, since true labels start a stage of their own
            self._waiting.append(_table(result, self.top))
            self.tell(checkpoint.model, result)
            if listener:
                listener(name, taken.n_bags, len(bags))
            if time.monotonic() > self._saved_at + CHECKPOINT_SECONDS:
                self._commit()
        checkpoint.taken[name] = taken._replace(stamp=mark)

    def _commit(self) -> None:
        if self._waiting:
            path = self._part(len(self._checkpoint.parts))
            filesystem(path).makedirs(f"{self._place}/results", exist_ok=True)
            write_tables([pa.concat_tables(self._waiting)], path)
            self._checkpoint.parts.append(zlib.crc32(filesystem(path).cat_file(path)))
            self._checkpoint.save(self.state)
        self._waiting, self._saved_at = [], time.monotonic()

    def _finish(self) -> None:
        self._commit()
        if self._checkpoint.parts:
            write_tables(self.tables(), self.out)

    def _part(self, number: int) -> str:
        return f"{self._place}/results/{number:08}.parquet"


def _table(result: BatchResult, top: int) -> pa.Table:
    bag, rank, label = listed(np.argsort(-result.scores, axis=1, kind="stable"), result.predicted, top)
    entries = {
        "bag": bag,
        "rank": rank,
        "label": label,
        "score": result.scores[bag, label],
        "predicted": result.predicted[bag, label] > 0,
        "novelty": result.novelty[bag],
        "flagged": result.flagged[bag],
    }
    return ranking_table(entries, result.ids, result.label_names)
