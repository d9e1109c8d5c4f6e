"""The one factorisation that ridge regression, whitening and leave-one-out scores all need."""

import numpy as np

SMALLEST = 64  # below this, a product costs less than the Python around it


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The upper triangular R for which R Rᵀ is the inverse of a positive definite matrix.

    Halving turns the work into matrix products, which keep float32 and free the GIL. NumPy's Cholesky does neither.
    """
    root = np.zeros_like(matrix)
    _fill(matrix, root)
    return root


def _fill(matrix: np.ndarray, root: np.ndarray) -> None:
    if len(matrix) <= SMALLEST:
        root[:] = np.linalg.inv(np.linalg.cholesky(matrix)).T
        return
    first = slice(None, len(matrix) // 2)
    last = slice(len(matrix) // 2, None)
    _fill(matrix[first, first], root[first, first])
    coupling = root[first, first].T @ matrix[first, last]
    schur_complement = matrix[last, last] - coupling.T @ coupling
    _fill(schur_complement, root[last, last])
    root[first, last] = -(root[first, first] @ coupling) @ root[last, last]
