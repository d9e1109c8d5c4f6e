"""The sections of a page that follows a stream."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from daskmiml.discovery.names import Discovery
from daskmiml.workflows.page import Section, new_figure, picture

MARKED_DISCOVERIES, TIME_BINS = 12, 300


def stream_sections(
    novelty: np.ndarray, flagged: np.ndarray, discoveries: Mapping[str, Discovery], show: Callable[..., Any] = ", ".join
) -> list[Section]:
    """`show` turns the ids of typical rows into a cell."""
    rows = [[name, f"{d.appeared:,}", f"{d.support:,}", show(d.typical_ids)] for name, d in discoveries.items()]
    header = ["label", "discovered after", "support", "typical bags"]
    found = Section("Discovered labels", "Support counts the bags that have each.", None, header, rows)
    return [_timeline(novelty, flagged, discoveries), found if rows else Section(found.title, "None.")]


def stream_novelty(tables: Iterable[pa.Table]) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's novelty and flag, from a stream's results."""
    parts = [table.select(["novelty", "flagged"]).filter(table["rank"].to_numpy() == 1) for table in tables]
    novelty, flagged = (np.concatenate([[], *(part[column].to_numpy() for part in parts)]) for column in (0, 1))
    return novelty, flagged


def _timeline(novelty: np.ndarray, flagged: np.ndarray, discoveries: Mapping[str, Discovery]) -> Section:
    figure, (axes,) = new_figure(1)
    if len(novelty):
        edges = np.unique(np.linspace(0, len(novelty), min(TIME_BINS, len(novelty) // 40 + 1) + 1).astype(int))
        for name, values in {"mean novelty": novelty, "share flagged": flagged}.items():
            means = np.add.reduceat(values.astype(float), edges[:-1]) / np.diff(edges)
            axes.stairs(means, edges, baseline=None, label=name)
        axes.legend(loc="upper right")
    moments: dict[int, list[str]] = {}
    for name, found in discoveries.items():
        moments.setdefault(found.appeared, []).append(name)
    for place, (moment, names) in enumerate(moments.items()):
        axes.axvline(moment, color="0.3", linestyle=":", linewidth=1)
        if place < MARKED_DISCOVERIES:
            axes.text(moment, 0.99, ", ".join(names)[:30], rotation=90, ha="right", va="top", parse_math=False)
    axes.set(xlabel="bags seen", ylim=(0, 1))
    return Section("Novelty over time", "Dotted lines mark discoveries.", picture(figure, "Novelty over time"))
