"""Each column, row and file gets the role that its author meant, and each option is used or refused."""

import json
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import tags, write

import daskmiml as dm

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Left out")]

TABLE = "bag_id,labels,u,v,leak\na,sea,0.5,1.5,1.1\nb,sky,2.5,3.5,2.2\n"


def source_of(kind):
    bags = dm.read(write("t.csv", TABLE))
    if kind == "store":
        bags.to_zarr("t.store")
    elif kind in ("parquet", "arff"):
        dm.export(bags, f"t.{kind}")
    elif kind == "npz":
        np.savez("t.npz", instances=bags.instances, offsets=bags.offsets, feature_names=bags.feature_names)
    return {"bags": bags, "frame": pd.read_csv("t.csv")}.get(kind, f"t.{kind}")


@pytest.mark.parametrize("kind", ["csv", "parquet", "arff", "npz", "store", "bags", "frame"])
def test_an_option_is_used_or_refused(kind):
    source = source_of(kind)
    for options in ({"ignore_columns": ["leak"]}, {"feature_columns": ["U", "v*"]}):
        bags = dm.read(source, **options)
        assert (bags.feature_names, bags.instances[1].tolist()) == (["u", "v"], [2.5, 3.5])
    with pytest.raises(dm.InputError, match=r"no column 'lake'.*'leak'"):
        dm.read(source, ignore_columns=["lake"])
    for name, value in {"sheet": "one", "blank": "negative" if kind != "parquet" else None}.items():
        if value is not None:
            with pytest.raises(dm.InputError, match=f"{name}= .* doesn't apply"):
                dm.read(source, **{name: value})


@pytest.mark.parametrize(
    "name", ["start", "Time [s]", "timestamp_ms", "x", "tileX", "page_number", "Unnamed: 0.1", "fold", "instance_label"]
)
def test_positions_times_and_ids_are_features_only_if_named(name, run):
    write("t.csv", f"bag_id,{name},f0,f1\na,224,0.5,1.5\nb,448,2.5,3.5\n")
    assert json.loads(run("info", "t.csv", "--json"))["schema"] == {
        "bag": ["bag_id"],
        "features": ["f0", "f1"],
        "left out" if name in ("Unnamed: 0.1", "fold", "instance_label") else "carried": [name],
    }
    assert dm.read("t.csv", feature_columns=[name, "f*"]).feature_names == [name, "f0", "f1"]


def test_measurements_and_word_counts_are_features_whatever_they_are_called():
    assert dm.read(write("t.csv", "x,y,refractive_index\n1,2,1.33\n3,4,1.5\n")).n_features == 3
    words = ["apple", "bag", "class", "time", *(f"w{letter}{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"), "zoo"]
    counts = pd.DataFrame(np.eye(31, dtype=int)[:6], columns=words).assign(label=[0, 1, 2] * 2)
    bags = dm.read(counts)
    assert (len(bags), bags.feature_names, bags.label_names) == (6, words, ["0", "1", "2"])


def test_a_frame_with_y_is_all_features_but_for_y_itself():
    frame = pd.DataFrame({"time": [1.0, 2, 8, 9], "class": [3, 1, 2, 2], "kind": [0, 0, 1, 1]}, list("abcd"))
    frame = frame.rename_axis("sample_id")
    model = dm.MarkovMIML.paper().fit(frame.reset_index(drop=True), frame["kind"].reset_index(drop=True).to_frame())
    assert model.feature_names_ == ["time", "class"]
    assert model.predict(frame.drop(columns="kind")).shape == (4, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('bag_id,f0,text\na,1.5,"To be\nb,2.5,plain\n', "line 2 has a quote that isn't closed"),
        ('bag_id,f0,text\na,1.5,"To be, or not\nb,2.5,plain\nc,3.5,5 ft 3"\nd,4.5,plain\n', "takes the rows after it"),
        ('id,text,vector\na,"To be,[1 2]\nb,3",[3 4]\nc,plain,[5 6]\n', "takes the rows after it"),
        ('a.wav,"0.1,0.2,0.3"\na.wav,"0.1,0.2,0.4"\n', "no header"),
        ('id,vector\na,"0.1,,0.3,0.5"\nb,"0.1,0.2,,0.5"\n', "a gap"),
        ("id;vector\na;0,1 0,2 0,3\nb;0,4 0,5 0,6\n", "commas for decimal points"),
        ("id,f0,f1,bag,coat\na,.5,.5,1,0\nb,.7,.2,0,1\nc,.1,.3,1,1\n", "'bag' may be a label"),
    ],
)
def test_rows_and_numbers_are_never_lost_or_shifted(text, message):
    with pytest.raises(dm.InputError, match=message):
        dm.read(write("t.csv", text))


def test_prose_with_commas_and_line_breaks_is_one_cell():
    text = "Hi\nWell, yes, I think\nThanks,\nJohn"
    pd.DataFrame({"id": ["a", "b"], "text": [text, "plain"], "f0": 0.5}).to_csv("t.csv", index=False)
    assert dm.read("t.csv", carry_columns="text").carried["text"][0] == text


