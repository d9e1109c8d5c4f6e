"""A fitted model, and a cache, depend on nothing that can change or go."""

import gc
import pickle
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from conftest import topical_bags

import daskmiml as dm
from daskmiml.data import detaching
from daskmiml.storage import handover

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("held_bytes", [0, handover.HELD_BYTES])
def test_a_model_and_its_pickle_outlive_the_scratch_space_and_the_cache(held_bytes, monkeypatch):
    monkeypatch.setattr(handover, "HELD_BYTES", held_bytes)
    monkeypatch.setattr(handover, "HELD_SHARE", 0)
    bags, _ = topical_bags(600)
    models = []
    for n_neighbors in (10, 20):
        with dm.scratch("room", cache="cache"):
            models.append(dm.MarkovMIML.paper(n_neighbors=n_neighbors, search="approximate").fit(bags))
    expected = models[0].decision_function(bags[:5])
    del models[1]
    gc.collect()
    for stage in Path("cache").glob("*-" + "?" * 24):
        shutil.rmtree(stage)
    np.testing.assert_array_equal(models[0].decision_function(bags[:5]), expected)

    saved = pickle.dumps(models.pop())
    gc.collect()
    assert not [*Path().glob("*/daskmiml-*")]
    np.testing.assert_array_equal(pickle.loads(saved).decision_function(bags[:5]), expected)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, lambda x: zarr.create_array("theirs", data=x)])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_model_never_follows_an_edit_to_one_value(wrap, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(detaching, "SMALL_BYTES", 0)
        monkeypatch.setattr(detaching, "COPIED_SHARE", 0)
    bags, _ = topical_bags()
    x = bags.instances.copy()
    given = wrap(x)
    model = dm.AutoMIML(walk=False).fit(dm.Bags.from_arrays(given, bags.offsets, bags.labels))
    expected = model.decision_function(bags)
    (given if isinstance(given, zarr.Array) else x)[101, 2] = 9
    try:
        np.testing.assert_array_equal(model.scores_, expected)
    except dm.InputError as error:
        refusal = str(error)
    else:
        return
    assert is_large
    assert "row 101" in refusal


def test_a_cache_tells_copies_of_a_store_apart_once_they_differ():
    topical_bags(300)[0].to_zarr("a")
    shutil.copytree("a", "b")
    more, _ = topical_bags(50, seed=1)
    for shift, name in enumerate("ab"):
        bags = dm.ingest(dm.Bags.from_arrays(more.instances + 3 * shift, more.offsets), name, append=True)
        with dm.scratch(cache="cache"):
            cached = dm.MarkovMIML.paper().fit(bags).scores_
        np.testing.assert_allclose(cached, dm.MarkovMIML.paper().fit(bags).scores_, rtol=1e-4)
