"""Each ranker through each interface on odd shapes, and how a longer job scales with workers.

    python pipelines/benchmark_interfaces.py [shapes] [workers]

Python is timed warm. The command is timed whole, less the import of its dependencies. The floor is the BLAS time of
the products that a method can't do without: each instance with each other one, or with 1,000 landmarks.
"""

import subprocess
import sys
import tempfile
import time

import numpy as np
from distributed import Client, LocalCluster

import daskmiml as dm

# bags, instances in a bag, features, labels, labelled bags
SHAPES = {
    "small": (300, 5, 32, 6, 100),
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
MODELS = {"automiml": dm.AutoMIML, "markov": dm.MarkovMIML}
IMPORTS = "import dask.delayed, numba, pyarrow.csv, scipy.sparse, sklearn.base, zarr"


def corpus(n_bags, size, width, n_labels, n_labelled):
    rng = np.random.default_rng(1)
    topics = np.repeat(rng.integers(n_labels + 1, size=(n_bags, 2)), [size - size // 2, size // 2], axis=1)
    topics[: n_labels + 1, 0] = np.arange(n_labels + 1)[:n_bags]
    x = rng.standard_normal((n_labels + 1, width), np.float32)[topics.ravel()] + rng.standard_normal(
        (topics.size, width), np.float32
    )
    y = np.zeros((n_bags, n_labels + 1), bool)
    np.put_along_axis(y, topics, True, axis=1)
    return dm.Bags.from_arrays(x, np.arange(n_bags + 1) * size, y[:, :-1], np.arange(n_bags) < n_labelled)


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def command(*words):
    return seconds(lambda: subprocess.run([sys.executable, *map(str, words)], check=True, stdout=subprocess.DEVNULL))


def rank(make, bags):
    return make().fit(bags).scores_


def shapes(folder):
    tile = np.ones((2000, 2000), np.float32)
    rate, imports = 2000**3 / min(seconds(np.dot, tile, tile) for _ in range(3)), command("-c", IMPORTS)
    print(f"{'seconds':26} threads  cluster  command    floor   (imports {imports:.1f})")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        for make in MODELS.values():
            rank(make, corpus(*SHAPES["small"]))
            with Client(cluster):
                rank(make, corpus(*SHAPES["small"]))
        for title, shape in SHAPES.items():
            bags = corpus(*shape).to_zarr(f"{folder}/store", overwrite=True)
            n, width = bags.instances.shape
            for method, make in MODELS.items():
                threads = seconds(rank, make, bags)
                with Client(cluster):
                    remote = seconds(rank, make, bags)
                whole = command(
                    "-m",
                    "daskmiml",
                    "rank",
                    f"{folder}/store",
                    "--out",
                    f"{folder}/out.csv",
                    "--method",
                    method,
                    "--overwrite",
                )
                floor = n * width * (n / 2 if method == "markov" else 1000) / rate
                print(
                    f"{title:16} {method:9} {threads:7.1f} {remote:8.1f} {whole - imports:8.1f} {floor:8.2f}",
                    flush=True,
                )


def workers(folder):
    corpus(13_000, 10, 768, 20, 3000).to_zarr(f"{folder}/long")
    job = (
        "-m",
        "daskmiml",
        "rank",
        f"{folder}/long",
        "--out",
        f"{folder}/long.csv",
        "--overwrite",
        "--method",
        "paper",
        "--search",
        "exact",
    )
    threads, one, two = command(*job), command(*job, "--workers", 1), command(*job, "--workers", 2)
    print(f"threads {threads:.1f} s, one worker {one:.1f} s, two {two:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[1:] or ["shapes", "workers"]:
            {"shapes": shapes, "workers": workers}[part](temporary)
