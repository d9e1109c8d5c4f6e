"""Instance scores as a table, and the report of where they lie."""

import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import block_rows, topical_bags, write

import daskmiml as dm
from daskmiml.runtime.arrays import TEXT
from daskmiml.workflows import evidence_plots, evidence_report, instance_table
from daskmiml.workflows.places import find_positions, find_times


@pytest.fixture(scope="module")
def model():
    return dm.AutoMIML(n_landmarks=50, walk=False).fit(topical_bags(n_labels=4)[0])


def carrying(bags, columns):
    """`columns` gives each cell from its instance's row."""
    rows = range(len(bags.instances))
    texts = {name: np.array([str(cell(row)) for row in rows], TEXT) for name, cell in columns.items()}
    return replace(bags, carried_columns=texts)


def readable(columns):
    return {name: cells.copy for name, cells in columns.items()}


@pytest.mark.parametrize("shape", [{"top": 1}, {"top": 4}, {"per_label": 2}])
def test_the_table_has_every_instance_of_every_listed_entry(model, here, shape, monkeypatch):
    monkeypatch.setattr(instance_table, "TABLE_ROWS", 9)
    bags = carrying(topical_bags(12, n_labels=4, largest=12, seed=1)[0], {"text": "t{}".format})[2:]
    with block_rows(7):  # so that bags straddle blocks
        dm.write_results(model, bags.to_zarr("store"), "ranked.parquet", instances="instances.parquet", **shape)

    wide = pd.DataFrame(model.instance_scores(bags), columns=model.label_names_)
    wide = wide.assign(bag_id=np.repeat(bags.ids, bags.sizes).tolist(), instance_id=bags.instance_ids)
    every = wide.melt(["bag_id", "instance_id"], var_name="label", value_name="score")
    expected = every.merge(pd.read_parquet("ranked.parquet")[["bag_id", "label"]])
    expected = expected.assign(text="t" + expected.instance_id.astype(str))
    table = pd.read_parquet("instances.parquet")
    assert table.instance_id.is_monotonic_increasing
    in_order = [each.sort_values(["instance_id", "label"], ignore_index=True) for each in (table, expected)]
    pd.testing.assert_frame_equal(*in_order, atol=1e-4, check_dtype=False)


def test_rank_gives_each_instance_its_row_in_the_source(run, refused, here):
    bags, truth = topical_bags(40, hidden=0, largest=1)
    frame = pd.DataFrame(bags.instances).add_prefix("f")
    frame = frame.assign(bag_id=np.arange(40) % 30, onset=0.5 * np.arange(40))  # a bag's rows lie apart
    frame.to_csv("windows.csv", index=False)
    pd.DataFrame({"bag_id": range(10, 30), "label": np.array(list("abc"))[truth[10:30].argmax(1)]}).to_csv(
        "labels.csv", index=False
    )
    command = ["rank", "windows.csv", "--labels", "labels.csv", "--carry-columns", "onset", "--top", 1]
    run(*command, "--out", "r.csv", "--instances", "i.csv", "--report", "r.html")
    table = pd.read_csv("i.csv")
    assert sorted(set(table.instance_id)) == [*range(10), *range(30, 40)]
    assert table[["bag_id", "onset"]].equals(frame.loc[table.instance_id, ["bag_id", "onset"]].reset_index(drop=True))
    assert Path("r.html").read_text().count('alt="Timeline of') == len(pd.read_csv("r.csv"))

    assert "already holds a table of instances" in refused(*command, "--out", "new.csv", "--instances", "i.csv")
    assert "a file of their own" in refused(*command, "--out", "new.csv", "--instances", "./new.csv")
    write("notes.html", "mine")
    assert "isn't a report" in refused(*command, "--out", "new.csv", "--report", "notes.html", "--overwrite")
    assert not Path("new.csv").exists()


def test_carried_text_stays_text(model, here):
    columns = {"score": lambda _: "=1+1", "=cmd": lambda _: "<script>alert(1)</script>", "span": lambda _: "12:45"}
    bags = carrying(topical_bags(3, n_labels=4)[0], columns)
    dm.write_results(model, bags, "r.csv", instances="i.csv", report="r.html")
    table = pd.read_csv("i.csv")
    assert list(table) == ["bag_id", "instance_id", "label", "score", "carried_score", "carried_=cmd", "span"]
    assert set(table.carried_score) == {"'=1+1"}
    page = Path("r.html").read_text()
    assert "<script" not in page
    assert "<img" not in page  # a span is no time
    assert "<script>alert(1)</script>" in unescape(page)


