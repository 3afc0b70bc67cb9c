"""Fitting PCA and LDA."""

from contextlib import nullcontext

import numpy as np

from benchmarks import inputs
from benchmarks.harness import cluster, job

WORST = "worst error of the eigenvalues"
STORES = {
    "million": (1_000_000,),
    "million-float32": (1_000_000, (28, 28), "float32"),
    "faces": (200, (360, 260)),
    "large": (30_000, (128, 128)),
}


def path_of(name):
    return inputs.store(name, *STORES[name])


def variance_check(name, standardize=False):
    def reference():
        return inputs.true_variances(inputs.load(path), standardize)

    path = path_of(name)
    true = inputs.kept(f"{name}-variances-{standardize}", reference)
    return lambda found: abs(found / true - 1).max()


def ours_from_zarr(name, on_workers, standardize=False):
    from bigsubspace import PCA, open_dataset

    path, pca = path_of(name), PCA(50, standardize=standardize)
    with cluster() if on_workers else nullcontext():
        yield lambda: pca.fit(open_dataset(path).images).explained_variance_


def sklearn_from_zarr(name, dtype=None, standardize=False):
    import zarr  # noqa: F401
    from sklearn.decomposition import PCA

    def fit():
        rows = inputs.load(path_of(name))
        rows = rows.astype(dtype, copy=False) if dtype else rows
        rows = inputs.standardized(rows) if standardize else rows
        return PCA(50, copy=False, random_state=0).fit(rows).explained_variance_

    yield fit


def pca_job(name, title, store, standardize=False):
    """A job with our two ways of running it, to which the peers are added."""
    this = job(name, title, WORST)(lambda: variance_check(store, standardize))
    this.contender("bigsubspace, 2 workers", store, True, standardize)(ours_from_zarr)
    this.contender("bigsubspace, threads", store, False, standardize)(ours_from_zarr)
    return this


tall = pca_job("tall", "PCA(50) of 1,000,000 x 784 uint8, from Zarr", "million")
tall.contender("scikit-learn, cast to float32", "million", "f4", target=2)(sklearn_from_zarr)
tall.contender("scikit-learn", "million", target=5)(sklearn_from_zarr)


@tall.contender("dask-ml, exact", target=15)
def dask_ml_exact():
    import dask.array as da
    from dask_ml.decomposition import PCA

    def fit():
        rows = da.from_zarr(path_of("million") / "images", chunks=(50_000, 28, 28))
        return PCA(50, svd_solver="tsqr").fit(rows.reshape(-1, 784)).explained_variance_

    yield fit


level = pca_job("standardized", "The same with `standardize=True`", "million", True)
level.contender("scikit-learn, float32", "million", "f4", True, target=1)(sklearn_from_zarr)

floats = pca_job("float32", "The same of float32 images", "million-float32")
floats.contender("scikit-learn", "million-float32", target=1)(sklearn_from_zarr)

large = pca_job("large", "PCA(50) of 30,000 x 16,384 uint8, from Zarr", "large")
large.contender("scikit-learn, cast to float32", "large", "f4", target=2)(sklearn_from_zarr)


@job("wide", "PCA(50) of 200 x 93,600 uint8, in memory", WORST)
def wide():
    return variance_check("faces")


@job("digits", "PCA(20) of the 1,797 x 64 digits, in memory", WORST)
def digits():
    from sklearn.datasets import load_digits

    true = np.linalg.eigvalsh(np.cov(load_digits().data.T))[:-21:-1]
    return lambda found: abs(found / true - 1).max()


@wide.contender("scikit-learn", "sklearn.decomposition", "faces", 50, target=15)
@digits.contender("scikit-learn", "sklearn.decomposition", "digits", 20, target=0.5)
@wide.contender("bigsubspace", "bigsubspace", "faces", 50)
@digits.contender("bigsubspace", "bigsubspace", "digits", 20)
def pca_in_memory(package, name, k):
    from importlib import import_module

    from sklearn.datasets import load_digits

    rows = load_digits().data if name == "digits" else inputs.load(path_of(name))
    pca = import_module(package).PCA(k, random_state=0)
    yield lambda: pca.fit(rows).explained_variance_


@job("lda", "Textbook LDA of 70,000 x 784 uint8, in memory", "share of labels unlike the reference")
def lda():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    rows, labels = inputs.fashion()
    true = inputs.kept("lda", lambda: LinearDiscriminantAnalysis().fit(rows, labels).predict(rows))
    return lambda model: np.mean(model.predict(rows) != true)


@lda.contender("bigsubspace")
def our_lda():
    from bigsubspace import LDA

    data = inputs.fashion()
    yield lambda: LDA(shrinkage=0).fit(*data)


@lda.contender("scikit-learn, svd", "svd", target=4)
@lda.contender("scikit-learn, eigen", "eigen", target=4)
@lda.contender("scikit-learn, lsqr", "lsqr", target=4)
def sklearn_lda(solver):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    data = inputs.fashion()
    yield lambda: LinearDiscriminantAnalysis(solver=solver).fit(*data)
