"""Subspaces against classifiers: the grid of points, and the verdicts of one training set on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from bigsubspace.core.rules.protocol import Limit, Rule, RuleMethod, Verdicts
from bigsubspace.core.subspaces.projection import Subspace
from bigsubspace.errors import TooFewImagesError


def tighter(*limits: Limit | None) -> Limit | None:
    """The first of the lowest limits."""
    return min(filter(None, limits), key=lambda limit: limit.dimensions, default=None)


def attempt(solve: Callable[[], Subspace]) -> Subspace | Limit:
    """A subspace, or why this training set has none."""
    try:
        return solve()
    except TooFewImagesError as error:
        return Limit(0, str(error).partition(". ")[0].rstrip("."))


def rank_limit(rank: int) -> Limit:
    """The limit that a subspace of this rank sets."""
    return Limit(rank, f"a training set's subspace has rank {rank}")


@dataclass(frozen=True)
class Entry:
    """One subspace with one classifier, on one training set."""

    subspace: int
    method: RuleMethod
    dimensions: np.ndarray
    limit: Limit | None = None
    rule: Rule | None = None

    @property
    def reached(self) -> np.ndarray:
        """The dimensions that are within the limit."""
        if self.limit is None:
            return self.dimensions
        return self.dimensions[self.dimensions <= self.limit.dimensions]

    @property
    def width(self) -> int:
        """The features that the classifier is fitted to."""
        return int(self.reached.max(initial=0))

    def empty(self, n_classes: int) -> Callable[[], Any]:
        """A maker of the accumulator that `fitted` needs."""
        return partial(self.method.statistics, n_classes, self.width)

    def fitted(self, statistics: Any) -> "Entry":
        """This entry with its rule, and with any limit that fitting it brought to light."""
        rule = self.method.fit(statistics, self.reached)
        limit = tighter(self.limit, rule.limit)
        return Entry(self.subspace, self.method, self.dimensions, limit, rule)


@dataclass(frozen=True)
class Contest:
    """The points of a comparison: each subspace, each method, and that subspace's dimensions."""

    dimensions: list[np.ndarray]
    methods: tuple[RuleMethod, ...]
    n_classes: int

    @property
    def n_points(self) -> int:
        """How many there are."""
        return len(self.methods) * sum(map(len, self.dimensions))

    def entries(self, limits: list[Limit], counts: np.ndarray) -> list[Entry]:
        """For a training set with these class sizes, whose subspaces have these limits."""
        return [
            Entry(at, method, dimensions, tighter(limit, method.usable(counts, limit.dimensions)))
            for (at, (dimensions, limit)), method in product(
                enumerate(zip(self.dimensions, limits, strict=True)), self.methods
            )
        ]

    def judge(
        self, entries: list[Entry], features: list[np.ndarray], truth: np.ndarray
    ) -> Verdicts:
        """The verdicts of every point, given the test images' features in each subspace.

        A point beyond its entry's limit is given the truth, and is struck from the result later.
        """
        predicted = np.tile(truth.astype(np.intp), (self.n_points, 1))
        confidence, first = np.zeros(predicted.shape), 0
        for entry in entries:
            if entry.rule is not None and len(reached := entry.reached):
                own = slice(first, first + len(reached))
                predicted[own], confidence[own] = entry.rule.judge(
                    features[entry.subspace], truth, reached
                )
            first += len(entry.dimensions)
        return predicted, confidence
