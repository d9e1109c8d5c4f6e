"""A tour that needs no file and no download."""

import tempfile

import click

import daskmiml as dm
from daskmiml.cli.console import METRIC_TITLES, print_table, progress_bars, say
from daskmiml.cli.stream import report

SHOWN_BAGS = 8
KNOWN_DIGITS, TRAINING_IMAGES = 8, 800


@click.command()
@click.option("--workers", type=click.IntRange(1), default=2, help="Local worker processes.")
def demo(workers: int) -> None:
    """Rank bags of handwritten digits on a local cluster, then discover new digits in a stream."""
    from daskmiml.runtime.cluster import local_cluster

    say(f"Starting a local cluster of {workers} workers.")
    with tempfile.TemporaryDirectory() as folder, local_cluster(workers), progress_bars():
        _rank_digits(folder)
        _discover_digits()


def _rank_digits(folder: str) -> None:
    import numpy as np

    from daskmiml.data.digits import digit_bags

    truth = digit_bags()
    hidden = np.flatnonzero(np.arange(len(truth)) % 4)
    bags = truth.with_labels(truth.labels.hiding(hidden)).to_zarr(f"{folder}/digits.zarr")
    say(f"Stored {bags.summary()}.")
    say("A bag holds one to four digit images. Its labels say which digits, but not which image is which.\n")

    model = dm.AutoMIML().fit(bags)
    say(f"AutoMIML chose {model.summary()}.\n")
    scores, labels = np.asarray(model.scores_)[hidden], truth.labels[hidden]
    predicted = model.calibration_.predict(scores)
    rows: list[tuple[str, ...]] = [("unlabelled bag", "holds", "predicted", "ranking")]
    for place, bag in enumerate(bags.ids[hidden[:SHOWN_BAGS]]):
        digits = np.flatnonzero(labels[place]), np.flatnonzero(predicted[place]), np.argsort(-scores[place])
        rows.append((bag, *(" ".join(map(str, part)) for part in digits)))
    print_table(rows)
    say(f"\nOver all {len(hidden)} unlabelled bags:")
    metrics = dm.metrics.Tally.of(labels, scores, predicted).metrics()
    print_table([(title, f"{metrics[name]:.3f}") for name, title in METRIC_TITLES.items()])


def _discover_digits() -> None:
    import numpy as np

    from daskmiml.data.digits import digit_images

    images = digit_images()
    digits = np.asarray(images.labels).argmax(axis=1)
    train = np.flatnonzero(digits[:TRAINING_IMAGES] < KNOWN_DIGITS)
    model = dm.MuPND().fit(images[train], images.labels.take(train).columns(slice(KNOWN_DIGITS)))
    arriving, digits = images[TRAINING_IMAGES:].with_labels(None), digits[TRAINING_IMAGES:]
    say(f"\nMuPND has learned the digits 0 to {KNOWN_DIGITS - 1}. Now {len(arriving)} images of all ten arrive.")
    for result in model.process_stream(arriving[start : start + 100] for start in range(0, len(arriving), 100)):
        report(model, result)
    rows = [("discovered", "is mostly", "precision", "recall")]
    for name, chosen in zip(model.discoveries_, model.predict(arriving).T[KNOWN_DIGITS:] > 0, strict=True):
        digit = np.bincount(digits[chosen], minlength=1).argmax()
        rows.append(
            (name, str(digit), f"{np.mean(digits[chosen] == digit):.2f}", f"{np.mean(chosen[digits == digit]):.2f}")
        )
    say()
    print_table(rows)
