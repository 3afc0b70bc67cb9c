"""Statistics that merge: each takes blocks with `add`, and two of a kind are joined by ``+``."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from bigsubspace.core.by_class import (
    FEW_CLASSES,
    centred,
    class_stacks,
    class_sums,
    roughly_centred,
)
from bigsubspace.core.kernels.products import KERNEL_COST, add_cross_product, centring_kernel
from bigsubspace.core.pixels import SINGLE, as_slice, is_lopsided, reciprocal, tiles
from bigsubspace.core.steps.view import View

# Once a scatter is of so many values, the job is taken to be worth compiling for.
COMPILED_VALUES = 2**21


def _classes_among(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The classes present, each row's place among them, and the count of each."""
    sizes = np.bincount(codes)
    present = np.flatnonzero(sizes)
    return present, (np.cumsum(sizes > 0) - 1)[codes], sizes[present]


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
        self._add_block(rows, *_classes_among(codes))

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
        shifts, weights = self._chan_terms(present, counts, means)
        self._move_means(present, counts, shifts)
        if weights.any():
            self._add_weighted(shifts, weights, present)

    def _chan_terms(
        self, present: np.ndarray, counts: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shift and weight of each class's term, if these counts and means were merged in."""
        before = self.counts[present]
        return means - self.means[as_slice(present)], before * (
            counts * reciprocal(before + counts)
        )

    def _move_means(self, present: np.ndarray, counts: np.ndarray, shifts: np.ndarray) -> None:
        """Merge in counts, and means that differ from the present ones by `shifts`."""
        classes = as_slice(present)
        self.counts[classes] += counts
        self.means[classes] += shifts * (counts * reciprocal(self.counts[classes]))[:, None]

    def _squares(self, code: int) -> np.ndarray | float:
        """The sums of squares that a row of this class is part of."""
        return np.inf

    def _add_weighted(self, shifts: np.ndarray, weights: np.ndarray, codes: np.ndarray) -> None:
        """Add ``weight * outer(shift, shift)`` for each of these distinct classes."""

    def _add_sums(self, other: Self) -> None:
        """Add the other's sums of products."""


@dataclass
class _Spread(Means):
    """Class means, and sums of products of the deviations from them."""

    within: np.ndarray = field(default_factory=lambda: np.empty(0))

    def _add_block(
        self, rows: np.ndarray, present: np.ndarray, local: np.ndarray, counts: np.ndarray
    ) -> None:
        self._add_centred(rows, present, local, counts, rows.dtype)

    def _add_centred(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        local: np.ndarray,
        counts: np.ndarray,
        precision: np.dtype | type,
    ) -> None:
        """`_add_block` by the exact class means, in float64 if `precision` would drown any rows."""
        means, deviations = centred(rows, local, counts, precision)
        shifts, weights = self._chan_terms(present, counts, means)
        if has_many := len(present) > FEW_CLASSES:
            # A class's m deviations sum to zero, so moving each by shift sqrt(weight / m) adds
            # Chan's term to their products. With a few rows to a class, it would cost more.
            moves = (shifts * np.sqrt(weights / counts)[:, None]).astype(precision, copy=False)
            for tile in tiles(*rows.shape):
                deviations[tile] += moves[local[tile]]
        if self._would_drown(deviations):
            del deviations
            self._add_centred(rows, present, local, counts, float)
            return
        self._add_deviations(deviations, present[local])
        self._move_means(present, counts, shifts)
        if weights.any() and not has_many:
            self._add_weighted(shifts, weights, present)

    def _would_drown(self, deviations: np.ndarray) -> bool:
        """Whether their products, in their own precision, would lose the weaker directions."""
        return False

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

    def add_single(self, pixels: np.ndarray, codes: np.ndarray, view: View) -> None:
        """Take in `prepared` rows, finished in float32: those of a few classes in one sweep."""
        finish = partial(view.finished, dtype=np.float32, copy=False)
        present, local, counts = _classes_among(codes)
        if len(present) > FEW_CLASSES:
            self._add_block(finish(pixels), present, local, counts)
            return
        # The kernel rounds in its own way, so its use follows from these rows alone.
        is_large = (self.n + len(pixels)) * pixels.shape[1] >= COMPILED_VALUES
        kernel = centring_kernel(KERNEL_COST) if is_large else None
        centres, excess, deviations, squares = roughly_centred(pixels, view, local, counts, kernel)
        if is_lopsided(deviations, squares):
            del deviations
            self._add_centred(finish(pixels), present, local, counts, float)
            return
        self._add_deviations(deviations, present[local])
        shifts, weights = self._chan_terms(present, counts, centres + excess)
        self._move_means(present, counts, shifts)
        # What the rough centres added comes out again, in one update with Chan's terms.
        self._add_weighted(np.vstack([shifts, excess]), np.append(weights, -counts), present)

    def _would_drown(self, deviations: np.ndarray) -> bool:
        return deviations.dtype == np.float32 and is_lopsided(deviations)

    def _add_deviations(self, deviations: np.ndarray, codes: np.ndarray) -> None:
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
