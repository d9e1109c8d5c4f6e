import gzip
import json
import lzma

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_bags

import daskmiml as dm
from daskmiml.formats import collect, delimited, options

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

PLAIN = "bag_id,labels,a,b\n007,sea|café,1,2.5\n7,,3,4\n007,sea|café,5,6\nx,sea,7,8\n"
FRAME = pd.DataFrame(
    {
        "bag_id": ["007", "7", "007", "x"],
        "labels": ["sea|café", None, None, "sea"],
        "a": [1, 3, 5, 7],
        "b": [2.5, 4, 6, 8],
    }
)


def check(bags, names=("a", "b")):
    assert (bags.ids.tolist(), bags.label_names) == (["007", "7", "x"], ["café", "sea"])
    assert bags.feature_names == (names and list(names))
    np.testing.assert_array_equal(bags.instances, [[1, 2.5], [5, 6], [3, 4], [7, 8]])
    np.testing.assert_array_equal(bags.labels, [[1, 1], [np.nan, np.nan], [0, 1]])


def written(folder, text, name="a.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("2.5", '"2,5"'),
        "My corpus, March\n\n" + PLAIN,
        "My corpus,,,\n,,,\n" + PLAIN.replace("\nx", "\n\n,,,\n  \nx") + ",,,\n",
        PLAIN.replace("bag_id,labels", " Bag ID ,LABELS").replace("sea|café,1", " sea | cafe\u0301 ,1").rstrip(),
        PLAIN.replace("sea|café", "\"['sea', 'café']\""),
        PLAIN.replace("\n", ",\n"),
        FRAME.to_csv(),
        FRAME.assign(text='He said "no",\ntwice', doc_id=[9, 8, 7, 6]).to_csv(index=False),
        "bag_id,a,b,label_café,label_sea\n007,1,2.5,1,1\n7,3,4,,\n007,5,6,1,1\nx,7,8,FALSE,TRUE\n",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    check(dm.read(written(tmp_path, text)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("sea|café,5", "sea,5"), r"row 3 \(bag '007'\) has other labels"),
        (PLAIN.replace("3,4", "3,"), r"feature 'b' of row 2 \(bag '7'\) is missing.*--fill"),
        (PLAIN.replace("3,4", "3,4x"), "line 3 has '4x' in 'b'"),
        (PLAIN.replace("3,4", "3,4,5"), "line 3 has 5 cells"),
        (PLAIN.replace("\n7,", "\n,"), "row 2 has no bag id"),
        (PLAIN.replace("2.5", '"2,500"'), "decimals or thousands.*--decimal"),
        (PLAIN.replace("|", ";"), "--label-separator"),
        (PLAIN.replace("bag_id", "docId"), "'docId' may be the bags' ids.*--bag-column"),
        (PLAIN.replace("a,b", "a,a"), "more than one column 'a'"),
        (PLAIN.encode("cp1252"), "--encoding"),
        (PLAIN + "Total,,16,20.5\n", "totals"),
        ("1.5,2.5\n3.5,4.5\n5,6\n", "no header"),
        ("n,f0,f1\n" + "".join(f"{n},0.{n},0.5\n" for n in range(20)), "'n' counts upward"),
        ("a,b\n" + "1" * (options.LONGEST_LINE + 9), "line 2 is longer than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(dm.InputError, match=message):
        dm.read(written(tmp_path, text))


def test_options_settle_it(tmp_path):
    text = PLAIN.replace("bag_id,labels", "doc,about").replace("|", ";").replace("3,4", "3,").encode("cp1252")
    check(
        dm.read(
            written(tmp_path, text),
            bag_column="doc",
            labels_column="About",
            label_separator=";",
            encoding="cp1252",
            fill=4,
        )
    )


def test_every_kind_of_table(tmp_path):
    listed = pd.DataFrame({"bag_id": FRAME.bag_id, "labels": [["sea", "café"], None, None, ["sea"]], "page": 3})
    listed["embedding"] = FRAME[["a", "b"]].to_numpy().tolist()
    listed.to_parquet(tmp_path / "list.parquet")
    listed.to_json(tmp_path / "list.jsonl.gz", orient="records", lines=True)
    listed.to_csv(tmp_path / "list.csv.zip", index=False)
    for name in ("list.parquet", "list.jsonl.gz", "list.csv.zip"):
        check(dm.read(tmp_path / name), None)
    dd.from_pandas(FRAME, npartitions=3).to_parquet(tmp_path / "parts")
    packed = (
        written(tmp_path, gzip.compress(PLAIN.encode()), "a.csv.gz"),
        written(tmp_path, lzma.compress(PLAIN.encode()), "a.tsv.xz"),
    )
    for source in (FRAME, FRAME.set_index("bag_id"), dd.from_pandas(FRAME, npartitions=2), tmp_path / "parts", *packed):
        check(dm.read(source))


def test_ids_and_text_are_left_out_aloud_and_rows_may_be_bags(run, tmp_path):
    with pytest.warns(UserWarning, match="Left out.*'text'"):
        dm.read(FRAME.assign(text="words"))
    assert "each row is a bag" in run("info", written(tmp_path, "f0,f1,sea,sky\n0.5,2,1,0\n3,4.5,1,1\n"))
    assert dm.read(tmp_path / "a.csv").label_names == ["sea", "sky"]
    assert dm.MarkovMIML().fit(FRAME.assign(bag_id=[5, 6, 5, 8])).n_features_in_ == 2


def test_label_files(tmp_path):
    bags = dm.read(FRAME.drop(columns="labels"))
    for text in (
        "bag_id,labels\nx,sea\n007,café|sea\n",
        "doc;topic\n007;sea\nx;sea\n007;café\n",
        "id,café,sea\n007,1,1\nx,0,1\n",
    ):
        check(bags.with_labels(written(tmp_path, text)))
    with pytest.raises(dm.InputError, match="no bag matches 1 id, from row 2 on: '07'"):
        bags.with_labels(written(tmp_path, "bag_id,labels\nx,sea\n07,sea\n"))


def test_deep_json_is_refused(tmp_path):
    with pytest.raises(dm.InputError, match="nests deeper"):
        dm.read(written(tmp_path, json.dumps({"x": json.loads("[" * 50 + "1" + "]" * 50)}), "a.jsonl"))


@pytest.mark.parametrize("shuffled", [False, True])
def test_ingest_streams_in_runs(tmp_path, monkeypatch, shuffled):
    monkeypatch.setattr(collect, "RUN_BYTES", 2000)
    monkeypatch.setattr(delimited, "BATCH_BYTES", 4000)
    rng = np.random.default_rng(0)
    numbers = rng.integers(90, size=700) if shuffled else np.sort(rng.integers(90, size=700))
    frame = pd.DataFrame(
        {"bag_id": numbers, "labels": [f"l{n % 3}" for n in numbers], "x0": rng.integers(99, size=700), "x1": 0.5}
    )
    frame.assign(text=[f"t{row}" for row in range(700)]).to_csv(tmp_path / "a.csv", index=False)
    bags = dm.ingest(tmp_path / "a.csv", tmp_path / "store", carry_columns=["text"])
    assert_same_bags(bags, dm.read(frame))
    np.testing.assert_array_equal(bags.instances[:, 0], frame.x0[bags.instance_ids])
    np.testing.assert_array_equal(np.repeat(bags.ids.astype(int), bags.sizes), numbers[bags.instance_ids])
    assert bags.carried["text"][:].tolist() == [f"t{row}" for row in bags.instance_ids]
    assert len(list((tmp_path / "store").glob("instances*"))) == 1


def test_carried_text_reaches_explanations_and_output(run, tmp_path):
    FRAME.assign(passage=["p0", "p1", "p2", "p3"], text=["a", "=b", "c", "d"]).to_csv(tmp_path / "a.csv", index=False)
    run("ingest", tmp_path / "a.csv", tmp_path / "store", "--instance-id-column", "passage", "--carry-columns", "text")
    run("rank", tmp_path / "store", "--out", tmp_path / "out.csv", "--key-instance")
    assert pd.read_csv(tmp_path / "out.csv").loc[0, ["key_instance", "key_text"]].tolist() == ["p1", "'=b"]
    bags = dm.read(tmp_path / "store")
    assert dm.AutoMIML().fit(bags).explain(bags[1], "sea").carried == {"text": ["=b"]}


def test_a_folder_of_bag_files(tmp_path):
    import h5py

    np.save(tmp_path / "007.npy", [[1, 2.5], [5, 6]])
    np.save(tmp_path / "7.npy", [3, 4])
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["features"], file["coords"] = [[7, 8]], [[0, 0]]
    written(tmp_path, "file,labels\n007.npy,sea|café\nx,sea\n", "labels.csv")
    check(dm.read(tmp_path), None)
    np.save(tmp_path / "y.npy", np.ones((2, 3)))
    with pytest.raises(dm.InputError, match=r"y\.npy.*3 features"):
        dm.read(tmp_path)


def test_a_label_column_that_was_not_asked_for_is_no_feature():
    frame = pd.DataFrame({"bag_id": [1, 2], "label_a": [1, 0], "label_b": [0, 1], "x": [0.5, 2]})
    assert dm.read(frame, label_columns=["label_a"]).feature_names == ["x"]
    assert dm.read(frame.assign(labels=["a", "b"])).feature_names == ["x"]


def test_a_file_larger_than_memory_is_sent_to_ingest(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text(PLAIN, "utf-8")
    monkeypatch.setattr(collect, "SURELY_FITS_BYTES", 0)
    monkeypatch.setattr(collect, "available_memory", lambda: 10)
    with pytest.raises(dm.InputError, match=r"too large.*ingest"):
        dm.read(tmp_path / "a.csv")
    assert len(dm.ingest(tmp_path / "a.csv", tmp_path / "store")) == 3


def test_an_exported_data_frame_keeps_its_bags(tmp_path):
    frame = pd.DataFrame({"bag_id": [5, 5, 9], "x": [0.5, 1.5, 2.5]})
    dm.export(frame, tmp_path / "a.parquet")
    assert_same_bags(dm.read(tmp_path / "a.parquet"), dm.read(frame))
