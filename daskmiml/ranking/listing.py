"""Write a ranker's results as a table."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.formats.output import write_tables
from daskmiml.ranking.base import Ranker
from daskmiml.runtime.arrays import Array, block, natural_blocks
from daskmiml.runtime.tasks import compute_in_order, constant, task
from daskmiml.scoring.ordering import top_labels


def write_ranking(model: Ranker, bags: Bags, scores: Array, path: str | Path, top: int) -> None:
    """List the `top` labels of each of `bags`, and any others that are predicted."""
    write_tables(_tables(model, bags, scores, top), path)


def _tables(model: Ranker, bags: Bags, scores: Array, top: int) -> Iterator[pa.Table]:
    calibration, names = constant(model.calibration_), pa.array(model.label_names_, pa.string())
    tasks = [
        task(tuple, [task(top_labels, block(scores, rows), calibration, top), block(bags.id_column, rows)])
        for rows in natural_blocks(scores)
    ]
    for ranked, ids in compute_in_order(tasks, "Writing"):
        columns = {
            "bag_id": pa.array(ids.tolist()).cast(pa.string()).take(ranked.bag),
            "rank": ranked.rank.astype(np.int32),
            "label": names.take(ranked.label),
            "score": ranked.score,
            "predicted": ranked.predicted,
            "probability": ranked.probability,
        }
        yield pa.table(columns)
