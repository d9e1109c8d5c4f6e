"""Out-of-fold predictions as a table, with a row for each bag and label."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from daskmiml.errors import check_count
from daskmiml.formats.output import table_output, write_tables
from daskmiml.storage.files import Output
from daskmiml.storage.paths import PathLike
from daskmiml.workflows.out_of_fold import OutOfFold, ScoredBlock

COLUMNS = ["bag_id", "group", "method", "fold", "label", "truth", "score", "probability", "predicted"]


def predictions_output(path: PathLike, *, overwrite: bool) -> Output:
    return table_output(path, "file of predictions", COLUMNS, overwrite=overwrite)


def write_predictions(results: Mapping[str, OutOfFold], path: PathLike, top: int | None, *, overwrite: bool) -> None:
    """Of one or more methods, by their names."""
    tables = (table for method, result in results.items() for table in prediction_tables(method, result, top))
    write_tables(tables, predictions_output(path, overwrite=overwrite))


def prediction_tables(method: str, result: OutOfFold, top: int | None) -> Iterator[pa.Table]:
    """With `top`, a bag has only so many of its best labels, and any others that are true or predicted."""
    if top is not None:
        check_count("top", top)
    return (_table(method, result, block, top) for block in result.blocks())


def _table(method: str, result: OutOfFold, block: ScoredBlock, top: int | None) -> pa.Table:
    predicted = block.calibration.predict(block.scores)
    is_wanted = np.ones(block.scores.shape, bool)
    if top is not None:
        is_wanted = (block.truth == 1) | (predicted > 0)
        best = np.argsort(-block.scores, axis=1, kind="stable")[:, :top]
        np.put_along_axis(is_wanted, best, True, axis=1)
    bags, labels = is_wanted.nonzero()
    columns = {
        "bag_id": _texts(result.bags.ids[block.places].tolist(), bags),
        "group": _texts(result.bags.group_names[block.places].tolist(), bags),
        "method": pa.repeat(method, len(bags)),
        "fold": np.full(len(bags), block.fold, np.int32),
        "label": _texts(result.bags.labels.names, labels),
        "truth": pa.array(block.truth[is_wanted], from_pandas=True).cast(pa.int8()),
        "score": block.scores[is_wanted],
        "probability": block.calibration.probabilities(block.scores)[is_wanted],
        "predicted": predicted[is_wanted],
    }
    return pa.table(columns).select(COLUMNS)


def _texts(texts: list[str], picks: np.ndarray) -> pa.Array:
    return pa.array(texts, pa.string()).take(picks)
