"""The pass that classifies each fold's test images at every point."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigsubspace.core.subspaces.projection import Projections
from bigsubspace.engine.costs import RATES, Need, pass_need, streaming_bytes
from bigsubspace.engine.data.partitions import Block
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.jobs import Pairing
from bigsubspace.engine.runtime.tasks import merge
from bigsubspace.engine.training import Trainer
from bigsubspace.evaluation.grid import BYTES_PER_VERDICT, VERDICTS_HELD, count_points, judge
from bigsubspace.evaluation.tally import Tally


@dataclass(frozen=True)
class FoldModels:
    """What a task needs to test one fold.

    Attributes
    ----------
    number, place : int
        The fold's number in the table, and its place in the result.
    """

    number: int
    place: int
    projections: Projections
    pairings: list[Pairing]


def score(table: Table, folds: list[FoldModels], n_classes: int) -> Tally:
    """The tally of these folds, from one pass."""
    tally = table.reduce("classify", partial(_score, folds, n_classes))
    assert tally is not None  # Every fold tests some image.
    return tally


def scoring_need(trainer: Trainer) -> Need:
    """What one such pass takes."""
    table, c, points = (
        trainer.sized_table,
        trainer.job.n_classes,
        count_points(trainer.job.pairings),
    )
    n, (scores, rules) = len(table), trainer.model_bytes(len(table))
    axes = 8 * scores * trainer.row_width
    tally = 8 * points**2 + 16 * points * min(n, c * c)
    verdicts = (BYTES_PER_VERDICT + 16 * scores / points) * min(VERDICTS_HELD, points * n)
    # A rule lays its numbers out anew for its products, and keeps that copy.
    layouts = trainer.at_once * rules
    need = pass_need(
        table,
        partial=tally,
        scratch=streaming_bytes(table, trainer.widest_view, scores) + verdicts + rules,
        seconds=n * (c * points * 1e-9 + axes / 8 / RATES[8] + trainer.step_seconds),
        model=trainer.at_once * (rules + 2 * axes) + layouts,
    )
    return trainer.on_rows(need)


def _score(folds: list[FoldModels], n_classes: int, blocks: Iterator[Block]) -> Tally | None:
    # Scores wait until there are many, since a neighbour search prepares anew for each batch.
    waiting: list[list[tuple[np.ndarray, ...]]] = [[] for _ in folds]
    tally, count = None, 0

    def settle() -> Tally | None:
        total = tally
        for fold, pieces in zip(folds, waiting, strict=True):
            if pieces:
                scores, truth, rows = map(np.concatenate, zip(*pieces, strict=True))
                pieces.clear()
                by_subspace = [scores[:, columns] for columns in fold.projections.columns]
                verdicts = judge(fold.pairings, by_subspace, truth)
                places = np.full(len(rows), fold.place)
                total = merge(total, Tally.of(*verdicts, truth, places, rows, n_classes))
        return total

    most = max(VERDICTS_HELD // count_points(folds[0].pairings), 1)
    for block in blocks:
        for fold, pieces in zip(folds, waiting, strict=True):
            tested = np.flatnonzero(block.folds == fold.number)
            for start in range(0, len(tested), most):
                rows = tested[start : start + most]
                if count + len(rows) > most:
                    tally, count = settle(), 0
                scores = fold.projections(*(array[rows] for array in (block.pixels, *block.beside)))
                pieces.append((scores, block.codes[rows], block.start + rows))
                count += len(rows)
    return settle()
