"""Eigenpairs of a symmetric matrix in memory, and which of them are only rounding."""

from contextlib import suppress

import numpy as np
import scipy.linalg

from bigsubspace.core.linalg.krylov import Iteration, block_size
from bigsubspace.core.pixels import DOUBLE
from bigsubspace.errors import ConvergenceError

# From this order the workspace size of LAPACK's syevd overflows a 32-bit integer.
SYEVD_OVERFLOW = 32_767
# From this order, a few leading pairs are found sooner by iteration than by tridiagonalization.
ITERATE_FROM = 1_500


def leading_eigenpairs(matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k largest eigenvalues of a positive semi-definite matrix, with their vectors as rows."""
    order = len(matrix)
    if order >= ITERATE_FROM and 20 * block_size(k, order) <= order:
        with suppress(ConvergenceError):  # A flat spectrum is left to the direct method.
            iteration = Iteration(lambda axes, _: (axes, axes @ matrix), 1e-12, most_steps=30)
            start = np.random.default_rng(0).standard_normal((block_size(k, order), order))
            return iteration.solve(start, k, np.dtype(np.float64))
    if 5 * k > order and order < SYEVD_OVERFLOW:
        values, vectors = np.linalg.eigh(matrix)
    else:
        wanted = (order - k, order - 1)
        values, vectors = scipy.linalg.eigh(matrix.T, subset_by_index=wanted, check_finite=False)
    return values[::-1][:k].copy(), vectors.T[::-1][:k].copy()


def rank_of(values: np.ndarray, vectors: np.ndarray, rounding: np.ndarray | float) -> int:
    """How many of the leading eigenvalues can be told from zero.

    Each entry of the matrix is off by about the `rounding` of its row and column, and such errors
    add up like random ones. The solver adds its own, in proportion to the largest eigenvalue.
    """
    order = vectors.shape[1]
    along = (vectors**2 * rounding).sum(axis=1)
    level = 4 * np.sqrt(order) * along + (order + 8) * DOUBLE * values[0]
    return int(np.cumprod(values > level).sum())


def fix_signs(components: np.ndarray) -> np.ndarray:
    """Make the entry of largest magnitude in each row positive, in place."""
    for row in components:
        if -row.min() > row.max():
            np.negative(row, out=row)
    return components
