"""What a person sees of a stream, and how their changes reach its results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from conftest import write
from test_format_1 import FIXTURES
from test_reports import NASTY, Page
from test_stream import FAMILIAR, WITH_TWO_NEW, draw
from test_stream_command import write_batch

import daskmiml as dm
from daskmiml.cli import main
from daskmiml.discovery.names import Discovery
from daskmiml.discovery.origins import origins, titles
from daskmiml.workflows import stream_tagging
from daskmiml.workflows.stream_results import shown_table
from daskmiml.workflows.stream_run import editing, load_checkpoint

STREAM = "stream", "train.csv", "in.csv", "--state", "state", "--out", "out.csv", "--batch-size", "100"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A stream that has found two labels: in `state` with all labels for each bag, and in `short` with one."""
    folder = tmp_path_factory.mktemp("stream")
    x, topics = draw(400, FAMILIAR, 100)
    write_batch(folder / "train.csv", x, 10_000, ["abc"[topic] for topic in topics])
    write_batch(folder / "in.csv", draw(900, WITH_TWO_NEW)[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        main(list(STREAM))
        main([*STREAM, "--state", "short", "--out", "short.csv", "--top", "1"])
    return folder


@pytest.fixture(autouse=True)
def _a_copy(finished, here, capsys):
    shutil.copytree(finished, here, dirs_exist_ok=True)
    capsys.readouterr()


def expected(table, names):
    """The results with these labels renamed, and without those that are renamed to None."""
    table = table.assign(label=[names.get(label, label) for label in table.label]).dropna(subset="label")
    table = table.drop_duplicates(["bag_id", "label"])
    return table.assign(rank=table.groupby("bag_id").cumcount() + 1).reset_index(drop=True)


@pytest.mark.parametrize(
    ("edits", "names"),
    [
        ("--rename new-1 x --rename new-2 new-1 --rename x new-2", {"new-1": "new-2", "new-2": "new-1"}),
        ("--rename new-1 sand --merge new-2 sand", {"new-1": "sand", "new-2": "sand"}),
        ("--merge new-1 b --reject new-2", {"new-1": "b", "new-2": None}),
    ],
)
def test_changes_reach_earlier_results_and_short_lists_stay_full(run, edits, names):
    before = pd.read_csv("out.csv")
    assert set(before.label) == {"a", "b", "c", "new-1", "new-2"}
    for state in ("state", "short"):
        run("labels", state, *edits.split())
    assert "Took 0 new" in run(*STREAM, "--report", "report.html")
    run(*STREAM, "--state", "short", "--out", "short.csv")
    after = expected(before, names)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), after)
    pd.testing.assert_frame_equal(
        pd.read_csv("short.csv"), after.query("rank == 1 or predicted").reset_index(drop=True)
    )

    texts = Page(Path("report.html").read_text("utf-8")).texts
    rows = texts[texts.index("All labels") :]
    for label, count in after.groupby("label").predicted.sum().items():
        assert rows[rows.index(label) + 2] == str(count)
    assert not (set(names) - set(after.label)) & set(texts)


def test_predict_gives_the_scores_of_the_state_as_it_is_today_in_any_blocks(run, monkeypatch):
    run("labels", "state", "--rename", "new-1", "sand", "--reject", "new-2")
    model = dm.load("state")
    model.save("model")
    bags = dm.read("in.csv")
    scores = pd.DataFrame(model.decision_function(bags), bags.ids.tolist(), model.label_names_)
    probabilities = pd.DataFrame(model.predict_proba(bags), scores.index, scores.columns)
    monkeypatch.setattr(stream_tagging, "PART_CELLS", 1000)

    run("predict", "state", "in.csv", "--out", "tags.parquet", "--report", "tags.html")
    tags = pd.read_parquet("tags.parquet")
    assert list(tags) == ["bag_id", "rank", "label", "score", "predicted", "probability"]
    for column, values in {"score": scores, "probability": probabilities, "predicted": scores > 0}.items():
        listed = tags.pivot(index="bag_id", columns="label", values=column).reindex_like(values)
        np.testing.assert_allclose(listed.astype(float), values.astype(float), atol=1e-4)
    assert "sand" in Page(Path("tags.html").read_text("utf-8")).texts

    run("predict", "model", "in.csv", "--out", "best.csv", "--per-label", 3)
    best = pd.read_csv("best.csv")
    assert best.label.tolist() == [label for label in scores for _ in range(3)]
    for label, own in best.groupby("label"):
        np.testing.assert_allclose(own.probability, probabilities[label].nlargest(3), atol=1e-4)
        np.testing.assert_allclose(own.score, scores.loc[own.bag_id, label], atol=1e-4)
    assert dm.load("state").n_seen_ == 900


