"""The experiment of the MuPND paper: three labels of yeast are hidden, and arrive in one buffer.

    python pipelines/mupnd_paper.py FOLDER [--draws 20]

FOLDER holds Mulan's yeast.arff and yeast.xml. The paper doesn't say which labels it hid, so they are drawn from
those that 2% to 30% of the rows have. As there, training takes up to 1,313 rows without them and the stream 402.
Average precision is measured on the remaining rows, over the known labels and the first one, two and three
hidden ones. Discovered labels are matched one to one with hidden ones on the stream's rows; a hidden label left
without one is ranked last.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import daskmiml as dm

TRAINING_ROWS, STREAM_ROWS = 1313, 402


def one_buffer(make, x, y, stream):
    """A model whose buffer fills with the stream's last flagged row."""
    flagged = int((make().fit(x, y).novelty(stream) > 0.5).sum())
    return make(buffer_size=max(flagged, 2)).fit(x, y).partial_fit(stream)


def trial(x, y, seed):
    rng, shares = np.random.default_rng(seed), y.mean(axis=0)
    hidden = rng.choice(np.flatnonzero((shares > 0.02) & (shares < 0.3)), 3, replace=False)
    known, order = np.setdiff1d(np.arange(y.shape[1]), hidden), rng.permutation(len(y))
    stream, test, rest = np.split(order, [STREAM_ROWS, 2 * STREAM_ROWS])
    train = rest[~y[rest][:, hidden].any(axis=1)][:TRAINING_ROWS]
    data = x[train], y[train][:, known]
    models = {
        "MuPND": one_buffer(dm.MuPND.paper, *data, x[stream]),
        "MuENL": one_buffer(dm.MuPND.muenl, *data, x[stream]),
        "default": dm.MuPND().fit(*data).partial_fit(x[stream]),
    }
    for name, model in models.items():
        scores, found = model.decision_function(x[test]), model.predict(x[stream])[:, len(known) :]
        f1 = 2 * y[stream][:, hidden].T @ found / (y[stream][:, hidden].sum(axis=0)[:, None] + found.sum(axis=0))
        matched, (rows, columns) = np.full((len(test), 3), scores.min() - 1), linear_sum_assignment(-f1)
        matched[:, rows] = scores[:, len(known) + columns]
        truth, scores = y[test][:, np.r_[known, hidden]], np.hstack([scores[:, : len(known)], matched])
        widths = range(len(known), len(known) + 4)
        yield name, [found.shape[1], *(dm.metrics.average_precision(truth[:, :w], scores[:, :w]) for w in widths)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    arguments = parser.parse_args()
    bags = dm.read(arguments.folder / "yeast.arff")
    trials = [dict(trial(bags.instances, np.asarray(bags.labels), seed)) for seed in range(arguments.draws)]
    print("          found  known     +A     +B     +C")
    for name in trials[0]:
        print(f"{name:8}", *(f"{value:6.3f}" for value in np.mean([each[name] for each in trials], axis=0)))


if __name__ == "__main__":
    main()
