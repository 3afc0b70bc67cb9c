"""The n x n side of the data: coordinates from the Gram matrix, and the way back to pixels."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from bigsubspace.core.pixels import DOUBLE, reciprocal, tiles
from bigsubspace.core.statistics import Scatter
from bigsubspace.core.subspaces.pca import PCAProblem, finite_trace
from bigsubspace.core.subspaces.projection import Subspace


@dataclass(frozen=True)
class Gram:
    """Inner products of the images less their mean image.

    Attributes
    ----------
    matrix : ndarray of shape (n, n)
    floor : float
        An eigenvalue or pivot below this is rounding.
    levels, gains : ndarray of shape (n,)
        Image i enters as ``(pixels - levels[i]) * gains[i]``.
    """

    matrix: np.ndarray
    floor: float
    levels: np.ndarray
    gains: np.ndarray

    @classmethod
    def of(cls, transposed: Scatter, standardize: bool) -> "Gram":
        """From the scatter of X', whose rows are pixels. Its matrix is used up.

        That scatter holds the mean level of each image and the inner products about those
        levels, which is all that standardizing needs.
        """
        matrix, levels, p = transposed.within, transposed.mean, transposed.n
        n = len(matrix)
        if standardize:
            spread = np.sqrt(matrix.diagonal().clip(0) / p)
            gains = reciprocal(np.where(spread > 8 * DOUBLE * abs(levels), spread, 0))
            matrix *= gains
            matrix *= gains[:, None]
        else:
            brightness = levels - levels.mean()
            matrix += np.outer(p * brightness, brightness)
            levels, gains = np.zeros(n), np.ones(n)
        finite_trace(matrix)
        floor = 4 * n * DOUBLE * matrix.diagonal().max()
        matrix -= matrix.mean(axis=0)
        matrix -= matrix.mean(axis=1)[:, None]
        return cls(matrix, floor, levels, gains)

    def principal(self, problem: PCAProblem) -> Subspace:
        """PCA whose components are weights of the images, for `combine` to turn into pixels."""
        n = len(self.matrix)
        found = problem.solve_matrix(self.matrix, np.zeros(n), n, self.floor / (4 * np.sqrt(n)))
        lengths = np.sqrt(found.values * (n - 1))
        return replace(found, components=found.components * reciprocal(lengths)[:, None])

    def coordinates(self) -> "Coordinates":
        """The images on orthonormal axes of their own span, by a pivoted Cholesky factor."""
        factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(self.matrix.T, self.floor, lower=True)
        points = np.zeros((len(factor), max(rank, 1)))
        points[pivots - 1, :rank] = np.tril(factor[:, :rank])
        return Coordinates(points, pivots[:rank] - 1)

    def combination(self, weights: np.ndarray) -> "Combination":
        """Makes the mean image, then ``weights @ (images - mean)``."""
        centred = weights - weights.mean(axis=1, keepdims=True)
        every = np.vstack([np.full(len(self.gains), 1 / len(self.gains)), centred]) * self.gains
        return Combination(every, every @ self.levels)


@dataclass(frozen=True)
class Coordinates:
    """Points with the same inner products as the centred images.

    They differ from the pixels by a rotation and a shift alone, which neither PCA nor LDA can
    see. Fitting on some of them therefore learns nothing of the others.
    """

    points: np.ndarray
    pivots: np.ndarray

    def weights(self, vectors: np.ndarray) -> np.ndarray:
        """The weights of the images that make up each of these rows of coordinates."""
        rank = len(self.pivots)
        weights = np.zeros((len(vectors), len(self.points)))
        weights[:, self.pivots] = scipy.linalg.solve_triangular(
            self.points[self.pivots, :rank], vectors.T[:rank], lower=True, trans="T"
        ).T
        return weights


@dataclass(frozen=True)
class Combination:
    """Weighted sums of the images, less a constant each."""

    weights: np.ndarray
    constants: np.ndarray

    def __call__(self, transposed: np.ndarray) -> np.ndarray:
        """The sums for a block whose rows are pixels, as the rows of a strip of images."""
        out = np.empty((len(self.weights), len(transposed)))
        for tile in tiles(
            len(transposed), len(self.weights.T), at_least=max(256, len(self.weights))
        ):
            np.matmul(self.weights, transposed[tile].T.astype(float), out=out[:, tile])
        if self.constants.any():
            out -= self.constants[:, None]
        return out
