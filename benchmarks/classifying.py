"""Comparing, predicting and searching."""

from contextlib import nullcontext

import numpy as np

from benchmarks import inputs
from benchmarks.fitting import path_of
from benchmarks.harness import cluster, job

UNLIKE = "share of labels unlike the reference"
LOOP_FOLDS = 4


def five_folds():
    """Stratified, and the same for every contender."""
    ranks = np.argsort(np.argsort(inputs.fashion()[1], kind="stable"))
    return ranks % 5


def loop_over_folds():
    """scikit-learn's best: one fit of each subspace a fold, reused for every k and rule."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
    from sklearn.neighbors import NearestCentroid

    rows, labels = inputs.load(inputs.store("fashion", None)), inputs.fashion()[1]
    folds, correct = five_folds(), np.full((2, 2, 50), np.nan)
    correct[0], correct[1, :, :9] = 0, 0
    for test in (folds == fold for fold in range(5)):
        for at, subspace in enumerate([PCA(50), LDA(solver="eigen")]):
            train_scores = subspace.fit_transform(rows[~test], labels[~test])
            test_scores = subspace.transform(rows[test])
            for k in range(1, train_scores.shape[1] + 1):
                for rule, classifier in enumerate([NearestCentroid(), QDA(tol=0)]):
                    classifier.fit(train_scores[:, :k], labels[~test])
                    predicted = classifier.predict(test_scores[:, :k])
                    correct[at, rule, k - 1] += (predicted == labels[test]).sum()
    return correct / len(labels)


@job("folds", "Five folds, 2 subspaces, 2 rules, k to 50; 70,000 x 784 from Zarr", "accuracy error")
def folds():
    true = inputs.kept("folds", loop_over_folds)
    return lambda found: np.nanmax(abs(found - true))


@folds.contender("bigsubspace, threads", False)
@folds.contender("bigsubspace, 2 workers", True)
def our_folds(on_workers):
    from bigsubspace import LDA, PCA, compare, open_dataset

    options = {"subspaces": {"pca": PCA(), "lda": LDA(shrinkage=0)}, "cv": five_folds()}

    def work():
        dataset = open_dataset(inputs.store("fashion", None))
        return compare(dataset.images, dataset.label, **options).accuracy.values

    with cluster() if on_workers else nullcontext():
        yield work


@folds.contender("scikit-learn loop that reuses each fit", target=25)
def sklearn_folds():
    import sklearn.decomposition  # noqa: F401
    import zarr  # noqa: F401

    inputs.fashion()
    yield loop_over_folds


def faces(n=200):
    """Two classes, as in the face study."""
    rows, labels = inputs.varied(n, (360, 260))
    return rows.reshape(n, -1), labels % 2


def loop_over_images(rows, labels):
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA

    right = np.empty((195, LOOP_FOLDS))
    for row in range(LOOP_FOLDS):
        others, pca = np.arange(len(rows)) != row, PCA(195)
        scores, own = pca.fit_transform(rows[others]), pca.transform(rows[[row]])
        for k in range(1, 196):
            predicted = LDA().fit(scores[:, :k], labels[others]).predict(own[:, :k])
            right[k - 1, row] = predicted[0] == labels[row]
    return right


@job("loo", "Leave-one-out, PCA refitted, linear rule, k to 195; 200 x 93,600", UNLIKE)
def loo():
    true = inputs.kept("loo", lambda: loop_over_images(*faces()))
    return lambda found: np.mean(found != true)


@job("loo-2000", "The same of 2,000 x 93,600, k to 100", UNLIKE)
def loo_2000():
    def reference():
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA

        rows, labels = faces(2000)
        rows = rows - rows.mean(axis=0)
        values, vectors = np.linalg.eigh(rows @ rows.T)
        points, right = vectors * np.sqrt(values.clip(0)), np.empty((100, LOOP_FOLDS))
        for row in range(LOOP_FOLDS):
            others = np.arange(2000) != row
            axes = np.linalg.svd(points[others] - points[others].mean(axis=0))[2]
            for k in range(1, 101):
                scores = points @ axes[:k].T
                predicted = LDA().fit(scores[others], labels[others]).predict(scores[[row]])
                right[k - 1, row] = predicted[0] == labels[row]
        return right

    true = inputs.kept("loo-2000", reference)
    return lambda found: np.mean(found != true)


@loo_2000.contender("bigsubspace", 2000, 100)
@loo.contender("bigsubspace", 200, 195)
def our_loo(n, k):
    from bigsubspace import compare

    data = faces(n)
    options = {"subspaces": "pca", "classifiers": "linear", "dimensions": range(1, k + 1)}
    yield lambda: compare(*data, cv="loo", **options).fold_accuracy.values[0, 0, :, :LOOP_FOLDS]


@loo.contender(
    f"scikit-learn loop, {LOOP_FOLDS} of its 200 folds timed", target=2000, scale=200 / LOOP_FOLDS
)
def sklearn_loo():
    import sklearn.decomposition  # noqa: F401

    data = faces()
    yield lambda: loop_over_images(*data)


def pca_and_qda(package):
    rows, labels = inputs.fashion()
    if package == "bigsubspace":
        from bigsubspace import PCA, GaussianML, SubspaceClassifier

        return SubspaceClassifier(PCA(50), GaussianML()).fit(rows, labels)
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
    from sklearn.pipeline import make_pipeline

    return make_pipeline(PCA(50), QuadraticDiscriminantAnalysis()).fit(rows, labels)


def first_images(n):
    import zarr

    return zarr.open_array(path_of("million") / "images", mode="r")[:n].reshape(n, -1)


def prediction_check():
    def reference():
        return pca_and_qda("sklearn").predict(first_images(200_000))

    true = inputs.kept("predictions", reference)
    return lambda found: np.mean(found != true[: len(found)])


many = job("predict", "Predict 200,000 images in memory, PCA(50) and QDA", UNLIKE)(prediction_check)
one = job("predict-one", "Predict one image", UNLIKE)(prediction_check)


@many.contender("scikit-learn", "sklearn", 200_000, target=8)
@one.contender("scikit-learn", "sklearn", 1, target=1)
@many.contender("bigsubspace", "bigsubspace", 200_000)
@one.contender("bigsubspace", "bigsubspace", 1)
def predict(package, n):
    model, rows = pca_and_qda(package), first_images(n)
    yield lambda: model.predict(rows)


def scores():
    """Fashion-MNIST's 50 principal scores, in the single precision that faiss takes."""
    from sklearn.decomposition import PCA

    rows, labels = inputs.fashion()
    every = inputs.kept("scores", lambda: PCA(50).fit_transform(rows).astype("f4"))
    return every[:60_000], labels[:60_000], every[60_000:]


@job("neighbours", "Exact 1-NN, 10,000 against 60,000 x 50, index included", UNLIKE)
def neighbours():
    from scipy.spatial.distance import cdist

    train, labels, test = scores()
    nearest = inputs.kept(
        "nearest", lambda: np.hstack([cdist(some, train).argmin(1) for some in np.split(test, 20)])
    )
    return lambda found: np.mean(found != labels[nearest])


@neighbours.contender("bigsubspace")
def our_neighbours():
    from bigsubspace import KNeighbors

    train, labels, test = scores()
    yield lambda: KNeighbors().fit(train, labels).predict(test)


@neighbours.contender("faiss, flat", target=1)
def faiss_neighbours():
    import faiss

    train, labels, test = scores()

    def search():
        index = faiss.IndexFlatL2(50)
        index.add(train)
        return labels[index.search(test, 1)[1][:, 0]]

    yield search
