"""No held-out score inside a fit is made with a label of the bag's own group."""

import numpy as np
import pytest
from conftest import block_rows

import daskmiml as dm
from daskmiml.data.workspace import Workspace
from daskmiml.estimators import walk_settings
from daskmiml.features.bag_features import features_now
from daskmiml.features.kept import Recipe, fit_pools
from daskmiml.features.pools import MaxPool
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.ridge import ReducedRidge, Ridge, leave_groups_out, leave_groups_out_of_features
from daskmiml.members import heads, landmark_fits, training, walk
from daskmiml.members.kernel_ridge import STRENGTHS, BagKernel, fit_exact
from daskmiml.members.walk import WalkCandidate


def regression_problem():
    """Groups of several sizes, among them single rows and one that holds half of all."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.r_[np.arange(10), np.arange(10, 20).repeat(2), [20] * 5, [21] * 35])
    return rng.normal(size=(70, 6)), rng.normal(size=(70, 3)), groups


@pytest.mark.parametrize("n_gone", [0, 9])
def test_a_kernel_leaves_groups_out_as_refits_do(n_gone):
    x, y, groups = regression_problem()
    kernel = np.exp(-((x[:, None] - x) ** 2).sum(axis=2) / 12) + 1
    system = kernel + 0.05 * np.eye(70)
    rows = np.arange(n_gone, 70)
    ridge = ReducedRidge(Ridge(system), np.arange(n_gone)) if n_gone else Ridge(system)
    held_out = leave_groups_out(ridge, y[rows], ridge.solve(y)[rows], groups[rows], rows)
    for place, row in enumerate(rows):
        others = rows[groups[rows] != groups[row]]
        expected = kernel[row, others] @ np.linalg.solve(system[np.ix_(others, others)], y[others])
        np.testing.assert_allclose(held_out[place], expected, atol=1e-8)


def test_features_leave_groups_out_as_refits_do():
    x, y, groups = regression_problem()
    ridge = Ridge(x.T @ x + np.eye(6))
    held_out = leave_groups_out_of_features(ridge, x, y, x @ ridge.solve(x.T @ y), groups)
    for row in range(70):
        others = groups != groups[row]
        weights = np.linalg.solve(x[others].T @ x[others] + np.eye(6), x[others].T @ y[others])
        np.testing.assert_allclose(held_out[row], x[row] @ weights, atol=1e-4)


def patients(n_patients=30, n_slides=4, seed=0, **options):
    """A patient's slides look alike and share labels, which can't be learned from any other patient."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n_patients).repeat(n_slides)
    x = rng.normal(size=(n_patients, 1, 12))[groups] + 0.7 * rng.normal(size=(len(groups), 3, 12))
    return dm.Bags.from_list(list(x), np.eye(2)[groups % 2], **{"groups": groups, **options})


def training_of(bags):
    return training.Training(Workspace(bags), bags.labels, {"n_landmarks": 40, "walk": True}, seed=0)


@pytest.mark.parametrize("large_group", [1000, 4, 1], ids=["closed form", "both ways", "solved anew"])
def test_landmark_heads_leave_groups_out_as_refits_do(large_group, monkeypatch):
    monkeypatch.setattr(training, "TRIAL_BAGS", 20)
    monkeypatch.setattr(training, "held_out_size", lambda _: 25)  # so that most groups are only partly held out
    monkeypatch.setattr(landmark_fits, "LARGE_GROUP", large_group)
    monkeypatch.setattr(landmark_fits, "RUN_BAGS", 10)
    groups = np.random.default_rng(0).permutation(regression_problem()[2])
    y = np.eye(2)[np.arange(70) % 2]
    y[::3, 0] = np.nan
    bags = patients(70, 1, groups=groups).with_labels(y)
    targets = bags.labels.targets()
    fitting = training_of(bags)
    (pool,) = fit_pools(bags.instances, Recipe("standard", 1.0, (MaxPool,)), 20)
    (features,) = features_now(bags, [pool])
    landmarks = Landmarks.at(features[:15], 1.0)
    with block_rows(50):
        (fit,) = landmark_fits.fit_on_landmarks(fitting, [landmark_fits.Head(pool, landmarks, 0.3)])

    kernel = landmarks.affinities(features).astype(float) + 1
    penalty = 0.3 * (landmarks.among_themselves(1e-4) + 1)
    assert len(fit.held_out) == 25
    for place, held_out in zip(fitting.held_places, fit.held_out, strict=True):
        others = groups != groups[place]
        weights = np.linalg.solve(kernel[others].T @ kernel[others] + penalty, kernel[others].T @ targets[others])
        np.testing.assert_allclose(held_out, kernel[place] @ weights, atol=1e-3)


