"""A tour that needs no file and no download."""

import tempfile
from typing import Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import print_table, progress_bars, say
from daskmiml.cli.stream import tell

SHOWN_BAGS = 8
KNOWN_DIGITS = 8
TRAINING_IMAGES = 800


@click.command()
@click.option("--workers", type=click.IntRange(1), default=2, help="Local worker processes.")
@options.report
@options.overwrite("report")
def demo(workers: int, report: str | None, overwrite: bool) -> None:
    """Rank bags of handwritten digits on a local cluster, then discover new digits in a stream."""
    from daskmiml.runtime.cluster import local_cluster
    from daskmiml.workflows.page import check_report, write_report

    if report:
        check_report(report, overwrite=overwrite)
    say(f"Starting a local cluster of {workers} workers.")
    with tempfile.TemporaryDirectory() as folder, local_cluster(workers), progress_bars():
        sections = _rank_digits(folder, bool(report)) + _discover_digits(bool(report))
    if report:
        write_report(report, "daskmiml on handwritten digits", sections, overwrite=overwrite)
        say(f"\nThe pictures are in {report}")


def _rank_digits(folder: str, with_report: bool) -> list[Any]:
    import numpy as np

    from daskmiml.data.digits import digit_bags
    from daskmiml.estimators.ranker import fitted
    from daskmiml.scoring.tallies import TITLES, tally_block
    from daskmiml.workflows.page import Section

    truth = digit_bags()
    hidden = np.flatnonzero(np.arange(len(truth)) % 4)
    bags = truth.with_labels(truth.labels.hiding(hidden)).to_zarr(f"{folder}/digits.zarr")
    story = "A bag holds one to four digit images. Its labels say which digits, but not which image is which."
    say(f"Stored {bags.summary()}.\n{story}")

    model = dm.AutoMIML().fit(bags)
    say(f"AutoMIML chose {model.summary()}.\n")
    scores = model.scores_[hidden]
    labels = truth.labels[hidden]
    predicted = fitted(model).calibration.predict(scores)
    header = ["unlabelled bag", "holds", "predicted", "ranking"]
    rows = []
    for place, bag in enumerate(truth.ids[hidden[:SHOWN_BAGS]]):
        digits = np.flatnonzero(labels[place]), np.flatnonzero(predicted[place]), np.argsort(-scores[place])
        rows.append([bag, *(" ".join(map(str, part)) for part in digits)])
    print_table([header, *rows])
    say(f"\nOver all {len(hidden)} unlabelled bags:")
    tally, *_ = tally_block(truth.labels.take(hidden), scores, fitted(model).calibration)
    metrics = [[TITLES[name], f"{value:.3f}"] for name, value in tally.metrics().items()]
    print_table(metrics)
    if not with_report:
        return []
    shown = [[*row, _images(truth[bag])] for row, bag in zip(rows, hidden, strict=False)]
    return [
        Section("Ranking unlabelled bags", story, None, [*header, "images"], shown),
        Section("How well", f"Over all {len(hidden)} unlabelled bags.", None, ["metric", "value"], metrics),
    ]


def _discover_digits(with_report: bool) -> list[Any]:
    import numpy as np

    from daskmiml.data.digits import digit_images
    from daskmiml.workflows.stream_report import timeline_section, topic_sections

    images = digit_images()
    digits = np.asarray(images.labels).argmax(axis=1)
    train = np.flatnonzero(digits[:TRAINING_IMAGES] < KNOWN_DIGITS)
    model = dm.MuPND().fit(images[train], images.labels.take(train).take_columns(slice(KNOWN_DIGITS)))
    arriving = images[TRAINING_IMAGES:].with_labels(None)
    digits = digits[TRAINING_IMAGES:]
    results = []
    say(f"\nMuPND has learned the digits 0 to {KNOWN_DIGITS - 1}. Now {len(arriving)} images of all ten arrive.")
    for result in model.process_stream(arriving[start : start + 100] for start in range(0, len(arriving), 100)):
        tell(model, result)
        results.append((result.novelty, result.flagged))
    rows = [("discovered", "is mostly", "precision", "recall")]
    for name, chosen in zip(model.discoveries_, model.predict(arriving).T[KNOWN_DIGITS:] > 0, strict=True):
        digit = np.bincount(digits[chosen], minlength=1).argmax()
        precision = np.mean(digits[chosen] == digit)
        recall = np.mean(chosen[digits == digit])
        rows.append((name, str(digit), f"{precision:.2f}", f"{recall:.2f}"))
    say()
    print_table(rows)
    if not with_report:
        return []
    novelty, flagged = map(np.concatenate, zip(*results, strict=True))
    topics = topic_sections(model, draw=lambda ids: _images(images[np.isin(images.ids, ids)]))
    return [*topics, timeline_section(model, novelty, flagged)]


def _images(bags: Any) -> list[Any]:
    from daskmiml.workflows.page import image

    return [image(pixels.reshape(8, 8), "a handwritten digit") for pixels in bags.instances]
