"""What one pass of the Krylov route sums: X'(XQ), fused, and the moments that centre it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bigsubspace.core.pixels import standardized, tiles


@dataclass(frozen=True)
class Multiplier:
    """Sums over rows x - shift: their number, their sum, their squares, and Q x x'.

    The shift is near the mean, so that the exact centring in `centre` cancels little.
    """

    axes: np.ndarray
    shift: np.ndarray
    standardize: bool
    wants_squares: bool

    def __call__(self, blocks: Iterable[np.ndarray]) -> list:
        """The three sums over these blocks. The last row of the array is the plain sum."""
        n, squares, products = 0, 0.0, np.zeros((len(self.axes) + 1, len(self.shift)))
        room = np.empty((0, len(self.shift)), self.axes.dtype)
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
            np.matmul(rows, self.axes.T, out=scores[:, :-1])
            products += scores.T @ rows
            n += len(rows)
        return [n, squares, products]

    def centre(self, sums: list) -> tuple[np.ndarray, float, np.ndarray]:
        """The mean, the trace of St, and Q St."""
        n, squares, products = sums
        excess = products[-1] / n
        centred = products[:-1] - np.outer(n * (self.axes @ excess), excess)
        return self.shift + excess, squares - n * float(excess @ excess), centred


def sketch(rows: np.ndarray, count: int, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a sample, and `count` random directions drawn toward its principal axes.

    Starting from them saves about one pass over the whole collection. `rows` is used up.
    """
    mean = rows.mean(axis=0, dtype=float)
    rows -= mean.astype(rows.dtype)
    rows /= max(rows.max(), -rows.min()) or 1
    weights = np.random.default_rng(seed).standard_normal((count, len(rows)), rows.dtype)
    return mean, ((weights @ rows) @ rows.T @ rows).astype(float)
