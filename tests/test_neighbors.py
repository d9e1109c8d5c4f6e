"""Exact neighbour search, against brute force in float64."""

from typing import NamedTuple

import numpy as np
import pytest
from conftest import block_rows
from distributed import Client
from scipy.spatial.distance import cdist

import daskmiml as dm
from daskmiml.graph import exact
from daskmiml.kernels.points import LANES

WIDTHS = [1, 2, LANES - 1, LANES, LANES + 1, 70]  # on both sides of the padding, and one for wide tiles


class TrueNeighbors(NamedTuple):
    distances: np.ndarray
    indices: np.ndarray


def brute_force(x, k):
    """Each row first, and other ties to the lower index."""
    distances = cdist(x.astype(float), x.astype(float))
    np.fill_diagonal(distances, -1)  # sorts a row before its duplicates
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    np.fill_diagonal(distances, 0)
    return TrueNeighbors(distances=np.take_along_axis(distances, indices, axis=1), indices=indices)


@pytest.mark.parametrize("seed", range(12))
def test_integer_data_matches_brute_force_ties_included(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(2, 2500)
    width = rng.choice(WIDTHS)
    x = rng.integers(0, 4, (n_rows, width))
    k = int(rng.integers(1, min(n_rows, 130) + 1))
    rows_per_block = int(rng.integers(n_rows // 5 + 1, n_rows + 1))
    with block_rows(rows_per_block):
        distances, indices = dm.nearest_neighbors(x, k, search="exact")
    expected = brute_force(x, k)
    np.testing.assert_array_equal(indices, expected.indices)
    np.testing.assert_allclose(distances, expected.distances, rtol=1e-6)


@pytest.mark.parametrize(("offset", "dtype"), [(1000, np.float32), (1e9, np.float64)])
def test_a_large_offset_costs_no_precision(offset, dtype):
    x = (np.random.default_rng(0).normal(size=(1500, 8)) + offset).astype(dtype)
    distances, indices = dm.nearest_neighbors(x, 10)
    expected = brute_force(x, 10)
    np.testing.assert_allclose(distances, expected.distances, rtol=1e-5)
    assert (indices == expected.indices).mean() > 0.999  # float32 may swap two that are nearly tied


def test_clusters_far_apart_which_centring_cannot_help():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1500, 8))
    centres = 1e4 * rng.integers(3, size=(1500, 1))
    x = (noise + centres).astype(np.float32)
    distances, _ = dm.nearest_neighbors(x, 10)
    np.testing.assert_allclose(distances, brute_force(x, 10).distances, rtol=1e-5)


def test_limits_that_are_too_tight_cost_only_time(monkeypatch):
    monkeypatch.setattr(exact, "MISS_RATE", 0.9)
    x = np.random.default_rng(0).integers(0, 50, (3000, 5))
    _, indices = dm.nearest_neighbors(x, 60)
    np.testing.assert_array_equal(indices, brute_force(x, 60).indices)


def test_identical_rows_have_themselves_then_the_lowest_indices():
    distances, indices = dm.nearest_neighbors(np.zeros((3000, 4)), 4)
    assert not distances.any()
    assert indices[0].tolist() == [0, 1, 2, 3]
    assert indices[2].tolist() == [2, 0, 1, 3]
    assert indices[2999].tolist() == [2999, 0, 1, 2]


def test_worker_processes_give_the_same_bits(cluster):
    x = np.random.default_rng(0).normal(size=(3000, 20))
    expected = dm.nearest_neighbors(x, 30)
    with Client(cluster), block_rows(700):
        np.testing.assert_array_equal(dm.nearest_neighbors(x, 30), expected)


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_results_are_numpy_arrays_even_from_disk(search, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 4))
    with dm.scratch(tmp_path):
        distances, indices = dm.nearest_neighbors(x, 5, search)
    assert type(distances) is np.ndarray
    assert type(indices) is np.ndarray
    assert distances.dtype == np.float32
    assert indices.dtype == np.int64


@pytest.mark.parametrize(
    ("k", "search", "message"), [(0, "auto", "k must"), (4, "auto", "at most"), (2, "x", "search")]
)
def test_bad_arguments(k, search, message):
    with pytest.raises(dm.InputError, match=message):
        dm.nearest_neighbors(np.eye(3), k, search)
