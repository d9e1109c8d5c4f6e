"""Groups and positions, as sources give them."""

import h5py
import numpy as np
import pandas as pd
import pytest
from conftest import write

import daskmiml as dm

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Left out")]


def slides(**columns):
    """Twelve bags of two instances."""
    return pd.DataFrame({"bag_id": [f"s{row // 2}" for row in range(24)], "f0": 0.5, "f1": 1.5, **columns})


@pytest.mark.parametrize("name", ["patient_id", "Patient ID", "caseID", "subject", "group_id", "patient"])
def test_a_column_of_groups_is_found_by_its_name(name):
    slides(**{name: np.arange(24) // 4}).to_csv("a.csv", index=False)
    bags = dm.ingest("a.csv", "store")
    assert bags.groups.tolist() == [str(row // 2) for row in range(12)]
    assert (bags.schema["group"], bags.feature_names) == ([name], ["f0", "f1"])
    assert bags[[11, 0]].groups.tolist() == ["5", "0"]


def test_what_only_looks_like_groups_is_not_taken():
    assert dm.read(slides(group=["treated"] * 12 + ["control"] * 12)).groups is None
    divided = slides(case_id=np.arange(24))
    assert "several values" in dm.read(divided).notes[-1]
    with pytest.raises(dm.InputError, match="has several values"):
        dm.read(divided, group_column="case_id")


def test_the_widest_groups_lead_unless_others_are_named():
    table = slides(case_id=np.arange(24) // 2, patient_id=np.arange(24) // 8, site=["x"] * 20 + [None] * 4)
    assert len(set(dm.read(table).groups)) == 3
    assert dm.read(table, group_column="site").groups.tolist() == ["x"] * 10 + [""] * 2


def test_groups_come_from_a_label_file_too():
    sheet = write("sheet.csv", "slide_id,case_id,site,label\ns0,p1,x,tumour\ns1,p1,y,\ns2,NA,y,normal\n")
    assert dm.read(slides(), labels=sheet).groups[:4].tolist() == ["p1", "p1", "", ""]
    assert dm.read(slides(), labels=sheet, group_column="site").groups[:4].tolist() == ["x", "y", "y", ""]
    dm.ingest(slides(), "store")
    dm.annotate("store", sheet)
    more = pd.DataFrame({"bag_id": ["t"], "f0": 0.5, "f1": 1.5})
    assert dm.ingest(more, "store", append=True).groups.tolist() == ["p1", "p1", *[""] * 11]


def test_positions_are_carried_unasked_and_may_be_lacking_later():
    bags = dm.ingest(slides(x=np.arange(24), y=7, remark="fine"), "store")
    assert (bags.feature_names, list(bags.carried)) == (["f0", "f1"], ["x", "y"])
    more = pd.DataFrame({"bag_id": ["t"], "f0": 0.5, "f1": 1.5, "x": 99, "onset": 2.5})
    carried = dm.ingest(more, "store", append=True).carried
    assert {name: cells[-2:].tolist() for name, cells in carried.items()} == {"x": ["23", "99"], "y": ["7", ""]}


def test_a_slides_coordinates_are_carried(here):
    (here / "slides").mkdir()
    for name, n_coordinates in (("a", 2), ("b", 3)):
        with h5py.File(f"slides/{name}.h5", "w") as file:
            file["features"] = np.ones((2, 3))
            file["coords"] = 224 * np.arange(2 * n_coordinates).reshape(-1, 2)
    assert dm.read("slides").carried["coords"].tolist() == ["[0, 224]", "[448, 672]", "", ""]
