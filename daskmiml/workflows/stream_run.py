"""Run a stream from files, so that it can be killed at any moment and carried on.

Results go into numbered parts in the state folder. A checkpoint holds the model, how much of each source it has
taken and which parts count, all in one atomic write. The output file is put together from those parts on
every run, under the names that the labels have then.
"""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import tee
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.discovery.origins import from_file
from daskmiml.errors import DaskMIMLError, InputError, counted, some
from daskmiml.estimators.model import for_the_model
from daskmiml.estimators.mupnd import BatchResult, MuPND
from daskmiml.formats.documents import embedded
from daskmiml.formats.faults import NoRowsError
from daskmiml.formats.options import BY_FORMAT, LABEL_CELLS, ReadOptions, Request
from daskmiml.formats.output import is_parquet, ranking_output, stream_tables
from daskmiml.formats.reading import read_source
from daskmiml.formats.sources import is_store
from daskmiml.runtime.arrays import Numbers
from daskmiml.runtime.progress import current_listener, enter_stage
from daskmiml.storage.files import Output
from daskmiml.storage.folders import Folder, check_destination
from daskmiml.storage.locks import locked
from daskmiml.storage.paths import PathLike, Place, existing, locate
from daskmiml.workflows.loading import load_tree
from daskmiml.workflows.stream_inputs import Listing, Taken, in_batches, list_sources, stamp
from daskmiml.workflows.stream_ledger import Fingerprints, Ledger
from daskmiml.workflows.stream_outputs import OwnOutputs
from daskmiml.workflows.stream_parts import Parts
from daskmiml.workflows.stream_progress import Progress
from daskmiml.workflows.stream_report import render_stream
from daskmiml.workflows.stream_results import shown_table, stored_table
from daskmiml.workflows.stream_state import KIND as STATE
from daskmiml.workflows.stream_state import Checkpoint

CHECKPOINT_SECONDS = 2.0
FOLLOWING = "Following the stream"


def load_checkpoint(state: PathLike) -> Checkpoint:
    return load_tree(state, STATE)


@contextmanager
def editing(state: PathLike) -> Iterator[MuPND]:
    """The model of a state folder, saved again afterwards."""
    Folder(state, STATE)  # the lock mustn't create a folder where there is none
    with locked(locate(state)) as lock:
        checkpoint = load_checkpoint(state)
        yield checkpoint.model
        checkpoint.save(state, lock)


