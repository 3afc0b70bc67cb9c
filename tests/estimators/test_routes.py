"""Every route against the oracle, signs included."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import bigsubspace as bs
from bigsubspace.core.linalg.eigen import leading_eigenpairs
from bigsubspace.errors import ConvergenceError, InputError
from tests import oracles
from tests.oracles import blobs, flat

ROUTES = ["covariance", "gram", "krylov"]
SHAPES = {"tall": (500, 150), "wide": (90, 300)}


def close(found, expected, tolerance):
    assert_allclose(found, expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("solver", ROUTES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64"])
def test_pca(solver, shape, standardize, dtype):
    images, _ = blobs(*SHAPES[shape], 3, dtype=dtype)
    pca = bs.PCA(8, standardize=standardize, solver=solver, tol=1e-9).fit(images)
    rows = flat(images, standardize)
    variances, components = oracles.pca(rows, 8)
    is_single = solver == "covariance" and (
        dtype == "float32" or (dtype == "uint8" and standardize)
    )
    tolerance = 2e-5 if is_single else 1e-7
    assert_allclose(pca.explained_variance_, variances, rtol=tolerance)
    assert_allclose(pca.explained_variance_ratio_, variances / rows.var(0, ddof=1).sum(), tolerance)
    close(pca.components_, components, tolerance)
    close(pca.transform(images), (rows - rows.mean(axis=0)) @ components.T, tolerance)


@pytest.mark.parametrize("solver", ROUTES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shrinkage", ["auto", 0, 0.3])
@pytest.mark.parametrize("inner", [None, 20])
def test_lda(solver, shape, standardize, shrinkage, inner):
    images, labels = blobs(*SHAPES[shape], 5, dtype=float if standardize else "uint8")
    settings = {"shrinkage": shrinkage, "pca_components": inner}
    lda = bs.LDA(standardize=standardize, solver=solver, tol=1e-9, **settings).fit(images, labels)
    if solver == "krylov" and inner is None:
        assert lda.pca_components_ == {"tall": 150 - standardize, "wide": 42}[shape]
        settings["pca_components"] = lda.pca_components_
    rows = flat(images, standardize)
    r, components = oracles.lda(rows, labels, **settings)
    assert lda.shrinkage_ == pytest.approx(r, rel=1e-6)
    close(lda.components_, components, 1e-6)
    close(lda.means_, np.array([rows[labels == label].mean(axis=0) for label in range(5)]), 1e-9)
    close(lda.transform(images), (rows - rows.mean(axis=0)) @ components.T, 1e-6)
    close((lda.inverse_transform(np.eye(4)) - rows.mean(axis=0)) @ components.T, np.eye(4), 1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_textbook_lda_finds_the_null_directions_in_single_precision(shape):
    images, labels = blobs(*SHAPES[shape], 5)
    lda = bs.LDA(shrinkage=0, standardize=True, solver="covariance").fit(images, labels)
    close(lda.components_, oracles.lda(flat(images, True), labels, shrinkage=0)[1], 2e-3)


@pytest.mark.parametrize("solver", ROUTES)
def test_a_fraction_of_the_variance(solver):
    images, _ = blobs(400, 200, 3)
    shares = np.cumsum(oracles.pca(flat(images), 200)[0]) / flat(images).var(0, ddof=1).sum()
    assert (expected := np.argmax(shares > 0.98) + 1) > 32, "the Krylov basis must have to grow"
    assert bs.PCA(0.98, solver=solver).fit(images).n_components_ == expected


@pytest.mark.parametrize("solver", ROUTES)
def test_null_directions_are_orthonormal_and_never_whitened(solver):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (4, 200), dtype=np.uint8)[rng.integers(0, 4, 40)]
    pca = bs.PCA(10, whiten=True, solver=solver).fit(images)
    assert_array_equal(pca.explained_variance_ > 0, np.arange(10) < 3)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(10), atol=1e-8)
    scores = pca.transform(images)
    assert_allclose(scores.std(axis=0, ddof=1), np.arange(10) < 3, atol=1e-4)
    assert_allclose(pca.inverse_transform(scores), images, atol=1e-4)


@pytest.mark.parametrize("kind", ["decaying", "noise", "steep"])
def test_default_krylov_tolerance_gives_variances_to_1e5(kind):
    rng = np.random.default_rng(1)
    scales = {"decaying": 1 / np.arange(1, 601), "noise": 1, "steep": 0.7 ** np.arange(600)}[kind]
    rotation = np.linalg.qr(rng.standard_normal((600, 600)))[0]
    images = (rng.standard_normal((1500, 600)) * scales @ rotation).astype(np.float32)
    pca = bs.PCA(25, solver="krylov").fit(images)
    assert_allclose(pca.explained_variance_, oracles.pca(flat(images), 25)[0], rtol=1e-5)
    assert pca.residuals_.shape == (25,)
    assert pca.residuals_.max() <= pca.tol
    assert pca.n_passes_ > 1


def awkward_bytes(kind):
    rng = np.random.default_rng(2)
    images = blobs(12_000, 300, 3)[0]
    if kind == "noise":
        return rng.integers(0, 256, images.shape, np.uint8)
    if kind == "steep":  # The first variance is 400,000 times the second.
        return rng.integers(0, 250, (12_000, 1), np.uint8) + rng.integers(0, 6, images.shape, "u1")
    if kind == "bright":
        return 255 - images // 32
    if kind == "repeated":
        return images[rng.integers(0, 27, len(images))]
    if kind == "sparse":
        return 255 * (rng.random(images.shape) < 1e-4).astype(np.uint8)
    if kind == "outliers":
        images = rng.integers(0, 2, images.shape, np.uint8)
        images[:3] = rng.integers(0, 256, (3, 300))
    if kind == "hot pixels":
        images //= 32
        images[:, :3] = 255 * rng.integers(0, 2, (len(images), 3))
    return images


@pytest.mark.parametrize(
    "kind", ["plain", "noise", "steep", "bright", "repeated", "sparse", "outliers", "hot pixels"]
)
def test_krylov_in_integers_keeps_the_same_promise(in_integers, kind):
    images = awkward_bytes(kind)
    pca = bs.PCA(25, solver="krylov").fit(images)
    passes_in_integers = sum(map(np.prod, in_integers)) / (2 * images.size)
    stays_whole = passes_in_integers == pca.n_passes_
    assert passes_in_integers >= 1
    assert stays_whole or kind not in ("plain", "noise")
    rows = flat(images)
    variances, covariance = oracles.pca(rows, 25)[0], np.cov(rows.T)
    assert_allclose(pca.explained_variance_, variances, rtol=1e-5)
    assert_allclose(pca.explained_variance_ratio_, variances / covariance.trace(), rtol=1e-5)
    assert_allclose(pca.mean_, rows.mean(axis=0), 1e-12 if stays_whole else 1e-6, 1e-12)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(25), atol=1e-12)
    errors = pca.components_ @ covariance / variances[:, None] - pca.components_
    assert_allclose(np.linalg.norm(errors, axis=1), pca.residuals_, atol=pca.tol / 10)


def test_krylov_in_integers_finds_null_directions(in_integers):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (4, 200), dtype=np.uint8)[rng.integers(0, 4, 400)]
    pca = bs.PCA(10, solver="krylov").fit(images)
    assert in_integers
    assert_allclose(pca.explained_variance_[:3], oracles.pca(flat(images), 3)[0], rtol=1e-5)
    assert not pca.explained_variance_[3:].any()


def test_folds_in_integers_match_the_exact_route(in_integers):
    options = {"subspaces": "pca", "classifiers": "linear", "dimensions": [2, 5], "cv": 3}
    data = blobs(900, 300, 4)
    found, exact = (bs.compare(*data, solver=x, **options) for x in ("krylov", "covariance"))
    assert in_integers
    assert_array_equal(found.fold_accuracy, exact.fold_accuracy)


def test_a_worker_without_the_kernel_multiplies_the_same_rounded_axes(monkeypatch):
    monkeypatch.setattr("bigsubspace.core.subspaces.krylov_search.KERNEL_COST", 0)
    monkeypatch.setattr("bigsubspace.core.linalg.krylov_product.weighted_kernel", lambda work: None)
    images = awkward_bytes("plain")
    pca = bs.PCA(25, solver="krylov").fit(images)
    assert_allclose(pca.explained_variance_, oracles.pca(flat(images), 25)[0], rtol=1e-5)


def test_krylov_is_seeded():
    images, _ = blobs(300, 300, 3)
    first, again, other = (
        bs.PCA(5, solver="krylov", random_state=s).fit(images) for s in (1, 1, 2)
    )
    assert_array_equal(first.components_, again.components_)
    assert (first.components_ != other.components_).any()


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr("bigsubspace.core.subspaces.krylov_search.MOST_STEPS", 2)
    noise = np.random.default_rng(0).standard_normal((400, 400))
    with pytest.raises(ConvergenceError, match=r"After 2 passes the largest residual is 0\.\d+"):
        bs.PCA(5, solver="krylov").fit(noise)


def test_krylov_asks_for_a_number():
    with pytest.raises(InputError, match="Give n_components a number"):
        bs.PCA(solver="krylov").fit(blobs(50, 50, 2)[0])


@pytest.mark.parametrize("spectrum", ["decaying", "flat"])
def test_large_matrices_are_solved_to_full_precision(spectrum):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((1600, 1600)) / (np.arange(1, 1601) if spectrum == "decaying" else 1)
    matrix = rows.T @ rows
    values, vectors = leading_eigenpairs(matrix, 10)
    assert_allclose(values, np.linalg.eigvalsh(matrix)[:-11:-1], rtol=1e-12)
    assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=1e-11 * values[0])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", ["store", "by pixels", "foreign"])
def test_gram_route_on_workers(client, tmp_path, kind, standardize):
    images, labels = blobs(60, 3000, 4)
    images = images.reshape(60, 50, 60)
    lazy = {
        "store": lambda: bs.write_dataset(tmp_path / "x.zarr", images, chunks=7).images,
        "by pixels": lambda: da.from_array(images, chunks=(60, 9, 60)),
        "foreign": lambda: zarr.create_array(tmp_path / "f.zarr", data=images, chunks=(25, 20, 20)),
    }[kind]()
    with dask.config.set({"bigsubspace.partition-size": "20kB"}):
        for make in (bs.PCA, bs.LDA):
            found = make(3, standardize=standardize).fit(lazy, labels)
            expected = make(3, standardize=standardize).fit(images, labels)
            assert found.solver_ == "gram"
            close(found.components_, expected.components_, 1e-12)
