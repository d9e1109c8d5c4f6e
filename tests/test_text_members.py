"""What AutoMIML learns from words and from the labels' names."""

import numpy as np
import pytest
import scipy.sparse as sp
from conftest import TOPICS, block_rows, topical_texts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import daskmiml as dm
from daskmiml.data.workspace import Workspace
from daskmiml.features.words import only_terms
from daskmiml.kernels import logistic
from daskmiml.members import text_fitting, words
from daskmiml.members.training import Training


def matrix(labels):
    return np.array([[name in own for name in sorted(TOPICS)] for own in labels], int)


def noise(passages):
    """An encoder that says nothing."""
    return [np.random.default_rng(sum(passage.encode())).normal(size=8) for passage in passages]


def test_kernel_logistic_regression_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(logistic, "TOLERANCE", 1e-9)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 5)).astype(np.float32)
    positive = x @ rng.normal(size=(5, 3)) + rng.normal(size=(80, 3)) > 0
    counted = rng.random((80, 3)) < 0.8
    fit = logistic.fit_kernel_logistic((x @ x.T).__matmul__, positive, counted, np.zeros((80, 3)), strength=0.5)
    for label in range(3):
        rows = counted[:, label]
        peer = LogisticRegression(C=2, fit_intercept=False, tol=1e-8).fit(x[rows], positive[rows, label])
        np.testing.assert_allclose(fit.logits[:, label], peer.decision_function(x), atol=0.01)
        weights = logistic.fit_small_logistic(x[rows], positive[rows, label], np.zeros(5), np.full(5, 0.5))
        np.testing.assert_allclose(weights, peer.coef_[0], atol=0.01)
    assert not fit.coefficients[~counted].any()


def test_the_product_with_the_kernel_is_the_same_every_way(monkeypatch):
    rows = sp.random_array((90, 400), density=0.03, rng=0, format="csr")
    a = np.random.default_rng(0).normal(size=(90, 2))
    meaning = np.random.default_rng(1).normal(size=(90, 3))
    whole = np.hstack([rows.toarray(), meaning])
    for most in (10, 1000):
        monkeypatch.setattr(text_fitting, "MOST_GRAM_DOCUMENTS", most)
        np.testing.assert_allclose(
            text_fitting._times_kernel(rows, meaning)(a), (whole @ whole.T + text_fitting.INTERCEPT) @ a
        )


@pytest.mark.parametrize("fewest", [1, 10**9])
def test_picking_terms_is_scipys_indexing(fewest, monkeypatch):
    monkeypatch.setattr("daskmiml.features.words.FEWEST_FOR_A_TABLE", fewest)
    counts = sp.random_array((20, 300), density=0.1, rng=0, format="csr")
    terms = np.arange(3, 250, 7)
    np.testing.assert_array_equal(only_terms(counts, terms).toarray(), counts[:, terms].toarray())


def test_words_are_learned_where_neither_vectors_nor_names_say_anything(here):
    texts, labels = topical_texts(120)
    truth = matrix(labels)
    model = dm.AutoMIML().fit(dm.Bags.from_texts(texts[:60], truth[:60], encoder=noise))
    new = dm.Bags.from_texts(texts[60:], encoder=noise)
    scores = model.decision_function(new)
    assert roc_auc_score(truth[60:], scores) > 0.98
    with block_rows(2):  # so that bags straddle blocks
        np.testing.assert_allclose(model.decision_function(new), scores, atol=1e-4)
    np.testing.assert_allclose(model.decision_function(new[7]), scores[7:8], atol=1e-4)
    model.save("model")
    np.testing.assert_array_equal(dm.load("model").decision_function(new), scores)


def test_unlabelled_documents_teach_words_that_no_labelled_one_has():
    texts, labels = topical_texts(300)
    is_shown = np.array(["thunder" not in text.lower() for text in texts]) & (np.arange(300) < 60)
    model = dm.AutoMIML().fit(dm.Bags.from_texts(texts, matrix(labels), encoder=noise, labelled=is_shown))
    assert model.explain("Some people said there was thunder today.", 2).words[0][0] == "thunder"


