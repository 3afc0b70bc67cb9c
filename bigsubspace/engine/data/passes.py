"""The passes over rows that gather statistics, for one fit or for several folds at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bigsubspace.core.pixel_sums import ByteSums, PixelScatter
from bigsubspace.core.rules.protocol import Accumulator
from bigsubspace.core.statistics import Scatter
from bigsubspace.engine.data.partitions import Block
from bigsubspace.engine.data.tables import Table

# Fold numbers other than those of a test set.
ALWAYS_TRAIN = -1
UNUSED = -2


def trains(folds: np.ndarray, fold: int | None) -> np.ndarray | slice:
    """The rows that train `fold`; all of them for None."""
    return slice(None) if fold is None else (folds != fold) & (folds != UNUSED)


def groups_of(folds: np.ndarray, held: range) -> np.ndarray:
    """Each row's place among the `held` folds; then come other training rows, and the unused."""
    inside = (folds >= held.start) & (folds < held.stop)
    return np.where(inside, folds.astype(np.intp) - held.start, len(held) + (folds == UNUSED))


def scatter_by_group(
    table: Table, n_classes: int, standardize: bool, held: range = range(0)
) -> list[ByteSums | Scatter | None]:
    """Scatter statistics for each of the `groups_of`, in one pass. None where one has no rows."""
    kind = PixelScatter(table.images.dtype, table.images.width, n_classes, standardize)
    table = table.for_partials(8 * kind.width * (kind.width + n_classes) * (len(held) + 1))
    return table.reduce("scatter", partial(_scatter_by_group, kind, held))


def _scatter_by_group(kind: PixelScatter, held: range, blocks: Iterator[Block]) -> list[Any]:
    sums: list[Any] = [None] * (len(held) + 2)
    for block in blocks:
        groups = groups_of(block.folds, held)
        codes = block.codes if kind.n_classes > 1 else np.zeros_like(block.codes)
        present = np.flatnonzero(np.bincount(groups))
        for group in present:
            rows = groups == group if len(present) > 1 else slice(None)
            sums[group] = sums[group] or kind.empty()
            sums[group].add(kind.rows(block.pixels[rows]), codes[rows])
    return sums


def feature_statistics(
    table: Table,
    features: Callable[[np.ndarray], np.ndarray],
    wanted: Sequence[tuple[Callable[[], Accumulator], int | None, slice]],
    name: str = "project",
) -> list[Any]:
    """Statistics of the images' features, any number of them in one pass.

    Each is `wanted` as a maker of its accumulator, the fold it trains, and its columns.
    """
    return table.reduce(name, partial(_feature_statistics, features, wanted))


def _feature_statistics(
    features: Callable[[np.ndarray], np.ndarray], wanted: Sequence[Any], blocks: Iterator[Block]
) -> list[Accumulator]:
    accumulators = [empty() for empty, _, _ in wanted]
    for block in blocks:
        values = features(block.pixels)
        for accumulator, (_, fold, columns) in zip(accumulators, wanted, strict=True):
            rows = trains(block.folds, fold)
            if len(codes := block.codes[rows]):
                accumulator.add(values[rows, columns], codes)
    return accumulators
