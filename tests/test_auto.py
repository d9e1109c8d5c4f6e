import dask
import numpy as np
import pytest
from conftest import as_list, block_rows, topical_bags
from distributed import Client
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import normalize

import daskmiml as dm
from daskmiml.features.bag_features import features_now
from daskmiml.features.kept import Recipe, fit_pools
from daskmiml.features.pools import ExtremesPool, HistogramPool, MaxPool, MeanPool, RelativeMaxPool
from daskmiml.kernels.algebra import inverse_root
from daskmiml.kernels.scaling import fit_scaling
from daskmiml.members import heads, training
from daskmiml.members import kernel_ridge as ridge
from daskmiml.scoring import blending


@pytest.fixture
def many_labelled(monkeypatch):
    """Take the path of a large corpus: a trial, landmark bags and a sample for the witness."""
    monkeypatch.setattr(training, "TRIAL_BAGS", 40)
    monkeypatch.setattr(training, "SAMPLE_INSTANCES", 200)
    monkeypatch.setattr(heads, "LANDMARK_BAGS", 60)


def fit_exact(x, y, sharpness, strength=None):
    return ridge.fit_exact(ridge.BagKernel(x, sharpness), np.arange(len(x)), y, strength)


def test_mean_embeddings_give_the_set_kernel_when_every_instance_is_a_landmark():
    bags, _ = topical_bags(20, largest=9)
    pools = fit_pools(bags.instances, Recipe("none", 3.0, (MeanPool, MaxPool, ExtremesPool)), 1000)
    with block_rows(7):
        means, maxima, extremes = features_now(bags, pools)
    affinity = np.exp(-pools[0].map.landmarks.rate * cdist(bags.instances, bags.instances, "sqeuclidean"))
    kernel = np.add.reduceat(np.add.reduceat(affinity, bags.offsets[:-1]), bags.offsets[:-1], axis=1)
    np.testing.assert_allclose(
        means @ means.T, kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal())), atol=2e-3
    )
    np.testing.assert_allclose(maxima, np.maximum.reduceat(affinity, bags.offsets[:-1]), atol=1e-5)
    np.testing.assert_allclose(extremes, [np.r_[x.mean(0), x.max(0), -x.min(0)] for x in as_list(bags)], atol=1e-5)


def test_the_pools_of_relative_affinities_follow_their_formulas():
    bags, _ = topical_bags(20, largest=9)
    pools = fit_pools(bags.instances, Recipe("none", 3.0, (HistogramPool, RelativeMaxPool)), 1000)
    with block_rows(7):
        histograms, maxima = features_now(bags, pools)
        far_features = features_now(dm.Bags.from_list([np.full((1, 6), 1e9)]), pools)
    affinity = np.exp(-pools[0].map.landmarks.rate * cdist(bags.instances, bags.instances, "sqeuclidean"))
    votes = np.add.reduceat(normalize(affinity, "l1"), bags.offsets[:-1])
    np.testing.assert_allclose(histograms**2, votes / bags.sizes[:, None], atol=1e-5)
    np.testing.assert_allclose(maxima, np.maximum.reduceat(normalize(affinity), bags.offsets[:-1]), atol=1e-5)
    np.testing.assert_allclose(far_features, len(affinity) ** -0.5, rtol=1e-4)


def test_rank_scaling_follows_the_ranks():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.lognormal(size=500), rng.poisson(0.05, 500)])
    scaled = fit_scaling("rank", x).apply(x)
    assert all(np.corrcoef(scaled[:, j], rankdata(x[:, j]))[0, 1] > 0.999 for j in range(2))


def test_both_ridge_solvers_match_refitting_without_each_bag():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 5)).astype(np.float32)
    y = (x[:, :2] + rng.normal(size=(40, 2)) > 0).astype(np.float32)
    exact = fit_exact(x, y, 1.0)
    landmarks, strength, _ = exact.model
    kernel = np.exp(-landmarks.rate * cdist(x, x, "sqeuclidean")) + 1
    oracle = KernelRidge(alpha=strength, kernel="precomputed")
    halves = [ridge.Equations.of(x[rows], y[rows], landmarks) for rows in (slice(15), slice(15, None))]
    equations = ridge.Equations(*map(np.add, *halves))
    for fit in (exact, ridge.fit_from_equations(equations, landmarks, strength, x, y)):
        np.testing.assert_allclose(fit.held_out, cross_val_predict(oracle, kernel, y, cv=LeaveOneOut()), atol=2e-3)
        np.testing.assert_allclose(fit.model.scores(x), oracle.fit(kernel, y).predict(kernel), atol=2e-3)
    np.testing.assert_allclose(exact.model.influences(x[:1]) @ y, exact.model.scores(x[:1])[0], atol=1e-4)


