"""The experiments of the Markov-MIML paper, on its Scene and Reuters files.

    python pipelines/markov_paper.py FOLDER [--splits 10] [--parts methods published alpha kappa share convergence]

FOLDER holds miml-image-data.mat and miml-text-data.mat; docs/papers.md says where they come from.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

import daskmiml as dm

FILES = {"Scene": "miml-image-data.mat", "Reuters": "miml-text-data.mat"}
METRICS = ("one_error", "coverage", "ranking_loss", "average_precision")


def baselines():
    return {name: getattr(dm.baselines, name)() for name in ("MIMLSVM", "MIMLkNN", "MIMLBoost", "M3MIML")}


def show(models, bags, share, n_splits):
    orders = [np.random.default_rng(seed).permutation(len(bags)) for seed in range(n_splits)]
    for name, result in dm.compare(
        models, bags, [np.split(order, [round(share * len(bags))]) for order in orders]
    ).items():
        cells = [f"{result.mean[metric]:.3f} ± {result.std[metric]:.3f}" for metric in METRICS]
        print(f"  {name:16} {share:4.0%}", *cells, f"{result.seconds / n_splits:5.1f} s", sep="  ", flush=True)


def methods(bags, n_splits):
    show(
        {"paper": dm.MarkovMIML.paper(), **baselines(), "MarkovMIML": dm.MarkovMIML(), "AutoMIML": dm.AutoMIML()},
        bags,
        0.9,
        n_splits,
    )


def published(bags, n_splits):
    """The 1,500/500 splits of Zhou et al. (2012)."""
    show(baselines(), bags, 0.75, n_splits)


def alpha(bags, n_splits):
    show({f"α = {a}": dm.MarkovMIML.paper(alpha=a) for a in (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)}, bags, 0.9, n_splits)


def kappa(bags, n_splits):
    show(
        {f"κ = {k or 'all'}": dm.MarkovMIML.paper(n_neighbors=k) for k in (50, 100, 500, 1000, 1500, None)},
        bags,
        0.9,
        n_splits,
    )


def share(bags, n_splits):
    others = {name: model for name, model in baselines().items() if name != "MIMLBoost"}  # as in the paper
    for tenths in range(1, 9):
        show({"paper": dm.MarkovMIML.paper(), **others}, bags, tenths / 10, n_splits)


def convergence(bags, _):
    """The iteration written out in float64, since the library's stops at float32's precision."""
    distances, neighbors = dm.nearest_neighbors(normalize(bags.instances.astype(float)), 100)
    owners = np.repeat(np.arange(len(bags)), bags.sizes)
    links = sp.csr_array(
        (np.exp(-(distances.astype(float) ** 2) / 0.08).ravel(), (owners.repeat(100), owners[neighbors.ravel()]))
    )
    q, y = links / links.sum(axis=0), np.asarray(bags.labels, float) * (np.arange(len(bags)) % 10 > 0)[:, None]
    p, restart = np.full(y.shape, 1 / len(y)), y / y.sum(axis=0)
    for step in range(1, 100):
        p, before = 0.05 * (q @ p) + 0.95 * restart, p
        print(f"  step {step:2}: change {np.linalg.norm(p - before):.1e}")
        if np.linalg.norm(p - before) < 1e-15:
            break


def main():
    parts = {part.__name__: part for part in (methods, published, alpha, kappa, share, convergence)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        for title, file in FILES.items():
            print(f"{title}, {part}: labelled share, {', '.join(METRICS)}, time for a split")
            parts[part](dm.read(arguments.folder / file), arguments.splits)


if __name__ == "__main__":
    main()