def test_words_are_learned_in_a_script_without_spaces():
    rng = np.random.default_rng(0)
    letters = [chr(0x4E00 + number) for number in range(60)]
    kinds = np.arange(80) % 3
    keywords = ["".join(letters[2 * kind : 2 * kind + 2]) for kind in range(3)]
    texts = ["".join([*rng.choice(letters, 15), keywords[kind], *rng.choice(letters, 15)]) for kind in kinds]
    model = dm.AutoMIML().fit(dm.Bags.from_texts(texts[:50], np.eye(3)[kinds[:50]], encoder="words"))
    assert (model.decision_function(texts[50:]).argmax(axis=1) == kinds[50:]).mean() > 0.9
    assert model.explain(texts[50], int(kinds[50])).words[0][0] == keywords[kinds[50]]


def test_held_out_scores_never_see_their_own_labels_or_their_groups():
    """The labels are random, so only a leak could make the text members look good."""
    texts, _ = topical_texts(150)
    labels = np.random.default_rng(0).integers(2, size=(150, 3))
    twins = [f"{text} {ending}" for ending in ("Indeed.", "So they said.") for text in texts]
    bags = dm.Bags.from_texts(twins, np.r_[labels, labels], encoder=noise, groups=np.arange(300) % 150)
    training = Training(Workspace(bags), bags.labels, dm.AutoMIML().get_params(), 0)
    for trial in words.TextCandidate().fit(training, []):
        assert roc_auc_score(training.truth, trial.held_out) < 0.6


def test_only_some_labelled_documents_are_taken_where_memory_is_short(monkeypatch):
    monkeypatch.setattr(words, "memory_per_thread", lambda: 1)
    monkeypatch.setattr("daskmiml.members.training.TRIAL_BAGS", 40)
    monkeypatch.setattr("daskmiml.members.training.held_out_size", lambda _: 60)
    texts, labels = topical_texts(150)
    model = dm.AutoMIML().fit(dm.Bags.from_texts(texts[:120], labels[:120], encoder=noise))
    assert roc_auc_score(matrix(labels[120:]), model.decision_function(texts[120:])) > 0.95


@pytest.fixture(scope="module")
def corpus():
    texts, labels = topical_texts(120)
    return dm.Bags.from_texts(texts), matrix(labels)


def test_names_alone_give_a_ranking_that_says_it_is_uncalibrated(corpus, here):
    bags, truth = corpus
    with pytest.warns(UserWarning, match="uncalibrated"):
        model = dm.AutoMIML().fit(bags.with_labels(None, label_names=sorted(TOPICS)))
    assert dm.metrics.average_precision(truth, model.scores_) > 0.9
    model.save("model")
    assert "uncalibrated" in dm.load("model").summary()
    assert model.explain("The weather turned cold.", "weather").words[0][0] == "weather"
    for nameless in (bags, bags.with_labels(None, label_names=["0", "1"])):
        with pytest.raises(dm.InputError, match="at least one must"):
            dm.AutoMIML().fit(nameless)


@pytest.mark.filterwarnings("ignore:No bag had a label")
@pytest.mark.parametrize("count", [1, 3])
def test_names_rank_even_a_few_documents(count):
    texts = ["Investors sold bonds and the market slid.", "The keeper saved a penalty.", "A storm brought floods."]
    model = dm.AutoMIML().fit(dm.Bags.from_texts(texts[:count], label_names=sorted(TOPICS)))
    assert model.decision_function(texts).argmax(axis=1).tolist() == [0, 1, 2]


