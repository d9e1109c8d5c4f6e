"""Neighbour search beside faiss and scikit-learn, on made-up rows of several widths.

    python pipelines/benchmark_search.py

Every search is for each row's 100 nearest. An approximate peer is timed with its index's training, at the
cheapest of its settings that reaches our recall.
"""

import faiss
import numpy as np
from measuring import best_seconds, clustered_rows, seconds
from sklearn.neighbors import NearestNeighbors

import daskmiml as dm

K, CHECKED = 100, 1000
EXACT = (60_000, 16), (50_000, 64), (30_000, 256), (20_000, 768)
APPROXIMATE = ((100_000, 64),)


def rows(n, width):
    return clustered_rows(np.random.default_rng(0).integers(500, size=n), width, seed=1)


def exact(x):
    ours = best_seconds(dm.nearest_neighbors, x, K, "exact")
    peers = {
        "faiss": best_seconds(faiss.knn, x, x, K, repeats=2),
        "scikit-learn": best_seconds(
            NearestNeighbors(n_neighbors=K, algorithm="brute").fit(x).kneighbors, x, repeats=2
        ),
    }
    return ours, peers, 1.0


def approximate(x):
    checked = np.arange(0, len(x), len(x) // CHECKED)
    truth = faiss.knn(x[checked], x, K)[1]

    def recall(found):
        return np.mean([np.isin(true, got).mean() for true, got in zip(truth, found, strict=True)])

    def peer(description, setting, values):
        index = faiss.index_factory(x.shape[1], description)
        building = seconds(index.train, x) + seconds(index.add, x)
        for value in values:
            faiss.ParameterSpace().set_index_parameter(index, setting, value)
            if recall(index.search(x[checked], K)[1]) >= reached:
                break
        return building + seconds(index.search, x, K)

    reached = recall(dm.nearest_neighbors(x, K, "approximate")[1][checked])
    ours, cells = seconds(dm.nearest_neighbors, x, K, "approximate"), int(2 * np.sqrt(len(x)))
    peers = {
        "faiss IVF": peer(f"IVF{cells},Flat", "nprobe", range(1, cells)),
        "faiss HNSW": peer("HNSW32", "efSearch", np.geomspace(16, 1024, 31).round()),
    }
    return ours, peers, reached


def main():
    for search, shapes in ((exact, EXACT), (approximate, APPROXIMATE)):
        for n, width in shapes:
            ours, peers, recall = search(rows(n, width))
            others = ", ".join(f"{name} {value:.2f} s" for name, value in peers.items())
            ratio = min(peers.values()) / ours
            print(f"{search.__name__} {n:,} × {width}: {ours:.2f} s at recall {recall:.3f}; {others}: {ratio:.1f}x")


if __name__ == "__main__":
    main()
