"""The sections of a page that follows a stream: what it has found, how it has drifted, and then its results."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskmiml.discovery.names import Discovery
from daskmiml.errors import counted
from daskmiml.estimators.mupnd import MuPND
from daskmiml.workflows.page import Card, Picture, Section, new_figure, picture, render
from daskmiml.workflows.stream_wording import examples_of, facts_of, shift_sentence, summary_of

SHOWN_EXAMPLES = 6  # for each topic: enough to name it, with the next still in sight
NAMED_MOMENTS = 12  # of discovery, on the plot: more names would run into one another
NAME_CHARACTERS = 30  # of the names at one moment, which must fit the plot's height
MOST_TIME_BINS = 300  # more would be too narrow to see
BAGS_PER_BIN = 40  # in a short stream: the mean of fewer is mostly noise

Draw = Callable[[list[str]], list[Picture]]  # the bags that have these ids


class Tally(NamedTuple):
    """Of all the results of a stream."""

    novelty: np.ndarray  # for each bag, in order
    flagged: np.ndarray
    n_predicted: Counter[str]  # bags, by label

    @classmethod
    def of(cls, tables: Iterable[pa.Table]) -> "Tally":
        """The tables have a row for each listed label of each bag."""
        novelty = [np.empty(0)]  # there may be no table
        flagged = [np.empty(0)]
        n_predicted: Counter[str] = Counter()
        for table in tables:
            is_first_of_bag = table["rank"].to_numpy() == 1
            novelty.append(table["novelty"].filter(is_first_of_bag).to_numpy())
            flagged.append(table["flagged"].filter(is_first_of_bag).to_numpy())
            n_predicted.update(table["label"].filter(table["predicted"]).to_pylist())
        return cls(novelty=np.concatenate(novelty), flagged=np.concatenate(flagged), n_predicted=n_predicted)


def render_stream(model: MuPND, tables: Iterable[pa.Table]) -> bytes:
    tally = Tally.of(tables)
    sections = [
        *topic_sections(model),
        _drift_section(model),
        label_section(model, tally.n_predicted, len(tally.novelty)),
        timeline_section(model, tally.novelty, tally.flagged),
    ]
    return render(f"A stream of {counted(model.n_seen_, 'bag')}", sections)


def topic_sections(model: MuPND, draw: Draw | None = None) -> list[Section]:
    """The discovered labels, and the themes if there are any."""
    about_labels = (
        "Topics that the known labels don't account for. "
        "Name one with daskmiml labels STATE --rename LABEL NAME, or use --merge or --reject."
    )
    about_themes = (
        "New clusters inside one known label. They become labels only with daskmiml labels STATE --promote THEME."
    )
    labels = [_card(name, found, draw) for name, found in model.discoveries_.items()]
    themes = [_card(name, found, draw) for name, found in model.themes_.items()]
    sections = [Section(title="Discovered labels", text=about_labels if labels else "None.", cards=labels)]
    if themes:
        sections.append(Section(title="Themes", text=about_themes, cards=themes))
    return sections


def label_section(model: MuPND, n_predicted: Counter[str], n_bags: int) -> Section:
    discovered = model.discoveries_

    def row(name: str) -> list[str]:
        kind = "discovered" if name in discovered else "known"
        return [name, kind, f"{n_predicted[name]:,}", f"{n_predicted[name] / max(n_bags, 1):.1%}"]

    commonest_first = sorted(model.label_names_, key=lambda name: -n_predicted[name])
    return Section(
        title="All labels",
        text="The bags that were predicted to have each, when they were scored.",
        header=["label", "kind", "bags", "share"],
        rows=list(map(row, commonest_first)),
    )


def _card(name: str, found: Discovery, draw: Draw | None) -> Card:
    facts = facts_of(found)
    examples = examples_of(found)
    if not examples:
        facts["typical bags"] = ", ".join(found.typical_ids)
    return Card(
        title=name,
        text=summary_of(found),
        facts=facts,
        pictures=draw(found.typical_ids) if draw else [],
        header=["typical bag", "title or passage"] if examples else [],
        rows=[[bag, text] for bag, text in islice(examples.items(), SHOWN_EXAMPLES)],
    )


def _drift_section(model: MuPND) -> Section:
    title = "Drift"
    sentences = [f"{shift_sentence(model.shift_).capitalize()}."] if model.shift_ else []
    if not model.drift_:
        return Section(title=title, text=" ".join(sentences) or "None.")
    sentences.append("These known labels have become clearly more or less common.")
    return Section(
        title=title,
        text=" ".join(sentences),
        header=["label", "times as common as in training"],
        rows=[[name, f"{factor:.2f}"] for name, factor in model.drift_.items()],
    )


def timeline_section(model: MuPND, novelty: np.ndarray, flagged: np.ndarray) -> Section:
    figure, (axes,) = new_figure(1)
    n_bags = len(novelty)
    if n_bags:
        n_bins = min(MOST_TIME_BINS, n_bags // BAGS_PER_BIN + 1)
        edges = np.unique(np.linspace(0, n_bags, n_bins + 1).astype(int))
        for name, values in {"mean novelty": novelty, "share flagged": flagged}.items():
            means = np.add.reduceat(values.astype(float), edges[:-1]) / np.diff(edges)
            axes.stairs(means, edges, baseline=None, label=name)
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    _mark_discoveries(axes, model.discoveries_ | model.themes_)
    axes.set(xlabel="bags seen", ylim=(0, 1))
    title = "Novelty over time"
    return Section(title=title, text="Dotted lines mark discoveries and themes.", picture=picture(figure, title))


def _mark_discoveries(axes: Any, discoveries: Mapping[str, Discovery]) -> None:
    names_by_moment: dict[int, list[str]] = {}
    for name, discovery in discoveries.items():
        names_by_moment.setdefault(discovery.appeared, []).append(name)
    for place, (moment, names) in enumerate(names_by_moment.items()):
        axes.axvline(moment, color="0.3", linestyle=":", linewidth=1)
        if place < NAMED_MOMENTS:
            printable = filter(str.isprintable, ", ".join(names))  # a control character would break the picture
            text = "".join(printable)[:NAME_CHARACTERS]
            axes.text(moment, 0.99, text, rotation=90, ha="right", va="top", parse_math=False)
