"""Random corpora, written in every format by other libraries and by ours, read back equal."""

import csv
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import arff
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from conftest import assert_same_bags, tags
from sklearn.datasets import dump_svmlight_file

import daskmiml as dm
from daskmiml.runtime.arrays import TEXT

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Left out")]

IDS = [
    "007",
    "7",
    "1e3",
    "NA",
    "null",
    "2024-01-02",
    "a,b",
    'say "hi"',
    "é海",
    "_x",
    ".x",
    "a b",
    "-1",
    "1.50",
    "id",
    "#3",
]
NAMES = ["none", "a, b", "x;y", "Ünï 海", "it's", 'the "best"', "C++", "rock & roll", "label", "3D", "-", "50%"]
# A table that people type can't keep these, but our own files must.
WORSE = [
    "",
    " ",
    " a",
    "a\nb",
    "a\r\nb",
    "\t",
    "'=1",
    "=1",
    "'",
    '"',
    "a|b",
    "(none)",
    "e\u0301",
    "é",
    "?",
    "\\",
    "[1]",
]
OWN_COLUMNS = ["bag_id", "instance_id", "labelled", "labels", "bag", "features", "label:a", "column:a", "a", "A"]


@dataclass
class Corpus:
    rng: np.random.Generator
    ids: list[str]
    instances: list[np.ndarray]
    names: list[str]
    labels: list[list[str] | None]

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)
        ids = rng.choice(IDS, rng.integers(4, len(IDS)), replace=False).tolist()
        width = rng.integers(2, 6)
        instances = [rng.normal(size=(rng.integers(1, 4), width)).round(5) for _ in ids]
        names = rng.choice(NAMES, rng.integers(3, 6), replace=False).tolist()
        labels = [[name for name in names if rng.random() < 0.5] for _ in ids]
        return cls(rng, ids, instances, names, [names, None, *labels[2:]])

    def shuffled(self, frame):
        """With its columns in any order, but the features in theirs."""
        columns = self.rng.permutation(frame.columns).tolist()
        features = iter(name for name in frame.columns if name.startswith("f_"))
        return frame[[next(features) if name.startswith("f_") else name for name in columns]]

    def sheet(self, form):
        """A row for each bag, with its labels in one of the three forms."""
        if form == "marks":
            marks = {f"label_{name}": [row and int(name in row) for row in self.labels] for name in self.names}
            cells = {name: pd.array([0 if mark == [] else mark for mark in row], "Int8") for name, row in marks.items()}
        elif form == "bars":
            cells = {"labels": [None if row is None else "|".join(row) or "(none)" for row in self.labels]}
        else:
            cells = {"labels": self.labels}
        return pd.DataFrame({"bag_id": self.ids, **cells})

    def table(self, form, as_vectors):
        rows = self.sheet(form).loc[np.repeat(range(len(self.ids)), list(map(len, self.instances)))]
        rows = rows.reset_index(drop=True).assign(text='a "quote",\nand a line', start=3.5)
        x = np.concatenate(self.instances)
        features = pd.DataFrame({"embedding": x.tolist()}) if as_vectors else pd.DataFrame(x).add_prefix("f_")
        return self.shuffled(rows.join(features))

    def check(self, bags):
        expected = {bag: row and "|".join(sorted(row)) for bag, row in zip(self.ids, self.labels, strict=True)}
        assert tags(bags) == {bag: "" if text == [] else text for bag, text in expected.items()}
        for bag, instances in zip(self.ids, self.instances, strict=True):
            np.testing.assert_array_equal(bags[bags.ids == bag].instances, instances)


def save_table(frame, kind):
    path = f"table.{kind}"
    match kind:
        case "csv" | "csv.gz" | "csv.zip":
            frame.to_csv(path, index=False)
        case "tsv":
            frame.to_csv(path, sep="\t", index=False, encoding="utf-8-sig", lineterminator="\r\n")
        case "txt":
            frame.to_csv(path, sep=";", decimal=",", quoting=csv.QUOTE_ALL)
        case "jsonl":
            frame.to_json(path, orient="records", lines=True)
        case "parquet":
            frame.set_index("bag_id").to_parquet(path)
        case "xlsx":
            frame.to_excel(path, index=False)
        case "frame":
            return frame
    return path


TABLES = ["csv", "csv.gz", "csv.zip", "tsv", "txt", "jsonl", "parquet", "xlsx", "frame"]


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("seed", range(6))
def test_tables(kind, seed):
    corpus = Corpus.random(seed + 10 * TABLES.index(kind))
    source = save_table(corpus.table(["marks", "bars", "lists"][seed % 3], as_vectors=seed % 2), kind)
    corpus.check(dm.read(source))
    corpus.check(dm.ingest(source, "store"))


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "frame"])
@pytest.mark.parametrize("seed", range(3))
def test_a_bag_in_each_row(kind, seed):
    corpus = Corpus.random(seed)
    frame = corpus.sheet(["marks", "bars", "lists"][seed]).assign(features=[x.tolist() for x in corpus.instances])
    corpus.check(dm.read(save_table(corpus.shuffled(frame), kind)))


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("seed", range(3))
def test_a_file_for_each_bag_with_a_label_sheet(kind, seed):
    corpus = Corpus.random(seed + 10 * TABLES.index(kind))
    Path("bags/more").mkdir(parents=True)
    for bag, instances in zip(corpus.ids, corpus.instances, strict=True):
        stem = f"{corpus.rng.choice(['bags', 'bags/more'])}/{bag}"
        if seed == 0:
            np.save(f"{stem}.npy", instances)
        elif seed == 1:
            np.savez(f"{stem}.npz", features=instances, coords=np.ones((len(instances), 2)))
        else:
            with h5py.File(f"{stem}.h5", "w") as file:
                file["features"] = instances[None]
                file["coords"] = np.ones((1, len(instances), 2))
    sheet = corpus.sheet(["marks", "bars", "lists"][seed]).sample(frac=1, random_state=seed)
    labels = save_table(corpus.shuffled(sheet), kind)
    corpus.check(bags := dm.read("bags", labels=labels))
    assert bags.instance_ids.tolist() == [row for size in bags.sizes for row in range(size)]
    corpus.check(dm.read(shutil.make_archive("bags", "zip", "bags"), labels=labels))


