"""What is to be computed, in the terms that a plan is made from."""

from dataclasses import dataclass, field

import numpy as np

from bigsubspace.core.rules.protocol import RuleMethod
from bigsubspace.core.subspaces.lda import LDAProblem, default_pca_components
from bigsubspace.core.subspaces.pca import PCAProblem
from bigsubspace.engine.data.tables import Table
from bigsubspace.errors import InputError

Problem = PCAProblem | LDAProblem
# Eigenvalues are then right to 2.5 tol^2 = 1e-5.
DEFAULT_TOL = 2e-3


@dataclass(frozen=True)
class Job:
    """Subspaces to find in a table and classifiers to fit in each, once or for many folds.

    Attributes
    ----------
    counts : ndarray of shape (c,)
        The size of each class.
    problems : tuple
        Each subspace, and whether it is of standardized images. With none, the classifiers are
        fitted to the pixels.
    folds : tuple of int
        For a comparison, the number of folds in each way that the rows are divided.
    leave_one_out, refit : bool
        Whether each fold is one image, and whether PCA is found anew for each fold.
    """

    table: Table
    counts: np.ndarray = field(default_factory=lambda: np.zeros(1, int))
    problems: tuple[tuple[Problem, bool], ...] = ()
    methods: tuple[RuleMethod, ...] = ()
    solver: str = "auto"
    tol: float = DEFAULT_TOL
    seed: int = 0
    folds: tuple[int, ...] = ()
    leave_one_out: bool = False
    refit: bool = True

    @property
    def n_classes(self) -> int:
        """c."""
        return len(self.counts)

    @property
    def has_lda(self) -> bool:
        """Whether any subspace depends on the labels."""
        return any(isinstance(problem, LDAProblem) for problem, _ in self.problems)

    @property
    def scatter_classes(self) -> int:
        """The classes that the scatter pass must tell apart."""
        return self.n_classes if self.has_lda else 1

    @property
    def views(self) -> list[bool]:
        """The ways that the images are seen: as they are, standardized, or both."""
        return sorted({standardize for _, standardize in self.problems})

    @property
    def refits(self) -> bool:
        """Whether any subspace differs from fold to fold."""
        return self.refit or self.has_lda

    def width(self, problem: Problem) -> int:
        """The most dimensions that a subspace can come to have."""
        most = min(len(self.table), self.table.images.width)
        if isinstance(problem, LDAProblem):
            most = min(most, self.n_classes - 1, problem.pca_components or most)
        return min(problem.n_components, most) if isinstance(problem.n_components, int) else most

    def principal_size(self, problem: Problem, n: int | None = None) -> int | float:
        """The principal components that the Krylov route finds for a problem on n images."""
        if isinstance(problem, LDAProblem):
            shape = (n or len(self.table), self.n_classes, self.table.images.width)
            return problem.pca_components or default_pca_components(*shape)
        if problem.n_components is None:
            raise InputError(
                f"{len(self.table):,} images of {self.table.images.width:,} pixels take the Krylov "
                "route, which cannot find every component. Give n_components a number."
            )
        return problem.n_components
