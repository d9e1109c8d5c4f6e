"""Write instance scores as a table, a block at a time, with what each instance carries."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.data.regroup import bags_within, offsets_within
from daskmiml.estimators.fitted import Fitted
from daskmiml.formats.output import table_output, write_tables
from daskmiml.runtime.arrays import Array, block, natural_blocks
from daskmiml.runtime.tasks import compute_in_order, constant, task
from daskmiml.scoring.entries import Entries, InstanceScores, score_instances
from daskmiml.storage.files import Output
from daskmiml.storage.paths import PathLike

COLUMNS = ["bag_id", "instance_id", "label", "score"]
TABLE_ROWS = 50_000  # written at a time: with a passage of 1 kB in each, they take 50 MB


def instance_output(path: PathLike, *, overwrite: bool) -> Output:
    return table_output(path, "table of instances", COLUMNS, overwrite=overwrite)


def write_instances(fitted: Fitted, bags: Bags, entries: Entries, label_names: list[str], output: Output) -> None:
    """`entries` are in the order of their bags."""
    listed = bags[np.unique(entries.bag)]
    names = pa.array(label_names, pa.string())

    def tables() -> Iterator[pa.Table]:
        for scores in scored_blocks(fitted, listed, entries):
            for start in range(0, len(scores.entry), TABLE_ROWS):
                part = slice(start, start + TABLE_ROWS)
                own = entries.take(scores.entry[part])
                instances = scores.instance[part]
                columns = {
                    "bag_id": cells_at(bags.id_column, own.bag).cast(pa.string()),
                    "instance_id": cells_at(listed.instance_id_column, instances),
                    "label": names.take(own.label),
                    "score": scores.score[part],
                }
                for name, column in listed.carried_columns.items():
                    columns[_heading(name, [*columns, *listed.carried_columns])] = cells_at(column, instances)
                yield pa.table(columns)

    write_tables(tables(), output)


def scored_blocks(fitted: Fitted, listed: Bags, entries: Entries) -> Iterator[InstanceScores]:
    """`listed` has the bags of the `entries`, in their order. The results count from the start of both."""
    evidence = fitted.evidence(listed)
    blocks = natural_blocks(evidence)
    _, first_entries = np.unique(entries.bag, return_index=True)
    entry_offsets = np.r_[first_entries, len(entries.bag)]

    def entries_of(rows: slice) -> slice:
        own = bags_within(listed.offsets, rows)
        return slice(entry_offsets[own.start], entry_offsets[own.stop])

    tasks = (
        task(
            score_instances,
            block(evidence, rows),
            offsets_within(listed.offsets, rows),
            constant(entries.take(entries_of(rows))),
        )
        for rows in blocks
    )
    results = compute_in_order(tasks, len(blocks), "Scoring instances", per_thread=1)
    for rows, scores in zip(blocks, results, strict=True):
        yield scores._replace(entry=entries_of(rows).start + scores.entry, instance=rows.start + scores.instance)


def cells_at(column: Array, rows: np.ndarray) -> pa.Array:
    """Ids or carried text. Rows may repeat, and each is read once."""
    distinct, places = np.unique(rows, return_inverse=True)
    return pa.array(column[distinct.astype(np.int64)].tolist()).take(places)


def _heading(name: str, others: list[str]) -> str:
    """A carried column keeps its name, unless that is one of ours or a spreadsheet might run it."""
    if name not in COLUMNS and re.match(r"\w", name):
        return name
    while name in others:
        name = f"carried_{name}"
    return name
