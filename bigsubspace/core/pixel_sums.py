"""Scatter statistics of whole images: exact integer sums, wherever the pixels allow."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bigsubspace.core.kernels.products import BYTE_CENTRE, add_cross_product
from bigsubspace.core.linalg.eigen import STRIP_ROWS, mirror_lower
from bigsubspace.core.pixels import reciprocal
from bigsubspace.core.statistics import Scatter, add_byte_sums
from bigsubspace.errors import InputError


@dataclass
class ByteSums:
    """Integer sums of 8-bit rows, the same to the last bit in any order. They hold 10^11 rows.

    `sums` are of the rows as they are, and the lower triangle of `cross` is of the rows less
    `BYTE_CENTRE`.
    """

    counts: np.ndarray
    sums: np.ndarray
    cross: np.ndarray

    @classmethod
    def empty(cls, n_classes: int, width: int) -> Self:
        """The sums of no rows."""
        counts = np.zeros(n_classes, np.int64)
        return cls(counts, np.zeros((n_classes, width)), np.zeros((width, width)))

    @property
    def means(self) -> np.ndarray:
        """The mean row of each class."""
        return self.sums * reciprocal(self.counts)[:, None]

    def add(self, rows: np.ndarray, codes: np.ndarray) -> None:
        """Take in 8-bit rows and their class numbers."""
        self.counts += np.bincount(codes, minlength=len(self.counts))
        add_byte_sums(self.sums, rows, codes)
        add_cross_product(self.cross, rows)

    def __add__(self, other: Self) -> Self:
        return deepcopy(self).__iadd__(other)

    def __iadd__(self, other: Self) -> Self:
        self.counts += other.counts
        self.sums += other.sums
        self.cross += other.cross
        return self

    def scatter(self) -> Scatter:
        """Centre the sums. Only because they are exact may that be done by subtraction."""
        n, total = self.counts.sum(), self.sums.sum(axis=0)
        weights = reciprocal(self.counts)[:, None]
        # Moving the origin to the whole numbers nearest the mean keeps every term an integer,
        # and leaves only small ones for the one step that rounds.
        origin = np.rint(total / max(n, 1))
        step, old = origin - BYTE_CENTRE, total - n * BYTE_CENTRE
        sums = self.sums - self.counts[:, None] * origin
        left = np.concatenate([[step, n * step - old], -sums])
        right = np.concatenate([[-old, step], sums * weights])
        within = np.empty_like(self.cross)
        for start in range(0, len(within), STRIP_ROWS):  # Only the lower triangle is worked out.
            strip, known = slice(start, start + STRIP_ROWS), slice(start + STRIP_ROWS)
            # The first two terms are whole numbers, which cancel exactly before anything rounds.
            whole = left[:2, strip].T @ right[:2, known] + self.cross[strip, known]
            np.add(whole, left[2:, strip].T @ right[2:, known], out=within[strip, known])
        mirror_lower(within)
        return Scatter(self.counts, self.means, within)


def joined(
    first: ByteSums | Scatter, its_classes: np.ndarray, second: ByteSums | Scatter, more: np.ndarray
) -> tuple[Any, np.ndarray]:
    """The merge of statistics that number different classes, and the classes of the result."""
    if (its_classes.dtype.kind in "biuf") != (more.dtype.kind in "biuf"):
        raise InputError("The labels of one batch are numbers and of another text. Use one type.")
    classes = np.union1d(its_classes, more)
    if type(first) is not type(second):
        first, second = first.scatter(), second.scatter()

    def renumbered(statistics: Any, own: np.ndarray) -> Any:
        by_class = {}
        for name in ("counts", "sums" if isinstance(statistics, ByteSums) else "means"):
            values = getattr(statistics, name)
            by_class[name] = np.zeros((len(classes), *values.shape[1:]), values.dtype)
            by_class[name][np.searchsorted(classes, own)] = values
        return replace(statistics, **by_class)

    return renumbered(first, its_classes) + renumbered(second, more), classes


# What the scatter pass sums: integers where the view's arithmetic is exact, and floats elsewhere.
PixelSums = ByteSums | Scatter
