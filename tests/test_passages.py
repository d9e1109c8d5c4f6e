"""Splitting documents, counting their terms, and embedding them."""

import json
import pickle
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import block_rows, topical_texts
from distributed import Client

import daskmiml as dm
from daskmiml.text import passages, sentence_model
from daskmiml.text.passages import LONGEST_DOCUMENT, LONGEST_PASSAGE, split
from daskmiml.text.sentence_model import DEFAULT_MODEL, Repository
from daskmiml.text.terms import count_terms, distinct_words

SENTENCES = {
    "English": "The committee met on Tuesday, e.g. to approve 3.5 million for the new bridge over the river. ",
    "Chinese": "委员会星期二开会批准了新桥的预算，" * 4 + "工程将在明年春天开始。",  # noqa: RUF001
    "Hindi": "समिति ने मंगलवार को बैठक की और नदी पर नए पुल के लिए बजट को मंजूरी दे दी है। ",
    "Arabic": "هل اجتمعت اللجنة يوم الثلاثاء ووافقت على ميزانية الجسر الجديد فوق النهر الكبير؟ ",
    "Russian": "Комитет собрался во вторник и утвердил бюджет нового моста через большую реку! ",
    "paragraphs": "a paragraph that has no full stop and is wrapped\r\nover two lines of the file\r\n\r\n",
}


@pytest.mark.parametrize("script", SENTENCES)
def test_a_document_is_split_where_its_sentences_end(script):
    assert [passage.text for passage in split(SENTENCES[script] * 5)] == [SENTENCES[script].strip()] * 5


def test_no_text_is_dropped_and_each_passage_knows_its_place():
    rng = np.random.default_rng(0)
    pieces = [
        "word",
        " ",
        ". ",
        "。",
        "\n",
        "\n\n",
        "A",
        "x" * 1500,
        " " * 1200,
        "é" * 700,
        "e\u0301" * 700,
        "?!",
        "😀",
    ]
    for _ in range(200):
        document = "".join(rng.choice(pieces, rng.integers(0, 60)).tolist())
        found = split(document)
        assert "".join("".join(passage.text for passage in found).split()) == "".join(document.split())
        for passage in found:
            start, stop = map(int, passage.span.split(":"))
            assert document[start:stop] == passage.text
            assert 0 < len(passage.text) <= LONGEST_PASSAGE
            assert passage.text[0] != "\u0301"


def test_terms_are_words_runs_and_pairs():
    def terms(text):
        words = text.split()
        runs = [f" {word} "[start : start + 4] for word in words if len(word) > 2 for start in range(len(word) - 1)]
        pairs = [(first[:5], second[:5]) for first, second in zip(words, words[1:], strict=False)]  # noqa: RUF007
        return Counter([*(f" {word} " for word in words), *runs, *pairs])

    texts = ["the cat sat on the mat", "", "a caterpillar sat on the caterpillars", "किताबें किताब"]
    counts = count_terms(texts)
    expected = [[sum(n * terms(b)[term] for term, n in terms(a).items()) for b in texts] for a in texts]
    assert (counts @ counts.T).toarray().tolist() == expected
    assert (count_terms(["The CAT, sat; on ｔｈｅ mat!"]) != counts[:1]).nnz == 0  # noqa: RUF001
    assert (count_terms(texts, np.array([0, 3, 4]))[:1] != counts[:1] + counts[2:3]).nnz == 0


def test_emoji_are_terms_and_thai_is_quoted_in_short_runs():
    assert (count_terms(["so 😀"]) != count_terms(["so 😡"])).nnz > 0
    assert distinct_words(["Rain, rain: ฝนตกหนัก"])[:3] == ["Rain", "ฝนตก", "นตกห"]


def test_words_are_found_in_a_script_without_spaces():
    counts = count_terms(["明天东京有大雨", "东京", "股票"])
    assert (counts[:1] @ counts[1:].T).toarray().tolist() == [[3, 0]]


