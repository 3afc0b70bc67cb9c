"""Figures of what a result holds: recognition rates, variance and confusion."""

import xarray as xr
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from bigsubspace.errors import InputError
from bigsubspace.evaluation.queries import Point, chosen_point, ranked_points
from bigsubspace.reporting.bases import basis_of
from bigsubspace.reporting.figures.confusion import Confusion
from bigsubspace.reporting.figures.curves import rank_chart, recognition_chart, variance_chart
from bigsubspace.reporting.plot.drawing import draw_chart, draw_confusion
from bigsubspace.reporting.summary import point_text


def recognition_curves(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each pairing's recognition rate against k, in a band that is its 95% interval.

    Each pairing has its own colour and marker, and the kind of line tells the subspace. Of more
    than four, only the best has a band. Of more than eight, all but the best six are grey.

    Parameters
    ----------
    result : xarray.Dataset
    ax : matplotlib.axes.Axes, optional
    """
    return draw_chart(recognition_chart(result, ranked_points(result)), ax)


def cumulative_match(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The winner's rate by rank: how often the true class is among its first few answers.

    Parameters
    ----------
    result : xarray.Dataset
    ax : matplotlib.axes.Axes, optional
    """
    best = chosen_point(result, None)
    if "rank_accuracy" not in result:
        raise InputError("This result has no rates by rank. Run the comparison again.")
    return draw_chart(rank_chart(result, point_text(best)), ax)


def cumulative_variance(
    source: xr.Dataset | BaseEstimator, subspace: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The share of the eigenvalues in the first k components; for PCA, that of the variance.

    Parameters
    ----------
    source : result or fitted model
    subspace : str, optional
        Which of a result's subspaces. By default the first.
    ax : matplotlib.axes.Axes, optional
    """
    return draw_chart(variance_chart(basis_of(source, subspace)), ax)


def confusion_matrix(
    result: xr.Dataset, point: Point | None = None, *, ax: Axes | None = None
) -> Axes:
    """Where the test images of each class went, as shades of its whole, and as counts if they fit.

    Of more than 40 classes, those with the most mistakes are shown, the worst first. A last
    column then stands for all the others.

    Parameters
    ----------
    result : xarray.Dataset
    point : (subspace, classifier, dimension), optional
        By default the best.
    ax : matplotlib.axes.Axes, optional
    """
    return draw_confusion(Confusion.of(result, chosen_point(result, point)), ax)
