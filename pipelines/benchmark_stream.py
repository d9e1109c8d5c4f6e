"""MuPND's forest beside IsolationForest, its whole stream beside river, and its memory as the stream grows.

    python pipelines/benchmark_stream.py

Rows are made up, in the shape of yeast: 103 features and 14 labels, in batches of 1,000. One topic in twenty
rows of the stream is new. Everything runs on threads.
"""

import multiprocessing
import resource
import time

import numpy as np
from measuring import best_seconds

import daskmiml as dm
from daskmiml.discovery.detector import ForestSettings, fit_detector

FEATURES, LABELS, BATCH = 103, 14, 1000
TOPICS = np.random.default_rng(0).normal(0, 0.5, (LABELS + 1, FEATURES))


def rows(n, seed, new_share=0.05):
    rng = np.random.default_rng(seed)
    y = rng.random((n, LABELS + 1)) < [*[0.2] * LABELS, new_share]
    return (y @ TOPICS + rng.normal(size=(n, FEATURES))).astype(np.float32), y[:, :LABELS]


def forests():
    from sklearn.ensemble import IsolationForest

    (x, y), (batch, batch_y) = rows(1500, 1), rows(BATCH, 2)
    scores, batch_scores = y.astype(np.float32), batch_y.astype(np.float32)

    def fit():
        return fit_detector(x, scores, np.ones(len(x)), ForestSettings(100, 256, 0.05), 0)

    ours, peers = fit(), [IsolationForest(n_estimators=100, max_samples=256, n_jobs=jobs) for jobs in (1, -1)]
    fitting = [best_seconds(fit, repeats=7), *(best_seconds(peer.fit, np.c_[x, scores], repeats=7) for peer in peers)]
    scoring = [best_seconds(ours.novelty, batch, batch_scores, repeats=7)]
    scoring += [best_seconds(peer.score_samples, np.c_[batch, batch_scores], repeats=7) for peer in peers]
    for job, (mine, *others) in {"fit": fitting, "score": scoring}.items():
        theirs = min(others)
        print(f"forest {job}: {1000 * mine:.1f} ms, IsolationForest {1000 * theirs:.1f} ms: {theirs / mine:.1f}x")


def river_rate(learning, n_rows=3000):
    """The detector scores and learns each row. The classifiers score it and, if `learning`, learn their own answer."""
    from river import anomaly, linear_model, preprocessing

    detector = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    classifiers = [linear_model.LogisticRegression() for _ in range(LABELS)]
    for x, y in zip(*rows(300, 1, 0), strict=True):
        detector.learn_one(row := dict(enumerate(x.tolist())))
        for classifier, label in zip(classifiers, y, strict=True):
            classifier.learn_one(row, bool(label))
    stream = [dict(enumerate(x)) for x in rows(n_rows, 2)[0].tolist()]
    started = time.perf_counter()
    for row in stream:
        detector.score_one(row)
        detector.learn_one(row)
        for classifier in classifiers:
            chance = classifier.predict_proba_one(row)[True]
            if learning:
                classifier.learn_one(row, chance > 0.5)
    return n_rows / (time.perf_counter() - started)


def follow(n_rows):
    """Rows a second, peak megabytes and labels found, in a process of its own."""
    model, making = dm.MuPND().fit(*rows(1500, 1, 0)), []

    def batch(seed):
        started = time.perf_counter()
        x = rows(BATCH, seed)[0]
        making.append(time.perf_counter() - started)
        return x

    started = time.perf_counter()
    for _ in model.process_stream(map(batch, range(2, 2 + n_rows // BATCH))):
        pass
    seconds = time.perf_counter() - started - sum(making)
    return n_rows / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000, len(model.discoveries_)


def main():
    forests()
    peers = {"learning": river_rate(True), "only scoring": river_rate(False)}
    print("river:", ", ".join(f"{rate:,.0f} rows a second {way}" for way, rate in peers.items()))
    for n_rows in (200_000, 2_000_000):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rate, peak, found = pool.apply(follow, (n_rows,))
        ratios = ", ".join(f"{rate / peer:.1f}x river {way}" for way, peer in peers.items())
        print(f"{n_rows:,} rows: {rate:,.0f} a second ({ratios}), peak {peak:.0f} MB, {found} found")


if __name__ == "__main__":
    main()
