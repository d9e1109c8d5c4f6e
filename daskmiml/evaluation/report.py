"""Results as one HTML page that needs no network. The template escapes all text, and plots are embedded images."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import IO, Any, NamedTuple

import jinja2
import numpy as np
import pyarrow as pa

from daskmiml.errors import require
from daskmiml.evaluation.cross_validation import Evaluation
from daskmiml.scoring.metrics import TITLES, Tally
from daskmiml.storage.files import check_file, replacing
from daskmiml.stream.names import Discovery

MARK = b'<meta name="generator" content="daskmiml">'
WORST_BAGS, MARKED_DISCOVERIES, TIME_BINS = 12, 12, 300


class Picture(NamedTuple):
    source: str
    description: str


class Section(NamedTuple):
    title: str
    text: str
    picture: Picture | None = None
    header: list[str] | None = None
    rows: list[list[Any]] | None = None  # a cell is text, or a list of pictures


def check_report(path: str | Path, *, overwrite: bool) -> None:
    """Before the work, so that a missing extra or a bad path doesn't waste it."""
    require("matplotlib", "report")

    def is_report(file: IO[bytes]) -> bool:
        return MARK in file.read(500)

    check_file(path, "report", is_report, overwrite=overwrite)


def write_report(path: str | Path, title: str, sections: list[Section], *, overwrite: bool = False) -> None:
    check_report(path, overwrite=overwrite)
    template = jinja2.Template(files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    with replacing(path) as file:
        file.write(template.render(title=title, sections=sections).encode())


def comparison_sections(results: Mapping[str, Evaluation], label_names: list[str]) -> list[Section]:
    totals = {name: Tally.total([fold.tally for fold in result.folds]) for name, result in results.items()}
    sections = [_methods(results), _calibration(totals), _labels(totals, label_names)]
    for name, result in results.items():
        misses = sorted((miss for fold in result.folds for miss in fold.worst), key=lambda miss: miss[0])[:WORST_BAGS]
        rows = [
            [
                m.bag_id,
                f"{m.average_precision:.2f}",
                ", ".join(m.true_labels),
                m.top_label,
                f"{m.key_instance} {m.key_text[:300]}",
            ]
            for m in misses
        ]
        header = ["bag", "average precision", "true labels", "top label", "its key instance"]
        text = (
            "The key instance is the one that most carries the top label."
            if rows
            else "Every bag was ranked perfectly."
        )
        sections.append(Section(f"Worst-ranked bags: {name}", text, None, header if rows else None, rows))
    return sections


def stream_sections(
    novelty: np.ndarray, flagged: np.ndarray, discoveries: Mapping[str, Discovery], show: Any = ", ".join
) -> list[Section]:
    """`show` turns the ids of typical rows into a cell."""
    figure, (axes,) = _figure(1)
    edges = np.unique(np.linspace(0, len(novelty), min(TIME_BINS, len(novelty) // 40 + 1) + 1).astype(int))
    for values, name in ((novelty, "mean novelty"), (flagged, "share flagged")) if len(novelty) else ():
        axes.stairs(
            np.add.reduceat(values.astype(float), edges[:-1]) / np.diff(edges), edges, baseline=None, label=name
        )
    moments: dict[int, list[str]] = {}
    for name, found in discoveries.items():
        moments.setdefault(found.appeared, []).append(name)
    for place, (moment, names) in enumerate(moments.items()):
        axes.axvline(moment, color="0.3", linestyle=":", linewidth=1)
        if place < MARKED_DISCOVERIES:
            axes.text(moment, 0.99, ", ".join(names)[:30], rotation=90, ha="right", va="top", parse_math=False)
    axes.set(xlabel="bags seen", ylim=(0, 1))
    if len(novelty):
        axes.legend(loc="upper right")
    rows = [[name, f"{d.appeared:,}", f"{d.support:,}", show(d.typical_ids)] for name, d in discoveries.items()]
    header = ["label", "discovered after", "support", "typical bags"]
    return [
        Section("Novelty over time", "Dotted lines mark discoveries.", _picture(figure, "Novelty over time")),
        Section(
            "Discovered labels",
            "Support counts the bags that have each." if rows else "None.",
            None,
            header if rows else None,
            rows,
        ),
    ]


def stream_novelty(tables: Iterable[pa.Table]) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's novelty and flag, from a stream's results."""
    parts = [table.select(["novelty", "flagged"]).filter(table["rank"].to_numpy() == 1) for table in tables]
    novelty, flagged = (
        np.concatenate([np.zeros(0), *(part[column].to_numpy() for part in parts)]) for column in (0, 1)
    )
    return novelty, flagged


def image(pixels: np.ndarray, description: str) -> Picture:
    buffer = io.BytesIO()
    require("matplotlib.image", "report").imsave(buffer, np.kron(pixels, np.ones((4, 4))), cmap="gray_r", format="png")
    return Picture("data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode(), description)


def _methods(results: Mapping[str, Evaluation]) -> Section:
    shown = ("average_precision", "one_error", "micro_f1", "macro_f1")
    figure, panels = _figure(len(shown), height=1.1 + 0.3 * len(results))
    for axes, metric in zip(panels, shown, strict=True):
        for place, result in enumerate(results.values()):
            axes.plot(result.per_fold[metric], np.full(len(result.folds), place), "o", alpha=0.4, markersize=4)
            axes.plot(result.mean[metric], place, "k|", markersize=16)
        axes.set(title=TITLES[metric], ylim=(len(results) - 0.5, -0.5))
        axes.set_yticks(range(len(results)), list(results) if axes is panels[0] else [""] * len(results))
    rows = [
        [name, *(f"{r.mean[m]:.3f}±{r.std[m]:.3f}" for m in TITLES), f"{r.seconds:.1f}"] for name, r in results.items()
    ]
    text = "Each dot is a fold. Higher is better for average precision and F1, lower for the rest."
    return Section(
        "Methods", text, _picture(figure, "Each method's folds"), ["method", *TITLES.values(), "seconds"], rows
    )


def _calibration(totals: Mapping[str, Tally]) -> Section:
    figure, (axes,) = _figure(1, width=5)
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for name, tally in totals.items():
        count, said, true = tally.bins[:, tally.bins[0] >= 10]
        axes.plot(said / count, true / count, "o-", markersize=4, label=name)
    axes.set(xlabel="predicted probability", ylabel="share that is true")
    axes.legend()
    return Section("Calibration", "Probabilities on the diagonal mean what they say.", _picture(figure, "Calibration"))


def _labels(totals: Mapping[str, Tally], names: list[str]) -> Section:
    figure, panels = _figure(2)
    columns, counts = [], np.zeros(len(names))
    for method, tally in totals.items():
        hits, false, missed, _ = tally.outcomes
        counts = hits + missed
        for axes, total in zip(panels, (hits + false, counts), strict=True):
            columns.append(np.where(total > 0, hits / np.maximum(total, 1), np.nan))
            axes.plot(
                np.maximum(counts, 1),
                columns[-1],
                "o",
                markersize=4 if len(names) < 200 else 2,
                alpha=0.6,
                label=method,
            )
    for axes, title in zip(panels, ("precision", "recall"), strict=True):
        axes.set(
            title=title, xlabel="bags with the label", ylim=(-0.03, 1.03), xscale="log" if len(names) > 30 else "linear"
        )
    panels[0].legend()
    header = ["label", "bags", *(f"{method} {what}" for method in totals for what in ("precision", "recall"))]
    rows = [
        [names[j], f"{counts[j]:,}", *("" if np.isnan(c[j]) else f"{c[j]:.2f}" for c in columns)]
        for j in np.argsort(-counts, kind="stable")
    ]
    return Section(
        "Labels", "Each dot is a label. The commonest are listed first.", _picture(figure, "Labels"), header, rows
    )


def _figure(n_panels: int, width: float = 10, height: float = 3.4) -> tuple[Any, list[Any]]:
    figure = require("matplotlib.figure", "report").Figure((width, height), layout="constrained")
    panels = list(figure.subplots(1, n_panels, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _picture(figure: Any, description: str) -> Picture:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the table beside the plot has the name in full
        figure.savefig(buffer, format="svg")
    return Picture("data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode(), description)
