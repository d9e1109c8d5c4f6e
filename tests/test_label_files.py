"""A label file is joined on the column that names the bags, and its cells mean what their tools mean."""

import pandas as pd
import pytest
from conftest import tags, with_ids, write

import daskmiml as dm

pytestmark = pytest.mark.usefixtures("here")


def labelled(text, **options):
    return list(tags(dm.read(with_ids("123"), labels=write("sheet.csv", text.replace("/", "\n")), **options)).values())


@pytest.mark.parametrize(
    "text",
    [
        "case_id,slide_id,label/1,2,b/1,1,a",
        "patient,scan,label/1,2,b/1,1,a",
        "annotation_id,annotator,id,lead_time,choice/1,1,2,2.5,b/2,1,1,3.5,a",
        "label,file/b,2.svs/a,1.npy",
        ",label/2,b/1,a",
        "2,b/1,a",
        "id,diagnosis,remarks/2.0,b,unsure/1.0,a,",
    ],
)
def test_it_is_joined_on_the_column_that_names_the_bags(text):
    assert labelled(text) == ["a", "b", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label/1,a/22,b", "no bag matches 1 id, from row 2 on: '22'"),
        ("11,a/2,b/3,a", "no bag matches 1 id, from row 1 on: '11'"),
        ("annotator,id,label/1,101,a/2,102,b", "no bag matches 2 ids"),
        ("case_id,slide,label/1,x,a/2,y,b", "by chance"),
        ("doc_id,file_id,label/1,2,a/2,1,b", "several columns that match"),
        ("cat,dog/1,0/0,1/1,1", "no column of bag ids"),
        ("slide,age,grade,stage/1,61,low,II", "--labels-column"),
        ("id,bottle,label,cap/1,1,0,1/2,0,1,1", "--label-columns"),
        ("id,split/1,train", "--labels-column"),
        ("id,cat,dog/1,1,-1/2,0,1", "--minus-one"),
        ("id,cat,dog/1,✓,x/2,x,", "an x may mean yes or no"),
        ("id,label,answer/1,spam,reject", "'answer' may say"),
        ("id,label,ok/1,cat,1/1,dog,0", "'ok' may say"),
        ("bag_id,rank,labels,score/1,1,cat,0.9", "as a ranking does"),
    ],
)
def test_what_could_put_a_label_on_the_wrong_bag_is_refused(text, message):
    with pytest.raises(dm.InputError, match=message):
        labelled(text)


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ("1,x,/2,x,x/3,,", {}, ["text", "text|video", None]),
        ("1,x,/2,x,x/3,,", {"blank": "unknown"}, ["text|?video", "text|video", None]),
        ("1,x,/2,x,x/3,,", {"empty": "negative"}, ["text", "text|video", ""]),
        ("1,1,/2,0,1", {}, ["text|?video", "video", None]),
        ("1,✓,x/2,x,✓", {}, ["text", "video", None]),
        ("1,+,-/2,Negative,Positive", {}, ["text|?video", "video", None]),
        ("1,1.0e0,-1/2,-1,+1", {}, ["text", "video", None]),
        ("1,1,-1/2,0,maybe", {"minus_one": "positive"}, ["text|video", "?video", None]),
        ("1,1,-1/2,0,1", {"label_columns": ["video"], "minus_one": "unknown"}, [None, "video", None]),
    ],
)
def test_marks(rows, options, expected):
    assert labelled(f"id,text,video/{rows}", **options) == expected


def test_options_go_to_the_file_that_can_use_them():
    write("data.csv", "sample;f0\n2;0.5\n0;1.5\n")
    sheets = {"notes": pd.DataFrame({"about": ["x"]}), "final": pd.DataFrame({"sample": [0, 2], "kind": ["a#b", "b"]})}
    with pd.ExcelWriter("book.xlsx") as book:
        for name, frame in sheets.items():
            frame.assign(age=[61.5] * len(frame)).to_excel(book, sheet_name=name, index=False)
    options = {"labels": "book.xlsx", "delimiter": ";", "labels_column": "kind", "label_separator": "#"}
    with pytest.raises(dm.InputError, match=r"'notes', 'final'.*--sheet"):
        dm.read("data.csv", **options)
    bags = dm.read("data.csv", sheet="final", **options)
    assert (tags(bags), bags.feature_names) == ({"2": "b", "0": "a|b"}, ["f0"])
    assert bags.schema["label file's left out"] == ["age"]
    with pytest.raises(dm.InputError, match="no column 'age' for carry_columns"):
        dm.read("data.csv", sheet="final", carry_columns=["age"], **options)


@pytest.mark.parametrize("index", [["103", "102", "11"], [103, 102, 11], pd.Index([3, 2, 1], name="bag")])
def test_pandas_labels_never_fall_back_to_position(index):
    with pytest.raises(dm.InputError, match="no bag matches"):
        with_ids(["101", "102", "103"]).with_labels(pd.Series(list("cba"), index))