def test_a_header_is_as_the_options_say(run):
    bags = dm.read(
        write("t.csv", "1,7,0.5,1.5\n1,7,2.5,3.5\n0,9,4.5,5.5\n"), header=False, bag_column=1, labels_column=0
    )
    assert (tags(bags), bags.feature_names) == ({"7": "1", "9": "0"}, ["2", "3"])
    assert "'400', '410'" in run("info", write("t.csv", "400,410\n0.5,1.5\n2.5,3.5\n"), "--header")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["none", "mild", "(none)", "NA"], ["none", "mild", "", None]),
        (["[1, 0, 1]", "[0 1 0]", "[1.0, nan, 0.0]"], ["0|2", "1", "0|?1"]),
        (["[3, 1]", "[2]", "[]"], ["1|3", "2", ""]),
        (["['a' 'b']", "[np.str_('b')]", '{"choices": ["a"]}', "{a,b}"], ["a|b", "b", "a", "a|b"]),
        (["__label__a __label__b", "<a><c>"], ["a|b", "a|c"]),
        (["3+4", "4+3", "[Not Available]"], ["3+4", "4+3", None]),
        (["1.0", "2.0", ""], ["1", "2", None]),
    ],
)
def test_cells_of_names(cells, expected):
    pd.DataFrame({"labels": cells, "f0": 0.5}).to_csv("t.csv", index=False)
    assert list(tags(dm.read("t.csv")).values()) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[[0, 5, 'PER']]"], "structure that isn't known"),
        (["{'sea': 0.9}"], "structure that isn't known"),
        (["[0 0 0 ... 0 1 0]"], "structure that isn't known"),
        (["#REF!"], "structure that isn't known"),
        (["[0.9, 0.2]"], "fractions"),
        (["rent#repairs", "rent"], "--label-separator"),
        (["0100", "1001"], "--label-separator"),
        (["0", "1", "-1"], "--minus-one"),
        (["sea", "-1"], "--minus-one"),
    ],
)
def test_cells_that_never_become_names(cells, message):
    with pytest.raises(dm.InputError, match=message):
        dm.read(pd.DataFrame({"labels": cells, "f0": 0.5}))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [([1, -1], ["b", None]), ([[2], [0, 1]], ["c", "a|b"]), ([[0, 1, 0], [1, 0, 1]], ["b", "a|c"])],
)
def test_hugging_face_classes(cells, expected):
    classes = {"_type": "ClassLabel", "names": ["a", "b", "c"]}
    feature = {"_type": "List", "feature": classes} if isinstance(cells[0], list) else classes
    about = {"huggingface": json.dumps({"info": {"features": {"intent": feature}}})}
    pq.write_table(pa.table({"intent": cells, "f0": [0.5, 1.5]}, metadata=about), "t.parquet")
    assert list(tags(dm.read("t.parquet")).values()) == expected


def test_every_file_of_a_folder_is_accounted_for(monkeypatch):
    Path("bags").mkdir()
    Path("elsewhere").mkdir()
    Path("bags/more").symlink_to("../elsewhere")
    for name in ("bags/_a", "bags/.b", "elsewhere/c", "elsewhere/c_coords"):
        np.save(f"{name}.npy", np.ones((2, 2)))
    write("bags/.DS_Store", "")
    write("bags/README.md", "")
    bags = dm.read("bags")
    assert bags.ids.tolist() == [".b", "_a", "c"]
    assert all(name in " ".join(bags.notes) for name in ("README.md", "c_coords.npy", ".DS_Store"))

    write("bags/d.pt", "")
    with pytest.raises(dm.InputError, match=r"d\.pt: PyTorch files aren't read.*np\.save"):
        dm.read("bags")
    Path("bags/d.pt").unlink()
    Path("bags/e.npy").symlink_to("gone.npy")
    with pytest.raises(dm.InputError, match=r"e\.npy is a link"):
        dm.read("bags")
    Path("bags/e.npy").unlink()

    def forbidding(listing):
        def list_unless_forbidden(path):
            if str(path).endswith("more"):
                raise PermissionError(13, "Permission denied", str(path))
            return listing(path)

        return list_unless_forbidden

    monkeypatch.setattr(Path, "iterdir", forbidding(Path.iterdir))  # root may read any folder
    with pytest.raises(dm.InputError, match=f"Permission denied.*bags{os.sep}more"):
        dm.read("bags")


def test_a_zip_of_tables_is_one_table_or_a_bag_for_each():
    with zipfile.ZipFile("weeks.zip", "w") as archive:
        for week in (10, 9):
            archive.writestr(f"week{week}.csv", f"id,f0\n0,{week}.5\n1,{week}.25\n")
    with pytest.raises(dm.InputError, match="'0' is in an earlier file too"):
        dm.read("weeks.zip")
    bags = dm.read("weeks.zip", bag_column="file")
    assert (bags.ids.tolist(), bags.instances[:, 0].tolist()) == (["week9", "week10"], [9.5, 9.25, 10.5, 10.25])


def test_a_slides_positions_come_along_but_are_no_features():
    with h5py.File("a.h5", "w") as file:
        file["coords"] = [[0, 224], [224, 224]]
    with pytest.raises(dm.InputError, match="only 'coords'"):
        dm.read("a.h5")
    with h5py.File("a.h5", "a") as file:
        file["feats"] = np.ones((1, 2, 5))
    bags = dm.read("a.h5", carry_columns=["coords"])
    assert (bags.instances.shape, bags.carried["coords"].tolist()) == ((2, 5), ["[0, 224]", "[224, 224]"])
