"""Copies and near-copies of a bag are found, and distinct bags are left apart."""

import numpy as np
import pytest
from conftest import block_rows
from scipy.spatial.distance import cdist

import daskmiml as dm
from daskmiml.data import grouping
from daskmiml.data.workspace import Workspace
from daskmiml.kernels import leaf_search


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def groups_of(bags, **options):
    bags = bags if isinstance(bags, dm.Bags) else dm.Bags.from_list(list(bags), **options)
    return grouping.find_groups(Workspace(bags), np.ones(len(bags), bool)).joined


CHANGES = {
    "none": lambda x: x,
    "another order": lambda x: x[:, ::-1],
    "rounded": lambda x: x.round(2),
    "noisy": lambda x: x[:, ::-1] + 0.03 * noise(*x.shape, seed=1),
    "an instance less": lambda x: x[:, 1:],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("shape", [(10, 12, 16), (150, 12, 16), (30, 500, 8)])
def test_copies_are_found(change, shape):
    x = noise(*shape)
    assert groups_of([*x, *CHANGES[change](x)]).tolist() == [*range(len(x))] * 2


@pytest.mark.parametrize(("n_copies", "spread"), [(10, 0.02), (100, 1e-6), (100, 0)])
def test_many_copies_of_one_bag_are_one_group(n_copies, spread):
    x = noise(200, 1, 16)
    copies = x[:1] + spread * noise(n_copies, 1, 16)
    assert groups_of([*x, *copies]).tolist() == [*range(200), *[0] * n_copies]


def test_near_copies_are_found_among_more_bags_than_one_search_takes():
    x = noise(3000, 2, 16)
    assert groups_of([*x, *(x + 0.005 * noise(*x.shape, seed=1))]).tolist() == [*range(3000)] * 2


DISTINCT = {
    "large bags with one mean": lambda: noise(60, 2000, 4),
    "large bags of one patient": lambda: 3 * noise(20, 1, 3).repeat(4, axis=0) + noise(80, 1000, 3),
    "tight clusters in a plane": lambda: noise(40, 1, 2).repeat(10, axis=0) + 0.01 * noise(400, 1, 2),
    "a few tight classes": lambda: noise(3, 1, 16).repeat(10, axis=0) + 0.01 * noise(30, 1, 16),
    "a small class far away": lambda: noise(300, 1, 16) + 30 * (np.arange(300) < 5)[:, None, None],
    "a plane in many features": lambda: noise(1000, 1, 2) @ noise(2, 64),
    "a chain of small steps": lambda: np.linspace(0, 1, 1000)[:, None, None] * noise(1, 4, 32),
    "a random walk": lambda: noise(1000, 1, 32).cumsum(axis=0),
    "yes-or-no features": lambda: noise(300, 1, 3) > 0,
    "instances that all bags draw from": lambda: noise(50, 16)[np.random.default_rng(0).integers(50, size=(200, 60))],
    "a large offset": lambda: 1e12 + noise(100, 1, 8),
}


@pytest.mark.parametrize("corpus", DISTINCT)
def test_distinct_bags_stay_apart(corpus):
    x = DISTINCT[corpus]()
    assert groups_of(x).tolist() == [*range(len(x))]


def test_unlabelled_bags_tell_a_dense_cluster_from_near_copies():
    clusters = noise(20, 1, 16)[np.arange(2000) % 20] + 0.001 * noise(2000, 1, 16)
    near_copies = noise(1, 1, 16) + 0.00005 * noise(6, 1, 16)
    bags = dm.Bags.from_list([*near_copies, *clusters])
    groups = grouping.find_groups(Workspace(bags), np.arange(len(bags)) < 206)
    assert groups.joined.tolist() == [0] * 6 + [*range(6, 206)]


def test_overlapping_windows_of_a_recording_dont_become_one_group():
    recording = noise(320, 8)
    sizes = np.bincount(groups_of([recording[start : start + 20] for start in range(300)]))
    assert 2 <= sizes.max() <= 20


def test_a_blank_that_every_patient_has_doesnt_join_them_all():
    x = noise(200, 3, 8)
    x[::5] = 0
    x[101] = x[151]
    patients = np.arange(200) // 5
    groups = groups_of(x, groups=patients)
    assert np.bincount(groups).max() <= 40
    assert np.array_equal(groups, groups[patients * 5])
    assert groups[101] == groups[151]


def test_a_copy_doesnt_join_the_only_two_groups():
    x = noise(20, 3, 8)
    x[15] = x[0]
    assert groups_of(x, groups=np.arange(20) // 10).tolist() == [0] * 10 + [10] * 10


def test_blocks_and_stores_dont_change_what_is_found(tmp_path):
    x = noise(20, 30, 6)
    bags = dm.Bags.from_list([*x, *x[:10, ::-1]]).to_zarr(tmp_path / "store")
    with block_rows(17):
        assert groups_of(bags).tolist() == [*range(20), *range(10)]


def test_copies_are_looked_for_once_for_all_folds_and_methods(monkeypatch):
    calls = []
    find_families = grouping.find_families
    monkeypatch.setattr(grouping, "find_families", lambda *given: calls.append(given) or find_families(*given))
    bags = dm.Bags.from_list(list(noise(40, 2, 4)), np.arange(40) % 2, labelled=np.arange(40) < 30)
    dm.compare({"walk": dm.MarkovMIML.paper(), "auto": dm.AutoMIML(n_landmarks=10)}, bags, 3)
    assert [len(prints.sizes) for prints, _ in calls] == [30]


def test_the_leaf_search_finds_true_distances_and_no_neighbour_twice(monkeypatch):
    monkeypatch.setattr(leaf_search, "WHOLE_POINTS", 0)
    points = noise(1000, 3).astype(np.float32)
    found = leaf_search.leaf_neighbors(points, 5)
    distances = cdist(points, points)
    np.testing.assert_allclose(found.distances, np.take_along_axis(distances, found.rows, axis=1), atol=1e-6)
    assert np.mean(found.rows == distances.argsort(axis=1)[:, 1:6]) > 0.95
