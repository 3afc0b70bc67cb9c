"""The subspaces of each fold, on the covariance and Krylov routes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from bigsubspace.core.rules.protocol import Limit
from bigsubspace.core.statistics import Scatter
from bigsubspace.core.subspaces.lda import LDAProblem
from bigsubspace.core.subspaces.pca import PCAProblem, truncated
from bigsubspace.core.subspaces.projection import Projection, Subspace
from bigsubspace.engine.data.passes import feature_statistics, scatter_by_group
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.jobs import Job
from bigsubspace.engine.plans import Plan
from bigsubspace.engine.routes.krylov import KrylovRoute
from bigsubspace.engine.runtime.tasks import in_threads, merge
from bigsubspace.evaluation.grid import attempt

# Up to this order, several eigenproblems side by side beat each one on all the cores.
SIDE_BY_SIDE = 1_500

Found = dict[int, Subspace | Limit]


@dataclass
class Bases:
    """Finds the subspaces that see the images one way, as they are or standardized.

    Attributes
    ----------
    problems : dict
        By their place in the comparison.
    n_pixels : int
        Of the images, where the table holds only their coordinates.
    """

    job: Job
    plan: Plan
    problems: dict[int, PCAProblem | LDAProblem]
    standardize: bool
    n_pixels: int
    _fixed: Found = field(default_factory=dict)

    def of_folds(self, table: Table, held: range, sizes: np.ndarray) -> list[Found]:
        """For each of the `held` folds, whose training sets have these `sizes`."""
        fixed = {
            at: problem
            for at, problem in self.problems.items()
            if isinstance(problem, PCAProblem) and not self.job.refit
        }
        refitted = {at: problem for at, problem in self.problems.items() if at not in fixed}
        unsolved = {} if self._fixed else fixed
        if self.plan.route == "krylov":
            self._fixed |= self._by_krylov(unsolved, table, None, len(table))
            found = list(map(partial(self._by_krylov, refitted, table), held, sizes.tolist()))
        elif refitted or unsolved:
            sums = scatter_by_group(table, self.job.scatter_classes, self.standardize, held)
            if unsolved:
                self._fixed = self._from_sums(unsolved, reduce(merge, sums))
            side_by_side = table.images.width <= SIDE_BY_SIDE
            training = _all_but_each(sums[: len(held)], sums[len(held)])
            found = list(
                (in_threads if side_by_side else map)(partial(self._from_sums, refitted), training)
            )
        else:
            found = [{}] * len(held)
        return [each | self._fixed for each in found]

    def _from_sums(self, problems: dict[int, Any], sums: Any) -> Found:
        scatter = sums.scatter() if problems else None
        return {
            at: attempt(partial(problem.solve, scatter, self.n_pixels))
            for at, problem in problems.items()
        }

    def _by_krylov(self, problems: dict[int, Any], table: Table, fold: int | None, n: int) -> Found:
        sizes = {at: self.job.principal_size(problem, n) for at, problem in problems.items()}
        route = partial(KrylovRoute, table, n, self.standardize, self.job.tol, self.job.seed, fold)
        # One run serves every subspace that asks for a number of components.
        largest = max((size for size in sizes.values() if isinstance(size, int)), default=0)
        shared = attempt(partial(route().principal, largest, 0)) if largest else None
        found: Found = {}
        for at, size in sizes.items():
            if shared is None or isinstance(size, float):
                found[at] = attempt(partial(route().principal, size, self.plan.most_components))
            elif isinstance(shared, Limit):
                found[at] = shared
            elif isinstance(problems[at], LDAProblem):
                inside = partial(self._inside, problems[at], truncated(shared, size), table, fold)
                found[at] = attempt(inside)
            else:
                found[at] = truncated(shared, size)
        return found

    def _inside(
        self, problem: LDAProblem, principal: Subspace, table: Table, fold: int | None
    ) -> Subspace:
        principal = replace(principal, components=principal.components[: principal.rank])
        projection = Projection(principal.mean, principal.components, self.standardize)
        empty = partial(Scatter.empty, self.job.n_classes, principal.rank)
        (scores,) = feature_statistics(table, projection, [(empty, fold, slice(None))])
        return problem.solve_inside(principal, scores)


def _all_but_each(parts: list[Any], outside: Any) -> Iterator[Any]:
    """For each part, the merge of `outside` and the other parts, with no subtraction."""
    if len(parts) == 1:
        yield outside
        return
    first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    yield from _all_but_each(first, reduce(merge, second, outside))
    yield from _all_but_each(second, reduce(merge, first, outside))