@pytest.mark.parametrize("noise", [1, 1e-4])
def test_a_kernel_without_some_bags_is_solved_as_if_it_never_had_them(noise):
    rng = np.random.default_rng(0)
    x = np.float32(rng.integers(3, size=(120, 1)) + rng.normal(0, noise, (120, 4)))
    y = np.float32(x[:, :2] + rng.normal(size=(120, 2)) > 1)
    rows = np.flatnonzero(np.arange(120) % 5)
    whole = ridge.BagKernel(x, 1.0)
    fit = ridge.fit_exact(whole, rows, y[rows], 0.03)
    kernel = np.exp(-whole.landmarks.rate * cdist(x[rows], x[rows], "sqeuclidean")) + 1
    oracle = KernelRidge(alpha=0.03, kernel="precomputed")
    np.testing.assert_allclose(fit.held_out, cross_val_predict(oracle, kernel, y[rows], cv=LeaveOneOut()), atol=5e-3)
    np.testing.assert_allclose(fit.model.scores(x[rows]), oracle.fit(kernel, y[rows]).predict(kernel), atol=5e-3)


def test_the_blend_is_optimal_and_drops_what_does_not_earn_its_price(monkeypatch):
    monkeypatch.setattr(blending, "SHRINKAGE", 1e-6)
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=(300, 3)).astype(float)
    scores = [truth + noise * rng.normal(size=truth.shape) for noise in (0.3, 0.4, 2.0)]
    best = minimize(
        lambda w: np.mean((np.tensordot(w, scores, 1) - truth) ** 2),
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(blending.blend(truth, scores, [1e-9] * 3, 3), best.x, atol=1e-3)
    assert (blending.blend(truth, scores, [0.1] * 3, 3) > 0).tolist() == [True, True, False]


@pytest.mark.usefixtures("many_labelled")
def test_a_large_fit_depends_on_neither_blocks_nor_workers(cluster, tmp_path):
    bags, truth = topical_bags(250)
    expected = dm.AutoMIML(n_landmarks=100).fit(bags).scores_
    assert dm.metrics.average_precision(truth, expected) > 0.98
    with block_rows(101), dask.config.set(num_workers=9):
        np.testing.assert_allclose(dm.AutoMIML(n_landmarks=100).fit(bags).scores_, expected, atol=2e-3)
    with Client(cluster), block_rows(300):
        scores = dm.AutoMIML(n_landmarks=100).fit(bags.to_zarr(tmp_path / "store")).scores_
    np.testing.assert_allclose(scores, expected, atol=2e-3)


def test_a_far_bag_is_ranked_by_frequency_and_harms_no_other():
    bags, truth = topical_bags()
    model = dm.AutoMIML().fit([*as_list(bags), np.full((2, 6), 1e6)], np.vstack([bags.labels, [np.nan] * 3]))
    np.testing.assert_allclose(model.scores_[-1], np.nanmean(bags.labels, axis=0))
    assert dm.metrics.average_precision(truth, model.scores_[:-1]) > 0.98


def test_unknown_cells_are_not_negatives():
    bags, truth = topical_bags(300, hidden=0)
    shown = truth.copy()
    shown[60:, 0] = np.nan
    new, new_truth = topical_bags(seed=1)
    assert (dm.AutoMIML().fit(bags, shown).predict(new) == new_truth)[:, 0].mean() > 0.85


def test_a_damaged_model_is_refused(tmp_path):
    dm.AutoMIML().fit(topical_bags(20)[0]).save(tmp_path / "model")
    chunk = tmp_path / "model" / "packed" / "c" / "0"
    chunk.write_bytes(chunk.read_bytes()[::-1])
    with pytest.raises(dm.StoreError, match="packed/c/0 is damaged"):
        dm.load(tmp_path / "model")
    with pytest.raises(dm.StoreError, match="is a daskmiml model, not a store"):
        dm.read(tmp_path / "model")


@pytest.mark.parametrize("size", [1, 64, 65, 300])
def test_the_inverse_root_inverts(size):
    x = np.random.default_rng(0).normal(size=(size + 5, size))
    root = inverse_root(x.T @ x)
    np.testing.assert_allclose(root @ root.T @ (x.T @ x), np.eye(size), atol=1e-8)
    np.testing.assert_allclose(root, np.linalg.inv(np.linalg.cholesky(x.T @ x)).T, atol=1e-10)


@pytest.mark.parametrize("width", [1, 50])
def test_both_ridge_solvers_cope_with_near_duplicates(width):
    rng = np.random.default_rng(0)
    topics = rng.integers(3, size=heads.LANDMARK_BAGS)
    x, y = np.float32(topics[:, None] + rng.normal(0, 1e-4, (len(topics), width))), np.eye(3, dtype=np.float32)[topics]
    exact = fit_exact(x, y, 0.5, ridge.STRENGTHS[0])
    landmarks, strength, _ = exact.model
    many = ridge.Equations(*(1000 * part for part in ridge.Equations.of(x, y, landmarks)))
    for fit in (exact, ridge.fit_from_equations(many, landmarks, strength, x, y)):
        np.testing.assert_allclose(fit.held_out, y, atol=0.02)
        np.testing.assert_allclose(fit.model.scores(x), y, atol=0.02)


def test_the_chosen_strength_is_the_best_on_the_grid():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 3)).astype(np.float32)
    for noise in (0.01, 0.5, 5):
        y = np.float32(np.sin(x) + rng.normal(0, noise, x.shape))
        errors = [np.sum((fit_exact(x, y, 1.0, each).held_out - y) ** 2) for each in ridge.STRENGTHS]
        assert fit_exact(x, y, 1.0).model.strength == ridge.STRENGTHS[np.argmin(errors)]
