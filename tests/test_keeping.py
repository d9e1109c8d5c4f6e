"""Nothing of the user's is removed or replaced, and a write hides no damage and changes no meaning."""

import os
import shutil
import stat
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from conftest import assert_same_bags, tags, topical_bags, with_ids, write

import daskmiml as dm
from daskmiml.storage import arrays, folders, paths

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("name", ["model", "instances.1", "offsets.1", "ids.2"])
def test_what_is_kept_inside_a_store_outlives_every_write(name):
    bags, _ = topical_bags()
    model = dm.MarkovMIML.paper().fit(bags.to_zarr("store"))
    model.save(f"store/{name}")
    expected = model.predict(bags)
    write("store/instances/notes.txt", "mine")
    dm.ingest(topical_bags(9, seed=1)[0], "store", append=True)
    dm.annotate("store", {"0": ["sea"]})
    bags[:5].to_zarr("store", overwrite=True)
    np.testing.assert_array_equal(dm.load(f"store/{name}").predict(bags), expected)
    assert Path("store/instances/notes.txt").read_text() == "mine"
    assert not Path("store/instances/c").exists()


def test_a_store_inside_a_model_and_a_file_inside_scratch_space_stay():
    bags, _ = topical_bags()
    write("room/mine.txt", "mine")
    with dm.scratch("room"):
        model = dm.MarkovMIML.paper().fit(bags)
    model.save("model")
    bags.to_zarr("model/store")
    model.save("model", overwrite=True)
    assert_same_bags(dm.read("model/store"), bags)
    assert [path.name for path in Path("room").iterdir()] == ["mine.txt"]


def test_new_data_is_synced_before_the_record_that_gives_up_the_old(monkeypatch):
    with_ids("ab").to_zarr("store")
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    write_record = folders.write_record

    def checked(folder, record, *, sync):
        files = [file for entry in record["arrays"].values() for file in (folder / entry["path"]).rglob("*")]
        new = [file for file in files if ".1/" in file.as_posix()]
        assert len(new) > 5
        assert {file.stat().st_ino for file in new} <= synced
        write_record(folder, record, sync=sync)
        assert Path("store/instances/c/0/0").exists()

    monkeypatch.setattr(folders, "write_record", checked)
    with_ids("cd", seed=1).to_zarr("store", overwrite=True)
    assert Path("store/zarr.json").stat().st_ino in synced


def test_a_replaced_file_keeps_its_permissions_and_its_symlink():
    dm.export(with_ids("ab"), "private.parquet")
    Path("private.parquet").chmod(0o600)
    Path("latest.parquet").symlink_to("private.parquet")
    dm.export(with_ids("xyz"), "latest.parquet", overwrite=True)
    assert Path("latest.parquet").is_symlink()
    assert len(dm.read("private.parquet")) == 3
    assert stat.S_IMODE(Path("private.parquet").stat().st_mode) == 0o600


@pytest.mark.parametrize("linked", ["every file", "one array"])
def test_writing_to_a_linked_copy_of_a_store_leaves_the_original(linked, here, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 32)
    with_ids("abcde").to_zarr("original")
    if linked == "every file":
        shutil.copytree(here / "original", "copy", copy_function=os.symlink, ignore=lambda *_: [".lock"])
    else:
        shutil.copytree("original", "copy", ignore=lambda *_: ["instances"])
        Path("copy/instances").symlink_to(here / "original" / "instances")
        dm.ingest(with_ids("f", seed=1), "original", append=True)
    expected = np.asarray(dm.read("original").instances)
    dm.ingest(with_ids("g", seed=2), "copy", append=True)
    np.testing.assert_array_equal(dm.read("original").instances, expected)


def test_a_bare_matrix_is_appended_under_the_stores_label_names():
    with_ids("a", [["sea", "sky"]]).to_zarr("store")
    assert tags(dm.ingest(with_ids("b", [[0, 1]]), "store", append=True)) == {"a": "sea|sky", "b": "sky"}
    with pytest.raises(dm.InputError, match="3 columns without names"):
        dm.ingest(with_ids("c", [[0, 1, 1]]), "store", append=True)


def test_one_command_never_replaces_the_output_of_another(run, refused):
    topical_bags()[0].to_zarr("store")
    run("export", "store", "a.parquet")
    run("rank", "store", "--out", "b.parquet", "--method", "paper")
    assert "isn't a ranking" in refused("rank", "store", "--out", "a.parquet", "--overwrite")
    assert "already holds something" in refused("export", "store", "b.parquet", "--overwrite")
    assert "isn't a label file" in refused("history", "store", "--export", 0, "b.parquet", "--overwrite")


