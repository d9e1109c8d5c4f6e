"""Each label's measures match scikit-learn's, and their intervals cover the truth."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import average_precision_score, roc_auc_score

from daskmiml.scoring.intervals import mean_share
from daskmiml.scoring.label_measures import measure_label, top_label_precisions


@pytest.mark.parametrize("seed", range(3))
def test_measures_match_scikit_learn_ties_included(seed):
    rng = np.random.default_rng(seed)
    is_true = rng.random(90) < 0.3
    scores = rng.integers(6, size=90) + is_true
    measures = measure_label(is_true, scores, None)
    assert measures.roc_auc.value == pytest.approx(roc_auc_score(is_true, scores))
    assert measures.average_precision.value == pytest.approx(average_precision_score(is_true, scores))
    worst_order = sorted(range(90), key=lambda bag: (-scores[bag], is_true[bag]))
    assert measures.precision_at_k.value == is_true[worst_order[:10]].mean()


@pytest.mark.parametrize("k", [1, 3, 5])
def test_precision_at_k_matches_sorting_each_bags_known_labels(k):
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, np.nan], (200, 6))
    scores = rng.integers(4, size=(200, 6))
    expected = []
    for cells, own in zip(truth, scores, strict=True):
        ranked = sorted((-score, cell) for score, cell in zip(own, cells, strict=True) if not np.isnan(cell))
        expected.append(np.mean([cell for _, cell in ranked[:k]]) if 1 in cells else np.nan)
    np.testing.assert_allclose(top_label_precisions(truth, scores, k), expected)


@pytest.mark.parametrize("n_right", [0, 3, 8])
def test_a_share_has_wilsons_interval(n_right):
    estimate = mean_share(np.float64(np.arange(8) < n_right), None)
    expected = binomtest(n_right, 8).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected)


@pytest.mark.parametrize("n_slides", [1, 50])
def test_eight_perfect_patients_are_unsure_however_many_slides_they_have(n_slides):
    groups = np.arange(8).repeat(n_slides)
    measures = measure_label(groups >= 4, groups + np.linspace(0, 0.5, len(groups)), groups)
    for estimate in (measures.roc_auc, measures.average_precision, measures.precision_at_k):
        assert estimate.value == estimate.high == 1
        assert estimate.low < 0.7


@pytest.mark.parametrize("is_true", [[True] * 3, [False] * 3])
def test_a_label_with_one_side_isnt_measured(is_true):
    measures = measure_label(np.array(is_true), np.arange(3.0), None)
    assert np.isnan([measures.roc_auc, measures.average_precision, measures.precision_at_k]).all()


@pytest.mark.parametrize(("n_patients", "n_slides", "shift"), [(8, 1, 2), (200, 1, 1), (10, 20, 2), (60, 8, 1)])
def test_intervals_cover_the_truth_and_arent_needlessly_wide(n_patients, n_slides, shift):
    rng = np.random.default_rng(0)
    groups = np.arange(n_patients).repeat(n_slides)
    is_true = groups % 2 == 1
    true_scores = shift + norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    recalls = norm.sf(true_scores - shift)
    truths = {
        "roc_auc": norm.cdf(shift / np.sqrt(2)),
        "average_precision": np.mean(recalls / (recalls + norm.sf(true_scores))),
    }
    draws = []
    for _ in range(200):
        scores = shift * is_true + 0.8 * rng.normal(size=n_patients)[groups] + 0.6 * rng.normal(size=len(groups))
        draws.append(measure_label(is_true, scores, groups if n_slides > 1 else None))
    for name, truth in truths.items():
        values, lows, highs = np.transpose([getattr(draw, name) for draw in draws])
        assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92
        assert np.mean(highs - lows) < 2.5 * (2 * 1.96 * values.std())
