"""A page that shows where the evidence is: for each label its likeliest bags, and their key instances.

A corpus may have a million bags and thousands of labels, so the page shows a bounded selection and says so.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.display import shortened
from daskmiml.errors import counted
from daskmiml.estimators.fitted import Fitted
from daskmiml.members.member import largest
from daskmiml.runtime.arrays import Array
from daskmiml.scoring.entries import Entries
from daskmiml.scoring.promise import Promise
from daskmiml.storage.files import Output
from daskmiml.workflows.accepting import are_accepted, precision_section
from daskmiml.workflows.evidence_plots import Scored, heat_map, timeline
from daskmiml.workflows.instance_table import scored_blocks
from daskmiml.workflows.page import Card, Picture, Section, render
from daskmiml.workflows.places import find_positions, find_times

# These keep the page to a few megabytes, and to what a reader will look through.
MOST_CARDS = 48
MOST_LABELS = 12  # that get cards
MOST_BAGS_OF_A_LABEL = 12
MOST_TABLE_ROWS = 200
KEY_INSTANCES = 3  # of each bag
KEY_WORDS = 5
MOST_CARRIED_COLUMNS = 8
MOST_CHARACTERS = 600  # of a cell: about a paragraph


class LabelCounts(NamedTuple):
    """For each label, over the listed entries."""

    n_predicted: np.ndarray
    highest_probability: np.ndarray
    order: np.ndarray  # the labels that have entries, the most often predicted first


def write_evidence_report(
    fitted: Fitted,
    bags: Bags,
    entries: Entries,
    label_names: list[str],
    notes: list[str],
    output: Output,
    promise: Promise | None,
) -> None:
    if promise is not None:  # so that it agrees with the ranking
        entries = entries._replace(predicted=are_accepted(entries, promise))
    counts = _label_counts(entries, len(label_names))
    shown_labels = counts.order[:MOST_LABELS]
    n_bags_each = min(MOST_CARDS // len(shown_labels), MOST_BAGS_OF_A_LABEL)
    sections = [_overview(bags, counts, label_names, notes)]
    if fitted.track_record is not None:
        sections.append(precision_section(fitted.track_record, None if promise is None else promise.precision))
    if entries.unfamiliar.any():
        sections.append(_unfamiliar_bags(bags, entries))
    for label in shown_labels:
        own = entries.take(entries.label == label)
        likeliest = own.take(np.argsort(-own.probability, kind="stable")[:n_bags_each])
        text = (
            f"The likeliest {len(likeliest.bag):,} of the {counted(len(own.bag), 'bag')} listed for this label, "
            "each with its key instances."
        )
        cards = _cards(fitted, bags, likeliest, label_names[label])
        sections.append(Section(label_names[label], text, cards=cards))
    with output.writing() as file:
        file.write(render("Where the evidence is", sections))


def _label_counts(entries: Entries, n_labels: int) -> LabelCounts:
    n_predicted = np.bincount(entries.label[entries.predicted], minlength=n_labels)
    highest = np.zeros(n_labels, np.float32)
    np.maximum.at(highest, entries.label, entries.probability)
    order = np.lexsort((-highest, -n_predicted))
    return LabelCounts(n_predicted=n_predicted, highest_probability=highest, order=order[np.isin(order, entries.label)])


def _overview(bags: Bags, counts: LabelCounts, label_names: list[str], notes: list[str]) -> Section:
    text = (
        f"{counted(len(bags), 'bag')} with {counted(len(bags.instance_column), 'instance')} in all. An instance's "
        "score is its own evidence for a label, times the probability that its bag has the label. In a picture, each "
        "cell shows the highest score in it, rings mark the key instances, and a label's bags share one scale."
    )
    if len(counts.order) > MOST_LABELS:
        text += f" Of the {len(counts.order):,} labels in the ranking, the first {MOST_LABELS} are shown below."
    rows = [
        [label_names[label], f"{counts.n_predicted[label]:,}", f"{counts.highest_probability[label]:.3f}"]
        for label in counts.order[:MOST_TABLE_ROWS]
    ]
    header = ["label", "listed bags that are predicted", "highest probability"]
    return Section("Labels", " ".join([text, *notes]), header=header, rows=rows)


def _unfamiliar_bags(bags: Bags, entries: Entries) -> Section:
    rows = np.unique(entries.bag[entries.unfamiliar]).astype(np.int64)
    shown = rows[:MOST_TABLE_ROWS]
    text = f"The model can say little of a bag unlike all the labelled ones. Here are {len(shown):,} of {len(rows):,}."
    return Section("Unfamiliar bags", text, header=["bag"], rows=[[bag_id] for bag_id in _texts(bags.id_column, shown)])


def _cards(fitted: Fitted, bags: Bags, entries: Entries, label_name: str) -> list[Card]:
    """One for each entry. They are all of one label."""
    shown = bags[entries.bag]
    renumbered = entries._replace(bag=np.arange(len(shown)))
    scores = np.concatenate([part.score for part in scored_blocks(fitted, shown, renumbered)])
    highest = float(scores.max()) or 1.0
    cards = []
    for place, own_scores in enumerate(np.split(scores, shown.offsets[1:-1])):
        bag = shown[place]
        keys = np.argsort(-own_scores, kind="stable")[:KEY_INSTANCES]
        verdict = "predicted" if entries.predicted[place] else "not predicted"
        if entries.unfamiliar[place]:
            verdict += ", and unfamiliar"
        carried_names = list(bag.carried_columns)[:MOST_CARRIED_COLUMNS]
        columns = [
            _texts(bag.instance_id_column, keys),
            [f"{score:.3f}" for score in own_scores[keys]],
            *(_texts(bag.carried_columns[name], keys) for name in carried_names),
        ]
        words = largest(fitted.member.key_words(bag, int(entries.label[place])), KEY_WORDS)
        said = f" Words that counted: {', '.join(word for word, _ in words)}." if words else ""
        size = counted(len(own_scores), "instance")
        card = Card(
            title=bag.ids[0],
            text=f"Probability {entries.probability[place]:.3f}, {verdict}. {size}.{said}",
            pictures=_pictures(bag, Scored(scores=own_scores, keys=keys, highest=highest), label_name),
            header=["instance", "score", *carried_names],
            rows=[list(row) for row in zip(*columns, strict=True)],
        )
        cards.append(card)
    return cards


def _pictures(bag: Bags, scored: Scored, label_name: str) -> list[Picture]:
    if len(scored.scores) == 1:
        return []
    columns = {name: partial(_cells, column) for name, column in bag.carried_columns.items()}
    description = f"{label_name} in {bag.ids[0]}"
    pictures = []
    if positions := find_positions(columns):
        pictures.append(heat_map(positions, scored, description))
    times = find_times(columns)
    is_a_documents_date = times and bag.has_text and len(np.unique(times.starts)) == 1
    if times and not is_a_documents_date:
        pictures.append(timeline(times, scored, description))
    return pictures


def _cells(column: Array) -> list[str]:
    return np.asarray(column).tolist()


def _texts(column: Array, rows: np.ndarray) -> list[str]:
    return [shortened(str(cell), MOST_CHARACTERS) for cell in column[rows].tolist()]
