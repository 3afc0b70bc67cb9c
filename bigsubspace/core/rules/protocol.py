"""What every classifier offers to a fit or a comparison."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

# The predicted class numbers and the confidence in each, both of shape (dimensions, rows).
Verdicts = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Limit:
    """The most dimensions that something can work in, why, and the class to blame if any."""

    dimensions: int
    cause: str
    code: int | None = None

    def explain(self, classes: np.ndarray) -> str:
        """The limit in words."""
        subject = (
            "" if self.code is None else f"class {classes[self.code : self.code + 1].item()!r} "
        )
        reach = (
            f"the largest usable k is {self.dimensions}" if self.dimensions else "no k is usable"
        )
        return f"{subject}{self.cause}, so {reach}"


class Accumulator(Protocol):
    """Statistics that merge."""

    def add(self, rows: np.ndarray, codes: np.ndarray) -> None: ...

    def __add__(self, other: Self) -> Self: ...


class Rule(Protocol):
    """A fitted classifier."""

    @property
    def limit(self) -> Limit | None:
        """Why it works in fewer dimensions than it was fitted in."""

    def judge(self, features: np.ndarray, truth: np.ndarray, dimensions: np.ndarray) -> Verdicts:
        """Classify the rows in each of these numbers of leading dimensions."""

    def leading(self, k: int) -> "Rule":
        """The rule in its first k dimensions, which must be a number that it was fitted for."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The class number of each row."""

    def posteriors(self, features: np.ndarray) -> np.ndarray:
        """Each class's probability before any calibration, of shape (rows, c)."""

    def log_scores(self, features: np.ndarray) -> np.ndarray:
        """The log probability of each class, up to a constant for each row, of shape (rows, c).

        The first of a row's greatest scores is that of the class which the rule predicts.
        """

    def distances(self, features: np.ndarray) -> np.ndarray:
        """How far each row is from the nearest class, in units of the rule's own."""


class RuleMethod(Protocol):
    """A way to fit a rule."""

    def usable(self, counts: np.ndarray, k: int) -> Limit | None:
        """The limit that these class sizes alone set, if it is below k."""

    def statistics(self, n_classes: int, k: int) -> Any:
        """An empty `Accumulator` of what `fit` needs."""

    def size(self, n: int, n_classes: int, k: int) -> int:
        """The bytes of that accumulator after n rows."""

    def fit(self, statistics: Any, dimensions: np.ndarray) -> Rule:
        """A rule for these numbers of leading dimensions."""
