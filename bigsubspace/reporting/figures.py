"""The figures of the report, each with its caption, as SVG."""

import base64
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bigsubspace.core.sampling import Sample
from bigsubspace.errors import InputError
from bigsubspace.estimators.classifiers import GaussianML, NearestCentroid
from bigsubspace.evaluation.queries import Point
from bigsubspace.reporting import charts, pictures, scatters
from bigsubspace.reporting.bases import Basis
from bigsubspace.reporting.canvas import VERBATIM, legend, printable
from bigsubspace.reporting.classes import ShownClasses
from bigsubspace.reporting.evidence import Evidence
from bigsubspace.reporting.montage import WIDTH
from bigsubspace.reporting.summary import point_text, rates_at

# Text stays text in the SVG, and the same result gives the same file.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bigsubspace",
    "font.size": 9,
    "axes.titlesize": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.linewidth": 0.6,
    "figure.constrained_layout.wspace": 0.06,
}


@dataclass(frozen=True)
class Exhibit:
    """A figure as a data URL, its width as a share of the page's, and what it shows."""

    url: str
    width: float
    title: str
    caption: str


def recognition(result: xr.Dataset, ranked: list[Point]) -> Iterator[Exhibit]:
    """The curves, and beside them their upper part where the whole would crush it."""
    floor = 100 * rates_at(result, ranked[len(ranked) * 2 // 3])[1]
    ceiling = 100 * float(result.upper.max())
    floor -= (ceiling - floor) / 2
    has_detail = ceiling - floor < 0.6 * (ceiling - 100 * float(result.lower.min()))
    figure, panels = _panels(1 + has_detail, 3.6, None if has_detail else 6)
    for ax in panels:
        charts.recognition_curves(result, ax=ax)
    caption = "Bands are 95% Wilson intervals. A curve ends where its pairing becomes undefined."
    if has_detail:
        panels[1].set(ylim=(floor, ceiling + (ceiling - floor) / 30), ylabel="")
        panels[1].legend_.remove()
        caption += " The right panel enlarges the top of the left."
    yield _exhibit(figure, "Recognition rate against the number of dimensions", caption)


def errors(result: xr.Dataset, best: Point, evidence: Evidence | None) -> Iterator[Exhibit]:
    """The confusion matrix and the worst mistakes of the best point."""
    side = min(3 + 0.18 * result.sizes["label"], 6.6)
    figure, (ax,) = _panels(1, side, side + 0.9)
    charts.confusion_matrix(result, best, ax=ax)
    caption = "Numbers count test images, and shades are on a square-root scale."
    if result.sizes["label"] > charts.MOST_CONFUSED:
        caption += f" The {charts.MOST_CONFUSED} most confused classes are shown."
    yield _exhibit(figure, f"Confusion matrix of {point_text(best)}", caption)
    if evidence and evidence.has_pictures and len(evidence.mistakes):
        draw = partial(pictures.draw_mistakes, evidence.mistakes, evidence.mistaken)
        caption = f"Made by {point_text(best)}, worst first, with true → predicted labels."
        yield _montage(draw, "The most confident mistakes", caption)


def subspaces(
    result: xr.Dataset, bases: list[Basis], evidence: Evidence | None
) -> Iterator[Exhibit]:
    """Means, basis images, variance and reconstructions."""
    if evidence and evidence.has_pictures:
        shown = evidence.averaged
        draw = partial(pictures.draw_means, evidence.means, shown, evidence.shape)
        caption = "Of all images, then of each class, on one scale." if shown.names else ""
        if shown.names and shown.others:
            caption += f" {len(shown.names)} of {len(shown.groups):,} classes are shown."
        yield _montage(draw, "Mean images", caption)
    for basis in (basis for basis in bases if basis.mean.ndim > 1):
        caption = (
            "Red is positive and blue negative, and each image has its own scale. Below "
            f"each is its share of the {'variance' if basis.is_pca else 'between-class variance'}."
        )
        if basis.mean.ndim > 2:
            caption += " The channels lie side by side."
        draw = partial(pictures.basis_images, result, basis.name)
        yield _montage(draw, f"Basis images of {basis.name}", caption)
    if several := [basis for basis in bases if len(basis.shares) > 1]:
        figure, panels = _titled_panels(several, 2.7)
        for ax, basis in zip(panels, several, strict=True):
            charts.cumulative_variance(result, basis.name, ax=ax)
        yield _exhibit(figure, "Cumulative variance", "")
    principal = next((basis for basis in bases if basis.is_pca), None)
    if evidence and evidence.has_pictures and principal:
        draw = partial(pictures.draw_reconstructions, principal, evidence.spaced, None)
        caption = f"Images rebuilt from their first k scores in {principal.name}."
        yield _montage(draw, "Reconstructions", caption)


def scores(bases: list[Basis], evidence: Evidence) -> Iterator[Exhibit]:
    """Score pairs in each subspace, two rules in one plane, and the chi-square plots."""
    for basis in bases:
        sample = evidence.scores[basis.name]
        k = sample.values.shape[1]
        pairs = [pair for pair in ([1, 2], [1, 3], [2, 3]) if pair[1] <= k] or [[1]]
        figure, panels = _panels(len(pairs), 3.0, None if k > 2 else 4.5)
        for ax, pair in zip(panels, pairs, strict=True):
            _, entries = scatters.draw_scores(sample, evidence.sampled, pair, ax)
        _legend_below(figure, entries)
        caption = "A random sample of each class, training images among them."
        yield _exhibit(figure, f"Scores in {basis.name}", caption)
    yield from _regions(bases, evidence)
    figure, panels = _titled_panels(bases, 3.4)
    named: dict[Any, Any] = {}
    for ax, basis in zip(panels, bases, strict=True):
        _, entries = scatters.draw_distances(evidence.scores[basis.name], evidence.sampled, ax)
        named |= {name: artist for artist, name in entries}
    _legend_below(figure, [(artist, name) for name, artist in named.items()])
    caption = (
        "Normal scores would follow the dashed line. Each class that has images enough is "
        "measured from its own mean and covariance."
    )
    yield _exhibit(figure, "Chi-square plot of the leading scores", caption)


def _regions(bases: list[Basis], evidence: Evidence) -> Iterator[Exhibit]:
    basis = next((basis for basis in bases if len(basis.images) > 1), None)
    if basis is None or not evidence.rivals:
        return
    sample = evidence.scores[basis.name]
    rows = np.isin(sample.groups, evidence.rivals)
    groups = np.searchsorted(evidence.rivals, sample.groups[rows])
    sample = Sample(sample.size, sample.keys[rows], groups, sample.values[rows, :2])
    try:
        rules = [rule.fit(sample.values, groups) for rule in (NearestCentroid(), GaussianML())]
    except InputError:  # One of the two has no spread in this plane.
        return
    figure, panels = _panels(2, 3.4)
    for ax, rule, title in zip(panels, rules, ("Nearest mean", "Gaussian"), strict=True):
        _, entries = scatters.draw_regions(rule, sample, ShownClasses.of(np.arange(2), 2), ax)
        ax.set_title(title)
    names = [evidence.sampled.names[group] for group in evidence.rivals]
    _legend_below(figure, [(artist, names[at]) for artist, at in entries])
    caption = (
        f"The two classes that are most confused, in the first two scores of {basis.name}. For "
        "illustration, both rules are fitted to a sample of these two classes alone."
    )
    yield _exhibit(figure, "Decision regions of two rules", caption)


def _panels(count: int, height: float, width: float | None = None) -> tuple[Figure, list[Any]]:
    """Up to three panels in a row, each row of that height."""
    columns = count if count <= 3 else 2 + (count > 4)
    rows = ceil(count / columns)
    figure = Figure((width or WIDTH, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def _titled_panels(bases: list[Basis], height: float) -> tuple[Figure, list[Axes]]:
    figure, panels = _panels(len(bases), height, None if len(bases) > 1 else 4.5)
    for ax, basis in zip(panels, bases, strict=True):
        ax.set_title(printable(basis.name), **VERBATIM)
    return figure, panels


def _legend_below(figure: Figure, entries: scatters.Entries) -> None:
    if len(entries) > 1:
        longest = max(len(printable(name, 40)) for _, name in entries)
        columns = max(1, int(14 * figure.get_figwidth() / (longest + 6)))
        columns = ceil(len(entries) / ceil(len(entries) / columns))
        options = {"markerscale": 1.8, "handletextpad": 0.2, "columnspacing": 0.8}
        legend(figure, entries, loc="outside lower center", ncols=columns, **options)


def _montage(draw: Callable[..., Axes], title: str, caption: str) -> Exhibit:
    figure = Figure((WIDTH, 4 * WIDTH))
    ax = draw(ax=figure.add_axes((0, 0, 1, 1)))
    figure.set_size_inches(ax.get_xlim()[1], ax.get_ylim()[0])  # A montage is laid out in inches.
    return _exhibit(figure, title, caption)


def _exhibit(figure: Figure, title: str, caption: str) -> Exhibit:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    url = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Exhibit(url, figure.get_figwidth() / WIDTH, title, caption)
