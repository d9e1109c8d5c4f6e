"""Label-free work is done once, and never carries a label from one fit to another."""

import subprocess
import sys
import textwrap
from collections import Counter

import dask.array as da
import numpy as np
import pytest
from conftest import topical_bags
from sklearn.base import clone
from test_rankers import RANKERS

import daskmiml as dm
from daskmiml.features import kept
from daskmiml.members import heads, training
from daskmiml.members.member import scores_of
from daskmiml.runtime import arrays
from daskmiml.workflows import cross_validation

SIZES = {
    "all in the trial": {},
    "a trial first": {"TRIAL_BAGS": 40},
    "landmark bags": {"TRIAL_BAGS": 40, "LANDMARK_BAGS": 60},
}


@pytest.fixture(params=SIZES)
def any_size(request, monkeypatch):
    """Each path that AutoMIML takes as the labelled bags grow, with room for folds to share their work."""
    monkeypatch.setattr(training, "AMPLE_BYTES", 0)
    for name, value in SIZES[request.param].items():
        monkeypatch.setattr(training if name == "TRIAL_BAGS" else heads, name, value)


@pytest.fixture
def pooled(monkeypatch):
    """How often each pool has been computed for each bag, in fits."""
    counts = Counter()
    feature_blocks = kept.feature_blocks

    def counting(bags, pools, *others):
        counts.update((pool.name, bag) for pool in pools for bag in bags.ids.tolist())
        return feature_blocks(bags, pools, *others)

    monkeypatch.setattr(kept, "feature_blocks", counting)
    return counts


def check_no_label_leaks(model, monkeypatch):
    """The last fold's test labels were trained on by the folds before it, and still mustn't reach it."""
    bags, truth = topical_bags(hidden=0)
    folds = [(np.delete(np.arange(120), test), test) for test in np.arange(60, 120).reshape(3, 20)]
    fits = []
    probabilities = []
    fit_in = cross_validation.fit_in

    def recording(clone, workspace, labels):
        assert workspace.bags.labels.shape[1] == 0
        fitted = fit_in(clone, workspace, labels)
        if not labels.labelled[-1]:
            scores = np.asarray(scores_of(fitted.member, bags, np.arange(120)))
            probabilities.append(np.asarray(fitted.probabilities(bags)))
            fits.append((scores, fitted.calibration.thresholds))
        return fitted

    monkeypatch.setattr(cross_validation, "fit_in", recording)
    for test_labels in (truth[100:], 1 - truth[100:]):
        dm.evaluate(model, bags.with_labels(np.vstack([truth[:100], test_labels])), folds)
    for first, second in zip(*fits, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)
    np.testing.assert_allclose(*probabilities, atol=1e-4)  # calibration is steep, and magnifies the rounding


@pytest.mark.parametrize("name", RANKERS)
def test_no_test_label_reaches_a_fit(name, monkeypatch):
    check_no_label_leaks(RANKERS[name], monkeypatch)


@pytest.mark.usefixtures("any_size")
def test_no_test_label_reaches_a_fit_through_shared_work(monkeypatch):
    check_no_label_leaks(dm.AutoMIML(n_landmarks=50), monkeypatch)


@pytest.mark.parametrize("make", [dm.MuPND, dm.MuPND.paper, dm.MuPND.muenl])
def test_a_stream_scores_a_batch_before_it_sees_its_labels(make):
    bags, truth = topical_bags(hidden=0)
    results = [make(n_trees=5).fit(bags[:80]).process(bags[80:].with_labels(y)) for y in (truth[80:], 1 - truth[80:])]
    np.testing.assert_array_equal(results[0].scores, results[1].scores)