@dataclass
class Run:
    state: str
    out: str
    batch_size: int
    top: int
    use_labels: bool
    reading: dict[str, Any]
    tell: Callable[[MuPND, BatchResult], None]
    say: Callable[[str], None]
    overwrite: bool = False
    report: Output | None = None

    def follow(self, model: MuPND, training: str, source: str) -> tuple[MuPND, int]:
        """Take what is new in `source`. Return the model, and the number of bags taken."""
        self._place = locate(self.state)
        self._saved_at = time.monotonic()
        self._has_news = False  # for the checkpoint, besides results
        self._said: set[str] = set()
        self._own_outputs = OwnOutputs(self._place)
        self._ranking = ranking_output(self.out, overwrite=self.overwrite)
        self._outputs = [self._ranking, *([self.report] if self.report else [])]
        existing(source)
        if check_destination(self.state, STATE, overwrite=True) is None:  # fail before there is a folder to leave
            existing(training)
            for output in self._outputs:
                output.check()
        with locked(self._place) as self._lock:
            self._checkpoint = self._open(model, training)
            self._results = Parts(self._place, "", self._checkpoint.parts)
            self._ledger_parts = Parts(self._place, "ledger-", self._checkpoint.ledger)
            n_before = self._checkpoint.model.n_seen_
            beside = [
                self.reading.get("labels"),
                self.reading.get("label_names"),
                *(output.path for output in self._outputs),
            ]
            listing = list_sources(source, [training, self.state, *filter(None, beside)])
            if listing.passed_over:
                self.say(f"Passed over {some(listing.passed_over)}: hidden, or not of a known format")
            self._take_all(listing)
            if self.report:
                with self._own_outputs.writing(self.report) as file:
                    file.write(render_stream(self._checkpoint.model, self.tables()))
        return self._checkpoint.model, self._checkpoint.model.n_seen_ - n_before

    def tables(self) -> Iterator[pa.Table]:
        """All results so far, a part at a time."""
        checkpoint = self._checkpoint
        return (shown_table(stored, checkpoint.model, checkpoint.followed_names) for stored in self._results)

    def _open(self, model: MuPND, training: str) -> Checkpoint:
        record = check_destination(self.state, STATE, overwrite=True)
        if record is None or not record["complete"]:
            mark = stamp(training, self.reading)
            bags = self._read_training(training, None)
            checkpoint = Checkpoint(model.fit(embedded(bags)), _of_training(bags)._replace(stamp=mark))
            checkpoint.save(self.state, self._lock)
        else:
            checkpoint = load_checkpoint(self.state)
            if checkpoint.model.get_params() != model.get_params():
                raise InputError(
                    f"{self.state} was started with another preset or seed; give the same, or a new folder"
                )
            self._check_training(checkpoint, training)
        if str(locate(self.out)) in checkpoint.outputs:
            for output in self._outputs:
                self._own_outputs.adopt(output)
            checkpoint.outputs.remove(str(locate(self.out)))
            self._has_news = True
        for output in self._outputs:
            self._own_outputs.check(output)
        return checkpoint

    def _check_training(self, checkpoint: Checkpoint, training: str) -> None:
        mark = stamp(training, self.reading)
        if mark == checkpoint.training.stamp:
            return
        now = _of_training(self._read_training(training, checkpoint.model))
        if not now.has_the_bags_of(checkpoint.training):
            raise InputError(f"{self.state} was started from other training data than {training}")
        if not now.has_the_labels_of(checkpoint.training):
            raise InputError(
                f"the labels of {training} have changed since {self.state} was started from them; "
                "start a new state folder, or put the labelled bags among the stream's input"
            )
        checkpoint.training = now._replace(stamp=mark)
        self._has_news = True

    def _read_training(self, training: str, model: MuPND | None) -> Bags:
        """A store has its roles settled, so beside one the options may be meant for the input alone."""
        options = ReadOptions.checked(self.reading)
        optional = options.given() if is_store(training) and options.labels is None else BY_FORMAT
        return self._read(training, for_the_model(Request(options, optional=optional), model))

    def _read_input(self, place: Place) -> Bags:
        if place.is_file() and place.stat().st_size == 0:  # in any format: it may be about to be written
            raise NoRowsError(f"{place} is empty")
        empty = self.reading.get("empty") or (None if self.use_labels else "unlabelled")
        options = ReadOptions.checked({**self.reading, "labels": None, "label_names": None, "empty": empty})
        model = self._checkpoint.model
        # The training data may be of another kind, and have labels and further columns that the input lacks.
        optional = (
            options.given()
            if is_store(place)
            else {*BY_FORMAT, *LABEL_CELLS, "ignore_columns", "group_column", "text_column"}
        )
        bags = self._read(place, for_the_model(Request(options, optional=optional), model))
        try:
            model.decision_function(bags[:1])
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        return bags

    def _read(self, source: PathLike, request: Request) -> Bags:
        bags = read_source(source, request)
        for note in bags.notes:
            if note not in self._said:
                self.say(note)
        self._said.update(bags.notes)
        return bags

    def _take_all(self, listing: Listing) -> None:
        taken = self._checkpoint.taken
        progress = Progress(
            taken=taken,
            origins=self._checkpoint.origins,
            ledger=Ledger(self._ledger_parts),
            listing=listing,
            read=self._read_input,
            use_labels=self.use_labels,
            say=self.say,
        )
        empty_sources = []
        for name, place in listing.sources.items():
            try:
                mark = stamp(place, {**self.reading, "labels": None})
                if name in taken and mark == taken[name].stamp and taken[name].is_in_the_ledger:
                    continue
                bags = self._read_input(place)
                taken[name], earlier_name = progress.recognise(name, bags)
            except NoRowsError:
                empty_sources.append(name)
                continue
            except DaskMIMLError:
                self._finish()  # the batches before the bad one stand
                raise
            if earlier_name is not None:
                self.say(f"{name} starts with {counted(taken[name].n_bags, 'bag')} already taken from {earlier_name}")
            self._take(name, bags, progress)
            taken[name] = taken[name]._replace(stamp=mark)
            self._has_news = True
        if empty_sources:
            self.say(f"There are no bags in {some(empty_sources)}")
        self._finish()

    def _take(self, name: str, bags: Bags, progress: Progress) -> None:
        model = self._checkpoint.model
        taken = self._checkpoint.taken
        listener = current_listener()
        enter_stage(FOLLOWING)
        fingerprints = Fingerprints.of(bags, with_labels=self.use_labels)
        rows = progress.new_rows(name, bags, fingerprints)
        prefix = f"{taken[name].origin}:" if progress.listing.is_a_folder else ""
        bags = replace(bags, id_column=bags.ids)

        def as_fed(batch: Bags) -> Bags:
            """The checksums are of the source as it is, so that they hold under another name."""
            batch = from_file(batch if self.use_labels else batch.with_labels(None), name)
            if fingerprints.has_ids:
                return batch
            return replace(batch, id_column=np.strings.add(prefix, batch.ids) if prefix else Numbers(len(batch)))

        batches, fed = tee(in_batches(bags, rows, self.batch_size))
        n_done = 0
        for batch, result in zip(batches, model.process_stream(map(as_fed, fed)), strict=True):
            n_done += len(batch)
            start = taken[name].n_bags
            stop = rows[n_done - 1] + 1
            has_gaps = stop - start > len(batch)  # otherwise the batch, which is in memory, spares a reading
            progress.advance(name, bags[start:stop] if has_gaps else batch, fingerprints)
            enter_stage(FOLLOWING)  # again, since true labels start a stage of their own
            self._results.waiting.append(stored_table(result, self.top))
            self.tell(model, result)
            if listener:
                listener(name, n_done, len(rows))
            if time.monotonic() > self._saved_at + CHECKPOINT_SECONDS:
                self._commit()
        progress.advance(name, bags[taken[name].n_bags :], fingerprints)

    def _commit(self) -> None:
        if self._results.waiting or self._has_news:
            self._lock.confirm()
            self._results.write_waiting()
            self._ledger_parts.write_waiting()
            self._checkpoint.save(self.state, self._lock)
        self._has_news = False
        self._saved_at = time.monotonic()

    def _finish(self) -> None:
        self._commit()
        if self._checkpoint.parts:
            with self._own_outputs.writing(self._ranking) as file:
                stream_tables(self.tables(), file, parquet=is_parquet(self.out))


def _of_training(bags: Bags) -> Taken:
    """Its labels are learned all at once, so unknown cells and labels without a bag count too."""
    names = sorted(bags.label_names)
    labels = zlib.crc32(f"{names} {bags.labels.under(names).digest()}".encode())
    return Taken(ids=0).then(bags)._replace(labels=labels)
