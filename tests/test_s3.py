"""S3, as a moto server on loopback has it."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_bags, tags, topical_bags, with_ids

import daskmiml as dm
from daskmiml.storage import folders, locks

pytestmark = pytest.mark.usefixtures("here")


def test_store_scratch_model_and_ranking(s3):
    bags, _ = topical_bags(300)
    assert_same_bags(bags.to_zarr("s3://data/store"), bags)
    places = "--scratch", "s3://data/scratch", "--save-model", "s3://data/model", "--out", "s3://data/out.csv"
    walk = "--method", "paper", "--search", "approximate"
    command = [sys.executable, "-m", "daskmiml", "rank", "s3://data/store", *walk, *places, "--workers", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(s3.ls("data")) == ["data/model", "data/out.csv", "data/store"]
    expected = dm.MarkovMIML.paper(search="approximate").fit(bags).scores_
    np.testing.assert_allclose(dm.load("s3://data/model").scores_, expected, rtol=1e-4)
    s3.rm("data/store/instances/c/0/0")
    with pytest.raises(dm.StoreError, match="instances/c/0/0 is missing"):
        np.asarray(dm.read("s3://data/store").instances)


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?", "run#1", "run 1%20"])
def test_a_path_is_taken_literally(s3, name):
    with_ids("ab").to_zarr("s3://data/run1")
    neighbour = s3.find("data/run1")
    with_ids("cd").to_zarr(f"s3://data/{name}")
    with_ids("ef", seed=1).to_zarr(f"s3://data/{name}", overwrite=True)
    assert dm.ingest(with_ids("g"), f"s3://data/{name}", append=True).ids.tolist() == list("efg")
    assert s3.find("data/run1") == neighbour
    assert sorted(s3.ls("data")) == sorted(["data/run1", f"data/{name}"])


def test_a_second_writer_is_refused_until_the_first_has_ended(s3):
    with folders.writing("s3://data/store", "store"), pytest.raises(dm.StoreError, match="in use by another run"):
        with_ids("ab").to_zarr("s3://data/store")
    assert len(with_ids("ab").to_zarr("s3://data/store", overwrite=True)) == 2


def test_a_lapsed_lease_is_taken_over_and_its_holder_commits_nothing(s3, monkeypatch):
    with_ids("ab").to_zarr("s3://data/store")
    s3.pipe("data/store/.lock", json.dumps({"machine": "another", "pid": 1}).encode())
    with pytest.raises(dm.StoreError, match="in use by another run"):
        dm.annotate("s3://data/store", {"a": "sea"})
    monkeypatch.setattr(locks, "LAPSE_SECONDS", -5)
    with pytest.raises(dm.StoreError, match="took over"), folders.writing("s3://data/store", "store", overwrite=True):
        dm.annotate("s3://data/store", {"a": "sea"})
    assert tags(dm.read("s3://data/store")) == {"a": "sea", "b": None}


def test_a_mistyped_bucket_is_not_created(s3, refused):
    topical_bags()[0].to_zarr("store")
    for places in (["--out", "s3://dta/a.csv"], ["--out", "a.csv", "--scratch", "s3://dta/room"]):
        assert "bucket" in refused("rank", "store", "--method", "paper", *places)
    assert "bucket" in refused("ingest", "store", "s3://dta/store")
    assert not s3.exists("dta")


def test_files_read_as_they_do_on_disk(s3):
    header = "@relation m\n@attribute sea {0,1}\n@attribute sky {0,1}\n@attribute f0 numeric\n"
    s3.pipe("data/m.arff", f"{header}@data\n1,0,.5\n0,1,.7\n".encode())
    s3.pipe("data/m.xml", b'<labels><label name="sea"/><label name="sky"/></labels>')
    assert tags(dm.read("s3://data/m.arff")) == {"0": "sea", "1": "sky"}
    for name in ("a", "more/b"):
        np.save(file := io.BytesIO(), np.ones((2, 3)))
        s3.pipe(f"data/bags/{name}.npy", file.getvalue())
    s3.pipe("data/bags/labels.csv", b"file,label\nb.npy,sea\n")
    assert tags(dm.read("s3://data/bags")) == {"a": None, "b": "sea"}


def test_a_stream_with_its_input_and_its_state_there(s3, run):
    dm.export(topical_bags(hidden=0, largest=1)[0], "train.parquet")
    for day in range(3):
        table = pd.DataFrame(np.random.default_rng(day).normal(size=(5, 6))).add_prefix("f")
        s3.pipe(f"data/incoming/day{day}.csv", table.to_csv(index=False).encode())
        said = run(
            "stream", "train.parquet", "s3://data/incoming", "--state", "s3://data/state", "--out", "s3://data/out.csv"
        )
        assert "Took 5 new bags" in said
    assert pd.read_csv(io.BytesIO(s3.cat_file("data/out.csv"))).bag_id.nunique() == 15
