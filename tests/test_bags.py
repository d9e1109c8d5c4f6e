import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from conftest import assert_same_bags, block_rows, topical_bags

import daskmiml as dm

X = np.arange(8.0).reshape(4, 2)


def test_unlabelled_is_not_negative():
    bags = dm.Bags.from_arrays(X, range(5), [[1, 0], [0, 0], [np.nan, 1], [np.nan, np.nan]])
    assert bags.labelled.tolist() == [True, True, True, False]
    np.testing.assert_array_equal(bags.labels, [[1, 0], [0, 0], [np.nan, 1], [np.nan, np.nan]])
    masked = bags.with_labels(np.ones((4, 2)), labelled=[True, False, True, True])
    assert np.isnan(masked.labels[1]).all()
    assert masked.labels.counts().tolist() == [3, 3]


def test_mostly_zero_rows_need_a_word():
    y = np.array([[1, 0], [0, 0], [0, 0], [0, 0]])
    with pytest.raises(dm.InputError, match="3 of 4 bags have no label"):
        dm.Bags.from_arrays(X, range(5), y)
    assert dm.Bags.from_arrays(X, range(5), y, empty="unlabelled").labelled.sum() == 1
    for clear in ({"labels": y, "empty": "negative"}, {"labels": 2 * y - 1}, {"labels": y[:, 0]}):
        assert dm.Bags.from_arrays(X, range(5), **clear).labelled.all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"instances": np.where(X == 5, np.nan, X), "ids": ["a", "b"]}, "feature 1 of instance 2, in bag 'b', is NaN"),
        ({"instances": np.where(X == 0, -np.inf, X)}, "instance 0, in bag '0', is infinite"),
        ({"instances": X * 1e30}, "past ±1e"),
        ({"instances": X.astype(str)}, "real numbers"),
        ({"instances": X[:, 0]}, "shape"),
        ({"offsets": [0, 2, 2, 4]}, "bag '1' is empty"),
        ({"offsets": [0, 3]}, "from 0 to the number of instances"),
        ({"offsets": [0, 3, 1, 4]}, "must not fall"),
        ({"labels": np.ones((3, 2))}, "2 bags but 3 rows of labels; transpose"),
        ({"labels": [[1, 0], [-1, 1]]}, "mix -1, 0 and 1"),
        ({"labels": [[1, 0], [0, 2]]}, "row 1, column 1 is 2"),
        ({"labels": np.eye(2), "label_names": ["a", "a"]}, "'a' is used more than once"),
        ({"ids": ["x", "x"]}, "'x' is used more than once"),
        ({"instance_ids": [1]}, "4 instances"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(dm.InputError, match=message):
        dm.Bags.from_arrays(**{"instances": X, "offsets": [0, 2, 4], **arguments})


@pytest.mark.parametrize(
    ("bags", "message"), [([X, X[:, :1]], "bag 1 has 1 features, but bag 0 has 2"), ([X, []], "bag 1 is empty")]
)
def test_bad_lists_are_named(bags, message):
    with pytest.raises(dm.InputError, match=message):
        dm.Bags.from_list(bags)


def test_a_selection_keeps_its_ids():
    picked = dm.Bags.from_arrays(X, [0, 1, 3, 4], [["a"], None, ["b"]])[[2, 1]]
    assert (picked.ids.tolist(), picked.instance_ids.tolist()) == (["2", "1"], [3, 1, 2])
    np.testing.assert_array_equal(picked.instances, X[[3, 1, 2]])
    np.testing.assert_array_equal(picked.labels, [[0, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("kind", ["dask", "unknown chunks", "zarr", "sparse", "store"])
def test_lazy_instances_act_like_numpy(kind, tmp_path):
    bags, _ = topical_bags(50)
    x = bags.instances
    lazy = {
        "dask": lambda: da.from_array(x, chunks=(17, 4)),
        "unknown chunks": lambda: (rows := da.from_array(x, chunks=17))[rows[:, 0] < 1e9],
        "zarr": lambda: zarr.create_array(tmp_path / "x", data=x, chunks=(17, 4)),
        "sparse": lambda: sp.csr_matrix(x),
        "store": lambda: bags.to_zarr(tmp_path / "store").instances,
    }[kind]()
    wrapped, rows = dm.Bags.from_arrays(lazy, bags.offsets, bags.labels), np.array([40, 3, 3, 21])
    with block_rows(40):
        assert_same_bags(wrapped.to_zarr(tmp_path / "copy"), bags)
        assert_same_bags(wrapped[rows][1:], bags[rows[1:]])
        np.testing.assert_array_equal(wrapped.instances[rows, 2], x[rows, 2])
        np.testing.assert_array_equal(
            dm.MarkovMIML.paper().fit(wrapped).scores_, dm.MarkovMIML.paper().fit(bags).scores_
        )


def test_lazy_instances_are_checked_when_read_and_leave_no_store(tmp_path):
    bags = dm.Bags.from_arrays(da.from_array(np.where(X == 6, np.nan, X), chunks=2), [0, 4])
    with pytest.raises(dm.InputError, match="feature 0 of instance 3 is NaN"):
        bags.to_zarr(tmp_path / "store")
    assert not list(tmp_path.iterdir())


def test_thinning_keeps_evenly_spaced_instances():
    thin = dm.Bags.from_arrays(np.arange(12)[:, None], [0, 2, 12]).thinned(4)
    assert (thin.offsets.tolist(), thin.instance_ids.tolist()) == ([0, 2, 6], [0, 1, 2, 4, 7, 9])
    np.testing.assert_array_equal(thin.instances[:, 0], thin.instance_ids)


@pytest.mark.parametrize(
    "y",
    [
        [None, "a | b", "(none)", "", "b"],
        pd.Series([np.nan, ["a", "b"], [], None, {"b"}]),
        pd.Series([None, "a|b", "(none)", None, "b"], dtype="string"),
        [None, [1, 1], [0, 0], None, [0, 1]],
    ],
)
def test_labels_as_people_hold_them(y):
    expected = [[np.nan, np.nan], [1, 1], [0, 0], [np.nan, np.nan], [0, 1]]
    np.testing.assert_array_equal(dm.Bags.from_list(np.ones((5, 1, 1)), y).labels, expected)


def test_labels_indexed_by_bag_id_go_by_id_and_others_by_position():
    bags = dm.Bags.from_list(np.ones((3, 1, 1)), ids=[2, 0, 1])
    by_position = pd.Series(["x", "y", "z"])
    assert np.argmax(bags.with_labels(by_position).labels, axis=1).tolist() == [0, 1, 2]
    assert np.argmax(bags.with_labels(by_position.rename_axis("doc")).labels, axis=1).tolist() == [2, 0, 1]
    frame = pd.DataFrame({"sea": [1, 0]}, index=["a", "b"])
    assert dm.Bags.from_list(np.ones((2, 1, 1)), frame, ids=["b", "a"]).labels[:, 0].tolist() == [0, 1]
