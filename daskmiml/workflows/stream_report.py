"""The sections of a page that follows a stream."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskmiml.discovery.names import Discovery
from daskmiml.workflows.page import Section, new_figure, picture

NAMED_MOMENTS = 12  # of discovery, on the plot: more names would run into one another
NAME_CHARACTERS = 30  # of the names at one moment, which must fit the plot's height
MOST_TIME_BINS = 300  # more would be too narrow to see
BAGS_PER_BIN = 40  # in a short stream: the mean of fewer is mostly noise


class StreamNovelty(NamedTuple):
    """For each bag of a stream, in order."""

    novelty: np.ndarray
    flagged: np.ndarray


def stream_sections(
    novelty: np.ndarray, flagged: np.ndarray, discoveries: Mapping[str, Discovery], show: Callable[..., Any] = ", ".join
) -> list[Section]:
    """`show` turns the ids of typical rows into a cell."""
    return [_timeline(novelty, flagged, discoveries), _discovered_labels(discoveries, show)]


def stream_novelty(tables: Iterable[pa.Table]) -> StreamNovelty:
    """From a stream's results, which have a row for each listed label of each bag."""
    novelty = [np.empty(0)]  # there may be no table
    flagged = [np.empty(0)]
    for table in tables:
        is_first_of_bag = table["rank"].to_numpy() == 1
        novelty.append(table["novelty"].filter(is_first_of_bag).to_numpy())
        flagged.append(table["flagged"].filter(is_first_of_bag).to_numpy())
    return StreamNovelty(novelty=np.concatenate(novelty), flagged=np.concatenate(flagged))


def _discovered_labels(discoveries: Mapping[str, Discovery], show: Callable[..., Any]) -> Section:
    title = "Discovered labels"
    if not discoveries:
        return Section(title=title, text="None.")
    rows = [
        [name, f"{discovery.appeared:,}", f"{discovery.support:,}", show(discovery.typical_ids)]
        for name, discovery in discoveries.items()
    ]
    return Section(
        title=title,
        text="Support counts the bags that have each.",
        header=["label", "discovered after", "support", "typical bags"],
        rows=rows,
    )


def _timeline(novelty: np.ndarray, flagged: np.ndarray, discoveries: Mapping[str, Discovery]) -> Section:
    figure, (axes,) = new_figure(1)
    n_bags = len(novelty)
    if n_bags:
        n_bins = min(MOST_TIME_BINS, n_bags // BAGS_PER_BIN + 1)
        edges = np.unique(np.linspace(0, n_bags, n_bins + 1).astype(int))
        for name, values in {"mean novelty": novelty, "share flagged": flagged}.items():
            means = np.add.reduceat(values.astype(float), edges[:-1]) / np.diff(edges)
            axes.stairs(means, edges, baseline=None, label=name)
        axes.legend(loc="upper right")
    _mark_discoveries(axes, discoveries)
    axes.set(xlabel="bags seen", ylim=(0, 1))
    title = "Novelty over time"
    return Section(title=title, text="Dotted lines mark discoveries.", picture=picture(figure, title))


def _mark_discoveries(axes: Any, discoveries: Mapping[str, Discovery]) -> None:
    names_by_moment: dict[int, list[str]] = {}
    for name, discovery in discoveries.items():
        names_by_moment.setdefault(discovery.appeared, []).append(name)
    for place, (moment, names) in enumerate(names_by_moment.items()):
        axes.axvline(moment, color="0.3", linestyle=":", linewidth=1)
        if place < NAMED_MOMENTS:
            text = ", ".join(names)[:NAME_CHARACTERS]
            axes.text(moment, 0.99, text, rotation=90, ha="right", va="top", parse_math=False)
