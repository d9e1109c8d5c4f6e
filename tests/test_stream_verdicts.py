"""Repeats, drift, themes and labels, and what a stream learns from true labels."""

import numpy as np
import pytest
from conftest import TOPICS, topical_texts
from sklearn.metrics import f1_score, roc_auc_score

import daskmiml as dm
from daskmiml.discovery import teaching

WIDTH = 20
CENTRES = 1.5 * np.random.default_rng(3).normal(size=(6, WIDTH))
SMALL = {"n_landmarks": 150, "n_trees": 20}


def draw(n, seed, kinds=4):
    rng = np.random.default_rng(seed)
    kind = rng.integers(kinds, size=n)
    return (CENTRES[kind] + rng.normal(size=(n, WIDTH))).astype(np.float32), kind


def fitted(n=600, **options):
    x, kind = draw(n, 100)
    return dm.MuPND(**(SMALL | options)).fit(x, [["abcd"[each]] for each in kind])


def feed(model, x, size=200):
    return list(model.process_stream(x[start : start + size] for start in range(0, len(x), size)))


@pytest.mark.parametrize("noise", [0, 0.01])
def test_repeated_rows_count_once(noise):
    x = np.r_[draw(300, 0)[0], CENTRES[4] + np.random.default_rng(0).normal(size=(4, WIDTH))].repeat(8, axis=0)
    rng = np.random.default_rng(1)
    model = fitted()
    feed(model, rng.permutation(x) + noise * rng.normal(size=x.shape), 600)
    assert not model.discoveries_ | model.themes_
    assert model.shift_ == 0


@pytest.mark.parametrize("course", [np.linspace(0, 1, 1600), np.arange(1600) >= 530], ids=["slow", "sudden"])
def test_the_known_labels_follow_a_shift_of_everything(course):
    x, kind = draw(1600, 0)
    move = 4 * np.random.default_rng(5).normal(size=WIDTH)
    model = fitted()
    results = feed(model, x + course[:, None] * move)
    assert not model.discoveries_ | model.themes_
    assert model.shift_ == pytest.approx(np.sqrt(np.mean((move / x.std(axis=0)) ** 2)), rel=0.1)
    assert np.mean(model.predict(x + move) == np.eye(4)[kind]) > 0.99
    assert np.mean(model.predict(x) == np.eye(4)[kind]) > 0.99  # rows from before it
    assert np.mean(results[-1].scores.argmax(axis=1) == kind[-200:]) > 0.98


def test_a_topic_is_found_during_a_shift_and_a_rush_of_one_topic_is_no_shift():
    x, kind = draw(1200, 0, kinds=5)
    model = fitted()
    feed(model, x + np.linspace(0, 2, 1200)[:, None])
    assert list(model.discoveries_) == ["new-1"]
    assert f1_score(kind == 4, model.predict(x + 2)[:, 4]) > 0.95

    model = fitted()
    feed(model, x[kind == 4])
    assert (list(model.discoveries_), model.shift_) == (["new-1"], 0)


def test_a_new_mix_of_skewed_rows_is_no_shift():
    rng = np.random.default_rng(0)
    kind = np.r_[rng.integers(4, size=600), rng.choice(4, 1000, p=[0.55, 0.15, 0.15, 0.15])]
    x = rng.exponential(size=(1600, 200)) ** 2 + 2 * np.eye(4)[kind].repeat(50, axis=1)
    model = dm.MuPND(**SMALL).fit(x[:600], np.eye(4)[kind[:600]])
    feed(model, x[600:])
    assert model.shift_ == 0


def aside(length):
    """A move that takes a row no nearer to any centre."""
    return length * np.linalg.svd(CENTRES)[2][-1]


def test_a_cluster_inside_a_label_is_a_theme_until_it_is_promoted():
    x, kind = draw(1500, 0)
    is_theme = (kind == 1) & (np.arange(1500) % 2 == 0)
    x[is_theme] = CENTRES[1] + 0.5 * (x[is_theme] - CENTRES[1]) + aside(5)
    model = fitted()
    results = feed(model, x)
    assert [name for result in results for name in result.themes] == ["theme-1"]
    assert (model.label_names_, model.themes_["theme-1"].within) == (list("abcd"), "b")
    model.rename("theme-1", "b too").promote("b too")
    assert not model.themes_
    assert f1_score(is_theme, model.predict(x)[:, 4]) > 0.85
    assert model.predict(x)[is_theme, 1].mean() > 0.95
    feed(model, x + np.random.default_rng(1).normal(0, 0.5, x.shape))
    assert (model.label_names_[4:], model.themes_) == (["b too"], {})


@pytest.mark.parametrize("length", [5, 8])
def test_what_cuts_across_known_labels_is_a_label(length):
    x, kind = draw(1500, 0)
    is_new = np.arange(1500) % 7 == 0
    x[is_new] += aside(length)
    model = fitted()
    feed(model, x)
    assert (list(model.discoveries_), model.themes_) == (["new-1"], {})
    assert set(model.discoveries_["new-1"].overlap) == set("abcd")
    assert f1_score(is_new, model.predict(x)[:, 4]) > 0.9
    assert np.mean(model.predict(x)[:, :4] == np.eye(4)[kind]) > 0.97


def test_a_topic_too_rare_for_the_window_is_found():
    x, _ = draw(15_000, 0)
    x[::250] = 2 * CENTRES[4] + np.random.default_rng(1).normal(size=(60, WIDTH))
    model = fitted(history_size=1500)
    feed(model, x, 1000)
    assert list(model.discoveries_) == ["new-1"]
    assert model.predict(x)[:, 4].tolist() == (np.arange(15_000) % 250 == 0).tolist()