@pytest.mark.parametrize("encoder", [None, "words"])
def test_a_vector_does_not_depend_on_its_batch(encoder):
    texts, _ = topical_texts(12)
    whole = dm.Bags.from_texts(texts, encoder=encoder)
    with block_rows(5):
        backwards = dm.Bags.from_texts(texts[::-1], encoder=encoder)
    np.testing.assert_array_equal(backwards[::-1].instances, whole.instances)
    np.testing.assert_array_equal(dm.Bags.from_texts(texts[:1], encoder=encoder).instances, whole[0].instances)


def test_the_default_model_knows_meaning_and_reads_to_the_end_of_a_long_passage():
    filler = "The meeting was opened and the minutes were read. " * 60
    texts = ["A dog barked.", "The puppy was barking.", "Interest rates rose.", filler, filler + "A dog barked. " * 60]
    vectors = dm.Bags.from_texts([[text] for text in texts]).instances
    cosines = vectors @ vectors[0]
    assert vectors.shape == (5, 384)
    assert cosines[1] > 0.6 > 0.2 > cosines[2]
    assert cosines[4] > cosines[3] + 0.1


def test_workers_embed_and_fit_as_threads_do(cluster):
    texts, labels = topical_texts(30)
    with Client(cluster), block_rows(20):
        there = dm.Bags.from_texts(texts, labels)
        scores = dm.AutoMIML().fit(there).scores_
    here = dm.Bags.from_texts(texts, labels)
    np.testing.assert_array_equal(there.instances, here.instances)
    np.testing.assert_allclose(scores, dm.AutoMIML().fit(here).scores_, atol=0.02)


@pytest.fixture
def model_folder(tmp_path):
    repository = Repository(DEFAULT_MODEL.name, DEFAULT_MODEL.revision)
    (tmp_path / "model" / "onnx").mkdir(parents=True)
    for file in ("tokenizer.json", DEFAULT_MODEL.network):
        shutil.copy(repository.get(file), tmp_path / "model" / file)
    return tmp_path / "model"


def test_a_model_is_known_by_its_files_wherever_they_are(model_folder, tmp_path):
    texts, labels = topical_texts(12)
    model = dm.AutoMIML().fit(dm.Bags.from_texts(texts, labels, encoder=model_folder))
    np.testing.assert_array_equal(model.decision_function(dm.Bags.from_texts(texts)), model.decision_function(texts))

    tokenizer = json.loads((model_folder / "tokenizer.json").read_bytes())
    tokenizer["normalizer"]["lowercase"] = False
    (model_folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(dm.InputError, match="another by that name"):
        model.predict(dm.Bags.from_texts(texts, encoder=model_folder))
    with pytest.raises(dm.InputError, match="have changed"):
        model.predict(texts)
    model_folder.rename(tmp_path / "moved")
    with pytest.raises(dm.InputError, match="is gone"):
        model.predict(texts)


def test_a_model_that_cannot_be_fetched_names_the_choices(monkeypatch, tmp_path):
    import huggingface_hub

    def offline(*_arguments, **_options):
        raise ConnectionError("no route")

    sentence_model._load.cache_clear()
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_arguments, **_options: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(huggingface_hub, "model_info", offline)
    for encoder in (None, "somebody/model"):
        with pytest.raises(dm.DaskMIMLError, match=r"can't fetch.*no route.*folder.*'words'"):
            dm.Bags.from_texts(["Some text."], encoder=encoder)
    with pytest.raises(dm.InputError, match=r"ONNX form.*'words'"):
        dm.Bags.from_texts(["Some text."], encoder=tmp_path)
    with pytest.raises(dm.InputError, match="no folder"):
        dm.Bags.from_texts(["Some text."], encoder="word")


def test_a_name_is_pinned_to_its_commit(monkeypatch):
    import huggingface_hub

    files = [SimpleNamespace(rfilename=file) for file in ("tokenizer.json", "onnx/model.onnx", DEFAULT_MODEL.network)]
    found = SimpleNamespace(sha=DEFAULT_MODEL.revision, siblings=files)
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_arguments, **_options: found)
    assert dm.Bags.from_texts(["Some text."], encoder=f"{DEFAULT_MODEL.name}@main").encoder == DEFAULT_MODEL


