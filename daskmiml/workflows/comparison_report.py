"""The sections of a page that compares rankers."""

from collections.abc import Mapping

import numpy as np

from daskmiml.scoring.tallies import TITLES, Tally
from daskmiml.workflows.cross_validation import Evaluation
from daskmiml.workflows.page import Section, new_figure, picture

WORST_BAGS = 12


def comparison_sections(results: Mapping[str, Evaluation], label_names: list[str]) -> list[Section]:
    totals = {name: Tally.total([fold.tally for fold in result.folds]) for name, result in results.items()}
    worst = (_worst(name, result) for name, result in results.items())
    return [_methods(results), _calibration(totals), _labels(totals, label_names), *worst]


def _methods(results: Mapping[str, Evaluation]) -> Section:
    shown = ("average_precision", "one_error", "micro_f1", "macro_f1")
    figure, panels = new_figure(len(shown), height=1.1 + 0.3 * len(results))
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
    header = ["method", *TITLES.values(), "seconds"]
    return Section("Methods", text, picture(figure, "Each method's folds"), header, rows)


def _calibration(totals: Mapping[str, Tally]) -> Section:
    figure, (axes,) = new_figure(1, width=5)
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for name, tally in totals.items():
        count, said, true = tally.bins[:, tally.bins[0] >= 10]
        axes.plot(said / count, true / count, "o-", markersize=4, label=name)
    axes.set(xlabel="predicted probability", ylabel="share that is true")
    axes.legend()
    return Section("Calibration", "Probabilities on the diagonal mean what they say.", picture(figure, "Calibration"))


def _labels(totals: Mapping[str, Tally], names: list[str]) -> Section:
    figure, panels = new_figure(2)
    columns, counts = [], np.zeros(len(names))
    size, scale = 4 if len(names) < 200 else 2, "log" if len(names) > 30 else "linear"
    for method, tally in totals.items():
        hits, false, missed, _ = tally.outcomes
        counts = hits + missed
        for axes, total in zip(panels, (hits + false, counts), strict=True):
            columns.append(np.where(total > 0, hits / np.maximum(total, 1), np.nan))
            axes.plot(np.maximum(counts, 1), columns[-1], "o", markersize=size, alpha=0.6, label=method)
    for axes, title in zip(panels, ("precision", "recall"), strict=True):
        axes.set(title=title, xlabel="bags with the label", ylim=(-0.03, 1.03), xscale=scale)
    panels[0].legend()
    header = ["label", "bags", *(f"{method} {what}" for method in totals for what in ("precision", "recall"))]
    rows = [
        [names[j], f"{counts[j]:,}", *("" if np.isnan(c[j]) else f"{c[j]:.2f}" for c in columns)]
        for j in np.argsort(-counts, kind="stable")
    ]
    text = "Each dot is a label. The commonest are listed first."
    return Section("Labels", text, picture(figure, "Labels"), header, rows)


def _worst(method: str, result: Evaluation) -> Section:
    title, rows = f"Worst-ranked bags: {method}", []
    misses = sorted((miss for fold in result.folds for miss in fold.worst), key=lambda miss: miss.average_precision)
    if not misses:
        return Section(title, "Every bag was ranked perfectly.")
    for miss in misses[:WORST_BAGS]:
        key = f"{miss.key_instance} {miss.key_text[:300]}"
        rows.append([miss.bag_id, f"{miss.average_precision:.2f}", ", ".join(miss.true_labels), miss.top_label, key])
    header = ["bag", "average precision", "true labels", "top label", "its key instance"]
    return Section(title, "The key instance is the one that most carries the top label.", None, header, rows)
