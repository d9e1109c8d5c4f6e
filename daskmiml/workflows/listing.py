"""Write a ranker's results: the ranking, its instances' scores, and a report of where the evidence is."""

import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError, check_between, check_count, counted, some
from daskmiml.estimators.ranker import Ranker, cautions, fitted, promise_of, with_its_features
from daskmiml.formats.output import ranking_output, ranking_table, write_tables
from daskmiml.runtime.arrays import block, natural_blocks, total_bytes
from daskmiml.runtime.blocks import between
from daskmiml.runtime.tasks import compute_in_order, share, task
from daskmiml.scoring.entries import Entries
from daskmiml.scoring.keys import key_instances
from daskmiml.scoring.ordering import Ranked, best_of, top_bags, top_labels
from daskmiml.storage.files import Output
from daskmiml.storage.paths import PathLike, locate
from daskmiml.storage.scratch import current_scratch
from daskmiml.workflows.accepting import Acceptance
from daskmiml.workflows.bag_rows import by_bag
from daskmiml.workflows.evidence_report import write_evidence_report
from daskmiml.workflows.instance_table import instance_output, write_instances
from daskmiml.workflows.page import report_output

# A feature gets a note if it has moved on in most of the last instances, which are usually the newest.
NOTED_INSTANCES = 200
NOTED_SHARE = 0.5


class Listing(NamedTuple):
    out: Output
    instances: Output | None
    report: Output | None
    top: int  # labels for each bag, besides any others that are predicted
    per_label: int | None  # list so many bags for each label instead
    key_instance: bool
    per_bag: bool  # one row for each bag, and not for each of its labels
    precision: float | None  # only what can be accepted at this counts as predicted

    @classmethod
    def checked(
        cls, out: PathLike, instances: PathLike | None, report: PathLike | None, overwrite: bool, **shape: Any
    ) -> "Listing":
        """Before the work, so that a bad path doesn't waste it."""
        listing = cls(
            out=ranking_output(out, overwrite=overwrite),
            instances=None if instances is None else instance_output(instances, overwrite=overwrite),
            report=None if report is None else report_output(report, overwrite=overwrite),
            **shape,
        )
        check_count("top", listing.top)
        if listing.precision is not None:
            check_between("precision", listing.precision, 0, 1)
        if listing.per_label is not None:
            check_count("per_label", listing.per_label)
            if listing.per_bag:
                raise InputError("give per_label (--per-label) or per_bag (--per-bag), not both")
        outputs = [output for output in (listing.out, listing.instances, listing.report) if output]
        if len({locate(output.path) for output in outputs}) < len(outputs):
            raise InputError("the ranking, the instances and the report each need a file of their own")
        for output in outputs:
            output.check()
        return listing


def write_results(
    model: Ranker,
    bags: Any,
    out: PathLike,
    *,
    instances: PathLike | None = None,
    report: PathLike | None = None,
    top: int = 5,
    per_label: int | None = None,
    per_bag: bool = False,
    key_instance: bool = False,
    precision: float | None = None,
    overwrite: bool = False,
) -> None:
    """Write the files of `daskmiml predict`. They are made a block at a time, so they may exceed memory.

    Parameters
    ----------
    model : fitted ranker
    bags : bags, in any form that `fit` takes
    out : path
        A .csv or .parquet file for the ranking.
    instances : path, optional
        A .csv or .parquet file with a row for each instance and each label that the ranking lists for its bag:
        `bag_id`, `instance_id`, `label`, `score` and the carried columns.
    report : path, optional
        One HTML page with each label's likeliest bags and their key instances. It has heat maps where the
        instances carry positions, and timelines where they carry times.
    top : int
        The labels to list for each bag, besides any others that are predicted.
    per_label : int, optional
        List each label's best so many bags instead.
    per_bag : bool
        Give each bag one row instead: its `predicted` labels, and its best ones as `top_1`, `probability_1`...
    key_instance : bool
        Add to the ranking the instance that carries each label.
    precision : float, optional
        As in `predict`: the column `predicted` has only what can be accepted unseen. The column `review` marks the
        other labels that would be predicted, and the best label of a bag that got none.
    overwrite : bool
        Replace earlier files of these kinds, and never anything else.

    Examples
    --------
    >>> import tempfile
    >>> import daskmiml as dm
    >>> from daskmiml.data.digits import digit_bags
    >>> bags = digit_bags()
    >>> model = dm.AutoMIML().fit(bags[:100])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     dm.write_results(model, bags[100:], f"{folder}/ranked.csv", instances=f"{folder}/instances.parquet")
    """
    if not isinstance(model, Ranker):
        raise InputError(f"results are written for a ranker, such as AutoMIML(), got {model!r}")
    listing = Listing.checked(
        out,
        instances,
        report,
        overwrite,
        top=top,
        per_label=per_label,
        per_bag=per_bag,
        key_instance=key_instance,
        precision=precision,
    )
    if precision is not None and (shortfall := promise_of(model, precision).shortfall):
        warnings.warn(shortfall, stacklevel=2)
    # A model in memory has no name by which a later run could know it, so nothing is resumed.
    write_listing(model, bags, None, listing, job=lambda: uuid.uuid4().hex)


