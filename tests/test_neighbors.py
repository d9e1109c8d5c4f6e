import numpy as np
import pytest
from conftest import block_rows
from distributed import Client
from scipy.spatial.distance import cdist

import daskmiml as dm
from daskmiml.graph import exact


def brute_force(x, k):
    distances = cdist(x.astype(float), x.astype(float))
    np.fill_diagonal(distances, -1)
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.maximum(np.take_along_axis(distances, order, axis=1), 0), order


@pytest.mark.parametrize("seed", range(12))
def test_integer_data_matches_brute_force_ties_included(seed):
    rng = np.random.default_rng(seed)
    n, width = rng.integers(2, 2500), rng.choice([1, 2, 15, 16, 17, 70])
    x, k = rng.integers(0, 4, (n, width)), int(rng.integers(1, min(n, 130) + 1))
    with block_rows(int(rng.integers(n // 5 + 1, n + 1))):
        distances, indices = dm.nearest_neighbors(x, k, search="exact")
    expected = brute_force(x, k)
    np.testing.assert_array_equal(indices, expected[1])
    np.testing.assert_allclose(distances, expected[0], rtol=1e-6)


@pytest.mark.parametrize(("offset", "dtype"), [(1000, np.float32), (1e9, np.float64)])
def test_a_large_offset_costs_no_precision(offset, dtype):
    x = (np.random.default_rng(0).normal(size=(1500, 8)) + offset).astype(dtype)
    distances, indices = dm.nearest_neighbors(x, 10)
    np.testing.assert_allclose(distances, brute_force(x, 10)[0], rtol=1e-5)
    assert (indices == brute_force(x, 10)[1]).mean() > 0.999


def test_clusters_far_apart_which_centring_cannot_help():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(1500, 8)) + 1e4 * rng.integers(3, size=(1500, 1))).astype(np.float32)
    np.testing.assert_allclose(dm.nearest_neighbors(x, 10)[0], brute_force(x, 10)[0], rtol=1e-5)


def test_limits_that_are_too_tight_cost_only_time(monkeypatch):
    monkeypatch.setattr(exact, "MISS_RATE", 0.9)
    x = np.random.default_rng(0).integers(0, 50, (3000, 5))
    np.testing.assert_array_equal(dm.nearest_neighbors(x, 60)[1], brute_force(x, 60)[1])


def test_identical_rows_have_themselves_then_the_lowest_indices():
    distances, indices = dm.nearest_neighbors(np.zeros((3000, 4)), 4)
    assert not distances.any()
    assert indices[[0, 2, 2999]].tolist() == [[0, 1, 2, 3], [2, 0, 1, 3], [2999, 0, 1, 2]]


def test_worker_processes_give_the_same_bits(cluster):
    x = np.random.default_rng(0).normal(size=(3000, 20))
    expected = dm.nearest_neighbors(x, 30)
    with Client(cluster), block_rows(700):
        np.testing.assert_array_equal(dm.nearest_neighbors(x, 30), expected)


@pytest.mark.parametrize(
    ("k", "search", "message"), [(0, "auto", "k must"), (4, "auto", "at most"), (2, "x", "search")]
)
def test_bad_arguments(k, search, message):
    with pytest.raises(dm.InputError, match=message):
        dm.nearest_neighbors(np.eye(3), k, search)