def vowels(texts):
    return [[text.count(vowel) for vowel in "aeiou"] for text in texts]


def test_a_callable_is_never_saved_and_is_known_again_by_its_vectors(here):
    texts, labels = topical_texts(30)
    model = dm.AutoMIML().fit(dm.Bags.from_texts(texts, labels, encoder=vowels))
    scores = model.decision_function(texts[5:])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(texts[5:]), scores)
    model.save("model")
    loaded = dm.load("model")
    with pytest.raises(dm.InputError, match="own callable 'vowels'"):
        loaded.predict(texts)
    again = dm.Bags.from_texts(texts[5:], encoder=lambda passages: vowels(passages))
    np.testing.assert_array_equal(loaded.decision_function(again), scores)
    with pytest.raises(dm.InputError, match="encoder vowels"):
        loaded.predict(dm.Bags.from_texts(texts[5:], encoder=lambda passages: np.fliplr(vowels(passages))))


def test_a_callable_may_take_objects_of_any_kind():
    rng = np.random.default_rng(0)
    albums = [[rng.normal(row % 2, 0.1, (4, 4)) for _ in range(1 + row % 3)] for row in range(20)]
    labels = [["bright"] if row % 2 else ["dark"] for row in range(20)]
    bags = dm.Bags.from_texts(albums, labels, encoder=lambda images: np.array(images).mean(axis=1))
    assert (bags.sizes[:3].tolist(), bags.n_features, bags.carried) == ([1, 2, 3], 4, {})
    assert dm.AutoMIML().fit(bags).decision_function(albums[:2]).argmax(axis=1).tolist() == [1, 0]
    with pytest.raises(dm.InputError, match="another by that name"):
        dm.AutoMIML().fit(bags).predict(dm.Bags.from_texts(albums, encoder=lambda images: np.array(images).max(axis=1)))


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["Fine.", " \n"], {}, "text 1 is empty"),
        (["Fine.", None], {"ids": ["a", "b"]}, r"text 1 \('b'\) is empty"),
        ([float("nan"), "Fine."], {}, "text 0 is empty"),
        (["Fine.", []], {}, "text 1 is empty"),
        ([["Fine.", ""]], {}, "text 0 has no text in its passage 1"),
        (["Fine.", 7], {}, "text 1 is a int"),
        (["Half \ud83d"], {}, "broken character at 5"),
        ("Fine.", {}, "put it in a list"),
        ([], {}, "no bags"),
        ([""], {"skip_empty": True}, "every text is empty"),
        (["Fine."], {"encoder": lambda _: [1.0, 2.0]}, "a row for each"),
        (["Fine."], {"encoder": lambda _: [[np.nan]]}, "NaN"),
    ],
)
def test_bad_texts_are_named(texts, options, message):
    with pytest.raises(dm.InputError, match=message):
        dm.Bags.from_texts(texts, **{"encoder": "words", **options})


def test_skipped_texts_take_their_labels_with_them():
    bags = dm.Bags.from_texts(["One.", "", "Three."], ["a", "b", "c"], encoder="words", skip_empty=True)
    assert bags.ids.tolist() == ["0", "2"]
    assert np.asarray(bags.labels).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert "1 text, '1'" in bags.notes[0]


def test_a_document_past_the_limit_is_refused_before_any_is_split(monkeypatch):
    monkeypatch.setattr(passages, "_ends", None)
    with pytest.raises(dm.InputError, match="text 1 is longer than the limit"):
        dm.Bags.from_texts(["Fine.", "a" * (LONGEST_DOCUMENT + 1)])
