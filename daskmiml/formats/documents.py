"""Raw documents in a source: cut them into passages as they are read, and give those an encoder at the end."""

from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.documents import SKIP_ADVICE, carried_columns, fault_in, passages_of, skipped_note
from daskmiml.data.label_cells import tidy
from daskmiml.errors import InputError
from daskmiml.formats.cells import Coded
from daskmiml.formats.collect import Batch, Collector
from daskmiml.formats.faults import NoRowsError, naming
from daskmiml.formats.files import File
from daskmiml.formats.options import BATCH_BYTES, Request
from daskmiml.formats.schema import Schema
from daskmiml.runtime.arrays import Mapped
from daskmiml.storage.writer import Writer
from daskmiml.text.choosing import as_encoder, check_same_encoder
from daskmiml.text.embedding import Embedded, awaits_embedding, embed_into_memory
from daskmiml.text.passages import LONGEST_DOCUMENT, TEXT_COLUMN, Passage, check_length

ENDINGS = (".txt", ".md", ".markdown")
OPTIONS = {"encoding", "encoder", "skip_empty"}
BETWEEN_PARTS = 2  # places count as if a blank line stood between a document's rows, or its columns


class DocumentCollector(Collector):
    """Takes batches that have a row for each document, or for each part of one."""

    _lengths: dict[str, int]  # of each bag's text so far

    def start_file(self) -> None:
        super().start_file()
        self._lengths = {}

    def add(self, batch: Batch) -> None:
        if len(batch.values) == 0:
            return
        by_row = [self._passages(batch, row) for row in range(len(batch.values))]
        rows = np.repeat(np.arange(len(by_row)), list(map(len, by_row)))
        own_columns = carried_columns([passage for passages in by_row for passage in passages])
        extras = {name: values[rows] for name, values in batch.extras.items()}
        extras |= {f"column-{name}": values for name, values in own_columns.items()}
        of_passages = Batch(
            values=np.empty((len(rows), 0)),
            bags=batch.bags and batch.bags.take(rows),
            labels=batch.labels and batch.labels.take(rows),
            extras=extras,
            rows=rows,
            groups=batch.groups and batch.groups.take(rows),
        )
        super().add(of_passages)

    def _passages(self, batch: Batch, row: int) -> list[Passage]:
        """An empty row that is to be skipped has one blank passage for now, so that a label file may still name it."""
        bag = None if batch.bags is None else batch.bags.values[batch.bags.codes[row]]

        def name() -> str:
            if not self.schema.text:
                return f"the document {bag!r}"
            return f"row {self.rows_in_file + row + 1}" + ("" if bag is None else f" (bag {bag!r})")

        start = self._lengths.get(bag, 0) if bag is not None else 0
        passages: list[Passage] = []
        for cell in batch.values[row]:
            check_length(cell or "", name)
            passages += passages_of(cell, start)
            if cell:
                start += len(cell if isinstance(cell, str) else "\n".join(filter(None, cell))) + BETWEEN_PARTS
        if bag is not None:
            self._lengths[bag] = start
        if fault := fault_in(passages):
            raise InputError(f"{name()} {fault}")
        if not passages and not self.options.skip_empty:
            raise InputError(f"{name()} has no text; {SKIP_ADVICE}")
        return passages or [Passage("", start)]


def read_files(files: list[File], request: Request, writer: Writer | None) -> Bags:
    """A document for each file."""
    collector = DocumentCollector(Schema(columns=[]), request.options, writer)
    collector.start_file()
    ids = _ids_of(files)
    first = 0
    texts: list[str] = []
    n_characters = 0
    for file in files:
        with naming(file.name), file.open_text(request.options.encoding) as source:
            texts.append(source.read(LONGEST_DOCUMENT + 1))
            if "\0" in texts[-1]:
                raise InputError("isn't plain text, or is in UTF-16 and needs encoding= (--encoding)")
        n_characters += len(texts[-1])
        if n_characters > BATCH_BYTES or file is files[-1]:
            bags = Coded(np.arange(len(texts)), ids[first : first + len(texts)])
            collector.add(Batch(np.array(texts, object)[:, None], bags, None, {}))
            first += len(texts)
            texts = []
            n_characters = 0
    return collector.finish()


def with_encoder(bags: Bags, request: Request) -> Bags:
    """Passages that were just read get instances that await embedding. For other bags the option is only checked."""
    options = request.options
    if bags.n_features == 0:
        bags = _without_empty(bags) if options.skip_empty else bags
        passages = bags.carried_columns[TEXT_COLUMN]
        encoder = as_encoder(request.known_encoder if options.encoder is None else options.encoder, passages[0])
        return replace(bags, instance_column=Embedded(passages, encoder), encoder=encoder)
    if options.encoder is None:
        return bags
    if bags.encoder is None or (callable(options.encoder) and not bags.has_text):
        raise InputError("the source has vectors and no text, so encoder= (--encoder) doesn't apply")
    # It may be the source's own callable, or its model in another folder.
    given = as_encoder(options.encoder, bags.carried_columns[TEXT_COLUMN][0] if bags.has_text else None)
    check_same_encoder(bags.encoder, given, "the source")
    return replace(bags, encoder=given)


def embedded(bags: Bags) -> Bags:
    """With any instances that await embedding in memory."""
    if not awaits_embedding(bags.instance_column):
        return bags
    return replace(bags, instance_column=embed_into_memory(bags.instance_column))


def _without_empty(bags: Bags) -> Bags:
    has_text = np.asarray(Mapped(bags.carried_columns[TEXT_COLUMN], np.not_equal, ""))
    if has_text.all():
        return bags
    if not has_text.any():
        raise NoRowsError("every text is empty")
    is_lost = np.add.reduceat(has_text, bags.offsets[:-1]) == 0
    kept = bags.with_instances_at(has_text)
    return replace(kept, notes=[*bags.notes, *skipped_note(bags.ids[is_lost].tolist())])


def _ids_of(files: list[File]) -> list[str]:
    """Their names without the ending. Where those repeat, with their folders, or else with their endings too."""
    stems = [file.stem for file in files]
    with_folders = [str(PurePosixPath(file.name).parent / file.stem) for file in files]
    for names in (stems, with_folders, [file.name for file in files]):
        ids = list(map(tidy, names))
        if len(set(ids)) == len(ids):
            return ids
    ((repeated, _),) = Counter(ids).most_common(1)
    raise InputError(f"has several files called {repeated!r}, but for spaces or the way that accents are written")
