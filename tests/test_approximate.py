"""Approximate neighbour search, against the exact one."""

import numpy as np
import pytest
from conftest import block_rows, topical_bags
from distributed import Client

import daskmiml as dm
from daskmiml.graph import links, walk

N_ROWS = 6000  # enough for some twenty cells


def near_a_subspace(rng, n_rows):
    hidden = rng.normal(size=(n_rows, 8))
    axes = rng.normal(size=(8, 100))
    return hidden @ axes + 0.2 * rng.normal(size=(n_rows, 100))


def unstructured(rng, n_rows):
    return rng.normal(size=(n_rows, 40))


def offset_with_outliers(rng, n_rows):
    x = rng.normal(size=(n_rows, 5))
    x[:100] *= 1000
    return x + 1000


def mostly_duplicates(rng, n_rows):
    x = rng.normal(size=(n_rows, 40))
    x[np.arange(n_rows) % 4 != 0] = 0
    return x


def identical(rng, n_rows):
    return np.ones((n_rows, 3))


def seeded(make_rows, n_rows=N_ROWS):
    return make_rows(np.random.default_rng(0), n_rows).astype(np.float32)


@pytest.mark.parametrize(
    "make_rows", [near_a_subspace, unstructured, offset_with_outliers, mostly_duplicates, identical]
)
@pytest.mark.parametrize("wanted", [0.95, 0.99])
def test_recall_is_reached_and_reported(make_rows, wanted):
    x = seeded(make_rows)
    distances, indices, reported = dm.nearest_neighbors(x, 20, "approximate", recall=wanted, return_recall=True)
    true_distances, _ = dm.nearest_neighbors(x, 20, "exact")
    true_recall = np.mean(distances[:, 1:] <= true_distances[:, -1:])
    assert true_recall >= wanted
    assert reported == pytest.approx(true_recall, abs=0.01)

    measured_here = np.linalg.norm(x[indices] - x[:, None], axis=2)
    np.testing.assert_allclose(distances, measured_here, rtol=1e-4, atol=1e-5)
    assert (indices[:, 0] == np.arange(len(x))).all()
    assert (np.diff(np.sort(indices)) > 0).all()  # no neighbour twice


def test_a_recall_near_one_which_plans_with_thousands_of_queries():
    x = seeded(near_a_subspace)
    distances, _ = dm.nearest_neighbors(x, 20, "approximate", recall=0.995)
    true_distances, _ = dm.nearest_neighbors(x, 20, "exact")
    assert np.mean(distances[:, 1:] <= true_distances[:, -1:]) >= 0.995


@pytest.mark.parametrize("n_rows", [1, 2, 30])
def test_tiny_inputs(n_rows):
    x = seeded(unstructured, n_rows)
    _, indices = dm.nearest_neighbors(x, n_rows, "approximate")
    _, expected = dm.nearest_neighbors(x, n_rows, "exact")
    np.testing.assert_array_equal(indices, expected)


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_disk_blocks_and_workers_change_nothing(search, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(links, "PRUNED_BAGS", 0)
    monkeypatch.setattr(links, "MOST_LINKS", 20)
    bags, truth = topical_bags(900, n_labels=5)
    new_bags, _ = topical_bags(20, n_labels=5, seed=1)
    model = dm.MarkovMIML(20, search=search, scaling="standard", sigma=0.5, alpha=0.8)
    expected = model.fit(bags).scores_
    expected_for_new = model.decision_function(new_bags)
    assert dm.metrics.average_precision(truth, expected) > 0.97

    monkeypatch.setattr(walk, "HELD_STATE_BYTES", 0)
    monkeypatch.setattr(walk, "COLUMNS", 2)
    with Client(cluster), block_rows(700), dm.scratch(tmp_path / "scratch"):
        np.testing.assert_allclose(model.fit(bags).scores_, expected, atol=1e-4)
    model.save(tmp_path / "model")
    loaded = dm.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.decision_function(new_bags), expected_for_new, atol=1e-4)


def test_a_bag_that_fills_its_cells_still_finds_neighbours_outside():
    rng = np.random.default_rng(0)
    small_bags = rng.normal(size=(60, 2, 4))
    labels = [["right"] if bag[:, 0].mean() > 0 else ["left"] for bag in small_bags]
    large_bag_on_the_right = rng.normal(size=(4000, 4)) / 3 + 1
    model = dm.MarkovMIML(search="approximate", scaling="none")
    model.fit([*small_bags, large_bag_on_the_right], [*labels, None])
    assert model.label_names_[model.scores_[-1].argmax()] == "right"
