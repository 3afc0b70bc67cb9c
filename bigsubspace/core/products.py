"""The cross product X'X, on which the covariance and Gram routes spend their time."""

import numpy as np

BYTE_CENTRE = 128
# Centred bytes have products of at most 2^14, and float32 holds integers up to 2^24.
EXACT_ROWS = 1024


def add_cross_product(total: np.ndarray, rows: np.ndarray) -> None:
    """Add ``rows' rows`` to the float64 matrix `total`, in place.

    Floating-point rows are multiplied in their own precision. 8-bit rows are first centred on
    `BYTE_CENTRE`; their sums are exact, and only the lower triangle of `total` is then meaningful.
    """
    if rows.dtype != np.uint8:
        total += rows.T @ rows
        return
    for start in range(0, len(rows), EXACT_ROWS):
        centred = np.subtract(rows[start : start + EXACT_ROWS], BYTE_CENTRE, dtype=np.float32)
        total += centred.T @ centred
