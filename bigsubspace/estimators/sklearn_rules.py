"""Any scikit-learn classifier as a method: fitted to gathered scores, once for each dimension."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from bigsubspace.core.rules.protocol import Limit, RuleMethod, Verdicts
from bigsubspace.core.rules.voting import KeepsRows
from bigsubspace.core.statistics import Rows
from bigsubspace.engine.runtime.tasks import Tasks
from bigsubspace.errors import InputError
from bigsubspace.estimators.classifiers import Classifier


def method_of(classifier: Any, classes: np.ndarray, in_tasks: bool = False) -> RuleMethod:
    """How to fit a classifier, ours or not. `in_tasks` spreads its dimensions over the workers."""
    if isinstance(classifier, Classifier):
        return classifier._method(classes)
    return ForeignMethod(classifier, foreign_labels(classes), in_tasks)


def foreign_labels(classes: np.ndarray) -> np.ndarray:
    """The classes as scikit-learn takes them: as numbers or text, and else by their places."""
    if classes.dtype.kind in "biufU" or all(isinstance(label, str) for label in classes):
        return classes
    if all(isinstance(label, int | np.integer) and abs(int(label)) < 2**63 for label in classes):
        return classes.astype(np.int64)
    return np.arange(len(classes))


def own_labels(classes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The way back from `foreign_labels`."""
    foreign = foreign_labels(classes)
    return predicted if foreign is classes else classes[_places(foreign, predicted)]


def _places(foreign: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if not (known := np.isin(predicted, foreign)).all():
        raise InputError(
            f"The classifier answered {predicted[~known].tolist()[0]!r}, which is not one of the "
            "classes. Set it to choose among them."
        )
    return np.searchsorted(foreign, predicted)


@dataclass(frozen=True)
class ForeignRule:
    """A fitted classifier for each number of dimensions."""

    fitted: dict[int, Any]
    classes: np.ndarray
    limit: Limit | None = None

    def judge(self, features: np.ndarray, truth: np.ndarray, dimensions: np.ndarray) -> Verdicts:
        """Classify in each number of dimensions. Confidence is the top probability, if any."""
        predicted = np.empty((len(dimensions), len(features)), np.intp)
        confidence = np.zeros(predicted.shape)
        for at, k in enumerate(dimensions.tolist()):
            predicted[at] = _places(self.classes, self.fitted[k].predict(features[:, :k]))
            wrong = predicted[at] != truth
            if wrong.any() and hasattr(self.fitted[k], "predict_proba"):
                confidence[at, wrong] = (
                    self.fitted[k].predict_proba(features[wrong, :k]).max(axis=1)
                )
        return predicted, confidence


@dataclass(frozen=True)
class ForeignMethod(KeepsRows):
    """How to fit a `ForeignRule`."""

    classifier: Any
    classes: np.ndarray
    in_tasks: bool

    def usable(self, counts: np.ndarray, k: int) -> Limit | None:
        """Most classifiers refuse a single class."""
        return None if np.count_nonzero(counts) > 1 else Limit(0, "a training set has one class")

    def fit(self, statistics: Rows, dimensions: np.ndarray) -> ForeignRule:
        """The rule."""
        features, codes = statistics.stacked()
        train = partial(_train, self.classifier, features, self.classes[codes])
        sizes = dimensions.tolist()
        fitted = Tasks("train", train, sizes).gather() if self.in_tasks else map(train, sizes)
        return ForeignRule(dict(zip(sizes, fitted, strict=True)), self.classes)


def _train(classifier: Any, features: np.ndarray, labels: np.ndarray, k: int) -> Any:
    return clone(classifier).fit(features[:, :k], labels)
