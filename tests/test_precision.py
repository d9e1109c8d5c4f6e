"""Accepting predicted labels at a precision."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from conftest import block_rows
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import daskmiml as dm
from daskmiml.scoring.correction import fit_correction
from daskmiml.scoring.promise import TrackRecord, promise

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"


def noisy_bags(n_bags, seed=0, n_labels=3):
    """Each label follows one feature, with noise. Returns unlabelled bags of one instance, and their labels."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_bags, 3))
    truth = rng.random((n_bags, n_labels)) < expit(3.5 * x[:, :n_labels] - 0.5)
    return dm.Bags.from_arrays(x, np.arange(n_bags + 1)), truth.astype(int)


def claims(rng, n_cells, bad_label=None):
    """Predicted cells of five labels whose probabilities are too sure. Returns them with their true chances."""
    logits = rng.uniform(-0.5, 6, n_cells)
    labels = rng.integers(5, size=n_cells)
    return labels, expit(logits), np.where(labels == bad_label, 0.5, expit(0.8 * logits - 0.5))


def record_of(labels, probabilities, is_true, groups=None):
    n_cells = len(labels)
    return TrackRecord(
        labels=labels,
        probabilities=probabilities,
        is_true=is_true,
        weights=np.ones(n_cells),
        groups=np.arange(n_cells) if groups is None else groups,
        n_labels=5,
        n_labelled=n_cells,
        is_grouped=groups is not None,
        n_fair_lacking=0,
    )


def true_precisions(n_runs, n_cells, group_size=1):
    """Of the rules from many records. With groups, each has its own luck. NaN where nothing is accepted."""
    rng = np.random.default_rng(0)
    new_labels, new_probabilities, new_chances = claims(rng, 20_000)
    precisions = []
    for _ in range(n_runs):
        labels, probabilities, chances = claims(rng, n_cells)
        groups = np.arange(n_cells) // group_size
        is_true = rng.random(n_cells)[groups] < chances
        rule = promise(record_of(labels, probabilities, is_true, groups), 0.9).rule
        accepted = new_chances[rule.accepts(new_labels, new_probabilities)]
        precisions.append(accepted.mean() if len(accepted) else np.nan)
    return np.array(precisions)


def test_the_promise_holds_without_much_to_spare():
    precisions = true_precisions(n_runs=100, n_cells=600)
    assert np.mean(precisions >= 0.9) >= 0.9
    assert np.nanmedian(precisions) < 0.935


def test_the_promise_holds_where_a_group_is_right_or_wrong_together():
    assert np.mean(true_precisions(n_runs=100, n_cells=1200, group_size=20) < 0.9) <= 0.1


def test_easy_labels_do_not_pay_for_a_bad_one():
    rng = np.random.default_rng(0)
    labels, probabilities, chances = claims(rng, 2000, bad_label=4)
    rule = promise(record_of(labels, probabilities, rng.random(2000) < chances), 0.9).rule
    assert set(labels[rule.accepts(labels, probabilities)]) == {0, 1, 2, 3}


def test_a_flawless_record_must_be_long_enough():
    def flawless(n_cells, groups=None):
        return promise(record_of(np.zeros(n_cells, int), np.full(n_cells, 0.9999), np.ones(n_cells, bool), groups), 0.9)

    assert "about 10 more" in flawless(21).shortfall  # 0.9 ** 21 is over a tenth
    assert flawless(60).shortfall is None
    assert "from other groups" in flawless(600, groups=np.arange(600) % 3).shortfall


def test_a_blend_that_was_fitted_on_the_record_promises_less():
    rng = np.random.default_rng(0)
    labels, probabilities, chances = claims(rng, 600)
    record = record_of(labels, probabilities, rng.random(600) < chances)
    assert promise(record, 0.9).rule.cut < promise(record._replace(n_fitted_weights=4), 0.9).rule.cut


