import numpy as np
import pytest
from conftest import block_rows, topical_bags
from distributed import Client

import daskmiml as dm
from daskmiml.graph import links, walk


def data(kind, n=6000):
    rng = np.random.default_rng(0)
    x = {
        "subspace": lambda: rng.normal(size=(n, 8)) @ rng.normal(size=(8, 100)) + 0.2 * rng.normal(size=(n, 100)),
        "no structure": lambda: rng.normal(size=(n, 40)),
        "skewed": lambda: rng.normal(size=(n, 5)) * np.where(np.arange(n) < 100, 1e3, 1)[:, None] + 1000,
        "duplicates": lambda: rng.normal(size=(n, 40)) * (np.arange(n) % 4 == 0)[:, None],
        "identical": lambda: np.ones((n, 3)),
    }[kind]()
    return x.astype(np.float32)


@pytest.mark.parametrize("kind", ["subspace", "no structure", "skewed", "duplicates", "identical"])
@pytest.mark.parametrize("wanted", [0.95, 0.99])
def test_recall_is_reached_and_reported(kind, wanted):
    x = data(kind)
    distances, indices, reported = dm.nearest_neighbors(x, 20, "approximate", recall=wanted, return_recall=True)
    true = np.mean(distances[:, 1:] <= dm.nearest_neighbors(x, 20, "exact")[0][:, -1:])
    assert true >= wanted
    assert reported == pytest.approx(true, abs=0.01)
    np.testing.assert_allclose(distances, np.linalg.norm(x[indices] - x[:, None], axis=2), rtol=1e-4, atol=1e-5)
    assert (indices[:, 0] == np.arange(len(x))).all()
    assert (np.diff(np.sort(indices)) > 0).all()


@pytest.mark.parametrize("n", [1, 2, 30])
def test_tiny_inputs(n):
    x = data("no structure", n)
    np.testing.assert_array_equal(dm.nearest_neighbors(x, n, "approximate")[1], dm.nearest_neighbors(x, n)[1])


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_disk_blocks_and_workers_change_nothing(search, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(links, "PRUNED_BAGS", 0)
    monkeypatch.setattr(links, "MOST_LINKS", 20)
    (bags, truth), (new, _) = topical_bags(900, n_labels=5), topical_bags(20, n_labels=5, seed=1)
    model = dm.MarkovMIML(20, search=search, scaling="standard", sigma=0.5, alpha=0.8)
    expected = model.fit(bags).scores_, model.decision_function(new)
    assert dm.metrics.average_precision(truth, expected[0]) > 0.97
    monkeypatch.setattr(walk, "HELD_STATE_BYTES", 0)
    monkeypatch.setattr(walk, "COLUMNS", 2)
    with Client(cluster), block_rows(700), dm.scratch(tmp_path / "scratch"):
        np.testing.assert_allclose(model.fit(bags).scores_, expected[0], atol=1e-4)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(dm.load(tmp_path / "model").decision_function(new), expected[1], atol=1e-4)


def test_a_bag_that_fills_its_cells_still_finds_neighbours_outside():
    rng = np.random.default_rng(0)
    bags = [*rng.normal(size=(60, 2, 4)), rng.normal(size=(4000, 4)) / 3 + 1]
    y = [[["a"], ["b"]][int(bag[:, 0].mean() > 0)] for bag in bags[:-1]] + [None]
    assert dm.MarkovMIML(search="approximate", scaling="none").fit(bags, y).scores_[-1].argmax() == 1
