import numpy as np
import pytest
from conftest import as_list, block_rows, topical_bags
from distributed import Client
from scipy.spatial.distance import cdist

import daskmiml as dm
from daskmiml.data.workspace import Workspace
from daskmiml.estimators import walk_settings as tuning
from daskmiml.estimators.ranker import fitted
from daskmiml.graph import neighbors, walk


def unit(x):
    return x / np.maximum(np.linalg.norm(x.astype(float), axis=1, keepdims=True), 1e-300)


def dense_links(sources, targets, k, sigma):
    squared = cdist(unit(np.asarray(sources.instances)), unit(np.asarray(targets.instances)), "sqeuclidean")
    affinity = np.exp(-squared / (2 * sigma**2))
    if k is not None:
        np.put_along_axis(affinity, np.argsort(squared, axis=1, kind="stable")[:, k:], 0, axis=1)
    return np.add.reduceat(np.add.reduceat(affinity, sources.offsets[:-1]), targets.offsets[:-1], axis=1)


def direct_solve(bags, k, sigma, alpha):
    links, restart = dense_links(bags, bags, k, sigma), np.nan_to_num(np.asarray(bags.labels))
    q = links / links.sum(axis=0)
    return np.linalg.solve(np.eye(len(q)) - (1 - alpha) * q, alpha * restart / np.maximum(restart.sum(axis=0), 1))


def check_worked_example():
    tetrahedron = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(8)
    bags = dm.Bags.from_arrays(np.vstack([tetrahedron, 2 * tetrahedron + [10, 0, 0]]), [0, 2, 4, 6, 8])
    model = dm.MarkovMIML.paper(sigma=np.sqrt(2.5), alpha=0.1, n_neighbors=None, scaling="none")
    model.fit(bags, [[1, 1, 0, 0], [np.nan] * 4, [0, 0, 1, 1], [np.nan] * 4])
    printed = [[0.5525, 0.5525, 0, 0], [0.4475, 0.4475, 0, 0], [0, 0, 0.5634, 0.5634], [0, 0, 0.4366, 0.4366]]
    np.testing.assert_allclose(model.scores_, printed, atol=5e-5)


def check_direct_solve(seed, k, place=None):
    rng = np.random.default_rng(seed)
    (bags, _), (new, _) = topical_bags(60, seed=seed, largest=12), topical_bags(9, seed=seed + 100)
    sigma, alpha = rng.uniform(0.2, 1), rng.uniform(0.2, 0.95)
    with block_rows(int(rng.integers(60, 300))):
        model = dm.MarkovMIML.paper(n_neighbors=k, sigma=sigma, alpha=alpha).fit(bags.to_zarr(place) if place else bags)
        scored = model.decision_function(new)
    expected = direct_solve(bags, k, sigma, alpha)
    np.testing.assert_allclose(model.scores_, expected, rtol=1e-4, atol=1e-8)
    step = dense_links(new, bags, k, sigma) / dense_links(bags, bags, k, sigma).sum(axis=0)
    np.testing.assert_allclose(scored, (1 - alpha) * step @ expected, rtol=1e-4, atol=1e-8)


def test_the_papers_worked_example():
    check_worked_example()


@pytest.mark.parametrize("k", [1, 7, 100, 1000, None])
@pytest.mark.parametrize("seed", range(3))
def test_matches_a_direct_solve(seed, k):
    check_direct_solve(seed, k)


def test_both_hold_on_worker_processes(client, tmp_path):
    check_worked_example()
    check_direct_solve(0, 20, tmp_path / "some.zarr")
    check_direct_solve(1, None, tmp_path / "all.zarr")


def test_a_walk_too_large_for_one_task(monkeypatch):
    monkeypatch.setattr(walk, "memory_per_thread", lambda: 1000)
    check_direct_solve(0, 20)


@pytest.mark.parametrize("k", [20, None])
def test_default_depends_on_neither_blocks_nor_workers(cluster, k):
    bags, _ = topical_bags(60, largest=30)
    expected = dm.MarkovMIML(k).fit(bags).scores_
    with block_rows(110):
        np.testing.assert_allclose(dm.MarkovMIML(k).fit(bags).scores_, expected, atol=1e-4)
    with Client(cluster), block_rows(500):
        model = dm.MarkovMIML(k).fit(bags)
    np.testing.assert_allclose(model.scores_, expected, atol=1e-4)
    assert model.predict(bags[:2]).shape == (2, 3)  # and outlives the cluster


def test_a_bag_that_spans_many_blocks():
    bags, _ = topical_bags(12, largest=60, seed=3)
    with block_rows(17):
        scores = dm.MarkovMIML.paper(n_neighbors=40).fit(bags).scores_
    np.testing.assert_allclose(scores, direct_solve(bags, 40, 0.2, 0.95), rtol=1e-4, atol=1e-8)