def test_the_correction_is_a_penalised_logistic_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 3))
    is_true = rng.random(300) < expit(features @ [2, -1, 0])
    weights = rng.uniform(0.2, 2, 300)
    ours = fit_correction(np.zeros(300), sp.csr_array(features), is_true, weights, np.full(3, 0.5))
    theirs = LogisticRegression(C=0.25, fit_intercept=False, tol=1e-8).fit(features, is_true, weights)
    np.testing.assert_allclose(ours.coefficients, theirs.coef_[0], atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [dm.AutoMIML(n_landmarks=50, walk=False), dm.MarkovMIML(), dm.baselines.MIMLkNN()],
    ids=lambda model: type(model).__name__,
)
def test_every_kind_of_ranker_accepts_at_a_precision(model, tmp_path):
    bags, truth = noisy_bags(1600)
    model.fit(bags[:600], truth[:600])
    accepted = model.predict(bags[600:], precision=0.9)
    predicted = model.predict(bags[600:])
    assert truth[600:][accepted == 1].mean() >= 0.89 > truth[600:][predicted == 1].mean()  # the test is a sample too
    assert (accepted <= predicted).all()
    assert accepted.sum() > 0.2 * truth[600:].sum()
    assert not model.predict([[[1e6, 1e6, 1e6]]], precision=0.9).any()  # unfamiliar
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(dm.load(tmp_path / "model").predict(bags[600:], precision=0.9), accepted)


def test_a_bag_gets_its_class_or_none():
    bags, _ = noisy_bags(1000)
    noise = np.random.default_rng(1).normal(0, 0.4, (1000, 3))
    classes = np.array(["cat", "dog", "owl"])[(bags.instances + noise).argmax(axis=1)]
    model = dm.AutoMIML(n_landmarks=50, walk=False).fit(bags[:400], classes[:400])
    accepted = model.predict(bags[400:], precision=0.85)
    assert set(accepted) == {"cat", "dog", "owl", None}
    assert np.mean((accepted == classes[400:])[pd.notna(accepted)]) >= 0.85
    assert model.predict([[[1e6, 1e6, 1e6]]], precision=0.5).tolist() == [None]

    is_cat = classes == "cat"
    accepted = model.fit(bags[:400], is_cat[:400]).predict(bags[400:], precision=0.7)
    assert accepted.dtype == bool
    assert is_cat[400:][accepted].mean() >= 0.7


def test_too_few_labels_accept_nothing_and_say_how_many_more():
    bags, truth = noisy_bags(100)
    model = dm.AutoMIML(n_landmarks=50, walk=False).fit(bags[:12], truth[:12])
    with pytest.warns(UserWarning, match=r"12 labelled bags can't promise a precision of 0.9. Label .* \d+ more"):
        assert not model.predict(bags, precision=0.9).any()
    for bad in (90, 1, 0, "high"):
        with pytest.raises(dm.InputError, match="precision must be a number between 0 and 1"):
            model.predict(bags, precision=bad)


def test_a_model_of_the_first_release_says_to_fit_again():
    model = dm.load(FORMAT_1 / "auto.model")
    with pytest.raises(dm.InputError, match="fit it again"):
        model.predict(dm.read(FORMAT_1 / "store"), precision=0.9)


def test_the_commands_mark_what_is_to_be_reviewed(run, here):
    bags, truth = noisy_bags(600)
    bags.with_labels(truth, np.arange(600) < 400).to_zarr("store")
    with block_rows(70):
        said = run("rank", "store", "--out", "r.csv", "--precision", 0.9, "--report", "r.html", "--save-model", "m")
    model = dm.load("m")
    accepted = dm.results_frame(model, bags[400:], "predicted", precision=0.9).to_numpy()
    predicted = model.predict(bags[400:]) == 1
    ranking = pd.read_csv("r.csv")
    cells = (ranking.bag_id - 400, ranking.label)
    np.testing.assert_array_equal(ranking.predicted, accepted[cells])
    is_best_of_none = ~accepted.any(axis=1)[cells[0]] & (ranking["rank"] == 1)
    np.testing.assert_array_equal(ranking.review, (predicted & ~accepted)[cells] | is_best_of_none)
    n_to_review = ranking.bag_id[ranking.review].nunique()
    assert re.search(f"Accepted {accepted.sum()} labels at a precision of 0.9. .*: {n_to_review} bags", said)
    assert 'alt="Precision against the share accepted"' in Path("r.html").read_text()

    said = run("predict", "m", "store", "--out", "p.parquet", "--precision", 0.9999, "--per-bag")
    by_bag = pd.read_parquet("p.parquet")
    assert "Nothing is accepted" in said
    assert (by_bag.predicted.map(len) == 0).all()
    assert (by_bag.review.map(len) > 0).all()
