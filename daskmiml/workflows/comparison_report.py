"""The sections of a page that compares rankers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from daskmiml.scoring.intervals import Estimate
from daskmiml.scoring.tallies import TITLES, Tally
from daskmiml.workflows import evaluation_tables as tables
from daskmiml.workflows.evaluation import Evaluation
from daskmiml.workflows.page import Picture, Section, new_figure, picture

PLOTTED_METRICS = ("average_precision", "one_error", "micro_f1", "macro_f1")  # the table has them all
WORST_BAGS = 12  # for each method: few enough to read through
KEY_TEXT_CHARACTERS = 300  # keeps a long passage from filling the page
LEAST_BIN_CELLS = 10  # the share that is true among fewer is mostly noise
SMALL_DOTS_FROM_LABELS = 200  # so many large dots would hide one another
LOG_SCALE_PAST_LABELS = 30  # among many labels most are rare, and would crowd at the left
MARGIN_INCHES = 1.1  # for a plot's title and axis
METHOD_INCHES = 0.3  # for a method's line of dots
PLOTTED_LABELS = 20  # the commonest get a line each; the table has them all
INTERVAL_INCHES = 0.12  # for one method's interval on one label
LABEL_CHARACTERS = 28  # keeps a long name from squeezing the plot


class LabelResults(NamedTuple):
    """One method's, for each label. Precision and recall are NaN where they would divide by zero."""

    support: np.ndarray  # the bags that have the label
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def of(cls, tally: Tally) -> "LabelResults":
        support = tally.true_positives + tally.false_negatives
        n_predicted = tally.true_positives + tally.false_positives
        return cls(
            support=support,
            precision=_share(tally.true_positives, n_predicted),
            recall=_share(tally.true_positives, support),
        )


def comparison_sections(results: Mapping[str, Evaluation]) -> list[Section]:
    first = next(iter(results.values()))
    everything = tables.with_baseline(results)
    totals = {name: Tally.total([fold.tally for fold in result.folds]) for name, result in everything.items()}
    sections = [_folds(first), _methods(everything)]
    sections.append(_table("Overall", tables.OVERALL_TEXT, tables.overall_table(everything)))
    sections.append(_label_intervals(everything))
    for name, result in results.items():
        if result.confusion is not None:
            text = "Bags, by their true class and the one that was predicted."
            sections.append(_table(f"Confusion matrix: {name}", text, tables.confusion_table(result.confusion)))
    sections += [_calibration(totals), _labels(totals, list(first.per_label))]
    if len(first.per_label) > 1:  # a single label can't be ranked badly
        sections += [_worst(name, result) for name, result in results.items()]
    return sections


def _table(title: str, text: str, table: tables.Table, plot: Picture | None = None) -> Section:
    return Section(title=title, text=text, picture=plot, header=table[0], rows=table[1:])


def _folds(result: Evaluation) -> Section:
    grouping = result.grouping
    count = f"{len(result.folds)} folds of {grouping.n_bags:,} labelled bags."
    return Section(title="Folds", text=" ".join([count, str(grouping), *result.remarks]))


def _label_intervals(results: Mapping[str, Evaluation]) -> Section:
    names = tables.commonest_labels(results)[:PLOTTED_LABELS]
    n_lines = len(results) + 1  # for each label, with a blank one
    figure, (auc_axes, precision_axes) = new_figure(2, height=MARGIN_INCHES + INTERVAL_INCHES * n_lines * len(names))
    for place, (method, result) in enumerate(results.items()):
        heights = np.arange(len(names)) + (place - (len(results) - 1) / 2) / n_lines
        measures = [result.per_label[name] for name in names]
        _plot_estimates(auc_axes, heights, [each.roc_auc for each in measures], f"C{place}", method)
        _plot_estimates(precision_axes, heights, [each.average_precision for each in measures], f"C{place}", None)
    auc_axes.axvline(0.5, color="0.7", linewidth=1, zorder=0)
    auc_axes.set_yticks(range(len(names)), [name[:LABEL_CHARACTERS] for name in names], parse_math=False)
    precision_axes.set_yticks(range(len(names)), [""] * len(names))
    for title, axes in {"ROC AUC": auc_axes, "average precision": precision_axes}.items():
        axes.set(title=title, xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=len(results), frameon=False)
    text = f"{tables.LABELS_TEXT} The lines are 95% intervals, and the commonest labels come first."
    plot = picture(figure, "The commonest labels' intervals")
    return _table("ROC AUC and average precision", text, tables.labels_table(results), plot)


def _plot_estimates(axes: Any, heights: np.ndarray, estimates: list[Estimate], color: str, name: str | None) -> None:
    axes.hlines(heights, [each.low for each in estimates], [each.high for each in estimates], color=color)
    axes.plot([each.value for each in estimates], heights, "o", color=color, markersize=4, label=name)


