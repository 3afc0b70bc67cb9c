"""Linear discriminants: Sb w = lambda S* w with W' S* W = I."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from bigsubspace.core.linalg.eigen import fix_signs, leading_eigenpairs, rank_of
from bigsubspace.core.statistics import Scatter
from bigsubspace.core.subspaces.pca import PCAProblem, finite_trace
from bigsubspace.core.subspaces.projection import Projection, Subspace
from bigsubspace.errors import TooFewImagesError

# T and T' as maps of columns, for a T with T S* T' = I.
Whitening = tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]


@dataclass(frozen=True)
class LDAProblem:
    """What is asked of LDA. A `shrinkage` of None is estimated."""

    n_components: int | None = None
    shrinkage: float | None = None
    pca_components: int | None = None

    def solve(self, scatter: Scatter, n_pixels: int) -> Subspace:
        """The leading discriminants, or as many of them as there are.

        `scatter` may be of coordinates in a space that merely contains the images; `n_pixels` is
        then more than its order.
        """
        _check_determined(scatter)
        if self.pca_components is None:
            return self._discriminants(scatter, n_pixels)
        principal = PCAProblem(self.pca_components).solve(scatter, n_pixels)
        axes = principal.components[: principal.rank]
        return self.solve_inside(principal, scatter.projected(principal.mean, axes))

    def solve_inside(self, principal: Subspace, scores: Scatter) -> Subspace:
        """Fisherfaces: the same LDA on the statistics of principal scores, as images again."""
        _check_determined(scores)
        inner = self._discriminants(scores, principal.rank)
        components = fix_signs(inner.components @ principal.components[: principal.rank])
        return replace(
            inner, mean=principal.mean, components=components, pca_components=principal.rank
        )

    def projection(self, subspace: Subspace, standardize: bool) -> Projection:
        """The map from images to their scores."""
        return Projection(subspace.mean, subspace.components, standardize)

    def _discriminants(self, scatter: Scatter, p: int) -> Subspace:
        r = oas_shrinkage(scatter, p) if self.shrinkage is None else self.shrinkage
        whiten, unwhiten = _shrunk_whitening(scatter, r, p) or _range_whitening(scatter)
        between = whiten(scatter.between.T)
        most = min(between.shape[0], between.shape[1] - 1)
        k = min(self.n_components or most, most)
        directions, singular, _ = np.linalg.svd(between, full_matrices=False)
        components = fix_signs(np.ascontiguousarray(unwhiten(directions[:, :k]).T))
        values = singular[:most] ** 2
        return Subspace(scatter.mean, components, values[:k], float(values.sum()), k, r)


def oas_shrinkage(scatter: Scatter, p: int) -> float:
    """r = min(1, (t2 + t^2) / ((n - c + 1) (t2 - t^2 / p))), with t = tr S and t2 = tr S^2."""
    # Dividing through by t^2 leaves a formula that no scale of the pixels can overflow.
    t2 = float(scipy.linalg.norm(scatter.within.ravel()) / np.trace(scatter.within)) ** 2
    numerator, denominator = t2 + 1, (scatter.freedom + 1) * (t2 - 1 / p)
    return numerator / denominator if numerator < denominator else 1.0


def default_pca_components(n: int, c: int, p: int) -> int:
    """The size of the PCA subspace for LDA on the Krylov route."""
    return max(min((n - c) // 2, max(500, 2 * c), p), 1)


def _shrunk_whitening(scatter: Scatter, r: float, p: int) -> Whitening | None:
    """By the Cholesky factor of S* = (1 - r) S + r (tr S / p) I, unless r is lost in rounding."""
    if r == 0:
        return None
    shrunk = scatter.within * ((1 - r) / scatter.freedom)
    shrunk[np.diag_indices_from(shrunk)] += r * np.trace(scatter.within) / scatter.freedom / p
    factor, failed = scipy.linalg.lapack.dpotrf(shrunk.T, lower=True, overwrite_a=True)
    if failed:
        return None
    solve = partial(scipy.linalg.solve_triangular, factor, lower=True, check_finite=False)
    return solve, partial(solve, trans="T")


def _range_whitening(scatter: Scatter) -> Whitening:
    """For the textbook method: whiten S on its range, and drop its null directions."""
    varying = _varying(scatter)
    # Rank is judged on correlations, so that a feature is not null for being in small units.
    spread = np.sqrt(scatter.within.diagonal()[varying])
    correlation = scatter.within[np.ix_(varying, varying)] / spread / spread[:, None]
    values, vectors = leading_eigenpairs(correlation, min(len(spread), scatter.freedom))
    rank = rank_of(values, vectors, (scatter.rounding * varying)[varying] / spread**2)
    root = np.sqrt(values[:rank] / scatter.freedom)[:, None]
    whitener = np.zeros((rank, len(varying)))
    if rank == len(spread):
        whitener[:, varying] = vectors / spread / root
    else:
        # With S = F'F, the pseudo-inverse of F' stays in the range of S on any axes, as it must
        # for the routes to agree.
        q, r = np.linalg.qr((vectors[:rank] * spread * root).T)
        whitener[:, varying] = scipy.linalg.solve_triangular(r, q.T, check_finite=False)
    return partial(np.matmul, whitener), partial(np.matmul, whitener.T)


def _varying(scatter: Scatter) -> np.ndarray:
    """Which features vary within the classes by more than rounding."""
    between = scatter.between
    noise = 1e-14 * np.vecdot(between.T, between.T) + scatter.n * (1e-13 * scatter.mean) ** 2
    return scatter.within.diagonal() > noise


def _check_determined(scatter: Scatter) -> None:
    classes = scatter.n - scatter.freedom
    if classes < 2:
        raise TooFewImagesError("LDA needs at least 2 classes, and the images are of 1 class.")
    finite_trace(scatter.within)
    if scatter.freedom == 0 or not _varying(scatter).any():
        raise TooFewImagesError(
            f"LDA needs variation within classes, and none of the {classes:,} classes has two "
            "images that differ. Check the labels, or use PCA."
        )
