"""The result of a comparison as an xarray.Dataset."""

from datetime import date
from typing import Any

import numpy as np
import xarray as xr

from bigsubspace.core.subspaces.protocol import Found, Subspace
from bigsubspace.engine.jobs import Job
from bigsubspace.estimators.inputs import pixel_dims
from bigsubspace.evaluation.grid import Outcome
from bigsubspace.evaluation.setup import Comparison
from bigsubspace.evaluation.significance import mcnemar_p, wilson_bounds
from bigsubspace.evaluation.tally import MISTAKE, MISTAKES_KEPT

POINT = ("subspace", "classifier", "dimension")
OTHER_POINT = tuple(f"other_{name}" for name in POINT)


def make_result(setup: Comparison, outcome: Outcome, shown: list[Found]) -> xr.Dataset:
    """Lay the tally out on the full grid, with NaN at each point that some fold left undefined."""
    job, names = setup.job, (list(setup.subspaces), list(setup.classifiers), setup.dimensions)
    shape = len(setup.subspaces), len(setup.classifiers), len(setup.dimensions)
    reason, cells = _reasons(setup, outcome, shape)
    defined = (reason == "").ravel()[cells]
    tally, c = outcome.tally, job.n_classes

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
        "standardize": ("subspace", [each.view.standardizes for each in job.subspaces]),
        "kind": ("subspace", [each.method.kind for each in job.subspaces]),
        "is_principal": ("subspace", [each.method.is_principal for each in job.subspaces]),
        "uses_labels": ("subspace", [each.method.uses_labels for each in job.subspaces]),
        "n_steps": ("subspace", [len(each.view.preparation) for each in job.subspaces]),
        "class_size": ("label", job.counts),
        **_subspaces(job, shown),
    }
    axes = dict(zip(POINT, names, strict=True))
    coords = axes | dict(zip(OTHER_POINT, axes.values(), strict=True))
    folds = np.arange(len(fold_tested)) if setup.folds.names is None else setup.folds.names
    coords |= {"fold": folds, "label": setup.labels.classes, "mistake": np.arange(MISTAKES_KEPT)}
    return xr.Dataset(variables, coords, {"date": date.today().isoformat()})


def _reasons(
    setup: Comparison, outcome: Outcome, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Why each point of the grid is undefined, and where in the grid each scored point is."""
    job, dimensions = setup.job, setup.dimensions
    reason, scored = np.full(shape, "", object), np.zeros(shape, bool)
    for at, pairing, limit in zip(np.ndindex(shape[:2]), job.pairings, outcome.limits, strict=True):
        request = job.subspaces[pairing.subspace]
        scored[at] = np.isin(dimensions, pairing.wanted)
        data, most = job.shape(request.view), setup.most_dimensions[pairing.subspace]
        reason[at][~scored[at]] = "not tried unless dimensions asks for it"
        if (beyond := dimensions > most).any():
            reason[at][beyond] = request.method.explain_dimensions(data, dimensions[beyond][0])
        if limit:
            beyond = scored[at] & (dimensions > limit.dimensions)
            reason[at][beyond] = limit.explain(setup.labels.classes)
    return reason, np.flatnonzero(scored)


def _subspaces(job: Job, shown: list[Found]) -> dict[str, Any]:
    image_shape = job.table.images.row_shape
    found = {at: each for at, each in enumerate(shown) if isinstance(each, Subspace)}
    images = max((len(each.components) for each in found.values()), default=0)
    values = max((len(each.values) for each in found.values()), default=0)
    basis = np.full((len(shown), images, *image_shape), np.nan, np.float32)
    mean = np.full((len(shown), *image_shape), np.nan)
    shares = np.full((len(shown), values), np.nan)
    for at, each in found.items():
        shares[at, : len(each.values)] = each.shares
        view = job.subspaces[at].view
        if view.restored_shape == image_shape:  # Or else they are not images.
            components = view.restored(each.components)
            basis[at, : len(components)] = components.reshape(-1, *image_shape)
            mean[at] = view.restored(each.mean).reshape(image_shape)
    dims, needed = pixel_dims(image_shape), job.table.needed
    return {
        # Where masks excuse some pixels, which may then hold NaN: the others.
        **({} if needed is None else {"needed": (dims, needed.reshape(image_shape))}),
        "basis": (("subspace", "component", *dims), basis),
        "mean_image": (("subspace", *dims), mean),
        "explained_variance_ratio": (("subspace", "eigenvalue"), shares),
    }
