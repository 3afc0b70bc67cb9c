"""Training sets, and the pass that gathers statistics of features for any number of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigsubspace.core.rules.protocol import Accumulator
from bigsubspace.engine.data.partitions import Block, Coder
from bigsubspace.engine.data.tables import Table

# Fold numbers other than those of a test set.
ALWAYS_TRAIN = -1
UNUSED = -2


@dataclass(frozen=True)
class TrainingSet:
    """The rows in use outside one fold, or all rows for None, and the size of each class there."""

    fold: int | None
    counts: np.ndarray

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self.counts.sum())


def trains(folds: np.ndarray, fold: int | None) -> np.ndarray | slice:
    """The rows that train `fold`; all of them for None."""
    return slice(None) if fold is None else (folds != fold) & (folds != UNUSED)


def groups_of(folds: np.ndarray, held: range) -> np.ndarray:
    """Each row's place among the `held` folds; then come other training rows, and the unused."""
    inside = (folds >= held.start) & (folds < held.stop)
    return np.where(inside, folds.astype(np.intp) - held.start, len(held) + (folds == UNUSED))


def training_sets(table: Table, held: range, n_classes: int) -> list[TrainingSet]:
    """The training set of each of the `held` folds. No pixel is read."""
    assert table.coder is not None
    count = partial(_count_groups, table.coder, held, n_classes)
    by_group = table.scan_sum("labels", count, *table.columns)
    return list(map(TrainingSet, held, by_group[:-1].sum(axis=0) - by_group[:-2]))


def _count_groups(
    coder: Coder, held: range, n_classes: int, start: int, *columns: np.ndarray
) -> np.ndarray:
    codes, folds = coder(start, *columns)
    cells = groups_of(folds, held) * n_classes + codes
    return np.bincount(cells, minlength=(len(held) + 2) * n_classes).reshape(-1, n_classes)


@dataclass(frozen=True)
class Statistic:
    """An accumulator to fill with some `columns` of the features, from the rows that train `fold`.

    `empty` makes a new one.
    """

    empty: Callable[[], Accumulator]
    fold: int | None
    columns: range


def feature_statistics(
    table: Table, features: Callable[..., np.ndarray], wanted: Sequence[Statistic]
) -> list[Any]:
    """The filled accumulators, from one pass. `features` takes a block's pixels, then `beside`."""
    return table.reduce("project", partial(_feature_statistics, features, wanted)) if wanted else []


def _feature_statistics(
    features: Callable[..., np.ndarray], wanted: Sequence[Statistic], blocks: Iterator[Block]
) -> list[Accumulator]:
    accumulators = [each.empty() for each in wanted]
    for block in blocks:
        values = features(block.pixels, *block.beside)
        for accumulator, each in zip(accumulators, wanted, strict=True):
            rows = trains(block.folds, each.fold)
            if len(codes := block.codes[rows]):
                accumulator.add(values[rows, each.columns.start : each.columns.stop], codes)
    return accumulators
