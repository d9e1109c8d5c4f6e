import dask.array as da
import numpy as np
import pytest
from conftest import topical_bags
from scipy.optimize import minimize
from sklearn import metrics as reference

import daskmiml as dm
from daskmiml.graph import neighbors
from daskmiml.runtime.arrays import Mapped
from daskmiml.scoring import calibration, logistic, tallies


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn_ties_included(seed):
    rng = np.random.default_rng(seed)
    truth, scores = (rng.random((80, 6)) < 0.3).astype(int), rng.integers(5, size=(80, 6))
    judged, predicted = (truth[truth.any(1)], scores[truth.any(1)]), scores > 2
    for y in (truth, 2 * truth - 1):
        assert dm.metrics.coverage(y, scores) == pytest.approx(reference.coverage_error(*judged) - 1)
        assert dm.metrics.ranking_loss(y, scores) == pytest.approx(reference.label_ranking_loss(*judged))
        precision = reference.label_ranking_average_precision_score(*judged)
        assert dm.metrics.average_precision(y, scores) == pytest.approx(precision)
        assert dm.metrics.hamming_loss(y, predicted) == pytest.approx(reference.hamming_loss(truth, predicted))
        assert dm.metrics.micro_f1(y, predicted) == pytest.approx(reference.f1_score(truth, predicted, average="micro"))
        assert dm.metrics.macro_f1(y, predicted) == pytest.approx(reference.f1_score(truth, predicted, average="macro"))


def test_one_error_with_ties_unknown_cells_and_bags_without_labels():
    assert dm.metrics.one_error([[1, 0, 0]], [[1, 1, 0]]) == 1
    assert dm.metrics.one_error([[1, 1, 0]], [[1, 1, 0]]) == 0
    assert dm.metrics.one_error([[np.nan, 1, 0], [0, 0, 0], [np.nan] * 3], [[3, 2, 1]] * 3) == 0
    assert np.isnan(dm.metrics.one_error([[0, 0]], [[1, 2]]))


@pytest.mark.parametrize(
    "name",
    [
        "ranking_metrics",
        "one_error",
        "coverage",
        "ranking_loss",
        "average_precision",
        "hamming_loss",
        "micro_f1",
        "macro_f1",
    ],
)
@pytest.mark.parametrize("kind", ["dask", "dask of unknown length", "lazy"])
def test_metrics_take_dask_and_lazy_arrays(name, kind):
    def converted(array):
        if kind == "lazy":
            return Mapped(array, np.copy)
        chunked = da.from_array(array, chunks=(7, 3))
        return chunked if kind == "dask" else chunked[da.ones(len(array), dtype=bool, chunks=7)]

    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, np.nan], (30, 4), p=[0.6, 0.3, 0.1])
    values = rng.normal(size=(30, 4)).astype(np.float32)
    if name in tallies.PREDICTION:
        values = np.sign(values)
    metric = getattr(dm.metrics, name)
    assert metric(truth, converted(values)) == metric(truth, values)
    assert metric(converted(truth), converted(values)) == metric(truth, values)


@pytest.mark.parametrize("name", tallies.PREDICTION)
@pytest.mark.parametrize("values", [[[0.99, 0.01]], [[1.2, -0.3]], [[1, np.nan]]])
def test_scores_and_probabilities_are_not_taken_for_predictions(name, values):
    with pytest.raises(dm.InputError, match="apply a threshold"):
        getattr(dm.metrics, name)([[1, 0]], values)


@pytest.mark.parametrize("seed", range(5))
def test_folds_share_out_the_labelled_bags_evenly(seed):
    rng = np.random.default_rng(seed)
    y = (rng.random((203, 5)) < [0.03, 0.1, 0.2, 0.3, 0.5]).astype(float)
    y[:40] = np.nan
    folds = dm.stratified_folds(y, 5, seed)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(40, 203))
    assert all(sorted([*train, *test]) == list(range(203)) for train, test in folds)
    assert np.ptp([len(test) for _, test in folds]) <= 1
    spread = np.ptp([y[test].sum(axis=0) for _, test in folds], axis=0)
    assert spread[0] <= 1
    assert spread.max() <= 4
    assert np.array_equal(folds[0][1], dm.stratified_folds(y, 5, seed)[0][1])
    assert not np.array_equal(folds[0][1], dm.stratified_folds(y, 5, seed + 1)[0][1])


def test_each_search_runs_once_for_all_folds(monkeypatch):
    searches, search = [], neighbors.search_exact
    monkeypatch.setattr(neighbors, "search_exact", lambda *a: searches.append(a) or search(*a))
    bags, _ = topical_bags()
    assert dm.evaluate(dm.MarkovMIML(), bags, 4).mean["average_precision"] > 0.95
    assert [len(space) for space, *_ in searches] == [len(bags.instances)] * 3  # one for each scaling


def test_calibration_reaches_the_optimum_of_a_general_solver():
    rng = np.random.default_rng(0)
    scores = rng.random((200, 3))
    chances = scores ** [1, 2, 4]
    truth = (rng.random((200, 3)) < chances).astype(float)
    model = calibration.calibrate(truth, scores, truth.mean(axis=0))
    features = model._features(scores).astype(float)

    def loss(flat):
        shared, own = flat[:5], flat[5:].reshape(2, 3)
        logits = np.tensordot(shared, features, 1) + own[0] + own[1] * features[1]
        prior = logistic.SHARED_PRECISION @ (shared - logistic.SHARED_PRIOR) ** 2
        return np.logaddexp(0, (1 - 2 * truth) * logits).sum() + (prior + logistic.OWN_PRECISION @ (own**2).sum(1)) / 2

    bounds = [(least, None) for least in np.r_[logistic.SHARED_LEAST, logistic.OWN_LEAST.repeat(3)]]
    best = minimize(loss, np.zeros(11), bounds=bounds)
    assert loss(np.r_[model.shared, model.own.ravel()]) == pytest.approx(best.fun, rel=1e-4)
    assert np.abs(model.probabilities(scores) - chances).mean() < 0.06
