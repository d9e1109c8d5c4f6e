"""Labels are merged into a store, and no earlier ones are lost."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import tags, topical_bags, with_ids, write

import daskmiml as dm

FIRST = {"a": "sea", "b": "sea|sky", "c": "", "d": None, "e": None}


@pytest.fixture(autouse=True)
def store(here):
    return with_ids(FIRST, [["sea"], ["sea", "sky"], [], None, None]).to_zarr("store")


def test_it_merges_says_what_it_did_and_goes_back(run, refused, store):
    said = run("annotate", "store", write("fixes.csv", "bag_id,labels\na,sea\nb,sky\nc,\nd,sand\n"))
    assert said.splitlines()[:3] == [
        "Added the labels of 1 bag: 'd'",
        "Changed the labels of 1 bag: 'b'",
        "1 new label: 'sand'",
    ]
    assert tags(dm.read("store")) == {**FIRST, "b": "sky", "d": "sand"}
    assert dm.read("store").instance_column.identity == store.instance_column.identity
    assert "No bag's labels changed" in run("annotate", "store", "fixes.csv")
    assert "Removed the labels of 1 bag: 'd'" in run("annotate", "store", "--undo")
    assert (tags(dm.read("store")), dm.read("store").label_names) == (FIRST, ["sea", "sky"])
    assert "no earlier labels" in refused("annotate", "store", "--undo")


def test_a_mark_changes_only_its_own_cell():
    dm.annotate("store", write("marks.csv", "id,sky,sand\na,1,\nb,0,1\nd,1,0\n"))
    assert tags(dm.read("store")) == {"a": "?sand|sea|sky", "b": "sand|sea", "c": "?sand", "d": "?sea|sky", "e": None}


@pytest.mark.parametrize(
    "labels",
    [
        {"e": ["sky"], "a": []},
        pd.Series({"e": "sky", "a": "(none)"}),
        pd.DataFrame({"sea": [0, 0], "sky": [1, 0]}, pd.Index(["e", "a"], name="bag_id")),
        pd.DataFrame({"sea": [0, 0], "sky": [1, 0]}, ["e", "a"]),
        {"e": [0, 1], "a": [0, 0]},
    ],
)
def test_labels_from_python(labels):
    changes = dm.annotate("store", labels)
    assert (changes.added, changes.changed, changes.new_labels) == (["e"], ["a"], [])
    assert tags(dm.read("store")) == {**FIRST, "a": "", "e": "sky"}


def test_a_fault_changes_nothing():
    with pytest.raises(dm.InputError, match=r"no bag matches.*'z'"):
        dm.annotate("store", {"a": ["sky"], "z": ["sky"]})
    with pytest.raises(dm.InputError, match=r"fill= .* doesn't apply"):
        dm.annotate("store", {"a": ["sky"]}, fill=0)
    with pytest.raises(dm.StoreError, match="doesn't exist"):
        dm.annotate("stroe", {"a": ["sky"]})
    assert tags(dm.read("store")) == FIRST
    assert not Path("stroe").exists()


def test_labels_that_were_replaced_or_undone_can_be_had_again(run):
    run("ingest", "store", "store", "--labels", write("few.csv", "bag_id,labels\ne,sand\n"), "--overwrite")
    dm.ingest(with_ids("f", [["sky"]]), "store", append=True)
    run("annotate", "store", "--undo")
    assert tags(dm.read("store")) == {**FIRST, "f": "sky"}
    assert [line.split()[2] for line in run("history", "store").splitlines()[1:]] == ["ingest", "ingest", "undo"]
    run("history", "store", "--export", 1, "undone.csv")
    assert tags(dm.read("store", labels="undone.csv"))["e"] == "sand"


def test_an_undo_keeps_a_label_that_came_with_later_bags():
    dm.annotate("store", {"d": "sand"})
    dm.ingest(with_ids("f", [[0]], label_names=["snow"]), "store", append=True)
    dm.annotate("store", undo=True)
    assert dm.read("store").label_names == ["sea", "sky", "snow"]


def test_labels_of_replaced_bags_are_never_put_on_others(run, refused):
    dm.Bags.from_list([[[1]], [[2]], [[3]]], [["sea"], ["sky"], None])[:2].to_zarr("plain")
    dm.Bags.from_list([[[2]], [[1]], [[3]]])[:2].to_zarr("plain", overwrite=True)
    assert "--export 0" in refused("annotate", "plain", "--undo")
    run("history", "plain", "--export", 0, "old.csv")
    assert pd.read_csv("old.csv")["label:sky"].tolist() == [0, 1]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("listing", [[], ["--top", 1], ["--per-label", 3]])
def test_a_ranking_is_never_taken_for_labels(run, refused, ending, listing):
    bags = topical_bags()[0].to_zarr("large")
    run("rank", "large", "--out", f"ranked.{ending}", "--method", "paper", *listing)
    assert "as a ranking does" in refused("annotate", "large", f"ranked.{ending}")
    assert "as a ranking does" in refused("info", "large", "--labels", f"ranked.{ending}", "--labels-column", "label")
    np.testing.assert_array_equal(dm.read("large").labels, bags.labels)
