"""One class for each bag, a single yes or no, and results in the form of `y`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from conftest import topical_bags
from sklearn.base import clone
from sklearn.metrics import accuracy_score, average_precision_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_rankers import RANKERS

import daskmiml as dm

WORDING = "it raises the ValueError, in words that fit bags; test_bad_arrays_are_refused checks that"
CANNOT_APPLY = {
    "check_n_features_in_after_fitting": WORDING,
    "check_complex_data": WORDING,
    "check_estimators_empty_data_messages": WORDING,
    "check_fit2d_predict1d": WORDING,
    "check_dtype_object": "a cell that is no number raises InputError, as all bad input does, and not TypeError",
    "check_supervised_y_2d": "a y of one column is the matrix of a single label, and so can't hold class numbers",
    "check_classifier_multioutput": "for a matrix y, labels are predicted by a learned threshold, and not at score 0",
    "check_methods_subset_invariance": "it allows 1e-7, and float32 products round by their size; see test_rankers",
    "check_methods_sample_order_invariance": "it allows 1e-7 too, and they round by a row's place; see below",
}


def quick():
    return dm.AutoMIML(n_landmarks=20, walk=False)


def weak_classes(n_rows=150, n_classes=3):
    """Rows whose classes overlap, so that a threshold would give some none and some two."""
    kinds = np.arange(n_rows) % n_classes
    return np.eye(4)[kinds] + np.random.default_rng(0).normal(size=(n_rows, 4)), kinds


@parametrize_with_checks([quick()], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_order_of_the_rows_changes_only_the_rounding():
    x, kinds = weak_classes()
    model = quick().fit(x, kinds)
    order = np.random.default_rng(0).permutation(len(x))
    np.testing.assert_allclose(model.predict_proba(x[order]), model.predict_proba(x)[order], atol=1e-5)


def test_bad_arrays_are_refused():
    x, kinds = weak_classes(12)
    model = quick().fit(x, kinds)
    for bad in (x[:, :1], x[0], x + 1j, x[:, :0], np.full(x.shape, {})):
        with pytest.raises(dm.InputError, match=r"features|numbers"):
            model.predict(bad)
    with pytest.raises(dm.InputError, match="continuous"):
        model.fit(x, kinds / 2)
    with pytest.raises(dm.InputError, match="NaN for an unlabelled bag"):
        model.fit(x, np.array([-1, 1, 2])[kinds])
    with pytest.raises(dm.InputError, match="class numbers as text"):
        dm.MuPND().fit(x, kinds)


@pytest.mark.parametrize("name", RANKERS)
def test_every_ranker_gives_each_bag_one_class(name):
    x, kinds = weak_classes()
    model = clone(RANKERS[name]).fit(x[:45], np.eye(3)[kinds[:45]])
    probabilities = model.predict_proba(x[45:])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_array_equal(model.predict(x[45:]), np.eye(3)[probabilities.argmax(axis=1)])

    model.fit(x[:45], np.array(["a", "b", "c"])[kinds[:45]])
    assert model.predict(x[45:]).tolist() == ["abc"[best] for best in probabilities.argmax(axis=1)]


def test_the_commands_give_each_bag_one_class(run, here):
    x, kinds = weak_classes()
    bags = dm.Bags.from_arrays(x, np.arange(151), kinds, labelled=np.arange(150) < 60).to_zarr("store")
    run("rank", "store", "--out", "ranked.csv")
    table = pd.read_csv("ranked.csv")
    assert (table.predicted == (table["rank"] == 1)).all()
    np.testing.assert_allclose(table.groupby("bag_id").probability.sum(), 1, atol=1e-5)
    # With one class for each bag, micro F1 is the accuracy.
    result = dm.evaluate(quick(), bags, 2)
    assert result.mean["micro_f1"] == pytest.approx(1 - result.mean["one_error"])
    of_baseline = result.baseline.predictions().to_pandas()
    assert (of_baseline.groupby("bag_id").predicted.sum() == 1).all()


@pytest.mark.parametrize(
    "values",
    [
        np.array(["normal", "early", "late"]),
        np.array([" tumour", "normal"], object),
        np.array([10, 2, 33], np.uint8),
        np.array([2.0, 1.0]),
        np.array([1, 0]),
        np.array([-1, 1]),
        np.array([True, False]),
    ],
    ids=str,
)
def test_a_vector_of_classes_follows_scikit_learn_and_is_saved(values, tmp_path):
    bags, truth = topical_bags(60, n_labels=len(values), hidden=0, largest=1)
    y = values[truth.argmax(axis=1)]
    quick().fit(bags[:40], y[:40]).save(tmp_path / "model")
    model = dm.load(tmp_path / "model")

    np.testing.assert_array_equal(model.classes_, np.unique(y), strict=True)
    np.testing.assert_array_equal(model.predict(bags), y, strict=True)
    np.testing.assert_array_equal(model.classes_[model.predict_proba(bags).argmax(axis=1)], y)
    decisions = model.decision_function(bags)
    np.testing.assert_array_equal(
        model.classes_[decisions.argmax(axis=1) if len(values) > 2 else 1 * (decisions > 0)], y
    )
    assert model.explain(bags[y == max(values)][0], max(values)).probability > 0.5
    shuffled = np.roll(y, 1)
    assert model.score(bags, shuffled) == pytest.approx(accuracy_score(shuffled, y))
    assert model.predict(bags[:0]).shape == (0,)


def test_a_vector_may_have_gaps_ids_and_only_some_of_the_classes():
    bags, truth = topical_bags(60, hidden=0, largest=1)
    kinds = truth.argmax(axis=1)
    bags = dm.Bags.from_arrays(bags.instances, bags.offsets, ids=[f"b{row}" for row in range(60)])
    by_id = pd.Series(kinds, bags.ids.tolist(), "Int64").mask(np.arange(60) < 9)[::-1]
    for y in (by_id, [None] * 9 + kinds[9:].tolist()):
        model = quick().fit(bags, y)
        assert model.predict(bags).tolist() == kinds.tolist()
        assert model.score(bags, y) == model.score(bags[kinds < 2], kinds[kinds < 2]) == 1


def test_documents_take_a_vector_of_names():
    rng = np.random.default_rng(0)
    words = {"sport": ["goal", "match", "team"], "money": ["bank", "loan", "rate"]}
    y = ["sport", "money"] * 15
    texts = [" ".join(rng.choice(words[name], 9)) + "." for name in y]
    model = quick().fit(dm.Bags.from_texts(texts, encoder="words"), y)
    assert model.predict(["The bank gave a loan.", "The team won the match."]).tolist() == ["money", "sport"]
    assert model.score(texts, y) == 1


def test_a_vector_of_several_names_each_stays_multi_label():
    x, kinds = weak_classes(30)
    assert quick().fit(x, np.array(["sea", "sea|sky", "sky"])[kinds]).predict(x).shape == (30, 2)


@pytest.mark.parametrize("coded", [lambda y: y > 0, lambda y: (2 * y - 1).astype(np.int8)], ids=["boolean", "signed"])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sp.csr_array, np.ndarray.tolist])
def test_a_matrix_is_predicted_in_its_own_values(coded, container, tmp_path):
    bags, truth = topical_bags(60, hidden=0, largest=2)
    quick().fit(bags, container(coded(truth))).save(tmp_path / "model")
    predicted = dm.load(tmp_path / "model").predict(bags)
    assert predicted.dtype.kind == coded(truth).dtype.kind
    assert (predicted == coded(truth)).mean() > 0.95


def test_the_score_of_a_single_column_ranks_the_bags():
    x, kinds = weak_classes(n_classes=2)
    model = quick().fit(x[:60], kinds[:60, None])
    expected = average_precision_score(kinds[60:], model.decision_function(x[60:]))
    assert model.score(x[60:], kinds[60:, None]) == pytest.approx(expected)


def test_score_matches_names_that_are_numbers():
    bags, truth = topical_bags(40, hidden=0, largest=1)
    model = quick().fit(bags.with_labels(truth[:, ::-1], label_names=["2", "1", "0"]))
    assert model.score(bags, [[str(kind)] for kind in truth.argmax(axis=1)]) == 1
    assert model.score(bags, truth[:, ::-1]) == 1


def test_the_instances_of_one_bag_are_not_taken_for_bags():
    bags, _ = topical_bags(30)
    model = quick().fit(bags)
    rows = bags.instances[:4]
    for unclear in (rows, rows.tolist(), pd.DataFrame(rows).add_prefix("f")):
        with pytest.raises(dm.InputError, match=r"give \[rows\] for one bag"):
            model.predict(unclear)
    assert [len(model.predict(clear)) for clear in ([rows], rows[:, None], list(rows[:, None]))] == [1, 4, 4]
