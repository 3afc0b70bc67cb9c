"""Steps in comparisons, plans and checkpoints, and NaN under a mask."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pytest

import bigsubspace as bs
from bigsubspace.core.steps.gabor import GaborStep
from bigsubspace.core.steps.view import View
from bigsubspace.errors import InputError
from tests.steps.cases import CASES, KEEP, ROUTES, SMALL, WEIGHTS

GRID = {"classifiers": ("centroid", "knn"), "dimensions": (2, 6)}


def assert_same_result(found, expected):
    assert np.isfinite(expected.accuracy).all()
    np.testing.assert_array_equal(found.fold_accuracy, expected.fold_accuracy)


@pytest.fixture
def images_filtered(monkeypatch):
    """Lists the size of each block that Gabor is given."""
    sizes, call = [], GaborStep.__call__
    monkeypatch.setattr(GaborStep, "__call__", lambda *a: (sizes.append(len(a[1])), call(*a))[1])
    return sizes


@pytest.fixture
def no_room(monkeypatch):
    """Plans keep no step's output."""
    monkeypatch.setattr(View, "is_costly", False)


@ROUTES
@pytest.mark.parametrize("case", ["chain", "weights", "function"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_folds(few, solver, case, is_lazy):
    (X, y), (preprocess, by_hand) = few, CASES[case]
    options = {"cv": 3, "solver": solver, "standardize": is_lazy, **GRID}
    images = da.from_array(X, (40, 8, 8)) if is_lazy else X
    found = bs.compare(images, y, preprocess=preprocess, **options)
    assert_same_result(found, bs.compare(by_hand(X), y, **options))


@ROUTES
def test_a_comparison_pays_once_where_there_is_room(few, solver, images_filtered):
    result = bs.compare(*few, preprocess=SMALL, solver=solver, cv=3, **GRID)
    assert sum(images_filtered) == len(few[0])
    assert np.isnan(result.basis).all()


@ROUTES
def test_without_room_each_pass_applies_the_steps(few, solver, no_room, images_filtered):
    options = {"cv": 3, "solver": solver, **GRID}
    found = bs.compare(da.from_array(few[0]), few[1], preprocess=SMALL, **options)
    assert sum(images_filtered) > len(few[0])
    assert_same_result(found, bs.compare(SMALL.transform(few[0]), few[1], **options))


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("case", ["gabor", "mask"])
def test_leave_one_out(few, solver, case):
    (X, y), (preprocess, by_hand) = (each[:40] for each in few), CASES[case]
    options = {"cv": "loo", "solver": solver, **GRID}
    found = bs.compare(X, y, preprocess=preprocess, **options)
    assert_same_result(found, bs.compare(by_hand(X), y, **options))


@ROUTES
def test_subspaces_with_steps_of_their_own_on_a_cluster(few, client, tmp_path, solver):
    X, y = few
    ds = bs.write_dataset(tmp_path / "a.zarr", X[:100], label=y[:100], chunks=40)
    own = {"plain": None, "gabor": SMALL, "mask": bs.Mask(KEEP)}
    found = bs.compare(
        ds.images,
        ds.label,
        test=(X[100:], y[100:]),
        subspaces={name: bs.LDA(preprocess=step) for name, step in own.items()},
        preprocess="lighting",
        solver=solver,
        **GRID,
    )
    lit = bs.Lighting().transform(X)
    for name, rows in zip(own, (lit, SMALL.transform(lit), lit[:, KEEP]), strict=True):
        options = {"test": (rows[100:], y[100:]), "subspaces": "lda", "solver": solver, **GRID}
        assert_same_result(found.sel(subspace=[name]), bs.compare(rows[:100], y[:100], **options))


@ROUTES
def test_nan_under_a_mask(few, solver):
    X, y = few
    damaged, mask = da.from_array(np.where(KEEP, X, np.nan), (40, 8, 8)), bs.Mask(KEEP)
    with pytest.raises(InputError, match=r"row 0 contains NaN.*bs.Mask\(np.isfinite\(X\).all"):
        bs.LDA(solver=solver).fit(damaged.compute(), y)
    advised = bs.Mask(np.isfinite(damaged).all(axis=0))
    model = bs.SubspaceClassifier(bs.LDA(preprocess=advised, solver=solver)).fit(damaged, y)
    twin = bs.SubspaceClassifier(bs.LDA(solver=solver)).fit(X[:, KEEP], y)
    np.testing.assert_array_equal(model.predict(damaged), twin.predict(X[:, KEEP]))

    options = {"cv": 3, "solver": solver, **GRID}
    found = bs.compare(damaged, y, preprocess=mask, **options)
    expected = bs.compare(X[:, KEEP].astype(float), y, **options)
    assert_same_result(found, expected)
    for name in ("basis", "mean_image"):
        np.testing.assert_allclose(found[name].values[..., KEEP], expected[name], atol=1e-5)
        assert not found[name].values[..., ~KEEP].any()


def test_lighting_before_a_mask_sees_the_mean_in_place_of_nan(few):
    X, y = few
    filled = np.where(KEEP, X, X[:, KEEP].mean(axis=1)[:, None, None])
    damaged = np.where(KEEP, X, np.inf)
    model = bs.LDA(preprocess=["lighting", bs.Mask(KEEP)]).partial_fit(damaged, y)
    rows = bs.Lighting().transform(filled)[:, KEEP]
    np.testing.assert_allclose(model.transform(damaged), bs.LDA().fit_transform(rows, y), atol=1e-8)


@pytest.mark.parametrize("preprocess", [bs.Mask(KEEP), "gabor", ["lighting", bs.Mask(KEEP)]])
def test_nan_elsewhere_is_refused(few, preprocess):
    X = few[0].astype("f4")
    X[77, 4, 4] = np.nan
    with pytest.raises(InputError, match=r"row 77 contains NaN\..*mend the image"):
        bs.PCA(3, preprocess=preprocess).fit(X)


def test_nan_is_refused_if_any_subspace_would_see_it(few):
    subspaces = {"masked": bs.PCA(preprocess=bs.Mask(KEEP)), "plain": bs.PCA()}
    with pytest.raises(InputError, match="contains NaN"):
        bs.compare(np.where(KEEP, few[0], np.nan), few[1], subspaces=subspaces)


def test_a_masked_model_judges_the_scale_by_the_pixels_that_it_keeps(few):
    X, y = few[0] * 15, few[1]
    model = bs.LDA(preprocess=bs.Mask(WEIGHTS / 1000)).fit(X, y)
    np.testing.assert_array_equal(model.predict(np.where(KEEP, X, 1e9)), model.predict(X))
    with pytest.raises(InputError, match="multiply by 255"):
        model.predict(np.where(KEEP, X / 255, 255))


def test_plans_count_the_features_and_run_no_step(images_filtered):
    X, y = da.zeros((200_000, 28, 28), dtype="u1"), np.arange(200_000) % 10
    plain, gabor = (bs.plan(bs.LDA(preprocess=step), X, y) for step in (None, "gabor"))
    assert gabor.client_memory > plain.client_memory + 8 * 4608**2
    assert gabor.seconds > 10 * plain.seconds
    assert not images_filtered


def test_blocks_are_sized_by_what_the_steps_make(images_filtered):
    bs.Gabor().transform(np.zeros((7000, 8, 8), "u1"))
    assert max(images_filtered) * 2048 <= 1.5 * 2**22


def test_a_checkpoint_tells_steps_apart(few, tmp_path, images_filtered):
    X, y = few
    steps = SMALL, bs.Gabor(filters=7, cells=9), bs.Mask(KEEP), bs.Mask(WEIGHTS), np.sqrt, np.log1p
    expected = [bs.LDA(preprocess=step).fit(X, y).components_ for step in steps]
    for is_first in (True, False):
        images_filtered.clear()
        with bs.checkpoint(tmp_path / "kept"):
            for step, components in zip(steps, expected, strict=True):
                found = bs.LDA(preprocess=step).fit(X, y).components_
                np.testing.assert_array_equal(found, components)
        assert bool(images_filtered) == is_first


def test_a_worker_needs_no_scikit_learn_for_steps():
    program = (
        "import sys, numpy; from bigsubspace.core.steps import function, gabor, lighting, mask;"
        "gabor.GaborStep()(lighting.LightingStep()(numpy.ones((1, 8, 8))));"
        "sys.exit(bool({'sklearn', 'xarray', 'matplotlib'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
