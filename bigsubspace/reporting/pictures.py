"""Figures made of images: basis images, means, reconstructions and mistakes."""

from math import ceil, prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bigsubspace.core.pixels import as_features
from bigsubspace.core.statistics import Means
from bigsubspace.engine.data.survey import Survey, fetch_rows
from bigsubspace.errors import InputError
from bigsubspace.estimators.inputs import check_count, image_source, shape_text
from bigsubspace.evaluation.diagnostics import OVERALL, labelled_table
from bigsubspace.evaluation.queries import Point
from bigsubspace.reporting.bases import Basis, basis_of
from bigsubspace.reporting.canvas import new_axes
from bigsubspace.reporting.classes import ShownClasses
from bigsubspace.reporting.montage import Tile, montage, span
from bigsubspace.reporting.originals import find_originals, worst_mistakes
from bigsubspace.reporting.summary import chosen_point

RECONSTRUCTED = 4


def basis_images(
    source: Any, subspace: str | None = None, *, count: int = 10, ax: Axes | None = None
) -> Axes:
    """The first components as heat maps: red is positive, blue negative and white zero.

    Each has a scale of its own, on which its largest 1% of weights saturate, and its share of the
    eigenvalues below it. The channels of a colour image lie side by side.

    Parameters
    ----------
    source : result or fitted model
    subspace : str, optional
        Which of a result's subspaces. By default the first.
    count : int
        The most to show.
    """
    basis, tiles = basis_of(source, subspace), []
    for at, image in enumerate(basis.images[: check_count("count", count)]):
        # A discriminant has a few huge weights on quiet pixels, which would pale the rest.
        peak = float(np.quantile(abs(image), 0.99) or abs(image).max() or 1)
        tiles.append(Tile(image, (f"{at + 1}: {basis.shares[at]:.1%}",), (-peak, peak), True))
    down, across = tiles[0].layers()[0].shape
    return montage(tiles, 10 if across < 1.5 * down else 5, ax)


def mean_images(
    images: Any, labels: Any = None, *, classes: Any = None, ax: Axes | None = None
) -> Axes:
    """The mean of all images and of each class, on one grey scale. It takes one pass.

    Parameters
    ----------
    images : array of shape (n, height, width[, channel])
    labels : array of shape (n,), optional
    classes : labels, optional
        Those to show. By default the first 40, or fewer if the images are very large.
    """
    source = image_source(images)
    table, census = labelled_table(source, labels)
    shown = ShownClasses.named(
        census.classes if census else None, most_means(source.width), classes
    )
    _, means, _ = Survey(averaged=shown.groups).over(table)
    return draw_means(means, shown, source.row_shape, ax)


def most_means(n_pixels: int) -> int:
    """How many class means a figure can show, and a task can hold."""
    return min(max(2**23 // n_pixels, 2), 40)


def draw_means(means: Means, shown: ShownClasses, shape: tuple[int, ...], ax: Axes | None) -> Axes:
    """`mean_images`, from the mean of each group."""
    images = np.vstack([means.mean, means.means[: len(shown.names)]]).reshape(-1, *shape)
    names, limits = [OVERALL, *shown.names], span(images)
    tiles = [Tile(image, (name,), limits) for image, name in zip(images, names, strict=True)]
    is_thin, longest = shape[0] > 2 * prod(shape[1:2]), max(len(str(name)) for name in names)
    most = 7 if longest > 10 else 14 if is_thin and longest <= 6 else 11
    return montage(tiles, ceil(len(tiles) / ceil(len(tiles) / most)), ax)


def reconstructions(
    source: Any,
    images: Any,
    subspace: str | None = None,
    *,
    dimensions: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Images rebuilt from their first k scores as k grows, each beside its original.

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
    """
    basis, collection = basis_of(source, subspace), image_source(images)
    if collection.width != basis.mean.size:
        raise InputError(
            f"The subspace is of images of {shape_text(basis.mean.shape)}, and these are "
            f"{shape_text(collection.row_shape)}. Resize them, or for one image pass image[None]."
        )
    pixels = fetch_rows(collection, spaced_rows(len(collection)))
    return draw_reconstructions(basis, pixels, dimensions, ax)


def spaced_rows(n: int) -> np.ndarray:
    """The rows that are reconstructed."""
    return np.unique(np.arange(RECONSTRUCTED) * n // RECONSTRUCTED)


def draw_reconstructions(
    basis: Basis, pixels: np.ndarray, dimensions: Any, ax: Axes | None
) -> Axes:
    """`reconstructions`, of these rows."""
    most = len(basis.images)
    if dimensions is None:
        dimensions = [k for k in (1, 2, 5, 10, 20, 50, 100, 200, 500) if k < most] + [most]
    sizes = [check_count("Each dimension", k) for k in np.atleast_1d(dimensions).tolist()]
    if max(sizes, default=0) > most:
        raise InputError(f"There are {most} components, not {max(sizes)}. Ask for no more.")
    stages = [basis.reconstruct(pixels, k) for k in sizes] + [
        as_features(pixels, basis.standardize)
    ]
    names = [f"k = {k}" for k in sizes] + ["original"]
    tiles = [
        Tile(image.reshape(basis.mean.shape), (name,) * (at == len(pixels) - 1), span(row[-1]))
        for at, row in enumerate(np.stack(stages, axis=1))
        for image, name in zip(row, names, strict=True)
    ]
    return montage(tiles, len(names), ax, fewest=9)


def mistakes(
    result: xr.Dataset,
    images: Any = None,
    paths: Any = None,
    *,
    point: Point | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The twelve mistakes that were made with most confidence. Only their chunks are read.

    Below each are its true label, the predicted one after an arrow, and its path.

    Parameters
    ----------
    images, paths : arrays, optional
        As for `report`. By default they are read from the store that was compared.
    point : (subspace, classifier, dimension), optional
        By default the best.
    """
    worst = worst_mistakes(result, chosen_point(result, point))
    originals = find_originals(result, images, None, paths)
    rows, source = worst.row.to_numpy(), originals.images
    pixels = fetch_rows(source, rows).reshape(-1, *source.row_shape)
    return draw_mistakes(worst.assign(path=originals.paths_of(rows)), pixels, ax)


def draw_mistakes(worst: pd.DataFrame, images: np.ndarray, ax: Axes | None) -> Axes:
    """`mistakes`, from their table and their images."""
    if worst.empty:
        ax = ax or new_axes((4, 0.5))
        ax.text(0.5, 0.5, "No test image was mistaken.", ha="center", va="center")
        ax.set_axis_off()
        return ax
    tiles = [
        Tile(image, (x.true, f"→ {x.predicted}", x.path), span(images))
        for x, image in zip(worst.itertuples(), images, strict=True)
    ]
    return montage(tiles, 6, ax)
