"""A fitted subspace, and the projection of images into it."""

from dataclasses import dataclass

import numpy as np

from bigsubspace.core.pixels import as_features, tiles


@dataclass(frozen=True)
class Subspace:
    """The result of PCA or LDA.

    Attributes
    ----------
    mean : ndarray of shape (p,)
    components : ndarray of shape (k, p)
    values : ndarray of shape (k,)
        The eigenvalue of each component, descending. For PCA these are variances.
    total : float
        The sum of all eigenvalues, kept or not.
    rank : int
        How many of the components the data determine.
    shrinkage, pca_components
        For LDA: the r that was used, and the size of the PCA subspace that it worked in.
    """

    mean: np.ndarray
    components: np.ndarray
    values: np.ndarray
    total: float
    rank: int
    shrinkage: float = np.nan
    pca_components: int | None = None

    @property
    def shares(self) -> np.ndarray:
        """Each eigenvalue as a fraction of the total."""
        return self.values / (self.total or 1.0)


def whitening_scales(variances: np.ndarray) -> np.ndarray:
    """What whitening divides scores by. A null direction is left as it is."""
    return np.sqrt(np.where(variances > 0, variances, 1.0))


@dataclass(frozen=True)
class Projection:
    """``(images - mean) @ axes.T - offset`` in float64, after standardizing if asked."""

    mean: np.ndarray
    axes: np.ndarray
    standardize: bool = False
    offset: np.ndarray | float = 0.0

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        scores = np.empty((len(pixels), len(self.axes)))
        # Bytes are too small to cancel badly, so their mean is taken off after the product.
        centre_first = self.standardize or pixels.dtype != np.uint8
        for tile in tiles(len(pixels), pixels.shape[1], at_least=max(128, 2 * len(self.axes))):
            rows = as_features(pixels[tile], self.standardize)
            if centre_first:
                rows -= self.mean
            np.matmul(rows, self.axes.T, out=scores[tile])
        scores -= self.offset if centre_first else self.axes @ self.mean + self.offset
        return scores


@dataclass(frozen=True)
class Projections:
    """Several projections side by side, with one product for all that standardize alike.

    Attributes
    ----------
    columns : list of slice
        Where each one's scores lie in the output.
    """

    stacks: list[Projection]
    columns: list[slice]

    @classmethod
    def of(cls, projections: list[Projection]) -> "Projections":
        """Stack them."""
        stacks, columns, start = [], [slice(0)] * len(projections), 0
        for standardize in sorted({each.standardize for each in projections}):
            alike = {at: x for at, x in enumerate(projections) if x.standardize == standardize}
            mean = max(alike.values(), key=lambda each: len(each.axes)).mean
            offset = np.concatenate([each.axes @ (each.mean - mean) for each in alike.values()])
            axes = np.concatenate([each.axes for each in alike.values()])
            stacks.append(Projection(mean, axes, standardize, offset))
            for at, each in alike.items():
                columns[at] = slice(start, start := start + len(each.axes))
        return cls(stacks, columns)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        scores = [stack(pixels) for stack in self.stacks]
        return scores[0] if len(scores) == 1 else np.hstack(scores)


@dataclass(frozen=True)
class Reconstruction:
    """``scores @ images + mean``: the way back from a projection."""

    mean: np.ndarray
    images: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return scores @ self.images + self.mean


def reconstruction_error(
    projection: Projection, reconstruction: Reconstruction, pixels: np.ndarray
) -> np.ndarray:
    """The mean squared difference between each image and its reconstruction."""
    residual = reconstruction(projection(pixels))
    residual -= as_features(pixels, projection.standardize)
    return np.vecdot(residual, residual) / residual.shape[1]
