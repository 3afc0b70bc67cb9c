"""The Krylov route: principal components from one fused pass for each step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bigsubspace.core.kernels.products import KERNEL_COST, Rounded
from bigsubspace.core.linalg.eigen import fix_signs
from bigsubspace.core.linalg.krylov import Iteration, block_size, complement
from bigsubspace.core.linalg.krylov_product import Multiplier, sketch
from bigsubspace.core.pixels import product_dtype, standardized
from bigsubspace.core.subspaces.pca import check_enough, components_for, finite_trace
from bigsubspace.core.subspaces.projection import Subspace
from bigsubspace.engine.data.partitions import Block
from bigsubspace.engine.data.passes import trains
from bigsubspace.engine.data.tables import Table
from bigsubspace.errors import ResourceError

# A fraction of the variance is first sought among this many components, then twice as many.
FIRST_GUESS = 32
# Below this tolerance, single-precision products are not worth starting with.
FINEST_SINGLE = 1e-5
MOST_STEPS = 100
# Among fewer images, the rounding of their scores to 16 bits seldom averages out.
FEWEST_ROUNDED = 10_000


@dataclass
class KrylovRoute:
    """PCA of the `n` rows that train `fold`, or of all rows."""

    table: Table
    n: int
    standardize: bool
    tol: float
    seed: int
    fold: int | None = None
    iteration: Iteration = field(init=False)
    _mean: np.ndarray = field(init=False)
    passes: int = 0
    _trace: float | None = None
    _has_drifted: bool = False

    def __post_init__(self) -> None:
        self.iteration = Iteration(self._multiply, self.tol, MOST_STEPS)

    def principal(self, wanted: int | float, room: int) -> Subspace:
        """So many components, or this fraction of the variance in at most `room` components."""
        check_enough(self.n)
        images = self.table.images
        most = min(self.n, images.width)
        k = min(wanted if isinstance(wanted, int) else FIRST_GUESS, most)
        dtype = product_dtype(images.dtype, images.width)
        dtype = dtype if self.tol >= FINEST_SINGLE else np.dtype(float)
        step = partial(_sketch, block_size(k, images.width), dtype, *self._settings, self.seed)
        table = self.table.for_partials(8 * block_size(k, images.width) * images.width)
        samples, means, start = table.reduce("sketch", step) or []
        self._mean = means / samples
        while True:
            values, vectors = self.iteration.solve(start, k, dtype)
            assert self._trace is not None
            rank = min(int(np.count_nonzero(values)), self.n - 1)
            if isinstance(wanted, int):
                break
            needed = components_for(wanted, values, self._trace)
            if needed <= k or rank < k or k == most:
                k = max(min(needed, rank), 1)
                break
            if k >= room:
                raise ResourceError(
                    f"{k:,} components hold {values.sum() / self._trace:.1%} of the variance, and "
                    f"there is no memory for more. Ask for less than {wanted:.1%}, or add memory."
                )
            k = min(2 * k, most, room)
            spare = complement(vectors, block_size(k, images.width) - len(vectors))
            start = np.concatenate([vectors, spare])
        variances, variance = values[:k] / (self.n - 1), self._trace / (self.n - 1)
        return Subspace(self._mean, fix_signs(vectors[:k]), variances, variance, min(rank, k))

    @property
    def _settings(self) -> tuple[bool, int | None]:
        return self.standardize, self.fold

    def _multiply(self, axes: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        is_first = self._trace is None
        is_bytes = self.table.images.dtype == np.uint8 and not self.standardize
        is_large = self.n >= FEWEST_ROUNDED and 8 * self.n * axes.size >= KERNEL_COST
        in_integers = is_bytes and is_large and dtype == np.float32 and not self._has_drifted
        factor = Rounded.of(axes) if in_integers else axes.astype(dtype)
        multiplier = Multiplier(factor, self._mean.astype(dtype), self.standardize, is_first)
        table = self.table.for_partials(8 * axes.size)
        sums = table.reduce("krylov", partial(_multiply, multiplier, self.fold))
        self.passes += 1
        if multiplier.has_drifted(sums):
            self._has_drifted = True
            return self._multiply(axes, dtype)
        self._mean, trace, axes, products = multiplier.centre(sums)
        if is_first:
            self._trace = finite_trace(np.array([[trace]]))
        return axes, products


def _training_pixels(blocks: Iterator[Block], fold: int | None) -> Iterator[tuple[int, np.ndarray]]:
    for block in blocks:
        if len(pixels := block.pixels[trains(block.folds, fold)]):
            yield block.start, pixels


def _sketch(
    count: int,
    dtype: np.dtype,
    standardize: bool,
    fold: int | None,
    seed: int,
    blocks: Iterator[Block],
) -> list | None:
    """A mean and a starting block from the first block of a partition. The rest is not read."""
    for start, pixels in _training_pixels(blocks, fold):
        rows = standardized(pixels, dtype) if standardize else pixels.astype(dtype)
        mean, directions = sketch(rows, count, [seed, start])
        return [len(rows), len(rows) * mean, directions]
    return None


def _multiply(multiplier: Multiplier, fold: int | None, blocks: Iterator[Block]) -> list:
    return multiplier(pixels for _, pixels in _training_pixels(blocks, fold))
