"""Process-wide settings that hold while tasks run: BLAS threads, and the reuse of memory."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import OpenBLASController, ThreadpoolController

# Parameters of glibc's `mallopt`, and the largest allocation that it will serve from its heap.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, LARGEST_ON_HEAP = -1, -3, 2**25


@cache
def _eager_malloc() -> ctypes.CDLL | None:
    """glibc, if it has been told to return freed memory at once, as Dask tells its workers."""
    # Left to itself, it raises both thresholds to suit the largest allocation that it has freed.
    np.empty(LARGEST_ON_HEAP - 2**16, np.uint8)
    is_told = os.environ.get("MALLOC_TRIM_THRESHOLD_", "").isdigit()
    return ctypes.CDLL(None) if is_told and platform.libc_ver()[0] == "glibc" else None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _from_any_thread() -> Iterator[None]:
    """threadpoolctl ignores all threads but the one that last set OpenBLAS's limit."""
    OpenBLASController.clear_controlling_thread(force=True)
    yield
    OpenBLASController.clear_controlling_thread(force=True)


class _TaskSettings:
    """Holds BLAS to one thread, and lets a block reuse the memory of the block before it.

    On a Dask worker each temporary array would otherwise be mapped and faulted in anew, which
    can cost more than the arithmetic. Both settings are process-wide, so the first task in makes
    them and the last one out undoes them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                with _from_any_thread():
                    self._limit: Any = _blas().limit(limits=1)
                if libc := _eager_malloc():
                    libc.mallopt(M_MMAP_THRESHOLD, LARGEST_ON_HEAP)
                    libc.mallopt(M_TRIM_THRESHOLD, 4 * LARGEST_ON_HEAP)
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                with _from_any_thread():
                    self._limit.restore_original_limits()
                if libc := _eager_malloc():
                    libc.mallopt(M_TRIM_THRESHOLD, int(os.environ["MALLOC_TRIM_THRESHOLD_"]))


task_settings = _TaskSettings()
