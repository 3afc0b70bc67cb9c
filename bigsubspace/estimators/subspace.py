"""What PCA and LDA share: fitting by a plan, adding batches, and the maps in and out."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from bigsubspace.core.pixel_sums import ByteSums, joined
from bigsubspace.core.statistics import Scatter
from bigsubspace.core.subspaces.projection import Projection, Reconstruction, reconstruction_error
from bigsubspace.engine.data.labels import Labels
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.fitting import Fit, fit_subspace, fit_sums, pixel_sums
from bigsubspace.engine.jobs import Job, Problem
from bigsubspace.engine.plans import ROUTES, Plan, make_plan
from bigsubspace.errors import InputError, TooFewImagesError
from bigsubspace.estimators.base import Estimator
from bigsubspace.estimators.inputs import (
    check_choice,
    check_fraction,
    image_source,
    like,
    pixel_dims,
)


def seed_of(random_state: Any) -> int:
    """A whole-number seed from any of scikit-learn's kinds of `random_state`."""
    generator = None if isinstance(random_state, Integral) else check_random_state(random_state)
    seed = int(generator.randint(2**31) if generator else random_state)
    if seed < 0:
        raise InputError(f"The seed must be a whole number from 0, not {seed}.")
    return seed


class SubspaceEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A linear subspace of images.

    Attributes
    ----------
    components_ : ndarray of shape (k, p)
    mean_ : ndarray of shape (p,)
    explained_variance_ratio_ : ndarray of shape (k,)
    n_components_, n_samples_ : int
    solver_, n_passes_
        The route taken, and how often it read the images.
    residuals_ : ndarray
        On the Krylov route, ``|A v - t v| / t`` for each principal component; otherwise empty.
    """

    n_components: Any
    standardize: bool
    solver: str
    tol: float
    random_state: Any
    _projection: Projection
    # The statistics of everything seen, where the route had them, for `partial_fit` to add to.
    _sums: ByteSums | Scatter | None = None
    _sum_classes: np.ndarray
    standardize_: bool

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the subspace.

        Parameters
        ----------
        X : array of shape (n, p) or (n, height, width[, channel])
            NumPy, Dask, Zarr or xarray, in any chunking.
        y : array of shape (n,)
            Labels, which PCA ignores.
        """
        job, labels = self._read(X, y)
        self._fit_job(X, job, make_plan(job), labels)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add a batch. The model is then that of one `fit` to every image so far.

        A class may first appear in any batch, so `classes` is not needed. Until there are images
        enough to determine the model, it stays unfitted.
        """
        is_first = not hasattr(self, "image_shape_")
        if not is_first and (self._sums is None or self.standardize != self.standardize_):
            raise InputError(
                "partial_fit cannot add to this model: it was fitted on another route or with "
                "another standardize, or was saved without its sums. Use partial_fit from the "
                "first batch on."
            )
        table = Table.of(image_source(X)) if is_first else self._matching_images(X)
        labels = self._labels(table, y, at_least=1)
        job = replace(self._job(table, labels), solver="covariance")
        plan = make_plan(job)
        if isinstance(self.n_components, Integral) and int(self.n_components) > plan.n_pixels:
            raise InputError(
                f"n_components is {self.n_components}, but the images have {plan.n_pixels:,} "
                "pixels. Ask for no more than that."
            )
        sums, found = pixel_sums(job), np.zeros(1) if labels is None else labels.classes
        if self._sums is not None:
            sums, found = joined(self._sums, self._sum_classes, sums, found)
        problem = self._problem()
        try:
            self._keep(fit_sums(problem, sums), plan, sums.counts, found)
        except TooFewImagesError as error:
            self._waiting = str(error)
            self._typical = None if self.standardize else sums.scatter().mean
        self._sums, self._sum_classes, self.standardize_ = sums, found, bool(self.standardize)
        self._is_incremental = True
        if is_first:
            self._note_images(X, table.images)
        return self

    def transform(self, X: Any) -> Any:
        """The scores of each image, as float64 of shape (n, k). Lazy if `X` is."""
        self._check_fitted()
        scores = self._map("project", X, [self._projection], (self.n_components_,))
        return like(X, scores, ("component",))

    def inverse_transform(self, X: Any) -> Any:
        """Images from scores, in the shape of the training images. Lazy if `X` is.

        They are those nearest the mean that have these scores, on the standardized scale if the
        model standardizes.
        """
        self._check_fitted()
        source = image_source(X)
        if source.row_shape != (self.n_components_,):
            raise InputError(
                f"Scores must have shape (n, {self.n_components_}), as transform gives them, not "
                f"{(len(source), *source.row_shape)}."
            )
        shape = self.image_shape_
        images = Table.of(source).map("reconstruct", [self._back()], shape, np.dtype(float))
        return like(X, images, pixel_dims(shape))

    def reconstruction_error(self, X: Any) -> Any:
        """Each image's mean squared distance from the subspace. Lazy if `X` is.

        It is large for an image unlike the training set.
        """
        self._check_fitted()
        error = partial(reconstruction_error, self._projection, self._back())
        return like(X, self._map("reconstruct", X, [error]))

    def _read(self, X: Any, y: Any) -> tuple[Job, Labels | None]:
        table = Table.of(image_source(X))
        labels = self._labels(table, y, at_least=2)
        return self._checked(self._job(table, labels)), labels

    def _job(self, table: Table, labels: Labels | None) -> Job:
        check_choice("solver", self.solver, ("auto", *ROUTES))
        job = Job(
            table,
            problems=((self._problem(), bool(self.standardize)),),
            solver=self.solver,
            tol=check_fraction("tol", self.tol, ends=False),
            seed=seed_of(self.random_state),
        )
        if labels is None:
            return job
        return replace(job, table=labels.attach(table), counts=labels.counts)

    def _fit_job(self, X: Any, job: Job, plan: Plan, labels: Labels | None) -> None:
        classes = labels.classes if labels and job.has_lda else np.zeros(1)
        fit = fit_subspace(job, plan)
        self._keep(fit, plan, job.counts if labels else np.array([len(job.table)]), classes)
        self._sums, self._sum_classes = fit.sums, classes
        self._is_incremental = False
        self._note_images(X, job.table.images)

    def _keep(self, fit: Fit, plan: Plan, counts: np.ndarray, classes: np.ndarray) -> None:
        found = fit.subspace
        if isinstance(self.n_components, Integral) and len(found.values) < int(self.n_components):
            raise TooFewImagesError(
                f"n_components is {self.n_components}, but these images determine only "
                f"{len(found.values)} components. Ask for no more than that."
            )
        self._keep_own(fit, counts, classes)
        self.mean_, self.components_ = found.mean, found.components
        self.explained_variance_ratio_, self.standardize_ = found.shares, bool(self.standardize)
        self.n_components_, self.n_samples_ = len(found.values), int(counts.sum())
        self.solver_, self.n_passes_, self.residuals_ = plan.route, fit.passes, fit.residuals
        self._prepare()

    def _prepare(self) -> None:
        self._typical = None if self.standardize_ else self.mean_

    def _facts(self) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._facts()
        return super()._facts() | {
            "trained on": f"{self.n_samples_:,} images",
            "route": f"{self.solver_}, {self.n_passes_} pass(es)",
            "components": f"{self.n_components_}, with a share of "
            f"{self.explained_variance_ratio_.sum():.1%}",
        }

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def _problem(self) -> Problem:
        """The parameters, checked, as `core` takes them."""
        raise NotImplementedError

    def _labels(self, table: Table, y: Any, at_least: int) -> Labels | None:
        """The labels, if this subspace uses them."""
        raise NotImplementedError

    def _checked(self, job: Job) -> Job:
        """The job, unless its shape alone rules out the parameters."""
        raise NotImplementedError

    def _keep_own(self, fit: Fit, counts: np.ndarray, classes: np.ndarray) -> None:
        """Set the attributes that the other subspace lacks."""
        raise NotImplementedError

    def _back(self) -> Reconstruction:
        """The map from scores to images."""
        raise NotImplementedError
