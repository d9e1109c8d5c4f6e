"""A sheet goes out as a table, through a person and a spreadsheet, and back into the store."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from conftest import block_rows, tags, topical_bags, topical_texts, with_ids

import daskmiml as dm
from daskmiml.estimators.ranker import fitted
from daskmiml.formats.answers import key_of
from daskmiml.workflows.sheet_items import sheet_items
from daskmiml.workflows.suggesting import Round

# Each id, and what a spreadsheet saves of it.
MANGLED = {
    "007": "7",
    "7": "7",
    "1E5": "1.00E+05",
    "123456789012345678": "1.23457E+17",
    "123456789012345679": "1.23457E+17",
    "1-2": "02-Jan",
    "true": "TRUE",
    "=1+1": "'=1+1",
    "東京": "??",
}
NAMES = ["sport", "money", "café", "grade 1", "0", "1", "007", "Bonn, DE", "a|b"]


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save_rows(path, rows, encoding="utf-8", delimiter=","):
    with Path(path).open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def row_of(bag_id, labels, chosen="suggested", proposal="sport|money"):
    return {"bag_id": bag_id, "labels": labels, "proposal": proposal, "chosen": chosen, "bag_key": key_of(bag_id)}


@pytest.fixture
def store(here):
    with_ids("abc", [["sport"], None, None], label_names=NAMES).to_zarr("store")
    return "store"


def test_a_round_with_documents_and_a_suspect(here, run, refused):
    texts, truth = topical_texts(50)
    wrong = truth.index(["sport"])
    given = [*truth[:40], *[None] * 10]
    given[wrong] = ["weather"]
    before = tags(dm.Bags.from_texts(texts, given, encoder="words").to_zarr("store"))
    assert "todo.csv" in run("suggest", "store", "--count", 5, "--suspects", 2, "--out", "todo.csv")
    rows = read_rows("todo.csv")
    assert {row["labels"] for row in rows} == {""}
    assert all(row["text"] == texts[int(row["bag_id"])] for row in rows)
    (suspect,) = [row for row in rows if row["bag_id"] == str(wrong)]
    assert (suspect["given"], suspect["proposal"], suspect["chosen"]) == ("weather", "sport", "suspect")
    assert "[sport]" in suspect["key_passages"].replace(", weather", "").replace("weather, ", "")

    rows[0]["labels"] = "ok"
    rows[1]["labels"] = "(none)"
    rows[2]["labels"] = "Money | travel"
    save_rows("todo.csv", rows)
    assert "never replaced" in refused("suggest", "store", "--out", "todo.csv", "--overwrite")
    assert "1 new label: 'travel'" in run("annotate", "store", "todo.csv")
    answers = [rows[0]["proposal"].replace("(none)", ""), "", "money|travel"]
    ids = [row["bag_id"] for row in rows[:3]]
    assert tags(dm.read("store")) == before | dict(zip(ids, answers, strict=True))
    assert dm.read("store")[ids].labels.chosen.tolist() == [row["chosen"] for row in rows[:3]]


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8", ","), ("utf-8-sig", ";"), ("cp1252", ";"), ("utf-16", "\t")]
)
def test_it_survives_a_spreadsheet(here, encoding, delimiter):
    ids = list(MANGLED)
    dm.Bags.from_texts([f"-Déjà vu; text, {row}" for row in range(9)], ids=ids, encoder="words").to_zarr("store")
    dm.write_sheet("store", "todo.csv")
    rows = read_rows("todo.csv")
    assert all(row["text"].startswith("'-Déjà") for row in rows)
    for row in rows:
        place = int(row["text"][-1])
        row |= {"bag_id": MANGLED[ids[place]], "labels": f"café {place}" if place != 1 else ""}
    rows.sort(key=lambda row: row["text"], reverse=True)
    dm.annotate("store", save_rows("saved.csv", rows[1:], encoding, delimiter))
    expected = {bag: f"café {place}" for place, bag in enumerate(ids)}
    assert tags(dm.read("store")) == expected | {"7": None, "東京": None}


def test_a_workbook_holds_only_text_and_comes_back(here):
    texts = ["=SUM(A1)\x00 bell\x07", "😀" * 40_000]
    dm.Bags.from_texts(texts, ids=["007", "=A1"], encoder="words").to_zarr("store")
    dm.write_sheet("store", "todo.xlsx")
    book = openpyxl.load_workbook("todo.xlsx")
    cells = [cell for row in book.active.iter_rows() for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"}
    assert max(len(cell.value.encode("utf-16-le")) // 2 for cell in cells) <= 32_767
    for row in book.active.iter_rows(min_row=2):
        row[1].value = f"was {row[0].value}"
    book.save("todo.xlsx")
    dm.annotate("store", "todo.xlsx")
    assert tags(dm.read("store")) == {"007": "was 007", "=A1": "was =A1"}


def test_other_bags_show_their_key_instances_and_come_back_through_pandas(here):
    bags, _ = topical_bags(50)
    with block_rows(16):
        sheet = dm.write_sheet(bags.to_zarr("store"), "todo.csv", 4)
    frame = pd.read_csv("todo.csv")
    assert frame["bag_id"].astype(str).tolist() == sheet.ids
    model = dm.AutoMIML(random_state=0).fit(bags)
    for row in frame.itertuples():
        label = row.likeliest.split()[0]
        key, _ = model.explain(bags[row.bag_id], label).instances[0]
        (entry,) = [entry for entry in row.key_instances.split("; ") if entry.endswith(f"] instance {key}")]
        assert label in entry.partition("]")[0]
    frame["labels"] = [2, np.nan, 0, np.nan]
    assert set(dm.annotate("store", frame).added) == {sheet.ids[0], sheet.ids[2]}
    assert tags(dm.read("store"))[sheet.ids[2]] == "0"


def test_a_long_document_keeps_its_start_and_its_key_passage():
    texts, labels = topical_texts(30)
    filler = "Nothing of any note is said in this sentence, which only takes up some room. "
    key = "The striker scored a penalty goal in the league match at the stadium for his coach."
    long = f"First of all.\n\n{filler * 100}{key} {filler * 100}"
    bags = dm.Bags.from_texts([long, *texts], [None, *labels], encoder="words")
    model = dm.AutoMIML().fit(bags)
    is_sport = np.array([model.label_names_]) == "sport"
    plan = Round(np.array([0]), ["suggested"], [[]], model.predict_proba(bags[0]), is_sport, fitted(model))
    (item,) = sheet_items(bags, plan, 1000)
    assert item.parts[0].text.startswith("First of all.")
    assert [part.text for part in item.parts if part.key_for == ["sport"]] == [key]
    assert sum(len(part.text) for part in item.parts) <= 1000
    assert sum("…" in part.before for part in item.parts) == 2


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" ", None),
        ("#N/A", None),
        ("None", ""),
        ("[]", ""),
        ("OK", "money|sport"),
        ("Sport, money;", "money|sport"),
        ("Bonn, DE|CAFÉ", "Bonn, DE|café"),
        ("a|b", "a|b"),
        ('["0", "1"]', "0|1"),
        ("1,0", "0|1"),
        ("7", "007"),
        ("grade 2", "grade 2"),
        ("sports (new)|money", "money|sports"),
    ],
)
def test_what_a_cell_means(store, typed, meant):
    dm.annotate(store, save_rows("a.csv", [row_of("a", "", "suspect"), row_of("b", typed)]))
    assert tags(dm.read(store)) == {"a": "sport", "b": meant, "c": None}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row_of("b", "sprot")], r"'b' has 'sprot', which is much like the label 'sport'.*'sprot \(new\)'"),
        ([row_of("a", "wether"), row_of("b", "weather"), row_of("c", "weather")], "'a' has 'wether'"),
        ([row_of("b", "sport money")], "several labels"),
        ([row_of("b", "sport, travel")], "several labels"),
        ([row_of("b", "x")], "isn't a label"),
        ([row_of("b", "|")], "names no label"),
        ([row_of("b", "02-Jan")], "format the column as text"),
        ([row_of("b", "??")], "lost in saving"),
        ([row_of("b", "#NAME?")], "'b' can't be read"),
        ([row_of("a", "ok", "suspect")], "is a suspect"),
        ([row_of("b", "ok", proposal="")], "no proposal"),
        ([row_of("b", "sport"), row_of("b", "money")], "an earlier row"),
        ([row_of("z", "sport")], "matches no bag"),
        ([row_of("b", "sport") | {"bag_id": "c"}], "only some columns were sorted"),
    ],
)
def test_a_doubtful_sheet_changes_nothing(store, rows, message):
    with pytest.raises(dm.InputError, match=message):
        dm.annotate(store, save_rows("a.csv", rows))
    assert tags(dm.read(store)) == {"a": "sport", "b": None, "c": None}


def test_new_names_that_are_only_alike_get_a_note(store):
    changes = dm.annotate(store, save_rows("a.csv", [row_of("b", "rain|grain"), row_of("c", "sporting")]))
    assert changes.new_labels == ["grain", "rain", "sporting"]
    assert [note for note in changes.notes if "rather like" in note] == [
        "The new label 'grain' is rather like 'rain'; check that both are meant.",
        "The new label 'sporting' is rather like 'sport'; check that both are meant.",
    ]


def test_rows_added_by_hand_and_a_corrected_suspect(store):
    rows = [row_of("a", "money", "suspect"), row_of("c", "sport", "") | {"bag_key": ""}]
    dm.annotate(store, save_rows("a.csv", rows))
    assert tags(dm.read(store)) == {"a": "money", "b": None, "c": "sport"}
    assert dm.read(store).labels.chosen.tolist() == ["suspect", "", "given"]


def test_only_a_sheet_without_new_work_is_replaced(here, run, refused):
    with_ids("abc").to_zarr("store")
    suggest = ("suggest", "store", "--out")
    run(*suggest, "a.csv")
    rows = read_rows("a.csv")
    assert "ask to overwrite" in refused(*suggest, "a.csv")
    run(*suggest, "a.csv", "--overwrite")
    for work in ({"remarks": "ask the lawyer"}, {"labels": "sea"}):
        save_rows("a.csv", [rows[0] | work])
        assert "never replaced" in refused(*suggest, "a.csv", "--overwrite")
    with_ids("abc", {rows[0]["bag_id"]: ["sea"]}).to_zarr("store", overwrite=True)
    run(*suggest, "a.csv", "--overwrite")
    assert len(read_rows("a.csv")) == 2

    for name in ("b.csv", "b.html", "b.xlsx"):
        Path(name).write_text("id,labels\n")
        assert "isn't a sheet" in refused(*suggest, name, "--overwrite")
    assert "must end in" in refused(*suggest, "b.txt")
    assert "press Save" in refused("annotate", "store", "b.html")
    with pytest.raises(dm.InputError, match="every bag is labelled"):
        dm.write_sheet(with_ids("ab", ["x", "y"]), "c.csv")
