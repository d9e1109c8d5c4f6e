"""No held-out score inside a fit is made with a label of the bag's own group."""

import numpy as np
import pytest

from daskmiml.kernels.ridge import ReducedRidge, Ridge, leave_groups_out, leave_groups_out_of_features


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
