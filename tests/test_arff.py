import io

import arff
import numpy as np
import pytest
import scipy.io.arff

import daskmiml as dm

RELATIONAL = r"""% a comment
@RELATION birds
  @attribute id {a,'b c'}
@attribute bag relational
  @attribute f0 numeric
  @attribute f1 {2,10,1}
@end bag
@attribute 'Swainson\'s Thrush' {0,1}
@attribute wren {0,1}

@data
a, "1.5, 10\n2,1", 1, ?
'b c','3e2,2',0,1"""
FLAT = """@relation 'r: -C 2'
@attribute a {0,1}
@attribute b {1,0}
@attribute c {0,1}
@attribute d numeric
@data
{0 1,1 0,3 2.5}
0,1,1,4
{}
"""


def read(folder, text, **options):
    (folder / "a.arff").write_text(text)
    return dm.read(folder / "a.arff", **options)


def test_relational(tmp_path):
    bags = read(tmp_path, RELATIONAL)
    assert (bags.ids.tolist(), bags.label_names) == (["a", "b c"], ["Swainson's Thrush", "wren"])
    np.testing.assert_array_equal(bags.instances, [[1.5, 10], [2, 1], [300, 2]])
    np.testing.assert_array_equal(bags.labels, [[1, np.nan], [0, 1]])


def test_sparse_rows_match_liac_arff_and_the_xml_beats_the_count(tmp_path):
    expected, bags = np.array(arff.loads(FLAT)["data"], float), read(tmp_path, FLAT)
    np.testing.assert_array_equal(np.c_[bags.labels, bags.instances], expected)
    (tmp_path / "a.xml").write_text('<labels xmlns="x"><label name="c"/><label name="b"/></labels>')
    np.testing.assert_array_equal(read(tmp_path, FLAT).labels, expected[:, 1:3])
    (tmp_path / "a.xml").write_text('<!DOCTYPE l [<!ENTITY e "c">]><labels><label name="&e;"/></labels>')
    with pytest.raises(dm.InputError, match="entities"):
        read(tmp_path, FLAT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLAT.replace("-C 2", "-C 3").replace("c {0,1}", "c {0,1,2}"), "'c' isn't binary"),
        (FLAT.replace("0,1,1,4", "0,1,1,x"), "line 8 has 'x' for 'd'"),
        (FLAT.replace("0,1,1,4", "0,1,1,?"), "'d' of line 8 is missing"),
        (FLAT.replace("0,1,1,4", "0,1,1"), "line 8 has 3 values"),
        (
            RELATIONAL.replace("'b c','3", "a,'3").replace("0,1\n", "1,?").removesuffix("0,1") + "1,?",
            "only 1 different ids",
        ),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(dm.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("text", [RELATIONAL, FLAT])
def test_damage_is_never_a_crash(tmp_path, text):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(600):
        letters = list(text)
        for place in rng.integers(len(text), size=rng.integers(1, 4)):
            letters[place] = rng.choice(["", "", *"'\"\\{},\n ?%@-9x²"])
        try:
            read(tmp_path, "".join(letters[: rng.choice([len(text)] * 4 + [rng.integers(len(text))])]))
        except dm.InputError:
            refused += 1
    assert 100 < refused < 600


def test_scipy_agrees_on_a_relational_file(tmp_path):
    text = '@relation r\n@attribute id {a,b}\n@attribute bag relational\n@attribute x numeric\n@attribute y numeric\n@end bag\n@attribute c {0,1}\n@data\na,"1,2\\n3,4",1\nb,"5,6",0\n'  # noqa: E501
    expected = np.concatenate(scipy.io.arff.loadarff(io.StringIO(text))[0]["bag"]).tolist()
    np.testing.assert_array_equal(read(tmp_path, text).instances, expected)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("miml_03_data.arff", "miml_scene"),
        ("miml_birds.arff", "miml_birds"),
        ("miml_birds.csv", "miml_birds"),
        ("yeast.arff", "yeast"),
    ],
)
def test_published_files_equal_their_sets(shared_data, file, name):
    bags, expected = dm.read(shared_data / "files" / file), dm.read(shared_data / "sets" / f"{name}.npz")
    np.testing.assert_allclose(bags.instances, expected.instances, rtol=1e-5)
    np.testing.assert_array_equal(bags.offsets, expected.offsets)
    np.testing.assert_array_equal(bags.labels, expected.labels)


def test_other_published_files(shared_data):
    shapes = {
        "musk1.arff": (92, 1, 476, 166),
        "medical.arff": (978, 45, 978, 1449),
        "Yeast.arff.bz2": (2417, 14, 2417, 103),
    }
    for file, shape in shapes.items():
        bags = dm.read(shared_data / "files" / file)
        assert (*bags.labels.shape, *bags.instances.shape) == shape
    assert np.isnan(dm.read(shared_data / "files" / "Music_missing_classes.arff").labels).any()
    assert dm.read(shared_data / "files" / "miml_birds_random_20test.arff").labels.shape[1] == 19
    with pytest.raises(dm.InputError, match="isn't binary"):
        dm.read(shared_data / "files" / "solar_flare.arff")
