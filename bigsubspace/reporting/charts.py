"""Figures of what a result holds: recognition rates, variance and confusion."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from bigsubspace.evaluation.queries import Point, confusion_cells
from bigsubspace.reporting.bases import basis_of
from bigsubspace.reporting.canvas import (
    SMALL,
    VERBATIM,
    chart,
    legend,
    new_axes,
    printable,
    style_of,
)
from bigsubspace.reporting.classes import ShownClasses, most_confused
from bigsubspace.reporting.summary import check_result, chosen_point

DASHES = ("-", "--", ":", "-.")
MOST_CONFUSED = 40


def recognition_curves(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each pairing's recognition rate against k, in a band that is its 95% interval.

    Colour and marker tell the classifier, and the kind of line the subspace.
    """
    check_result(result)
    ax = chart(ax, "Dimensions kept, k", "Recognition rate (%)")
    k, entries = result.dimension.values, []
    rates = 100 * np.array([result[name].values for name in ("accuracy", "lower", "upper")])
    for at, method in np.ndindex(result.accuracy.shape[:2]):
        accuracy, lower, upper = rates[:, at, method]
        defined = np.flatnonzero(np.isfinite(accuracy))
        if not len(defined):
            continue
        style = style_of(method)
        if len(defined) > 1:
            ax.fill_between(k, lower, upper, color=style["color"], alpha=0.16, linewidth=0)
        else:
            ax.vlines(k, lower, upper, color=style["color"], linewidth=1)
        (line,) = ax.plot(
            k,
            accuracy,
            linestyle=DASHES[at % len(DASHES)],
            linewidth=1.4,
            markersize=4,
            markerfacecolor="white" if at % 2 else style["color"],
            markevery=defined[:: -max(1, len(k) // 10)].tolist(),
            label=f"{result.subspace.values[at]} + {result.classifier.values[method]}",
            **style,
        )
        entries.append((line, line.get_label()))
    _count_along(ax)
    if entries:
        legend(ax, entries, loc="best", handlelength=3.2, ncols=1 + len(entries) // 9)
    return ax


def cumulative_variance(
    source: Any, subspace: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The share of the variance in the first k components; for LDA, of the between-class spread.

    Parameters
    ----------
    source : result or fitted model
    subspace : str, optional
        Which of a result's subspaces. By default the first.
    """
    basis = basis_of(source, subspace)
    what = "Variance" if basis.is_pca else "Between-class variance"
    ax = chart(ax, "Components", f"{what} (%)")
    k, shares, color = np.arange(len(basis.shares)) + 1, 100 * basis.shares, style_of(0)["color"]
    own = ax.stairs(shares, np.append(k, k[-1] + 1) - 0.5, fill=True, color="0.7")
    (total,) = ax.plot(k, shares.cumsum(), color=color, marker="o", markersize=3, markevery=[-1])
    ax.annotate(
        f"{shares.sum():.1f}%",
        (k[-1], shares.sum()),
        xytext=(0, 4),
        textcoords="offset points",
        ha="center",
        size=SMALL,
    )
    ax.set_ylim(0, 108)
    _count_along(ax)
    legend(ax, [(total, "cumulative"), (own, "each")], loc="best")
    return ax


def confusion_matrix(
    result: xr.Dataset, point: Point | None = None, *, ax: Axes | None = None
) -> Axes:
    """Where the test images of each class went, as shades of its whole and as counts.

    Of more than 40 classes, those that are most confused are shown.

    Parameters
    ----------
    point : (subspace, classifier, dimension), optional
        By default the best.
    """
    truth, predicted, counts = confusion_cells(result, chosen_point(result, point))
    confused = most_confused(truth, predicted, counts)
    shown = ShownClasses.of(result.label.values, MOST_CONFUSED, confused)
    c = len(shown.names)
    cells = np.zeros((c + 1, c + 1), int)
    np.add.at(cells, (shown.groups[truth], shown.groups[predicted]), counts)
    shares = 100 * cells[:c, :c] / np.maximum(cells[:c].sum(axis=1, keepdims=True), 1)

    among = f" ({c} of {len(shown.groups):,} classes)" if shown.others else ""
    ax = chart(ax or new_axes((6.5, 5.5)), f"Predicted{among}", "True", grid=False)
    # A square root, so that a rare mistake still shows beside the diagonal.
    shades = ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), interpolation="nearest")
    bar = ax.figure.colorbar(
        shades, ax.inset_axes((1.03, 0, 0.03, 1)), label="Of the true class (%)"
    )
    bar.set_ticks([0, 1, 5, 10, 25, 50, 75, 100])
    names = [printable(name, 18) for name in shown.names]
    font = {"size": SMALL if c <= 25 else SMALL - 2, **VERBATIM}
    is_long = max(map(len, names)) * c > 60
    slant: dict[str, Any] = {"rotation_mode": "anchor", "ha": "right", "va": "center"}
    slant["rotation"] = 45 if c <= 25 else 90
    ax.set_xticks(range(c), names, **font, **(slant if is_long else {}))
    ax.set_yticks(range(c), names, **font)
    ax.spines[:].set_visible(True)
    edges = np.arange(1, c) - 0.5
    for rule in (ax.hlines, ax.vlines):
        rule(edges, -0.5, c - 0.5, color="white", linewidth=0.8)
    size = min(SMALL, 380 / (c * len(str(cells[:c, :c].max()))))
    for row, column in np.argwhere(cells[:c, :c]) if size >= 4.5 else ():
        color = "white" if shares[row, column] > 40 else "black"
        ax.text(column, row, cells[row, column], ha="center", va="center", size=size, color=color)
    return ax


def _count_along(ax: Axes) -> None:
    locator = MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    ax.xaxis.set_major_locator(locator)
