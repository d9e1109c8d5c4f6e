"""The experiment of the MuPND paper: three labels of yeast are hidden, and arrive in one buffer.

    python pipelines/mupnd_paper.py FOLDER [--draws 20] [--part precision|radius]

FOLDER holds Mulan's yeast.arff and yeast.xml. The paper doesn't say which labels it hid, so they are drawn from
those that 2% to 30% of the rows have. As there, training takes up to 1,313 rows without them and the stream 402.
Average precision is measured on the remaining rows, over the known labels and the first one, two and three
hidden ones. Discovered labels are matched one to one with hidden ones on the stream's rows; a hidden label left
without one is ranked last.

The part `radius` asks whether any setting of DBSCAN splits the buffer into the three labels. It clusters the
flagged rows, and also a perfect detector's buffer: just the rows that have a hidden label.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import DBSCAN

import daskmiml as dm

TRAINING_ROWS = 1313
STREAM_ROWS = 402
N_HIDDEN = 3
MIN_POINTS = (2, 3, 5, 10)
N_SHUFFLES = 20  # of the hidden labels among the buffer's rows, to see what the best of many radii gets by chance


class Draw(NamedTuple):
    """Row numbers, and label numbers."""

    train: np.ndarray
    stream: np.ndarray
    test: np.ndarray
    known: np.ndarray
    hidden: np.ndarray


def draw(y, seed):
    rng = np.random.default_rng(seed)
    shares = y.mean(axis=0)
    hidden = rng.choice(np.flatnonzero((shares > 0.02) & (shares < 0.3)), N_HIDDEN, replace=False)
    known = np.setdiff1d(np.arange(y.shape[1]), hidden)
    stream, test, rest = np.split(rng.permutation(len(y)), [STREAM_ROWS, 2 * STREAM_ROWS])
    train = rest[~y[rest][:, hidden].any(axis=1)][:TRAINING_ROWS]
    return Draw(train=train, stream=stream, test=test, known=known, hidden=hidden)


def flagged(x, y, stream):
    """By the majority of the paper's forest."""
    return dm.MuPND.paper().fit(x, y).novelty(stream) > 0.5


def f1_table(truth, found):
    """Of each column of `truth` with each column of `found`."""
    sizes = truth.sum(axis=0)[:, None] + found.sum(axis=0)
    return 2 * (truth.T @ found) / np.maximum(sizes, 1)


def precisions(x, y, rows):
    """For each method: the labels that it finds, and its average precision as each hidden label is added."""
    training = x[rows.train], y[rows.train][:, rows.known]
    stream = x[rows.stream]
    buffer_size = max(int(flagged(*training, stream).sum()), 2)  # so that it fills with the last flagged row
    models = {
        "MuPND": dm.MuPND.paper(buffer_size=buffer_size),
        "MuENL": dm.MuPND.muenl(buffer_size=buffer_size),
        "default": dm.MuPND(),
    }
    n_known = len(rows.known)
    truth = y[rows.test][:, np.r_[rows.known, rows.hidden]]
    for name, model in models.items():
        model.fit(*training).partial_fit(stream)
        found = model.predict(stream)[:, n_known:]
        hidden, matches = linear_sum_assignment(-f1_table(y[rows.stream][:, rows.hidden], found))
        scores = model.decision_function(x[rows.test])
        matched = np.full((len(rows.test), N_HIDDEN), scores.min() - 1)
        matched[:, hidden] = scores[:, n_known + matches]
        scores = np.hstack([scores[:, :n_known], matched])
        result = {"method": name, "found": found.shape[1]}
        for width, heading in enumerate(["known", "+A", "+B", "+C"], n_known):
            result[heading] = dm.metrics.average_precision(truth[:, :width], scores[:, :width])
        yield result


def radii_with_three_clusters(distances, min_points):
    """The count changes only where a row becomes a core point, or two clusters join, so those are all the radii."""
    core_radii = np.sort(distances, axis=1)[:, min_points - 1]
    link_radii = np.maximum(distances, np.maximum.outer(core_radii, core_radii))
    joining_radii = minimum_spanning_tree(link_radii).data
    radii = np.unique(np.concatenate([core_radii, joining_radii]))
    n_clusters = (core_radii <= radii[:, None]).sum(axis=1) - (joining_radii <= radii[:, None]).sum(axis=1)
    return radii[n_clusters == N_HIDDEN]


def three_clusters(distances, radius, min_points):
    """A 0/1 column for each."""
    numbers = DBSCAN(radius, min_samples=min_points, metric="precomputed").fit_predict(distances)
    assert numbers.max() + 1 == N_HIDDEN
    return (numbers[:, None] == np.arange(N_HIDDEN)).astype(float)


def agreement(truth, clusters):
    """The hidden labels' mean F1 with the clusters that are matched to them one to one."""
    table = f1_table(truth, clusters)
    return table[linear_sum_assignment(-table)].mean()


def sweeps(x, y, rows, seed):
    """For each buffer and MinPts, what the radii give."""
    rng = np.random.default_rng(seed)
    stream = x[rows.stream]
    hidden = y[rows.stream][:, rows.hidden]
    buffers = {"flagged": flagged(x[rows.train], y[rows.train][:, rows.known], stream), "perfect": hidden.any(axis=1)}
    for name, is_buffered in buffers.items():
        truth = hidden[is_buffered]
        distances = squareform(pdist(stream[is_buffered]))
        shuffled = [rng.permutation(truth) for _ in range(N_SHUFFLES)]
        for min_points in MIN_POINTS:
            radii = radii_with_three_clusters(distances, min_points)
            splits = [three_clusters(distances, radius, min_points) for radius in radii]
            result = {
                "buffer": name,
                "MinPts": min_points,
                "rows": len(truth),
                "share new": truth.any(axis=1).mean(),
                "F1 unsplit": f1_table(truth, np.ones((len(truth), 1))).mean(),
                "draws with 3": bool(splits),
            }
            if splits:
                best = max(splits, key=lambda clusters: agreement(truth, clusters))
                by_chance = [max(agreement(labels, clusters) for clusters in splits) for labels in shuffled]
                result["best F1"] = agreement(truth, best)
                result["by chance"] = np.mean(by_chance)
                result["second's rows"] = np.sort(best.sum(axis=0))[-2]
            yield result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--part", choices=["precision", "radius"], help="by default both")
    arguments = parser.parse_args()
    bags = dm.read(arguments.folder / "yeast.arff")
    x = bags.instances
    y = np.asarray(bags.labels)
    draws = [draw(y, seed) for seed in range(arguments.draws)]
    if arguments.part != "radius":
        table = pd.DataFrame(result for rows in draws for result in precisions(x, y, rows))
        print(table.groupby("method", sort=False).mean().round(3).to_string())
    if arguments.part != "precision":
        table = pd.DataFrame(result for seed, rows in enumerate(draws) for result in sweeps(x, y, rows, seed))
        groups = table.groupby(["buffer", "MinPts"])
        print(groups.mean().assign(**{"highest F1": groups["best F1"].max()}).round(3).to_string())


if __name__ == "__main__":
    main()
