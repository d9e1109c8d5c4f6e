"""A stream's results as they are stored, and as they are shown: under the names that their labels have today.

What is stored never changes. It has each label's key in place of its name, and enough labels for each bag that its
list is still full after any merges and rejections.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskmiml.estimators.mupnd import BatchResult, MuPND
from daskmiml.formats.output import ranking_table
from daskmiml.kernels.offsets import places_in_bags

SCHEMA = pa.schema(
    {
        "bag_id": pa.string(),
        "rank": pa.int64(),
        "label": pa.string(),
        "score": pa.float32(),
        "predicted": pa.bool_(),
        "novelty": pa.float64(),
        "flagged": pa.bool_(),
        "probability": pa.float32(),
    }
)
STORED_SCHEMA = SCHEMA.append(pa.field("top", pa.int64()))  # the labels that were asked for, for each bag
LABEL_COLUMNS = ["score", "predicted", "probability"]  # a merged label has the highest of each


def likeliest_first(scores: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each row's columns by probability, so that the ranks agree with it, and then by score."""
    return np.lexsort((-scores, -probabilities), axis=1)


def stored_table(result: BatchResult, top: int) -> pa.Table:
    """Each bag's labels down to its last predicted one, and to the `top`th of those that can't be taken away."""
    order = likeliest_first(result.scores, result.probabilities)
    is_known = np.array(result.label_keys) == np.array(result.label_names)  # only a known label is its own key
    n_known_before = np.cumsum(is_known[order], axis=1) - is_known[order]
    is_predicted = np.take_along_axis(result.predicted > 0, order, axis=1)
    n_predicted_from_here = np.cumsum(is_predicted[:, ::-1], axis=1)[:, ::-1]
    bag, place = np.nonzero((n_known_before < top) | (n_predicted_from_here > 0))
    label = order[bag, place]
    entries = {
        "bag": bag,
        "rank": place + 1,
        "label": label,
        "score": result.scores[bag, label],
        "predicted": result.predicted[bag, label] > 0,
        "novelty": result.novelty[bag],
        "flagged": result.flagged[bag],
        "probability": result.probabilities[bag, label],
        "top": np.full(len(bag), top),
    }
    return ranking_table(entries, result.ids, result.label_keys).cast(STORED_SCHEMA)


def shown_table(stored: pa.Table, model: MuPND, followed_names: Collection[str]) -> pa.Table:
    """`followed_names` is the checkpoint's."""
    keys = stored["label"].unique()
    names = [model.label_of_key(key) for key in keys.to_pylist()]
    if "top" not in stored.column_names:  # it has names for keys, and one that can't be followed stays as it is
        pairs = zip(keys.to_pylist(), names, strict=True)
        names = [name if name or key in followed_names else key for key, name in pairs]
        stored = stored.append_column("probability", pa.nulls(len(stored), pa.float32()))
        stored = stored.append_column("top", stored["rank"])

    labels = pa.array(names, pa.string()).take(pc.index_in(stored["label"], keys))
    table = _with_column(stored, "label", labels)
    if None in names or len(set(names)) < len(names):
        table = _ranked_anew(table)
    is_listed = pc.or_(pc.less_equal(table["rank"], table["top"]), table["predicted"])
    return table.filter(is_listed).select(SCHEMA.names).cast(SCHEMA)


def _ranked_anew(table: pa.Table) -> pa.Table:
    """With one row for each bag and name, and none for a label that has no name any more."""
    # Ids may repeat in a stream, so the bags are told apart by where their ranks start.
    bags = np.cumsum(table["rank"].to_numpy() == 1)
    places = pa.table({"bag": bags, "label": table["label"], "row": np.arange(len(table))})
    for name in LABEL_COLUMNS:
        places = places.append_column(name, table[name])
    # A bag whose every stored label was rejected keeps one blank row, for its novelty.
    is_named = table["label"].is_valid().to_numpy()
    has_no_label = np.bincount(bags, is_named)[bags] == 0
    groups = places.filter(is_named | has_no_label).group_by(["bag", "label"])
    merged = groups.aggregate([("row", "min"), *((name, "max") for name in LABEL_COLUMNS)]).sort_by("row_min")

    table = table.take(merged["row_min"])
    for name in LABEL_COLUMNS:
        blank = False if name == "predicted" else None
        table = _with_column(table, name, pc.if_else(table["label"].is_valid(), merged[f"{name}_max"], blank))
    _, n_labels = np.unique(merged["bag"].to_numpy(), return_counts=True)
    return _with_column(table, "rank", pa.array(places_in_bags(n_labels) + 1, table["rank"].type))


def _with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