def test_landmark_heads_hold_groups_out_on_workers_too(monkeypatch, request):
    monkeypatch.setattr(training, "TRIAL_BAGS", 20)
    monkeypatch.setattr(heads, "LANDMARK_BAGS", 30)
    monkeypatch.setattr(landmark_fits, "LARGE_GROUP", 10)
    bags = patients(70, 1, groups=regression_problem()[2])
    expected = [trial.held_out for trial in heads.RidgeHeads().fit(training_of(bags), [])]
    request.getfixturevalue("client")
    held_out = [trial.held_out for trial in heads.RidgeHeads().fit(training_of(bags), [])]
    np.testing.assert_allclose(held_out, expected, atol=1e-3)


def test_a_large_group_of_copies_is_left_out_accurately_in_float32():
    rng = np.random.default_rng(0)
    groups = np.minimum(np.arange(400), 100)
    x = rng.normal(size=(101, 5)).astype(np.float32)[groups]
    y = np.float32(rng.random((400, 2)) < 0.5)
    whole = BagKernel(x, 1.0)
    rows = np.flatnonzero(np.arange(400) % 10)
    fit = fit_exact(whole, rows, y[rows], STRENGTHS[0], groups[rows])
    others = rows[rows < 100]
    expected = fit_exact(whole, others, y[others], STRENGTHS[0]).model.scores(x[-1:])
    np.testing.assert_allclose(fit.held_out[-1:], expected, atol=0.02)


@pytest.mark.parametrize(
    ("candidate", "trial_bags", "landmark_bags"),
    [(heads.RidgeHeads, 800, 2000), (heads.RidgeHeads, 40, 2000), (heads.RidgeHeads, 40, 60), (WalkCandidate, 40, 60)],
)
def test_members_dont_recognise_a_patient(candidate, trial_bags, landmark_bags, monkeypatch):
    monkeypatch.setattr(training, "TRIAL_BAGS", trial_bags)
    monkeypatch.setattr(heads, "LANDMARK_BAGS", landmark_bags)

    def best_accuracy(bags):
        fitting = training_of(bags)
        trials = candidate().fit(fitting, [])
        return max(np.mean(trial.held_out.argmax(axis=1) == fitting.truth.argmax(axis=1)) for trial in trials)

    assert best_accuracy(patients()) < 0.7
    assert best_accuracy(patients(groups=None)) > 0.8


@pytest.mark.parametrize("model", [dm.MarkovMIML(), dm.baselines.MIMLSVM()], ids=["walk", "baseline"])
def test_probabilities_for_new_patients_are_unsure(model):
    def sureness(bags):
        return np.abs(model.fit(bags).predict_proba(patients(seed=1)) - 0.5).mean()

    assert sureness(patients()) < 0.7 * sureness(patients(groups=None))


@pytest.mark.parametrize("labelled_share", [1, 0.3])
def test_the_walks_trials_on_a_sample_hide_whole_groups(labelled_share, monkeypatch):
    for name, value in {"TRIAL_INSTANCES": 400, "FEWEST_TRIAL_BAGS": 20, "FEWEST_SHOWN": 10}.items():
        monkeypatch.setattr(walk_settings, name, value)
    bags = patients(60)
    bags = bags.with_labels(bags.labels, labelled=np.arange(240) < 240 * labelled_share)
    seen = []
    run_walks = walk.run_walks
    monkeypatch.setattr(
        walk, "run_walks", lambda graph, walks, stage: seen.extend(walks) or run_walks(graph, walks, stage)
    )
    workspace = Workspace(bags)
    walk_settings.choose(workspace, bags.labels, dm.MarkovMIML()._options(), seed=0)

    groups_by_size = {240: bags.groups}
    sample = walk_settings.trial_sample(workspace, "")
    groups_by_size[len(sample.rows)] = bags.groups[sample.rows]
    assert len({len(each.labels) for each in seen}) == 2
    for each in seen:
        groups = groups_by_size[len(each.labels)]
        assert each.labels.labelled.any()
        assert not set(groups[each.rows]) & set(groups[each.labels.labelled])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.zeros(120), "One group has 120"),
        (np.arange(120) > 3, "One group has 116"),
        (np.arange(120) // 4 % 2, "Labels"),
    ],
    ids=["one group", "nearly one", "a group for each class"],
)
def test_groups_that_cant_be_held_out_are_set_aside_aloud(groups, message):
    with pytest.warns(UserWarning, match=message):
        fitting = training_of(patients(groups=groups))
    assert len(set(fitting.groups)) == 120


def test_the_trainings_groups_include_copies():
    x = np.random.default_rng(0).normal(size=(6, 2, 8))
    x[4] = x[1]
    bags = dm.Bags.from_list(list(x), [1, 0, 1, 0, 0, 1], groups=["a", "a", "b", None, "c", None])
    assert training_of(bags).groups.tolist() == [0, 0, 2, 3, 0, 5]
