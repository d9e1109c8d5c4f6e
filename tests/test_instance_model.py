"""The instance model, and the held-out scores that it and the witness make by parts."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import block_rows
from distributed import Client
from scipy.optimize import approx_fprime, minimize_scalar
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

import daskmiml as dm
from daskmiml.data.workspace import Workspace
from daskmiml.features.bag_features import features_now
from daskmiml.features.readouts import kernel_space, linear_space
from daskmiml.kernels.soft_maximum import Instances, best_intercepts
from daskmiml.members import batches, descent, instance_model, witness
from daskmiml.members import training as training_module
from daskmiml.members.descent import loss_gradient
from daskmiml.members.heads import RidgeHeads
from daskmiml.members.instance_model import InstanceModels
from daskmiml.members.member import scores_of
from daskmiml.members.parts import N_PARTS, fit_link, parts_by_row
from daskmiml.members.training import Training


def needles(n_bags, size, n_labels=1, n_features=6, share=0.5, distance=7, seed=0):
    """Instance number j of a bag carries label j, if the bag has it. Returns the instances and the labels."""
    rng = np.random.default_rng(seed)
    directions = np.random.default_rng(99).normal(size=(n_labels, n_features))
    directions *= distance / np.linalg.norm(directions, axis=1, keepdims=True)
    y = rng.random((n_bags, n_labels)) < share
    x = rng.standard_normal((n_bags, size, n_features), np.float32)
    x[:, :n_labels] += y[:, :, None] * directions
    return x, y.astype(float)


def as_bags(x, y=None, groups=None):
    return dm.Bags.from_list(list(x), y, groups=groups, empty="negative")


def training_on(bags):
    return Training(Workspace(bags), bags.labels, {"n_landmarks": 40}, seed=0)


def first_trial(bags):
    return InstanceModels().fit(training_on(bags), [])[0]


def logistic_loss(logits, targets):
    return np.nansum(np.logaddexp(0, logits) - targets * logits)


def least_loss(logits, targets):
    return minimize_scalar(lambda intercept: logistic_loss(logits + intercept, targets), tol=1e-12)


def test_the_gradient_is_that_of_the_loss_at_its_best_intercept():
    rng = np.random.default_rng(0)
    offsets = np.r_[0, np.cumsum(rng.integers(1, 90, 12))]
    features = rng.standard_normal((offsets[-1], 4), np.float32)
    readout = rng.standard_normal((4, 2), np.float32)
    targets = np.column_stack([np.arange(12) % 2, np.tile([1, 0, 0, np.nan], 3)])

    def loss(weights, own_targets):
        logits = [logsumexp(bag @ weights) - np.log(len(bag)) for bag in np.split(features, offsets[1:-1])]
        return least_loss(np.array(logits), own_targets).fun

    expected = [approx_fprime(readout[:, j].astype(float), loss, 1e-6, targets[:, j]) for j in range(2)]
    found = loss_gradient(Instances(features, offsets), readout, targets)
    np.testing.assert_allclose(found.gradient, expected, atol=1e-3)


def test_the_best_intercept_lies_midway_between_bags_that_are_far_apart():
    logits = np.array([[-5.0], [25.0], [60.0]])
    np.testing.assert_allclose(best_intercepts(logits, np.array([[0], [1], [np.nan]])), [-10], atol=1e-3)


@pytest.mark.parametrize("make_space", [lambda x: kernel_space(x, 20), lambda x: linear_space(x, True)])
def test_a_readout_pool_gives_the_soft_maximum_across_blocks(make_space):
    x, _ = needles(5, 30)
    space = make_space(x.reshape(-1, 6))
    weights = np.random.default_rng(1).standard_normal((3, space.pool.n_features), np.float32)
    pool = replace(space.pool, readout=space.readout(weights))
    with block_rows(7):
        (pooled,) = features_now(as_bags(x), [pool])
    expected = [logsumexp(pool.features(bag) @ pool.readout, axis=0) - np.log(30) for bag in x]
    np.testing.assert_allclose(pooled, expected, atol=1e-4)


def test_one_instance_in_thousands_is_found_and_the_model_survives_saving(tmp_path):
    x, y = needles(40, 2000, n_labels=2, n_features=12, distance=9)
    new, truth = needles(20, 2000, n_labels=2, n_features=12, distance=9, seed=1)
    model = dm.AutoMIML(n_landmarks=30, walk=False).fit(as_bags(x, y))
    scores = model.decision_function(new)
    assert roc_auc_score(truth, scores) > 0.97
    best_instances = model.instance_scores(new).reshape(20, 2000, 2).argmax(axis=1)
    assert (best_instances == [0, 1])[truth == 1].mean() > 0.9
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(dm.load(tmp_path / "model").decision_function(new), scores)


def test_key_instances_that_are_not_outliers_are_found_in_large_bags():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, (120, 100))
    x = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    y = np.arange(120) % 2
    x[y == 1, :2] = rng.normal(0, 0.1, (60, 2, 2))  # inside the ring
    trial = InstanceModels().fit(training_on(as_bags(x[:80], y[:80, None])), [])[-1]
    assert roc_auc_score(y[80:], np.asarray(scores_of(trial.build(), as_bags(x[80:])))) > 0.97


def test_a_wild_instance_does_not_stop_the_learning():
    x, y = needles(60, 100)
    x[::7, -1] = 1e9
    assert roc_auc_score(y, first_trial(as_bags(x, y)).held_out) > 0.9


def test_it_learns_the_same_in_one_task_in_kept_blocks_and_from_a_store(monkeypatch, cluster, tmp_path):
    monkeypatch.setattr(descent, "STEPS", 8)
    monkeypatch.setattr(descent, "FEWEST_EPOCHS", 4)
    x, y = needles(32, 100, n_labels=2)
    bags = as_bags(x, y)
    monkeypatch.setattr(instance_model, "SOLVED_ERROR", np.inf)  # the first space will do
    expected = first_trial(bags)

    def check(trial):
        np.testing.assert_allclose(trial.held_out, expected.held_out, atol=1e-3)
        np.testing.assert_allclose(trial.build().pool.readout, expected.build().pool.readout, atol=1e-3)

    monkeypatch.setattr(batches, "BLOCK_BYTES", 0)
    with block_rows(150):  # so that bags straddle blocks
        check(first_trial(bags))
    monkeypatch.setattr(batches, "MOST_KEPT_BYTES", 0)
    monkeypatch.setattr("daskmiml.members.parts.BLOCK_BYTES", 0)
    with Client(cluster), block_rows(1100):
        check(first_trial(bags.to_zarr(tmp_path / "store")))


def test_an_unknown_cell_teaches_nothing():
    x, y = needles(64, 80, n_labels=2)
    y[:20, 0] = np.nan
    other_x = x.copy()
    other_x[:20, 0] += 5
    training = training_on(as_bags(x, y))
    space = linear_space(x.reshape(-1, 6), False)
    targets = instance_model.batch_targets(training.labels, parts_by_row(training))
    readouts = [batches.learn(space, [as_bags(each)], [targets], 10).readout for each in (x, other_x)]
    np.testing.assert_array_equal(readouts[0][:, ::2], readouts[1][:, ::2])
    assert np.abs(readouts[0][:, 1::2] - readouts[1][:, 1::2]).max() > 0.01  # the other label is known there


def test_a_step_scores_only_the_labels_of_its_batch(monkeypatch):
    x, y = needles(160, 70, share=0.3)
    rare = np.zeros((160, 2000))
    rare[np.arange(160).repeat(4), np.random.default_rng(0).integers(2000, size=640)] = 1
    widths = []

    def spy(source, readout, targets):
        widths.append(readout.shape[1])
        return loss_gradient(source, readout, targets)

    monkeypatch.setattr(descent, "loss_gradient", spy)
    monkeypatch.setattr(instance_model, "SOLVED_ERROR", np.inf)
    trial = first_trial(as_bags(x, np.hstack([y, rare])))
    assert max(widths) < 100 * instance_model.N_MODELS
    assert roc_auc_score(y, trial.held_out[:, 0]) > 0.9


@pytest.mark.parametrize("module", [instance_model, witness])
@pytest.mark.parametrize("sample_instances", [150, 10_000])
def test_no_label_of_a_group_reaches_its_held_out_scores(monkeypatch, module, sample_instances):
    """With the smaller sample, the witness has only some bags of a group at hand."""
    x, y = needles(60, 5, n_labels=2)
    groups = np.arange(60) % 12
    flipped = np.where((groups == 3)[:, None], 1 - y, y)
    monkeypatch.setattr(training_module, "SAMPLE_INSTANCES", sample_instances)
    first = training_on(as_bags(x, y, groups))
    second = training_on(as_bags(x, flipped, groups))
    heads = RidgeHeads().fit(first, [])[:1]
    first_sample = first.sample
    second.sample = first_sample._replace(bags=first_sample.bags.with_labels(second.labels.take(first_sample.places)))
    second.rng.bit_generator.state = first.rng.bit_generator.state
    raw_scores = []

    def spy(training, raw, steepest_slope):
        raw_scores.append(raw)
        return fit_link(training, raw, steepest_slope)

    monkeypatch.setattr(module, "fit_link", spy)
    monkeypatch.setattr(instance_model, "SMALL_BAG", 0)
    candidate = InstanceModels() if module is instance_model else witness.WitnessCandidate()
    n_first = len(candidate.fit(first, heads))
    candidate.fit(second, heads)
    changes = np.abs(raw_scores[0] - raw_scores[n_first])
    assert changes[groups == 3].max() < 1e-4
    assert changes[groups != 3].max() > 0.01


def test_the_link_is_least_squares_within_parts_and_its_held_out_shift_comes_from_other_groups():
    x, y = needles(400, 2)
    groups = np.arange(400) // 4
    training = training_on(as_bags(x, y, groups))
    raw = np.float32(y + np.random.default_rng(1).normal(size=y.shape))
    in_part = np.eye(N_PARTS)[parts_by_row(training)]
    link = fit_link(training, raw + in_part @ [[0], [1], [-1], [0.5]], steepest_slope=9)
    slope = np.linalg.lstsq(np.hstack([raw, in_part]), y)[0][0, 0]
    np.testing.assert_allclose(link.slope, slope, rtol=0.01)

    flat = fit_link(training, np.zeros_like(raw), steepest_slope=9)
    np.testing.assert_allclose(flat.shifts, y.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(flat.held_out, [y[groups != group].mean(axis=0) for group in groups], atol=1e-6)


@pytest.mark.parametrize("groups", [None, ["one patient"] * 3])
def test_a_few_large_bags_of_equal_instances_get_finite_scores(groups):
    model = dm.AutoMIML(n_landmarks=10).fit(as_bags(np.ones((3, 70, 2)), [[1, 1, 0], [0, 1, 0], [1, 1, 0]], groups))
    assert np.isfinite(model.scores_).all()
    assert np.isfinite(model.instance_scores(np.ones((1, 70, 2)))).all()


def test_a_key_instance_in_a_direction_of_its_own_is_found_in_bags_of_middling_size():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 40, 128)).astype(np.float32)
    has_label = np.arange(300) % 2
    x[:, 0, 0] += 6 * has_label
    model = dm.AutoMIML(walk=False).fit(x[:200], has_label[:200, None])
    assert roc_auc_score(has_label[200:], model.decision_function(x[200:])) > 0.95
