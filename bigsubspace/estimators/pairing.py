"""A subspace and a classifier as one model."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from bigsubspace.core.rules.fast_predict import FastPredictor
from bigsubspace.core.rules.gaussian import GaussianRule
from bigsubspace.engine.data.labels import Labels
from bigsubspace.engine.data.shuffle import mixed_features
from bigsubspace.engine.data.sources import is_lazy
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.jobs import Job, Pairing
from bigsubspace.estimators.base import Estimator, Function
from bigsubspace.estimators.classifiers import is_own
from bigsubspace.estimators.inputs import check_count, count_labels, image_source, like
from bigsubspace.estimators.names import new_classifier, new_subspace
from bigsubspace.estimators.predicting import Predicts
from bigsubspace.estimators.sklearn_rules import ForeignRule, foreign_labels, method_of, own_labels


def _classifier_has(name: str) -> Any:
    def check(model: "SubspaceClassifier") -> bool:
        fitted = getattr(model, "classifier_", None)
        return hasattr(new_classifier(model.classifier) if fitted is None else fitted, name)

    return available_if(check)


class SubspaceClassifier(Predicts, Estimator):
    """Projects images into a subspace and classifies them there.

    Parameters
    ----------
    subspace : PCA, LDA, "pca" or "lda"
    classifier : classifier or str
        One of ours, any scikit-learn classifier, or "centroid", "knn", "qda", "linear",
        "logistic" or "svm". One from elsewhere is fitted to the gathered scores, unless it has
        `partial_fit` and the images are lazy: then it is trained out of core on shuffled blocks.
    epochs : int
        How often such training goes through the scores.

    Attributes
    ----------
    subspace_, classifier_
        The two parts, fitted.
    classes_ : ndarray of shape (c,)

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from bigsubspace import PCA, GaussianML
    >>> X, y = load_digits(return_X_y=True)
    >>> SubspaceClassifier(PCA(23), GaussianML()).fit(X, y).predict(X[:3])
    array([0, 1, 2])
    """

    def __init__(self, subspace: Any = "pca", classifier: Any = "centroid", *, epochs: int = 5):
        self.subspace = subspace
        self.classifier = classifier
        self.epochs = epochs

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the subspace, then the classifier to the scores."""
        job, labels = self._read(X, y)
        subspace, classifier = new_subspace(self.subspace), new_classifier(self.classifier)
        pairings = subspace._fit_job(X, job, labels).pairings
        projection, k = subspace._projection, subspace.n_components_
        if is_own(classifier):
            classifier._keep_pairing(pairings[0], labels)
            classifier._note_images(None, image_source(np.zeros((1, k))))
        elif pairings:
            assert isinstance(pairings[0].rule, ForeignRule)
            classifier = pairings[0].rule.fitted[k]
        else:
            classifier = self._fit_out_of_core(classifier, job, labels, projection, k)
        self.subspace_, self.classifier_, self.classes_ = subspace, classifier, labels.classes
        self._note_images(X, job.table.images)
        self._prepare()
        return self

    def predict(self, X: Any) -> Any:
        """The label of each image. Lazy if `X` is."""
        self._check_fitted()
        if self._rule:
            return super().predict(X)
        found, own = self._foreign(X, "predict"), partial(own_labels, self.classes_)
        labels = found.map_blocks(own, meta=self.classes_[:0]) if is_lazy(found) else own(found)
        return like(X, labels)

    @_classifier_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        """The probability of each of `classes_`, of shape (n, c). Lazy if `X` is."""
        self._check_fitted()
        if self._rule:
            return super().predict_proba(X)
        return like(X, self._foreign(X, "predict_proba"), ("class",), **{"class": self.classes_})

    def transform(self, X: Any) -> Any:
        """The scores of each image, of shape (n, k). Lazy if `X` is."""
        self._check_fitted()
        return self.subspace_.transform(X)

    def fit_transform(self, X: Any, y: Any) -> Any:
        """`fit`, then `transform`."""
        return self.fit(X, y).transform(X)

    def _read(self, X: Any, y: Any) -> tuple[Job, Labels]:
        subspace, classifier = new_subspace(self.subspace), new_classifier(self.classifier)
        table = Table.of(image_source(X))
        labels = count_labels(table, y)
        job = subspace._checked_job(table, labels)
        if is_lazy(X) and hasattr(classifier, "partial_fit"):
            return job, labels
        return replace(job, pairings=(Pairing(0, method_of(classifier, labels.classes)),)), labels

    def _fit_out_of_core(
        self, classifier: Any, job: Job, labels: Labels, projection: Function, k: int
    ) -> Any:
        from dask_ml.wrappers import Incremental

        epochs = check_count("epochs", self.epochs)
        scores, codes = mixed_features(job.table, projection, k, job.seed)
        classes = foreign_labels(labels.classes)
        targets = codes.map_blocks(classes.take, meta=classes[:0])
        trainer = Incremental(classifier, random_state=np.random.RandomState(job.seed))
        for _ in range(epochs):
            trainer.partial_fit(scores, targets, classes=classes)
        return trainer.estimator_

    def _foreign(self, X: Any, method: str) -> Any:
        scores = self._map("project", X, self._features(), (self.subspace_.n_components_,))
        if not is_lazy(scores):
            return getattr(self.classifier_, method)(scores)
        from dask_ml.wrappers import ParallelPostFit

        labels, probabilities = foreign_labels(self.classes_), np.empty((1, len(self.classes_)))
        mapped = ParallelPostFit(
            self.classifier_, predict_meta=labels[:1], predict_proba_meta=probabilities
        )
        return getattr(mapped, method)(scores)

    def _prepare(self) -> None:
        self._typical = self.subspace_._typical
        self._rule = self.classifier_._rule if is_own(self.classifier_) else None
        is_gaussian = isinstance(self._rule, GaussianRule)
        self._screen = (
            FastPredictor(self.subspace_._projection, self._rule) if is_gaussian else None
        )

    def _features(self) -> list[Function]:
        return [self.subspace_._projection]

    def _facts(self) -> dict[str, str]:
        return super()._facts() | self.subspace_._facts()

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags
