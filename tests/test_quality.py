"""Small made-up problems that only the right member, or the right threshold, solves."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import daskmiml as dm

N_TRAINING = 200
N_BAGS = 600


def one_key_instance(rng, y):
    """Among forty others, which swamp it in any mean."""
    bags = rng.normal(size=(N_BAGS, 40, 4)) + rng.normal(size=(N_BAGS, 1, 4)) / 3
    angles = rng.uniform(0, 2 * np.pi, (N_BAGS, 40))
    bags[..., :2] = 3 * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    bags[y, 0, :2] = 0  # inside the ring, so that it is no feature's extreme
    return bags


def a_share_of_instances(rng, y):
    """Every bag has both kinds of instance, so no maximum tells. The kinds have the same mean, so no centroid does."""
    is_second_kind = rng.random((N_BAGS, 30)) < np.where(y, 0.7, 0.3)[:, None]
    first = rng.choice([-1, 1], (N_BAGS, 30))
    return np.stack([first, np.where(is_second_kind, -first, first)], axis=-1) + rng.normal(0, 0.1, (N_BAGS, 30, 2))


def a_direction_at_any_length(rng, y):
    directions = rng.normal(size=(N_BAGS, 1, 12)) + 4
    directions[y, :, :4] += 1.5
    directions[y, :, 4:8] -= 1.5
    return directions * np.exp(rng.normal(0, 2.5, (N_BAGS, 1, 1)))


def heavy_tails(rng, y):
    x = rng.normal(size=(N_BAGS, 1, 6))
    x[y, :, :3] += 2
    return np.exp(5 * x) * 10.0 ** np.arange(-6, 0)


def a_faint_axis(rng, y):
    """Forty features that all follow five loud factors."""
    loud = rng.normal(size=(N_BAGS, 1, 5)) @ rng.normal(size=(5, 40))
    return 4 * loud + 0.1 * rng.normal(size=(N_BAGS, 1, 40)) + 0.25 * y[:, None, None] * rng.normal(size=40)


PROBLEMS = [one_key_instance, a_share_of_instances, a_direction_at_any_length, heavy_tails, a_faint_axis]


def held_out_auc(problem):
    rng = np.random.default_rng(0)
    y = rng.random(N_BAGS) < 0.5
    bags = problem(rng, y)
    model = dm.AutoMIML(n_landmarks=300, walk=False).fit(bags[:N_TRAINING], y[:N_TRAINING])
    return roc_auc_score(y[N_TRAINING:], model.decision_function(bags[N_TRAINING:]))


@pytest.mark.parametrize("problem", PROBLEMS)
def test_it_has_a_member_for(problem):
    assert held_out_auc(problem) > 0.95


def test_the_witness_finds_the_key_instance():
    rng = np.random.default_rng(0)
    y = rng.random(N_BAGS) < 0.5
    bags = one_key_instance(rng, y)
    model = dm.AutoMIML(n_landmarks=300, walk=False).fit(bags[:N_TRAINING], y[:N_TRAINING])
    scores = model.instance_scores(bags[N_TRAINING:][y[N_TRAINING:]]).reshape(-1, 40)
    assert (scores.argmax(axis=1) == 0).mean() > 0.9


def test_the_walk_is_chosen_where_classes_differ_at_a_far_finer_scale_than_the_corpus(tmp_path):
    """Pairs of tight clusters. One kernel width can't part a pair, but the walk has a width for each point."""
    rng = np.random.default_rng(0)
    pair = rng.integers(24, size=6000)
    arm = rng.integers(2, size=6000)
    x = rng.normal(size=(24, 10))[pair] + 0.001 * arm[:, None] * rng.normal(size=(24, 10))[pair]
    x += rng.normal(0, 0.0001, x.shape)
    shown = np.where(np.arange(6000)[:, None] < 400, np.eye(2)[arm], np.nan)
    model = dm.AutoMIML(n_landmarks=50).fit(x, shown)
    without = dm.AutoMIML(n_landmarks=50, walk=False).fit(x, shown)
    errors = [(each.scores_.argmax(axis=1) != arm).mean() for each in (model, without)]
    assert next(iter(model.members_)) == "walk"
    assert errors[0] < errors[1] / 2

    assert model.save(tmp_path / "model") > x.nbytes
    loaded = dm.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(x[:9]), model.decision_function(x[:9]))
    assert loaded.explain(x[:1], int(arm[0])).bags
    assert not hasattr(loaded, "scores_")


@pytest.mark.parametrize("model", [dm.AutoMIML(n_landmarks=100), dm.MarkovMIML()])
def test_a_label_that_is_never_likely_is_still_predicted_where_it_is_likeliest(model):
    """A third of one cluster has it, so a threshold of 0.5 finds almost nothing, and the best F1 is 0.5."""
    rng = np.random.default_rng(0)
    cluster = rng.integers(3, size=3000)
    x = rng.normal(size=(3000, 3)) + 8 * np.eye(3)[cluster]
    y = np.eye(3)[cluster] * (rng.random((3000, 1)) < 1 / 3)
    model.fit(x[:1000], y[:1000], empty="negative")
    assert f1_score(y[1000:], model.predict(x[1000:]), average="macro") > 0.45
    assert model.predict_proba(x[1000:])[cluster[1000:] == 0, 0].mean() == pytest.approx(1 / 3, abs=0.07)
