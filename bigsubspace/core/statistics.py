"""Statistics that merge: each takes blocks with `add`, and two of a kind are joined by ``+``."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from bigsubspace.core.kernels.products import add_cross_product
from bigsubspace.core.pixels import SINGLE, as_slice, is_lopsided, reciprocal, tiles

# Up to this many classes, a dense matrix of indicators sums rows faster than a sparse one.
FEW_CLASSES = 16


def class_sums(rows: np.ndarray, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """The sum of each class's rows: of bytes exactly, and of floats in their own precision."""
    if rows.dtype == np.uint8:
        add_byte_sums(sums := np.zeros((n_classes, rows.shape[1])), rows, codes)
        return sums
    if n_classes <= FEW_CLASSES:
        return (codes == np.arange(n_classes)[:, None]).astype(rows.dtype) @ rows
    ones, starts = np.ones(len(rows), rows.dtype), np.arange(len(rows) + 1)
    return csc_array((ones, codes, starts), shape=(n_classes, len(rows))) @ rows


def add_byte_sums(sums: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> None:
    """Add each 8-bit row to its class's row of `sums`, exactly."""
    for classes, stack in class_stacks(rows, codes, rows.shape[1]):
        for start in range(0, stack.shape[1], 257):  # 257 bytes fill 16 bits exactly.
            sums[classes] += stack[:, start : start + 257].sum(axis=1, dtype=np.uint16)


def class_stacks(
    rows: np.ndarray, codes: np.ndarray, width: int
) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
    """Some classes of one size at a time, and their rows, of shape (classes, size, features).

    One NumPy call can then serve many small classes. They come in tiles, for a caller that makes
    `width` values of each.
    """
    counts = np.bincount(codes)
    if np.count_nonzero(counts) == 1:
        yield slice(len(counts) - 1, len(counts)), rows[None]
        return
    order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")
    starts = counts.cumsum() - counts
    for size in sorted(set(counts.tolist()) - {0}):
        alike = np.flatnonzero(counts == size)
        for tile in tiles(len(alike), max(width, size * rows.shape[1])):
            classes = alike[tile]
            yield as_slice(classes), rows[order[starts[classes, None] + np.arange(size)]]


@dataclass
class Means:
    """The count and mean of each class.

    Subclasses also sum products of the deviations from those means. Blocks are centred on their
    own class means and merged by Chan's update, so no large number is ever taken from another.
    """

    counts: np.ndarray
    means: np.ndarray

    @classmethod
    def empty(cls, n_classes: int, width: int) -> Self:
        """The statistics of no rows."""
        return cls(np.zeros(n_classes, np.int64), np.zeros((n_classes, width)))

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self.counts.sum())

    @property
    def mean(self) -> np.ndarray:
        """The mean of all rows."""
        return (self.counts / self.n) @ self.means

    @property
    def freedom(self) -> int:
        """n - c, the degrees of freedom within the classes that have members."""
        return self.n - int(np.count_nonzero(self.counts))

    def add(self, rows: np.ndarray, codes: np.ndarray) -> None:
        """Take in floating-point rows and their class numbers. Plain `Means` take bytes too."""
        sizes = np.bincount(codes)
        present = np.flatnonzero(sizes)
        local, counts = (np.cumsum(sizes > 0) - 1)[codes], sizes[present]
        self._add_block(rows, present, local, counts)

    def add_mapped(
        self, rows: np.ndarray, codes: np.ndarray, affine: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Of plain `Means`: take in ``affine(rows)``, by mapping only the rows' class means."""
        present, local, counts = np.unique(codes, return_inverse=True, return_counts=True)
        means = class_sums(rows, local, len(counts)) / counts[:, None]
        self._absorb(present, counts, affine(means))

    def can_spare(self, row: np.ndarray, code: int) -> bool:
        """Whether `without` would keep most of the digits of every variance."""
        count = self.counts[code]
        if count < 3:
            return False
        lost = (row - self.means[code]) ** 2 * count / (count - 1)
        return bool((lost <= 0.999 * self._squares(code)).all())

    def without(self, row: np.ndarray, code: int) -> Self:
        """These statistics with one of their rows taken out again."""
        rest = deepcopy(self)
        rest._absorb(np.array([code]), np.array([-1]), row[None])
        return rest

    def __add__(self, other: Self) -> Self:
        return deepcopy(self).__iadd__(other)

    def __iadd__(self, other: Self) -> Self:
        self._add_sums(other)
        present = np.flatnonzero(other.counts)
        self._absorb(present, other.counts[present], other.means[present])
        return self

    def _add_block(
        self, rows: np.ndarray, present: np.ndarray, local: np.ndarray, counts: np.ndarray
    ) -> None:
        """Take in rows whose classes are ``present[local]``, with `counts` of each present."""
        self._absorb(present, counts, class_sums(rows, local, len(counts)) / counts[:, None])

    def _absorb(self, present: np.ndarray, counts: np.ndarray, means: np.ndarray) -> None:
        """Merge in the counts and means of some classes, with Chan's term for each."""
        shifts, weights = self._move_means(present, counts, means)
        if weights.any():
            self._add_weighted(shifts, weights, present)

    def _move_means(
        self, present: np.ndarray, counts: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Merge in counts and means. Returns the shift and weight of each class's term."""
        classes = as_slice(present)
        before = self.counts[present]
        share = counts * reciprocal(before + counts)
        shifts = means - self.means[classes]
        self.means[classes] += shifts * share[:, None]
        self.counts[classes] += counts
        return shifts, before * share

    def _squares(self, code: int) -> np.ndarray | float:
        """The sums of squares that a row of this class is part of."""
        return np.inf

    def _add_weighted(self, shifts: np.ndarray, weights: np.ndarray, codes: np.ndarray) -> None:
        """Add ``weight * outer(shift, shift)`` for each of these distinct classes."""

    def _add_sums(self, other: Self) -> None:
        """Add the other's sums of products."""


def _centred(
    rows: np.ndarray, local: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The class means in float64, and the deviations from them in the precision of the rows."""
    means, deviations = np.zeros((len(counts), rows.shape[1])), np.empty(rows.shape, rows.dtype)
    # The first mean is rounded at the size of the rows. The second takes out what that left.
    for source in (rows, deviations):
        centres = (class_sums(source, local, len(counts)) / counts[:, None]).astype(rows.dtype)
        for tile in tiles(*rows.shape):
            each = centres if len(counts) == 1 else centres[local[tile]]
            np.subtract(source[tile], each, out=deviations[tile])
        means += centres
    return means, deviations


@dataclass
class _Spread(Means):
    """Class means, and sums of products of the deviations from them."""

    within: np.ndarray = field(default_factory=lambda: np.empty(0))

    def _add_block(
        self, rows: np.ndarray, present: np.ndarray, local: np.ndarray, counts: np.ndarray
    ) -> None:
        means, deviations = _centred(rows, local, counts)
        if len(present) <= FEW_CLASSES:
            self._add_deviations(deviations, present[local])
            self._absorb(present, counts, means)
            return
        # A class's m deviations sum to zero, so moving each by shift sqrt(weight / m) adds Chan's
        # term to their products. With a few rows to a class, it would cost more than they do.
        shifts, weights = self._move_means(present, counts, means)
        shifts *= np.sqrt(weights / counts)[:, None]
        for tile in tiles(*rows.shape):
            deviations[tile] += shifts[local[tile]]
        self._add_deviations(deviations, present[local])

    def _add_deviations(self, deviations: np.ndarray, codes: np.ndarray) -> None:
        """Add their products."""
        raise NotImplementedError

    def _add_sums(self, other: Self) -> None:
        self.within += other.within


@dataclass
class Scatter(_Spread):
    """Class means and the within-class scatter Sw, and what single precision has cost it.

    `rounding` has, for each feature, the error to expect in its sum of squares.
    """

    rounding: np.ndarray | float = 0.0

    def __post_init__(self) -> None:
        if self.within.ndim == 1:
            self.within = np.zeros((self.means.shape[1],) * 2)

    @property
    def between(self) -> np.ndarray:
        """The rows B of the between-class scatter Sb = B'B."""
        present = self.counts > 0
        return (self.means[present] - self.mean) * np.sqrt(self.counts[present])[:, None]

    @property
    def total(self) -> np.ndarray:
        """St = Sw + Sb."""
        between = self.between
        return self.within if len(between) == 1 else between.T @ between + self.within

    def scatter(self) -> "Scatter":
        """These statistics, which need no finishing."""
        return self

    def projected(self, mean: np.ndarray, axes: np.ndarray) -> "Scatter":
        """The statistics of ``(rows - mean) @ axes.T``."""
        means = (self.means - mean) @ axes.T
        rounding = (axes**2 * self.rounding).sum(axis=1)
        return replace(self, means=means, within=axes @ self.within @ axes.T, rounding=rounding)

    def _add_deviations(self, deviations: np.ndarray, codes: np.ndarray) -> None:
        if deviations.dtype == np.float32 and is_lopsided(deviations):
            deviations = deviations.astype(float)
        before = self.within.diagonal().copy()
        add_cross_product(self.within, deviations)
        if deviations.dtype == np.float32:
            self.rounding = self.rounding + SINGLE * (self.within.diagonal() - before)

    def _squares(self, code: int) -> np.ndarray:
        return self.within.diagonal()

    def _add_weighted(self, shifts: np.ndarray, weights: np.ndarray, codes: np.ndarray) -> None:
        self.within += np.dot(shifts.T * weights, shifts)

    def _add_sums(self, other: Self) -> None:
        super()._add_sums(other)
        self.rounding = self.rounding + other.rounding


@dataclass
class ClassScatters(_Spread):
    """Class means and a scatter matrix for each class. Meant for rows already projected."""

    def __post_init__(self) -> None:
        if self.within.ndim == 1:
            self.within = np.zeros((*self.means.shape, self.means.shape[1]))

    def _add_deviations(self, deviations: np.ndarray, codes: np.ndarray) -> None:
        rows = deviations.astype(float, copy=False)
        for classes, stack in class_stacks(rows, codes, self.within[0].size):
            # NumPy multiplies an array by itself as a triangle, which is slow for a few rows.
            other = stack.copy() if stack.shape[1] < stack.shape[2] else stack
            self.within[classes] += stack.mT @ other

    def _squares(self, code: int) -> np.ndarray:
        return self.within[code].diagonal()

    def _add_weighted(self, shifts: np.ndarray, weights: np.ndarray, codes: np.ndarray) -> None:
        weighted = shifts * weights[:, None]
        for tile in tiles(len(codes), self.within[0].size):
            self.within[as_slice(codes[tile])] += weighted[tile, :, None] * shifts[tile, None, :]


@dataclass
class Rows:
    """The rows themselves, in order, for a classifier that no statistic is enough for."""

    blocks: list[np.ndarray] = field(default_factory=list)
    codes: list[np.ndarray] = field(default_factory=list)

    def add(self, rows: np.ndarray, codes: np.ndarray) -> None:
        """Keep rows and their class numbers."""
        self.blocks.append(np.ascontiguousarray(rows))
        self.codes.append(codes)

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(self.blocks + other.blocks, self.codes + other.codes)

    def stacked(self) -> tuple[np.ndarray, np.ndarray]:
        """All rows as one array, and their class numbers."""
        return np.concatenate(self.blocks), np.concatenate(self.codes)
