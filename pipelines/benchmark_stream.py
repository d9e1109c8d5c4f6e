"""MuPND's forest beside IsolationForest, its whole stream beside river, and its memory as the stream grows.

    python pipelines/benchmark_stream.py

Rows are made up, in the shape of yeast: 103 features and 14 labels, in batches of 1,000. Three new topics
begin one after another, each in one row of fifty and together with known labels. Everything runs on threads.
"""

import multiprocessing
import resource
import time
from typing import NamedTuple

import numpy as np
from measuring import best_seconds

import daskmiml as dm
from daskmiml.discovery.detector import fit_detector
from daskmiml.discovery.settings import ForestSettings

# The shape of yeast
N_FEATURES = 103
N_LABELS = 14
TRAINING_ROWS = 1500

BATCH_ROWS = 1000
LABEL_SHARE = 0.2  # of the rows, that have each known label
NEW_SHARE = 0.02  # of the stream's rows, that have each new topic once it has begun
ONSETS = np.array([0.0, 0.3, 0.6])  # of the new topics, as shares of the stream
NEW_SPREAD = 1.0
TOPIC_SPREAD = 0.5  # of each feature, beside noise of 1
SPREADS = np.array([TOPIC_SPREAD] * N_LABELS + [NEW_SPREAD] * len(ONSETS))
TOPICS = SPREADS[:, None] * np.random.default_rng(0).normal(size=(len(SPREADS), N_FEATURES))
FOREST = ForestSettings(n_trees=100, tree_rows=256, false_alarm_rate=0.05)  # MuPND's defaults
REPEATS = 7  # a forest takes milliseconds, so a single timing is noisy
RIVER_TRAINING_ROWS = 300  # river goes a row at a time, so it gets fewer
RIVER_STREAM_ROWS = 3000
STREAM_LENGTHS = (200_000, 2_000_000)  # ten times apart, to show whether memory grows
TRAINING_SEED = 1
STREAM_SEED = 2


class StreamRun(NamedTuple):
    rows_per_second: float
    peak_megabytes: float
    n_discovered: int
    n_themes: int


def made_up_rows(n_rows, seed, progress=-1.0):
    """The rows, and their known labels. `progress` is the share of the stream that has gone by."""
    rng = np.random.default_rng(seed)
    shares = [LABEL_SHARE] * N_LABELS + list(NEW_SHARE * (progress >= ONSETS))
    has_topic = rng.random((n_rows, len(TOPICS))) < shares
    x = has_topic @ TOPICS + rng.normal(size=(n_rows, N_FEATURES))
    return x.astype(np.float32), has_topic[:, :N_LABELS]


def compare_forests():
    from sklearn.ensemble import IsolationForest

    x, y = made_up_rows(TRAINING_ROWS, TRAINING_SEED)
    batch, batch_y = made_up_rows(BATCH_ROWS, STREAM_SEED)
    scores = y.astype(np.float32)
    batch_scores = batch_y.astype(np.float32)
    peers = [IsolationForest(n_estimators=FOREST.n_trees, max_samples=FOREST.tree_rows, n_jobs=n) for n in (1, -1)]

    def fit():
        return fit_detector(x, scores, scores.max(axis=1), np.ones(len(x)), FOREST, seed=0).detector

    detector = fit()
    ours = best_seconds(fit, repeats=REPEATS)
    theirs = min(best_seconds(peer.fit, np.c_[x, scores], repeats=REPEATS) for peer in peers)
    print_forest_times("fit", ours, theirs)

    ours = best_seconds(detector.novelty, batch, batch_scores, batch_scores.max(axis=1), repeats=REPEATS)
    theirs = min(best_seconds(peer.score_samples, np.c_[batch, batch_scores], repeats=REPEATS) for peer in peers)
    print_forest_times("score", ours, theirs)


def print_forest_times(job, ours, theirs):
    print(f"forest {job}: {1000 * ours:.1f} ms, IsolationForest {1000 * theirs:.1f} ms: {theirs / ours:.1f}x")


def as_river_rows(x):
    return [dict(enumerate(row)) for row in x.tolist()]


def river_rate(learning):
    """The detector scores and learns each row. The classifiers score it and, if `learning`, learn their own answer."""
    from river import anomaly, linear_model, preprocessing

    detector = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    classifiers = [linear_model.LogisticRegression() for _ in range(N_LABELS)]
    x, y = made_up_rows(RIVER_TRAINING_ROWS, TRAINING_SEED)
    for row, labels in zip(as_river_rows(x), y, strict=True):
        detector.learn_one(row)
        for classifier, label in zip(classifiers, labels, strict=True):
            classifier.learn_one(row, bool(label))

    x, _ = made_up_rows(RIVER_STREAM_ROWS, STREAM_SEED)
    stream = as_river_rows(x)
    started = time.perf_counter()
    for row in stream:
        detector.score_one(row)
        detector.learn_one(row)
        for classifier in classifiers:
            probability = classifier.predict_proba_one(row)[True]
            if learning:
                classifier.learn_one(row, probability > 0.5)
    return len(stream) / (time.perf_counter() - started)


def run_stream(n_rows):
    """For a process of its own, so that the peak memory is this stream's. Making up the rows isn't timed."""
    x, y = made_up_rows(TRAINING_ROWS, TRAINING_SEED)
    model = dm.MuPND().fit(x, y)
    making_seconds = []

    def make_batch(number):
        started = time.perf_counter()
        batch, _ = made_up_rows(BATCH_ROWS, STREAM_SEED + number, progress=number * BATCH_ROWS / n_rows)
        making_seconds.append(time.perf_counter() - started)
        return batch

    started = time.perf_counter()
    for _ in model.process_stream(map(make_batch, range(n_rows // BATCH_ROWS))):
        pass
    seconds = time.perf_counter() - started - sum(making_seconds)
    return StreamRun(
        rows_per_second=n_rows / seconds,
        peak_megabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
        n_discovered=len(model.discoveries_),
        n_themes=len(model.themes_),
    )


def main():
    compare_forests()
    river_rates = {"learning": river_rate(learning=True), "only scoring": river_rate(learning=False)}
    print("river:", ", ".join(f"{rate:,.0f} rows a second {way}" for way, rate in river_rates.items()))
    for n_rows in STREAM_LENGTHS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            run = pool.apply(run_stream, (n_rows,))
        ratios = ", ".join(f"{run.rows_per_second / rate:.1f}x river {way}" for way, rate in river_rates.items())
        speed = f"{run.rows_per_second:,.0f} a second ({ratios})"
        found = f"{run.n_discovered} labels and {run.n_themes} themes found"
        print(f"{n_rows:,} rows: {speed}, peak {run.peak_megabytes:.0f} MB, {found}")


if __name__ == "__main__":
    main()