def test_default_copes_with_features_of_unequal_scale():
    bags, truth = topical_bags(200)
    noise = 1e4 * np.random.default_rng(0).normal(size=(len(bags.instances), 1))
    skewed = dm.Bags.from_arrays(np.hstack([bags.instances, noise]), bags.offsets, bags.labels)
    model = dm.MarkovMIML().fit(skewed)
    assert model.scaling_.startswith("standard")
    assert dm.metrics.average_precision(truth[~bags.labelled], model.scores_[~bags.labelled]) > 0.97


def test_settings_of_a_large_corpus_are_chosen_on_a_sample(monkeypatch):
    monkeypatch.setattr(tuning, "TRIAL_INSTANCES", 1000)
    searched = []
    search = neighbors.search_exact
    monkeypatch.setattr(neighbors, "search_exact", lambda space, *a: searched.append(len(space)) or search(space, *a))
    bags, truth = topical_bags(600)
    assert dm.metrics.average_precision(truth, dm.MarkovMIML().fit(bags).scores_) > 0.97
    assert searched.count(len(bags.instances)) == 1


def test_an_unreached_bag_has_zeros_in_p_but_is_ranked_by_frequency():
    bags = [[[0.0]], [[0.1]], [[0.2]], [[500.0]]]
    model = dm.MarkovMIML.paper(scaling="none").fit(bags, [["a", "b"], ["b", "c"], ["b", "c"], None])
    assert not model.scores_[3].any()
    assert np.argsort(-np.asarray(fitted(model).scores(dm.Bags.from_list(bags)[3], np.array([3])))[0]).tolist() == [
        1,
        2,
        0,
    ]
    assert np.argsort(-model.decision_function([[[-900.0]]])[0]).tolist() == [1, 2, 0]


@pytest.mark.parametrize("scaling", ["auto", "standard", "cosine", "standard-cosine", "none"])
def test_a_far_bag_is_ranked_by_frequency_and_harms_no_other(scaling):
    bags, truth = topical_bags()
    order = np.argsort(np.nanmean(bags.labels, axis=0))  # so that label 0 is the rarest
    far = np.full((2, 6), 1e6)
    model = dm.MarkovMIML(scaling=scaling).fit([*as_list(bags), far], np.vstack([bags.labels[:, order], [np.nan] * 3]))
    assert (
        np.argsort(model.scores_[-1]).tolist() == np.argsort(model.decision_function([-far])[0]).tolist() == [0, 1, 2]
    )
    assert dm.metrics.average_precision(truth[:, order], model.scores_[:-1]) > 0.97


@pytest.mark.parametrize(
    "bad", [{"alpha": 1}, {"sigma": 0}, {"sigma": "wide"}, {"n_neighbors": 0}, {"scaling": "x"}, {"label_weighting": 2}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(dm.InputError, match=f"{next(iter(bad))} must be"):
        dm.MarkovMIML(**bad).fit(topical_bags()[0])


@pytest.mark.parametrize(("name", "published"), [("miml_reuters", 0.156), ("miml_scene", 0.403)])
def test_the_papers_one_error_with_a_tenth_labelled(shared_data, name, published):
    bags = dm.read(shared_data / "sets" / f"{name}.npz")
    orders = [np.random.default_rng(seed).permutation(len(bags)) for seed in range(10)]
    result = dm.evaluate(dm.MarkovMIML.paper(), bags, [(order[:200], order[200:]) for order in orders])
    assert result.mean["one_error"] == pytest.approx(published, abs=0.015)


def test_contributions_add_up_to_the_score():
    (bags, _), (new, _) = topical_bags(40), topical_bags(1, seed=1)
    for model in (dm.MarkovMIML.paper(), dm.MarkovMIML(None, sigma=0.3, alpha=0.8, correction=0, scaling="unit")):
        why = model.fit(bags).explain(new, int(model.decision_function(new).argmax()), top=40)
        assert sum(amount for _, amount in why.bags) == pytest.approx(why.score, rel=2e-3)


def test_settings_for_a_few_huge_bags_are_chosen_on_thinned_ones(monkeypatch):
    monkeypatch.setattr(tuning, "TRIAL_INSTANCES", 1000)
    rng, topics = np.random.default_rng(0), np.arange(10) % 2
    bags = dm.Bags.from_list([rng.normal(4 * topic, size=(400, 3)) for topic in topics], np.eye(2)[topics])
    bags = bags.with_labels(bags.labels, np.arange(10) < 6)
    assert tuning.trial_sample(Workspace(bags), "").workspace.bags.sizes.tolist() == [64] * 10
    np.testing.assert_array_equal(dm.MarkovMIML().fit(bags).scores_.argmax(axis=1), topics)
