"""Cubic-spline resizing as two matrix products: `weights(h, H) @ image @ weights(w, W).T`."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

_SMALL_MATRIX = 2**15


def weights(size: int, target: int) -> np.ndarray:
    """The (target, size) matrix that resizes one axis.

    It equals `ndimage.zoom(order=3, grid_mode=True, mode="reflect")`, after a Gaussian blur of
    (size / target - 1) / 2 pixels where the axis shrinks.
    """
    return (_many_small if size * target <= _SMALL_MATRIX else _few_large)(size, target)


def _weights(size: int, target: int) -> np.ndarray:
    centres = (np.arange(target)[:, None] + 0.5) * size / target - 0.5
    knots = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(centres - knots)
    basis = ((2 - distance) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    folded = knots % (2 * size)
    matrix = np.zeros((target, size))
    np.add.at(
        matrix, (np.arange(target)[:, None], np.minimum(folded, 2 * size - 1 - folded)), basis
    )
    # Both filters are symmetric operators, so they may act on the weights instead of the image.
    # SciPy's boundary sum is approximate on a short axis; mirroring it makes that negligible.
    copies = -(-32 // size)
    mirrored = np.pad(matrix, ((0, 0), (0, (copies - 1) * size)), "symmetric")
    matrix = ndimage.spline_filter1d(mirrored, 3, mode="reflect")[:, :size]
    if size > target:
        matrix = ndimage.gaussian_filter1d(matrix, (size / target - 1) / 2, mode="reflect")
    # The tails decay into subnormal numbers, which slow a product many times over.
    return np.where(np.abs(matrix) > 1e-20, matrix, 0.0)


_many_small = lru_cache(1024)(_weights)
_few_large = lru_cache(8)(_weights)
