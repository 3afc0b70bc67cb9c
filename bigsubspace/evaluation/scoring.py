"""The passes of a comparison that follow the subspaces: fitting the classifiers, and scoring."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigsubspace.core.subspaces.projection import Projection, Projections
from bigsubspace.engine.data.partitions import Block, Coder
from bigsubspace.engine.data.passes import feature_statistics, groups_of
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.needs import VERDICTS_HELD
from bigsubspace.engine.runtime.tasks import merge
from bigsubspace.evaluation.grid import Contest, Entry
from bigsubspace.evaluation.tally import Tally


@dataclass(frozen=True)
class Fold:
    """A fold's number in its division and in the result, its subspaces and its classifiers."""

    number: int
    place: int
    projections: list[Projection]
    entries: list[Entry]


def training_counts(table: Table, held: range, n_classes: int) -> np.ndarray:
    """The class sizes in the training set of each `held` fold. No pixel is read."""
    assert table.coder is not None
    count = partial(_count_groups, table.coder, held, n_classes)
    by_group = table.scan_sum("labels", count, *table.columns)
    return by_group[:-1].sum(axis=0) - by_group[:-2]


def _count_groups(
    coder: Coder, held: range, n_classes: int, start: int, *columns: np.ndarray
) -> np.ndarray:
    codes, folds = coder(start, *columns)
    cells = groups_of(folds, held) * n_classes + codes
    return np.bincount(cells, minlength=(len(held) + 2) * n_classes).reshape(-1, n_classes)


def fit_entries(table: Table, folds: list[Fold], n_classes: int) -> None:
    """Fit every classifier in every subspace of every fold, in one pass."""
    everything = Projections.of([each for fold in folds for each in fold.projections])
    places, wanted = [], []
    for at, fold in enumerate(folds):
        for index, entry in enumerate(fold.entries):
            if entry.width:
                first = everything.columns[at * len(fold.projections) + entry.subspace].start
                places.append((fold.entries, index))
                wanted.append(
                    (entry.empty(n_classes), fold.number, slice(first, first + entry.width))
                )
    statistics = feature_statistics(table, everything, wanted) if wanted else []
    for entries, index in reversed(places):
        entries[index] = entries[index].fitted(statistics.pop())


def score(table: Table, folds: list[Fold], contest: Contest) -> Tally:
    """Classify each fold's test images at every point, in one pass."""
    tally = table.reduce("classify", partial(_score, folds, contest))
    assert tally is not None  # Every fold tests some image.
    return tally


def _score(folds: list[Fold], contest: Contest, blocks: Iterator[Block]) -> Tally | None:
    # Features wait until there are many, since a neighbour search prepares anew for each batch.
    waiting: list[list[tuple[np.ndarray, ...]]] = [[] for _ in folds]
    stacks = [Projections.of(fold.projections) for fold in folds]
    tally, count = None, 0

    def settle() -> Tally | None:
        total = tally
        for fold, stack, pieces in zip(folds, stacks, waiting, strict=True):
            if pieces:
                features, truth, rows = map(np.concatenate, zip(*pieces, strict=True))
                pieces.clear()
                by_subspace = [features[:, columns] for columns in stack.columns]
                verdicts = contest.judge(fold.entries, by_subspace, truth)
                places = np.full(len(rows), fold.place)
                total = merge(total, Tally.of(*verdicts, truth, places, rows, contest.n_classes))
        return total

    most = max(VERDICTS_HELD // contest.n_points, 1)
    for block in blocks:
        for fold, stack, pieces in zip(folds, stacks, waiting, strict=True):
            tested = np.flatnonzero(block.folds == fold.number)
            for start in range(0, len(tested), most):
                rows = tested[start : start + most]
                if count + len(rows) > most:
                    tally, count = settle(), 0
                pieces.append((stack(block.pixels[rows]), block.codes[rows], block.start + rows))
                count += len(rows)
    return settle()
