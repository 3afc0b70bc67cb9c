"""What one pass of the Krylov route sums: X'(XQ), fused, and the moments that centre it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bigsubspace.core.pixels import standardized, sums_of_squares, tiles
from bigsubspace.core.products import BYTE_CENTRE, KERNEL_COST, Kernel, Rounded, weighted_kernel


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
        """The three sums over these blocks. The last row of the array is the plain sum."""
        if not isinstance(self.axes, Rounded):
            return self._of_floats(self.axes, blocks)
        if kernel := weighted_kernel(KERNEL_COST):
            return self._of_bytes(self.axes, kernel, blocks)
        return self._of_floats(self.axes.values.astype(np.float32), blocks)

    def centre(self, sums: list) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """The mean, the trace of St, Q and Q St."""
        n, squares, products = sums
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
            for tile in tiles(*pixels.shape):
                some = pixels[tile]
                rows[tile] = standardized(some, rows.dtype) if self.standardize else some
                rows[tile] -= self.shift
                if self.wants_squares:
                    squares += float(np.vecdot(rows[tile], rows[tile]).sum(dtype=float))
            scores = np.ones((len(rows), len(products)), rows.dtype)
            np.matmul(rows, axes.T, out=scores[:, :-1])
            products += scores.T @ rows
            n += len(rows)
        return [n, squares, products]

    def _of_bytes(self, axes: Rounded, kernel: Kernel, blocks: Iterable[np.ndarray]) -> list:
        """Only the scores are rounded, each in proportion to its own axis's largest."""
        shift = self.shift.astype(float)
        starts = np.append((axes.multiples @ (BYTE_CENTRE - shift)) * axes.units, 1)
        n, squares = 0, 0.0
        products, weights = np.zeros((len(starts), len(shift))), np.zeros(len(starts))
        for pixels in blocks:
            scores = np.repeat(starts[:, None], len(pixels), axis=1)
            axes.add_product(kernel, scores[:-1], pixels.T)
            rounded = Rounded.of(scores)
            rounded.add_product(kernel, products, pixels)
            weights += rounded.values.sum(axis=1)
            if self.wants_squares:
                squares += float(sums_of_squares(pixels).sum())
            n += len(pixels)
        for row, weight in zip(products, weights, strict=True):
            row += weight * (BYTE_CENTRE - shift)
        return [n, squares - shift @ (2 * products[-1] + n * shift), products]


def sketch(rows: np.ndarray, count: int, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a sample, and `count` random directions drawn toward its principal axes.

    Starting from them saves about one pass over the whole collection. `rows` is used up.
    """
    mean = rows.mean(axis=0, dtype=float)
    rows -= mean.astype(rows.dtype)
    rows /= max(rows.max(), -rows.min()) or 1
    weights = np.random.default_rng(seed).standard_normal((count, len(rows)), rows.dtype)
    return mean, ((weights @ rows) @ rows.T @ rows).astype(float)
