import numpy as np
import pytest
from distributed import get_task_stream
from scipy.optimize import LinearConstraint, minimize, minimize_scalar
from sklearn.linear_model import Ridge

from daskmiml.data.bags import Bags
from daskmiml.data.held import HeldBags
from daskmiml.discovery.detector import fit_detector
from daskmiml.discovery.evidence import gap_p_value, shift_weights, two_sample_p_value
from daskmiml.discovery.features import FeatureMap
from daskmiml.discovery.settings import FeatureSettings, ForestSettings
from daskmiml.discovery.smoother import Design, Smoother
from daskmiml.kernels import forest, hinge
from daskmiml.kernels.scaling import Scaling

PENALTIES = hinge.Penalties(hinge=1.5, weights=0.7, assignments=2.0)


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 4))
    signs = np.sign(x[:, 0] + rng.normal(size=25))
    other_signs = rng.choice([-1.0, 1.0], (25, 2))
    other_scores = rng.normal(size=(25, 2))
    return x, signs, other_signs, other_scores


def row_losses(scores, signs, other_signs, other_scores):
    ranking = np.maximum(1 - (signs[:, None] - other_signs) * (scores[:, None] - other_scores), 0).sum(axis=1)
    return ranking + PENALTIES.hinge * np.maximum(1 - signs * scores, 0)


@pytest.mark.parametrize("soft", [False, True])
def test_weights_match_a_quadratic_programme(problem, soft):
    x, signs, other_signs, other_scores = problem
    signs = signs * np.linspace(0.1, 1, 25) if soft else signs
    factors = np.r_[*(signs - other_signs.T), signs]
    costs = np.r_[np.ones(50), np.full(25, PENALTIES.hinge)]
    slack = LinearConstraint(
        np.c_[factors[:, None] * np.tile(x, (3, 1)), np.eye(75)], 1 + factors * np.r_[*other_scores.T, np.zeros(25)]
    )
    best = minimize(
        lambda v: PENALTIES.weights / 2 * v[:4] @ v[:4] + costs @ v[4:],
        np.r_[np.zeros(4), np.full(75, 9.0)],
        jac=lambda v: np.r_[PENALTIES.weights * v[:4], costs],
        bounds=[(None, None)] * 4 + [(0, None)] * 75,
        constraints=slack,
        tol=1e-10,
    )
    weights = hinge.fit_weights(x, signs, other_signs, other_scores, PENALTIES, 1e-6, 100_000)
    np.testing.assert_allclose(weights, best.x[:4], atol=1e-3)


def test_assignments_match_a_scalar_minimiser(problem):
    x, _, other_signs, other_scores = problem
    scores = x[:, 0] / 2
    for row, found in enumerate(hinge.fit_assignments(scores, other_signs, other_scores, PENALTIES)):

        def loss(p, row=row):
            return row_losses(scores[[row]], np.array([2 * p - 1]), other_signs[[row]], other_scores[[row]])[0] + p**2

        assert found == pytest.approx(minimize_scalar(loss, bounds=(0, 1)).x, abs=1e-3)


def test_latent_assignments_mend_a_noisy_first_guess():
    rng = np.random.default_rng(0)
    truth = np.arange(200) < 60
    x = np.c_[rng.normal(size=(200, 2)) / 3 + 2 * truth[:, None], np.ones(200)]
    guess = (truth ^ (rng.random(200) < 0.1)).astype(float)
    no_others = np.ones((200, 0))
    penalties = hinge.Penalties(hinge=1, weights=1, assignments=1)
    _, assigned = hinge.fit_latent(x, guess, no_others, no_others, penalties)
    assert ((assigned > 0.5) == truth).mean() > 0.98


def test_forest_matches_a_plain_walk_down_its_trees():
    rng = np.random.default_rng(0)
    rows, queries = rng.normal(size=(2, 100, 9)).astype(np.float32)
    trees = forest.grow(rows, 7, np.ones(100), 100, np.arange(3))

    def leaf(tree, row):
        node = depth = 0
        while trees.children[tree, node] != node:
            far = trees.normals[tree, node] @ row[trees.columns[tree, node]] > trees.offsets[tree, node]
            node = trees.children[tree, node] + far
            depth += 1
        assert depth <= forest.HEIGHT
        return trees.leaves[tree, node]

    distances, outside = np.zeros((2, 3, 100))
    for tree in range(3):
        homes = np.array([leaf(tree, row) for row in rows])
        assert np.bincount(homes).min() >= forest.LEAF_ROWS
        assert homes.max() > 8
        for number, query in enumerate(queries):
            members = rows[homes == leaf(tree, query)]
            distances[tree, number] = np.linalg.norm(query - members.mean(axis=0))
            outside[tree, number] = (
                distances[tree, number] > np.linalg.norm(members - members.mean(axis=0), axis=1).max()
            )
    np.testing.assert_allclose(
        forest.inspect(trees, queries), (distances.mean(axis=0), outside.mean(axis=0)), rtol=1e-5
    )


