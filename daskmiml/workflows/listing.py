"""Write a ranker's results as a table."""

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.estimators.ranker import Ranker, fitted, with_its_features
from daskmiml.formats.output import ranking_table, write_tables
from daskmiml.runtime.arrays import block, natural_blocks, total_bytes
from daskmiml.runtime.blocks import between
from daskmiml.runtime.tasks import compute_in_order, share, task
from daskmiml.scoring.keys import key_instances
from daskmiml.scoring.ordering import Ranked, best_of, top_bags, top_labels
from daskmiml.storage.files import Output
from daskmiml.storage.scratch import current_scratch


class Listing(NamedTuple):
    out: Output
    top: int  # labels for each bag, besides any others that are predicted
    per_label: int | None  # list so many bags for each label instead
    key_instance: bool


def write_ranking(
    model: Ranker, bags: Bags, fitted_rows: np.ndarray | None, listing: Listing, job: Callable[[], str]
) -> None:
    """`job` gives a digest of all that the scores depend on, by which a large ranking resumes.

    `fitted_rows` has the bags' rows among those that the model was fitted on, or is None for new bags.
    """
    bags = with_its_features(model, bags)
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
        key = job(), model.summary(), top, listing.per_label
        blocks, tasks = scratch.stage("ranking", *key).run(len(bags), cut, make, "Scoring")
    found: Iterator[Ranked] = starmap(Ranked, compute_in_order(tasks, len(blocks), "Scoring"))
    if listing.per_label:
        found = iter([best_of(found, top)])
    write_tables((_table(model, bags, ranked, listing.key_instance) for ranked in found), listing.out)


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
