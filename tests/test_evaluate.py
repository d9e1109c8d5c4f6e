"""Cross-validation keeps groups whole, says so, and gives figures that its predictions bear out."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import block_rows, topical_bags
from sklearn import metrics as reference
from sklearn.linear_model import Ridge
from test_held_out_groups import patients
from test_reports import NASTY, Page

import daskmiml as dm
from daskmiml.baselines import bag_means
from daskmiml.workflows import out_of_fold

WALK = dm.MarkovMIML.paper()


def wide(table, column):
    return table.pivot_table(column, "bag_id", "label", dropna=False)


@pytest.mark.parametrize("seed", range(3))
def test_folds_keep_groups_whole_and_still_share_out_the_labels(seed):
    rng = np.random.default_rng(seed)
    groups = np.r_[np.zeros(40), rng.integers(1, 80, 260)]
    y = (rng.random((300, 4)) < [0.05, 0.1, 0.3, 0.5]).astype(float)
    y[-20:] = np.nan
    folds = dm.stratified_folds(y, 5, seed, groups=groups)
    tests = [test for _, test in folds]
    assert sorted(np.concatenate(tests)) == list(range(280))
    assert sum(len(set(groups[test])) for test in tests) == len(set(groups[:280]))
    assert np.ptp([len(test) for test in tests]) <= 6
    assert np.ptp([y[test].sum(axis=0) for test in tests], axis=0)[0] <= 2


def test_groups_of_one_bag_leave_the_folds_as_they_are():
    y = topical_bags()[1]
    for groups in (np.arange(120), [None] * 120):
        np.testing.assert_equal(dm.stratified_folds(y, 4, groups=groups), dm.stratified_folds(y, 4))


def test_patients_and_copies_stay_in_one_fold():
    result = dm.evaluate(WALK, patients(), 3)
    assert result.mean["one_error"] > 0.3 > dm.evaluate(WALK, patients(groups=None), 3).mean["one_error"]
    assert result.predictions().to_pandas().groupby("group").fold.nunique().tolist() == [1] * 30
    assert str(result.grouping) == "Grouped by the given groups: 30 groups of up to 4 bags."

    doubled = patients(60, 1, groups=None)[np.arange(120) // 2]
    result = dm.evaluate(WALK, doubled, 3)
    assert result.mean["one_error"] > 0.3
    assert (result.grouping.by, result.grouping.n_copies) == (["copies"], 60)


def test_the_group_column_is_named():
    bags = replace(patients(), schema={"label file's group": ["patient_id"]})
    assert repr(dm.evaluate(WALK, bags, 2, baseline=False)).endswith("grouped by patient_id>")


def test_few_groups_get_a_fold_each_and_a_huge_one_is_pointed_out():
    bags = patients(groups=np.minimum(np.arange(120) // 16, 2))
    result = dm.evaluate(WALK, bags)
    assert len(result.folds) == 3
    few, huge = result.grouping.cautions
    assert "only 3 groups" in few
    assert "88 of the 120" in huge
    with pytest.raises(dm.InputError, match="4 folds need as many groups"):
        dm.evaluate(WALK, bags, 4)
    with pytest.raises(dm.InputError, match="4 folds need as many groups"):
        dm.stratified_folds(bags.labels, 4, groups=bags.groups)


def test_split_groups_are_a_warning():
    with pytest.warns(UserWarning, match="in one group"):
        assert dm.evaluate(WALK, patients(groups=["a"] * 120), 2).grouping.by == []
    with pytest.warns(UserWarning, match="folds that were given split groups"):
        dm.evaluate(WALK, patients(), [(np.arange(50), np.arange(50, 120))])


def test_copies_that_cant_be_kept_together_are_a_warning():
    bags = patients(groups=np.arange(120) // 60)
    bags.instances[:3] = bags.instances[-3:]
    with pytest.warns(UserWarning, match="1 bag stayed apart from a copy"):
        assert dm.evaluate(WALK, bags).grouping.n_groups == 2


def test_a_label_that_only_one_group_has_is_refused():
    with pytest.raises(dm.InputError, match="all 4 bags that have a label are in one group"):
        dm.evaluate(WALK, patients().with_labels(np.arange(120) < 4), 3)


@pytest.mark.parametrize("model", [WALK, dm.baselines.MIMLkNN()], ids=["in turn", "as tasks"])
def test_the_predictions_are_those_of_each_folds_fit_and_bear_out_the_figures(model):
    bags, _ = topical_bags(n_features=2, n_labels=4)
    y = np.asarray(bags.labels)
    y[::7, 0] = np.nan
    bags = bags.with_labels(y)
    folds = [(train, test[::-1]) for train, test in dm.stratified_folds(y, 3)]
    result = dm.evaluate(model, bags, folds)
    table = result.predictions().to_pandas()
    test = folds[1][1]
    refit = model.fit(bags.with_labels(bags.labels.hiding(test)))
    scores = refit.scores_[test]
    own = table[table.fold == 1]
    np.testing.assert_array_equal(own.bag_id[::4], bags.ids[test])
    np.testing.assert_array_equal(own.truth, y[test].ravel())
    np.testing.assert_allclose(own.score, scores.ravel(), atol=1e-6)

    known = table.dropna()
    for name, rows in known.groupby("label"):
        measures = result.per_label[name]
        assert (measures.n_positive, measures.n_negative) == (rows.truth.sum(), (rows.truth == 0).sum())
        assert measures.roc_auc.value == pytest.approx(reference.roc_auc_score(rows.truth, rows.score))
        precision = reference.average_precision_score(rows.truth, rows.score)
        assert measures.average_precision.value == pytest.approx(precision)
    f1 = [reference.f1_score(rows.truth, rows.predicted) for _, rows in known.groupby("fold")]
    np.testing.assert_allclose(result.per_fold["micro_f1"], f1)
    one_error = dm.metrics.one_error(wide(table, "truth"), wide(table, "score"))
    assert list(result.precision_at) == [1, 3]
    assert result.precision_at[1].value == pytest.approx(1 - one_error)
    assert result.confusion is None


def test_classes_have_a_confusion_matrix():
    result = dm.evaluate(WALK, patients(), 3)
    table = result.predictions().to_pandas()
    true = wide(table, "truth").idxmax(axis=1)
    predicted = wide(table, "probability").idxmax(axis=1)
    np.testing.assert_array_equal(result.confusion.counts, reference.confusion_matrix(true, predicted))
    assert result.confusion.accuracy.value == pytest.approx(reference.accuracy_score(true, predicted))


def test_the_baseline_is_ridge_regression_on_standardised_means():
    bags, truth = topical_bags(hidden=0)
    result = dm.evaluate(WALK, bags, [(np.arange(80), np.arange(80, 120))]).baseline
    means = np.add.reduceat(bags.instances, bags.offsets[:-1]) / bags.sizes[:, None]
    x = (means - means.mean(axis=0)) / means.std(axis=0)
    expected = Ridge(alpha=6).fit(x[:80], truth[:80]).predict(x[80:]).ravel()
    scores = result.predictions()["score"].to_numpy()
    np.testing.assert_allclose(np.maximum(scores, 0), np.maximum(expected, 0), atol=2e-3)


@pytest.mark.parametrize("n_shown", [10, 100])
def test_the_baseline_learns_from_a_sample_of_wide_bags(n_shown, monkeypatch):
    for name, value in {"MOST_BAGS": 40, "FEWEST_SHARED_BAGS": 10, "MOST_COLUMNS": 8}.items():
        monkeypatch.setattr(bag_means, name, value)
    bags, _ = topical_bags(hidden=0, n_features=20, largest=1)
    result = dm.evaluate(WALK, bags, [(np.arange(n_shown), np.arange(100, 120))])
    assert result.baseline.mean["one_error"] < 0.1


def test_large_scores_lie_in_a_file_and_give_the_same_results(monkeypatch):
    bags, _ = topical_bags()
    expected = dm.evaluate(WALK, bags, 3)
    monkeypatch.setattr(out_of_fold, "SMALL_BYTES", 0)
    monkeypatch.setattr(out_of_fold, "BLOCK_CELLS", 20)
    with block_rows(10):
        result = dm.evaluate(WALK, bags, 3)
    assert isinstance(result.out_of_fold.scores, np.memmap)
    pd.testing.assert_frame_equal(result.predictions().to_pandas(), expected.predictions().to_pandas(), atol=1e-4)
    assert result.precision_at == expected.precision_at


def test_top_keeps_the_best_the_true_and_the_predicted_labels(tmp_path):
    result = dm.evaluate(WALK, topical_bags(n_labels=6, n_features=2)[0], 2)
    result.write_predictions(tmp_path / "p.parquet", top=1)
    table = result.predictions().to_pandas()
    is_best = table.index.isin(table.groupby("bag_id").score.idxmax())
    expected = table[is_best | (table.truth == 1) | (table.predicted == 1)].reset_index(drop=True)
    assert len(expected) < len(table)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "p.parquet"), expected)


@pytest.mark.usefixtures("here")
def test_the_command_shows_it_all_and_users_text_stays_text(run, refused):
    patients(groups=[f"=p{row // 4}" for row in range(120)], label_names=[NASTY, "@b"]).to_zarr("s.zarr")
    command = ["evaluate", "s.zarr", "--method", "paper", "--folds", 2]
    shown = run(*command, "--predictions", "p.csv", "--report", "r.html")
    page = Page(Path("r.html").read_text("utf-8"))
    result = json.loads(run(*command, "--json"))["paper"]
    auc = f"{result['per_label']['@b']['roc_auc']['value']:.3f} ("
    for text in (shown, " ".join(page.texts)):
        for words in ("Grouped by the given groups: 30 groups", "precision at 1", "Confusion matrix", "baseline", auc):
            assert words in text
    assert "script" not in page.tags
    assert result["grouping"]["n_groups"] == 30
    assert np.sum(result["confusion"]["counts"]) == np.sum(result["baseline"]["confusion"]["counts"]) == 120

    table = pd.read_csv("p.csv")
    assert len(table) == 240
    assert table.group.str.startswith("'=p").all()
    assert set(table.label) == {NASTY, "'@b"}
    assert "already holds a file of predictions" in refused(*command, "--predictions", "p.csv")
    assert "must end in" in refused(*command, "--predictions", "p.txt")
    assert "--top needs" in refused(*command, "--top", 3)
    assert "baseline" not in run(*command, "--predictions", "p.csv", "--overwrite", "--no-baseline").split("Seconds")[0]


@pytest.mark.usefixtures("here")
def test_a_single_label_has_no_ranking_measures(run):
    x = np.random.default_rng(0).normal(size=(8, 3, 5)) + 6 * np.eye(5)[np.arange(8) % 2, None]
    dm.Bags.from_list(list(x), np.arange(8) % 2, label_names=["tumour"]).to_zarr("s.zarr")
    command = ["evaluate", "s.zarr", "--method", "paper", "--folds", 4]
    shown = run(*command, "--report", "r.html")
    assert "1.00 (4 of 4)" in Page(Path("r.html").read_text("utf-8")).texts
    assert "one-error" not in shown
    assert "With only 8 labelled bags" in shown
    result = json.loads(run(*command, "--json"))["paper"]
    assert result["one_error"]["mean"] is None
    assert result["confusion"]["classes"] == ["not tumour", "tumour"]
    assert result["confusion"]["counts"] == [[4, 0], [0, 4]]
    auc = result["per_label"]["tumour"]["roc_auc"]
    assert auc["low"] < 0.7 < auc["value"]


@pytest.mark.usefixtures("here")
def test_many_classes_get_a_list_of_mistakes(run):
    patients(15, 4, groups=None).with_labels([[f"c{row // 4}"] for row in np.roll(range(60), 1)]).to_zarr("s.zarr")
    assert "most often mistaken for" in run("evaluate", "s.zarr", "--method", "paper", "--folds", 2)
