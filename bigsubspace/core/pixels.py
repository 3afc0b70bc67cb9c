"""From stored pixels to the floating-point rows that the mathematics works on."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

DOUBLE = float(np.finfo(np.float64).eps)
SINGLE = float(np.finfo(np.float32).eps)
# Products of narrower rows are so cheap that single precision would save nothing.
NARROWEST_SINGLE = 128
# Rows of about this many values stay in a core's own cache from one operation to the next.
TILE_VALUES = 2**16
# In photographs, the weaker half of the spectrum of so many rows has a few percent of the whole.
SAMPLE_ROWS = 64
LEAST_REST = 3e-3
# Outside these sums of squares of a row, products in single precision may vanish or overflow.
SAFE_SQUARES = 1e-20, 1e30


def product_dtype(stored: np.dtype, width: int) -> np.dtype:
    """The precision of cross products: single where the pixels themselves have no more."""
    is_short = np.can_cast(stored, np.float32)
    return np.dtype(np.float32 if is_short and width >= NARROWEST_SINGLE else np.float64)


def is_lopsided(deviations: np.ndarray, squares: float | None = None) -> bool:
    """Whether a few rows or directions so outweigh the rest that single precision would drown it.

    The weaker half of the spectrum of a sample of rows stands for that rest. Rows of an extreme
    size count as lopsided too. `squares` is the sum of the squares of them all, if it is known.
    """
    if len(deviations) < SAMPLE_ROWS:
        return True
    if squares is None:
        with np.errstate(over="ignore"):
            squares = float(np.vecdot(deviations, deviations).sum(dtype=float))
    if not SAFE_SQUARES[0] < (whole := squares / len(deviations)) < SAFE_SQUARES[1]:
        return True
    sample = deviations[:: len(deviations) // SAMPLE_ROWS][:SAMPLE_ROWS].astype(float)
    rest = np.linalg.eigvalsh(sample @ sample.T)[: SAMPLE_ROWS // 2].sum() / SAMPLE_ROWS
    return rest <= LEAST_REST * whole


def tiles(rows: int, width: int, at_least: int = 1) -> list[slice]:
    """Runs of rows that fit the cache."""
    step = max(at_least, TILE_VALUES // max(width, 1))
    return [slice(start, start + step) for start in range(0, rows, step)]


@contextmanager
def unbuffered() -> Iterator[None]:
    """Within it, NumPy broadcasts along long rows directly, which is twice as fast as by a buffer.

    Operations that cast as they go are slower within it. Other threads are not affected.
    """
    with np.errstate():  # Which restores the size.
        np.setbufsize(256)
        yield


def as_slice(numbers: np.ndarray) -> np.ndarray | slice:
    """Rising numbers as a slice if they have no gap, since that indexes without a copy."""
    if len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1:
        return slice(numbers[0], numbers[-1] + 1)
    return numbers


def standardized(pixels: np.ndarray, dtype: np.dtype | type = np.float64) -> np.ndarray:
    """Each row at zero mean and unit variance. A flat row becomes zeros."""
    result = np.empty(pixels.shape, dtype)
    with unbuffered(), np.errstate(over="ignore", invalid="ignore"):
        variances = _standardize_into(result, pixels)
    if pixels.dtype.kind != "f":
        return result
    limits = np.finfo(result.dtype)
    is_sound = (variances > limits.tiny / limits.eps) & (variances < np.inf)
    if not is_sound.all():
        # Their squares overflowed or vanished. A power of two brings them near 1 without rounding.
        extreme = pixels[~is_sound]
        _, powers = np.frexp(np.abs(extreme).max(axis=1, keepdims=True))
        again = np.empty(extreme.shape, dtype)
        _standardize_into(again, np.ldexp(extreme, -powers))
        result[~is_sound] = again
    return result


def _standardize_into(result: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Fill `result`, and return the variance that each row was divided by."""
    ones, variances = np.ones(pixels.shape[1], result.dtype), np.empty(len(pixels), result.dtype)
    for tile in tiles(len(pixels), pixels.shape[1] * result.itemsize // 8):
        rows = result[tile]
        rows[...] = pixels[tile]
        if pixels.dtype != np.uint8:
            # A rounded mean would leave a flat row a hair from zero, for the division to blow up.
            rows -= rows[:, :1].copy()
        rows -= (np.vecdot(rows, ones) / len(ones))[:, None]
        variances[tile] = np.vecdot(rows, rows) / len(ones)
        rows *= reciprocal(np.sqrt(variances[tile]))[:, None]
    return variances


def sums_of_squares(pixels: np.ndarray) -> np.ndarray:
    """Of each 8-bit row, exactly."""
    kind = np.uint32 if pixels.shape[1] <= 2**16 else np.uint64
    pieces = (np.square(pixels[tile], dtype=np.uint16) for tile in tiles(*pixels.shape))
    return np.concatenate([piece.sum(axis=1, dtype=kind) for piece in pieces]).astype(np.int64)


def as_features(pixels: np.ndarray, standardize: bool = False) -> np.ndarray:
    """A float64 copy of the rows, standardized if asked."""
    return standardized(pixels) if standardize else pixels.astype(float)


def reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / values, and zero where they are zero."""
    return 1 / np.where(values == 0, np.inf, values)
