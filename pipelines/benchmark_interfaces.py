"""Every feature through every interface on odd shapes, the first run beside the second, and growth with size.

    python pipelines/benchmark_interfaces.py [shapes] [first] [growth] [workers] [--features rank stream ...]

Python is timed warm, on threads and on a running local cluster. A command is timed whole, imports included.
A floor is the time of the BLAS products, or of Arrow's reading or writing, that a feature needs.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet
from distributed import Client, LocalCluster
from measuring import best_seconds, command, made_up_bags, python, seconds

import daskmiml as dm

# bags, instances in a bag, features, labels, labelled bags
SHAPES = {
    "300 bags": (300, 5, 32, 6, 100),
    "Scene-sized": (2000, 9, 15, 5, 1000),
    "ten times that": (20_000, 9, 15, 5, 10_000),
    "2 features": (2000, 9, 2, 5, 1000),
    "1,500 features": (2000, 5, 1500, 5, 1000),
    "bags of 1": (18_000, 1, 32, 5, 1000),
    "bags of 20,000": (6, 20_000, 8, 2, 4),
    "1 label": (2000, 5, 32, 1, 1000),
    "2,000 labels": (4000, 3, 32, 2000, 3000),
    "5 labelled": (2000, 5, 32, 3, 5),
}
GROWTH = (20_000, 10, 64, 20, 2000), (200_000, 10, 64, 20, 20_000)
IMPORTS = "import dask.delayed, numba, pyarrow.csv, scipy.sparse, sklearn.base, zarr"
FOLDS, BATCH = 3, 200


class Feature(NamedTuple):
    """Each works on the files that `prepare` leaves in the working directory, and writes under out/."""

    in_python: Callable
    as_command: str
    floor: Callable


def products(partners):
    """The BLAS time to multiply each instance with so many others."""

    def floor():
        tile, (n, width) = np.ones((1500, 1500), np.float32), dm.read("store").instances.shape
        return n * width * partners(n) * best_seconds(np.dot, tile, tile) / len(tile) ** 3

    return floor


def arrow_write():
    return best_seconds(pyarrow.parquet.write_table, pyarrow.parquet.read_table("table.parquet"), "out/floor.parquet")


def stream():
    model, arriving = dm.MuPND().fit(dm.read("train")), dm.read("arriving")
    list(model.process_stream(arriving[start : start + BATCH] for start in range(0, len(arriving), BATCH)))


def explain():
    dm.load("model").instance_scores(dm.read("arriving"))[:]


FEATURES = {
    "ingest": Feature(
        lambda: dm.ingest("table.parquet", "out/store"),
        "ingest table.parquet out/store",
        lambda: best_seconds(pyarrow.parquet.read_table, "table.parquet"),
    ),
    "export": Feature(lambda: dm.export(dm.read("store"), "out/a.parquet"), "export store out/a.parquet", arrow_write),
    "rank": Feature(
        lambda: dm.AutoMIML().fit(dm.read("store")).scores_, "rank store --out out/a.csv", products(lambda n: 1000)
    ),
    "walk": Feature(
        lambda: dm.MarkovMIML().fit(dm.read("store")).scores_,
        "rank store --out out/a.csv --method markov",
        products(lambda n: n / 2),
    ),
    "predict": Feature(
        lambda: dm.load("model").predict(dm.read("store")),
        "predict model store --out out/a.csv",
        products(lambda n: 1000),
    ),
    "explain": Feature(explain, "predict model arriving --out out/a.csv --key-instance", products(lambda n: 1000)),
    "evaluate": Feature(
        lambda: dm.evaluate(dm.AutoMIML(), dm.read("store"), FOLDS),
        f"evaluate store --folds {FOLDS}",
        products(lambda n: FOLDS * 1000),
    ),
    "stream": Feature(stream, "stream train arriving --state out/state --out out/a.csv", products(lambda n: 256)),
}


def prepare(shape):
    bags = made_up_bags(*shape).to_zarr("store", overwrite=True)
    dm.export(bags, "table.parquet", overwrite=True)
    dm.AutoMIML().fit(bags).save("model", overwrite=True)
    bags[bags.labelled].to_zarr("train", overwrite=True)
    bags[~bags.labelled].to_zarr("arriving", overwrite=True)


def afresh(measure, *arguments, **options):
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    return measure(*arguments, **options)


def import_seconds():
    return min(python("-c", IMPORTS).seconds for _ in range(3))


def in_each_shape(measure, features):
    """Each shape has a folder. The first pass, over a small one, warms Python up."""
    results = {}
    for title in ["300 bags", *SHAPES]:
        with chdir(title):
            results |= {(title, name): afresh(measure, feature) for name, feature in features.items()}
    return results


def shapes(features):
    for title, shape in SHAPES.items():
        Path(title).mkdir()
        with chdir(title):
            prepare(shape)
    imports = import_seconds()
    threads = in_each_shape(lambda feature: seconds(feature.in_python), features)
    commands = in_each_shape(lambda feature: command(*feature.as_command.split()).seconds, features)
    floors = in_each_shape(lambda feature: feature.floor(), features)
    # Last, since even an idle cluster takes time from the rest.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        remote = in_each_shape(lambda feature: seconds(feature.in_python), features)

    rows = {key: (threads[key], remote[key], commands[key], floors[key]) for key in floors}
    worst = sorted(rows, key=lambda key: floors[key] - max(rows[key]))[:5]
    for heading, keys in {f"seconds (imports {imports:.1f})": rows, "farthest above the floor": worst}.items():
        print(f"{heading:25}  threads  cluster  command    floor")
        for title, name in keys:
            print(f"{title:16} {name:8}", *(f"{value:8.3f}" for value in rows[title, name]))


def first(features):
    """A new folder for Numba's cache makes a run the first one after installing."""
    prepare(SHAPES["Scene-sized"])
    print(f"{'whole command':13}  first  second   (imports {import_seconds():.1f})")
    for name, words in {"demo": "demo", **{name: feature.as_command for name, feature in features.items()}}.items():
        with tempfile.TemporaryDirectory() as cache:
            runs = [afresh(command, *words.split(), env=os.environ | {"NUMBA_CACHE_DIR": cache}) for _ in range(2)]
        print(f"{name:13} {runs[0].seconds:6.1f} {runs[1].seconds:7.1f}", flush=True)


def growth(features):
    costs = []
    for shape in GROWTH:
        prepare(shape)
        costs.append({name: afresh(command, *f.as_command.split(), gauge=True) for name, f in features.items()})
    print(f"whole command, {GROWTH[0][0]:,} and {GROWTH[1][0]:,} bags")
    for name in features:
        small, large = (cost[name] for cost in costs)
        print(f"{name:10} {small.seconds:5.1f} {large.seconds:6.1f} s {small.megabytes:7.0f} {large.megabytes:6.0f} MB")


def workers(_):
    made_up_bags(13_000, 10, 768, 20, 3000).to_zarr("long")
    job = ["rank", "long", "--out", "out/a.csv", "--method", "paper", "--search", "exact"]
    threads, one, two = (afresh(command, *job, *where).seconds for where in ((), ("--workers", 1), ("--workers", 2)))
    print(f"threads {threads:.1f} s, one worker {one:.1f} s, two {two:.1f} s")


def main():
    parts = {part.__name__: part for part in (shapes, first, growth, workers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in arguments.parts:
            parts[part]({name: FEATURES[name] for name in arguments.features})


if __name__ == "__main__":
    main()
