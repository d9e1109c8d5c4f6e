"""Rank a store that is larger than the workers' memory, and one a tenth of its size.

    python pipelines/benchmark_scale.py FOLDER [--bags 60000 600000] [--methods automiml markov]

A made-up bag has ten instances of 256 features, half of them about its label. There are 30 labels, and one bag in
twenty shows its own. 600,000 bags take 6 GB in FOLDER, and the walk up to 15 GB more.
"""

import argparse
import tempfile

import dask
import dask.array as da
import numpy as np
import pyarrow.parquet
from measuring import clustered_rows, command

import daskmiml as dm

LABELS, CLUSTERS_EACH, SIZE, WIDTH, PART_ROWS = 30, 8, 10, 256, 40_000
CLUSTER = "--workers", 2, "--memory-limit", "750MB"


def write_corpus(n_bags, path):
    """Return each bag's label. Cluster c belongs to the label c // CLUSTERS_EACH, if there is one."""
    rng = np.random.default_rng(0)
    labels = rng.integers(LABELS, size=n_bags)
    own = CLUSTERS_EACH * labels[:, None] + rng.integers(CLUSTERS_EACH, size=(n_bags, SIZE // 2))
    clusters = np.hstack([own, rng.integers(2 * LABELS * CLUSTERS_EACH, size=own.shape)]).ravel()
    parts = [
        da.from_delayed(dask.delayed(clustered_rows)(part, WIDTH, seed), (len(part), WIDTH), np.float32)
        for seed, part in enumerate(np.array_split(clusters, len(clusters) // PART_ROWS + 1), 1)
    ]
    y, shown = np.eye(LABELS, dtype=bool)[labels], np.arange(n_bags) % 20 == 0
    dm.Bags.from_arrays(da.concatenate(parts), np.arange(n_bags + 1) * SIZE, y, shown).to_zarr(path)
    return labels


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--bags", type=int, nargs="+", default=[60_000, 600_000])
    parser.add_argument("--methods", nargs="+", default=["automiml", "markov"])
    arguments = parser.parse_args()
    for n_bags in arguments.bags:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            labels = write_corpus(n_bags, store := f"{folder}/store")
            for method in arguments.methods:
                cost = command(
                    "rank",
                    store,
                    "--out",
                    out := f"{folder}/{method}.parquet",
                    "--method",
                    method,
                    *CLUSTER,
                    gauge=True,
                )
                top = pyarrow.parquet.read_table(out, columns=["bag_id", "label"], filters=[("rank", "=", 1)])
                bags, said = (column.cast("int64").to_numpy() for column in top.columns)
                right = np.mean(labels[bags] == said)
                print(f"{method}, {n_bags:,} bags: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB, {right:.1%} right")
                print("   ", cost.printed.splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
