"""Fitting PCA and LDA."""

from contextlib import nullcontext

import numpy as np

from benchmarks import inputs
from benchmarks.harness import cluster, job
from benchmarks.references import true_variances

WORST = "worst error of the eigenvalues"
UNLIKE = "share of labels unlike the reference"
# The precision that the manual gives for exact sums, and for float32 products or the Krylov route.
EXACT, ROUNDED = 1e-9, 1e-5
STORES = {
    "million": (1_000_000,),
    "million-float32": (1_000_000, (28, 28), "float32"),
    "faces": (200, (360, 260)),
    "medium": (36_000, (66, 66)),
    "large": (30_000, (128, 128)),
}


def path_of(name):
    return inputs.store(name, *STORES[name])


def variance_check(name, standardize=False):
    def reference():
        return true_variances(inputs.load(path), standardize)

    path = path_of(name)
    true = inputs.kept(f"{name}-variances-{standardize}", reference)
    return lambda found: abs(found / true - 1).max()


def ours_from_zarr(name, on_workers, standardize=False):
    from bigsubspace import PCA, open_dataset

    path, pca = path_of(name), PCA(50, standardize=standardize)
    with cluster() if on_workers else nullcontext():
        yield lambda: pca.fit(open_dataset(path).images).explained_variance_


def sklearn_from_zarr(name, standardize=False):
    import zarr  # noqa: F401
    from sklearn.decomposition import PCA

    def fit():
        rows = inputs.load(path_of(name)).astype("f4", copy=False)
        rows = inputs.standardized(rows) if standardize else rows
        return PCA(50, copy=False, random_state=0).fit(rows).explained_variance_

    yield fit


def lazy_rows(name, rows):
    """A store as a Dask array of float32, in chunks of about so many rows and of whole shards."""
    import dask.array as da
    import zarr

    images = zarr.open_array(path_of(name) / "images", mode="r")
    shard = (images.shards or images.chunks)[0]
    lazy = da.from_zarr(images, chunks=(shard * max(1, rows // shard), *images.shape[1:]))
    return lazy.reshape(len(lazy), -1).astype("f4")


def plain_dask(name):
    """Out of core, on Dask's threads, each with one BLAS thread as Dask's manual advises."""
    import dask.array
    import zarr  # noqa: F401
    from threadpoolctl import threadpool_limits

    def fit():
        X = lazy_rows(name, 8192)
        with threadpool_limits(1):
            product, mean = dask.compute(X.T @ X, X.mean(axis=0, dtype=float))
        covariance = (product - len(X) * np.outer(mean, mean)) / (len(X) - 1)
        return np.linalg.eigh(covariance)[0][:-51:-1]

    yield fit


def pca_job(name, title, store, standardize=False, tolerance=ROUNDED, dtype="uint8"):
    """A job with our two ways of running it, to which the peers are added."""
    register = job(name, title, WORST, tolerance=tolerance, dtype=dtype)
    this = register(lambda: variance_check(store, standardize))
    this.contender("bigsubspace, 2 workers", store, True, standardize)(ours_from_zarr)
    this.contender("bigsubspace, threads", store, False, standardize, slow=True)(ours_from_zarr)
    return this


tall = pca_job("tall", "PCA(50) of 1,000,000 x 784, from Zarr", "million", tolerance=EXACT)
tall.contender("scikit-learn", "million", target=2.4)(sklearn_from_zarr)
tall.contender("Dask's `X.T @ X`", "million", target=2)(plain_dask)


@tall.contender("`IncrementalPCA`", target=2, parts=(30, "parts"))
def incremental(parts):
    """Out of core. Its cost is the same for each batch. Of some parts only, its answer is rough."""
    import zarr
    from sklearn.decomposition import IncrementalPCA

    def fit():
        images, pca = zarr.open_array(path_of("million") / "images", mode="r"), IncrementalPCA(50)
        stop = images.shape[0] * parts // 30
        for rows in np.array_split(range(stop), stop // 8192):
            batch = images[rows[0] : rows[-1] + 1]
            pca.partial_fit(batch.reshape(len(batch), -1).astype("f4"))
        return pca.explained_variance_

    yield fit


@tall.contender("dask-ml, exact", target=15, slow=True)
def dask_ml_exact():
    from dask_ml.decomposition import PCA

    yield lambda: PCA(50, svd_solver="tsqr").fit(lazy_rows("million", 50_000)).explained_variance_


level = pca_job("standardized", "PCA(50) of 1,000,000 x 784, standardized", "million", True)
level.contender("scikit-learn, not standardizing", "million", target=1)(sklearn_from_zarr)
level.contender("scikit-learn", "million", True, target=1, slow=True)(sklearn_from_zarr)

floats = pca_job("float32", tall.title, "million-float32", dtype="float32")
floats.contender("scikit-learn", "million-float32", target=1)(sklearn_from_zarr)
floats.contender("Dask's `X.T @ X`", "million-float32", target=1)(plain_dask)

medium = pca_job("medium", "PCA(50) of 36,000 of 66 x 66, from Zarr", "medium")
medium.contender("scikit-learn", "medium", target=2)(sklearn_from_zarr)

large = pca_job("large", "PCA(50) of 30,000 of 128 x 128, from Zarr", "large")
large.contender("scikit-learn", "large", target=2)(sklearn_from_zarr)


@job("wide", "PCA(50) of 200 x 93,600", WORST, tolerance=EXACT)
def wide():
    return variance_check("faces")


@job("digits", "PCA(20) of the 1,797 x 64 digits", WORST, tolerance=EXACT, dtype="float64")
def digits():
    from sklearn.datasets import load_digits

    true = np.linalg.eigvalsh(np.cov(load_digits().data.T))[:-21:-1]
    return lambda found: abs(found / true - 1).max()


@wide.contender("scikit-learn", "sklearn.decomposition", "faces", 50, target=8.2)
@digits.contender("scikit-learn", "sklearn.decomposition", "digits", 20, target=0.5)
@wide.contender("bigsubspace", "bigsubspace", "faces", 50)
@digits.contender("bigsubspace", "bigsubspace", "digits", 20)
def pca_in_memory(package, name, k):
    from importlib import import_module

    from sklearn.datasets import load_digits

    rows = load_digits().data if name == "digits" else inputs.load(path_of(name))
    pca = import_module(package).PCA(k, random_state=0)
    dtype = rows.dtype if package == "bigsubspace" else "f4"
    yield lambda: pca.fit(rows.astype(dtype, copy=False)).explained_variance_


@job("lda", "Textbook LDA of 70,000 x 784", UNLIKE, tolerance=0)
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


@lda.contender("scikit-learn, svd", "svd", target=6.4, slow=True)
@lda.contender("scikit-learn, eigen", "eigen", target=6.4)
@lda.contender("scikit-learn, lsqr", "lsqr", target=6.4)
def sklearn_lda(solver):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    rows, labels = inputs.fashion()
    yield lambda: LinearDiscriminantAnalysis(solver=solver).fit(rows.astype("f4"), labels)
