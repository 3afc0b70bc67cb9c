"""A subspace to look at, taken from a result or from a fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bigsubspace.core.steps.view import Standardize, View
from bigsubspace.core.subspaces.projection import Projection, Reconstruction
from bigsubspace.errors import InputError
from bigsubspace.estimators.inputs import check_choice
from bigsubspace.estimators.pca import PCA
from bigsubspace.estimators.subspace import SubspaceEstimator
from bigsubspace.reporting.summary import check_result


@dataclass(frozen=True)
class Basis:
    """A mean image, the components as images, and each one's share of the eigenvalues."""

    name: str
    is_pca: bool
    mean: np.ndarray
    images: np.ndarray
    shares: np.ndarray
    standardize: bool

    def projection(self, k: int) -> Projection:
        """The map to the first k scores."""
        axes = self.images[:k].reshape(-1, self.mean.size).astype(float)
        return Projection(self.mean.ravel(), axes, View((Standardize(),) * self.standardize))

    def reconstruct(self, pixels: np.ndarray, k: int) -> np.ndarray:
        """The images nearest the mean that have the same first k scores as these rows."""
        projection = self.projection(k)
        back = projection.axes if self.is_pca else np.linalg.pinv(projection.axes.T)
        return Reconstruction(projection.mean, back)(projection(pixels))


def bases_of(source: Any) -> list[Basis]:
    """Every subspace of a result that could be found, or the one of a fitted model."""
    if isinstance(source, xr.Dataset):
        check_result(source)
        found = (_of_result(source, name) for name in source.subspace.values.tolist())
        return [basis for basis in found if len(basis.images)]
    model = getattr(source, "subspace_", source)
    if not isinstance(model, SubspaceEstimator) or not model.__sklearn_is_fitted__():
        raise InputError(
            f"This {type(source).__name__} has no subspace to show. Pass the result of bs.compare, "
            "or a fitted PCA, LDA or SubspaceClassifier."
        )
    shape, name = model.image_shape_, type(model).__name__
    images = model.mean_.reshape(shape), model.components_.reshape(-1, *shape)
    shares = model.explained_variance_ratio_
    return [Basis(name, isinstance(model, PCA), *images, shares, model.standardize)]


def basis_of(source: Any, subspace: str | None) -> Basis:
    """The subspace of that name, or else the first."""
    bases = {basis.name: basis for basis in bases_of(source)}
    if not bases:
        raise InputError("The training images determine none of this result's subspaces.")
    if subspace is None:
        return next(iter(bases.values()))
    check_choice("subspace", subspace, bases)
    return bases[subspace]


def _of_result(result: xr.Dataset, name: str) -> Basis:
    images, shares = result.basis.loc[name].values, result.explained_variance_ratio.loc[name].values
    found = np.isfinite(images[(slice(None), *(0,) * (images.ndim - 1))])
    return Basis(
        name,
        result.kind.loc[name].item() == "pca",
        result.mean_image.loc[name].values,
        images[found],
        shares[np.isfinite(shares)],
        result.standardize.loc[name].item(),
    )