@pytest.mark.usefixtures("any_size")
def test_folds_pool_each_bag_once_and_score_as_plain_fits_do(pooled):
    bags, truth = topical_bags(hidden=0, n_features=2)
    folds = dm.stratified_folds(truth, 6)
    model = dm.AutoMIML(n_landmarks=50, walk=False)
    shared = dm.evaluate(model, bags, folds).mean["average_precision"]
    assert set(pooled.values()) == {1}
    plain = [clone(model).fit(bags.with_labels(bags.labels.hiding(test))).score(bags[test]) for _, test in folds]
    assert shared == pytest.approx(np.mean(plain), abs=0.02)


def test_features_too_large_for_memory_are_kept_on_disk_until_the_job_ends(monkeypatch, tmp_path, client):
    monkeypatch.setattr(training, "TRIAL_BAGS", 40)
    monkeypatch.setattr(heads, "LANDMARK_BAGS", 60)
    bags, _ = topical_bags(hidden=0, n_features=2)
    model = dm.AutoMIML(n_landmarks=50, walk=False)
    expected = dm.evaluate(model, bags, 5).per_fold["ranking_loss"]
    with dm.scratch(tmp_path):
        np.testing.assert_allclose(dm.evaluate(model, bags, 5).per_fold["ranking_loss"], expected, atol=0.02)
        assert list(tmp_path.glob("*/features-*/*.npz"))
    assert not list(tmp_path.iterdir())


def test_a_refit_pools_only_the_newly_labelled_bags(pooled):
    bags, truth = topical_bags()
    model = dm.AutoMIML(n_landmarks=50).fit(bags)
    refitted = model.fit(bags, truth).scores_
    assert set(pooled.values()) == {1}
    np.testing.assert_allclose(refitted, clone(model).fit(bags, truth).scores_, atol=1e-3)

    bags.instances[0] += 1
    np.testing.assert_array_equal(model.fit(bags).scores_, clone(model).fit(bags).scores_)


def test_the_fits_of_one_job_share_its_workspace(pooled):
    bags, truth = topical_bags()
    with dm.scratch():
        dm.AutoMIML(n_landmarks=50).fit(bags)
        dm.AutoMIML(n_landmarks=50).fit(bags, truth)
    assert set(pooled.values()) == {1}


def test_large_results_are_dask_arrays(monkeypatch, tmp_path):
    bags, _ = topical_bags()
    model = dm.AutoMIML(n_landmarks=50).fit(bags)
    expected = [model.decision_function(bags), model.instance_scores(bags), bags.instances]
    monkeypatch.setattr(arrays, "SMALL_BYTES", 0)
    results = [model.scores_, model.instance_scores(bags), bags.to_zarr(tmp_path / "store").instances]
    for result, values in zip(results, expected, strict=True):
        assert isinstance(result, da.Array)
        np.testing.assert_allclose(result[3:9].compute(), values[3:9], atol=1e-5)


def test_a_new_member_is_one_file(tmp_path):
    member = """
        from dataclasses import dataclass
        from functools import partial

        import numpy as np

        from daskmiml.components import component
        from daskmiml.members.member import Member
        from daskmiml.members.training import Candidate, Trial

        @component("bag-size")
        @dataclass
        class IsLarge(Member):
            least: int

            def score(self, features):
                return np.float32(features.bags.sizes >= self.least)[:, None]

        class Sizes(Candidate):
            turn = 40

            def fit(self, training, earlier):
                sizes = training.labelled.sizes[training.held_places]
                return [Trial("size", IsLarge, partial(IsLarge, 3), np.float32(sizes >= 3)[:, None])]
    """
    program = """
        import numpy as np, daskmiml as dm, daskmiml.members
        daskmiml.members.__path__.append(".")
        sizes = np.arange(60) % 4 + 1
        bags = [np.full((size, 2), place % 7) for place, size in enumerate(sizes)]
        dm.AutoMIML().fit(bags, sizes >= 3).save("model")
        model = dm.load("model")
        assert next(iter(model.members_)) == "size"
        assert (model.predict(bags) == (sizes >= 3)).all()
        assert model.explain(bags[3], 0).instances
    """
    (tmp_path / "sizes.py").write_text(textwrap.dedent(member))
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], cwd=tmp_path, check=True)
