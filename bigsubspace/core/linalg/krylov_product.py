"""What one pass of the Krylov route sums: X'(XQ), fused, and the moments that centre it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bigsubspace.core.kernels.products import (
    BYTE_CENTRE,
    KERNEL_COST,
    Kernel,
    Rounded,
    weighted_kernel,
)
from bigsubspace.core.pixels import standardized, sums_of_squares, tiles

# Rounding the scores may change the variance along an axis by this share of it, and no more.
MOST_DRIFT = 2.5e-6
# In single precision, a row with so many times the usual sum of squares would drown the rest.
OUTLYING = 100


@dataclass(frozen=True)
class Multiplier:
    """Sums over rows x - shift: their number, their sum, their squares, and Q x x'.

    The shift is near the mean, so that the exact centring in `centre` cancels little. Q is `axes`,
    and the products are in their precision. `Rounded` axes are for bytes as they are stored.
    """

    axes: np.ndarray | Rounded
    shift: np.ndarray
    standardize: bool
    wants_squares: bool

    def __call__(self, blocks: Iterable[np.ndarray]) -> list:
        """The sums over these blocks: rows, squares, products, and what `has_drifted` judges.

        The last row of the products is the plain sum.
        """
        if not isinstance(self.axes, Rounded):
            return self._of_floats(self.axes, blocks)
        if kernel := weighted_kernel(KERNEL_COST):
            return self._of_bytes(self.axes, kernel, blocks)
        return self._of_floats(self.axes.values.astype(np.float32), blocks)

    def has_drifted(self, sums: list) -> bool:
        """Whether the scores' rounding has failed to average out, as with few distinct images."""
        if sums[-1] is None:
            return False
        drifts, squares = sums[-1]
        return bool((abs(drifts) > MOST_DRIFT * squares).any())

    def centre(self, sums: list) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """The mean, the trace of St, Q and Q St."""
        n, squares, products, _ = sums
        axes = self.axes.values if isinstance(self.axes, Rounded) else self.axes.astype(float)
        excess = products[-1] / n
        centred = products[:-1] - np.outer(n * (axes @ excess), excess)
        return self.shift + excess, squares - n * float(excess @ excess), axes, centred

    def _of_floats(self, axes: np.ndarray, blocks: Iterable[np.ndarray]) -> list:
        n, squares, products = 0, 0.0, np.zeros((len(axes) + 1, len(self.shift)))
        room = np.empty((0, len(self.shift)), axes.dtype)
        for pixels in blocks:
            if len(room) < len(pixels):
                room = np.empty(pixels.shape, room.dtype)
            rows = room[: len(pixels)]
            sizes = self._shift_into(rows, pixels)
            if rows.dtype == np.float32 and sizes.max() > OUTLYING * np.median(sizes):
                sizes = self._shift_into(rows := np.empty(pixels.shape), pixels)
            scores = np.ones((len(rows), len(products)), rows.dtype)
            np.matmul(rows, axes.T, out=scores[:, :-1])
            products += scores.T @ rows
            n, squares = n + len(rows), squares + sizes.sum()
        return [n, squares, products, None]

    def _shift_into(self, rows: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Fill `rows` with x - shift, and return the sum of squares of each."""
        sizes = np.empty(len(rows))
        for tile in tiles(*pixels.shape):
            some = pixels[tile]
            rows[tile] = standardized(some, rows.dtype) if self.standardize else some
            rows[tile] -= self.shift
            sizes[tile] = np.vecdot(rows[tile], rows[tile])
        return sizes

    def _of_bytes(self, axes: Rounded, kernel: Kernel, blocks: Iterable[np.ndarray]) -> list:
        """Only the scores are rounded, each in proportion to its own axis's largest."""
        shift = self.shift.astype(float)
        starts = np.append((axes.multiples @ (BYTE_CENTRE - shift)) * axes.units, 1)
        n, squares, drift = 0, 0.0, np.zeros((2, len(starts)))
        products, weights = np.zeros((len(starts), len(shift))), np.zeros(len(starts))
        for pixels in blocks:
            scores = np.repeat(starts[:, None], len(pixels), axis=1)
            axes.add_product(kernel, scores[:-1], pixels.T)
            rounded = Rounded.of(scores)
            rounded.add_product(kernel, products, pixels)
            used = rounded.values
            weights += used.sum(axis=1)
            drift += np.vecdot(used - scores, scores), np.vecdot(scores, scores)
            if self.wants_squares:
                squares += float(sums_of_squares(pixels).sum())
            n += len(pixels)
        for row, weight in zip(products, weights, strict=True):
            row += weight * (BYTE_CENTRE - shift)
        return [n, squares - shift @ (2 * products[-1] + n * shift), products, drift]


def sketch(rows: np.ndarray, count: int, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a sample, and `count` random directions drawn toward its principal axes.

    Starting from them saves about one pass over the whole collection. `rows` is used up.
    """
    mean = rows.mean(axis=0, dtype=float)
    rows -= mean.astype(rows.dtype)
    rows /= max(rows.max(), -rows.min()) or 1
    weights = np.random.default_rng(seed).standard_normal((count, len(rows)), rows.dtype)
    return mean, ((weights @ rows) @ rows.T @ rows).astype(float)
