"""Ranks, probabilities and predictions agree; rare labels are found; and far values and far bags are told apart."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import block_rows
from sklearn.base import clone

import daskmiml as dm
from daskmiml.features.ranges import Ranges
from daskmiml.kernels.scaling import Scaling
from daskmiml.scoring.calibration import calibrate

RANKERS = {"auto": dm.AutoMIML(n_landmarks=100), "markov": dm.MarkovMIML(), "svm": dm.baselines.MIMLSVM()}
CENTRES = np.random.default_rng(9).normal(size=(5, 12))


@pytest.fixture(params=RANKERS)
def model(request):
    return clone(RANKERS[request.param])


def two_topics(n_bags, seed=0, clarity=1.5):
    """Bags of two instances, as a 3-D array, and their labels."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(len(CENTRES), size=(n_bags, 2))
    return clarity * CENTRES[kinds] + rng.normal(size=(n_bags, 2, 12)), np.eye(len(CENTRES))[kinds].max(axis=1)


def on_days(x, days):
    return np.concatenate([x, np.broadcast_to(np.reshape(days, (-1, 1, 1)), (*x.shape[:2], 1))], axis=2)


@pytest.mark.parametrize(("shape", "key"), [({"top": 5}, "bag_id"), ({"per_label": 150}, "label")])
def test_rank_probability_and_predicted_agree(model, here, shape, key):
    x, y = two_topics(300, clarity=0.5)
    y[np.random.default_rng(1).random(y.shape) < np.linspace(0, 0.8, 5)] = 0
    x[-3:] += 100
    model.fit(x[:120], y[:120])
    with block_rows(100):
        dm.write_results(model, x[120:], "ranked.parquet", **shape)
    table = pd.read_parquet("ranked.parquet")
    assert 0 < table.predicted.mean() < 1
    assert table.groupby(key).probability.is_monotonic_decreasing.all()
    assert table.groupby(key).predicted.is_monotonic_decreasing.all()
    assert (table.predicted == model.predict(x[120:])[table.bag_id.astype(int), table.label.astype(int)]).all()


def test_a_higher_score_never_has_a_lower_probability_even_if_held_out_bags_say_so():
    scores = np.linspace(0, 1, 200, dtype=np.float32)[:, None]
    truth = (scores < 0.3).astype(float)
    assert (np.diff(calibrate(truth, scores, truth.mean(axis=0)).probabilities(scores)[:, 0]) > 0).all()


@pytest.mark.parametrize("n_held_out", [0, 2])
@pytest.mark.parametrize("n_common", [0, 3])
def test_a_rare_label_whose_low_scores_stand_out_is_predicted(n_common, n_held_out):
    rng = np.random.default_rng(0)
    truth = np.column_stack([rng.random((1600, n_common)) < 0.3, np.arange(1600) < n_held_out]).astype(float)
    strengths = np.r_[np.ones(n_common), 0.4]
    scores = truth * strengths + np.abs(rng.normal(size=truth.shape)) * np.r_[np.full(n_common, 0.05), 0.005]
    model = calibrate(truth, scores, np.r_[np.full(n_common, 0.3), 0.001])
    carriers = scores[-20:].copy()
    carriers[:, -1] = 0.4
    assert model.predict(carriers)[:, -1].all()
    assert not model.predict(scores[n_held_out:])[:, -1].any()


@pytest.mark.parametrize("first_days", [np.linspace(0, 7, 150), np.zeros(150)], ids=["a week", "one day"])
def test_a_column_that_has_moved_on_does_no_harm(model, first_days):
    x, y = two_topics(150)
    new, truth = two_topics(450, seed=1)
    x = on_days(x, np.random.default_rng(0).permutation(first_days))
    later = on_days(new, 900)
    model.fit(x, y)
    on_time = model.score(on_days(new, first_days.mean()), truth)
    assert model.score(later, truth) > on_time - 0.02 > 0.9
    assert not model.unfamiliar(later).any()

    model.fit(np.concatenate([x, later]), np.concatenate([y, np.nan * truth]))
    assert dm.metrics.average_precision(truth, model.scores_[150:]) > on_time - 0.02


def test_only_a_few_far_values_of_an_instance_are_brought_in():
    ranges = Ranges(low=np.zeros(20), high=np.ones(20), margin=0.25, standard=Scaling(), largest_radius=np.inf)
    x = np.full((4, 20), 0.5)
    x[0, :2] = [1.2, -0.2]
    x[1, :2] = [90, -90]
    x[2, :5] = [5, 9, 8, 6, 7]
    x[3, :6] = 9
    expected = x.copy()
    expected[1, :2] = [1, 0]
    expected[2, :5] = [5, 1, 1, 6, 1]
    np.testing.assert_array_equal(ranges.brought_in(x), expected)


def test_an_unfamiliar_bag_is_marked_and_gets_no_label(model, tmp_path):
    x, y = two_topics(150)
    y[:140, 0] = 1  # so common that its frequency would be a confident prediction
    new, _ = two_topics(40, seed=1)
    new[0] += 30
    new[1] *= 1000
    new[3] = np.where(np.arange(12) % 2, x.max(axis=(0, 1)), x.min(axis=(0, 1)))  # though each value is in range
    new[2, 0] += 30  # its other instance is like the training
    model.fit(x, y).save(tmp_path / "model")
    model = dm.load(tmp_path / "model")
    with block_rows(5):
        assert np.flatnonzero(model.unfamiliar(new)).tolist() == [0, 1, 3]
    assert not model.predict(new[:2]).any()
    assert model.predict_proba(new[:2]).max() < 0.5


@pytest.mark.parametrize("values", [["rare", "usual", "odd"], [1, 0]])
def test_an_unfamiliar_bag_gets_the_commonest_class_at_even_odds(values):
    x, _ = two_topics(100)
    y = np.array(values)[np.where(np.arange(100) < 10, np.arange(100) % len(values), 1)]
    model = clone(RANKERS["auto"]).fit(x, y)
    assert model.predict(x[:1] + 50).tolist() == [values[1]]
    np.testing.assert_allclose(model.predict_proba(x[:1] + 50), 1 / len(values), atol=0.01)


def test_scores_that_equal_the_frequencies_by_chance_mark_no_bag():
    frequencies = np.float32([0.5])
    model = calibrate(np.empty((0, 1)), np.empty((0, 1)), frequencies)
    scores = model.ranker_scores(np.float32([[0.5], [0.9]]), is_unfamiliar=np.array([False, True]))
    assert model.is_unfamiliar(scores).tolist() == [False, True]


def test_rank_marks_the_unfamiliar_and_names_the_column_that_moved(run, here):
    x, y = two_topics(160)
    x = on_days(x, np.r_[np.arange(100) % 7, np.full(60, 90)])
    x[-1] += 50
    names = [*"abcdefghijkl", "day"]
    dm.Bags.from_list(list(x), y, labelled=np.arange(160) < 100, feature_names=names).to_zarr("store")
    printed = run("rank", "store", "--out", "ranked.csv", "--report", "report.html", "--save-model", "model")
    assert "unfamiliar: 1 listed bag" in printed
    assert "'day'" in printed
    table = pd.read_csv("ranked.csv")
    assert set(table.bag_id[table.unfamiliar]) == {159}
    assert "<h2>Unfamiliar bags</h2>" in Path("report.html").read_text()
