"""A ranking at a precision: which of its entries are accepted, which are to be reviewed, and what its report says."""

import numpy as np
import pyarrow as pa

from daskmiml.errors import counted
from daskmiml.scoring.entries import Entries
from daskmiml.scoring.ordering import Ranked
from daskmiml.scoring.promise import CONFIDENCE, Promise, Prospects, TrackRecord, prospects
from daskmiml.workflows.page import Picture, Section, new_figure, picture

TABLED_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
TITLE = "Precision against the share accepted"


class Acceptance:
    """Judges a ranking's blocks as they pass, and counts what it decided."""

    def __init__(self, promise: Promise, n_bags: int, *, by_label: bool) -> None:
        self.promise = promise
        self.by_label = by_label  # the ranking lists each label's best bags, and not each bag's best labels
        self.n_accepted = 0
        self.needs_review = np.zeros(n_bags, bool)

    def marked(self, table: pa.Table, ranked: Ranked) -> pa.Table:
        """The table of these entries, in which only the accepted ones are `predicted`, and others are for `review`.

        Those are the rest of the predicted ones, and the best label of a bag that got none.
        """
        accepted = are_accepted(ranked, self.promise)
        if self.by_label:
            review = ~accepted
        else:
            got_none = ~np.isin(ranked.bag, ranked.bag[accepted])
            review = (ranked.predicted & ~accepted) | (got_none & (ranked.rank == 1))
        self.n_accepted += int(accepted.sum())
        self.needs_review[ranked.bag[review]] = True
        table = table.set_column(table.column_names.index("predicted"), "predicted", pa.array(accepted))
        return table.add_column(table.column_names.index("unfamiliar") + 1, "review", pa.array(review))

    def note(self) -> str:
        accepted = f"Accepted {counted(self.n_accepted, 'label')} at a precision of {self.promise.precision:g}."
        queue = f"To review, marked in the column `review`: {counted(int(self.needs_review.sum()), 'bag')}."
        return f"{self.promise.shortfall or accepted} {queue}"


def are_accepted(entries: Ranked | Entries, promise: Promise) -> np.ndarray:
    return entries.predicted & ~entries.unfamiliar & promise.rule.accepts(entries.label, entries.probability)


def precision_section(record: TrackRecord, asked: float | None) -> Section:
    found = prospects(record)
    if found is None:
        return Section(TITLE, "Too few labels were predicted rightly for held-out bags to promise any precision.")
    rows = []
    for precision in sorted({*TABLED_PRECISIONS, asked or TABLED_PRECISIONS[0]}):
        place = found.widest(precision)
        if place is None:
            rows.append([f"{precision:g}", "none", ""])
        else:
            rows.append([f"{precision:g}", f"{found.shares[place]:.0%}", f"{found.counted_precisions[place]:.3f}"])
    text = (
        "The surest of the predicted labels are accepted first. These figures are of held-out labelled bags. "
        f"A promise holds with {CONFIDENCE:.0%} confidence, on bags like those of the fit."
    )
    header = ["precision asked for", "share of the predicted labels accepted", "precision on held-out bags"]
    plot = None if asked is None else _plot(found, asked)
    return Section(TITLE, text, picture=plot, header=header, rows=rows)


def _plot(found: Prospects, asked: float) -> Picture:
    figure, (axes,) = new_figure(1, width=6)
    axes.plot(found.shares, found.counted_precisions, label="on held-out bags")
    axes.plot(found.shares, found.promises(), label="can be promised")
    axes.axhline(asked, color="0.6", linewidth=1, linestyle="--", label="asked for")
    axes.set(xlabel="share of the predicted labels accepted", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(loc="lower center", frameon=False)
    return picture(figure, TITLE)
