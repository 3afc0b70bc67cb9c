"""The Krylov route: principal components by iteration, with one pass for each step."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import TypeVar

import numpy as np

from bigsubspace.core.kernels.products import KERNEL_COST, Rounded, weighted_kernel
from bigsubspace.core.linalg.eigen import finite_trace, fix_signs
from bigsubspace.core.linalg.krylov import (
    BASIS_BLOCKS,
    Iteration,
    block_size,
    complement,
    completed_against,
)
from bigsubspace.core.linalg.krylov_product import (
    Multiplier,
    ProductAccumulator,
    ProductSums,
    sketch,
)
from bigsubspace.core.rules.protocol import Limit
from bigsubspace.core.statistics import Means, Scatter
from bigsubspace.core.steps.view import Arithmetic, View
from bigsubspace.core.subspaces.pca import check_enough, components_for
from bigsubspace.core.subspaces.projection import Projection
from bigsubspace.core.subspaces.protocol import Found, Subspace
from bigsubspace.engine.costs import RATES, Need, pass_need, streaming_bytes
from bigsubspace.engine.data.partitions import Block
from bigsubspace.engine.data.passes import TrainingSet, trains
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.routes.principal import PrincipalRoute, Search
from bigsubspace.engine.routes.protocol import Assignment, solve_each
from bigsubspace.errors import ResourceError, TooFewImagesError

# A fraction of the variance is first sought among this many components, then twice as many.
FIRST_GUESS = 32
# Below this tolerance, single-precision products are not worth starting with.
FINEST_SINGLE = 1e-5
USUAL_STEPS, MOST_STEPS = 6, 100
# Vectors drop out as they converge, so a step multiplies about this share of a block.
USUAL_SHARE = 0.65
# Rounding to 16 bits turns an axis by about 2e-5, which is nothing beside a tolerance above this.
FINEST_ROUNDED = 5e-4
# Among fewer images, the rounding of their scores to 16 bits seldom averages out.
FEWEST_ROUNDED = 10_000
# Beside its basis and their products, a step holds so many blocks: vectors, errors and their like.
STEP_BLOCKS = 5

T = TypeVar("T")
# Work that yields each product which it needs, is sent its sums, and ends with a T.
Steps = Generator[Multiplier, ProductSums, T]


class KrylovRoute(PrincipalRoute):
    """Iterates for each training set, and lets all of them share each pass."""

    name = "krylov"
    is_exact = False
    _started: tuple[np.ndarray, np.ndarray] | None = None

    def obstacle(self) -> str | None:
        n, p, _ = self.shape
        for method in self.methods:
            if method.principal_size(self.shape) is None:
                return (
                    f"The Krylov route finds only leading principal components, and {method!r} "
                    "does not work inside them. Choose another solver."
                )
            if method.is_principal and method.n_components is None:
                return (
                    f"{n:,} images of {p:,} pixels take the Krylov route, which cannot find every "
                    "component. Give n_components a number."
                )
        return None

    def need(self, at_once: int, batches: int) -> Need:
        table, p = self.sized_table, self.view.width
        sizes = {self._size(method) for method in self.methods}
        counts = [size for size in sizes if isinstance(size, int)]
        searches = at_once * (len(sizes) - len(counts) + bool(counts))
        guess = max(FIRST_GUESS, self.most_components) if len(counts) < len(sizes) else 0
        rows = block_size(max([guess, *counts]), p)
        block, basis_rows = 8 * rows * p, min(BASIS_BLOCKS * rows, p)
        in_integers = self._arithmetic.is_exact and len(table) >= FEWEST_ROUNDED
        rate = RATES[2 if in_integers else self._arithmetic.precision.itemsize]
        step = pass_need(
            table.for_partials(searches * block),
            partial=searches * block,
            scratch=streaming_bytes(table, self.view, rows) + block / 2,
            seconds=len(table) * (searches * 2 * p * rows * USUAL_SHARE / rate + self.view.seconds),
            model=searches * block / 2,
        )
        basis_and_products, small_matrices = 2 * 8 * basis_rows * p, 2 * 8 * basis_rows**2
        start_and_vectors = (1 + 2 * searches) * block
        held = searches * (basis_and_products + small_matrices) + start_and_vectors
        side_by_side = min(searches, table.resources.threads)
        algebra = Need.on_client(
            searches * block + side_by_side * (STEP_BLOCKS * block + 2 * small_matrices),
            searches * 2 * rows * basis_rows * p * USUAL_SHARE / RATES[8],
        )
        iterating = step.then(algebra).holding(client=held).times(USUAL_STEPS)
        inside = self._inside_need(table, at_once).holding(client=searches * block)
        return iterating.then(inside).times(batches).then(self._class_means_need())

    def subspaces(self, table: Table, assignments: list[Assignment]) -> list[list[Found]]:
        table = table.over(self.images)
        found = self._solve_inside(table, assignments)
        if self._bands:
            self.class_means = np.empty((self.n_classes, self.view.width))
            for band in self._bands:
                step = partial(_class_means, self.view, band, self.n_classes)
                self.class_means[:, band] = (
                    table.for_partials(self._band_bytes).reduce("means", step).means
                )
                self.passes += 1
        return found

    @property
    def _arithmetic(self) -> Arithmetic:
        return self.view.arithmetic(self.images.dtype)

    @property
    def _bands(self) -> list[slice]:
        """The runs of pixels whose class means a fit finds in turn, each within a task's memory."""
        if self.job.folds or self.n_classes == 1:
            return []
        resources, p = self.job.table.resources, self.view.width
        room = resources.thread_memory / 32
        width = ceil(p / ceil(8 * self.n_classes * p / room))
        return [slice(start, min(start + width, p)) for start in range(0, p, width)]

    @property
    def _band_bytes(self) -> int:
        return 8 * self.n_classes * self._bands[0].stop

    def _class_means_need(self) -> Need:
        if not self._bands:
            return Need()
        table = self.sized_table.for_partials(self._band_bytes)
        scratch = streaming_bytes(table, self.view)
        one = pass_need(table, partial=self._band_bytes, scratch=scratch, seconds=0)
        return one.times(len(self._bands)).holding(client=8 * self.n_classes * self.view.width)

    def _principal(self, table: Table, searches: list[Search]) -> list[Found]:
        arithmetic = self._arithmetic
        dtype = arithmetic.precision if self.job.tol >= FINEST_SINGLE else np.dtype(float)
        states = [_Search(self, training, wanted, dtype) for training, wanted in searches]
        rows = [block_size(each.k, self.view.width) for each in states]
        table = table.for_partials(8 * self.view.width * sum(rows))
        mean, start = self._start(table, max(rows), dtype)
        running = [each.run(mean, start[:count]) for each, count in zip(states, rows, strict=True)]
        return self._in_step(table, [each.training.fold for each in states], running)

    def _start(self, table: Table, count: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """A rough mean and so many rough axes, of all the images.

        Every fold starts from them, and then converges on its own rows, so none learns from the
        images that it is tested on.
        """
        if self._started is None or len(self._started[1]) < count:
            found = table.reduce("sketch", partial(_sketch, self.view, dtype, self.job.seed, count))
            directions = completed_against(found.directions, found.directions[:0])
            self._started = found.total / found.n, directions
        return self._started

    def _in_step(
        self, table: Table, folds: list[int | None], searches: list["Steps[Subspace]"]
    ) -> list[Found]:
        """Run the searches to their ends, with one pass for the next product of them all."""
        found: dict[int, Found] = {}
        answers: dict[int, ProductSums | None] = dict.fromkeys(range(len(searches)))
        while True:
            waiting = list(answers)
            outcomes = solve_each(lambda at: _advance(searches[at], answers.pop(at)), waiting, 0)
            asked = {
                at: x for at, x in zip(waiting, outcomes, strict=True) if isinstance(x, Multiplier)
            }
            found |= {
                at: x
                for at, x in zip(waiting, outcomes, strict=True)
                if not isinstance(x, Multiplier)
            }
            if not asked:
                return [found[at] for at in range(len(searches))]
            step = partial(_multiply, self.view, [(folds[at], each) for at, each in asked.items()])
            answers.update(zip(asked, table.reduce("krylov", step), strict=True))
            self.passes += 1

    def _score_scatters(
        self, table: Table, principals: list[tuple[TrainingSet, Subspace]]
    ) -> list[Scatter]:
        self.passes += 1
        wanted = []
        for training, each in principals:
            axes = each.components[: each.rank]
            if self._is_rounded(training, axes) and self.job.tol >= FINEST_ROUNDED:
                # They move by far less than `tol`, and the kernel's scores on them are exact.
                rounded = Rounded.of(axes)
                axes[...] = rounded.values
                wanted.append((training.fold, partial(_byte_scores, rounded, each.mean)))
            else:
                wanted.append((training.fold, Projection(each.mean, axes, self.view.remainder)))
        return table.reduce(
            "project", partial(_score_scatters, self.view, self.job.n_classes, wanted)
        )

    def _is_rounded(self, training: TrainingSet, axes: np.ndarray) -> bool:
        """Whether it pays to round these axes for the integer kernel."""
        is_large = training.n >= FEWEST_ROUNDED and 8 * training.n * axes.size >= KERNEL_COST
        return is_large and self._arithmetic.is_exact


@dataclass(frozen=True)
class _Sketch:
    """Summed over some partitions: a number of rows, their sum, and directions to start from."""

    n: int
    total: np.ndarray
    directions: np.ndarray

    def __add__(self, other: "_Sketch") -> "_Sketch":
        return _Sketch(
            self.n + other.n, self.total + other.total, self.directions + other.directions
        )


class _Search:
    """One training set's iteration. It yields each product that it needs, and is sent its sums."""

    def __init__(
        self, route: KrylovRoute, training: TrainingSet, wanted: int | float, dtype: np.dtype
    ) -> None:
        self.route, self.training, self.wanted, self.dtype = route, training, wanted, dtype
        self.most = min(training.n, route.view.width)
        self.k = min(wanted if isinstance(wanted, int) else FIRST_GUESS, self.most)
        self.iteration = Iteration(route.job.tol, MOST_STEPS)
        self.trace: float | None = None
        self.has_drifted = False

    def run(self, mean: np.ndarray, start: np.ndarray) -> Steps[Subspace]:
        n, k, wanted, room = self.training.n, self.k, self.wanted, self.route.most_components
        check_enough(n)
        self.mean = mean
        while True:
            values, vectors = yield from self._converge(start, k)
            assert self.trace is not None
            rank = min(int(np.count_nonzero(values)), n - 1)
            if isinstance(wanted, int):
                break
            needed = components_for(wanted, values, self.trace)
            if needed <= k or rank < k or k == self.most:
                k = max(min(needed, rank), 1)
                break
            if k >= room:
                raise ResourceError(
                    f"{k:,} components hold {values.sum() / self.trace:.1%} of the variance, and "
                    f"there is no memory for more. Ask for less than {wanted:.1%}, or add memory."
                )
            k = min(2 * k, self.most, room)
            spare = complement(vectors, block_size(k, len(self.mean)) - len(vectors))
            start = np.concatenate([vectors, spare])
        variances, variance = values[:k] / (n - 1), self.trace / (n - 1)
        found = Subspace(self.mean, fix_signs(vectors[:k]), variances, variance, min(rank, k))
        return replace(found, residuals=self.iteration.residuals[:k])

    def _converge(self, start: np.ndarray, k: int) -> Steps[tuple[np.ndarray, np.ndarray]]:
        steps, answer = self.iteration.solve(start, k, self.dtype), None
        while True:
            try:
                axes, dtype = steps.send(answer)  # type: ignore[arg-type]
            except StopIteration as stop:
                return stop.value
            answer = None  # It is large, and the pass is a long wait.
            answer = yield from self._multiply(axes, dtype)

    def _multiply(self, axes: np.ndarray, dtype: np.dtype) -> Steps[tuple[np.ndarray, np.ndarray]]:
        may_round = dtype == np.float32 and not self.has_drifted
        in_integers = may_round and self.route._is_rounded(self.training, axes)
        multiplier = Multiplier(
            Rounded.of(axes) if in_integers else axes.astype(dtype),
            self.mean.astype(dtype),
            self.route.view.standardizes,
            wants_squares=self.trace is None,
        )
        sums = yield multiplier
        if sums.has_drifted:
            self.has_drifted = True
            return (yield from self._multiply(axes, dtype))
        self.mean, trace, axes, products = multiplier.centre(sums)
        if self.trace is None:
            self.trace = finite_trace(np.array([[trace]]))
        return axes, products


def _advance(search: Steps[Subspace], sums: ProductSums | None) -> Multiplier | Found:
    """The next product that a search needs, or its end."""
    try:
        return search.send(sums)  # type: ignore[arg-type]
    except StopIteration as stop:
        return stop.value
    except TooFewImagesError as error:
        return Limit(0, str(error))


def _sketch(view: View, dtype: np.dtype, seed: int, count: int, blocks: Iterator[Block]) -> _Sketch:
    """From the first block of a partition. The rest is not read."""
    block = next(blocks)
    mean, directions = sketch(view.rows(block.pixels, dtype), count, [seed, block.start])
    return _Sketch(len(block.pixels), len(block.pixels) * mean, directions)


def _byte_scores(axes: Rounded, mean: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    if not (kernel := weighted_kernel(KERNEL_COST)):
        return Projection(mean, axes.values)(pixels)
    scores = np.zeros((len(axes.units), len(pixels)))
    axes.add_product(kernel, scores, pixels.T)
    return scores.T  # They lack a constant, which no scatter or discriminant can see.


def _score_scatters(
    view: View,
    n_classes: int,
    wanted: list[tuple[int | None, Callable[[np.ndarray], np.ndarray]]],
    blocks: Iterator[Block],
) -> list[Scatter | None]:
    scatters: list = [None] * len(wanted)
    for block in blocks:
        prepared = view.prepared(block.pixels)
        for at, (fold, project) in enumerate(wanted):
            if len(codes := block.codes[rows := trains(block.folds, fold)]):
                scores = np.ascontiguousarray(project(prepared[rows]))
                scatters[at] = scatters[at] or Scatter.empty(n_classes, scores.shape[1])
                scatters[at].add(scores, codes)
    return scatters


def _multiply(
    view: View, requests: list[tuple[int | None, Multiplier]], blocks: Iterator[Block]
) -> list[ProductSums]:
    accumulators = [(fold, ProductAccumulator(multiplier)) for fold, multiplier in requests]
    for block in blocks:
        prepared = view.prepared(block.pixels)
        for fold, accumulator in accumulators:
            if len(own := prepared[trains(block.folds, fold)]):
                accumulator.add(own)
    return [accumulator.finished() for _, accumulator in accumulators]


def _class_means(view: View, band: slice, n_classes: int, blocks: Iterator[Block]) -> Means:
    means = Means.empty(n_classes, band.stop - band.start)
    for block in blocks:
        is_exact = view.arithmetic(block.pixels.dtype).is_exact
        means.add((view.prepared if is_exact else view.rows)(block.pixels)[:, band], block.codes)
    return means
