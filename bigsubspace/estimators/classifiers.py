"""The nearest-mean, nearest-neighbour and Gaussian classifiers."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bigsubspace.core.pixels import as_features
from bigsubspace.core.rules.gaussian import NO_WHITENERS, GaussianMethod, GaussianRule
from bigsubspace.core.rules.protocol import Limit, RuleMethod
from bigsubspace.core.rules.voting import VotingMethod, VotingRule
from bigsubspace.engine.data.labels import Labels
from bigsubspace.engine.data.passes import feature_statistics
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.jobs import Job
from bigsubspace.engine.plans import make_plan
from bigsubspace.errors import InputError
from bigsubspace.estimators.base import Estimator, Function
from bigsubspace.estimators.inputs import (
    check_choice,
    check_count,
    check_fraction,
    class_priors,
    count_labels,
    image_source,
)
from bigsubspace.estimators.predicting import Predicts, PredictsLogs


class Classifier(Estimator):
    """A classifier that is fitted in one pass, to pixels or to scores."""

    _remedy = "Give it more images."
    _as_features: Any = staticmethod(as_features)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from `X`, of shape (n, p) or (n, height, width[, channel]), and its labels `y`."""
        job, labels = self._read(X, y)
        make_plan(job)
        self._fit_features(job, labels, self._as_features, job.table.images.width)
        self._note_images(X, job.table.images)
        return self

    def _read(self, X: Any, y: Any) -> tuple[Job, Labels]:
        table = Table.of(image_source(X))
        labels = count_labels(table, y)
        methods = (self._method(labels.classes),)
        return Job(labels.attach(table), labels.counts, methods=methods), labels

    def _fit_features(self, job: Job, labels: Labels, features: Function, k: int) -> None:
        (method,) = job.methods
        self._refuse(method.usable(labels.counts, k), labels, k)
        empty = partial(method.statistics, job.n_classes, k)
        (statistics,) = feature_statistics(job.table, features, [(empty, None, slice(None))])
        rule = method.fit(statistics, np.array([k]))
        self._refuse(rule.limit, labels, k)
        self.classes_ = labels.classes
        self._keep(rule)
        self._prepare()

    def _refuse(self, limit: Limit | None, labels: Labels, k: int) -> None:
        if limit:
            where = f"in {k} dimensions" if limit.dimensions else "here"
            raise InputError(
                f"{self!r} cannot work {where}: {limit.explain(labels.classes)}. {self._remedy}"
            )

    def _method(self, classes: np.ndarray) -> RuleMethod:
        """The parameters, checked, as `core` takes them."""
        raise NotImplementedError

    def _keep(self, rule: Any) -> None:
        """Set the public attributes from a fitted rule."""
        raise NotImplementedError


class NearestCentroid(PredictsLogs, Classifier):
    """Gives each image the label of the nearest class mean.

    Its probabilities are those of equally likely classes with unit variance.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
    centroids_ : ndarray of shape (c, p)
    """

    def _method(self, classes: np.ndarray) -> GaussianMethod:
        return GaussianMethod("identity", np.ones(len(classes)))

    def _keep(self, rule: GaussianRule) -> None:
        self.centroids_ = rule.means

    def _prepare(self) -> None:
        self._typical = self.centroids_
        self._rule = GaussianRule(self.centroids_, NO_WHITENERS, np.ones(len(self.centroids_)))


class GaussianML(PredictsLogs, Classifier):
    """Gives each image the label of the most probable Gaussian class.

    Parameters
    ----------
    covariance : {"class", "pooled"}
        One for each class, with divisor n_i - 1 (QDA), or one for all, with divisor n - c.
    priors : list, dict by label, "equal" or None
        None takes the training frequencies. They move only the constant term.
    shrinkage : float
        How far each class covariance is blended toward the pooled one.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (c,)
    means_ : ndarray of shape (c, p)
    whiteners_ : ndarray of shape (c, p, p) or (1, p, p)
        The inverse of each covariance's Cholesky factor.
    """

    _remedy = (
        "Use fewer dimensions or, where one class is the cause, set its shrinkage "
        "(--qda-shrinkage) above 0."
    )

    def __init__(
        self, covariance: str = "class", *, priors: Any = None, shrinkage: float = 0.0
    ) -> None:
        self.covariance = covariance
        self.priors = priors
        self.shrinkage = shrinkage

    @property
    def covariance_(self) -> np.ndarray:
        """Of shape (c, p, p), or (p, p) if pooled."""
        factors = np.linalg.inv(self.whiteners_)
        covariances = factors @ factors.mT
        return covariances if len(covariances) > 1 else covariances[0]

    def _method(self, classes: np.ndarray) -> GaussianMethod:
        check_choice("covariance", self.covariance, ("class", "pooled"))
        shrinkage = check_fraction("shrinkage", self.shrinkage)
        return GaussianMethod(self.covariance, class_priors(self.priors, classes), shrinkage)

    def _keep(self, rule: GaussianRule) -> None:
        self.means_, self.whiteners_, self.priors_ = rule.means, rule.whiteners, rule.priors

    def _prepare(self) -> None:
        self._typical = self.means_
        self._rule = GaussianRule(self.means_, self.whiteners_, self.priors_)


class KNeighbors(Predicts, Classifier):
    """Gives each image the commonest label among its nearest training images, found exactly.

    Of equally near images the one in the lower row counts, and of equal votes the first class.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
    train_, train_classes_ : ndarray of shape (n, p) and (n,)
        The training rows, and the place of each one's label in `classes_`.
    """

    _as_features = staticmethod(np.array)

    def __init__(self, n_neighbors: int = 1) -> None:
        self.n_neighbors = n_neighbors

    def _method(self, classes: np.ndarray) -> VotingMethod:
        return VotingMethod(len(classes), check_count("n_neighbors", self.n_neighbors))

    def _read(self, X: Any, y: Any) -> tuple[Job, Labels]:
        job, labels = super()._read(X, y)
        method = replace(self._method(labels.classes), of_scores=False)
        return replace(job, methods=(method,)), labels

    def _keep(self, rule: VotingRule) -> None:
        self.train_, self.train_classes_ = rule.train, rule.codes
        self.n_neighbors_ = rule.n_neighbors

    def _prepare(self) -> None:
        self._typical = self.train_
        self._rule = VotingRule(
            self.train_, self.train_classes_, len(self.classes_), self.n_neighbors_
        )
