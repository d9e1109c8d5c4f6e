"""The record of how each label was chosen."""

from collections import Counter

import numpy as np
import pytest
from conftest import topical_bags

import daskmiml as dm
from daskmiml.data.offers import remember_offer

N_BAGS = 200


@pytest.fixture
def bags():
    instances = np.random.default_rng(0).normal(size=(N_BAGS, 1, 3))
    return dm.Bags.from_list(list(instances), named([0, 1]), ids=[f"b{row}" for row in range(N_BAGS)])


def named(rows):
    return [["sea" if row % 2 else "sky"] if row in rows else None for row in range(N_BAGS)]


def offer(bags, suggested, random):
    rows = np.array([*suggested, *random])
    remember_offer(bags, rows, np.isin(rows, random))


def test_a_loop_keeps_the_record_by_itself(bags):
    offer(bags, suggested=[2, 3], random=[4])
    first = bags.with_labels(named([0, 1, 2, 4]))
    assert first.labels.chosen[:6].tolist() == ["given", "given", "suggested", "", "random", ""]
    offer(first[3:], suggested=[2], random=[0])  # a subset's rows: the bags 5 and 3
    expected = ["given", "given", "suggested", "random", "random", "suggested"]
    for source in (first, bags):
        assert source.with_labels(named(range(6))).labels.chosen[:6].tolist() == expected
    assert first[[4, 2]].labels.chosen.tolist() == ["random", "suggested"]


def test_labels_that_only_overlap_an_offer_are_given(bags):
    offer(bags, suggested=range(100, 130), random=range(130, 140))
    assert bags.with_labels(named(range(0, N_BAGS, 3))).labels.choices is None


def test_a_suspect_keeps_the_way_that_it_was_drawn(bags):
    drawn = bags[:4].with_labels(named(range(3))[:4], chosen=["given", " Random", "suggested", None])
    again = drawn.with_labels(named(range(4))[:4], chosen="suspect")
    assert again.labels.chosen.tolist() == ["suspect", "random suspect", "suggested suspect", "suggested suspect"]
    assert drawn.with_labels(drawn.labels, chosen="given").labels.choices is None
    assert drawn.digest() != drawn.with_labels(drawn.labels, chosen="given").digest()


@pytest.mark.parametrize(("chosen", "message"), [("luck", "got 'luck'"), (["random"], "200 bags")])
def test_a_bad_record_is_refused(bags, chosen, message):
    with pytest.raises(dm.InputError, match=message):
        bags.with_labels(bags.labels, chosen=chosen)


def test_a_store_keeps_the_record_through_its_revisions(bags, tmp_path):
    store = tmp_path / "store"
    offer(bags.to_zarr(store), suggested=[2], random=[3])
    dm.annotate(store, {"b2": ["sea"], "b3": ["sky"]})
    dm.annotate(store, {"b3": ["sea"], "b4": ["sea"]})
    assert dm.read(store).labels.chosen[:5].tolist() == ["given", "given", "suggested", "random", "given"]

    more = dm.Bags.from_list([[[1.0, 2, 3]]], ids=["new"]).with_labels([["sea"]], chosen="random")
    more.to_zarr(tmp_path / "more")
    dm.ingest(tmp_path / "more", store, append=True)
    copy = dm.read(store).to_zarr(tmp_path / "copy")
    assert copy.labels.chosen[[2, 3, -1]].tolist() == ["suggested", "random", "random"]

    dm.annotate(store, undo=True)
    assert dm.read(store).labels.chosen[[2, 3, 4, -1]].tolist() == ["suggested", "random", "", "random"]
    dm.annotate(store, undo=True)
    assert dm.read(store).labels.chosen[[1, 2, 3]].tolist() == ["given", "", ""]


def test_suggestions_are_recorded_through_a_plain_loop():
    bags, truth = topical_bags(150, hidden=1)
    y = np.full(truth.shape, np.nan)
    for _ in range(2):
        rows = dm.suggest(bags.with_labels(y), 20)
        y[rows] = truth[rows]
    assert Counter(bags.with_labels(y).labels.chosen.tolist()) == {"": 110, "suggested": 32, "random": 8}
