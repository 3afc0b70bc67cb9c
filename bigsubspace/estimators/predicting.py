"""The answers of a fitted classifier, mapped over partitions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from bigsubspace.engine.data.labels import same_labels
from bigsubspace.engine.data.sources import Source, is_lazy
from bigsubspace.engine.runtime.tasks import compute
from bigsubspace.errors import InputError
from bigsubspace.estimators.base import Function
from bigsubspace.estimators.inputs import column_source, like


class Predicts(ClassifierMixin):
    """Prediction by `_rule` on the features that `_features` make, mapped over partitions.

    A `_screen` gives the same class numbers in one quicker step.
    """

    classes_: np.ndarray
    _rule: Any
    _screen: Function | None = None
    _map: Callable[..., Any]
    _check_fitted: Callable[[], None]

    def _features(self) -> list[Function]:
        return []

    def predict(self, X: Any) -> Any:
        """The label of each image. Lazy if `X` is."""
        self._check_fitted()
        decide = [self._screen] if self._screen else [*self._features(), self._rule.predict]
        functions = [*decide, self.classes_.take]
        return like(X, self._map("classify", X, functions, (), self.classes_.dtype))

    def predict_proba(self, X: Any) -> Any:
        """The probability of each of `classes_`, of shape (n, c). Lazy if `X` is."""
        self._check_fitted()
        return self._by_class(X, self._rule.posteriors)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the images that are given their own label."""
        columns = column_source(self.predict(X), y).arrays
        if columns[0].shape != columns[1].shape:
            raise InputError(
                f"There are {columns[0].shape[0]:,} images, but the labels have shape "
                f"{columns[1].shape}. Give one label for each image."
            )
        right = same_labels(*(Source(column).flattened()[:, 0] for column in columns))
        if is_lazy(right):
            (right,) = compute("classify", right)
        return float(np.average(right, weights=sample_weight))

    def _by_image(self, X: Any, function: Function) -> Any:
        return like(X, self._map("classify", X, [*self._features(), function]))

    def _by_class(self, X: Any, function: Function) -> Any:
        values = self._map("classify", X, [*self._features(), function], self.classes_.shape)
        return like(X, values, ("class",), **{"class": self.classes_})


class PredictsLogs(Predicts):
    """Prediction by a Gaussian rule, whose posteriors are worked out as logarithms."""

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, without underflow. Lazy if `X` is."""
        self._check_fitted()
        return self._by_class(X, self._rule.log_posteriors)
