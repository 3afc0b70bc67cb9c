"""`compare` and `plan`: from what the user asked for to a job."""

import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bigsubspace import __version__
from bigsubspace.engine.data.sources import Source, is_lazy
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.jobs import Job
from bigsubspace.engine.plans import LONG_SECONDS, ROUTES, Plan, make_plan
from bigsubspace.errors import InputError
from bigsubspace.estimators.base import Estimator
from bigsubspace.estimators.inputs import check_choice, check_count, count_labels, image_source
from bigsubspace.estimators.names import new_classifier, new_subspace
from bigsubspace.estimators.sklearn_rules import method_of
from bigsubspace.estimators.subspace import seed_of
from bigsubspace.evaluation.folds import held_out, make_folds
from bigsubspace.evaluation.grid import Contest
from bigsubspace.evaluation.results import make_result
from bigsubspace.evaluation.runs import Run
from bigsubspace.storage.arrays import ShardedArray

DEFAULT_DIMENSIONS = 50


def compare(
    X: Any,
    y: Any,
    *,
    subspaces: Any = ("pca", "lda"),
    classifiers: Any = ("centroid", "qda"),
    dimensions: Any = None,
    cv: Any = 5,
    groups: Any = None,
    test: tuple[Any, Any] | None = None,
    standardize: bool = False,
    refit: bool = True,
    solver: str = "auto",
    random_state: Any = 0,
) -> xr.Dataset:
    """Cross-validate every subspace with every classifier in every number of dimensions.

    Parameters
    ----------
    X : array of shape (n, p) or (n, height, width[, channel])
    y : array of shape (n,)
    subspaces : names, or a dict from name to `PCA` or `LDA`
    classifiers : names, or a dict from name to any scikit-learn classifier
        The names are "centroid", "knn", "qda", "linear", "logistic" and "svm".
    dimensions : int, ints or None
        None is 1 to 50, or as many as the data has.
    cv : int, "loo", splitter or array of shape (n,)
        A number of stratified folds, leave-one-out, a scikit-learn splitter, or each image's fold,
        with -1 for an image that always trains.
    groups : array of shape (n,), optional
        Images of one group stay in one fold. With "loo", one group is left out at a time.
    test : (images, labels), optional
        Train on all of `X` and test on these, in place of `cv`.
    standardize : bool
        Bring each image to zero mean and unit variance first.
    refit : bool
        False keeps one PCA of all images, test images included. LDA is always refitted.
    solver : {"auto", "covariance", "gram", "krylov"}
    random_state : int
        Seeds the folds and the Krylov route.

    Returns
    -------
    xarray.Dataset
        `accuracy`, `lower` and `upper` over (subspace, classifier, dimension), and more. A point
        that is undefined is NaN, and `reason` says why.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> result = compare(*load_digits(return_X_y=True))
    >>> bool(result.accuracy.sel(subspace="pca", classifier="qda", dimension=23) > 0.98)
    True
    """
    started = time.perf_counter()
    settings = (subspaces, classifiers, dimensions, cv, groups, test, standardize, refit, solver)
    setup = _set_up(X, y, *settings, random_state)
    run = setup.run
    if run.job.leave_one_out and run.plan.seconds > LONG_SECONDS:
        warnings.warn(run.plan.notes[-1], stacklevel=2)
    outcome, shown = run()
    names = (list(setup.subspaces), list(setup.classifiers), setup.dimensions)
    stores = [getattr(array, "location", "") for array in run.job.table.images.arrays]
    return make_result(run, outcome, shown, *names).assign_attrs(
        subspaces={name: repr(each) for name, each in setup.subspaces.items()},
        classifiers={name: repr(each) for name, each in setup.classifiers.items()},
        cv=run.folds.description,
        refit=run.job.refit,
        seed=run.job.seed,
        plan=run.plan.to_dict(),
        stores=stores,
        identities=[getattr(array, "identity", None) for array in run.job.table.images.arrays],
        label_columns=[_stored_name(labels) for labels in (y, *(test or ())[1:])],
        seconds=time.perf_counter() - started,
        version=__version__,
    )


def plan(work: Any, X: Any, y: Any = None, **options: Any) -> Plan:
    """How a fit or a comparison would run, without reading a pixel. It does read the labels.

    Parameters
    ----------
    work : estimator or `compare`
    X, y
        As for `fit` or `compare`.
    **options
        For `compare`.

    Raises
    ------
    ResourceError
        If the job cannot fit in the memory of the active scheduler's workers.

    Examples
    --------
    >>> from bigsubspace import PCA
    >>> plan(PCA(50), np.zeros((200, 360, 260), np.uint8)).route
    'gram'
    """
    if work is compare:
        defaults = compare.__kwdefaults__ or {}
        for name in options:
            check_choice("An option of compare", name, defaults)
        return _set_up(X, y, **defaults | options).run.plan
    if not isinstance(work, Estimator) or options:
        raise InputError(
            "plan takes one of bigsubspace's estimators, then the images and labels; or "
            "bs.compare, then its arguments."
        )
    return make_plan(work._read(X, y)[0])


@dataclass(frozen=True)
class _Setup:
    run: Run
    subspaces: dict[str, Any]
    classifiers: dict[str, Any]
    dimensions: np.ndarray


def _set_up(
    X: Any,
    y: Any,
    subspaces: Any,
    classifiers: Any,
    dimensions: Any,
    cv: Any,
    groups: Any,
    test: tuple[Any, Any] | None,
    standardize: bool,
    refit: bool,
    solver: str,
    random_state: Any,
) -> _Setup:
    subspaces = {name: new_subspace(x) for name, x in _by_name(subspaces, "subspaces").items()}
    classifiers = {n: new_classifier(x) for n, x in _by_name(classifiers, "classifiers").items()}
    if standardize:
        subspaces = {name: each.set_params(standardize=True) for name, each in subspaces.items()}
    solvers = {solver, *(each.solver for each in subspaces.values())} - {"auto"}
    if len(solvers) > 1:
        raise InputError(f"A comparison takes one route, and {sorted(solvers)} are both asked for.")
    check_choice("solver", solver := min(solvers, default="auto"), ("auto", *ROUTES))
    if test is not None and not (isinstance(test, tuple | list) and len(test) == 2):
        raise InputError("test must be a pair, as in test=(other.images, other.label).")
    if test is not None and (groups is not None or not isinstance(cv, int) or cv != 5):
        raise InputError("With a separate test set there are no folds. Leave out cv and groups.")

    images, columns = zip((X, y), *([] if test is None else [test]), strict=True)
    table = Table.of(image_source(*images))
    if test is not None and np.shape(y)[:1] != table.images.arrays[0].shape[:1]:
        raise InputError("The training images and their labels differ in number.")
    labels, seed = count_labels(table, *columns), seed_of(random_state)
    if labels.counts.max() == 1:
        raise InputError(
            "Every image is a class of its own, so none can be recognized from the others. Check "
            "which column holds the labels."
        )
    if test is None:
        folds = make_folds(table, labels, cv, groups, seed)
    else:
        folds = held_out(table.images.arrays[0].shape[0])

    in_tasks = not folds.leave_one_out
    job = Job(
        labels.attach(table),
        labels.counts,
        tuple((each._problem(), bool(each.standardize)) for each in subspaces.values()),
        tuple(method_of(each, labels.classes, in_tasks) for each in classifiers.values()),
        solver,
        min(each._job(table, None).tol for each in subspaces.values()),
        seed,
        tuple(division.count for division in folds.divisions),
        folds.leave_one_out,
        bool(refit),
    )
    widths = [min(job.width(problem), len(table) - 1) for problem, _ in job.problems]
    dimensions = _dimensions(dimensions, max(widths))
    own = [dimensions[dimensions <= width] for width in widths]
    problems = [
        (replace(x, n_components=int(each.max(initial=1))), flag)
        if not isinstance(x.n_components, float)
        else (x, flag)
        for (x, flag), each in zip(job.problems, own, strict=True)
    ]
    job = replace(job, problems=tuple(problems))
    run = Run(job, make_plan(job), Contest(own, job.methods, job.n_classes), labels, folds)
    return _Setup(run, subspaces, classifiers, dimensions)


def _stored_name(labels: Any) -> str | None:
    """The name of a store's column, if these labels are one and untouched."""
    column = Source(labels).arrays[0] if is_lazy(labels) else None
    return column.name if isinstance(column, ShardedArray) else None


def _by_name(wanted: Any, what: str) -> dict[str, Any]:
    if isinstance(wanted, Mapping):
        named = {str(name): each for name, each in wanted.items()}
    else:
        names = (
            list(wanted)
            if isinstance(wanted, Iterable) and not isinstance(wanted, str)
            else [wanted]
        )
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"{what} must be names, or a dict such as {{'mine': {names[-1]!r}}}.")
        named = {name: name for name in names}
    if not named:
        raise InputError(f"{what} is empty. Name at least one.")
    return named


def _dimensions(wanted: Any, most: int) -> np.ndarray:
    if wanted is None:
        return np.arange(1, min(DEFAULT_DIMENSIONS, most) + 1)
    sizes = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    dimensions = np.unique([check_count("Each dimension", size) for size in sizes])
    if not len(dimensions) or dimensions[0] > most:
        raise InputError(
            f"These subspaces have at most {most:,} dimensions, and none so low was asked for. "
            f"Ask for dimensions from 1 to {most:,}."
        )
    return dimensions
