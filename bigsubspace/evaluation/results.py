"""The result of a comparison as an xarray.Dataset."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bigsubspace.core.subspaces.lda import LDAProblem
from bigsubspace.core.subspaces.projection import Subspace
from bigsubspace.estimators.inputs import pixel_dims
from bigsubspace.evaluation.leave_one_out import Outcome
from bigsubspace.evaluation.significance import mcnemar_p, wilson_bounds
from bigsubspace.evaluation.tally import MISTAKE, MISTAKES_KEPT

if TYPE_CHECKING:
    from bigsubspace.evaluation.bases import Found
    from bigsubspace.evaluation.runs import Run

POINT = ("subspace", "classifier", "dimension")
OTHER_POINT = tuple(f"other_{name}" for name in POINT)


def make_result(
    run: "Run",
    outcome: Outcome,
    shown: "Found",
    subspaces: list[str],
    classifiers: list[str],
    dimensions: np.ndarray,
) -> xr.Dataset:
    """Lay the tally out on the full grid, with NaN at each point that some fold left undefined."""
    shape = (len(subspaces), len(classifiers), len(dimensions))
    reason, cells = _reasons(run, outcome, shape, dimensions)
    defined = (reason == "").ravel()[cells]
    tally, c = outcome.tally, run.job.n_classes

    def on_grid(values: np.ndarray, fill: Any = np.nan) -> np.ndarray:
        grid = np.full((reason.size, *values.shape[1:]), fill)
        grid[cells[defined]] = values[defined]
        return grid.reshape(*shape, *values.shape[1:])

    fold_tested = tally.tested.counts
    wrong = np.zeros((len(fold_tested), len(cells)))
    wrong.flat[tally.wrong.keys] = tally.wrong.counts
    correct, tested = on_grid(tally.both_right.diagonal()), int(fold_tested.sum())
    lower, upper = wilson_bounds(correct / tested, tested)
    both = on_grid(np.moveaxis(on_grid(tally.both_right), -1, 0))
    alike = np.einsum("sckTck->sTck", both)
    point, pair = np.divmod(tally.confusion.keys, c * c)
    counted = defined[point]
    mistakes = on_grid(tally.mistakes, np.array((np.nan, -1, -1, -1), MISTAKE))
    worst = (*POINT, "mistake")
    variables: dict[str, Any] = {
        "accuracy": (POINT, correct / tested),
        "lower": (POINT, lower),
        "upper": (POINT, upper),
        "correct": (POINT, correct),
        "tested": tested,
        "reason": (POINT, reason.astype(str)),
        "fold_accuracy": ((*POINT, "fold"), on_grid(1 - wrong.T / fold_tested)),
        "fold_tested": ("fold", fold_tested),
        "p_value": (
            ("subspace", "other_subspace", *POINT[1:]),
            mcnemar_p(correct[:, None] - alike, correct[None] - alike),
        ),
        "both_correct": ((*POINT, *OTHER_POINT), both),
        "confusion_point": ("cell", cells[point[counted]]),
        "confusion_truth": ("cell", pair[counted] // c),
        "confusion_predicted": ("cell", pair[counted] % c),
        "confusion_count": ("cell", tally.confusion.counts[counted]),
        **{f"mistake_{name}": (worst, mistakes[name].copy()) for name in MISTAKE.names or ()},
        "shrinkage": (("subspace", "fold"), np.array(outcome.shrinkages).T),
        "standardize": ("subspace", [flag for _, flag in run.job.problems]),
        "kind": (
            "subspace",
            ["lda" if isinstance(x, LDAProblem) else "pca" for x, _ in run.job.problems],
        ),
        "class_size": ("label", run.labels.counts),
        **_subspaces(shown, run.job.table.images.row_shape),
    }
    axes = dict(zip(POINT, (subspaces, classifiers, dimensions), strict=True))
    coords = axes | dict(zip(OTHER_POINT, axes.values(), strict=True))
    folds = np.arange(len(fold_tested)) if run.folds.names is None else run.folds.names
    coords |= {"fold": folds, "label": run.labels.classes, "mistake": np.arange(MISTAKES_KEPT)}
    return xr.Dataset(variables, coords)


def _reasons(
    run: "Run", outcome: Outcome, shape: tuple[int, ...], dimensions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Why each point of the grid is undefined, and where in it each of the contest's points is."""
    reason = np.full(shape, "", object)
    scored = np.zeros(shape, bool)
    for (at, method), limit in zip(np.ndindex(shape[:2]), outcome.limits, strict=True):
        problem, count = run.job.problems[at][0], len(run.contest.dimensions[at])
        scored[at, method, :count] = True
        if count < len(dimensions):
            c, is_lda = run.job.n_classes, isinstance(problem, LDAProblem)
            if is_lda and dimensions[count] >= c:
                reason[at, method, count:] = f"LDA of {c:,} classes has {c - 1:,} dimension(s)"
            else:
                reason[at, method, count:] = "the subspace has fewer dimensions"
        if limit:
            beyond = scored[at, method] & (dimensions > limit.dimensions)
            reason[at, method, beyond] = limit.explain(run.labels.classes)
    return reason, np.flatnonzero(scored)


def _subspaces(shown: "Found", image_shape: tuple[int, ...]) -> dict[str, Any]:
    found = {at: each for at, each in shown.items() if isinstance(each, Subspace)}
    images = max((len(each.components) for each in found.values()), default=0)
    values = max((len(each.values) for each in found.values()), default=0)
    basis = np.full((len(shown), images, *image_shape), np.nan, np.float32)
    mean = np.full((len(shown), *image_shape), np.nan)
    shares = np.full((len(shown), values), np.nan)
    for at, each in found.items():
        basis[at, : len(each.components)] = each.components.reshape(-1, *image_shape)
        mean[at], shares[at, : len(each.values)] = each.mean.reshape(image_shape), each.shares
    dims = pixel_dims(image_shape)
    return {
        "basis": (("subspace", "component", *dims), basis),
        "mean_image": (("subspace", *dims), mean),
        "explained_variance_ratio": (("subspace", "eigenvalue"), shares),
    }