def test_the_report_shows_a_bounded_number_of_the_likeliest_bags(model, here, monkeypatch):
    monkeypatch.setattr(evidence_report, "MOST_CARDS", 4)
    monkeypatch.setattr(evidence_report, "MOST_LABELS", 2)
    bags = topical_bags(40, n_labels=4, seed=1)[0]
    bags = carrying(bags[bags.sizes > 1], {"coords": lambda row: [224 * (row % 3), 224 * (row // 3)]})
    dm.write_results(model, bags, "r.csv", report="r.html")
    page = Path("r.html").read_text()
    shown = re.findall(r'src="data:image/svg[^"]*" alt="Heat map of (\d) in (\d+)"', page)
    commonest = np.argsort(-model.predict(bags).sum(axis=0), kind="stable")[:2]
    assert {int(label) for label, _ in shown} == set(commonest)
    probabilities = model.predict_proba(bags)
    for label in commonest:
        likeliest = bags.ids[np.argsort(-probabilities[:, label], kind="stable")[:2]]
        assert [bag for name, bag in shown if name == str(label)] == likeliest.tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"coords": ["[7000, 7224]", ""]},
        {"slide/coords": ["[7000. 7224.]", "[nan, inf]"]},
        {"bbox": ["(7000, 7224, 7100, 7300)", "[]"]},
        {"location": ["Paris", "Rome"], "Y": ["7224", "n/a"], "X": ["7000", "n/a"]},
        *(
            {across: ["7000", ""], down: ["7224", ""]}
            for across, down in [
                ("tile_x", "tile_y"),
                ("tileX", "tileY"),
                ("xmin", "ymin"),
                ("array_col", "array_row"),
                ("coords_0", "coords_1"),
                ("left", "top"),
            ]
        ),
    ],
)
def test_positions_are_found(columns):
    positions = find_positions(readable(columns))
    np.testing.assert_array_equal([positions.x, positions.y], [[7000, np.nan], [7224, np.nan]])


@pytest.mark.parametrize(
    ("columns", "start", "end"),
    [
        ({"end": ["93"], "start": ["90.5"]}, 90.5, 93),
        ({"offset": ["93"], "onset": ["90.5"]}, 90.5, 93),
        ({"Begin Time (s)": ["90.5"], "End Time (s)": ["93"]}, 90.5, 93),
        ({"offset": ["90.5"]}, 90.5, np.nan),
        ({"date": ["2020-01-01"], "time": ["1:01:30.5"]}, 3690.5, np.nan),
        ({"timestamp": ["1970-01-02T01:00:00+01:00"]}, 86_400, np.nan),
    ],
)
def test_times_are_found(columns, start, end):
    times = find_times(readable(columns))
    np.testing.assert_array_equal([times.starts, times.ends], [[start], [end]])


def test_other_columns_are_neither_positions_nor_times():
    columns = readable({"span": ["120:245"], "char_start": ["3"], "text": ["1 2"], "x": ["1"], "time": ["noon"]})
    assert find_positions(columns) is None
    assert find_times(columns) is None


def test_a_map_has_a_cell_for_each_tile_and_none_where_there_is_no_tile():
    points = 7000 + 224 * np.array([[0, 0], [1, 0], [2, 0], [2, 1]])
    grid = evidence_plots.map_grid(points, np.array([0.1, 0.2, 0.3, 0.4]))
    np.testing.assert_array_equal(grid.highest, [[0.1, 0.2, 0.3], [np.nan, np.nan, 0.4]])


def test_one_instance_in_100_000_shows_where_it_is():
    scores = np.zeros(100_000)
    scores[31_234] = 1
    points = 224.0 * np.indices((400, 250)).reshape(2, -1).T
    grid = evidence_plots.map_grid(points, scores)
    assert max(grid.highest.shape) <= evidence_plots.MAP_CELLS
    ((row, column),) = np.argwhere(grid.highest == 1)
    middle = grid.corner + grid.cell_size * (np.array([column, row]) + 0.5)
    assert np.abs(middle - points[31_234]).max() < grid.cell_size / 2

    starts = 3.0 * np.arange(100_000)
    bars = evidence_plots.timeline_bars(starts, starts + 3, scores)
    (bar,) = np.flatnonzero(bars.highest == 1)
    assert len(bars.highest) == evidence_plots.TIMELINE_CELLS
    assert bars.edges[bar] <= starts[31_234] < bars.edges[bar + 1]


def test_instances_at_one_place_or_without_any_are_drawn(model, here):
    columns = {
        "coords": lambda row: "[5, 5]" if row % 2 else "",
        "timestamp": lambda row: "2024-05-01T10:00" if row % 2 else "9999-12-31",
    }
    bags = topical_bags(9, n_labels=4)[0]
    dm.write_results(model, carrying(bags[bags.sizes.argmax()], columns), "r.csv", report="r.html", top=1)
    assert {"Heat", "Timeline"} == set(re.findall(r'alt="(\w+)', Path("r.html").read_text()))
