"""All that a report needs of the pixels, from one pass."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bigsubspace.core.normality import MOST_ROWS
from bigsubspace.core.sampling import Sample
from bigsubspace.core.statistics import Means
from bigsubspace.core.subspaces.projection import Projections
from bigsubspace.engine.data.survey import Survey
from bigsubspace.evaluation.diagnostics import OVERALL, normality_table
from bigsubspace.evaluation.queries import Point, confusion_cells
from bigsubspace.reporting.bases import Basis
from bigsubspace.reporting.canvas import COLORS
from bigsubspace.reporting.classes import ShownClasses, most_confused
from bigsubspace.reporting.originals import Originals, worst_mistakes
from bigsubspace.reporting.pictures import most_means, spaced_rows

SCORES_KEPT = 10


@dataclass(frozen=True)
class Evidence:
    """Summaries whose size does not grow with the number of images or classes.

    Attributes
    ----------
    scores : dict
        By subspace, a sample of the leading scores of the groups in `sampled`.
    rivals : list of int
        The groups of the two classes that are most confused, if any are.
    means : Means
        Of the groups in `averaged`.
    mistakes, mistaken
        The table of the worst mistakes, and their images.
    spaced : ndarray
        A few rows to reconstruct.
    """

    shape: tuple[int, ...]
    sampled: ShownClasses
    scores: dict[str, Sample]
    rivals: list[int]
    averaged: ShownClasses
    means: Means
    mistakes: pd.DataFrame
    mistaken: np.ndarray
    spaced: np.ndarray

    @property
    def has_pictures(self) -> bool:
        """Whether the rows are images, and not flat features."""
        return len(self.shape) > 1

    def normality(self, subspace: str) -> pd.DataFrame:
        """The tests of a subspace's scores: overall, and in each class shown that allows them."""
        sample = self.scores[subspace]
        sets = {OVERALL: sample.overall()}
        sets |= {name: sample.of_group(at) for at, name in enumerate(self.sampled.names)}
        table = normality_table([(name, len(rows), rows) for name, rows in sets.items()])
        return table[table.reason == ""]


def gather_evidence(
    result: xr.Dataset, originals: Originals, bases: list[Basis], best: Point | None
) -> Evidence:
    """Read every image once, on the workers."""
    table, census = originals.table(result)
    classes = None if census is None else result.label.values
    confused = most_confused(*confusion_cells(result, best)) if best and census else []
    sampled = ShownClasses.of(classes, len(COLORS), confused)
    averaged = ShownClasses.of(classes, most_means(table.images.width), confused)
    mistakes = worst_mistakes(result, best) if best else pd.DataFrame({"row": np.empty(0, int)})
    wrong, spaced = mistakes.row.to_numpy(), spaced_rows(len(table))

    projections = Projections.of([basis.projection(SCORES_KEPT) for basis in bases])
    sample, means, picked = Survey(
        sampled=sampled.groups if bases else None,
        size=MOST_ROWS,
        features=projections,
        averaged=averaged.groups,
        picked=tuple(np.union1d(wrong, spaced).tolist()),
    ).over(table)
    columns = zip(bases, projections.columns, strict=True)
    shape = table.images.row_shape
    return Evidence(
        shape,
        sampled,
        {basis.name: sample.columns(own) for basis, own in columns},
        sorted(sampled.groups[confused[:2]].tolist()),
        averaged,
        means,
        mistakes.assign(path=originals.paths_of(wrong)),
        np.array([picked[row] for row in wrong]).reshape(-1, *shape),
        np.array([picked[row] for row in spaced]),
    )