def test_descriptions_speak_for_names_that_are_codes(corpus):
    bags, truth = corpus
    described = {"17": "banks, shares and loans", "23": "football matches", "42": "rain and storms"}
    with pytest.warns(UserWarning, match="uncalibrated"):
        model = dm.AutoMIML().fit(bags.with_labels(None, label_names=described))
    assert dm.metrics.average_precision(truth, model.scores_) > 0.9


def test_a_label_that_no_bag_has_is_ranked_by_its_name(corpus):
    bags, truth = corpus
    is_shown = (np.arange(120) < 40) & (truth[:, 2] == 0)
    model = dm.AutoMIML().fit(bags.with_labels(truth, is_shown, sorted(TOPICS)))
    assert roc_auc_score(truth[40:, 2], model.scores_[40:, 2]) > 0.9
    assert roc_auc_score(truth[40:, 2], model.predict_proba(bags[40:])[:, 2]) > 0.85


def test_a_document_on_a_topic_that_is_only_named_is_not_unfamiliar():
    texts = [f"The {kind} report for week {week} is ready." for week in range(30) for kind in ("football", "banking")]
    bags = dm.Bags.from_texts(texts, [["sport"], ["money"]] * 30, label_names=["sport", "money", "weather"])
    model = dm.AutoMIML().fit(bags)
    new = ["Storms, snow and freezing rain: dreadful weather all round!"]
    assert not model.unfamiliar(new).any()
    assert model.decision_function(new)[0, 2] > 10 * model.decision_function(texts)[:, 2].max()


def test_names_that_mislead_do_no_harm(corpus):
    bags, truth = corpus

    def precision(names):
        model = dm.AutoMIML().fit(bags.with_labels(truth, np.arange(120) < 50, names))
        return dm.metrics.average_precision(truth[50:], model.scores_[50:])

    assert precision(["sport", "weather", "money"]) >= precision(["0", "1", "2"]) - 0.01


def test_an_explanation_quotes_the_passage_and_the_words(corpus):
    bags, truth = corpus
    model = dm.AutoMIML().fit(bags.with_labels(truth, label_names=sorted(TOPICS)))
    filler = "Many people said that there were some new reports about the old town today. "
    key = "Later the Referee gave a penalty, and the striker was there to take it."
    why = model.explain(f"{filler}{key} {filler}", "sport", top=3)
    assert why.passage == key
    assert why.carried["span"][0] == f"{len(filler)}:{len(filler) + len(key)}"
    assert {word for word, _ in why.words} == {"Referee", "penalty", "striker"}


@pytest.mark.parametrize("make", [dm.AutoMIML, dm.MarkovMIML, dm.MuPND, dm.baselines.MIMLkNN])
def test_every_model_takes_raw_text_and_refuses_other_vectors(make, here):
    texts, labels = topical_texts(30)
    bags = dm.Bags.from_texts(texts, labels, encoder="words")
    make().fit(bags).save("model")
    model = dm.load("model")
    np.testing.assert_array_equal(model.decision_function(texts[:4]), model.decision_function(bags[:4]))
    bare = dm.Bags.from_arrays(bags.instances, bags.offsets, labels)
    for other in (bare, dm.Bags.from_texts(texts, encoder=lambda passages: np.ones((len(passages), 512)))):
        with pytest.raises(dm.InputError, match="encoder words"):
            model.predict(other)
    for other in (texts, bags):
        with pytest.raises(dm.InputError, match="no encoder"):
            make().fit(bare).predict(other)


def test_a_refit_notices_other_words_behind_the_same_vectors():
    def flat(passages):
        return np.ones((len(passages), 2))

    texts, labels = topical_texts(40)
    first = dm.Bags.from_texts([[text] for text in texts[::-1]], labels, encoder=flat)
    second = dm.Bags.from_texts([[text] for text in texts], labels, encoder=first.encoder)
    np.testing.assert_array_equal(dm.AutoMIML().fit(first).fit(second).scores_, dm.AutoMIML().fit(second).scores_)
