import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import block_rows, topical_bags

import daskmiml as dm
from daskmiml.runtime.progress import reporting_to


@pytest.fixture
def corpus(tmp_path):
    bags, truth = topical_bags(60, n_labels=7)
    ids = ["=1+1", "-7", *(f"0{i}" for i in range(58))]
    labels = np.asarray(bags.labels)
    labels[:2] = np.nan
    np.savez(tmp_path / "in.npz", instances=bags.instances, offsets=bags.offsets, labels=labels, ids=ids)
    return tmp_path / "in.npz", truth


def test_ingest_info_rank_evaluate(run, corpus, tmp_path):
    source, truth = corpus
    assert "60 bags" in run("ingest", source, tmp_path / "store")
    assert json.loads(run("info", tmp_path / "store", "--json"))["features"] == 6
    assert "bag size" in run("info", source)

    run("rank", tmp_path / "store", "--out", tmp_path / "out.parquet", "--top", 2)
    table, bags = pd.read_parquet(tmp_path / "out.parquet"), dm.read(source)
    assert list(table)[:5] == ["bag_id", "rank", "label", "score", "predicted"]
    best = table[table["rank"] == 1]
    assert best.bag_id.tolist() == bags.ids[~bags.labelled].tolist()
    assert truth[~bags.labelled, best.label.astype(int)].mean() > 0.9
    assert table.predicted[table["rank"] > 2].all()
    assert (table["rank"] == 2).sum() == len(best)
    assert table.groupby("bag_id").score.is_monotonic_decreasing.all()

    assert "one-error" in run("evaluate", source, "--method", "paper")
    result = json.loads(run("evaluate", source, "--method", "markov", "--folds", 3, "--json"))
    assert len(result["markov"]["average_precision"]["folds"]) == 3


def test_csv_output_holds_no_formula(run, corpus, tmp_path):
    run("rank", corpus[0], "--out", tmp_path / "out.csv", "--method", "paper")
    assert pd.read_csv(tmp_path / "out.csv", dtype=str).bag_id.unique()[:2].tolist() == ["'=1+1", "-7"]


def test_a_scheduler_gives_the_same_ranking(run, corpus, cluster, tmp_path):
    run("ingest", corpus[0], tmp_path / "store")
    run("rank", tmp_path / "store", "--out", tmp_path / "threads.csv")
    run("rank", tmp_path / "store", "--out", tmp_path / "cluster.csv", "--scheduler", cluster.scheduler_address)
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / f"{n}.csv") for n in ("threads", "cluster")), atol=1e-4)


def test_outputs_are_not_overwritten(run, refused, corpus, tmp_path):
    out, command = tmp_path / "out.csv", ("rank", corpus[0], "--method", "paper", "--out")
    run(*command, out)
    assert "already holds a ranking" in refused(*command, out)
    run(*command, out, "--overwrite")
    out.write_text("my notes")
    assert "isn't a ranking" in refused(*command, out, "--overwrite")
    assert "must end in" in refused(*command, tmp_path / "out.txt")
    assert "folder" in refused(*command, tmp_path / "nowhere" / "out.csv")
    assert out.read_text() == "my notes"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npz", "out.csv"]


def test_refusals_are_one_line(refused, tmp_path):
    np.savez(tmp_path / "bare.npz", instances=np.ones((2, 2)), offsets=[0, 1, 2])
    assert "is labelled" in refused("rank", tmp_path / "bare.npz", "--out", tmp_path / "out.csv")
    assert "needs two labelled bags" in refused("evaluate", tmp_path / "bare.npz")
    assert "doesn't exist" in refused("info", tmp_path / "typo.zarr")
    assert "--workers" in refused("evaluate", "x", "--memory-limit", "1GB")
    assert "size such as" in refused("evaluate", "x", "--workers", 1, "--memory-limit", "lots")
    assert [path.name for path in tmp_path.iterdir()] == ["bare.npz"]


@pytest.mark.parametrize("where", ["threads", "client"])
def test_stages_report_their_progress(request, where):
    if where == "client":
        request.getfixturevalue(where)
    finished = set()
    with reporting_to(lambda stage, done, total: done == total and finished.add(stage)):
        dm.MarkovMIML.paper().fit(topical_bags()[0])
    assert {"Searching neighbours", "Spreading labels"} <= finished


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from daskmiml.cli import main; main(['--help']); assert not {'numpy', 'dask'} & {*sys.modules}"
    )
    assert b"evaluate" in subprocess.check_output([sys.executable, "-c", script])


def test_demo(tmp_path):
    done = subprocess.run([sys.executable, "-m", "daskmiml", "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(done.stdout.split("average precision")[1].split()[0]) > 0.9
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["automiml", "markov"])
def test_fit_predict_key_instances_and_best_bags(run, corpus, tmp_path, method):
    source, _ = corpus
    assert "Chose" in run("fit", source, "--out", tmp_path / "model", "--method", method)
    bags, model = dm.read(source), dm.load(tmp_path / "model")
    with block_rows(50):
        run("predict", tmp_path / "model", source, "--out", tmp_path / "all.parquet", "--key-instance", "--top", 7)
        run("predict", tmp_path / "model", source, "--out", tmp_path / "best.parquet", "--per-label", 3)
    table, best = pd.read_parquet(tmp_path / "all.parquet"), pd.read_parquet(tmp_path / "best.parquet")
    first, carried = table[table["rank"] == 1], model.instance_scores(bags)
    for start, stop, label, key in zip(
        bags.offsets, bags.offsets[1:], first.label.astype(int), first.key_instance, strict=False
    ):
        assert start <= key < stop
        assert carried[key, label] == pytest.approx(carried[start:stop, label].max(), rel=1e-3)
    expected = (
        table.sort_values(["label", "probability", "score"], ascending=[True, False, False]).groupby("label").head(3)
    )
    assert (best.bag_id.tolist(), best["rank"].tolist()) == (expected.bag_id.tolist(), [1, 2, 3] * 7)


def test_rank_saves_its_model_which_refuses_other_features(run, refused, corpus, tmp_path):
    assert "MB" in run("rank", corpus[0], "--out", tmp_path / "a.csv", "--save-model", tmp_path / "model")
    np.savez(tmp_path / "narrow.npz", instances=np.ones((2, 2)), offsets=[0, 2])
    assert "2 features, but 6" in refused(
        "predict", tmp_path / "model", tmp_path / "narrow.npz", "--out", tmp_path / "b.csv"
    )
    assert "already holds a model" in refused("fit", corpus[0], "--out", tmp_path / "model")
