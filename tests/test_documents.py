"""Raw documents in files, through the readers and the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import TOPICS, assert_same_bags, tags, topical_texts, write

import daskmiml as dm
from daskmiml.formats import delimited
from daskmiml.runtime.progress import reporting_to
from daskmiml.text import embedding, passages

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Left out")]
PROSE = ["The bank raised its rates again this week.", 'He said, "What a goal!"\n\nThe crowd went home, happy.']


def documents(n_texts=40, n_labelled=30, seed=0):
    texts, labels = topical_texts(n_texts, seed)
    shown = ["|".join(own) if row < n_labelled else None for row, own in enumerate(labels)]
    return pd.DataFrame({"id": [f"d{seed}-{row}" for row in range(n_texts)], "text": texts, "labels": shown}), labels


def read(source, **options):
    return dm.read(source, encoder="words", **options)


@pytest.mark.usefixtures("_default_encoder")
def test_from_documents_to_tags_with_no_option(run):
    documents()[0].to_csv("documents.csv", index=False)
    tomorrow, truth = documents(12, seed=1)
    tomorrow[["id", "text"]].to_csv("tomorrow.csv", index=False)
    run("ingest", "documents.csv", "corpus.zarr")
    run("fit", "corpus.zarr", "--out", "model")
    run("predict", "model", "tomorrow.csv", "--out", "tags.csv", "--key-instance", "--report", "why.html")
    assert "Words that counted" in Path("why.html").read_text("utf-8")
    best = pd.read_csv("tags.csv").query("rank == 1")
    assert all(label in own for label, own in zip(best.label, truth, strict=True))
    assert all(passage in text for passage, text in zip(best.key_text, tomorrow.text, strict=True))
    assert json.loads(run("info", "corpus.zarr", "--json"))["encoder"] == "Xenova/all-MiniLM-L6-v2@751bff3"


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_every_table_gives_what_from_texts_does(name):
    table = pd.DataFrame({"id": ["a", "b"], "text": PROSE, "labels": ["money", None]})
    save = {
        ".csv": lambda: table.to_csv(name, index=False),
        ".tsv": lambda: table.to_csv(name, index=False, sep="\t"),
        ".jsonl": lambda: table.to_json(name, orient="records", lines=True),
        ".parquet": lambda: table.to_parquet(name),
        ".xlsx": lambda: table.to_excel(name, index=False),
    }
    save[Path(name).suffix]()
    expected = dm.Bags.from_texts(PROSE, ["money", None], ["a", "b"], "words")
    for bags in (read(name), read(table), dm.ingest(name, "store", encoder="words")):
        assert_same_bags(bags, expected)
        np.testing.assert_equal(bags.carried, expected.carried)


@pytest.mark.parametrize(
    ("columns", "roles"),
    [
        ({"text": PROSE}, {"text": ["text"]}),
        ({"doc_id": [4, 9], "body": PROSE, "year": [1999, 2001]}, {"bag": ["doc_id"], "text": ["body"]}),
        (
            {"ticket_id": [4, 9], "title": PROSE, "Beschreibung": PROSE},
            {"bag": ["ticket_id"], "text": ["Beschreibung"]},
        ),
        ({"user_id": [4, 9], "comment_text": PROSE, "rude": [0, 1]}, {"bag": None, "labels": ["rude"]}),
        ({"text": ["Short", "Too"], "patient_id": [3, 3]}, {"text": ["text"], "group": ["patient_id"]}),
        ({"text": PROSE, "f0": [0.5, 1], "f1": [2, 3]}, {"text": None, "features": ["f0", "f1"]}),
        ({"text": PROSE, "embedding": ["[1, 2]", "[3, 4]"]}, {"text": None, "features": ["embedding"]}),
        ({"remark": PROSE, "depth": [0.5, 2]}, {"text": None, "features": ["depth"]}),
    ],
)
def test_which_tables_hold_documents(columns, roles, run):
    pd.DataFrame(columns).to_csv("a.csv", index=False)
    schema = json.loads(run("info", "a.csv", "--json"))["schema"]
    assert {role: schema.get(role) for role in roles} == roles


def test_the_signs_in_documents_are_not_taken_for_a_tables():
    write("a.csv", 'text\nOne; two, three\tand four.\n"Five, ""six""\nand seven."\n')
    assert read("a.csv").carried["text"].tolist() == ["One; two, three\tand four.", 'Five, "six"\nand seven.']
    pd.DataFrame({"labels": "town news", "text": ["A heading\nSome 1,000 people came."] * 5}).to_csv(
        "b.csv", index=False
    )
    assert len(read("b.csv")) == 5


def test_a_table_that_can_be_read_two_ways_is_refused():
    with pytest.raises(dm.InputError, match=r"text_column.*feature_columns"):
        dm.read(pd.DataFrame({"text": PROSE, "depth": [0.5, 2]}))
    two = pd.DataFrame({"abstract": PROSE, "body": PROSE[::-1]})
    with pytest.raises(dm.InputError, match="any of 'abstract', 'body'"):
        read(two)
    both = read(two, text_column=["abstract", "body"])[0]
    joined = "\n\n".join(PROSE)
    assert [joined[slice(*map(int, span.split(":")))] for span in both.carried["span"]] == PROSE
    with pytest.raises(dm.InputError, match="no column of documents"):
        read(pd.DataFrame({"f0": [0.5], "f1": [2]}))


def test_a_document_may_be_several_rows_or_a_list_of_passages():
    rows = read(pd.DataFrame({"id": ["a", "b", "a"], "text": ["One.", "Two.", "Three."]}))
    assert rows.carried["text"].tolist() == ["One.", "Three.", "Two."]
    assert rows.carried["span"].tolist() == ["0:4", "6:12", "0:4"]
    np.testing.assert_array_equal(read(pd.DataFrame({"text": [["One.", "Three."], "Two."]})).instances, rows.instances)


def test_a_folder_of_documents_with_its_labels():
    write("docs/a.txt", PROSE[0])
    write("docs/more/b.md", "\ufeff" + PROSE[1])
    write("docs/labels.csv", "file,labels\na.txt,money\n")
    write("docs/logo.png", "")
    for source in ("docs", shutil.make_archive("docs", "zip", "docs")):
        bags = read(source)
        assert tags(bags) == {"a": "money", "b": None}
        assert bags.carried["text"].tolist() == PROSE
        assert "logo.png" in bags.notes[0]
    write("docs/more/a.txt", "Another.")
    assert tags(read("docs", labels=write("other.csv", "file,labels\nmore/a.txt,x\n")))["more/a"] == "x"
    write("docs/more/a.txt", " ")
    with pytest.raises(dm.InputError, match="'more/a' has no text"):
        read("docs")
    Path("docs/more/a.txt").write_bytes("Café".encode("cp1252"))
    with pytest.raises(dm.InputError, match=r"more/a\.txt.*encoding"):
        read("docs")


def test_notes_beside_a_table_are_not_documents():
    write("data/table.csv", "bag_id,f0,f1\na,1,2\n")
    write("data/README.md", PROSE[0])
    assert dm.read("data").feature_names == ["f0", "f1"]


def test_empty_text_is_named_or_skipped():
    write("a.csv", f'id,text\na,{PROSE[0]}\nb,\nc,"  "\nd,Fine.\n')
    write("labels.csv", "id,labels\nb,sport\nd,money\n")
    with pytest.raises(dm.InputError, match=r"row 2 \(bag 'b'\) has no text.*--skip-empty"):
        read("a.csv")
    with pytest.raises(dm.InputError, match="row 2 has no text"):
        read(write("b.csv", 'text\nOne.\n""\nThree.\n'))
    for missing in (None, "NA"):
        with pytest.raises(dm.InputError, match="row 2 has no text"):
            read(pd.DataFrame({"text": [PROSE[0], missing, PROSE[1]]}))
    bags = dm.ingest("a.csv", "store", encoder="words", skip_empty=True, labels="labels.csv")
    assert tags(bags) == {"a": None, "d": "money"}
    assert bags.carried["text"].tolist() == [PROSE[0], "Fine."]
    assert "2 texts, 'b', 'c'" in bags.notes[-1]


@pytest.mark.parametrize("place", [0, 400])
def test_a_book_in_one_cell_is_read_whole(place, monkeypatch, run):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 20_000)
    book = "A line of a long book, which is quite long enough to be a whole passage.\n" * 2000
    texts = [PROSE[0]] * 500
    texts[place] = book
    pd.DataFrame({"id": range(500), "text": texts, "labels": "a"}).to_csv("a.csv", index=False)
    facts = json.loads(run("info", "a.csv", "--json"))
    assert (facts["bags"], facts["instances"]) == (500, 499 + 2000)


def test_a_document_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(passages, "LONGEST_DOCUMENT", 45)
    with pytest.raises(dm.InputError, match="row 2 is longer than the limit"):
        read(pd.DataFrame({"text": PROSE}))


def test_appending_embeds_as_the_store_did(run, refused):
    first, second = documents(6)[0], documents(4, seed=1)[0]
    second.to_csv("second.csv", index=False)
    dm.ingest(first, "store", encoder="words")
    assert "encoder words" in refused(
        "ingest", "second.csv", "store", "--append", "--encoder", "Xenova/all-MiniLM-L6-v2"
    )
    with pytest.raises(dm.InputError, match="give it raw text"):
        dm.ingest(np.ones((2, 512)), "store", append=True)
    run("ingest", "second.csv", "store", "--append")
    whole = read(pd.concat([first, second]))
    assert_same_bags(dm.read("store"), whole)
    np.testing.assert_equal(dm.read("store").carried, whole.carried)


@pytest.mark.parametrize("name", ["a.parquet", "a.arff"])
def test_an_export_keeps_the_encoder_the_descriptions_and_the_groups(name):
    bags = dm.Bags.from_texts(PROSE, ["a", None], encoder="words", label_names={"a": "all"}, groups=["x y", None])
    dm.export(bags, name)
    again = dm.read(name)
    assert (again.encoder, again.label_descriptions, again.groups.tolist()) == (bags.encoder, {"a": "all"}, ["x y", ""])
    np.testing.assert_equal(again.carried, bags.carried)


def test_embedding_goes_on_where_it_was_stopped(monkeypatch):
    monkeypatch.setattr(embedding, "MOST_PASSAGES", 8)
    embedded = []

    def lengths(texts):
        embedded.extend(texts)
        return [[len(text), text.count("e")] for text in texts]

    def stop(stage, done, total):
        if stage == "Embedding" and 2 * done > total:
            raise KeyboardInterrupt

    table = documents(100)[0]
    with pytest.raises(KeyboardInterrupt), reporting_to(stop):
        dm.ingest(table, "store", encoder=lengths)
    embedded.clear()
    bags = dm.ingest(table, "store", encoder=lengths)
    assert len(embedded) < len(bags.instances) / 2
    np.testing.assert_array_equal(bags.instances, lengths(bags.carried["text"].tolist()))
    assert [path.name for path in Path().iterdir()] == ["store"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("names.txt", "Sport\nmoney: banks, shares\n\nweather\n"),
        ("names.csv", 'Our labels,\ndescription,name\n,Sport\n"banks, shares",money\n,weather\n'),
        ("names.tsv", "Sport\t\nmoney\tbanks, shares\nweather\t\n"),
        ("names.json", '{"Sport": null, "money": "banks, shares", "weather": ""}'),
    ],
)
def test_label_names_from_a_file(name, content):
    table = pd.DataFrame({"text": PROSE, "labels": [None, "sport"]})
    bags = dm.ingest(table, "store", encoder="words", label_names=write(name, content))
    assert bags.label_names == ["sport", "money", "weather"]
    assert bags.label_descriptions == {"money": "banks, shares"}
    assert tags(bags) == {"0": None, "1": "sport"}


def test_label_names_in_other_forms():
    table = pd.DataFrame({"text": PROSE, "labels": [None, "sport"]})
    expected = {"sport": "games", "tags": "price tags"}
    records = [{"name": name, "description": text} for name, text in expected.items()]
    headless = write("names.csv", "sport,games\ntags,price tags\n")
    for names in (headless, records, pd.DataFrame(records), pd.Series(expected)):
        assert read(table, label_names=names).label_descriptions == expected
    assert read(table, label_names=write("names.txt", "sport:\nuse::editing\n")).label_names == [
        "sport",
        "use::editing",
    ]
    with pytest.raises(dm.InputError, match="isn't JSON"):
        read(table, label_names=write("names.json", "{bad"))
    numbered = read(pd.DataFrame({"text": PROSE[0], "label": range(12)}), label_names=list("abcdefghijkl"))
    assert list(tags(numbered).values()) == list("abcdefghijkl")


def test_the_text_columns_are_remembered(run):
    table = documents(12)[0].rename(columns={"text": "body"}).assign(title="A title")
    whole = read(table, text_column=["title", "body"])
    dm.ingest(table[:8], "store", encoder="words", text_column=["title", "body"])
    assert_same_bags(dm.ingest(table[8:], "store", append=True), whole)
    run("fit", "store", "--out", "model")
    model = dm.load("model")
    np.testing.assert_array_equal(model.decision_function(table), model.decision_function(whole))


def test_rank_with_names_and_no_label(run):
    table, truth = documents(30, n_labelled=0)
    table.to_csv("a.csv", index=False)
    write("names.csv", "\n".join(f"{name},{words}" for name, words in TOPICS.items()))
    assert "uncalibrated" in run("rank", "a.csv", "--label-names", "names.csv", "--encoder", "words", "--out", "o.csv")
    best = pd.read_csv("o.csv").query("rank == 1").label
    assert np.mean([label in own for label, own in zip(best, truth, strict=True)]) > 0.9


def test_a_stream_embeds_only_what_is_new(run, monkeypatch):
    dm.ingest(documents(40, 40)[0], "train", encoder="words")
    day, truth = documents(20, 0, seed=1)
    write("in/day.csv", day[:12].to_csv(index=False))
    write("in/letter.txt", day.text[19])
    command = ("stream", "train", "in", "--state", "state", "--out", "o.csv")
    assert "Took 13 new bags" in run(*command)

    n_embedded = []
    embed = embedding._embed
    monkeypatch.setattr(
        embedding, "_embed", lambda encoder, texts: n_embedded.append(len(texts)) or embed(encoder, texts)
    )
    write("in/day.csv", day[:19].to_csv(index=False))
    assert "Took 7 new bags" in run(*command)
    assert sum(n_embedded) <= 3 * (7 + 1)
    best = pd.read_csv("o.csv").query("rank == 1").set_index("bag_id").label[[*day.id[:19], "letter"]]
    assert np.mean([label in own for label, own in zip(best, truth, strict=True)]) >= 0.75