def write_listing(
    model: Ranker, bags: Any, fitted_rows: np.ndarray | None, listing: Listing, job: Callable[[], str]
) -> list[str]:
    """Write the files, and return what their reader should know.

    `job` gives a digest of all that the scores depend on, by which a large ranking resumes.
    `fitted_rows` has the bags' rows among those that the model was fitted on, or is None for new bags.
    """
    bags = with_its_features(model, bags)
    if len(bags) == 0:
        raise InputError("there are no bags to rank")
    shows_instances = listing.instances or listing.report
    parts: list[Entries] = []
    is_unfamiliar = np.zeros(len(bags), bool)
    promise = None if listing.precision is None else promise_of(model, listing.precision)
    acceptance = None if promise is None else Acceptance(promise, len(bags), by_label=bool(listing.per_label))

    def tables() -> Iterator[pa.Table]:
        for ranked in _ranked_blocks(model, bags, fitted_rows, listing, job):
            is_unfamiliar[ranked.bag] = ranked.unfamiliar
            if shows_instances:
                parts.append(Entries.of(ranked))
            table = _table(model, bags, ranked, listing.key_instance)
            if acceptance:
                table = acceptance.marked(table, ranked)
            yield by_bag(table, listing.top, listing.out) if listing.per_bag else table

    write_tables(tables(), listing.out)
    notes = _notes(model, bags, int(is_unfamiliar.sum()))
    if acceptance:
        notes.append(acceptance.note())
    if not shows_instances:
        return notes
    entries = Entries.joined(parts)
    parts.clear()
    if listing.instances:
        write_instances(fitted(model), bags, entries, model.label_names_, listing.instances)
    if listing.report:
        write_evidence_report(fitted(model), bags, entries, model.label_names_, notes, listing.report, promise)
    return notes


def _notes(model: Ranker, bags: Bags, n_unfamiliar: int) -> list[str]:
    notes = cautions(model)
    if n_unfamiliar:
        notes.append(f"Unlike all the labelled bags, and marked as unfamiliar: {counted(n_unfamiliar, 'listed bag')}.")
    ranges = fitted(model).ranges
    if ranges is not None and bags.encoder is None:  # an encoder's features mean nothing to a reader
        moved = np.flatnonzero(ranges.moved_shares(bags.instance_column[-NOTED_INSTANCES:]) > NOTED_SHARE)
        names = [bags.feature_names[column] if bags.feature_names else column for column in moved]
        if names:
            notes.append(f"Far beyond its range in the labelled bags, and taken at the edge of that: {some(names)}.")
    return notes


def _ranked_blocks(
    model: Ranker, bags: Bags, fitted_rows: np.ndarray | None, listing: Listing, job: Callable[[], str]
) -> Iterator[Ranked]:
    scores = fitted(model).scores(bags, fitted_rows)
    blocks = natural_blocks(scores)
    scratch = current_scratch()
    pick = top_bags if listing.per_label else top_labels
    top = listing.per_label or listing.top
    calibration = share(fitted(model).calibration, len(blocks))

    def make(rows: slice) -> Delayed:
        return task(pick, block(scores, rows), rows.start, calibration, top)

    def cut(gap: slice) -> list[slice]:
        return between(np.unique(np.clip([0, *(rows.stop for rows in blocks)], gap.start, gap.stop)))

    tasks: Iterable[Delayed] = map(make, blocks)
    if scratch.wants(total_bytes(bags.instance_column)):
        key = job(), model.summary(), top, listing.per_label, Ranked._fields
        blocks, tasks = scratch.stage("ranking", *key).run(len(bags), cut, make, "Scoring")
    found: Iterator[Ranked] = starmap(Ranked, compute_in_order(tasks, len(blocks), "Scoring"))
    if listing.per_label:
        yield best_of(found, top)
    else:
        yield from found


def _table(model: Ranker, bags: Bags, ranked: Ranked, with_keys: bool) -> pa.Table:
    rows, places = np.unique(ranked.bag, return_inverse=True)
    table = ranking_table(ranked._replace(bag=places)._asdict(), bags.id_column[rows], model.label_names_)
    if with_keys:
        listed = bags[rows]
        keys = np.asarray(key_instances(fitted(model).evidence(listed), listed.offsets))[places, ranked.label]
        table = table.append_column("key_instance", pa.array(listed.instance_id_column[keys].tolist()))
        for name, column in listed.carried_columns.items():
            table = table.append_column(f"key_{name}", pa.array(column[keys].tolist(), pa.string()))
    return table
