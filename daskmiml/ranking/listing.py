"""Write a ranker's results as a table."""

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.formats.output import ranking_table, write_tables
from daskmiml.ranking.base import Ranker
from daskmiml.runtime.arrays import Array, block, natural_blocks, row_bytes
from daskmiml.runtime.blocks import between
from daskmiml.runtime.tasks import compute_in_order, share, task
from daskmiml.scoring.keys import key_instances
from daskmiml.scoring.ordering import Ranked, best_of, top_bags, top_labels
from daskmiml.storage.scratch import current_scratch


def write_ranking(
    model: Ranker, bags: Bags, scores: Array, path: str | Path, top: int, *, per_label: bool, with_keys: bool,
    job: Callable[[], str] | None = None,
) -> None:  # fmt: skip
    """List each bag's `top` labels and any others that are predicted or, `per_label`, each label's `top` bags.

    `job` gives a digest of all that the scores depend on. With it, a large ranking resumes from its finished blocks.
    """
    blocks, scratch = natural_blocks(scores), current_scratch()
    calibration, pick = share(model.calibration_, len(blocks)), top_bags if per_label else top_labels

    def make(rows: slice) -> Delayed:
        return task(pick, block(scores, rows), rows.start, calibration, top)

    def cut(gap: slice) -> list[slice]:
        return between(np.unique(np.clip([0, *(rows.stop for rows in blocks)], gap.start, gap.stop)))

    tasks: Iterable[Delayed] = map(make, blocks)
    if job and scratch.wants(len(bags.instances) * row_bytes(bags.instances)):
        key = job(), model.summary(), top, per_label
        blocks, tasks = scratch.stage("ranking", *key).run(len(bags), cut, make, "Scoring")
    found: Iterator[Ranked] = starmap(Ranked, compute_in_order(tasks, len(blocks), "Scoring"))
    if per_label:
        found = iter([best_of(found, top)])
    write_tables((_table(model, bags, ranked, with_keys) for ranked in found), path)


def _table(model: Ranker, bags: Bags, ranked: Ranked, with_keys: bool) -> pa.Table:
    rows, places = np.unique(ranked.bag, return_inverse=True)
    table = ranking_table(ranked._replace(bag=places)._asdict(), bags.id_column[rows], model.label_names_)
    if with_keys:
        listed = bags[rows]
        keys = np.asarray(key_instances(model.lazy_evidence(listed), listed.offsets))[places, ranked.label]
        table = table.append_column("key_instance", pa.array(listed.instance_id_column[keys].tolist()))
        for name, column in listed.carried.items():
            table = table.append_column(f"key_{name}", pa.array(column[keys].tolist(), pa.string()))
    return table
