"""What a notebook shows of bags. It reads no instance, and of a store's ids and text only the first few."""

from typing import TYPE_CHECKING

import numpy as np

from daskmiml.data.label_cells import NO_LABEL
from daskmiml.display import Display, Table
from daskmiml.errors import counted
from daskmiml.text.passages import TEXT_COLUMN

if TYPE_CHECKING:
    from daskmiml.data.bags import Bags

# These fill about half a screen.
SHOWN_BAGS = 5
SHOWN_LABELS = 8


def bags_display(bags: "Bags") -> Display:
    notes = []
    if len(bags.label_names) > SHOWN_LABELS:
        notes.append(f"And {counted(len(bags.label_names) - SHOWN_LABELS, 'rarer label')}.")
    if bags.encoder is not None:
        notes.append(f"Encoder: {bags.encoder}")
    return Display(bags.summary(), [_first_bags(bags), _commonest_labels(bags)], notes)


def _first_bags(bags: "Bags") -> Table:
    rows = np.arange(min(len(bags), SHOWN_BAGS))
    if len(rows) == 0:
        return []
    columns = {
        "id" if len(rows) == len(bags) else "first ids": list(map(str, bags.id_column[rows].tolist())),
        "instances": [f"{size:,}" for size in bags.offsets[rows + 1] - bags.offsets[rows]],
        "labels": [_labels_of(bags, row) for row in rows.tolist()],
    }
    if bags.groups is not None:
        columns["group"] = bags.groups[rows].tolist()
    if bags.has_text:
        columns["first passage"] = bags.carried_columns[TEXT_COLUMN][bags.offsets[rows]].tolist()
    return [list(columns), *zip(*columns.values(), strict=True)]


def _labels_of(bags: "Bags", row: int) -> str:
    if not bags.labelled[row]:
        return ""
    return ", ".join(bags.labels.names_of(row)) or NO_LABEL


def _commonest_labels(bags: "Bags") -> Table:
    counts = bags.labels.counts()
    commonest = np.argsort(-counts, kind="stable")[:SHOWN_LABELS]
    return [["label", "bags"], *([bags.label_names[label], f"{counts[label]:,}"] for label in commonest)]
