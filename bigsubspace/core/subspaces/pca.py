"""Principal components from a scatter matrix."""

from dataclasses import dataclass, replace

import numpy as np

from bigsubspace.core.linalg.eigen import fix_signs, leading_eigenpairs, rank_of
from bigsubspace.core.statistics import Scatter
from bigsubspace.core.subspaces.projection import Projection, Subspace, whitening_scales
from bigsubspace.errors import InputError, TooFewImagesError


@dataclass(frozen=True)
class PCAProblem:
    """What is asked of PCA: a number of components, a fraction of the variance, or all."""

    n_components: int | float | None = None
    whiten: bool = False

    def solve(self, scatter: Scatter, n_pixels: int) -> Subspace:
        """The leading eigenpairs of St / (n - 1), or as many of them as there are."""
        return self.solve_matrix(scatter.total, scatter.mean, scatter.n, scatter.rounding)

    def solve_matrix(
        self, total: np.ndarray, mean: np.ndarray, n: int, rounding: np.ndarray | float
    ) -> Subspace:
        """The same from St, or from the centred Gram matrix, which has the same eigenvalues."""
        check_enough(n)
        trace = finite_trace(total)
        most = min(n, len(total))
        k = min(self.n_components, most) if isinstance(self.n_components, int) else most
        values, vectors = leading_eigenpairs(total, k)
        rank = min(rank_of(values, vectors, rounding), n - 1)
        values[rank:] = 0
        if isinstance(self.n_components, float):
            k = max(min(components_for(self.n_components, values, trace), rank), 1)
        variances, variance = values[:k] / (n - 1), trace / (n - 1)
        return Subspace(mean, fix_signs(vectors[:k]), variances, variance, min(rank, k))

    def projection(self, subspace: Subspace, standardize: bool) -> Projection:
        """The map from images to their scores."""
        axes = subspace.components
        if self.whiten:
            axes = axes / whitening_scales(subspace.values)[:, None]
        return Projection(subspace.mean, axes, standardize)


def truncated(subspace: Subspace, k: int) -> Subspace:
    """The leading k dimensions."""
    return replace(
        subspace,
        components=subspace.components[:k],
        values=subspace.values[:k],
        rank=min(subspace.rank, k),
    )


def components_for(fraction: float, values: np.ndarray, total: float) -> int:
    """How many leading values exceed this fraction of the total; one too many if all fall short."""
    return int(np.searchsorted(np.cumsum(values), fraction * total, side="right")) + 1


def check_enough(n: int) -> None:
    """Refuse a collection with no variance to speak of."""
    if n < 2:
        raise TooFewImagesError(f"A subspace needs at least 2 images, and was given {n} sample.")


def finite_trace(scatter: np.ndarray) -> float:
    """The trace, which also shows whether any square has overflowed."""
    trace = float(np.trace(scatter))
    if not np.isfinite(trace):
        raise InputError("The squares of these pixel values overflow. Scale the images down.")
    return trace