def _methods(results: Mapping[str, Evaluation]) -> Section:
    height = MARGIN_INCHES + METHOD_INCHES * len(results)
    metrics = [name for name in PLOTTED_METRICS if name in next(iter(results.values())).metrics]
    figure, panels = new_figure(len(metrics), height=height)
    for axes, metric in zip(panels, metrics, strict=True):
        for place, result in enumerate(results.values()):
            axes.plot(result.per_fold[metric], np.full(len(result.folds), place), "o", alpha=0.4, markersize=4)
            axes.plot(result.mean[metric], place, "k|", markersize=16)
        axes.set(title=TITLES[metric], ylim=(len(results) - 0.5, -0.5))
        tick_labels = list(results) if axes is panels[0] else [""] * len(results)
        axes.set_yticks(range(len(results)), tick_labels)
    text = "Mean ± s.d. over the folds; each dot is one. Higher is better for precision and F1, lower for the rest."
    if tables.BASELINE in results:
        text += f" {tables.BASELINE_TEXT}"
    return _table("Methods", text, tables.folds_table(results), picture(figure, "Each method's folds"))


def _calibration(totals: Mapping[str, Tally]) -> Section:
    figure, (axes,) = new_figure(1, width=5)
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for method, tally in totals.items():
        shown = tally.bin_cells >= LEAST_BIN_CELLS
        mean_probability = tally.bin_probabilities[shown] / tally.bin_cells[shown]
        share_true = tally.bin_positives[shown] / tally.bin_cells[shown]
        axes.plot(mean_probability, share_true, "o-", markersize=4, label=method)
    axes.set(xlabel="predicted probability", ylabel="share that is true")
    axes.legend()
    return Section(
        title="Calibration",
        text=f"Probabilities on the diagonal mean what they say. A dot stands for {LEAST_BIN_CELLS} or more of them.",
        picture=picture(figure, "Calibration"),
    )


def _labels(totals: Mapping[str, Tally], names: list[str]) -> Section:
    results = {method: LabelResults.of(tally) for method, tally in totals.items()}
    support = np.zeros(len(names))
    header = ["label", "bags"]
    columns = []
    for method, result in results.items():
        support = result.support  # the same for every method, since they share the folds
        header += [f"{method} precision", f"{method} recall"]
        tally = totals[method]
        hits = tally.true_positives
        columns += [_share_texts(hits, hits + tally.false_positives), _share_texts(hits, result.support)]
    rows = []
    for label in np.argsort(-support, kind="stable"):
        cells = [column[label] for column in columns]
        rows.append([names[label], f"{support[label]:,.0f}", *cells])
    return Section(
        title="Precision and recall",
        text="Of the predicted labels. Each dot is a label. The commonest are listed first.",
        picture=_labels_plot(results, len(names)),
        header=header,
        rows=rows,
    )


def _labels_plot(results: Mapping[str, LabelResults], n_labels: int) -> Picture:
    figure, (precision_axes, recall_axes) = new_figure(2)
    dot_size = 4 if n_labels < SMALL_DOTS_FROM_LABELS else 2
    scale = "log" if n_labels > LOG_SCALE_PAST_LABELS else "linear"
    for method, result in results.items():
        support = np.maximum(result.support, 1)  # a log scale has no zero
        precision_axes.plot(support, result.precision, "o", markersize=dot_size, alpha=0.6, label=method)
        recall_axes.plot(support, result.recall, "o", markersize=dot_size, alpha=0.6, label=method)
    for title, axes in {"precision": precision_axes, "recall": recall_axes}.items():
        axes.set(title=title, xlabel="bags with the label", ylim=(-0.03, 1.03), xscale=scale)
    precision_axes.legend()
    return picture(figure, "Labels")


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def _share_texts(parts: np.ndarray, wholes: np.ndarray) -> list[str]:
    """With the counts, which show how little a share of a few bags says."""
    pairs = zip(parts, wholes, strict=True)
    return [f"{part / whole:.2f} ({part:,.0f} of {whole:,.0f})" if whole else "" for part, whole in pairs]


def _worst(method: str, result: Evaluation) -> Section:
    title = f"Worst-ranked bags: {method}"
    misses = [miss for fold in result.folds for miss in fold.worst]
    if not misses:
        return Section(title=title, text="Every bag was ranked perfectly.")
    misses.sort(key=lambda miss: miss.average_precision)
    rows = []
    for miss in misses[:WORST_BAGS]:
        key = f"{miss.key_instance} {miss.key_text[:KEY_TEXT_CHARACTERS]}"
        rows.append([miss.bag_id, f"{miss.average_precision:.2f}", ", ".join(miss.true_labels), miss.top_label, key])
    return Section(
        title=title,
        text="The key instance is the one that most carries the top label.",
        header=["bag", "average precision", "true labels", "top label", "its key instance"],
        rows=rows,
    )
