"""AutoMIML beside a set-kernel SVM: time, probabilities, predicted labels, key instances and latency.

    python pipelines/benchmark_automiml.py FOLDER

FOLDER holds the .npz sets that docs/benchmarks.md lists. Each is split 80/20: five times, or twice if it has
4,000 bags or more.
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import daskmiml as dm

SETS = (
    *("miml_scene", "miml_reuters", "miml_birds", "hja_birdsong"),
    *("protein_haloarcula", "protein_azotobacter", "reuters21578", "delicious_mil"),
)


def splits(n_bags):
    order = np.random.default_rng(0).permutation(n_bags)
    tests = np.array_split(order, 5)[: 5 if n_bags < 4000 else 2]
    return [(np.setdiff1d(order, test), np.sort(test)) for test in tests]


def set_kernel(bags):
    x = StandardScaler().fit_transform(bags.instances.astype(float)).astype(np.float32)
    sums = sp.csr_array((np.ones(len(x), np.float32), np.arange(len(x)), bags.offsets))
    kernel = np.zeros((len(bags), len(bags)))
    for rows in np.array_split(np.arange(len(x)), len(x) // 4000 + 1):
        kernel += sums[:, rows] @ (sums @ rbf_kernel(x, x[rows])).T
    return kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))


def svm_seconds(within, across, y):
    started = time.perf_counter()
    for column in y.T[y.any(axis=0)]:
        SVC(C=10, kernel="precomputed").fit(within, column).decision_function(across)
    return time.perf_counter() - started


def platt_probabilities(within, across, y):
    """Where a label is too rare to cross-validate, its frequency stands."""
    chances = np.tile(y.mean(axis=0), (len(across), 1))
    for label in np.flatnonzero(y.sum(axis=0) > 1):
        folds = int(min(5, y[:, label].sum()))
        model = CalibratedClassifierCV(SVC(C=10, kernel="precomputed"), cv=folds, ensemble=False)
        chances[:, label] = model.fit(within, y[:, label]).predict_proba(across)[:, 1]
    return chances


def quality(truth, chances, predicted):
    return np.mean((chances - truth) ** 2), dm.metrics.micro_f1(truth, predicted), dm.metrics.macro_f1(truth, predicted)


def compare(path):
    bags = dm.read(path, empty="negative")
    y, started = np.asarray(bags.labels), time.perf_counter()
    kernel = set_kernel(bags)
    kernel_seconds, rows = time.perf_counter() - started, []
    for train, test in splits(len(bags)):
        started = time.perf_counter()
        model = dm.AutoMIML().fit(bags[train])
        chances = model.predict_proba(bags[test])
        seconds = time.perf_counter() - started
        parts = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)], y[train]
        platt = platt_probabilities(*parts)
        ours, theirs = quality(y[test], chances, model.predict(bags[test])), quality(y[test], platt, platt >= 0.5)
        rows.append([(seconds, *ours), (kernel_seconds + svm_seconds(*parts), *theirs)])
    return np.mean(rows, axis=0)


def instance_accuracy(path):
    bags, truth, right = dm.read(path), np.load(path)["instance_labels"], []
    for train, test in splits(len(bags)):
        top = dm.AutoMIML().fit(bags[train]).instance_scores(bags[test]).argmax(axis=1)
        known = truth[bags[test].instance_ids]
        right.append((top == known)[known >= 0])
    return np.concatenate(right).mean()


def latency(path):
    bags = dm.read(path)
    train, test = splits(len(bags))[0]
    with tempfile.TemporaryDirectory() as folder:
        dm.AutoMIML().fit(bags[train]).save(f"{folder}/model")
        model = dm.load(f"{folder}/model")
        return np.median([timeit.timeit(lambda bag=bag: model.decision_function(bag), number=1) for bag in bags[test]])


def show(name, table):
    cells = [f"{ours:.4f} / {theirs:.4f}" for ours, theirs in table.T[1:]]
    print(f"{name:20} {table[0, 0]:5.1f} / {table[1, 0]:5.1f}", *cells, sep="   ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(f"one new bag, loaded model, miml_scene: {1000 * latency(folder / 'miml_scene.npz'):.1f} ms")
    print(f"top label right, instances of hja_birdsong: {instance_accuracy(folder / 'hja_birdsong.npz'):.1%}")
    print(f"{'AutoMIML / SVM':20} {'seconds':>13}   {'Brier':>15}   {'micro F1':>15}   {'macro F1':>15}")
    tables = []
    for name in SETS:
        tables.append(compare(folder / f"{name}.npz"))
        show(name, tables[-1])
    show("mean", np.mean(tables, axis=0))


if __name__ == "__main__":
    main()