@pytest.mark.parametrize("seed", range(5))
def test_formats_of_arrays(seed):
    corpus = Corpus.random(seed)
    y = np.array([[np.nan if row is None else name in row for name in corpus.names] for row in corpus.labels], float)
    offsets = np.cumsum([0, *map(len, corpus.instances)])
    x = np.concatenate(corpus.instances)
    np.savez("a.npz", instances=x, offsets=offsets, labels=y, label_names=corpus.names, ids=corpus.ids)
    corpus.check(dm.read("a.npz"))

    cells = np.array([*corpus.instances, None], object)[:-1]
    scipy.io.savemat("a.mat", {"bags": cells, "target": 2 * y.T - 1, "class_names": np.array(corpus.names, object)})
    replace(corpus, ids=list(map(str, range(len(y))))).check(dm.read("a.mat"))


@pytest.mark.parametrize("seed", range(5))
def test_formats_whose_rows_are_bags(seed):
    corpus = Corpus.random(seed)
    corpus = replace(corpus, instances=[x[:1] for x in corpus.instances])
    x = np.concatenate(corpus.instances)
    marks = [[None if row is None else str(int(name in row)) for name in corpus.names] for row in corpus.labels]
    attributes = [(f"label {place}", ["0", "1"]) for place in range(len(corpus.names))]
    attributes += [("bag_id", "STRING"), *((f"f{place}", "REAL") for place in range(x.shape[1]))]
    rows = [[*said, bag, *values] for said, bag, values in zip(marks, corpus.ids, x.tolist(), strict=True)]
    relation = f"r: -C {len(corpus.names)}"
    Path("a.arff").write_text(arff.dumps({"relation": relation, "attributes": attributes, "data": rows}), "utf-8")
    bags = dm.read("a.arff")
    corpus.check(bags.with_labels(bags.labels, label_names=corpus.names))

    y = np.array(marks) == "1"
    dump_svmlight_file(x, y, "a.svm", multilabel=True, zero_based=bool(seed % 2))
    bags = dm.read("a.svm", empty="negative")
    np.testing.assert_array_equal(bags.labels, y)
    np.testing.assert_allclose(bags.instances, x, rtol=1e-15)


def awkward_bags(seed):
    rng = np.random.default_rng(seed)

    def texts(count):
        return rng.choice(list(dict.fromkeys(IDS + NAMES + WORSE + OWN_COLUMNS)), count, replace=False).tolist()

    n_bags, width, n_labels = rng.integers(3, 15), rng.integers(1, 12), rng.integers(0, 12)
    offsets = np.r_[0, np.cumsum(rng.integers(1, 4, n_bags))]
    bags = dm.Bags.from_arrays(
        rng.normal(size=(offsets[-1], width)).astype(rng.choice(["f2", "f4", "f8", "i8", "?"])),
        offsets,
        rng.choice([0, 0, 1, np.nan], (n_bags, n_labels)),
        labelled=rng.random(n_bags) < 0.8,
        label_names=texts(n_labels),
        ids=texts(n_bags),
        instance_ids=[None, rng.permutation(offsets[-1]), texts(offsets[-1])][seed % 3],
        feature_names=texts(width) if seed % 4 else None,
    )
    return replace(bags, carried_columns={name: np.array(texts(offsets[-1]), TEXT) for name in texts(rng.integers(3))})


@pytest.mark.parametrize("ending", ["parquet", "arff"])
@pytest.mark.parametrize("seed", range(30))
def test_exports_whatever_the_names(seed, ending):
    bags = awkward_bags(seed)
    dm.export(bags.to_zarr("store") if seed < 6 else bags, f"out.{ending}")
    assert_same_bags(back := dm.read(f"out.{ending}"), bags)
    assert back.feature_names == bags.feature_names
    carried = [json.dumps({name: column[:].tolist() for name, column in each.carried.items()}) for each in (back, bags)]
    assert carried[0] == carried[1]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize("seed", range(30))
def test_label_files_whatever_the_names(seed, ending, run):
    bags = awkward_bags(seed)
    if not bags.labelled.any():
        bags = bags.with_labels([["a"]] * len(bags))
    bags.to_zarr("store")
    run("history", "store", "--export", 0, f"labels.{ending}")
    assert_same_bags(bags.with_labels(None).with_labels(f"labels.{ending}"), bags)


def test_a_streams_label_file_keeps_unknown_cells_and_every_name():
    rng = np.random.default_rng(0)
    y = np.eye(3)[np.arange(len(WORSE)) % 3]
    y[:5, 0] = np.nan
    names = ["a|b", " None", "=1"]
    training = dm.Bags.from_arrays(rng.normal(size=(len(y), 2)), range(len(y) + 1), y, label_names=names, ids=WORSE)
    arriving = dm.Bags.from_arrays(rng.normal(size=(len(IDS), 2)), range(len(IDS) + 1), ids=IDS)
    model = dm.MuPND().fit(training).partial_fit(arriving)
    model.export_labels("labels.csv", training)
    training.to_zarr("all")
    back = dm.ingest(arriving, "all", append=True).with_labels("labels.csv")
    assert back.label_names == names
    np.testing.assert_array_equal(back.labels, np.r_[y, model.predict(arriving)])
