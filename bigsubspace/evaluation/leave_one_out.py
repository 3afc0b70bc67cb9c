"""Leave-one-out on coordinates in memory: every fit is a downdate of the fit to all images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigsubspace.core.linalg.downdate import downdated_axes
from bigsubspace.core.pixels import DOUBLE
from bigsubspace.core.rules.protocol import Limit
from bigsubspace.core.statistics import Means, Scatter
from bigsubspace.core.subspaces.lda import LDAProblem
from bigsubspace.core.subspaces.pca import PCAProblem, components_for
from bigsubspace.core.subspaces.projection import whitening_scales
from bigsubspace.evaluation.grid import Contest, Entry, attempt, rank_limit, tighter
from bigsubspace.evaluation.tally import Tally


@dataclass(frozen=True)
class Outcome:
    """Of some folds: their tally, each entry's tightest limit, and each fold's shrinkages."""

    tally: Tally
    limits: list[Limit | None]
    shrinkages: list[list[float]]

    def __add__(self, other: "Outcome") -> "Outcome":
        limits = [tighter(*pair) for pair in zip(self.limits, other.limits, strict=True)]
        return Outcome(self.tally + other.tally, limits, self.shrinkages + other.shrinkages)


@dataclass(frozen=True)
class LeaveOneOut:
    """Scores any images, each by models that were fitted to all the others.

    Attributes
    ----------
    scores : list of ndarray
        For each subspace, the principal scores of all images: in every direction that they span,
        or in those of the one PCA where that is not refitted.
    """

    contest: Contest
    problems: list[PCAProblem | LDAProblem]
    scores: list[np.ndarray]
    codes: np.ndarray
    n_pixels: int
    refit: bool

    def __call__(self, rows: range) -> Outcome:
        c = self.contest.n_classes
        counts = np.bincount(self.codes, minlength=c)
        subspaces = [self._subspace(*pair) for pair in zip(self.problems, self.scores, strict=True)]
        fixed: dict[tuple[int, int], Any] = {}
        verdicts, shrinkages = [], []
        limits: list[Limit | None] = [None] * (len(subspaces) * len(self.contest.methods))
        for row in rows:
            features, ranks, shrinkage = zip(*(refit(row) for refit in subspaces), strict=True)
            entries = self.contest.entries(list(ranks), counts - (np.arange(c) == self.codes[row]))
            for at, entry in enumerate(entries):
                if entry.width:
                    values = features[entry.subspace][:, : entry.width]
                    entries[at] = entry.fitted(self._statistics(at, entry, values, row, fixed))
                limits[at] = tighter(limits[at], entries[at].limit)
            tested = [values[row : row + 1] for values in features]
            verdicts.append(self.contest.judge(entries, tested, self.codes[row : row + 1]))
            shrinkages.append(list(shrinkage))
        predicted, confidence = map(np.hstack, zip(*verdicts, strict=True))
        held = np.array(rows)
        tally = Tally.of(predicted, confidence, self.codes[held], held, held, c)
        return Outcome(tally, limits, shrinkages)

    def _subspace(
        self, problem: PCAProblem | LDAProblem, scores: np.ndarray
    ) -> Callable[[int], tuple[np.ndarray, Limit, float]]:
        """From a held-out row, to every image's features, their limit, and the shrinkage used."""
        if isinstance(problem, LDAProblem):
            whole = self._summed(
                partial(Scatter.empty, self.contest.n_classes, len(scores.T)), scores
            )
            return partial(self._lda, problem, scores, whole)
        sums = np.vecdot(scores.T, scores.T)
        if self.refit and sums[0]:
            return partial(self._pca, problem, scores, sums)
        kept = self._principal(problem, scores, sums, sums.sum(), len(scores))
        return lambda row: kept

    def _pca(
        self, problem: PCAProblem, scores: np.ndarray, sums: np.ndarray, row: int
    ) -> tuple[np.ndarray, Limit, float]:
        # Without one image, the scatter diag(sums) loses n / (n - 1) z z', and the mean moves.
        n, z = len(scores), scores[row]
        widest = max(int(dimensions.max(initial=1)) for dimensions in self.contest.dimensions)
        values, axes = downdated_axes(sums, z, n / (n - 1), min(widest, len(sums)))
        values[values <= 4 * len(sums) * DOUBLE * sums[0]] = 0
        features = scores @ axes
        features += features[row] / (n - 1)
        return self._principal(problem, features, values, sums.sum() - n / (n - 1) * z @ z, n - 1)

    def _principal(
        self, problem: PCAProblem, features: np.ndarray, sums: np.ndarray, total: float, n: int
    ) -> tuple[np.ndarray, Limit, float]:
        rank = min(int(np.count_nonzero(sums)), n - 1)
        if isinstance(problem.n_components, float):
            rank = min(rank, components_for(problem.n_components, sums, total))
        if problem.whiten:
            features = features / whitening_scales(sums / max(n - 1, 1))
        return features, rank_limit(rank), np.nan

    def _lda(
        self, problem: LDAProblem, scores: np.ndarray, whole: Scatter, row: int
    ) -> tuple[np.ndarray, Limit, float]:
        empty = partial(Scatter.empty, *whole.means.shape)
        found = attempt(
            lambda: problem.solve(self._without(whole, empty, scores, row), self.n_pixels)
        )
        if isinstance(found, Limit):
            return scores, found, np.nan
        features = scores @ found.components.T - found.components @ found.mean
        return features, rank_limit(found.rank), found.shrinkage

    def _statistics(
        self, at: int, entry: Entry, values: np.ndarray, row: int, fixed: dict[tuple[int, int], Any]
    ) -> Any:
        empty = entry.empty(self.contest.n_classes)
        if self.refit or isinstance(self.problems[entry.subspace], LDAProblem):
            return self._summed(empty, values, row)
        if (at, entry.width) not in fixed:
            fixed[at, entry.width] = self._summed(empty, values)
        return self._without(fixed[at, entry.width], empty, values, row)

    def _summed(self, empty: Callable[[], Any], values: np.ndarray, row: int | None = None) -> Any:
        statistics, others = empty(), np.arange(len(values)) != row
        statistics.add(values[others], self.codes[others])
        return statistics

    def _without(self, whole: Any, empty: Callable[[], Any], values: np.ndarray, row: int) -> Any:
        """By a downdate of rank one, unless that would cancel most of some variance."""
        if isinstance(whole, Means) and whole.can_spare(values[row], self.codes[row]):
            return whole.without(values[row], self.codes[row])
        return self._summed(empty, values, row)
