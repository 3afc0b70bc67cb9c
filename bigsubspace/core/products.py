"""The cross product X'X, on which the covariance and Gram routes spend their time."""

import platform
import threading
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from bigsubspace.core.byte_kernel import ByteKernel

BYTE_CENTRE = 128
# Centred bytes have products of at most 2^14, and float32 holds integers up to 2^24.
EXACT_ROWS = 1024
# BLAS gets through about this much n p^2 in the time that loading the integer kernel takes.
KERNEL_COST = 5 * 10**9
# A float32 sum of squares in this range has not overflowed, nor lost digits to underflow.
FLOAT32_SUMS = (2.0**-80, 2.0**126)


def add_cross_product(total: np.ndarray, rows: np.ndarray) -> None:
    """Add ``rows' rows`` to the float64 matrix `total`, in place.

    8-bit rows are first centred on `BYTE_CENTRE`; their sums are exact, and only the lower
    triangle of `total` is then meaningful. Float32 rows are multiplied in their own precision
    where its range allows, and all others in float64.
    """
    if total.shape != (rows.shape[1],) * 2:
        raise ValueError(f"rows of shape {rows.shape} do not match a total of shape {total.shape}")
    if rows.dtype != np.uint8:
        total += _float_product(rows)
    elif total.dtype == np.float64 and total.flags.carray and (kernel := _loader.kernel_for(rows)):
        kernel.add_cross_product(total, rows)
    else:
        for start in range(0, len(rows), EXACT_ROWS):
            centred = np.subtract(rows[start : start + EXACT_ROWS], BYTE_CENTRE, dtype=np.float32)
            total += centred.T @ centred


def _float_product(rows: np.ndarray) -> np.ndarray:
    if rows.dtype == np.float32:
        with np.errstate(all="ignore"):
            product = rows.T @ rows
        # The diagonal bounds every other entry. A column of zeros is small but has lost nothing.
        squares = product.diagonal()
        smallest, largest = FLOAT32_SUMS
        if (squares < largest).all() and not rows[:, squares < smallest].any():
            return product
    rows = rows.astype(np.float64, copy=False)
    return rows.T @ rows


class _KernelLoader:
    """Loads the integer kernel once this process has been given enough work to repay that.

    Both paths give the same sums, so the switch may come in the middle of a job.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._work = 0
        self._untried = platform.machine().lower() in ("x86_64", "amd64")
        self._kernel: ByteKernel | None = None

    def kernel_for(self, rows: np.ndarray) -> "ByteKernel | None":
        """The kernel, or None where BLAS should multiply these rows."""
        with self._lock:
            self._work += rows.size * rows.shape[1]
            if self._untried and self._work >= KERNEL_COST:
                self._untried = False
                self._kernel = _fastest_kernel()
        return self._kernel if rows.size else None


def _fastest_kernel() -> "ByteKernel | None":
    """None where the processor lacks the instructions or the system forbids compiling."""
    try:
        from bigsubspace.core.byte_kernel import ByteKernel, supported_instructions

        instructions = supported_instructions()
        return ByteKernel(instructions[0]) if instructions else None
    except (ImportError, OSError, RuntimeError):
        return None


_loader = _KernelLoader()
