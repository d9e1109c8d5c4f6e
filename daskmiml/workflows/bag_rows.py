"""Turn a ranking, which has a row for each listed label, into a table with one row for each bag."""

import numpy as np
import pyarrow as pa

from daskmiml.data.label_cells import as_cell
from daskmiml.formats.output import is_parquet
from daskmiml.storage.files import Output


def by_bag(ranking: pa.Table, top: int, output: Output) -> pa.Table:
    """For a block of whole bags, each with its labels in order."""
    ranks = ranking["rank"].to_numpy()
    starts = np.flatnonzero(ranks == 1)
    columns = {
        "bag_id": ranking["bag_id"].take(starts),
        "predicted": _labels_where("predicted", ranking, starts, output),
        "unfamiliar": ranking["unfamiliar"].take(starts),
    }
    if "review" in ranking.column_names:
        columns["review"] = _labels_where("review", ranking, starts, output)
    of_a_label = ["probability", *(name for name in ranking.column_names if name.startswith("key_"))]
    for rank in range(1, min(top, ranks.max()) + 1):
        entries = ranking.take(starts + rank - 1)
        columns[f"top_{rank}"] = entries["label"]
        columns |= {f"{name}_{rank}": entries[name] for name in of_a_label}
    return pa.table(columns)


def _labels_where(flag: str, ranking: pa.Table, starts: np.ndarray, output: Output) -> pa.Array:
    """Each bag's labels that have this flag: a list in Parquet, and a cell of names in CSV."""
    is_flagged = ranking[flag].to_numpy()
    n_before = np.r_[0, np.cumsum(is_flagged)]
    offsets = n_before[np.r_[starts, len(ranking)]]
    lists = pa.ListArray.from_arrays(offsets, ranking["label"].filter(is_flagged).combine_chunks())
    if is_parquet(output.path):
        return lists
    return pa.array(map(as_cell, lists.to_pylist()), pa.string())