def test_a_label_keeps_its_meaning_when_its_rows_stop_and_others_come():
    x, kind = draw(3000, 0, kinds=6)
    model = fitted(history_size=400)
    feed(model, x[:600][kind[:600] < 5])
    feed(model, x[kind != 4])
    predicted = model.predict(x)
    assert model.label_names_[4:] == ["new-1", "new-2"]
    assert min(f1_score(kind == 4, predicted[:, 4]), f1_score(kind == 5, predicted[:, 5])) > 0.95


def test_probabilities_are_calibrated_and_flags_come_at_their_rate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 8)).astype(np.float32)
    chances = 1 / (1 + np.exp(1 - 2 * x[:, :3]))
    model = dm.MuPND().fit(x[:1500], rng.random((1500, 3)) < chances[:1500], empty="negative")
    result = model.process(x[1500:])
    for low in np.arange(0, 1, 0.2):
        is_in_bin = (result.probabilities >= low) & (result.probabilities < low + 0.2)
        assert result.probabilities[is_in_bin].mean() == pytest.approx(chances[1500:][is_in_bin].mean(), abs=0.04)
    assert result.flagged.mean() == pytest.approx(0.05, abs=0.015)
    assert result.probabilities[result.predicted == 1].min() >= result.probabilities[result.predicted == 0].max()


def test_a_new_label_is_taught_without_a_whole_fit_though_earlier_rows_have_it(monkeypatch):
    x, kind = draw(1900, 0)
    x[::3] += aside(5)
    has_it = np.arange(1900) % 3 == 0
    model = dm.MuPND(**SMALL).fit(x[:1000], np.eye(4)[kind[:1000]])
    with monkeypatch.context() as patch:
        patch.setattr(teaching, "fit_known", None)
        model.partial_fit(x[1000:1150], has_it[1000:1150, None], label_names=["e"], empty="negative")
    for _ in ("as a lesson", "after the whole fit that the next review makes"):
        predicted = model.predict(x[1400:])
        assert f1_score(has_it[1400:], predicted[:, 4]) > 0.85
        assert np.mean(predicted[:, :4] == np.eye(4)[kind[1400:]]) > 0.99
        model.partial_fit(x[1150:1400])
    assert not model.discoveries_


@pytest.mark.parametrize("bag_size", [1, 2])
def test_a_label_is_taught_by_a_few_examples_alone(bag_size):
    x, kind = draw(600, 0, kinds=5)
    x = x[:, None] + np.random.default_rng(1).normal(0, 0.1, (600, bag_size, WIDTH))
    train = np.flatnonzero(kind[:200] < 4)
    model = dm.MuPND(**SMALL).fit(x[train], np.eye(4)[kind[train]])
    model.partial_fit(x[kind == 4][:5], [["e"]] * 5)
    for _ in ("as a lesson", "after the whole fit that the next review makes"):
        assert f1_score(kind == 4, model.predict(x)[:, 4]) > 0.9
        model.partial_fit(x[200:400])


def test_a_few_corrections_count_at_once():
    x, kind = draw(600, 0, kinds=5)
    model = fitted().partial_fit(x[:150], [["abcda"[each]] for each in kind[:150]])
    assert np.mean(model.predict(x[150:]) == np.eye(4)[kind[150:] % 4]) > 0.97


def test_bags_are_scored_as_the_ranker_scores_them_and_taught_ones_reach_it():
    rng = np.random.default_rng(0)
    kinds = rng.integers(5, size=(400, 2))
    x = CENTRES[kinds.repeat(2, axis=1)] + rng.normal(size=(400, 4, WIDTH))
    y = np.eye(5)[kinds].max(axis=1)
    model = dm.MuPND(**SMALL).fit(x[:150], y[:150, :4], empty="negative")
    ranker = dm.AutoMIML(walk=False, random_state=model._learner.settings.seed).fit(
        x[:150], y[:150, :4], empty="negative"
    )
    np.testing.assert_allclose(model.predict_proba(x[300:]), ranker.predict_proba(x[300:]), atol=1e-4)
    model.partial_fit(x[150:300], y[150:300])
    assert model._learner.ranker.model.label_names_ == list("01234")
    assert f1_score(y[300:, 4], model.predict(x[300:])[:, 4]) > 0.95


def test_a_topic_of_documents_comes_with_its_words_and_passages(tmp_path):
    texts, labels = topical_texts(500)
    *_, hidden = TOPICS
    is_new = np.array([hidden in own for own in labels])
    train = np.flatnonzero(~is_new[:250])
    model = dm.MuPND(**SMALL).fit(
        dm.Bags.from_texts([texts[row] for row in train], [labels[row] for row in train], encoder="words")
    )
    result = model.process(texts[250:])
    assert roc_auc_score(is_new[250:], result.novelty) > 0.8
    model.save(tmp_path / "model")
    found = dm.load(tmp_path / "model").discoveries_["new-1"]
    assert all(word in str(TOPICS[hidden]) for word in found.words[:5])
    assert all(example in texts[250 + int(row)] for row, example in zip(found.typical_ids, found.examples, strict=True))
    assert "after 250 rows; found" in repr(model)
    assert found.words[0] in model._repr_html_()


def test_the_batches_before_a_bad_one_count():
    model = fitted()
    x, _ = draw(30, 0)
    results = []
    with pytest.raises(dm.InputError):
        results.extend(model.process_stream([x[:10], x[10:], x[:, :2], x]))
    assert (len(results), model.n_seen_) == (2, 30)
