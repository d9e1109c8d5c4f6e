"""Whether the figures stay honest when a model picks the bags to label.

    python pipelines/benchmark_progress.py CORPUS.jsonl.gz ... [--seeds 3]

Each line of a corpus has a `text` and a list of `labels`. Of up to 2,500 of its documents, a third is set aside, and
five rounds of `suggest` each pick 40 of the rest. The truth is measured on the third that was set aside.

The estimate of micro F1 must be within 0.03 of the truth on average. A precision of 0.9 must be kept in 90% of the
runs, where 0.89 counts, since the test documents are a sample too. The plain estimate ignores how bags were chosen.
"""

import argparse
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from benchmark_documents import load

import daskmiml as dm

ROUNDS = 5
COUNT = 40
PRECISION = 0.9
SLACK = 0.01
LARGEST_ERROR = 0.03
LEAST_KEPT = 0.9


class Run(NamedTuple):
    true_f1: float
    estimate: float
    plain_estimate: float
    precision: float  # NaN if nothing was accepted
    recall: float


def run(bags, labels, seed):
    """`bags` are unlabelled, and `labels` has all their labels."""
    is_test = np.random.default_rng(seed).permutation(len(bags)) < len(bags) // 3
    answers = labels.take(~is_test)
    is_asked = np.zeros(len(answers), bool)
    pool = bags[~is_test].with_labels(answers, is_asked)
    for _ in range(ROUNDS):
        is_asked[dm.suggest(pool, COUNT, random_state=seed)] = True
        pool = pool.with_labels(answers, is_asked)

    model = dm.AutoMIML().fit(pool)
    truth = labels[is_test]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing is accepted")
        accepted = truth[model.predict(bags[is_test], precision=PRECISION) == 1]
    result = dm.evaluate(dm.AutoMIML(), pool, baseline=False)
    cells = result.predictions().to_pandas()
    return Run(
        true_f1=dm.metrics.micro_f1(truth, model.predict(bags[is_test])),
        estimate=result.mean["micro_f1"],
        plain_estimate=2 * (cells.truth * cells.predicted).sum() / (cells.truth.sum() + cells.predicted.sum()),
        precision=accepted.mean() if len(accepted) else np.nan,
        recall=accepted.sum() / truth.sum(),
    )


def show(name, result):
    print(
        f"{name:24} micro F1 {result.true_f1:.3f}, estimated {result.estimate:.3f} "
        f"(plainly {result.plain_estimate:.3f}); accepted at precision {result.precision:.3f}, "
        f"recall {result.recall:.2f}",
        flush=True,
    )


def meets_the_targets(runs):
    errors = np.array([each.estimate - each.true_f1 for each in runs])
    plain_errors = np.array([each.plain_estimate - each.true_f1 for each in runs])
    precisions = np.array([each.precision for each in runs])
    kept = 1 - np.mean(precisions < PRECISION - SLACK)
    print(f"the estimate is off by {np.abs(errors).mean():.3f} on average, with a bias of {errors.mean():+.3f}")
    print(f"the plain one by {np.abs(plain_errors).mean():.3f}, with a bias of {plain_errors.mean():+.3f}")
    print(f"the precision was kept in {kept:.0%} of {len(runs)} runs; {np.isnan(precisions).sum()} accepted nothing")
    return np.abs(errors).mean() <= LARGEST_ERROR and kept >= LEAST_KEPT


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    runs = []
    for path in arguments.corpora:
        texts, labels = load(path)
        bags = dm.Bags.from_texts(texts)
        for seed in range(arguments.seeds):
            runs.append(run(bags, labels, seed))
            show(f"{path.name} {seed}", runs[-1])
    return int(not meets_the_targets(runs))


if __name__ == "__main__":
    sys.exit(main())
