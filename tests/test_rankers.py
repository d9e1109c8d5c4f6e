"""The contract that every ranker keeps."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from conftest import as_list, topical_bags
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

import daskmiml as dm
from daskmiml.data import detaching
from daskmiml.storage import trees

RANKERS = {"auto": dm.AutoMIML(), "markov": dm.MarkovMIML(), "paper": dm.MarkovMIML.paper()}
RANKERS |= {name: getattr(dm.baselines, name)() for name in dm.baselines.__all__}
RANKERS["MIMLkNN"].set_params(n_neighbors=3)  # ten would be half of some corpora here


@pytest.fixture(params=RANKERS)
def model(request):
    return clone(RANKERS[request.param])


def test_learns_fitted_and_new_bags(model):
    (bags, truth), (new, new_truth) = topical_bags(), topical_bags(seed=1)
    assert model.fit(bags) is model
    assert dm.metrics.average_precision(truth[~bags.labelled], model.scores_[~bags.labelled]) > 0.95
    assert model.score(new, new_truth) > 0.95
    assert dm.metrics.micro_f1(new_truth, model.predict(new)) > 0.85
    assert np.mean((model.predict_proba(new) - new_truth) ** 2) < 0.15


def test_a_new_bags_scores_do_not_depend_on_the_others(model):
    new, _ = topical_bags(seed=1)
    together = model.fit(topical_bags()[0]).decision_function(new)
    alone = np.vstack([model.decision_function(bag) for bag in new[:4]])
    np.testing.assert_allclose(alone, together[:4], rtol=1e-4, atol=1e-6)
    assert model.predict(new[:0]).shape == (0, 3)


def test_every_form_of_input_gives_the_same_scores(model):
    bags, truth = topical_bags(40, hidden=0)
    expected = model.fit(bags).scores_
    for y in (truth.astype(bool), 2 * truth - 1, sp.csr_matrix(truth)):
        np.testing.assert_array_equal(clone(model).fit(as_list(bags), y).scores_, expected)


def test_survives_a_pickle(model):
    bags, _ = topical_bags(40)
    copy = pickle.loads(pickle.dumps(model.fit(bags)))
    np.testing.assert_array_equal(copy.decision_function(bags), model.decision_function(bags))


@pytest.mark.parametrize("n_labels", [1, 2, 3])
def test_scikit_learns_scorers(model, n_labels):
    bags, truth = topical_bags(45, n_labels=n_labels, hidden=0, largest=2)
    for scoring in ("average_precision", "f1_micro"):
        assert cross_val_score(model, bags, truth, cv=2, scoring=scoring, error_score="raise").mean() > 0.75
    assert cross_val_predict(model, bags, truth, cv=2, method="decision_function").shape == truth.shape


def test_scikit_learns_search_on_a_partly_labelled_store(model, tmp_path):
    bags = topical_bags(60)[0].to_zarr(tmp_path / "store")
    search = GridSearchCV(model, {"random_state": [0, 1]}, cv=2, error_score="raise").fit(bags)
    assert search.best_score_ > 0.9
    assert search.best_estimator_.scores_.shape == (60, 3)


AWKWARD = {
    "offset": lambda x: x + 1000,
    "integers": lambda x: (10 * x + 128).clip(0, 255).astype(np.uint8),
    "half precision": lambda x: (x * 100).astype(np.float16),
    "constant features": lambda x: np.hstack([x, np.zeros((len(x), 1)), np.full((len(x), 1), 0.1)]),
    "duplicates": lambda x: np.round(x / 3),
    "zero rows": lambda x: x * (np.arange(len(x)) % 11 > 0)[:, None],
}


@pytest.mark.parametrize("change", AWKWARD)
def test_awkward_features(model, change):
    bags, truth = topical_bags()
    scores = model.fit(dm.Bags.from_arrays(AWKWARD[change](bags.instances), bags.offsets, bags.labels)).scores_
    assert dm.metrics.average_precision(truth, scores) > 0.9


@pytest.mark.parametrize(
    ("bags", "y"),
    [
        ([[[1.0, 2]]], [[1, 0]]),
        ([[[1.0, 2]], [[2, 1], [3, 1]]], [[1, 0], [np.nan, np.nan]]),
        (np.zeros((9, 2, 3)), [[1, 0], [1, 1], [np.nan, np.nan]] * 3),
        (np.arange(6.0)[:, None], [[1, 0], [1, np.nan]] * 3),
    ],
)
def test_degenerate_corpora(model, bags, y):
    model.fit(bags, y)
    assert np.isfinite([model.scores_, model.decision_function(bags), model.predict_proba(bags)]).all()
    assert (np.diff(model.decision_function(bags)) < 1e-7).all()


def test_a_label_that_no_bag_has_comes_last_and_is_never_predicted(model):
    bags, _ = topical_bags()
    model.fit(bags, np.column_stack([np.where(bags.labelled, 0, np.nan), bags.labels]))
    scores = model.decision_function(bags)
    assert (scores[:, 0] <= scores[:, 1:].min(axis=1)).all()
    assert not model.predict(bags)[:, 0].any()


def test_one_huge_bag(model):
    bags, truth = topical_bags(60, largest=2)
    members = as_list(bags)
    lone = np.flatnonzero(bags.sizes == 1)[0]
    huge = members[lone] + 0.3 * np.random.default_rng(0).normal(size=(50_000, 6))
    scores = model.fit([*members, huge], np.vstack([bags.labels, [np.nan] * 3])).scores_
    assert scores[-1].argmax() == truth[lone].argmax()


def test_refusals(model):
    bags, truth = topical_bags(20)
    with pytest.raises(NotFittedError):
        model.predict(bags)
    with pytest.raises(dm.InputError, match="none of the 20 bags is labelled"):
        model.fit(bags, np.full_like(truth, np.nan))
    with pytest.raises(dm.InputError, match="20 bags but 19 rows"):
        model.fit(bags, truth[1:])
    with pytest.raises(dm.InputError, match="has 2 features, but 6"):
        model.fit(bags).predict(np.ones((1, 2)))


def test_named_features_are_matched(model):
    bags, _ = topical_bags(30)

    def named(names, columns):
        return dm.Bags.from_arrays(bags.instances[:, columns], bags.offsets, bags.labels, feature_names=list(names))

    expected = model.fit(named("abcdef", slice(None))).decision_function(bags)
    np.testing.assert_array_equal(model.decision_function(named("fedcba", slice(None, None, -1))), expected)
    with pytest.raises(dm.InputError, match="lacks 'f' and has the extra 'z'"):
        model.predict(named("abcdez", slice(None)))


@pytest.mark.parametrize("lazily", [False, True])
def test_a_loaded_model_scores_exactly_as_before_without_its_training_store(model, tmp_path, monkeypatch, lazily):
    if lazily:
        monkeypatch.setattr(trees, "LAZY_BYTES", 0)
    (bags, _), (new, _) = topical_bags(50), topical_bags(10, seed=1)
    model.fit(bags.to_zarr(tmp_path / "store"))

    def results(model):
        return model.decision_function(new), model.predict(new), model.instance_scores(new), model.explain(new[0], 1)

    expected = results(model)
    assert model.save(tmp_path / "model") > 0
    shutil.rmtree(tmp_path / "store")
    loaded = dm.load(tmp_path / "model")
    np.testing.assert_equal(results(loaded), expected)
    assert loaded.get_params() == model.get_params()


def test_instance_scores_find_the_instances_that_carry_a_label(model):
    (bags, _), (singles, topics) = topical_bags(150, largest=3), topical_bags(60, largest=1, seed=1)
    new = dm.Bags.from_arrays(singles.instances, np.arange(21) * 3, instance_ids=[f"p{i}" for i in range(60)])
    assert (model.fit(bags).instance_scores(new).argmax(axis=1) == topics.argmax(axis=1)).mean() > 0.9
    label = int(topics[4].argmax())
    why = model.explain(new[1], str(label), top=2)
    assert topics[int(why.instances[0][0][1:]), label]
    assert why.score == pytest.approx(model.decision_function(new)[1, label], rel=1e-3)
    traces_its_scores = isinstance(model, dm.AutoMIML | dm.MarkovMIML)
    assert [bags.labels[int(bag), label] for bag, _ in why.bags] == ([1, 1] if traces_its_scores else [])
    with pytest.raises(dm.InputError, match="no label 'sea'"):
        model.explain(new[1], "sea")


def test_the_caller_may_reuse_its_array_after_a_fit(model):
    (bags, _), (new, _) = topical_bags(), topical_bags(20, seed=1)
    untouched = clone(model).fit(topical_bags()[0])
    model.fit(bags)
    bags.instances[:] = 0
    np.testing.assert_array_equal(model.scores_, untouched.scores_)
    np.testing.assert_array_equal(model.decision_function(new), untouched.decision_function(new))


@pytest.mark.parametrize("name", ["auto", "markov"])
def test_a_change_to_an_array_too_large_to_copy_is_refused(name, monkeypatch, tmp_path):
    bags, _ = topical_bags()
    expected = clone(RANKERS[name]).fit(bags).scores_
    monkeypatch.setattr(detaching, "SMALL_BYTES", 0)
    monkeypatch.setattr(detaching, "COPIED_SHARE", 0)
    model = clone(RANKERS[name]).fit(bags)
    np.testing.assert_array_equal(model.scores_, expected)
    model.save(tmp_path / "model")
    model.fit(bags)
    bags.instances[77, 3] += 0.001
    with pytest.raises(dm.InputError, match="has changed"):
        model.scores_, model.predict(bags)


@pytest.mark.parametrize("name", dm.baselines.__all__)
def test_a_baseline_does_not_take_an_unknown_cell_for_a_no(name):
    (bags, truth), (new, new_truth) = topical_bags(300, hidden=0, largest=1), topical_bags(seed=1, largest=1)
    truth[60:, 0] = np.nan
    scores = clone(RANKERS[name]).fit(bags, truth).decision_function(new)
    assert np.median(scores[new_truth[:, 0] == 1, 0]) > 0.5


def test_score_matches_labels_by_name():
    bags, truth = topical_bags(hidden=0, largest=1)
    model = dm.MarkovMIML().fit(bags.with_labels(truth, label_names=["a", "b", "c"]))
    assert model.score(bags) == model.score(bags.with_labels(truth[:, ::-1], label_names=["c", "b", "a"])) == 1
    only_b = bags[truth[:, 1] == 1]
    assert model.score(only_b, [["b"]] * len(only_b)) == 1
    assert model.score(only_b, [["unheard of"]] * len(only_b)) == 1 / 4


def test_a_data_frame_is_fitted_and_evaluated_with_its_own_labels():
    bags, truth = topical_bags(hidden=0, largest=1)
    frame = pd.DataFrame(np.c_[bags.instances, truth], columns=[*"uvwxyz", "label_a", "label_b", "label_c"])
    model = dm.MarkovMIML().fit(frame)
    assert (model.label_names_, model.feature_names_) == (["a", "b", "c"], list("uvwxyz"))
    assert repr(dm.evaluate(model, frame, 2)).startswith("<2 folds: one-error 0.000 ± 0.000,")
    with pytest.raises(dm.InputError, match="takes rankers"):
        dm.evaluate(dm.MuPND(), frame)