def test_sampling_weights_decide_what_is_familiar():
    rows = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    rows[:300] += 20
    weights = np.ones(600)
    weights[:300] = 1e-9
    _, votes = forest.inspect(forest.grow(rows, 3, weights, 256, np.arange(9)), rows)
    assert votes[:300].min() == 1
    assert votes[300:].mean() < 0.2


def test_the_forest_grows_on_several_workers_and_is_the_same_as_on_threads(request):
    rows = np.random.default_rng(0).normal(size=(2000, 40)).astype(np.float32)
    settings = ForestSettings(n_trees=400, tree_rows=256, false_alarm_rate=0.05)

    def fit():
        return fit_detector(rows[:, :35], rows[:, 35:], None, np.ones(2000), settings, seed=0)

    expected = fit()
    client = request.getfixturevalue("client")
    growers = set()
    for _ in range(5):  # where a task runs is the scheduler's choice
        with get_task_stream(client) as stream:
            np.testing.assert_equal(fit(), expected)
        growers = {record["worker"] for record in stream.data if record["key"].startswith("grow")}
        if len(growers) > 1:
            break
    assert len(growers) == 2


def test_the_two_sample_test_keeps_its_level_and_has_power():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 30)).astype(np.float32)
    sides = np.r_[np.full(100, 3.0), np.full(300, -1.0)]
    p_values = np.array(
        [two_sample_p_value(Smoother(Design(x), 2.0), rng.permutation(sides), x[:, -2:]) for _ in range(300)]
    )
    assert 0.01 < (p_values < 0.05).mean() < 0.09
    x[:100, 0] += 1
    assert two_sample_p_value(Smoother(Design(x), 2.0), sides, x[:, -2:]) < 1e-3


def test_shift_weights_see_through_a_noisy_estimator():
    rng = np.random.default_rng(0)
    before = np.eye(3)[rng.choice(3, 5000, p=[0.2, 0.4, 0.4])]
    after = np.eye(3)[rng.choice(3, 5000, p=[0.6, 0.2, 0.2])]
    estimates = 0.5 * before + rng.normal(0, 0.2, before.shape)
    stream_estimates = 0.5 * after + rng.normal(0, 0.2, after.shape)
    weights = shift_weights(before, estimates, stream_estimates)
    np.testing.assert_allclose(weights @ before / 5000, [0.6, 0.2, 0.2], atol=0.03)


def test_held_out_fits_match_refitting_without_the_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 4)).astype(np.float32)
    y = rng.normal(size=(30, 2))
    held_out = Smoother(Design(x), 2.0).held_out(y)
    for row in range(len(x)):
        is_other = np.arange(len(x)) != row
        refitted = Ridge(alpha=2.0).fit(x[is_other], y[is_other])
        np.testing.assert_allclose(held_out[[row]], refitted.predict(x[[row]]), atol=1e-4)


def test_a_landmark_is_held_out_with_its_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3)).astype(np.float32)
    y = rng.normal(size=40)
    settings = FeatureSettings("none", n_landmarks=12, pooled=False, sharpness=4.0)
    feature_map = FeatureMap(Scaling(), []).with_landmarks(x, settings, rng, np.ones(40))
    design = feature_map.design(x)
    held_out = Smoother(design, 0.5, has_intercept=False).held_out(y)
    affinities = feature_map.raw_features(x)
    penalties = 0.5 * feature_map.landmark_map.landmarks.among_themselves(1e-3)
    assert np.count_nonzero(design.own_landmarks >= 0) == 12
    for row in range(40):
        kept = np.arange(12) != design.own_landmarks[row]
        others = np.delete(affinities[:, kept], row, axis=0)
        weights = np.linalg.solve(others.T @ others + penalties[np.ix_(kept, kept)], others.T @ np.delete(y, row))
        assert held_out[row] == pytest.approx(affinities[row, kept] @ weights, abs=2e-3)


@pytest.mark.parametrize("width", [1, 2, 10])
def test_a_tail_has_no_gap_and_a_far_cluster_has(width):
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(300, width))
    stream = rng.normal(size=(30_000, width))
    tail = stream[np.argsort(-stream[:, 0])[:60:2]]
    assert gap_p_value(tail, reference, stream, np.ones(len(stream))) > 0.05
    far = rng.normal(size=(60, width)) + 20 * np.eye(width)[0]
    tested = np.r_[stream, far[30:]]
    assert gap_p_value(far[:30], reference, tested, np.ones(len(tested))) < 1e-6


@pytest.mark.parametrize("key", [slice(0), slice(1, 3), np.array([2, 0, 2]), np.array([True, False, True])])
def test_held_bags_are_picked_and_joined_as_other_bags_are_indexed(key):
    bags = Bags.from_arrays(np.arange(12.0).reshape(6, 2), [0, 1, 4, 6], ids=["a", "b", "c"])
    held = HeldBags.copy_of(bags)
    joined = HeldBags.joined([held.take(key), held])
    expected = bags[np.r_[np.arange(3)[key], 0, 1, 2]]
    np.testing.assert_array_equal(joined.instance_column, expected.instance_column)
    np.testing.assert_array_equal(joined.offsets, expected.offsets)
    np.testing.assert_array_equal(joined.ids, expected.ids)
    assert len(joined.labels) == len(expected)
