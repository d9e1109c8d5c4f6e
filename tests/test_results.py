"""Results as people use them: frames, a row for each bag, bags by id, and reprs."""

import html.parser
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_bags, block_rows, topical_bags, topical_texts, with_ids
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import daskmiml as dm
from daskmiml.storage.arrays import StoredArray

NASTY = "<script>$x$ & \x1b[2J"
NAMES = ["a|b", "=sum", NASTY]


class Shown(html.parser.HTMLParser):
    def __init__(self, value):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.feed(value._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def bags():
    plain, _ = topical_bags(60)
    ids = [f"<b>{row}" for row in range(60)]
    return dm.Bags.from_arrays(plain.instances, plain.offsets, np.asarray(plain.labels), label_names=NAMES, ids=ids)


@pytest.fixture(scope="module")
def model(bags):
    return dm.MarkovMIML.paper().fit(bags)


def test_a_frame_has_the_models_results_by_id_and_name(model, bags):
    methods = {"probability": model.predict_proba, "score": model.decision_function, "predicted": model.predict}
    for values, method in methods.items():
        frame = dm.results_frame(model, bags[::-1], values)
        assert list(frame.columns) == NAMES
        np.testing.assert_allclose(frame.loc[bags.ids.tolist()].astype(float), method(bags), rtol=1e-5)
    with pytest.raises(dm.InputError, match="values must be one of"):
        dm.results_frame(model, bags, "odds")


def test_a_frame_of_labels_goes_back_by_id(bags):
    assert_same_bags(bags.with_labels(bags.to_frame().iloc[::-1]), bags)


def test_one_row_for_each_bag(model, bags, here):
    with block_rows(17):
        dm.write_results(model, bags, "a.parquet", per_bag=True, top=1, key_instance=True)
    rows = pd.read_parquet("a.parquet")
    probabilities = model.predict_proba(bags)
    assert list(rows.columns) == ["bag_id", "predicted", "unfamiliar", "top_1", "probability_1", "key_instance_1"]
    assert rows["bag_id"].tolist() == bags.ids.tolist()
    assert [set(names) for names in rows["predicted"]] == [
        set(np.array(NAMES)[row == 1]) for row in model.predict(bags)
    ]
    np.testing.assert_allclose(rows["probability_1"], probabilities.max(axis=1), rtol=1e-5)
    assert rows["key_instance_1"][3] == model.explain(bags[3], rows["top_1"][3]).instances[0][0]


def test_the_command_writes_rows_that_are_labels_only_if_the_user_says_so(model, bags, here, run, refused):
    bags.to_zarr("store")
    model.save("model")
    run("predict", "model", "store", "--out", "a.csv")
    run("predict", "model", "store", "--out", "a.csv", "--per-bag", "--overwrite")
    assert list(pd.read_csv("a.csv").columns)[-2:] == ["top_3", "probability_3"]
    assert "--labels-column" in refused("annotate", "store", "a.csv")
    run("annotate", "store", "a.csv", "--labels-column", "predicted")
    np.testing.assert_array_equal(np.asarray(dm.read("store").labels), model.predict(bags))
    assert "not both" in refused("predict", "model", "store", "--out", "b.csv", "--per-bag", "--per-label", 2)


def test_bags_by_id(tmp_path):
    bags = with_ids(["2", "0", "x"]).to_zarr(tmp_path / "store")
    assert_same_bags(bags["0"], bags[1])
    for key in (["x", "2"], ("x", "2"), np.array(["x", "2"]), pd.Index(["x", "2"]), bags.ids[[2, 0]]):
        assert_same_bags(bags[key], bags[[2, 0]])
    assert len(bags[bags.ids[:0]]) == 0
    assert "x" in bags
    assert "y" not in bags
    with pytest.raises(dm.InputError, match="no bag has the id 'y'; the bags' ids are '2', '0', 'x'"):
        bags[["x", "y"]]


def test_users_text_stays_text_in_every_repr(model, bags):
    results = dm.compare({NASTY: dm.MarkovMIML.paper()}, bags, 2)
    for value in (bags, model, model.explain(bags[0], NASTY), results, results[NASTY]):
        shown = Shown(value)
        assert not {"script", "b"} & shown.tags
        assert "<script>$x$ &" in "".join(shown.texts)
        assert "\x1b" not in repr(value)
    mean = results[NASTY].mean["average_precision"]
    assert f"{mean:.3f} ±" in repr(results)
    assert "baseline" in repr(results)
    assert "0 bags" in bags[:0]._repr_html_()


def test_a_model_says_whether_it_is_fitted(model):
    assert "fitted on 6 features and 3 labels" in repr(model)
    assert model._repr_mimebundle_()["text/html"] == model._repr_html_()
    assert repr(clone(model)).startswith("MarkovMIML(")
    assert repr(pickle.loads(pickle.dumps(model))) == repr(model)
    assert "MarkovMIML" in make_pipeline(model)._repr_html_()
    assert "MarkovMIML" in clone(model)._repr_html_()


def test_showing_a_store_reads_only_its_first_ids_and_passages(tmp_path, monkeypatch):
    texts, labels = topical_texts(40)
    store = dm.Bags.from_texts(texts, labels, [f"d{row}" for row in range(40)], "words").to_zarr(tmp_path / "store")
    read = StoredArray.read
    shapes = []

    def watched(*arguments):
        values = read(*arguments)
        shapes.append(values.shape)
        return values

    monkeypatch.setattr(StoredArray, "read", watched)
    shown = Shown(store)
    assert shapes == [(5,), (5,)]
    assert "d4" in shown.texts
    assert any(texts[0].startswith(text) for text in shown.texts)
