"""Figures of scores: pairs by class, decision regions and the chi-square plot.

Each draws a seeded sample of every class shown, so it reads the scores once and stays light.
"""

from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from bigsubspace.core.normality import MOST_ROWS
from bigsubspace.core.sampling import Sample
from bigsubspace.engine.data.survey import Survey
from bigsubspace.errors import InputError
from bigsubspace.estimators.checks.inputs import check_count
from bigsubspace.evaluation.diagnostics import labelled_table, score_source
from bigsubspace.reporting.classes import ShownClasses
from bigsubspace.reporting.figures.chart import MOST_COLORS
from bigsubspace.reporting.figures.scatters import distance_chart, score_chart, with_regions
from bigsubspace.reporting.plot.drawing import draw_chart


def score_pairs(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    components: tuple[int, int] | None = None,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One score against another, by class. A lone score is shown as each class's histogram.

    Parameters
    ----------
    scores : array of shape (n, k)
        As `transform` gives them. At most 2,000 are drawn, in equal numbers for each class.
    labels : array of shape (n,), optional
    components : (int, int), optional
        Counted from 1, as on the axes. By default the first two.
    classes : labels, optional
        Those to colour; the others are grey. By default the first ten.
    ax : matplotlib.axes.Axes, optional
    """
    sample, shown = _sampled(scores, labels, classes)
    k = sample.values.shape[1]
    pair = [check_count("Each component", at) for at in components or (1, 2)[:k]]
    if max(pair) > k or len(pair) > 2:
        raise InputError(f"components must be two numbers from 1 to {k}, not {components}.")
    return draw_chart(score_chart(sample, shown, pair), ax)


def decision_regions(
    classifier: BaseEstimator,
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The part of the plane that a classifier gives to each class, under the scores themselves.

    Parameters
    ----------
    classifier
        Any that was fitted to two scores, or a `SubspaceClassifier` with two components.
    scores : array of shape (n, 2)
    labels : array of shape (n,)
    classes : labels, optional
        Those to colour. By default the first ten.
    ax : matplotlib.axes.Axes, optional
    """
    if hasattr(classifier, "subspace_"):
        classifier = classifier.classifier_
    sample, shown = _sampled(scores, labels, classes)
    widths = (getattr(classifier, "n_features_in_", 0), sample.values.shape[1])
    if widths != (2, 2):
        raise InputError(
            "Regions are drawn in two dimensions, but the classifier was fitted in {} and the "
            "scores have {}. Fit it to scores[:, :2], and pass those.".format(*widths)
        )
    chart = score_chart(sample, shown, [1, 2])
    return draw_chart(with_regions(chart, classifier.predict, shown.names), ax)


def chi_square(
    scores: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Squared Mahalanobis distances against chi-square quantiles: a straight line, if normal.

    Both axes turn logarithmic where some distances are far too large.

    Parameters
    ----------
    scores : array of shape (n, k)
        At most 2,000 of all, and of each class, are used.
    labels : array of shape (n,), optional
        Adds each class that has rows enough, about its own mean and covariance.
    classes : labels, optional
        Those to add. By default the first ten.
    ax : matplotlib.axes.Axes, optional
    """
    chart = distance_chart(*_sampled(scores, labels, classes))
    if chart is None:
        raise InputError(
            "The covariance of these scores is singular, so they have no Mahalanobis distances. "
            "Use fewer dimensions, as in scores[:, :10]."
        )
    return draw_chart(chart, ax)


def _sampled(
    scores: ArrayLike, labels: ArrayLike | None, classes: ArrayLike | None
) -> tuple[Sample, ShownClasses]:
    table, census = labelled_table(score_source(scores), labels)
    shown = ShownClasses.named(census.classes if census else None, MOST_COLORS, classes)
    return Survey(shown.groups, MOST_ROWS).over(table)[0], shown