@pytest.mark.parametrize("chunk", ["instances/c/0/0", "instances/c/4/0", "ids/c/0", "positive_cells/c/0/0"])
def test_an_append_over_a_missing_chunk_is_refused(chunk, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 32)
    with_ids("abcdefghi", [["sea"]] * 9).to_zarr("store")
    Path("store", chunk).unlink()
    with pytest.raises(dm.StoreError, match=f"{chunk} is missing"):
        dm.ingest(with_ids("x"), "store", append=True)
    Path("store", chunk).touch()
    with pytest.raises(dm.StoreError, match=f"{chunk} is damaged"):
        dm.ingest(with_ids("x"), "store", append=True)


@pytest.mark.parametrize(
    ("first", "added", "dtype"),
    [
        (np.float32([[1]]), 1.7e9 + np.arange(3.0)[:, None], np.float64),
        (np.float32([[1]]), np.int64([[2**24], [2**24 + 1]]), np.float64),
        (np.float32([[1700000128]]), np.float64([[1700000100]]), np.float64),
        (np.uint8([[1]]), np.float32([[0.25], [300]]), np.float32),
        (np.float32([[1]]), np.float64([[0.5], [3]]), np.float32),
    ],
)
def test_an_append_widens_the_store_as_far_as_its_values_need(first, added, dtype):
    before = dm.ingest(first, "store")
    bags = dm.ingest(added, "store", append=True)
    assert bags.instances.dtype == dtype
    assert np.asarray(bags.instances)[1:].tolist() == added.tolist()
    assert np.asarray(before.instances).dtype == first.dtype


def test_float32_values_that_come_as_text_leave_a_store_float32():
    dm.ingest(np.float32([[1, 2]]), "store")
    bags = dm.ingest(write("more.csv", "f0,f1\n0.1,-3.1415927\n"), "store", append=True)
    assert np.asarray(bags.instances)[1].tobytes() == np.float32([0.1, -3.1415927]).tobytes()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("label_sea\n1", "label_sky\n1", ("sea|?sky", "?sea|sky")),
        ("label_sea\n1", "labels\nsky", ("sea|?sky", "sky")),
        ("labels\nsea", "label_sky\n0", ("sea|?sky", "?sea")),
        ("labels\nsea", "labels\nsky", ("sea", "sky")),
    ],
)
def test_a_label_that_nobody_was_asked_about_is_unknown(first, second, expected):
    dm.ingest(write("1.csv", "bag_id,f0," + first.replace("\n", "\na,0.5,")), "store")
    bags = dm.ingest(write("2.csv", "bag_id,f0," + second.replace("\n", "\nb,1.5,")), "store", append=True)
    assert tuple(tags(bags).values()) == expected


def test_a_job_on_workers_goes_on_while_the_store_grows(client):
    bags, _ = topical_bags()
    opened = dm.Bags.from_arrays(bags.instances, bags.offsets, bags.labels, ids=range(1000, 1120)).to_zarr("store")
    for seed in (1, 2):
        dm.ingest(np.random.default_rng(seed).normal(size=(3, 6)), "store", append=True)
    assert opened.ids[-1] == "1119"
    model = dm.MarkovMIML.paper()
    np.testing.assert_allclose(model.fit(opened).scores_, model.fit(bags).scores_, rtol=1e-5)


def test_home_and_file_addresses_are_paths_like_any_other(run, here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    bags, _ = topical_bags()
    bags.to_zarr("~/my store")
    dm.export(bags, (here / "an export.arff").as_uri())
    assert_same_bags(dm.read("~/an export.arff"), bags)
    run("rank", (here / "my store").as_uri(), "--out", "~/out.csv", "--method", "paper", "--scratch", "~/room")
    assert {path.name for path in here.iterdir()} == {"my store", "an export.arff", "out.csv", "room"}


def test_a_windows_path_is_left_to_pathlib(monkeypatch):
    class Windows(PureWindowsPath):
        def absolute(self):
            return self

    monkeypatch.setattr(paths, "Path", Windows)
    place = paths.locate(r"C:\work\ranked.csv")
    assert str(place.parent / f".{place.name}.scratch") == r"C:\work\.ranked.csv.scratch"
