"""What the first release stored keeps opening, and can be added to. That release wrote the fixtures."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_bags, tags, write

import daskmiml as dm
from daskmiml.storage.locks import Lock
from daskmiml.workflows.stream_run import load_checkpoint

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize("name", ["auto.model", "markov.model", "state"])
def test_models_score_as_they_did(name):
    bags, model = dm.read(FIXTURES / "store"), dm.load(FIXTURES / name)
    assert (len(bags), bags.ids[0], bags.label_names, bags.carried["text"][0]) == (40, "b0", ["a", "b"], "t0")
    np.testing.assert_allclose(model.decision_function(bags), np.loadtxt(FIXTURES / f"{name}.txt"), atol=2e-3)
    if name == "state":
        assert model.partial_fit(bags.with_labels(None)).n_seen_ == 160


@pytest.mark.parametrize("name", sorted(path.name for path in (FIXTURES / "estimators").iterdir() if path.is_dir()))
def test_every_estimator_scores_as_it_did_and_is_saved_anew(name, here):
    model = dm.load(FIXTURES / "estimators" / name)
    model.save("again")
    with np.load(FIXTURES / "estimators" / "expected.npz") as file:
        expected = dict(file)
    methods = {"scores": "decision_function", "probabilities": "predict_proba", "instances": "instance_scores"}
    if isinstance(model, dm.MuPND):
        methods = {"scores": "decision_function", "novelty": "novelty"}
    for result, method in methods.items():
        for each in (model, dm.load("again")):
            np.testing.assert_allclose(getattr(each, method)(expected["bags"]), expected[f"{name} {result}"], atol=1e-4)
    if isinstance(model, dm.MuPND):
        for _ in range(12):
            model.process(expected["bags"][:5])
        assert (model.n_seen_, model.label_names_[:3]) == (160, ["0", "1", "new-1"])
    else:
        assert model.explain(expected["bags"][0], "a").instances


@pytest.mark.parametrize("name", ["state", "estimators/mupnd-bags"])
def test_a_stream_goes_on_through_later_reviews(name):
    model = dm.load(FIXTURES / name)
    names = model.label_names_
    rng = np.random.default_rng(0)
    for _ in range(4):
        result = model.process(rng.normal(size=(100, 2, model.n_features_in_)))
    assert result.label_names[: len(names)] == names
    assert np.isfinite(result.probabilities).all()


@pytest.mark.parametrize("name", ["export.parquet", "export.arff"])
def test_exports_read_back(name):
    bags = dm.read(FIXTURES / name)
    assert_same_bags(bags, dm.read(FIXTURES / "store"))
    assert bags.carried["text"][0] == "t0"


def test_a_store_is_appended_to_and_annotated_and_its_labels_come_back(here):
    shutil.copytree(FIXTURES / "store", "store")
    before = dm.read("store")
    frame = pd.DataFrame(before.instances[:1], columns=before.feature_names).assign(bag_id="new", text="t")
    dm.ingest(frame, "store", append=True, carry_columns=["text"])
    dm.annotate("store", {"b0": ["c"]})
    assert tags(dm.read("store")) == {**tags(before), "b0": "c", "new": None}
    dm.annotate("store", undo=True)
    assert_same_bags(dm.read("store")[:40], before)


def test_a_stream_resumes_with_the_features_and_the_output_that_it_had(run, here):
    shutil.copytree(FIXTURES / "stream", here, dirs_exist_ok=True)
    checkpoint = load_checkpoint("state")
    checkpoint.outputs = [str(here / "out.csv")]  # where it was written
    checkpoint.save("state", Lock())
    before = pd.read_csv("out.csv")
    Path("incoming/day1.csv").rename("incoming/monday.csv")
    write("incoming/tuesday.csv", "bag_id,start,f0\nlate,4.1,-3\n")
    assert "Took 1 new bag;" in run("stream", "train.csv", "incoming", "--state", "state", "--out", "out.csv")
    after = pd.read_csv("out.csv")
    pd.testing.assert_frame_equal(after[: len(before)].drop(columns="probability"), before)
    assert after.probability.isna().tolist() == [True] * len(before) + [False] * 2
    assert after[len(before) :].label.tolist() == ["b", "a"]
