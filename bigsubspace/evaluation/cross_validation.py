"""Carries out a comparison: trains a batch of folds, tests it, and goes on to the next."""

from dataclasses import replace

import numpy as np

from bigsubspace.core.subspaces.projection import Projections
from bigsubspace.core.subspaces.protocol import Found, Subspace
from bigsubspace.engine.costs import Need
from bigsubspace.engine.data.labels import Labels
from bigsubspace.engine.data.passes import training_sets
from bigsubspace.engine.jobs import tighter
from bigsubspace.engine.routes.protocol import shown_components
from bigsubspace.engine.runtime.tasks import merge
from bigsubspace.engine.training import Trainer
from bigsubspace.evaluation.folds import Folds
from bigsubspace.evaluation.grid import Outcome
from bigsubspace.evaluation.leave_one_out import LeaveOneOut
from bigsubspace.evaluation.scoring import FoldModels, score, scoring_need


def comparison_need(trainer: Trainer) -> Need:
    """What `cross_validate` takes."""
    if shortcut := LeaveOneOut.of(trainer):
        return shortcut.need()
    return trainer.need().then(scoring_need(trainer).times(trainer.batches))


def cross_validate(trainer: Trainer, labels: Labels, folds: Folds) -> tuple[Outcome, list[Found]]:
    """The outcome, and subspaces to show: the first fold's, or in quick leave-one-out of all."""
    if shortcut := LeaveOneOut.of(trainer):
        outcome, of_all = shortcut.run()
        return outcome, _as_images(shortcut.finder, trainer, of_all)
    job, place = trainer.job, 0
    total: Outcome | None = None
    first: list[Found] = []
    for division in folds.divisions:
        table = labels.attach(job.table, division.rule, *division.by)
        for start in range(0, division.count, trainer.at_once):
            held = range(start, min(start + trainer.at_once, division.count))
            trained = trainer.train(table, training_sets(table, held, job.n_classes))
            first = first or trained[0].subspaces
            rows, inputs = trainer.rows(table)
            models = [
                FoldModels(fold, place + fold, Projections.of(x.projections, inputs), x.pairings)
                for fold, x in zip(held, trained, strict=True)
            ]
            by_pairing = zip(*(each.pairings for each in trained), strict=True)
            limits = [tighter(*(each.limit for each in own)) for own in by_pairing]
            shrinkages = [[getattr(x, "shrinkage", np.nan) for x in t.subspaces] for t in trained]
            del trained
            tally = score(rows, models, job.n_classes)
            total = merge(total, Outcome(tally, limits, shrinkages))
            del models
        place += division.count
    assert total is not None
    return total, _as_images(trainer, trainer, first)


def _as_images(finder: Trainer, trainer: Trainer, found: list[Found]) -> list[Found]:
    """The leading components of each subspace as images, with at most one pass for each view."""
    shown = list(found)
    for view, route in finder.routes.items():
        count = shown_components(view.width)
        own = {
            at: replace(each, components=each.components[: (k := min(each.rank, count))], rank=k)
            for at, each in enumerate(found)
            if trainer.job.subspaces[at].view == view and isinstance(each, Subspace)
        }
        for at, each in zip(own, route.in_pixels([*own.values()]) if own else [], strict=True):
            shown[at] = each
    return shown
