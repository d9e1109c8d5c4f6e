"""A stream knows its inputs and its outputs by their content."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import write

import daskmiml as dm
from daskmiml.workflows import stream_run

COMMAND = "stream", "train.csv", "in", "--state", "state", "--out", "out.csv"


def batch(path, seed, n_rows=6, **columns):
    table = pd.DataFrame(np.random.default_rng(seed).normal(size=(n_rows, 2))).add_prefix("f")
    write(path, table.assign(**columns).to_csv(index=False))


@pytest.fixture(autouse=True)
def started(here, run):
    batch("train.csv", 0, 20, labels=["sea", "sky"] * 10)
    batch("in/latest.csv", 1)
    batch("in/named.csv", 2, bag_id=list("abcdef"), labels=["sea", *[None] * 5])
    assert "Took 12 new" in run(*COMMAND)


def test_a_renamed_file_gives_only_its_new_rows(run):
    Path("in/latest.csv").unlink()
    batch("in/_monday.csv", 1, 8)
    shutil.copy("in/named.csv", "in/named (copy).csv")
    said = run(*COMMAND)
    assert "_monday.csv starts with 6 bags already taken from latest.csv" in said
    assert "Took 2 new" in said
    assert "Took 0 new" in run(*COMMAND)


@pytest.mark.parametrize("name", ["a.csv", "z.csv"])
def test_a_rotated_file_is_not_taken_twice(run, name):
    Path("in/latest.csv").rename(f"in/{name}")
    batch("in/latest.csv", 3, 4)
    assert "Took 4 new" in run(*COMMAND)


def test_rows_without_ids_keep_distinct_ones_through_rotations(run):
    for turn in (1, 2):
        Path("in/latest.csv").rename(f"in/old-{turn}.csv")
        write("in/latest.csv", "f0,f1\n")
        assert "Took 0 new" in run(*COMMAND)
        batch("in/latest.csv", 10 + turn, 4)
        assert "Took 4 new" in run(*COMMAND)
    assert pd.read_csv("out.csv").bag_id.nunique() == 20


def test_a_cell_that_becomes_known_is_a_change_but_a_stores_new_label_is_not(run, refused):
    batch("marks.csv", 5, 2, bag_id=["p", "q"], label_sea=[1, 0], label_sky=[None, 1])
    dm.ingest("marks.csv", "in/store")
    run(*COMMAND)
    batch("marks.csv", 6, 2, bag_id=["r", "s"], label_sand=[1, 0])
    dm.ingest("marks.csv", "in/store", append=True)
    assert "Took 2 new" in run(*COMMAND)
    dm.annotate("in/store", write("fix.csv", "bag_id,label_sky\np,0\n"))
    assert "have changed" in refused(*COMMAND)


def test_batches_that_share_one_buffer_are_each_read_as_they_were():
    x = np.random.default_rng(0).normal(size=(6, 10, 2))
    buffer = np.empty((10, 2))

    def refilled():
        for part in x:
            buffer[:] = part
            yield buffer

    for shared, own in zip(
        dm.load("state").process_stream(refilled()), dm.load("state").process_stream(x), strict=True
    ):
        np.testing.assert_array_equal(shared.scores, own.scores)


def test_the_same_values_are_new_rows_under_other_ids_or_beside_the_first(run):
    shutil.copy("in/latest.csv", "in/again.csv")
    batch("in/others.csv", 2, bag_id=list("uvwxyz"), labels=["sea", *[None] * 5])
    assert "Took 12 new" in run(*COMMAND)


def test_changed_labels_are_noticed_in_the_input(run, refused):
    batch("in/named.csv", 2, bag_id=list("abcdef"), labels=["sea", "sand", *[None] * 4])
    assert "labels of the 6 bags already taken" in refused(*COMMAND)
    Path("in/named.csv").rename("in/corrected.csv")
    assert "Took 2 new" in run(*COMMAND)  # both labelled bags, since the first says that it lacks the new label
    assert "sand" in dm.load("state").label_names_


def test_changed_labels_are_noticed_in_the_training_data(run, refused):
    batch("train.csv", 0, 20, labels=["sea", "sky"] * 10, comment="saved again")
    assert "Took 0 new" in run(*COMMAND)
    batch("train.csv", 0, 20, labels=["sky", "sea"] * 10)
    assert "labels of train.csv have changed" in refused(*COMMAND)


def test_changed_labels_are_noticed_in_a_label_file(run, refused):
    command = "stream", "train.csv", "in", "--state", "other", "--out", "other.csv", "--labels", "labels.csv"
    write("labels.csv", "id,labels\n0,sea\n1,sky\n2,sea\n")
    run(*command)
    write("labels.csv", "id,labels\n0,sea\n1,sky\n2,sky\n")
    assert "have changed" in refused(*command)


def test_it_renews_only_the_files_that_it_wrote(run, refused):
    run(*COMMAND, "--report", "report.html")
    run(*COMMAND, "--report", "report.html")
    run("evaluate", "train.csv", "--method", "paper", "--folds", 2, "--report", "report.html", "--overwrite")
    assert "already holds a report" in refused(*COMMAND, "--report", "report.html")
    edited = Path("out.csv").read_text().replace("sea", "ocean")
    write("out.csv", edited)
    assert "already holds a ranking" in refused(*COMMAND)
    assert Path("out.csv").read_text() == edited
    run(*COMMAND, "--overwrite")
    assert "ocean" not in Path("out.csv").read_text()


def test_a_model_inside_the_state_folder_outlives_a_checkpoint(run):
    dm.load("state").save("state/monday")
    batch("in/more.csv", 4)
    run(*COMMAND)
    assert (dm.load("state/monday").n_seen_, dm.load("state").n_seen_) == (12, 18)


def read(*names):
    return pd.concat([pd.read_csv(f"in/{name}.csv") for name in names])


def listed_ids():
    return pd.read_csv("out.csv").query("rank == 1").bag_id.tolist()


@pytest.mark.parametrize("keeps_the_originals", [False, True])
def test_bags_with_ids_are_taken_once_however_files_are_merged_or_cut(run, keeps_the_originals):
    batch("in/more.csv", 3, bag_id=list("ghijkl"))
    run(*COMMAND)
    batch("fresh.csv", 4, 3, bag_id=list("xyz"))
    merged = pd.concat([read("more", "named"), pd.read_csv("fresh.csv")]).sample(frac=1, random_state=0)
    merged.to_parquet("in/all.parquet", index=False)
    read("named")[:2].to_csv("in/head.csv", index=False)
    read("more")[3:].to_csv("in/tail.csv", index=False)
    if not keeps_the_originals:
        Path("in/more.csv").unlink()
        Path("in/named.csv").unlink()
    said = run(*COMMAND, "--batch-size", 2)
    assert "Passed over 12 bags of all.parquet" in said
    assert "Took 3 new" in said
    assert sorted(listed_ids()[6:]) == list("abcdefghijklxyz")
    assert "Took 0 new" in run(*COMMAND)


def test_exports_that_overlap_give_each_bag_once_even_in_one_run(run):
    batch("all.csv", 3, 10, bag_id=list("qrstuvwxyz"))
    for start in (0, 2, 4):
        pd.read_csv("all.csv")[start : start + 6].to_csv(f"in/week{start}.csv", index=False)
    run(*COMMAND)
    assert listed_ids()[12:] == list("qrstuvwxyz")


def test_rows_without_ids_are_followed_through_merges_and_splits(run):
    batch("in/second.csv", 3)
    run(*COMMAND)
    batch("in/third.csv", 4, 2)
    for target, sources in {"week": ("third", "second", "latest"), "month": ("week", "later")}.items():
        batch("in/later.csv", 5, 4)
        read(*sources).to_csv(f"in/{target}.csv", index=False)
        for name in {*sources, "later"}:
            Path(f"in/{name}.csv").unlink()
        run(*COMMAND)
    assert len(set(listed_ids())) == len(listed_ids()) == 12 + 6 + 2 + 4
    read("month")[:9].to_csv("in/first half.csv", index=False)
    read("month")[9:].to_csv("in/second half.csv", index=False)
    Path("in/month.csv").unlink()
    assert "Took 0 new" in run(*COMMAND)


def test_rows_without_ids_that_repeat_a_file_which_is_still_there_are_taken_aloud(run):
    read("latest")[:4].to_csv("in/again.csv", index=False)
    said = run(*COMMAND)
    assert "again.csv repeats 4 rows of latest.csv" in said
    assert "Took 4 new" in said


def test_rows_with_few_possible_values_are_new_though_a_deleted_file_had_them(run):
    ratings = pd.DataFrame(np.random.default_rng(0).integers(2, 4, (60, 2))).add_prefix("f")
    ratings.to_csv("in/monday.csv", index=False)
    run(*COMMAND)
    Path("in/monday.csv").unlink()
    ratings[20:24].to_csv("in/tuesday.csv", index=False)
    assert "Took 4 new" in run(*COMMAND)


def test_a_run_that_stops_among_repeated_bags_goes_on_to_the_same_end(run, monkeypatch):
    batch("fresh.csv", 4, bag_id=list("uvwxyz"))
    pd.concat([read("named"), pd.read_csv("fresh.csv")]).sort_index(kind="stable").to_csv("in/mixed.csv", index=False)
    monkeypatch.setattr(stream_run, "CHECKPOINT_SECONDS", 0)

    def stop_at_the_second_batch(_model, result):
        if "w" in result.ids.tolist():
            raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr("daskmiml.cli.stream.tell", stop_at_the_second_batch)
        with pytest.raises(SystemExit):
            run(*COMMAND, "--batch-size", 2)
    assert "Took 4 new" in run(*COMMAND, "--batch-size", 2)
    assert listed_ids()[12:] == list("uvwxyz")


def test_a_quiet_day_in_any_format_is_passed(run):
    nothing = read("latest")[:0]
    write("in/0-header.csv", "f0,f1\n")
    write("in/1-no bytes.csv", "")
    write("in/2-blank rows.csv", "\ufefff0,f1\r\n,\r\n\r\n")
    write("in/3-newline.csv", "\n")
    write("in/4.jsonl", "")
    write("in/5.arff", "@relation quiet\n@attribute f0 numeric\n@attribute f1 numeric\n@data\n")
    nothing.to_parquet("in/6.parquet")
    nothing.to_excel("in/7.xlsx", index=False)
    nothing.to_csv("in/8.csv.gz", index=False)
    Path("in/9-folder").mkdir()
    write("in/10.parquet", "")
    pd.DataFrame().to_csv("in/11.csv")
    pd.DataFrame().to_excel("in/12.xlsx")
    batch("in/z.csv", 7, 2)
    said = run(*COMMAND)
    assert "There are no bags in '0-header.csv', '1-no bytes.csv', '2-blank rows.csv' and 10 more" in said
    assert "Took 2 new" in said
    batch("in/1-no bytes.csv", 8, 3)
    assert "Took 3 new" in run(*COMMAND)


def test_a_training_store_that_was_annotated_is_refused_until_that_is_undone(run, refused):
    command = "stream", "store", "in", "--state", "other", "--out", "other.csv"
    dm.ingest("train.csv", "store")
    run(*command)
    dm.annotate("store", {"0": ["sky"]})
    assert "labels of store have changed" in refused(*command)
    dm.annotate("store", undo=True)
    assert "Took 0 new" in run(*command)
