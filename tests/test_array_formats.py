import hdf5storage
import numpy as np
import pytest
import scipy.io

import daskmiml as dm

BAGS = [np.array([[1, 2], [3, 4]], np.uint8), np.array([[5, 6]], np.uint8), np.array([[0.5, 7]])]
TARGETS = np.array([[1, -1, 1], [-1, 1, 1]])


def cell(items):
    array = np.empty((len(items), 1), object)
    for row, item in enumerate(items):
        array[row, 0] = item
    return array


@pytest.mark.parametrize(
    "variables",
    [
        {"bags": cell(BAGS), "targets": TARGETS},
        {"bags": cell(BAGS).T, "Labels": TARGETS.T > 0},
        {
            "s": {
                "test_bags": cell(BAGS[2:]),
                "test_target": TARGETS[:, 2:],
                "train_bags": cell(BAGS[:2]),
                "train_target": TARGETS[:, :2],
            }
        },
    ],
)
def test_matlab_layouts(tmp_path, variables):
    scipy.io.savemat(tmp_path / "a.mat", {**variables, "class_name": cell(["sea", "sky"])})
    bags = dm.read(tmp_path / "a.mat")
    assert (bags.offsets.tolist(), bags.label_names) == ([0, 2, 3, 4], ["sea", "sky"])
    np.testing.assert_array_equal(bags.instances, np.vstack(BAGS))
    np.testing.assert_array_equal(bags.labels, TARGETS.T > 0)


def test_matlab_counts_that_differ(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"bags": cell(BAGS), "targets": np.ones((2, 4))})
    with pytest.raises(dm.InputError, match="3 bags, but targets is 2 × 4"):
        dm.read(tmp_path / "a.mat")


def test_npz_never_unpickles(tmp_path):
    np.savez(tmp_path / "a.npz", instances=np.ones((1, 1)), offsets=[0, 1], label_names=np.array([{}], object))
    with pytest.raises(dm.InputError, match="plain NumPy arrays"):
        dm.read(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.parquet", "a.csv", "a.docx"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\xff\xfe nonsense" * 20])
def test_a_file_that_is_not_what_it_says(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(dm.InputError, match=name):
        dm.read(tmp_path / name)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("miml-image-data.mat", "miml_scene"),
        ("miml-text-data.mat", "miml_reuters"),
        ("MIMLprotein_test.mat", "protein_haloarcula"),
    ],
)
def test_published_files(shared_data, file, name):
    bags, expected = dm.read(shared_data / "files" / file), dm.read(shared_data / "sets" / f"{name}.npz")
    np.testing.assert_allclose(bags.instances, expected.instances, rtol=1e-6)
    np.testing.assert_array_equal(bags.offsets, expected.offsets)
    np.testing.assert_array_equal(bags.labels, expected.labels)


def test_matlab_version_7_3(tmp_path):
    hdf5storage.savemat(
        str(tmp_path / "a.mat"), {"bags": cell(BAGS), "targets": TARGETS, "class_name": cell(["sea", "海"])}
    )
    bags = dm.read(tmp_path / "a.mat")
    assert bags.label_names == ["sea", "海"]
    np.testing.assert_array_equal(bags.instances, np.vstack(BAGS))
    np.testing.assert_array_equal(bags.labels, TARGETS.T > 0)
