"""One subspace from a whole table, by the route that the plan chose."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bigsubspace.core.pixel_sums import ByteSums
from bigsubspace.core.pixels import as_features, reciprocal
from bigsubspace.core.statistics import Means, Scatter
from bigsubspace.core.subspaces.pca import PCAProblem
from bigsubspace.core.subspaces.projection import Projection, Subspace
from bigsubspace.engine.data.passes import feature_statistics, scatter_by_group
from bigsubspace.engine.jobs import Job, Problem
from bigsubspace.engine.plans import Plan
from bigsubspace.engine.routes.gram import GramRoute, in_pixels
from bigsubspace.engine.routes.krylov import KrylovRoute


@dataclass(frozen=True)
class Fit:
    """A subspace, and what else its route found on the way.

    Attributes
    ----------
    class_means : ndarray of shape (c, p)
        For LDA.
    sums
        On the covariance route, the statistics that `partial_fit` can add to.
    """

    subspace: Subspace
    passes: int
    class_means: np.ndarray | None = None
    sums: ByteSums | Scatter | None = None
    residuals: np.ndarray = field(default_factory=lambda: np.empty(0))


def fit_subspace(job: Job, plan: Plan) -> Fit:
    """Solve the job's one problem."""
    ((problem, standardize),) = job.problems
    if plan.route == "covariance":
        return fit_sums(problem, pixel_sums(job))
    if plan.route == "gram":
        return _fit_by_gram(job, problem, standardize)
    return _fit_by_krylov(job, plan, problem, standardize)


def pixel_sums(job: Job) -> ByteSums | Scatter:
    """The one pass of the covariance route."""
    ((_, standardize),) = job.problems
    sums = scatter_by_group(job.table, job.scatter_classes, standardize)[0]
    assert sums is not None
    return sums


def fit_sums(problem: Problem, sums: ByteSums | Scatter) -> Fit:
    """The rest of the covariance route."""
    scatter = sums.scatter()
    return Fit(problem.solve(scatter, len(scatter.within)), 1, scatter.means, sums)


def _fit_by_gram(job: Job, problem: Problem, standardize: bool) -> Fit:
    route = GramRoute.of(job.table, standardize)
    passes = 2 * len(route.bands)
    if isinstance(problem, PCAProblem):
        found = route.gram.principal(problem)
        return Fit(in_pixels(found, *route.images(found.components)), passes)
    codes, _ = job.table.numbers()
    coordinates = route.gram.coordinates()
    scatter = Scatter.empty(job.n_classes, coordinates.points.shape[1])
    scatter.add(coordinates.points, codes)
    found = problem.solve(scatter, job.table.images.width)
    averages = (codes == np.arange(job.n_classes)[:, None]) * reciprocal(scatter.counts)[:, None]
    mean, images = route.images(np.vstack([coordinates.weights(found.components), averages]))
    return Fit(in_pixels(found, mean, images[: found.rank]), passes, images[found.rank :] + mean)


def _fit_by_krylov(job: Job, plan: Plan, problem: Problem, standardize: bool) -> Fit:
    route = KrylovRoute(job.table, len(job.table), standardize, job.tol, job.seed)
    found = route.principal(job.principal_size(problem), plan.most_components)
    steps, residuals = route.passes, route.iteration.residuals[: len(found.values)]
    if isinstance(problem, PCAProblem):
        return Fit(found, steps, residuals=residuals)
    # One pass gives the class means as images and the scatter of the principal scores.
    p, c = job.table.images.width, job.n_classes
    projection = Projection(found.mean, found.components[: found.rank])
    means, scores = feature_statistics(
        job.table,
        partial(_pixels_and_scores, projection, standardize),
        [
            (partial(Means.empty, c, p), None, slice(p)),
            (partial(Scatter.empty, c, found.rank), None, slice(p, None)),
        ],
    )
    return Fit(problem.solve_inside(found, scores), steps + 1, means.means, residuals=residuals)


def _pixels_and_scores(projection: Projection, standardize: bool, pixels: np.ndarray) -> np.ndarray:
    rows = as_features(pixels, standardize)
    return np.hstack([rows, projection(rows)])
