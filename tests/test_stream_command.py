import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from test_stream import FAMILIAR, WITH_TWO_NEW, draw

import daskmiml as dm
from daskmiml.storage import folders
from daskmiml.workflows import stream_run as running


def write_batch(path, x, first=0, labels=None):
    table = pd.DataFrame(x, columns=[f"f{j}" for j in range(x.shape[1])])
    table.insert(0, "bag_id", [f"r{first + row}" for row in range(len(x))])
    (table if labels is None else table.assign(labels=labels)).to_csv(path, index=False)


@pytest.fixture
def command(tmp_path):
    x, topics = draw(400, FAMILIAR, 100)
    write_batch(tmp_path / "train.csv", x, 10_000, ["abc"[topic] for topic in topics])
    (tmp_path / "in").mkdir()
    x, _ = draw(900, WITH_TWO_NEW)
    for number, start in zip((2, 9, 10), (0, 300, 600), strict=True):
        write_batch(tmp_path / "in" / f"day{number}.csv", x[start : start + 300], start)

    def command(name):
        places = ["--state", tmp_path / name, "--out", tmp_path / f"{name}.csv"]
        return [str(part) for part in ("stream", tmp_path / "train.csv", tmp_path / "in", *places, "--batch-size", 100)]

    return command


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_later_run_takes_only_what_is_new(run, command, tmp_path):
    assert "Discovered new-2" in run(*command("whole"))
    table = pd.read_csv(tmp_path / "whole.csv")
    assert list(table)[:6] == ["bag_id", "rank", "label", "score", "predicted", "novelty"]
    assert table[table["rank"] == 1].bag_id.tolist() == [f"r{row}" for row in range(900)]

    last = tmp_path / "in" / "day10.csv"
    lines = last.read_text().splitlines(keepends=True)
    last.write_text("".join(lines[:101]))
    assert "Took 700 new" in run(*command("parts"))
    last.write_text("".join(lines))
    assert "Took 200 new" in run(*command("parts"))
    assert "Took 0 new" in run(*command("parts"))
    assert (tmp_path / "parts.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_death_at_each_write_ends_in_the_same_output(run, command, tmp_path, monkeypatch):
    run(*command("whole"))
    monkeypatch.setattr(running, "CHECKPOINT_SECONDS", 0)
    write, calls = folders.write_record, np.random.default_rng(0)

    def dying(*arguments, **options):
        if (turn := calls.integers(5)) > 0:
            write(*arguments, **options)
        if turn < 2:
            raise SystemExit

    monkeypatch.setattr(folders, "write_record", dying)
    for _ in range(40):
        try:
            run(*command("broken"))
            break
        except SystemExit:
            continue
    assert (tmp_path / "broken.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_kill_9_frees_the_lock_and_loses_nothing(run, refused, command, tmp_path):
    run(*command("whole"))
    script = "from daskmiml.workflows import stream_run; stream_run.CHECKPOINT_SECONDS = 0\n"
    script += "from daskmiml.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, *command("killed")], stdout=subprocess.DEVNULL) as job:
        while not (tmp_path / "killed" / "results" / "00000002.parquet").exists():
            assert job.poll() is None
            time.sleep(0.005)
        job.send_signal(19)  # stopped, it still holds the lock
        assert "in use by another run" in refused(*command("killed"))
        job.kill()
    run(*command("killed"))
    assert (tmp_path / "killed.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_a_bad_batch_or_a_changed_input_leaves_the_state_as_it_was(run, refused, command, tmp_path):
    run(*command("state"))
    before, x = snapshot(tmp_path / "state"), draw(5, FAMILIAR)[0]
    x[3, 2] = np.nan
    write_batch(tmp_path / "in" / "day11.csv", x)
    message = refused(*command("state"))
    assert "day11.csv" in message
    assert "r3" in message
    write_batch(tmp_path / "in" / "day11.csv", x[:, :2])
    assert "day11.csv: the features aren't" in refused(*command("state"))
    write_batch(tmp_path / "in" / "day2.csv", x[:2])
    assert "have changed" in refused(*command("state"))
    assert "another preset" in refused(*command("state"), "--preset", "paper")
    assert snapshot(tmp_path / "state") == before


def test_labels_are_curated_between_runs(run, refused, command, tmp_path):
    run(*command("state"))
    assert "isn't a discovered label" in refused("labels", tmp_path / "state", "--reject", "new-2", "--reject", "a")
    assert "sand" in run("labels", tmp_path / "state", "--rename", "new-1", "sand", "--merge", "new-2", "b")
    assert list(json.loads(run("labels", tmp_path / "state", "--json"))) == ["sand"]
    write_batch(tmp_path / "in" / "day11.csv", draw(200, WITH_TWO_NEW, 5)[0], 900)
    run(*command("state"))
    assert set(pd.read_csv(tmp_path / "state.csv").label.tail(100)) == {"a", "b", "c", "sand"}
    assert dm.load(tmp_path / "state").label_names_ == ["a", "b", "c", "sand"]


def test_discoveries_reach_the_rankers_through_a_label_file(run, command, tmp_path):
    run(*command("state"))
    run(
        "labels",
        tmp_path / "state",
        "--rename",
        "new-1",
        "sand",
        "--export",
        tmp_path / "found.csv",
        "--training",
        tmp_path / "train.csv",
    )
    run("ingest", tmp_path / "train.csv", tmp_path / "all")
    for batch in (tmp_path / "in").iterdir():
        run("ingest", batch, tmp_path / "all", "--append")
    run("fit", tmp_path / "all", "--labels", tmp_path / "found.csv", "--out", tmp_path / "model")
    model, (x, topics) = dm.load(tmp_path / "model"), draw(300, WITH_TWO_NEW, 9)
    assert model.label_names_ == ["a", "b", "c", "sand", "new-2"]
    assert max((model.predict(x)[:, 3] == (topics == topic)).mean() for topic in (3, 4)) > 0.98
