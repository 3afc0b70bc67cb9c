"""The answer of a comparison in a few sentences and one table. Nothing here draws."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
import xarray as xr

from bigsubspace.errors import InputError
from bigsubspace.evaluation.queries import Point, best_points, mcnemar

SIGNIFICANCE = 0.05
UNDEFINED = "undefined"


@dataclass(frozen=True, eq=False)
class Summary:
    """The answer of a comparison, which prints as text and shows as HTML in a notebook.

    Attributes
    ----------
    headline : str
    dimension : int
        The k of the table.
    table : pandas.DataFrame
        Text: the percentage recognized, with the margins of its 95% interval, for each classifier
        (rows) and subspace (columns).
    """

    headline: str
    dimension: int
    table: pd.DataFrame

    @property
    def caption(self) -> str:
        """What the table shows."""
        return f"Recognition rate in percent at k = {self.dimension}, with its 95% interval"

    def __repr__(self) -> str:
        return f"{self.headline}\n\n{self.caption}\n{self.table.to_string()}"

    def _repr_html_(self) -> str:
        # The classes stop a notebook from reading "$" in a name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.headline)}</p>'
            f"<p><b>{self.caption}</b></p>{self.table.to_html(border=0)}</div>"
        )


def summary(result: xr.Dataset, dimension: int | None = None) -> Summary:
    """Which pairing wins, and every pairing's recognition rate at one k.

    Parameters
    ----------
    result : xarray.Dataset
        From `compare`.
    dimension : int, optional
        The k of the table. By default, the largest that all the subspaces reach, which with LDA
        is usually one less than the number of classes.
    """
    check_result(result)
    if dimension is None:
        defined = result.accuracy.notnull().any("classifier").sum("subspace").values
        dimension = int(result.dimension.values[defined == defined.max()][-1])
    elif dimension not in result.indexes["dimension"]:
        raise InputError(
            f"The result has no dimension {dimension!r}. Choose one of {result.dimension.values}."
        )
    at = result[["accuracy", "lower", "upper"]].sel(dimension=dimension)
    cells = np.vectorize(rate_text, [object])(at.accuracy.values, at.lower.values, at.upper.values)
    table = pd.DataFrame(cells.T, result.classifier.values, result.subspace.values)
    return Summary(headline(result), dimension, table)


def headline(result: xr.Dataset) -> str:
    """Which pairing wins, at which k, and whether its lead is significant."""
    ranked = ranked_points(result)
    if not ranked:
        return f"No pairing could be scored: {result.reason.values.flat[0]}."
    best, *others = ranked
    accuracy, lower, upper = rates_at(result, best)
    if not accuracy:
        return (
            "No pairing recognizes any test image, as happens when no tested class is in its "
            "training set. Check which columns hold the labels and the groups or folds."
        )
    sentences = [
        f"{'The best pairing is' if others else 'The one pairing scored is'} {point_text(best)}: "
        f"it recognizes {accuracy:.2%} of {int(result.tested):,} test images (95% interval "
        f"{lower:.2%} to {upper:.2%})."
    ]
    if others:
        sentences.append(_lead(result, best, others[0]))
    if (result.accuracy.notnull().sum("dimension") > 1).any():
        sentences.append(
            "Each k was picked on the images that score it, which makes a best rate a little "
            "optimistic."
        )
    return " ".join(sentences)


def _lead(result: xr.Dataset, best: Point, second: Point) -> str:
    accuracy, p = rates_at(result, second)[0], mcnemar(result, best, second)
    if accuracy == rates_at(result, best)[0]:
        return f"It ties with {point_text(second)}."
    verdict = "significant" if p < SIGNIFICANCE else "not significant"
    return (
        f"Its lead over {point_text(second)} ({accuracy:.2%}) is {verdict} "
        f"(McNemar's test, p {p_text(p, '= ')})."
    )


def check_result(result: object) -> None:
    """Refuse anything but a whole result of `compare`."""
    if not isinstance(result, xr.Dataset) or "both_correct" not in result:
        raise InputError(
            f"This {type(result).__name__} is not the result of a comparison. Pass what bs.compare "
            "or bs.open_result returns."
        )
    if result.accuracy.ndim != 3 or result.both_correct.shape != 2 * result.accuracy.shape:
        raise InputError("This is a selection from a result. Pass the whole result.")


def ranked_points(result: xr.Dataset) -> list[Point]:
    """Each pairing at its best k, best first."""
    check_result(result)
    return [(x.subspace, x.classifier, int(x.dimension)) for x in best_points(result).itertuples()]


def chosen_point(result: xr.Dataset, point: Point | None) -> Point:
    """The point given, or else the best."""
    ranked = ranked_points(result)
    if not ranked:
        raise InputError(f"{headline(result)} There is nothing to draw.")
    if point is not None and (isinstance(point, str) or len(point) != 3):
        raise InputError(f"point must be a subspace, a classifier and a k, such as {ranked[0]}.")
    return ranked[0] if point is None else (point[0], point[1], point[2])


def rates_at(result: xr.Dataset, point: Point) -> list[float]:
    """The accuracy of a point, then its lower and upper bound."""
    return [result[name].loc[point].item() for name in ("accuracy", "lower", "upper")]


def point_text(point: Point) -> str:
    """A point as the report names it."""
    return "{} + {} at k = {}".format(*point)


def rate_text(accuracy: float, lower: float, upper: float) -> str:
    """A percentage with the margins of its interval, as in ``75.14 (-0.96, +0.94)``."""
    if np.isnan(accuracy):
        return UNDEFINED
    return (
        f"{100 * accuracy:.2f} (-{100 * (accuracy - lower):.2f}, +{100 * (upper - accuracy):.2f})"
    )


def p_text(p: float, equals: str = "") -> str:
    """A p-value to three decimals, after `equals` unless it is only a bound."""
    if np.isnan(p):
        return UNDEFINED
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"
