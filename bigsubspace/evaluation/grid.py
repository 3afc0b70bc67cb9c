"""The points of a comparison, and one training set's verdicts at all of them.

A *point* is one pairing of a subspace and a rule, at one number of dimensions. Points are numbered
pairing by pairing, and within a pairing by rising dimension.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigsubspace.core.rules.protocol import Limit, Verdicts
from bigsubspace.engine.jobs import Pairing, tighter
from bigsubspace.evaluation.tally import Tally

# The verdicts that a task holds before it tallies them: points times images.
VERDICTS_HELD = 2**21
# A verdict, its confidence, and the keys and masks by which it is counted.
BYTES_PER_VERDICT = 64


@dataclass(frozen=True)
class Outcome:
    """Of some folds: their tally, each pairing's tightest limit, and each fold's shrinkages."""

    tally: Tally
    limits: list[Limit | None]
    shrinkages: list[list[float]]

    def __add__(self, other: "Outcome") -> "Outcome":
        limits = [tighter(*pair) for pair in zip(self.limits, other.limits, strict=True)]
        return Outcome(self.tally + other.tally, limits, self.shrinkages + other.shrinkages)


def count_points(pairings: Sequence[Pairing]) -> int:
    """How many points these pairings have."""
    return sum(len(each.wanted) for each in pairings)


def judge(pairings: Sequence[Pairing], scores: list[np.ndarray], truth: np.ndarray) -> Verdicts:
    """The verdicts of every point, given the test images' scores in each subspace.

    A point beyond its pairing's limit is given the truth, and is struck from the result later.
    """
    predicted = np.tile(truth.astype(np.intp), (count_points(pairings), 1))
    confidence, first = np.zeros(predicted.shape), 0
    for each in pairings:
        if each.rule is not None and len(reached := each.reached):
            own = slice(first, first + len(reached))
            predicted[own], confidence[own] = each.rule.judge(scores[each.subspace], truth, reached)
        first += len(each.wanted)
    return predicted, confidence
