"""Dates and titles are carried, so that a person can tell which bags are meant. They never reach a model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import write

import daskmiml as dm
from daskmiml.discovery.origins import from_file, origins, titles

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Left out")]

TEXTS = ["The bank raised its rates again this week.", "A late goal settled the match on Sunday."]


@pytest.mark.parametrize(
    ("name", "cell", "shown"),
    [
        ("date", "2027-01-04", "2027-01-04"),
        ("createdAt", "2027-01-04T10:30:00Z", "2027-01-04"),
        ("Date Published", "04/01/2027", "04/01/2027"),
        ("published", "20270104", "20270104"),
        ("timestamp", "1799056800000", "2027-01-04"),
        ("DATE", "26-FEB-1987 15:01:01.79", "26-FEB-1987 15:01:01.79"),
        ("posted", "Mon, 04 Jan 2027 10:00:00 +0000", "Mon, 04 Jan 2027 10:00:00 +0000"),
    ],
)
def test_a_date_is_carried_and_is_neither_a_feature_nor_text(name, cell, shown):
    pd.DataFrame({name: cell, "Inhalt": TEXTS}).to_csv("documents.csv", index=False)
    documents = dm.read("documents.csv", encoder="words")
    assert documents.carried["text"].tolist() == TEXTS
    pd.DataFrame({name: cell, "depth": [0.5, 2.5], "width": [1.5, 3.5]}).to_csv("table.csv", index=False)
    table = dm.read("table.csv")
    assert table.feature_names == ["depth", "width"]
    assert origins(documents).tolist() == origins(table).tolist() == [shown, shown]


def test_numbers_that_are_no_dates_stay_what_they_were():
    bags = dm.read(write("table.csv", "published,time,depth\n2.5,12.5,1\n3.5,13.5,2\n"))
    assert bags.feature_names == ["published", "depth"]
    assert origins(bags).tolist() == titles(bags).tolist() == ["", ""]


@pytest.mark.parametrize("text_column", [None, ["headline", "text"]])
def test_titles_and_dates_last_through_a_store_and_a_file_stands_in_for_a_missing_date(text_column):
    table = pd.DataFrame({"id": ["a", "b"], "headline": ["Rates", None], "text": TEXTS})
    table.assign(date=pd.to_datetime(["2027-01-04", None])).to_parquet("first.parquet")
    dm.ingest("first.parquet", "store", encoder="words", text_column=text_column)
    bags = dm.ingest(write("later.csv", f"id,text\nc,{TEXTS[0]}\n"), "store", append=True)
    assert titles(bags).tolist() == ["Rates", "", ""]
    assert origins(from_file(bags[[1, 0]], "monday.csv")).tolist() == ["monday.csv", "2027-01-04"]


def test_a_tables_title_is_carried_unless_an_option_says_otherwise():
    write("table.csv", "bag_id,title,job_title,f0\na,First,cook,1\na,First,cook,2\nb,Second,pilot,3\n")
    assert titles(dm.read("table.csv")).tolist() == ["First", "Second"]
    assert list(dm.read("table.csv").carried) == ["title"]
    assert not dm.read("table.csv", ignore_columns=["title"]).carried


def test_a_dated_document_has_no_timeline_in_a_report():
    table = pd.DataFrame({"date": "2027-01-04", "text": [[text, text] for text in TEXTS] * 4, "labels": ["a", "b"] * 4})
    bags = dm.read(table, encoder="words")
    assert np.all(bags.sizes == 2)
    dm.write_results(dm.MarkovMIML.paper().fit(bags), bags, "out.csv", report="report.html")
    assert "<img" not in Path("report.html").read_text("utf-8")
