"""What every classifier offers to a fit or a comparison."""

from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from bigsubspace.core.answers.ranking import log_probabilities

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
    """A fitted classifier of scores. A subclass need write only `leading` and `log_scores`."""

    @property
    def limit(self) -> Limit | None:
        """Why it works in fewer dimensions than it was fitted in."""
        return None

    def leading(self, k: int) -> "Rule":
        """The rule in its first k dimensions, which must be a number that it was fitted for."""

    def log_scores(self, features: np.ndarray) -> np.ndarray:
        """The log probability of each class, up to a constant for each row, of shape (rows, c).

        The first of a row's greatest scores is that of the class which the rule predicts.
        """

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The class number of each row."""
        return self.log_scores(features).argmax(axis=1)

    def posteriors(self, features: np.ndarray) -> np.ndarray:
        """Each class's probability, of shape (rows, c)."""
        return np.exp(log_probabilities(self.log_scores(features)))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """How far each row is from the nearest class, in units of the rule's own."""
        return -self.log_scores(features).max(axis=1)

    def judge(self, features: np.ndarray, truth: np.ndarray, dimensions: np.ndarray) -> Verdicts:
        """Classify the rows in each of these numbers of leading dimensions."""
        predicted, confidence = [], []
        for k in dimensions.tolist():
            scores = self.leading(k).log_scores(features[:, :k])
            predicted.append(scores.argmax(axis=1))
            confidence.append(scores.max(axis=1) - scores[np.arange(len(truth)), truth])
        return np.array(predicted), np.array(confidence)


@runtime_checkable
class RuleMethod(Protocol):
    """A way to fit a rule from statistics that merge. A subclass must write `statistics` and `fit`.

    One that is cheap in any number of dimensions may say so with the attribute `is_linear`. A
    default comparison then tries it at the full size of a supervised subspace too.
    """

    def statistics(self, n_classes: int, k: int) -> Any:
        """An empty `Accumulator` of what `fit` needs, such as `Means` or `ClassScatters`."""

    def fit(self, statistics: Any, dimensions: np.ndarray) -> Rule:
        """A rule for these numbers of leading dimensions. A class may have had no rows."""

    def usable(self, counts: np.ndarray, k: int) -> Limit | None:
        """The limit that these class sizes alone set, if it is below k."""
        return None

    def size(self, n: int, n_classes: int, k: int) -> int:
        """The bytes of the accumulator after n rows, for the plan."""
        return 8 * n_classes * k * (k + 1)
