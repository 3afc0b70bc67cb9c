"""Principal axes after one image is removed: a rank-one change to a diagonal matrix.

The eigenvalues of ``diag(e) - w z z'`` are the roots t of the secular equation
``w sum(z^2 / (e - t)) = 1``, one below each e, and the eigenvectors are ``z / (e - t)``. So k
eigenpairs take O(r k) operations, where a dense solver takes O(r^3).
"""

import numpy as np
from scipy.linalg.lapack import dlasd4

EPSILON = float(np.finfo(np.float64).eps)
# Up to this order the dense solver is the faster.
DENSE_ORDER = 30


def downdated_axes(
    eigenvalues: np.ndarray, z: np.ndarray, weight: float, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `k` leading eigenpairs of ``diag(eigenvalues) - weight * z z'``.

    Parameters
    ----------
    eigenvalues : ndarray of shape (r,)
        Positive and descending.
    z : ndarray of shape (r,)
    weight : float
    k : int
        At most r.

    Returns
    -------
    values : ndarray of shape (k,)
        Descending. Where the change removes a direction, the last is zero to rounding error, and
        may be negative.
    vectors : ndarray of shape (r, k)
        Orthonormal columns, of arbitrary sign.
    """
    eigenvalues, z = np.asarray(eigenvalues, np.float64), np.asarray(z, np.float64)
    if len(z) > DENSE_ORDER and k > 0 and weight > 0:
        scale = eigenvalues[0]
        with np.errstate(all="ignore"):
            solved = _solve_secular(eigenvalues / scale, z * np.sqrt(weight / scale), k)
        if solved is not None:
            return solved[0] * scale, solved[1]
    values, vectors = np.linalg.eigh(np.diag(eigenvalues) - np.outer(weight * z, z))
    return values[::-1][:k], np.ascontiguousarray(vectors[:, ::-1][:, :k])


def _solve_secular(e: np.ndarray, z: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Eigenpairs of ``diag(e) - z z'`` with e[0] = 1, or None where they cannot be trusted."""
    # LAPACK solves for diag(poles^2) + z z', which is the identity minus this matrix.
    poles = np.sqrt(1 - e)
    if not (np.diff(poles[: k + 1]) > 0).all():
        return None
    # A zero in z would put a root on its pole. This change is within the matrix's rounding error.
    z = np.where(np.abs(z) < EPSILON, EPSILON, z)
    length = np.linalg.norm(z)
    direction, rho = z / length, length**2

    # Each e - t comes as the product of two factors that are free of cancellation. Subtracting
    # a root from a pole close to it would lose the digits that keep the vectors orthogonal.
    gaps = np.empty((k, len(e)))
    for root, gap in enumerate(gaps):
        differences, _, sums, failed = dlasd4(root, poles, direction, rho)
        if failed:
            return None
        np.multiply(differences, sums, gap)
    values = e[:k] + gaps.diagonal()
    axes = np.divide(z, gaps, out=gaps)
    norms = np.sqrt(np.vecdot(axes, axes))
    residuals = (1 + axes @ z) * length / norms
    axes /= norms[:, None]

    # Row sums of V'V - I reveal a loss of orthogonality without the cost of forming it.
    overlaps = axes @ axes.sum(axis=0) - 1
    errors = np.concatenate([residuals / (1 + rho), overlaps])
    return (values, axes.T) if np.abs(errors).max() <= 16 * len(e) * EPSILON else None
