"""The one factorisation that ridge regression, whitening and leave-one-out scores all need."""

import numpy as np

SMALLEST = 64  # below this, a product costs less than the Python around it
BAND = 128  # rows of a triangle in one product: narrower skips more zeros, but BLAS slows down


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The upper triangular R for which R Rᵀ is the inverse of a positive definite matrix.

    Halving turns the work into matrix products, which keep float32 and free the GIL. NumPy's Cholesky does neither.
    """
    root = np.zeros_like(matrix)
    _fill(matrix, root)
    return root


def upper_times(upper: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`upper @ other`, without most of the zeros below the diagonal."""
    product = np.empty((len(upper), *other.shape[1:]), np.result_type(upper, other))
    for top in range(0, len(upper), BAND):
        np.matmul(upper[top : top + BAND, top:], other[top:], out=product[top : top + BAND])
    return product


def transposed_times(upper: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`upper.T @ other`, likewise."""
    product = np.empty((len(upper), *other.shape[1:]), np.result_type(upper, other))
    for top in range(0, len(upper), BAND):
        bottom = top + BAND
        np.matmul(upper[:bottom, top:bottom].T, other[:bottom], out=product[top:bottom])
    return product


def _fill(matrix: np.ndarray, root: np.ndarray) -> None:
    if len(matrix) <= SMALLEST:
        root[:] = np.linalg.inv(np.linalg.cholesky(matrix)).T
        return
    first = slice(None, len(matrix) // 2)
    last = slice(len(matrix) // 2, None)
    _fill(matrix[first, first], root[first, first])
    coupling = transposed_times(root[first, first], matrix[first, last])
    schur_complement = matrix[last, last] - coupling.T @ coupling
    _fill(schur_complement, root[last, last])
    solved_coupling = upper_times(root[first, first], coupling)
    root[first, last] = -transposed_times(root[last, last], solved_coupling.T).T
