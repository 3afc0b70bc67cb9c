"""Principal axes after one image is removed: a rank-one change to a diagonal matrix."""

import numpy as np


def downdated_axes(
    eigenvalues: np.ndarray, z: np.ndarray, weight: float, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `k` leading eigenpairs of ``diag(eigenvalues) - weight * z z'``."""
    values, vectors = np.linalg.eigh(np.diag(eigenvalues) - weight * np.outer(z, z))
    return values[::-1][:k], vectors[:, ::-1][:, :k]
