"""The rankers' average precision beside three scikit-learn recipes, with 80% and with 10% of the bags labelled.

    python pipelines/benchmark_accuracy.py FOLDER

FOLDER holds the .npz sets that docs/benchmarks.md lists. The peer of each case is the recipe that did best on its
test bags: extra trees or an SVM on each feature's mean, maximum and minimum, or an SVM on the set kernel.
"""

import argparse
from pathlib import Path

import numpy as np
from benchmark_automiml import SETS, set_kernel
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import daskmiml as dm

SHARES, COSTS = (0.8, 0.1), (1, 10)
OURS = {
    "AutoMIML": lambda bags, test: dm.AutoMIML().fit(bags).scores_[test],
    "test bags unseen": lambda bags, test: dm.AutoMIML().fit(bags[bags.labelled]).decision_function(bags[test]),
    "MarkovMIML": lambda bags, test: dm.MarkovMIML().fit(bags).scores_[test],
}


def pooled(bags):
    x, starts = bags.instances.astype(float), bags.offsets[:-1]
    means = np.add.reduceat(x, starts) / bags.sizes[:, None]
    return scale(np.hstack([means, np.maximum.reduceat(x, starts), np.minimum.reduceat(x, starts)]))


def recipe_scores(features, kernels, y, train, test):
    trees = ExtraTreesRegressor(200, max_features="sqrt", n_jobs=-1, random_state=0)
    yield trees.fit(features[train], y[train]).predict(features[test])
    for kernel in kernels:
        within, across = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
        for cost in COSTS:
            scores = np.full(y[test].shape, -9.0)
            for label in np.flatnonzero(np.ptp(y[train], axis=0)):
                svm = SVC(C=cost, kernel="precomputed").fit(within, y[train, label])
                scores[:, label] = svm.decision_function(across)
            yield scores


def cases(path):
    """For each share, the best peer's average precision and then ours."""
    bags = dm.read(path, empty="negative")
    y, features = np.asarray(bags.labels), pooled(bags)
    kernels = rbf_kernel(features), set_kernel(bags)
    for share in SHARES:
        precisions = []
        for seed in range(3 if len(bags) < 4000 else 1):
            train, test = np.split(np.random.default_rng(seed).permutation(len(bags)), [int(share * len(bags))])
            shown = bags.with_labels(bags.labels, np.isin(np.arange(len(bags)), train))
            scores = [*recipe_scores(features, kernels, y, train, test), *(rank(shown, test) for rank in OURS.values())]
            precisions.append([dm.metrics.average_precision(y[test], each) for each in scores])
        peers, ours = np.split(np.mean(precisions, axis=0), [-len(OURS)])
        print(f"{path.stem:20} {share:4.0%}", *(f"{value:16.3f}" for value in (peers.max(), *ours)), flush=True)
        yield peers.max(), *ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(" " * 25, *(f"{name:>16}" for name in ("best peer", *OURS)))
    peer, *columns = np.transpose([case for name in SETS for case in cases(folder / f"{name}.npz")])
    for name, ours in zip(OURS, columns, strict=True):
        gains = ours - peer
        cut = np.mean(gains / (1 - peer))
        print(f"{name}: AP {gains.mean():+.3f}, worst {gains.min():+.3f}, 1 - AP cut by {cut:.1%}")


if __name__ == "__main__":
    main()
