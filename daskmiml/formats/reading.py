"""Open any supported source as bags, or stream it into a store."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from daskmiml.data.bags import Bags, open_store
from daskmiml.data.store import KIND, put_bags
from daskmiml.formats import sources
from daskmiml.formats.appending import append_bags, check_appendable, check_can_follow
from daskmiml.formats.documents import embedded, with_encoder
from daskmiml.formats.faults import naming
from daskmiml.formats.label_files import LabelFile, relabelled
from daskmiml.formats.label_names import read_label_names, with_label_names
from daskmiml.formats.options import LEFT_OUT, ReadOptions, Request, refuse_unused
from daskmiml.formats.schema import as_list
from daskmiml.formats.selecting import columns_of
from daskmiml.storage.folders import Folder, writing
from daskmiml.storage.paths import PathLike, locate
from daskmiml.storage.scratch import Scratch, beside, current_scratch, using
from daskmiml.storage.writer import Writer
from daskmiml.text.embedding import awaits_embedding, embed_resumably

ONE_FILES_OPTIONS = {"header", "sheet"}  # where the data can use these, they say nothing of the label file


def read(source: Any, **options: Any) -> Bags:
    """Open a store lazily, or read a file, a folder, a data frame or a list of arrays into memory.

    Each option that is given is used, by the source or by its label file, or else it is refused. Lists of
    columns may have patterns, such as "topic_*". docs/input-formats.md has the formats and the defaults.

    Parameters
    ----------
    source : path, data frame, Bags or arrays
    labels : path, data frame or dict, optional
        A table of labels, which is joined on the bag id and replaces the source's own.
    bag_column, instance_id_column : str, optional
        The columns of bag ids and of instance ids.
    labels_column : str, optional
        The column that lists each bag's labels.
    label_columns : list of str, optional
        The columns that are one label each, with marks such as 0 and 1.
    feature_columns, ignore_columns : list of str, optional
        The only columns to take as features; and columns to leave out.
    text_column : str or list of str, optional
        The column of raw documents. Several are read one after the other, in the table's order.
    encoder : str, path or callable, optional
        What embeds their passages, as in `Bags.from_texts`. For a store it is only checked.
    skip_empty : bool, optional
        Leave out the documents that have no text, which are otherwise an error.
    label_names : path, list or dict, optional
        The names of all labels, even of those that no bag has yet, each perhaps with a description.
    group_column : str, optional
        The column of the patients or other groups, whose bags are held out together.
    carry_columns : list of str, optional
        Columns to keep as text, for explanations. By default the positions, times, dates and titles.
    label_separator : str, optional
        What stands between label names, if not "|".
    empty : {"unlabelled", "negative"}, optional
        What a bag is whose labels are all 0.
    blank : {"unknown", "negative"}, optional
        What a blank cell in a column of marks is.
    minus_one : {"unknown", "negative", "positive", "class"}, optional
        What a label of -1 is.
    header : bool, optional
        False if a table has none. Its columns are then called "0", "1" and so on. True if its columns are
        named by numbers.
    delimiter, decimal, encoding : str, optional
        Of a text file: what parts its cells, its decimal mark, and its encoding if that isn't UTF-8.
    sheet : str, optional
        Which sheet of a workbook to read.
    fill : float, optional
        The number to put for missing feature values.
    label_xml : path, optional
        An ARFF file's list of labels, if it isn't beside it.

    Returns
    -------
    Bags
        Their `schema` has the role of each column, and their `notes` whatever was assumed or left out.
        Something that was left out is also a warning.

    Examples
    --------
    >>> import pandas as pd
    >>> read(pd.DataFrame({"bag_id": ["a", "a", "b"], "labels": ["sea", "sea", None], "depth": [0.5, 2, 3]}))
    <2 bags (1 labelled), 3 instances, 1 feature and 1 label>
    """
    return read_aloud(source, Request(ReadOptions.checked(options)))


def ingest(source: Any, store: PathLike, *, append: bool = False, overwrite: bool = False, **options: Any) -> Bags:
    """Copy what `read` would give into a store, all or nothing, without holding it in memory.

    If embedding is interrupted, the same call goes on from the blocks that were finished.

    Parameters
    ----------
    source : path, data frame, Bags or arrays
    store : path
    append : bool
        Add the bags to a store. Ids that it has already are refused.
    overwrite : bool
        Replace a store, and never anything else. Its earlier labels stay in its history.
    **options
        Those of `read`.

    Returns
    -------
    Bags
        The store, opened.
    """
    request = Request(ReadOptions.checked(options))
    if append:
        Folder(store, KIND)  # it must be there already
    scratch = current_scratch()
    job = nullcontext(scratch) if scratch.location else using(Scratch(beside(locate(store))))
    with job as scratch, writing(store, KIND, overwrite=overwrite or append) as writer:
        if append:
            check_appendable(writer)
            old = open_store(store)
            new = read_source(source, _for_the_store(request, old), writer)
            check_can_follow(old, new)
            append_bags(writer, old, _embedded_for_a_store(new, scratch))
        else:
            put_bags(writer, _embedded_for_a_store(read_source(source, request, writer), scratch), "ingest")
    return open_store(store)


def _for_the_store(request: Request, store: Bags) -> Request:
    return replace(
        request,
        known_features=store.feature_names or (),
        known_encoder=store.encoder,
        known_text=store.schema.get("text", ()),
        known_carried=list(store.carried_columns),
    )


def _embedded_for_a_store(bags: Bags, scratch: Scratch) -> Bags:
    if not awaits_embedding(bags.instance_column):
        return bags
    return replace(bags, instance_column=embed_resumably(bags.instance_column, scratch))


def read_aloud(source: Any, request: Request) -> Bags:
    bags = read_source(source, request)
    was_read_before = isinstance(source, Bags) or sources.is_store(source)
    for note in bags.notes:
        if note.startswith(LEFT_OUT) and not was_read_before:
            warnings.warn(note, stacklevel=3)
    return embedded(bags)


def read_source(source: Any, request: Request, writer: Writer | None = None) -> Bags:
    """With a writer, the readers that stream put the instances straight into its folder.

    Raw documents aren't embedded yet, so that the caller can refuse them, or take only some, before that slow work.
    """
    options = request.options
    names = None if options.label_names is None else read_label_names(options.label_names, options.encoding)
    bags = with_encoder(_read_with_labels(source, request, writer), request)
    return bags if names is None else with_label_names(bags, names)


def _read_with_labels(source: Any, request: Request, writer: Writer | None) -> Bags:
    options = request.options
    with sources.opened(source, request) as found:
        labels = found.label_file if options.labels is None else options.labels
        if labels is None:
            refuse_unused(request, found.options, found.kind)
            return _read_data(found, request, writer)

        sheet_options = options.only(options.given() - ONE_FILES_OPTIONS.intersection(found.options))
        sheet = LabelFile.open(labels, sheet_options)
        refuse_unused(request, {*found.options, *sheet.options}, f"{found.kind}, nor to its label file")
        data_options = replace(_without_the_sheets_numbers(options, sheet), labels=labels)
        data_request = replace(request, options=data_options, other_columns=sheet.rows.column_names)
        bags = _read_data(found, data_request, writer)
    return relabelled(bags, sheet, replace(request, other_columns=columns_of(bags), known_features=()))


def _without_the_sheets_numbers(options: ReadOptions, sheet: LabelFile) -> ReadOptions:
    """Where neither file has a header, the label file's column 1 isn't the data's."""
    wanted = as_list(options.labels_column) + as_list(options.label_columns)
    if wanted and all(name.isdecimal() and name in sheet.rows.column_names for name in wanted):
        return replace(options, labels_column=None, label_columns=None)
    return options


def _read_data(source: sources.Source, request: Request, writer: Writer | None) -> Bags:
    with nullcontext() if source.name is None else naming(source.name):
        bags = source.read(request, writer)
    return replace(bags, notes=[*source.notes, *bags.notes]) if source.notes else bags
