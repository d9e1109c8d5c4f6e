"""Rank the labels of any bags with a stream's model as it is today, which learns nothing from them."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskmiml.data.bags import Bags
from daskmiml.errors import counted
from daskmiml.estimators.mupnd import MuPND
from daskmiml.formats.documents import embedded
from daskmiml.formats.output import PART_CELLS, ranking_table, write_tables
from daskmiml.runtime.arrays import SMALL_BYTES, total_bytes
from daskmiml.runtime.progress import current_listener, enter_stage
from daskmiml.scoring.ordering import Listed, listed
from daskmiml.workflows.listing import Listing
from daskmiml.workflows.page import render
from daskmiml.workflows.stream_report import label_section, topic_sections
from daskmiml.workflows.stream_results import likeliest_first

STAGE = "Scoring"


class Scored(NamedTuple):
    ids: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(ids=self.ids[rows], scores=self.scores[rows], probabilities=self.probabilities[rows])

    def followed_by(self, other: "Scored") -> "Scored":
        return Scored(
            ids=np.concatenate([self.ids, other.ids]),
            scores=np.vstack([self.scores, other.scores]),
            probabilities=np.vstack([self.probabilities, other.probabilities]),
        )

    def table(self, entries: Listed, label_names: list[str]) -> pa.Table:
        scores = self.scores[entries.bag, entries.label]
        columns = {
            **entries._asdict(),
            "score": scores,
            "predicted": scores > 0,
            "probability": self.probabilities[entries.bag, entries.label],
        }
        return ranking_table(columns, self.ids, label_names)


def write_tags(model: MuPND, bags: Bags, listing: Listing) -> None:
    """Write the ranking, a block of bags at a time, and the report if there is to be one."""
    names = model.label_names_
    counts: Counter[str] = Counter()

    def counted_blocks() -> Iterator[Scored]:
        for scored in _scored_blocks(model, bags):
            n_predicted = np.count_nonzero(scored.scores > 0, axis=0)
            counts.update(dict(zip(names, n_predicted.tolist(), strict=True)))
            yield scored

    if listing.per_label:
        write_tables([_best_bags(counted_blocks(), names, listing.per_label)], listing.out)
    else:
        write_tables((_best_labels(scored, names, listing.top) for scored in counted_blocks()), listing.out)
    if listing.report:
        sections = [*topic_sections(model), label_section(model, counts, len(bags))]
        with listing.report.writing() as file:
            file.write(render(f"The labels of {counted(len(bags), 'bag')}", sections))


def _scored_blocks(model: MuPND, bags: Bags) -> Iterator[Scored]:
    """A block's scores fit in memory, and so do its instances, since documents are embedded into it."""
    n_fitting = SMALL_BYTES * len(bags) // total_bytes(bags.instance_column)
    size = max(min(n_fitting, PART_CELLS // len(model.label_names_)), 1)
    listener = current_listener()
    for start in range(0, len(bags), size):
        block = embedded(bags[start : start + size])
        enter_stage(STAGE)
        yield Scored(ids=block.ids, scores=model.decision_function(block), probabilities=model.predict_proba(block))
        if listener:
            listener(STAGE, start + len(block), len(bags))


def _best_labels(scored: Scored, names: list[str], top: int) -> pa.Table:
    order = likeliest_first(scored.scores, scored.probabilities)
    return scored.table(listed(order, scored.scores > 0, top), names)


def _best_bags(blocks: Iterator[Scored], names: list[str], top: int) -> pa.Table:
    """Each label's `top` bags. Of equally likely ones the higher score leads, and then the earlier bag."""

    def each_labels_best(scored: Scored) -> np.ndarray:
        return likeliest_first(scored.scores.T, scored.probabilities.T)[:, :top]

    def keep_the_best(first: Scored, second: Scored) -> Scored:
        both = first.followed_by(second)
        return both.take(np.unique(each_labels_best(both)))

    best = reduce(keep_the_best, blocks)
    order = each_labels_best(best)
    label, place = np.indices(order.shape).reshape(2, -1)
    return best.table(Listed(bag=order.ravel(), rank=place + 1, label=label), names)
