"""How well MuPND finds labels that were kept from it, and whether it finds any where there are none.

    python pipelines/benchmark_discovery.py FOLDER

FOLDER holds the .npz sets that docs/benchmarks.md lists. Each draw keeps back two or three labels that 2% to 30% of
the bags have, and deals up to 9,000 bags into thirds: to train on (less the bags with those labels), to stream,
and to test on.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import daskmiml as dm

SETS = "yeast", "emotions", "scene_ml", "letter", "miml_reuters", "reuters21578"
PRESETS = {"MuPND()": (dm.MuPND, 5), "paper()": (dm.MuPND.paper, 1), "muenl()": (dm.MuPND.muenl, 1)}  # and draws
BATCH = 100


def follow(make, training, arriving):
    model, arriving = make().fit(training), arriving.with_labels(None)
    list(model.process_stream(arriving[start : start + BATCH] for start in range(0, len(arriving), BATCH)))
    return model


def matched_f1(truth, said):
    """Each true column gets a discovered one of its own, or 0."""
    f1 = 2 * (truth.T @ said) / np.maximum(truth.sum(axis=0)[:, None] + said.sum(axis=0), 1)
    return f1[linear_sum_assignment(f1, maximize=True)].sum() / truth.shape[1]


def draw(make, bags, rng):
    y = np.asarray(bags.labels)
    middling = np.flatnonzero(np.abs(y.mean(axis=0) - 0.16) < 0.14)
    kept_back = rng.permutation(middling)[: min(y.shape[1] // 3, 3)]
    train, stream, test = np.array_split(rng.permutation(len(bags))[:9000], 3)
    train, calm = (rows[~y[rows][:, kept_back].any(axis=1)] for rows in (train, stream))
    known = np.delete(y, kept_back, axis=1)
    training = bags[train].with_labels(known[train], empty="negative")
    # All but the commonest known label become three times as rare.
    drifting = calm[(known[calm, known.sum(axis=0).argmax()] == 1) | (np.arange(len(calm)) % 3 == 0)]
    model, *controls = (follow(make, training, bags[rows]) for rows in (stream, calm, drifting))
    f1 = matched_f1(y[test][:, kept_back], model.predict(bags[test])[:, known.shape[1] :])
    return f1, *(len(each.discoveries_) for each in (model, *controls))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(f"{'':24}     F1   found   in a familiar stream   under drift")
    for preset, (make, draws) in PRESETS.items():
        results = {}
        for name in SETS:
            bags = dm.read(folder / f"{name}.npz", empty="negative")
            results[name] = np.mean([draw(make, bags, np.random.default_rng(seed)) for seed in range(draws)], axis=0)
        for name, (f1, found, familiar, drift) in {**results, "mean": np.mean([*results.values()], axis=0)}.items():
            print(f"{preset:9} {name:14} {f1:6.3f} {found:7.1f} {familiar:22.2f} {drift:13.2f}", flush=True)


if __name__ == "__main__":
    main()
