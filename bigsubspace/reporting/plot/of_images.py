"""Figures made of images: basis images, means, reconstructions, steps and mistakes."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from bigsubspace.engine.data.sources import Source
from bigsubspace.engine.data.survey import Survey, fetch_rows
from bigsubspace.engine.data.tables import Table
from bigsubspace.errors import InputError
from bigsubspace.estimators.checks.inputs import check_count, image_source, shape_text
from bigsubspace.evaluation.diagnostics import labelled_table
from bigsubspace.evaluation.queries import Point, chosen_point
from bigsubspace.reporting.bases import Basis, basis_of
from bigsubspace.reporting.classes import ShownClasses, count_mistakes
from bigsubspace.reporting.figures import pictures
from bigsubspace.reporting.originals import find_originals, worst_mistakes
from bigsubspace.reporting.plot.drawing import draw_montage, new_axes
from bigsubspace.reporting.plot.lettering import SMALL


def basis_images(
    source: xr.Dataset | BaseEstimator,
    subspace: str | None = None,
    *,
    count: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """The first components as heat maps: red is positive, blue negative and white zero.

    Each has a scale of its own, on which its largest 1% of weights saturate, and its share of the
    eigenvalues below it. The channels of a colour image lie side by side. A subspace whose steps
    give features, as `Gabor` does, has no images and is refused.

    Parameters
    ----------
    source : result or fitted model
    subspace : str, optional
        Which of a result's subspaces. By default the first.
    count : int
        The most to show.
    ax : matplotlib.axes.Axes, optional
    """
    basis = basis_of(source, subspace)
    basis.check_images()
    return draw_montage(pictures.basis_montage(basis, check_count("count", count)), ax)


def mean_images(
    images: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean of all images and of each class, on one grey scale. It takes one pass.

    Parameters
    ----------
    images : array of shape (n, height, width[, channel])
    labels : array of shape (n,), optional
    classes : labels, optional
        Those to show. By default the first 40, or fewer if the images are very large.
    ax : matplotlib.axes.Axes, optional
    """
    source = image_source(images)
    table, census = labelled_table(source, labels)
    most = pictures.most_means(source.width)
    shown = ShownClasses.named(census.classes if census else None, most, classes)
    _, means, _ = Survey(averaged=shown.groups).over(table)
    return draw_montage(pictures.mean_montage(means, shown, source.row_shape), ax)


def reconstructions(
    source: xr.Dataset | BaseEstimator,
    images: ArrayLike,
    subspace: str | None = None,
    *,
    dimensions: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Images rebuilt from their first k scores as k grows, each beside its original.

    With steps, both are as they are after them. Steps that give features are refused.

    Parameters
    ----------
    source : result or fitted model
        A result keeps at most 50 components.
    images : array of shape (n, height, width[, channel])
        Of more than four, four that are evenly spaced are read and shown.
    subspace : str, optional
        Which of a result's subspaces. By default the first.
    dimensions : ints, optional
        By default 1, 2, 5, 10, 20 and so on, up to all the components.
    ax : matplotlib.axes.Axes, optional
    """
    basis, sizes = basis_of(source, subspace), None
    basis.check_images()
    if dimensions is not None:
        sizes = [check_count("Each dimension", k) for k in np.atleast_1d(dimensions).tolist()]
        if max(sizes, default=0) > (most := len(basis.components)):
            raise InputError(f"There are {most} components, not {max(sizes)}. Ask for no more.")
    return draw_montage(pictures.reconstruction_montage(basis, _spaced(basis, images), sizes), ax)


def steps(
    source: xr.Dataset | BaseEstimator,
    images: ArrayLike,
    subspace: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A few images, and below them what each step of `preprocess` makes of them.

    Features are laid out as a mosaic, with a square for each of `Gabor`'s cells.

    Parameters
    ----------
    source : result or fitted model
    images : array of shape (n, height, width[, channel])
        Of more than four, four that are evenly spaced are read and shown.
    subspace : str, optional
        Which of a result's subspaces. By default the first.
    ax : matplotlib.axes.Axes, optional
    """
    basis = basis_of(source, subspace)
    if not basis.has_steps:
        raise InputError(f"{basis.name!r} has no steps to show. Give it some with preprocess=.")
    return draw_montage(pictures.step_montage(basis, _spaced(basis, images)), ax)


def mistakes(
    result: xr.Dataset,
    images: ArrayLike | None = None,
    paths: ArrayLike | None = None,
    *,
    point: Point | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The twelve mistakes that were made with most confidence. Only their chunks are read.

    Each has its own grey scale. Below it are its true label, the predicted one after an arrow,
    and its path.

    Parameters
    ----------
    result : xarray.Dataset
    images, paths : arrays, optional
        As for `report`. By default they are read from the store that was compared.
    point : (subspace, classifier, dimension), optional
        By default the best.
    ax : matplotlib.axes.Axes, optional
    """
    point = chosen_point(result, point)
    worst, originals = worst_mistakes(result, point), find_originals(result, images, None, paths)
    if worst.empty:
        ax = ax or new_axes((4, 0.5))
        ax.text(0.5, 0.5, "No test image was mistaken.", ha="center", va="center")
        ax.set_axis_off()
        return ax
    rows, source = worst.row.to_numpy(), originals.images
    pixels = fetch_rows(source, rows).reshape(-1, *source.row_shape)
    worst = worst.assign(path=originals.paths_of(rows))
    ax = draw_montage(pictures.mistake_montage(worst, pixels), ax)
    ax.set_title(f"{len(worst)} of {count_mistakes(result, point):,} mistakes", size=SMALL + 1)
    return ax


def _spaced(basis: Basis, images: ArrayLike) -> np.ndarray:
    """A few of the images, flat."""
    collection = image_source(images)
    if collection.width != basis.mean.size:
        raise InputError(
            f"The subspace is of images of {shape_text(basis.mean.shape)}, and these are "
            f"{shape_text(collection.row_shape)}. Resize them, or for one image pass image[None]."
        )
    rows = fetch_rows(collection, pictures.spaced_rows(len(collection)))
    # A table checks the pixels, and fills in any NaN that a mask excuses.
    table = Table.of(Source(rows)).seen_through([basis.view(rows.dtype)])
    _, _, checked = Survey(picked=tuple(range(len(rows)))).over(table)
    return np.array([checked[row] for row in range(len(rows))])
