"""Figures of scores: pairs by class, decision regions and the chi-square plot.

Each draws a seeded sample of every class shown, so it reads the scores once and stays light.
"""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import SymmetricalLogLocator
from scipy.special import chdtri

from bigsubspace.core.normality import MOST_ROWS, whitened
from bigsubspace.core.sampling import Sample
from bigsubspace.engine.data.survey import Survey
from bigsubspace.errors import InputError
from bigsubspace.estimators.inputs import check_count
from bigsubspace.evaluation.diagnostics import OVERALL, labelled_table, score_source
from bigsubspace.reporting.canvas import COLORS, FAINT, chart, legend, style_of
from bigsubspace.reporting.classes import ShownClasses

MOST_POINTS = 2_000
GRID = 300
BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
Entries = list[tuple[Artist, Any]]


def score_pairs(
    scores: Any,
    labels: Any = None,
    *,
    components: tuple[int, int] | None = None,
    classes: Any = None,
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
    """
    sample, shown = _sampled(scores, labels, classes)
    k = sample.values.shape[1]
    pair = [check_count("Each component", at) for at in components or (1, 2)[:k]]
    if max(pair) > k or len(pair) > 2:
        raise InputError(f"components must be two numbers from 1 to {k}, not {components}.")
    ax, entries = draw_scores(sample, shown, pair, ax)
    return _with_legend(ax, entries)


def draw_scores(
    sample: Sample, shown: ShownClasses, pair: list[int], ax: Axes | None
) -> tuple[Axes, Entries]:
    """`score_pairs` of a sample, and what belongs in the legend."""
    titles = [*(f"Component {at}" for at in pair), "Density"]
    ax = chart(ax, titles[0], titles[1], grid=False)
    sample, entries = sample.columns([at - 1 for at in pair]), []
    groups = _groups(shown)
    quota = MOST_POINTS // len(groups)
    drawn = sum(min(quota, len(sample.of_group(at))) for at in range(len(groups)))
    for at, (name, style) in enumerate(groups):
        points = sample.of_group(at)
        if len(pair) == 1:
            edges = np.histogram_bin_edges(sample.values, 30)
            heights = np.histogram(points, edges, density=True)[0]
            artist: Artist = ax.stairs(heights, edges, fill=True, color=style["color"], alpha=0.6)
        else:
            size = 4 if drawn < 600 else 2.6
            (artist,) = ax.plot(*points[:quota].T, **_dots(size) | style)
        entries.append((artist, name))
    return ax, entries


def decision_regions(
    classifier: Any, scores: Any, labels: Any, *, classes: Any = None, ax: Axes | None = None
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
    return _with_legend(*draw_regions(classifier, sample, shown, ax))


def draw_regions(
    classifier: Any, sample: Sample, shown: ShownClasses, ax: Axes | None
) -> tuple[Axes, Entries]:
    """`decision_regions` of a sample, and what belongs in the legend."""
    ax, entries = draw_scores(sample, shown, [1, 2], ax)
    extent = (*ax.get_xlim(), *ax.get_ylim())
    x, y = np.meshgrid(np.linspace(*extent[:2], GRID), np.linspace(*extent[2:], GRID))
    predicted = classifier.predict(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    tints = np.ones((*x.shape, 3))
    for at, name in enumerate(shown.names):
        inside = predicted == name
        tints[inside] = 0.8 + 0.2 * np.array(to_rgb(style_of(at)["color"]))
        if inside.any() and not inside.all():
            ax.contour(x, y, inside, [0.5], colors="0.25", linewidths=0.7, zorder=3)
    ax.imshow(tints, extent=extent, origin="lower", aspect="auto", zorder=0)
    return ax, entries


def chi_square(
    scores: Any, labels: Any = None, *, classes: Any = None, ax: Axes | None = None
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
    """
    ax, entries = draw_distances(*_sampled(scores, labels, classes), ax)
    if not entries:
        raise InputError(
            "The covariance of these scores is singular, so they have no Mahalanobis distances. "
            "Use fewer dimensions, as in scores[:, :10]."
        )
    return _with_legend(ax, entries)


def draw_distances(sample: Sample, shown: ShownClasses, ax: Axes | None) -> tuple[Axes, Entries]:
    """`chi_square` of a sample, and what belongs in the legend."""
    k = sample.values.shape[1]
    ax = chart(ax, f"Chi-square quantile, {k} d.f.", "Squared Mahalanobis distance")
    black: dict[str, Any] = {"color": "black", "marker": "o", "zorder": 2.5}
    sets = [(OVERALL, sample.overall(), black)]
    sets += [(name, sample.of_group(at), style_of(at)) for at, name in enumerate(shown.names)]
    entries: Entries = []
    for name, rows, style in sets:
        if len(rows) > k + 1 and (z := whitened(rows)) is not None:
            n = len(z)
            quantiles = chdtri(k, 1 - (np.arange(n) + 0.5) / n)
            distances = np.sort(np.vecdot(z, z)) * (n - 1) / n
            entries.append((ax.plot(quantiles, distances, **_dots(3), **style)[0], name))
    if entries and ax.dataLim.y1 > 3 * ax.dataLim.x1:  # Outliers would flatten all the rest.
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_yscale("symlog", linthresh=1, linscale=0.3)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=1, subs=(1, 3)))
            axis.set_major_formatter("{x:g}")
    ax.axline((k, k), (k + 1, k + 1), color="0.35", linewidth=0.9, linestyle="--", zorder=3)
    return ax, entries


def _sampled(scores: Any, labels: Any, classes: Any) -> tuple[Sample, ShownClasses]:
    table, census = labelled_table(score_source(scores), labels)
    shown = ShownClasses.named(census.classes if census else None, len(COLORS), classes)
    return Survey(shown.groups, MOST_ROWS).over(table)[0], shown


def _groups(shown: ShownClasses) -> list[tuple[Any, dict[str, Any]]]:
    """The name and style of each group."""
    if not shown.names:
        return [(OVERALL, style_of(0))]
    groups = [(name, style_of(at)) for at, name in enumerate(shown.names)]
    rest = (f"{shown.others:,} more", {"color": FAINT, "marker": ".", "zorder": 1})
    return [*groups, rest] if shown.others else groups


def _dots(size: float) -> dict[str, Any]:
    return {"ls": "", "markersize": size, "markeredgewidth": 0, "alpha": 0.85, "rasterized": True}


def _with_legend(ax: Axes, entries: Entries) -> Axes:
    if len(entries) > 1:
        legend(ax, entries, markerscale=1.8, **BESIDE)
    return ax