@pytest.mark.parametrize("option", [["--key-instance"], ["--instances", "instances.csv"], ["--cache", "cache"]])
def test_predict_refuses_what_a_stream_cannot_give(refused, option):
    assert f"{option[0]} doesn't apply" in refused("predict", "state", "in.csv", "--out", "tags.csv", *option)
    assert not Path("tags.csv").exists()


def test_a_theme_is_listed_until_it_is_promoted(run, refused):
    with editing("state") as model:
        records = model._learner.names.records
        records[1] = records[1]._replace(within="b")
    assert "new-2. A theme of b" in run("labels", "state")
    assert json.loads(run("labels", "state", "--json"))["new-2"]["within"] == "b"
    assert "isn't a theme" in refused("labels", "state", "--promote", "new-1")
    assert "sand. A label" in run("labels", "state", "--promote", "new-2", "--rename", "new-2", "sand")
    assert dm.load("state").label_names_ == ["a", "b", "c", "new-1", "sand"]


def test_all_that_names_a_topic_is_shown_and_stays_text(run, monkeypatch):
    found = Discovery(
        appeared=300,
        support=40,
        typical_ids=["r1", "r2"],
        words=("dunes", "\x1b[2Jcamels"),
        examples=(NASTY, "Two\nDiscovered lines\r\u202e"),
        overlap={"a": 0.25},
        origin="2027-01-04",
        within=None,
    )
    monkeypatch.setattr(dm.MuPND, "discoveries_", {"new-1": found, "new-2": found})
    monkeypatch.setattr(dm.MuPND, "themes_", {"<b>oases": found._replace(within="b")})
    monkeypatch.setattr(dm.MuPND, "drift_", {"c": 2.5})
    monkeypatch.setattr(dm.MuPND, "shift_", 0.75)
    announced = run(*STREAM, "--state", "fresh", "--out", "fresh.csv", "--report", "report.html")
    assert "by 0.75 times their spread" in announced
    for said in (announced, run("labels", "state")):
        assert all(text in said for text in ("dunes, ?[2Jcamels", "a 25%", "2027-01-04", "r2: Two Discovered lines ?"))
        assert said.replace("\n", "").isprintable()

    page = Page(Path("report.html").read_text("utf-8"))
    assert not {"script", "b"} & set(page.tags)
    in_order = ["Discovered labels", "a 25%", NASTY, "Themes", "<b>oases", "Drift", "2.50", "Novelty over time"]
    places = [page.texts.index(text) for text in in_order]
    assert places == sorted(places)

    write_batch("in.csv", np.vstack([draw(900, WITH_TWO_NEW)[0], draw(5, FAMILIAR)[0]]))
    summary = json.loads(run(*STREAM, "--json"))
    assert (summary["n_taken"], summary["n_seen"], summary["drift"], summary["shift"]) == (5, 905, {"c": 2.5}, 0.75)
    assert summary["topics"] == json.loads(run("labels", "state", "--json"))
    assert summary["topics"]["<b>oases"]["examples"] == list(found.examples)


def test_each_batch_reaches_the_model_with_its_date_or_else_its_file(run, monkeypatch):
    seen = []
    process_stream = dm.MuPND.process_stream

    def watched(model, batches):
        batches = list(batches)
        seen.extend(pair for batch in batches for pair in zip(origins(batch), titles(batch), strict=True))
        return process_stream(model, batches)

    monkeypatch.setattr(dm.MuPND, "process_stream", watched)
    rows = pd.read_csv("in.csv")[:2].assign(bag_id=["p", "q"], title=["Dunes", None], date=[None, "2027-01-04"])
    write("days/monday.csv", rows.to_csv(index=False))
    run("stream", "train.csv", "days", *STREAM[3:])
    assert seen == [("monday.csv", "Dunes"), ("2027-01-04", "")]


def test_results_of_format_1_follow_their_labels_and_lose_no_bag():
    shutil.copytree(FIXTURES / "state", "old")
    with editing("old") as model:
        (name, *_) = model.discoveries_
        model.reject(name)
    checkpoint = load_checkpoint("old")
    stored = pd.read_parquet("old/results/00000000.parquet")[:4].assign(
        bag_id=["p", "p", "q", "r"], rank=[1, 2, 1, 1], label=[name, "a", name, "an earlier name"], predicted=True
    )
    stored.to_parquet("part.parquet", index=False)
    table = shown_table(pyarrow.parquet.read_table("part.parquet"), checkpoint.model, checkpoint.followed_names)
    assert table.select(["bag_id", "rank", "label", "predicted"]).to_pydict() == {
        "bag_id": ["p", "q", "r"],
        "rank": [1, 1, 1],
        "label": ["a", None, "an earlier name"],
        "predicted": [True, False, True],
    }
    assert table["novelty"].to_pylist() == stored.novelty[1:].tolist()
