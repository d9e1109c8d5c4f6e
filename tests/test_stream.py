import inspect
import pickle
import re

import numpy as np
import pytest
from distributed import Client
from sklearn.base import clone
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import cross_val_score

import daskmiml as dm
from daskmiml.estimators.stream_findings import StreamFindings
from daskmiml.storage import trees

CENTRES = 2.5 * np.random.default_rng(1).normal(size=(6, 10))
PRESETS = {"default": dm.MuPND, "paper": dm.MuPND.paper, "muenl": dm.MuPND.muenl}
FAMILIAR = [1, 1, 1, 0, 0, 0]
WITH_TWO_NEW = [2, 2, 2, 1, 1, 0]
# scikit-learn adds the set_..._request methods, and `save` inherits its docstring.
OWN_PUBLIC_NAMES = [
    name for name in vars(dm.MuPND) | vars(StreamFindings) if not name.startswith(("_", "set_", "save"))
]


def draw(n, mix, seed=0, bag_size=1):
    """Rows, or bags, round the centres of topics, and those topics."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(6, n, p=np.divide(mix, sum(mix)))
    x = (CENTRES[topics][:, None] + rng.normal(size=(n, bag_size, 10))).astype(np.float32)
    return x[:, 0] if bag_size == 1 else x, topics


def fitted(make=dm.MuPND, bag_size=1, **options):
    x, topics = draw(500, FAMILIAR, 100, bag_size)
    return make(**options).fit(x, [["abc"[topic]] for topic in topics])


def feed(model, x, size=100):
    return list(model.process_stream(x[start : start + size] for start in range(0, len(x), size)))


def best_f1(model, topic, bag_size=1):
    x, topics = draw(600, WITH_TWO_NEW, 7, bag_size)
    return max(f1_score(topics == topic, column) for column in model.predict(x).T[3:])


@pytest.mark.parametrize("bag_size", [1, 3])
def test_two_topics_at_once_become_two_labels_once(bag_size):
    model = fitted(bag_size=bag_size)
    x, topics = draw(4000, WITH_TWO_NEW, bag_size=bag_size)
    results = feed(model, x)
    assert model.label_names_ == ["a", "b", "c", "new-1", "new-2"]
    assert [name for result in results for name in result.discovered] == ["new-1", "new-2"]
    assert min(best_f1(model, 3, bag_size), best_f1(model, 4, bag_size)) > 0.95
    assert roc_auc_score(topics[:100] > 2, results[0].novelty) > 0.95
    assert results[-1].flagged.mean() < 0.15  # what has become a label is no longer novel
    for found in model.discoveries_.values():
        assert set(topics[list(map(int, found.typical_ids))]) in ({3}, {4})
        assert found.appeared <= 500
        assert found.support == pytest.approx(500, rel=0.2)


@pytest.mark.parametrize("bag_size", [1, 3])
def test_the_paper_splits_a_buffer_that_muenl_takes_whole(bag_size):
    x, _ = draw(200, [0, 0, 0, 1, 1, 0], bag_size=bag_size)
    paper = fitted(dm.MuPND.paper, bag_size).partial_fit(x)
    muenl = fitted(dm.MuPND.muenl, bag_size).partial_fit(x)
    assert len(paper.discoveries_) == 2
    assert len(muenl.discoveries_) == 1
    assert min(best_f1(paper, 3, bag_size), best_f1(paper, 4, bag_size)) > 0.9
    assert best_f1(muenl, 3, bag_size) < 0.8
    assert paper._learner.reference.weights.max() == pytest.approx(0.8**2)


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_the_false_alarm_rate_is_the_stated_one(rate):
    flagged = fitted(false_alarm_rate=rate).process(draw(5000, FAMILIAR)[0]).flagged
    assert flagged.mean() == pytest.approx(rate, rel=0.5)


def test_a_long_familiar_stream_invents_nothing_stays_small_and_a_late_topic_is_found():
    model = fitted(n_landmarks=200)
    sizes = []
    for seed in range(10):
        feed(model, draw(20_000, FAMILIAR, seed)[0], 1000)
        sizes.append(len(pickle.dumps(model)))
    assert not model.discoveries_
    assert max(sizes[5:]) < 1.01 * max(sizes[:5])  # up to a window of rows waits to join the history
    feed(model, draw(800, [2, 2, 2, 1, 0, 0], 50)[0])
    assert list(model.discoveries_) == ["new-1"]
    assert best_f1(model, 3) > 0.95


def test_a_shift_among_known_labels_is_drift():
    model = fitted()
    results = feed(model, draw(3000, [1, 12, 1, 0, 0, 0])[0])
    assert not model.discoveries_
    assert model.drift_["b"] == pytest.approx(12 / 14 * 3, rel=0.2)
    assert sum("b" in result.drift for result in results) == 1


def test_unlabelled_training_rows_are_familiar():
    x, topics = draw(800, WITH_TWO_NEW, 100)
    model = dm.MuPND().fit(x, [["abc"[topic]] if topic < 3 else None for topic in topics])
    feed(model, draw(1500, WITH_TWO_NEW)[0])
    assert not model.discoveries_


def test_rename_merge_and_reject_last():
    model = fitted()
    x, topics = draw(900, [2, 2, 2, 1, 1, 1])
    feed(model, x)
    names = {topics[int(found.typical_ids[0])]: name for name, found in model.discoveries_.items()}
    model.rename(names[3], "sand").merge(names[4], "a").reject(names[5])
    feed(model, draw(2000, [2, 2, 2, 1, 1, 1], 1)[0])
    assert model.label_names_ == ["a", "b", "c", "sand"]
    labels_of_topics = np.zeros((6, 4))
    labels_of_topics[:4] = np.eye(4)
    labels_of_topics[4, 0] = 1
    assert (model.predict(x) == labels_of_topics[topics]).mean() > 0.99
    for mistake in (lambda: model.rename("sand", "b"), lambda: model.reject("a"), lambda: model.merge("sand", "z")):
        with pytest.raises(dm.InputError):
            mistake()


@pytest.mark.parametrize("preset", PRESETS)
def test_true_labels_arrive_later(preset):
    model = fitted(PRESETS[preset])
    x, topics = draw(200, [1, 1, 1, 1, 0, 0])
    model.partial_fit(x[:100], [["abcd"[topic]] for topic in topics[:100]])
    model.partial_fit(x[100:150], np.eye(4)[topics[100:150]])
    assert model.label_names_ == list("abcd")
    assert (model.decision_function(x[150:]).argmax(axis=1) == topics[150:]).mean() > 0.95


def test_true_labels_for_a_discovered_label_keep_it_one_label():
    model = fitted()
    x, topics = draw(1500, [2, 2, 2, 1, 0, 0])
    feed(model, x[:500])
    model.rename("new-1", "d").partial_fit(x[500:700], [["abcd"[topic]] for topic in topics[500:700]])
    feed(model, x[700:])
    assert model.label_names_ == list("abcd")
    assert best_f1(model, 3) > 0.95


@pytest.mark.parametrize("preset", PRESETS)
def test_the_model_is_the_same_on_a_cluster_one_batch_at_a_time_and_after_a_save(preset, cluster, tmp_path):
    x, _ = draw(500, WITH_TWO_NEW)
    expected = fitted(PRESETS[preset])
    feed(expected, x)
    assert expected.discoveries_
    with Client(cluster):
        remote = fitted(PRESETS[preset])
        feed(remote, x[:300])
    remote.save(tmp_path / "model")
    loaded = dm.load(tmp_path / "model").partial_fit(x[300:400]).partial_fit(x[400:])
    assert loaded.discoveries_ == expected.discoveries_
    np.testing.assert_array_equal(loaded.decision_function(x), expected.decision_function(x))


def test_remembered_bags_are_loaded_into_memory_however_large(tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "LAZY_BYTES", 0)
    x, _ = draw(300, WITH_TWO_NEW, bag_size=3)
    model = fitted(bag_size=3).partial_fit(x[:150])
    model.save(tmp_path / "model")
    loaded = dm.load(tmp_path / "model")
    assert isinstance(loaded._learner.history.rows().bags.instance_column, np.ndarray)
    loaded.save(tmp_path / "model", overwrite=True)
    np.testing.assert_array_equal(loaded.process(x[150:]).scores, model.process(x[150:]).scores)


@pytest.mark.parametrize("name", OWN_PUBLIC_NAMES)
def test_public_docstrings_list_every_parameter_and_the_result(name):
    member = getattr(dm.MuPND, name)
    before_result, _ = re.split(r"\n(?:Returns|Yields)\n-+\n", inspect.getdoc(member))
    if not isinstance(member, property):
        _, parameters = before_result.split("Parameters\n----------\n")
        documented = re.findall(r"^\**(\w+)", parameters, re.MULTILINE)
        assert documented == [each for each in inspect.signature(member).parameters if each != "self"]


def test_batches_in_flight_are_bounded():
    model = fitted()
    drawn = []

    def batches():
        for seed in range(50):
            drawn.append(seed)
            yield draw(10, FAMILIAR, seed)[0]

    results = model.process_stream(batches(), in_flight=3)
    assert all(len(drawn) - done <= 3 for done, _ in enumerate(results))
    assert model.n_seen_ == 500


def test_bad_and_empty_batches_change_nothing():
    model = fitted()
    x, _ = draw(10, FAMILIAR)
    before = pickle.dumps(model)
    for bad in (x[:, :3], np.where(x > 2, np.nan, x)):
        with pytest.raises(dm.InputError):
            model.partial_fit(bad)
    assert model.process(dm.Bags.from_arrays(x, np.arange(11))[:0]).scores.shape == (0, 3)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("shape", [(2, 1), (5, 2), (40, 300)])
def test_odd_shapes_and_identical_rows(preset, shape):
    rng = np.random.default_rng(0)
    model = PRESETS[preset]().fit(rng.normal(size=shape), np.arange(shape[0]) % 2)
    feed(model, np.ones((300, shape[1])))
    feed(model, rng.normal(size=(300, shape[1])))
    assert np.isfinite(model.decision_function(rng.normal(size=shape))).all()


def test_scikit_learn_conventions():
    x, topics = draw(200, FAMILIAR)
    assert cross_val_score(clone(dm.MuPND.paper()), x, np.eye(3)[topics], cv=2).mean() > 0.95


def test_hundreds_of_known_labels():
    """More than a row ranks against, and more than a review weighs."""
    x, topics = draw(600, FAMILIAR, 100)
    rng = np.random.default_rng(0)
    model = dm.MuPND(n_landmarks=100).fit(x, np.c_[rng.random((600, 300)) < 0.005, np.eye(3)[topics]])
    results = feed(model, draw(1500, [6, 1, 1, 2, 0, 0])[0])
    new, topics = draw(300, [1, 1, 1, 1, 0, 0], 7)
    assert len(model.discoveries_) == 1
    assert np.mean(model.decision_function(new).argmax(axis=1) == 300 + topics) > 0.97
    assert max(result.drift.get("300", 0) for result in results) > 1.5
