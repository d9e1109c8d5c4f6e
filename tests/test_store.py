import json
import shutil
import sys

import numpy as np
import pytest
import zarr
from conftest import assert_same_bags, topical_bags

import daskmiml as dm
from daskmiml.storage import arrays, folders


@pytest.fixture
def bags():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, np.nan], (30, 2))
    ids, names = [f"00{i}é" for i in range(30)], [f"p{i}" for i in range(90)]
    return dm.Bags.from_arrays(rng.normal(size=(90, 4)), np.arange(31) * 3, labels, None, ["海", "b"], ids, names)


@pytest.fixture
def store(bags, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 640)
    bags.to_zarr(tmp_path / "store")
    return tmp_path / "store"


def read_whole(path):
    bags = dm.read(path)
    return np.asarray(bags.instances), bags.ids, bags.instance_ids


def test_round_trip_and_plain_zarr_reads_it(bags, store):
    assert_same_bags(dm.read(store), bags)
    np.testing.assert_array_equal(zarr.open_group(store, mode="r")["instances"][:], bags.instances)


def test_all_zero_chunks_and_no_labels(tmp_path):
    bags = dm.Bags.from_arrays(np.zeros((4, 2)), [0, 4])
    assert_same_bags(bags.to_zarr(tmp_path / "store"), bags)


@pytest.mark.parametrize("harm", ["missing", "truncated", "flipped"])
def test_harm_to_any_chunk_is_named(store, harm):
    chunks = [path for path in store.glob("*/c/**/*") if path.is_file()]
    assert len(chunks) > 10
    for chunk in chunks:
        good = chunk.read_bytes()
        chunk.unlink()
        if harm != "missing":
            chunk.write_bytes(good[:-3] if harm == "truncated" else bytes([good[0] ^ 4]) + good[1:])
        with pytest.raises(dm.StoreError, match=f"{chunk.relative_to(store)} is (missing|damaged)"):
            read_whole(store)
        chunk.write_bytes(good)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("zarr.json", '"version": 2', '"version": 99', "newer"),
        ("zarr.json", '"b"', '"c"', "zarr.json is damaged"),
        ("zarr.json", "{", "", "zarr.json is damaged"),
        ("instances/zarr.json", "float64", "int64", "instances/zarr.json is damaged"),
    ],
)
def test_harm_to_the_records_is_named(store, file, old, new, message):
    (store / file).write_text((store / file).read_text().replace(old, new))
    with pytest.raises(dm.StoreError, match=message):
        read_whole(store)


def test_an_unfinished_store_is_refused_and_can_be_written_again(bags, tmp_path):
    with folders.writing(tmp_path / "busy", "store") as writer:
        writer.add("instances", np.ones((5, 2)))
        shutil.copytree(tmp_path / "busy", tmp_path / "killed")
    with pytest.raises(dm.StoreError, match="unfinished"):
        dm.read(tmp_path / "killed")
    assert_same_bags(bags.to_zarr(tmp_path / "killed"), bags)


def test_nothing_is_overwritten_unasked_and_other_things_never(bags, store, tmp_path):
    with pytest.raises(dm.InputError, match="already holds a store"):
        bags.to_zarr(store)
    (tmp_path / "notes.txt").write_text("mine")
    zarr.create_array(tmp_path / "theirs", data=np.ones(3))
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "theirs"):
        with pytest.raises(dm.InputError, match="isn't a daskmiml store"):
            bags.to_zarr(path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_store_can_be_overwritten_from_itself(bags, store):
    (store / "notes.txt").write_text("mine")
    before = dm.read(store)
    assert_same_bags(before[5:].to_zarr(store, overwrite=True), bags[5:])
    assert (store / "notes.txt").exists()
    with pytest.raises(dm.StoreError):
        np.asarray(before.instances)


def test_a_failed_overwrite_keeps_the_old_store(bags, store, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    entries = sorted(store.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(arrays.StoredArray, "write", full)
        with pytest.raises(OSError, match="No space"):
            bags[:3].to_zarr(store, overwrite=True)
    assert_same_bags(dm.read(store), bags)
    assert sorted(store.iterdir()) == entries
    assert json.loads((store / "zarr.json").read_text())["attributes"]["daskmiml"]["complete"]


def test_workers_follow_relative_and_rewritten_paths(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (0, 1):
        bags, _ = topical_bags(seed=seed)
        assert_same_bags(bags.to_zarr("store"), bags)
        shutil.rmtree("store")


@pytest.mark.parametrize("n_first", [1, 20])
def test_append_is_all_or_nothing(bags, tmp_path, monkeypatch, n_first):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 640)
    first, path = bags[:n_first], tmp_path / "grown"
    before = first.to_zarr(path)
    with pytest.raises(dm.InputError, match="already has the bag '000é'"):
        dm.ingest(bags, path, append=True)
    with monkeypatch.context() as patch:  # killed just before the record, with no chance to tidy up
        patch.setattr(folders, "sweep", lambda _: None)
        patch.setattr(folders, "write_record", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            dm.ingest(bags[25:], path, append=True)
    assert_same_bags(dm.read(path), first)
    assert_same_bags(dm.ingest(bags[n_first:], path, append=True), bags)
    if n_first > 1:
        np.testing.assert_array_equal(before.instances, first.instances)


def test_appended_labels_are_matched_by_name_and_numbering_goes_on(tmp_path):
    dm.Bags.from_list([[[1]]], [["sea"]]).to_zarr(tmp_path / "store")
    bags = dm.ingest(dm.Bags.from_list([[[2.5]], [[3]]], [["air", "sea"], None]), tmp_path / "store", append=True)
    assert (bags.label_names, bags.ids.tolist()) == (["sea", "air"], ["0", "1", "2"])
    np.testing.assert_array_equal(np.c_[bags.instances, bags.labels], [[1, 1, 0], [2.5, 1, 1], [3, np.nan, np.nan]])


def test_new_labels_leave_the_instances_where_they_are(run, store, tmp_path):
    (tmp_path / "labels.csv").write_text("bag_id,labels\n001é,sky\n")
    identity = dm.read(store).instance_column.identity
    run("ingest", store, store, "--labels", tmp_path / "labels.csv", "--overwrite")
    assert (dm.read(store).label_names, dm.read(store).instance_column.identity) == (["sky"], identity)


def test_a_repeated_append_without_ids_is_refused(tmp_path):
    path, week = tmp_path / "store", [[[0.1], [0.2]], [[0.3]]]
    dm.Bags.from_list([np.float32([[1]])]).to_zarr(path)
    dm.ingest(week, path, append=True)
    with pytest.raises(dm.InputError, match="already ends with"):
        dm.ingest(week, path, append=True)
    assert len(dm.ingest([[[0.1], [0.2]], [[0.4]]], path, append=True)) == 5


def test_an_append_is_not_squeezed_into_half_precision(tmp_path):
    dm.Bags.from_list([np.float16([[1]])]).to_zarr(tmp_path / "store")
    assert dm.ingest([np.float32([[100_001]])], tmp_path / "store", append=True).instances[1, 0] == 100_001


def test_any_range_or_choice_of_rows_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 7 * 16)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 2))
    stored = dm.Bags.from_list([x]).to_zarr(tmp_path / "store").instance_column
    for start, stop in np.sort(rng.integers(51, size=(40, 2))).tolist():
        for rows in (slice(start, stop), rng.integers(50, size=start)):
            np.testing.assert_array_equal(stored.read(rows), x[rows])
