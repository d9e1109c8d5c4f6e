"""Tell what kind of source something is: which reader takes it, and which options that can use."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from daskmiml.data.bag_like import as_bags
from daskmiml.data.bags import Bags, open_store
from daskmiml.data.documents import holds_texts
from daskmiml.errors import InputError
from daskmiml.formats import arff, bag_files, documents, frames, libsvm, matlab, npz, tables
from daskmiml.formats.dialect import DELIMITERS
from daskmiml.formats.faults import naming
from daskmiml.formats.files import File, ending, files_of, holds_files
from daskmiml.formats.folders import ADVICE, Contents, sort_files
from daskmiml.formats.names import TEXT, is_a
from daskmiml.formats.options import OF_TEXT, SELECTING, TABLE, Request
from daskmiml.formats.selecting import selected
from daskmiml.storage.paths import Place, existing, is_path, locate
from daskmiml.storage.records import RECORD
from daskmiml.storage.writer import Writer

ENDINGS = (*tables.OPTIONS, ".arff", ".npz", ".mat", *libsvm.ENDINGS, ".md")
OF_BAGS = {*SELECTING, "encoder"}
Reader = Callable[[Request, Writer | None], Bags]


class Source(NamedTuple):
    kind: str  # for messages
    options: Collection[str]  # those that it can use
    read: Reader
    name: Any = None  # what its faults are blamed on
    label_file: File | None = None  # found beside the data
    notes: tuple[str, ...] = ()


@contextmanager
def opened(source: Any, request: Request) -> Iterator[Source]:
    """Where an option names a file inside the source, that file is no part of the data."""
    labels = request.options.labels
    if frames.is_frame(source):
        yield Source("a data frame", TABLE | OF_TEXT, partial(_read_frame, source), "the table")
    elif holds_texts(source):
        yield Source("a list of texts", documents.OPTIONS - {"encoding"}, partial(_read_texts, source))
    elif not is_path(source):
        yield _of_bags("bags in memory", lambda _: as_bags(source))._replace(options=OF_BAGS)
    elif is_store(source):
        yield _of_bags("a store", lambda _: open_store(source))._replace(name=source, options=OF_BAGS)
    else:
        place = existing(source)
        with _files(source, place) as everything:
            with naming(source):
                contents = Contents(everything, are_documents=_is_one_document(place, request))
                if holds_files(place):
                    named = [locate(path) for path in (labels, request.options.label_names) if is_path(path)]
                    contents = sort_files(everything, named, has_labels=labels is not None)
                found = _of_files(contents)
            yield found._replace(name=source, label_file=contents.label_file, notes=contents.notes)


def is_store(source: Any) -> bool:
    return is_path(source) and (locate(source) / RECORD).is_file()


def is_readable(place: Place) -> bool:
    """Going by its name."""
    return ending(place.name) in (*ENDINGS, *bag_files.HDF5) or holds_files(place)


@contextmanager
def _files(source: Any, place: Place) -> Iterator[list[File]]:
    """A fault in listing them is the source's, but one in the caller's block may be the label file's."""
    with ExitStack() as stack:
        with naming(source):
            files = stack.enter_context(files_of(place))
        yield files


def _is_one_document(place: Place, request: Request) -> bool:
    """A .txt file is a table, unless an encoder waits for text and no column of that is named."""
    file = File.at(place)
    if file.ending not in documents.ENDINGS or holds_files(place):
        return False
    if file.ending != ".txt":
        return True
    if (request.known_encoder is None and request.options.encoder is None) or request.options.text_column:
        return False
    with file.open_lines(request.options.encoding) as lines:
        header = re.split(f"[{DELIMITERS}]", next(lines, "").replace('"', ""))
    return len(header) == 1 or not any(is_a(TEXT, cell) for cell in header)


def _of_files(contents: Contents) -> Source:
    files = contents.files
    file = files[0]
    if contents.are_documents:
        return Source("a file for each document", documents.OPTIONS, partial(documents.read_files, files))
    if contents.is_a_file_a_bag or (file.ending in bag_files.HDF5 and bag_files.has_positions(file)):
        return Source("a file for each bag", bag_files.OPTIONS, partial(bag_files.read, files))
    if file.ending in libsvm.ENDINGS or (file.ending == ".txt" and len(files) == 1 and libsvm.is_libsvm(file)):
        return _of_bags("a LibSVM file", partial(libsvm.read, file))._replace(options={*SELECTING, "minus_one"})
    kind = f"a {file.ending} file"
    if file.ending in tables.OPTIONS:
        usable = TABLE.union(OF_TEXT, *(tables.OPTIONS[each.ending] for each in files))
        return Source(kind, usable, partial(tables.read_files, files))
    if file.ending == ".arff":
        return Source("an ARFF file", arff.OPTIONS, partial(arff.read, file))
    if file.ending == ".npz":
        return _of_bags("an .npz file", lambda request: npz.read(file, request.empty_of_own_labels))
    if file.ending == ".mat":
        return _of_bags(kind, lambda request: matlab.read(file, request.empty_of_own_labels))
    unknown = f"unknown format; expected a store, a folder, or a file ending in {', '.join(ENDINGS)}"
    raise InputError(ADVICE.get(file.ending, unknown))


def _of_bags(kind: str, load: Callable[[Request], Bags]) -> Source:
    """For a format that settles every role itself, so that options can only choose among its columns."""
    return Source(kind, SELECTING, lambda request, _: selected(load(request), request))


def _read_texts(texts: Any, request: Request, _writer: Writer | None) -> Bags:
    options = request.options
    return Bags.from_texts(texts, encoder=options.encoder or request.known_encoder, skip_empty=bool(options.skip_empty))


def _read_frame(frame: Any, request: Request, writer: Writer | None) -> Bags:
    return tables.read_table(frames.open_frame(frame), request, writer)
