"""Carries out a comparison: by folds over a table, or image by image over coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil

import numpy as np
from dask.base import tokenize

from bigsubspace.core.rules.protocol import Limit
from bigsubspace.core.statistics import Rows, Scatter
from bigsubspace.core.subspaces.lda import LDAProblem
from bigsubspace.core.subspaces.pca import PCAProblem, truncated
from bigsubspace.core.subspaces.projection import Projection, Subspace
from bigsubspace.engine.data.labels import Labels
from bigsubspace.engine.data.passes import feature_statistics
from bigsubspace.engine.data.sources import Source
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.fitting import fit_subspace
from bigsubspace.engine.jobs import Job
from bigsubspace.engine.needs import VERDICTS_HELD
from bigsubspace.engine.plans import Plan, uses_coordinates
from bigsubspace.engine.routes.gram import GramRoute, in_pixels
from bigsubspace.engine.runtime.resources import planning_resources
from bigsubspace.engine.runtime.tasks import Tasks, merge
from bigsubspace.evaluation.bases import Bases, Found
from bigsubspace.evaluation.folds import Folds
from bigsubspace.evaluation.grid import Contest, attempt, rank_limit, tighter
from bigsubspace.evaluation.leave_one_out import LeaveOneOut, Outcome
from bigsubspace.evaluation.scoring import Fold, fit_entries, score, training_counts

# A result keeps so many components of each subspace as images: the most that fill these pixels.
SHOWN_COMPONENTS, SHOWN_PIXELS = (10, 50), 2**21


@dataclass(frozen=True)
class View:
    """The images as one kind of subspace sees them.

    Attributes
    ----------
    points : ndarray or None
        Their coordinates, where the comparison works on those and not on the pixels.
    images : callable
        From directions in that space, to the mean image and those directions as images.
    """

    points: np.ndarray | None = None
    images: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None


@dataclass(frozen=True)
class Run:
    """Everything that a comparison was set up with."""

    job: Job
    plan: Plan
    contest: Contest
    labels: Labels
    folds: Folds

    def __call__(self) -> tuple[Outcome, Found]:
        """The outcome, and subspaces to show: the first fold's, or in leave-one-out of all."""
        if uses_coordinates(self.job, self.plan.route):
            views = {flag: self._principal_view(flag) for flag in self.job.views}
            outcome, first = self._image_by_image(views)
        else:
            is_gram = self.plan.route == "gram"
            views = {flag: self._gram_view(flag) if is_gram else View() for flag in self.job.views}
            outcome, first = self._fold_by_fold(views)
        return outcome, self._shown(first, views)

    def _gram_view(self, standardize: bool) -> View:
        route = GramRoute.of(self.job.table, standardize)
        coordinates = route.gram.coordinates()
        return View(coordinates.points, lambda axes: route.images(coordinates.weights(axes)))

    def _principal_view(self, standardize: bool) -> View:
        job = self.job
        widest = max(job.width(problem) for problem, _ in job.problems)
        problem = PCAProblem(None if job.refits else widest)
        if self.plan.route == "gram":
            route = GramRoute.of(job.table, standardize)
            found = route.gram.principal(problem)
            weights = found.components[: max(found.rank, 1)]
            points = weights.T * (found.values[: len(weights)] * (len(job.table) - 1))
            return View(points, lambda axes: route.images(axes @ weights))
        found = fit_subspace(replace(job, problems=((problem, standardize),)), self.plan).subspace
        basis = found.components[: max(found.rank, 1)]
        projection = Projection(found.mean, basis, standardize)
        (rows,) = feature_statistics(job.table, projection, [(Rows, None, slice(None))])
        return View(rows.stacked()[0], lambda axes: (found.mean, axes @ basis))

    def _image_by_image(self, views: dict[bool, View]) -> tuple[Outcome, Found]:
        job, n = self.job, len(self.job.table)
        codes, _ = job.table.numbers()
        problems = [problem for problem, _ in job.problems]
        scores = [np.ascontiguousarray(views[flag].points) for _, flag in job.problems]
        holdout = LeaveOneOut(
            self.contest, problems, scores, codes, job.table.images.width, job.refit
        )

        resources = planning_resources()
        # A task is kept to about ten seconds, so that progress shows and a failure costs little.
        wanted = max(self.plan.seconds * resources.slots / 10, resources.partitions)
        wanted = max(wanted, n * self.contest.n_points / VERDICTS_HELD)
        count = min(ceil(wanted / resources.slots) * resources.slots, n)
        edges = (np.arange(count + 1) * n // count).tolist()
        identify = partial(
            tokenize, "coordinates"
        )  # They are in the function, which is hashed too.
        rows = [range(*pair) for pair in pairwise(edges)]
        outcome = Tasks("leave-one-out", holdout, rows, identify).reduce()

        whole: Found = {}
        for at, (problem, points) in enumerate(zip(problems, scores, strict=True)):
            scatter = Scatter.empty(job.n_classes, points.shape[1])
            scatter.add(points, codes)
            whole[at] = attempt(partial(problem.solve, scatter, job.table.images.width))
        return outcome, whole

    def _fold_by_fold(self, views: dict[bool, View]) -> tuple[Outcome, Found]:
        job, step = self.job, self.plan.folds_at_once
        on_pixels = self.plan.route != "gram"
        finders = {
            flag: Bases(
                job, self.plan, self._problems(flag), flag and on_pixels, job.table.images.width
            )
            for flag in views
        }
        outcome, first, place = None, None, 0
        for division in self.folds.divisions:
            table = self.labels.attach(job.table, division.rule, *division.by)
            tables, together = dict.fromkeys(views, table), table
            if not on_pixels:
                numbers = table.numbers()
                tables = {flag: _in_memory([view], *numbers) for flag, view in views.items()}
                together = _in_memory(list(views.values()), *numbers)
            for start in range(0, division.count, step):
                held = range(start, min(start + step, division.count))
                counts = training_counts(together, held, job.n_classes)
                found: list[Found] = [{} for _ in held]
                for flag, finder in finders.items():
                    for own, more in zip(
                        found, finder.of_folds(tables[flag], held, counts.sum(axis=1)), strict=True
                    ):
                        own |= more
                first = first or found[0]
                folds = [
                    self._fold(number, place + number, own, sizes, views, together.images.width)
                    for number, own, sizes in zip(held, found, counts, strict=True)
                ]
                fit_entries(together, folds, job.n_classes)
                outcome = merge(outcome, self._outcome(together, folds, found))
            place += division.count
        assert outcome is not None
        assert first is not None
        return outcome, first

    def _problems(self, standardize: bool) -> dict[int, PCAProblem | LDAProblem]:
        return {at: x for at, (x, flag) in enumerate(self.job.problems) if flag == standardize}

    def _fold(
        self,
        number: int,
        place: int,
        found: Found,
        counts: np.ndarray,
        views: dict[bool, View],
        width: int,
    ) -> Fold:
        projections, limits = [], []
        for at, (problem, flag) in enumerate(self.job.problems):
            subspace, points = found[at], views[flag].points
            if isinstance(subspace, Limit):
                projections.append(Projection(np.zeros(width), np.empty((0, width))))
                limits.append(subspace)
                continue
            kept = truncated(subspace, int(self.contest.dimensions[at].max(initial=0)))
            projection = problem.projection(kept, flag and points is None)
            if points is not None:  # Two views lie side by side, the standardized one last.
                margins = (width - len(points.T), 0) if flag else (0, width - len(points.T))
                axes = np.pad(projection.axes, ((0, 0), margins))
                projection = Projection(np.pad(projection.mean, margins), axes)
            projections.append(projection)
            limits.append(rank_limit(kept.rank))
        return Fold(number, place, projections, self.contest.entries(limits, counts))

    def _outcome(self, table: Table, folds: list[Fold], found: list[Found]) -> Outcome:
        by_entry = zip(*(fold.entries for fold in folds), strict=True)
        limits = [tighter(*(entry.limit for entry in entries)) for entries in by_entry]
        shrinkages = [
            [getattr(own[at], "shrinkage", np.nan) for at in sorted(own)] for own in found
        ]
        return Outcome(score(table, folds, self.contest), limits, shrinkages)

    def _shown(self, found: Found, views: dict[bool, View]) -> Found:
        """The leading components of each subspace as images, with one pass for each view."""
        shown = dict(found)
        count = int(np.clip(SHOWN_PIXELS // self.job.table.images.width, *SHOWN_COMPONENTS))
        for flag, view in views.items():
            own = {
                at: replace(each, components=each.components[: min(each.rank, count)])
                for at in self._problems(flag)
                if isinstance(each := found[at], Subspace)
            }
            if own and view.images is not None:
                own = _as_images(own, view.images)
            shown |= own
        return shown


def _as_images(
    subspaces: dict[int, Subspace], images: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> dict[int, Subspace]:
    stacks = [np.vstack([each.mean, each.components]) for each in subspaces.values()]
    mean, made = images(np.concatenate(stacks))
    pieces = np.split(made, np.cumsum([len(stack) for stack in stacks[:-1]]))
    return {
        at: in_pixels(replace(each, rank=len(piece) - 1), mean + piece[0], piece[1:])
        for (at, each), piece in zip(subspaces.items(), pieces, strict=True)
    }


def _in_memory(views: list[View], codes: np.ndarray, folds: np.ndarray) -> Table:
    points = [view.points for view in views if view.points is not None]
    table = Table.of(Source(points[0] if len(points) == 1 else np.hstack(points)))
    return table.coded(_as_numbered, Source(codes), Source(folds))


def _as_numbered(start: int, codes: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return codes, folds
